// Decodes JPEG on the GPU. The kernels take regular streams. The CPU decoder takes each stream that they reject, so
// errors, warnings and partial results are the same on both backends.
#include <algorithm>
#include <deque>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "base/thread_pool.h"
#include "codecs/jpeg/cuda/sub_batch.h"
#include "codecs/jpeg/plan.h"
#include "core/host_decode.h"
#include "device/cuda/partitioner.h"

namespace subband::jpeg {
namespace {

const JpegDecodePlan& get_plan(const DecodeTask* task) { return task->get_plan<JpegDecodePlan>(); }

struct Driver {
  using Item = gpu::StreamItem;
  using Chunk = gpu::StreamChunk;

  [[nodiscard]] static Chunk measure(std::span<const Item> run) { return Chunk(run); }

  // Several sub-batches overlap the host's copies and libjpeg-turbo with the kernels, and bound the pinned memory.
  [[nodiscard]] bool is_full(const gpu::ChunkSize& size) const {
    constexpr uint64_t kTargetPayloadBytes = 32 << 20;
    constexpr uint64_t kTargetCoefficientsPerThread = 16 << 20;
    return size.payload_bytes >= kTargetPayloadBytes ||
           size.coefficient_count >= kTargetCoefficientsPerThread * thread_count;
  }

  std::unique_ptr<cuda::SubBatch> make_sub_batch(std::span<const Chunk> chunks) {
    return gpu::make_sub_batch(chunks, host_tasks);
  }

  size_t thread_count = 1;
  std::vector<Item> items;
  std::vector<DecodeTask*> host_tasks;
};

// The streams of a chunk share their uploaded Huffman tables.
std::vector<gpu::StreamChunk> build_chunks(std::span<const gpu::StreamItem> items, size_t thread_count) {
  constexpr size_t kMaxChunkItems = 64;
  constexpr size_t kTargetChunkBytes = 2 << 20;
  std::vector<gpu::StreamChunk> chunks;
  std::vector<std::span<const gpu::StreamItem>> runs;
  while (!items.empty()) {
    size_t count = 0;
    for (size_t bytes = 0; count < std::min(items.size(), kMaxChunkItems) && bytes < kTargetChunkBytes; ++count)
      bytes += get_plan(items[count].task).job.bytes.size();
    runs.push_back(items.first(count));
    chunks.emplace_back(items.first(0));
    items = items.subspan(count);
  }
  parallel_for(runs.size(), thread_count, [&](size_t index) { chunks[index] = gpu::StreamChunk(runs[index]); });
  return chunks;
}

// A copy of a task whose stream is on the device, for the CPU decoder.
struct DownloadedTask {
  explicit DownloadedTask(DecodeTask& task)
      : original(task), bytes(get_plan(&task).device_bytes.size()), copy(plan, task.outputs) {
    plan.outputs = task.plan->outputs;
    plan.cost = task.plan->cost;
    plan.job = get_plan(&task).job;
    plan.job.bytes = bytes;
  }

  DecodeTask& original;
  std::vector<uint8_t> bytes;
  JpegDecodePlan plan;
  DecodeTask copy;
};

class DownloadSubBatch final : public cuda::SubBatch {
 public:
  explicit DownloadSubBatch(std::deque<DownloadedTask>& tasks) : tasks_(tasks) {}

  void enqueue(const cuda::SubBatchContext& context) override {
    for (DownloadedTask& task : tasks_) {
      cuda::check_status(cudaMemcpyAsync(task.bytes.data(), get_plan(&task.original).device_bytes.data(),
                                         task.bytes.size(), cudaMemcpyDeviceToHost, context.get_stream()));
    }
  }

