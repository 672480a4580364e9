#include "codecs/jpeg/cuda/sub_batch.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "base/thread_pool.h"
#include "codecs/jpeg/plan.h"
#include "codecs/jpeg/scan_layout.h"
#include "codecs/jpeg/segments.h"
#include "device/cuda/partitioner.h"

namespace subband::jpeg::gpu {
namespace {

const JpegDecodePlan& get_plan(const DecodeTask* task) { return task->get_plan<JpegDecodePlan>(); }

struct Sections {
  Sections(const JobCounts& counts, uint64_t payload_bytes)
      : scans(layout.add<ScanJob>(counts.scans)),
        statuses(layout.add<ScanStatus>(counts.scans)),
        tables(layout.add<HuffmanTable>(counts.tables)),
        prediction_jobs(layout.add<PredictionJob>(counts.prediction_jobs)),
        idct_jobs(layout.add<IdctJob>(counts.idct_jobs)),
        output_jobs(layout.add<OutputJob>(counts.output_jobs)),
        scan_tasks(layout.add<GroupTask>(counts.scan_tasks)),
        prediction_tasks(layout.add<GroupTask>(counts.prediction_tasks)),
        idct_tasks(layout.add<GroupTask>(counts.idct_tasks)),
        output_tasks(layout.add<GroupTask>(counts.output_tasks)),
        payload(layout.add<std::byte>(payload_bytes)),
        flat_tables(layout.add<FlatHuffmanTable>(counts.tables)),
        scratch(layout.add<std::byte>(counts.scratch_bytes)) {}

  cuda::BufferLayout layout;
  cuda::Section<ScanJob> scans;
  cuda::Section<ScanStatus> statuses;
  cuda::Section<HuffmanTable> tables;
  cuda::Section<PredictionJob> prediction_jobs;
  cuda::Section<IdctJob> idct_jobs;
  cuda::Section<OutputJob> output_jobs;
  cuda::Section<GroupTask> scan_tasks;
  cuda::Section<GroupTask> prediction_tasks;
  cuda::Section<GroupTask> idct_tasks;
  cuda::Section<GroupTask> output_tasks;
  cuda::Section<std::byte> payload;
  // These exist only on the device.
  cuda::Section<FlatHuffmanTable> flat_tables;
  cuda::Section<std::byte> scratch;
};

// Returns one range for each Huffman stream, or none if their bytes are to be staged.
cuda::PinnedRanges find_pinned_ranges(std::span<const StreamChunk> chunks) {
  cuda::PinnedRangeFinder finder;
  for (const StreamChunk& chunk : chunks) {
    for (const StreamChunk::HuffmanStream& stream : chunk.huffman_streams) {
      if (!finder.add(stream.payload)) return {};
      finder.end_item();
    }
  }
  return std::move(finder).finish();
}

class StreamSubBatch final : public cuda::SubBatch {
 public:
  StreamSubBatch(std::span<const StreamChunk> chunks, std::vector<DecodeTask*>& irregular_tasks)
      : chunks_(chunks),
        irregular_tasks_(irregular_tasks),
        pinned_ranges_(find_pinned_ranges(chunks)),
        offsets_(compute_offsets()),
        sections_(get_total().jobs, get_total().payload_bytes) {}

  void enqueue(const cuda::SubBatchContext& context) override {
    const size_t host_bytes = pinned_ranges_.empty() ? sections_.payload.get_end() : sections_.payload.offset;
    buffer_ = context.make_upload_buffer(host_bytes, sections_.layout.size());
    upload_jobs_and_payload(context);
    upload_coefficients(context);
    launch_kernels(context);
    if (sections_.statuses.count != 0) buffer_.download(sections_.statuses);
  }

  void collect(const cuda::SubBatchContext& /*context*/) override {
    for (size_t index = 0; const StreamChunk& chunk : chunks_) {
      const ScanStatus* const statuses = buffer_.get_host(sections_.statuses) + offsets_[index++].size.jobs.scans;
      for (const StreamChunk::HuffmanStream& stream : chunk.huffman_streams)
        collect_stream(stream, {statuses + stream.scans.begin, stream.scans.size()});
      irregular_tasks_.insert(irregular_tasks_.end(), chunk.irregular_tasks.begin(), chunk.irregular_tasks.end());
    }
  }

  [[nodiscard]] bool is_long_running() const override {
    // The kernels take about 0.4 ms for this many groups.
    constexpr size_t kMinGroupCount = 200;
    return sections_.scan_tasks.count >= kMinGroupCount || sections_.scratch.count >= cuda::kLongRunningScratchBytes;
  }

 private:
  // Where a chunk starts in the sub-batch.
  struct ChunkOffsets {
    ChunkSize size;
    size_t huffman_streams = 0;
  };

