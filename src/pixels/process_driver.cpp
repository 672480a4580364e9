#include <algorithm>
#include <array>
#include <memory>
#include <unordered_map>
#include <vector>

#include "base/thread_pool.h"
#include "base/trace.h"
#include "device/cuda/device.h"
#include "pixels/process.h"

#ifdef SUBBAND_WITH_CUDA
#include "device/cuda/sub_batch.h"
#endif

namespace subband::pixels {
namespace {

#ifdef SUBBAND_WITH_CUDA
class ProcessSubBatch final : public cuda::SubBatch {
 public:
  explicit ProcessSubBatch(std::span<const ProcessJob> jobs) : jobs_(jobs.begin(), jobs.end()) {}

  void enqueue(const cuda::SubBatchContext& context) override {
    constexpr size_t kAlignment = 16;
    cuda::BufferLayout layout(kAlignment, 0);
    const auto job_section = layout.add<ProcessJob>(jobs_.size());
    std::vector<cuda::Section<ChannelConversion>> conversion_sections;
    // Jobs share most tables.
    std::unordered_map<const int32_t*, cuda::Section<int32_t>> table_sections;
    std::vector<WordTable> distinct_tables;
    for (ProcessJob& job : jobs_) {
      conversion_sections.push_back(layout.add<ChannelConversion>(job.channel_count));
      for (const WordTable* table : get_tables(job)) {
        if (table->size == 0 || table_sections.contains(table->data)) continue;
        table_sections.emplace(table->data, layout.add<int32_t>(table->size));
        distinct_tables.push_back(*table);
      }
    }
    const size_t host_bytes = layout.size();
    std::vector<cuda::Section<std::byte>> intermediate_sections;
    for (const ProcessJob& job : jobs_)
      intermediate_sections.push_back(layout.add<std::byte>(job.get_intermediate_bytes()));

    const cuda::UploadBuffer buffer = context.make_upload_buffer(host_bytes, layout.size());
    for (const WordTable& table : distinct_tables)
      std::copy_n(table.data, table.size, buffer.get_host(table_sections.at(table.data)));
    uint32_t block_counts[2] = {};
    for (size_t index = 0; index < jobs_.size(); ++index) {
      ProcessJob& job = jobs_[index];
      std::copy_n(job.destination.conversions, job.channel_count, buffer.get_host(conversion_sections[index]));
      job.destination.conversions = buffer.get_device(conversion_sections[index]);
      for (WordTable* table : get_tables(job)) {
        if (table->size != 0) table->data = buffer.get_device(table_sections.at(table->data));
      }
      job.intermediate = buffer.get_device(intermediate_sections[index]);
      std::ranges::copy(block_counts, job.first_blocks);
      if (job.has_two_passes())
        block_counts[0] += count_blocks(job.get_intermediate_width(), job.get_intermediate_height());
      block_counts[1] += count_blocks(job.width, job.height);
    }
    std::ranges::copy(jobs_, buffer.get_host(job_section));
    buffer.upload(0, host_bytes);
    context.wait_for_ready_event();
    launch_process(buffer.get_device(job_section), static_cast<uint32_t>(jobs_.size()), block_counts,
                   context.get_launch_context());
  }

  // The kernels take about 0.3 ms for this many source pixels.
  [[nodiscard]] bool is_long_running() const override {
    constexpr uint64_t kMinPixelCount = 10 << 20;
    uint64_t pixel_count = 0;
    for (const ProcessJob& job : jobs_) pixel_count += uint64_t{job.source_width} * job.source_height;
    return pixel_count >= kMinPixelCount;
  }

 private:
  static std::array<WordTable*, 6> get_tables(ProcessJob& job) {
    return {&job.horizontal.table,
            &job.vertical.table,
            &job.value_map.modality_table.entries,
            &job.value_map.voi_table.entries,
            &job.bounds,
            &job.srgb.table};
  }

  static uint32_t count_blocks(uint32_t width, uint32_t height) {
    return ceil_div(width, kProcessBlockWidth) * ceil_div(height, kProcessBlockHeight);
  }

  std::vector<ProcessJob> jobs_;
};
#endif

uint64_t count_job_samples(const ProcessJob& job) {
  return ((uint64_t{job.source_width} * job.source_height) + (uint64_t{job.width} * job.height)) * job.channel_count;
}

void run_process_jobs_on_cpu(std::span<const ProcessJob> jobs, size_t thread_count) {
  // Adjacent bands both filter the source rows at their boundary, so only jobs that would leave threads idle are split.
  constexpr uint64_t kMinBandSamples = 1 << 19;
  constexpr size_t kBandsPerThread = 4;
  uint64_t total_samples = 0;
  for (const ProcessJob& job : jobs) total_samples += count_job_samples(job);
  const uint64_t band_samples =
      thread_count == 1 ? total_samples : std::max(kMinBandSamples, total_samples / (kBandsPerThread * thread_count));
  std::vector<std::pair<const ProcessJob*, Range>> bands;
  for (const ProcessJob& job : jobs) {
    const auto band_count =
        static_cast<uint32_t>(std::clamp<uint64_t>(count_job_samples(job) / band_samples, 1, job.height));
    const uint32_t band_height = ceil_div(job.height, band_count);
    for (uint32_t y = 0; y < job.height; y += band_height)
      bands.emplace_back(&job, Range{y, std::min(y + band_height, job.height)});
  }
  parallel_for(bands.size(), std::min<uint64_t>(thread_count, ceil_div(total_samples, kMinBandSamples)),
               [&](size_t index) { process_rows(*bands[index].first, bands[index].second); });
}

}  // namespace

void run_process_jobs(std::span<const ProcessJob> jobs, const ExecutionContext& context) {
  if (jobs.empty()) return;
  const TraceRange range("subband process");
#ifdef SUBBAND_WITH_CUDA
  if (context.device != nullptr) {
    return context.device->run_sub_batches(context.thread_count, context.ready_event, [&](cuda::SubBatchQueue& queue) {
      queue.submit(std::make_unique<ProcessSubBatch>(jobs));
    });
  }
#endif
  run_process_jobs_on_cpu(jobs, context.thread_count);
}

void preload_process_stage() {
#ifdef SUBBAND_WITH_CUDA
  preload_process_kernels();
#endif
}

}  // namespace subband::pixels