 private:
  std::deque<DownloadedTask>& tasks_;
};

void decode_on_host_threads(std::vector<DecodeTask*> tasks, cuda::SubBatchQueue& queue) {
  auto& downloads = queue.make_retained<std::deque<DownloadedTask>>();
  for (DecodeTask*& task : tasks) {
    if (task->plan->source_device) task = &downloads.emplace_back(*task).copy;
  }
  if (!downloads.empty()) {
    queue.submit(std::make_unique<DownloadSubBatch>(downloads));
    queue.finish();
  }
  decode_on_host_and_upload(get_codec(), tasks, queue);
  queue.finish();
  for (DownloadedTask& task : downloads) static_cast<TaskStatus&>(task.original) = std::move(task.copy);
}

// The bytes that the host must retain to build the jobs of a stream on the device, or nothing if it stays on the host.
std::optional<size_t> get_header_size(const DecodeJob& job) {
  if (job.needs_libjpeg()) return std::nullopt;
  const std::optional<ScanLayout> layout = gpu::read_regular_layout(job, job.bytes.size());
  if (!layout) return std::nullopt;
  return layout->get_scans().back().data_offset;
}

}  // namespace

Route decode_on_cuda(DecodeTasks tasks, cuda::SubBatchQueue& queue) {
  Route route = kCudaRoute;
  auto& driver = queue.make_retained<Driver>();
  driver.thread_count = queue.get_thread_count();
  driver.items.reserve(tasks.size());
  uint64_t sample_count = 0;
  for (DecodeTask* task : tasks) {
    const JpegDecodePlan& plan = get_plan(task);
    if (plan.is_indexed_window && !plan.source_device) {
      driver.host_tasks.push_back(task);
      continue;
    }
    if (plan.job.needs_libjpeg()) route.entropy = Backend::cpu;
    driver.items.push_back({task});
    sample_count += uint64_t{plan.job.width} * plan.job.height * plan.job.component_count;
  }
  cuda::submit_chunks(driver, build_chunks(driver.items, driver.thread_count), sample_count, queue);
  // Only the statuses tell which streams remain, and therefore the route.
  queue.finish();
  if (driver.host_tasks.empty()) return route;
  decode_on_host_threads(std::move(driver.host_tasks), queue);
  return {};
}

void upload_streams(std::span<DecodePlan* const> plans, const ExecutionContext& context) {
  // Kernels read up to 16 bytes after a stream.
  constexpr size_t kPaddingBytes = 16;
  struct Upload {
    JpegDecodePlan* plan;
    // The headers, and then the abbreviated tables.
    std::shared_ptr<std::vector<uint8_t>> host_bytes;
  };
  std::vector<Upload> uploads;
  cuda::StagedPayload payload;
  for (DecodePlan* base : plans) {
    auto* const plan = static_cast<JpegDecodePlan*>(base);
    const std::optional<size_t> header_size = get_header_size(plan->job);
    if (!header_size) continue;
    const auto header = plan->job.bytes.first(*header_size);
    const auto host_bytes = std::make_shared<std::vector<uint8_t>>(header.begin(), header.end());
    host_bytes->insert(host_bytes->end(), plan->job.tables.begin(), plan->job.tables.end());
    uploads.push_back({plan, host_bytes});
    payload.append(plan->job.bytes);
  }
  if (uploads.empty()) return;
  const std::shared_ptr<void> memory = context.device->allocate_unpooled(payload.size() + kPaddingBytes);
  context.device->upload(memory.get(), payload.size(), context.thread_count,
                         [&](size_t offset, std::span<std::byte> destination) { payload.stage(offset, destination); });
  for (const auto* next = static_cast<const uint8_t*>(memory.get()); const auto& [plan, host_bytes] : uploads) {
    DecodeJob& job = plan->job;
    plan->device_bytes = {std::exchange(next, next + job.bytes.size()), job.bytes.size()};
    job.tables = std::span(*host_bytes).last(job.tables.size());
    job.bytes = std::span(*host_bytes).first(host_bytes->size() - job.tables.size());
    job.index_cache = nullptr;
    plan->owners = {memory, host_bytes};
    plan->source_device = context.device->get_index();
  }
}

void preload_kernels() {
  gpu::preload_unstuffing_kernels();
  gpu::preload_synchronization_kernels();
  gpu::preload_unit_decoding_kernels();
  gpu::preload_prediction_kernel();
  gpu::preload_idct_kernel();
  gpu::preload_output_kernel();
}

}  // namespace subband::jpeg