  // The last element has the totals.
  [[nodiscard]] std::vector<ChunkOffsets> compute_offsets() const {
    std::vector<ChunkOffsets> offsets(1);
    for (const StreamChunk& chunk : chunks_) {
      ChunkOffsets next = offsets.back();
      ChunkSize size = chunk.size;
      if (!pinned_ranges_.empty()) {
        size.payload_bytes = 0;
        for (const auto range : std::span(pinned_ranges_).subspan(next.huffman_streams, chunk.huffman_streams.size()))
          size.payload_bytes += range.size();
      }
      next.size += size;
      next.huffman_streams += chunk.huffman_streams.size();
      offsets.push_back(next);
    }
    return offsets;
  }

  [[nodiscard]] const ChunkSize& get_total() const { return offsets_.back().size; }

  void write_jobs(size_t chunk_index) const {
    const StreamChunk& chunk = chunks_[chunk_index];
    const auto& [offsets, first_stream] = offsets_[chunk_index];
    const JobArrays arrays{buffer_.get_host(sections_.scans),
                           buffer_.get_host(sections_.tables),
                           buffer_.get_host(sections_.prediction_jobs),
                           buffer_.get_host(sections_.idct_jobs),
                           buffer_.get_host(sections_.output_jobs),
                           buffer_.get_host(sections_.scan_tasks),
                           buffer_.get_host(sections_.prediction_tasks),
                           buffer_.get_host(sections_.idct_tasks),
                           buffer_.get_host(sections_.output_tasks)};
    chunk.jobs.write(arrays, offsets.jobs);
    std::fill_n(buffer_.get_host(sections_.statuses) + offsets.jobs.scans, chunk.size.jobs.scans, ScanStatus{});

    // Points the scans from the host's bytes to their copy.
    const auto* copy = reinterpret_cast<const uint8_t*>(buffer_.get_device(sections_.payload)) + offsets.payload_bytes;
    for (size_t index = first_stream; const StreamChunk::HuffmanStream& stream : chunk.huffman_streams) {
      const std::span<const uint8_t> range = pinned_ranges_.empty() ? stream.payload : pinned_ranges_[index++];
      if (range.empty()) continue;
      for (ScanJob& scan : std::span(arrays.scans + offsets.jobs.scans + stream.scans.begin, stream.scans.size()))
        scan.source = copy + (scan.source - range.data());
      copy += range.size();
    }
  }

  void upload_jobs_and_payload(const cuda::SubBatchContext& context) const {
    if (pinned_ranges_.empty()) {
      std::vector<const cuda::StagedPayload*> payloads;
      payloads.reserve(chunks_.size());
      for (const StreamChunk& chunk : chunks_) payloads.push_back(&chunk.payload);
      cuda::upload_with_payloads(context, buffer_, sections_.payload, payloads, [&](size_t i) { write_jobs(i); });
    } else {
      cuda::upload_pinned_ranges(pinned_ranges_, buffer_.get_device(sections_.payload), context.get_stream());
      parallel_for(chunks_.size(), context.thread_count, [&](size_t i) { write_jobs(i); });
      buffer_.upload(0, sections_.payload.offset);
    }
  }

  // Each thread uploads the coefficients of a stream as soon as libjpeg-turbo has decoded them into pinned memory.
  void upload_coefficients(const cuda::SubBatchContext& context) const {
    struct Upload {
      DecodeTask* task;
      int16_t* source;
      std::byte* destination;
    };
    if (get_total().coefficient_count == 0) return;
    auto* source = reinterpret_cast<int16_t*>(
        context.resources.stage_buffers.pinned.reserve(get_total().coefficient_count * sizeof(int16_t)));
    std::vector<Upload> uploads;
    for (size_t index = 0; const StreamChunk& chunk : chunks_) {
      std::byte* const scratch = buffer_.get_device(sections_.scratch) + offsets_[index++].size.jobs.scratch_bytes;
      for (const auto& [task, scratch_offset] : chunk.coefficient_streams)
        uploads.push_back(
            {task, std::exchange(source, source + get_plan(task).job.coefficient_count), scratch + scratch_offset});
    }
    parallel_for(uploads.size(), context.thread_count, [&](size_t index) {
      const Upload& upload = uploads[index];
      const DecodeJob& job = get_plan(upload.task).job;
      upload.task->run_and_capture([&] { return read_coefficients(job, upload.source); });
      const cuda::DeviceScope scope(context.scheduler.device_index);
      cuda::check_status(cudaMemcpyAsync(upload.destination, upload.source, job.coefficient_count * sizeof(int16_t),
                                         cudaMemcpyHostToDevice, context.get_stream()));
    });
  }

  void launch_kernels(const cuda::SubBatchContext& context) const {
    const cuda::LaunchContext launch_context = context.get_launch_context();
    const auto get_tasks = [&](cuda::Section<GroupTask> section) {
      return std::span<const GroupTask>(buffer_.get_device(section), section.count);
    };
    const ScanArrays scans{buffer_.get_device(sections_.scans), buffer_.get_device(sections_.statuses),
                           buffer_.get_device(sections_.tables), buffer_.get_device(sections_.flat_tables),
                           buffer_.get_device(sections_.scratch)};
    const ScanRequirements requirements = get_total().jobs.requirements;
    launch_table_flattening(static_cast<uint32_t>(sections_.tables.count), scans, launch_context);
    launch_unstuffing(get_tasks(sections_.scan_tasks), scans, requirements, launch_context);
    launch_synchronization(get_tasks(sections_.scan_tasks), scans, requirements, launch_context);
    launch_unit_decoding(get_tasks(sections_.scan_tasks), scans, requirements, launch_context);
    launch_prediction(get_tasks(sections_.prediction_tasks), buffer_.get_device(sections_.prediction_jobs), scans,
                      launch_context);
    context.wait_for_ready_event();
    launch_idct(get_tasks(sections_.idct_tasks), buffer_.get_device(sections_.idct_jobs), scans, launch_context);
    launch_output(get_tasks(sections_.output_tasks), buffer_.get_device(sections_.output_jobs), scans.scratch,
                  launch_context);
  }

  void collect_stream(const StreamChunk::HuffmanStream& stream, std::span<const ScanStatus> statuses) const {
    const JpegDecodePlan& plan = get_plan(stream.task);
    const bool ends_with_eoi = statuses.back().end_marker == marker::kEoi;
    // Other endings need the bytes after the scan, which the host no longer has for a stream on the device.
    if (!std::ranges::all_of(statuses, &ScanStatus::is_regular) || (!ends_with_eoi && plan.source_device))
      return irregular_tasks_.push_back(stream.task);
    try {
      const std::string end_warning =
          ends_with_eoi ? "" : check_stream_end(plan.job, stream.last_scan_offset + statuses.back().end_offset);
      stream.task->warning = stream.warning.empty() ? end_warning : stream.warning;
    } catch (const Error&) {
      // The CPU decoder tells a trailer from corruption, and applies `partial`.
      irregular_tasks_.push_back(stream.task);
    }
  }

  std::span<const StreamChunk> chunks_;
  std::vector<DecodeTask*>& irregular_tasks_;
  cuda::PinnedRanges pinned_ranges_;
  std::vector<ChunkOffsets> offsets_;
  Sections sections_;
  cuda::UploadBuffer buffer_;
};

}  // namespace

ChunkSize& ChunkSize::operator+=(const ChunkSize& other) {
  jobs += other.jobs;
  payload_bytes += other.payload_bytes;
  coefficient_count += other.coefficient_count;
  return *this;
}

// Pinned ranges can be a quarter longer than the payload.
bool ChunkSize::fits(size_t byte_count) const {
  return Sections(jobs, payload_bytes + (payload_bytes / 4)).layout.size() <= byte_count;
}

StreamChunk::StreamChunk(std::span<const StreamItem> stream_items) : items(stream_items), jobs(items.size()) {
  huffman_streams.reserve(items.size());
  uint32_t scan_count = 0;
  for (const auto [task] : items) {
    const JpegDecodePlan& plan = get_plan(task);
    if (plan.job.needs_libjpeg()) {
      coefficient_streams.push_back({task, jobs.add_coefficient_stream(plan.job, task->outputs)});
      size.coefficient_count += plan.job.coefficient_count;
      continue;
    }
    const std::span<const uint8_t> source = plan.source_device ? plan.device_bytes : plan.job.bytes;
    std::optional<ScanLayout> layout = read_regular_layout(plan.job, source.size());
    if (!layout) {
      irregular_tasks.push_back(task);
      continue;
    }
    jobs.add_stream(plan.job, *layout, source, task->outputs);
    const auto bytes = plan.source_device ? std::span<const uint8_t>() : source.subspan(layout->scans[0].data_offset);
    payload.append(bytes);
    huffman_streams.push_back({task,
                               {scan_count, scan_count + layout->scan_count},
                               bytes,
                               layout->get_scans().back().data_offset,
                               std::move(layout->warning)});
    scan_count += layout->scan_count;
  }
  size.jobs = jobs.get_counts();
  size.payload_bytes = payload.size();
}

std::unique_ptr<cuda::SubBatch> make_sub_batch(std::span<const StreamChunk> chunks,
                                               std::vector<DecodeTask*>& irregular_tasks) {
  return std::make_unique<StreamSubBatch>(chunks, irregular_tasks);
}

}  // namespace subband::jpeg::gpu
