// Decodes uncompressed data on the GPU. A sub-batch uploads the rows of its regions and launches one kernel.
#include <algorithm>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "codecs/raw/plan.h"
#include "device/cuda/partitioner.h"
#include "device/cuda/payload.h"

namespace subband::raw {
namespace {

// All of a task's pixels, or a part of them that fits the scratch memory limit.
struct RegionItem {
  DecodeTask* task;
  Box box;

  [[nodiscard]] const RawDecodePlan& get_plan() const { return task->get_plan<RawDecodePlan>(); }
};

// Gaps between rows that are small, in bytes or relative to a row, cost less to upload than to skip.
RowLayout get_staged_layout(const RowLayout& rows) { return rows.compact(std::max<uint64_t>(64, rows.row_size / 128)); }

// Calls `visit` with each span of `plane` that is staged.
void for_each_staged_run(const SourcePlane& plane, const auto& visit) {
  for_each_run(plane.rows, get_staged_layout(plane.rows),
               [&](uint64_t offset, uint64_t byte_count) { visit(std::span(plane.data + offset, byte_count)); });
}

struct ArraySizes {
  uint32_t jobs = 0;
  uint64_t warps = 0;
  uint64_t payload_bytes = 0;

  ArraySizes& operator+=(const ArraySizes& other) {
    jobs += other.jobs;
    warps += other.warps;
    payload_bytes += other.payload_bytes;
    return *this;
  }

  [[nodiscard]] bool fits(size_t byte_count) const;
};

struct Sections {
  explicit Sections(const ArraySizes& sizes)
      : jobs(layout.add<UnpackJob>(sizes.jobs)),
        warps(layout.add<pixels::WarpTask>(sizes.warps)),
        payload(layout.add<std::byte>(sizes.payload_bytes)) {}

  cuda::BufferLayout layout;
  cuda::Section<UnpackJob> jobs;
  cuda::Section<pixels::WarpTask> warps;
  cuda::Section<std::byte> payload;
};

// Direct copies from pinned memory include gaps, up to a quarter of the payload (PinnedRangeFinder::finish).
bool ArraySizes::fits(size_t byte_count) const {
  return Sections({jobs, warps, payload_bytes + (payload_bytes / 4)}).layout.size() <= byte_count;
}

struct RegionChunk {
  std::span<const RegionItem> items;
  ArraySizes size;
};

class RawSubBatch final : public cuda::SubBatch {
 public:
  explicit RawSubBatch(std::span<const RegionChunk> chunks) : chunks_(chunks) {
    for (const RegionChunk& chunk : chunks) {
      starts_.push_back({total_, planes_.size()});
      total_ += chunk.size;
      const RegionItem& item = chunk.items.front();
      for (size_t index = 0; index < item.get_plan().planes.size(); ++index)
        planes_.push_back(item.get_plan().crop_plane(index, item.box));
    }
  }

  void enqueue(const cuda::SubBatchContext& context) override {
    const cuda::PinnedRanges pinned_ranges = find_pinned_ranges();
    const bool is_staged = pinned_ranges.empty();
    if (!is_staged) total_.payload_bytes = 0;
    for (const std::span<const uint8_t> range : pinned_ranges) total_.payload_bytes += range.size();
    const Sections sections(total_);
    const cuda::UploadBuffer buffer = context.make_upload_buffer(
        is_staged ? sections.layout.size() : sections.payload.offset, sections.layout.size());
    if (is_staged) {
      upload_staged(context, buffer, sections);
    } else {
      upload_pinned(pinned_ranges, buffer, sections);
    }
    context.wait_for_ready_event();
    launch_unpack({buffer.get_device(sections.warps), sections.warps.count}, buffer.get_device(sections.jobs),
                  context.get_launch_context());
  }

  // The upload takes about 0.3 ms for this many bytes.
  [[nodiscard]] bool is_long_running() const override { return total_.payload_bytes >= (12 << 20); }

 private:
  // The first index of a chunk in each array.
  struct ChunkStart {
    ArraySizes indices;
    size_t plane_index;
  };

  [[nodiscard]] std::span<SourcePlane> get_planes(size_t chunk_index) {
    return std::span(planes_).subspan(starts_[chunk_index].plane_index,
                                      chunks_[chunk_index].items.front().get_plan().planes.size());
  }

  // Returns one range for each plane, or none if the planes must be staged.
  [[nodiscard]] cuda::PinnedRanges find_pinned_ranges() const {
    cuda::PinnedRangeFinder finder;
    for (const SourcePlane& plane : planes_) {
      bool is_pinned = true;
      for_each_staged_run(plane, [&](std::span<const uint8_t> run) { is_pinned = is_pinned && finder.add(run); });
      if (!is_pinned) return {};
      finder.end_item();
    }
    return std::move(finder).finish();
  }

  void upload_pinned(const cuda::PinnedRanges& ranges, const cuda::UploadBuffer& buffer, const Sections& sections) {
    cuda::upload_pinned_ranges(ranges, buffer.get_device(sections.payload), buffer.get_stream());
    const auto* device_bytes = reinterpret_cast<const uint8_t*>(buffer.get_device(sections.payload));
    for (size_t index = 0; index < planes_.size(); device_bytes += ranges[index++].size()) {
      auto& [data, rows] = planes_[index];
      data = device_bytes + (data + (rows.offset / 8) - ranges[index].data());
      rows.offset %= 8;
    }
    for (size_t index = 0; index < chunks_.size(); ++index) write_descriptors(index, buffer, sections);
    buffer.upload(0, sections.payload.offset);
  }

  void upload_staged(const cuda::SubBatchContext& context, const cuda::UploadBuffer& buffer, const Sections& sections) {
    std::vector<cuda::StagedPayload> payloads(chunks_.size());
    std::vector<const cuda::StagedPayload*> payload_pointers;
    const auto* device_bytes = reinterpret_cast<const uint8_t*>(buffer.get_device(sections.payload));
    for (size_t index = 0; index < chunks_.size(); ++index) {
      for (SourcePlane& plane : get_planes(index)) {
        for_each_staged_run(plane, [&](std::span<const uint8_t> run) { payloads[index].append(run); });
        plane = {device_bytes, get_staged_layout(plane.rows)};
        device_bytes += plane.rows.get_end_byte();
      }
      payload_pointers.push_back(&payloads[index]);
    }
    cuda::upload_with_payloads(context, buffer, sections.payload, payload_pointers,
                               [&](size_t index) { write_descriptors(index, buffer, sections); });
  }

  void write_descriptors(size_t chunk_index, const cuda::UploadBuffer& buffer, const Sections& sections) {
    const RegionItem& item = chunks_[chunk_index].items.front();
    const uint32_t warp_count = pixels::get_warp_count(item.box);
    uint32_t job_index = starts_[chunk_index].indices.jobs;
    pixels::WarpTask* task = buffer.get_host(sections.warps) + starts_[chunk_index].indices.warps;
    for (uint32_t channel = 0; channel < item.get_plan().get_channel_count(); channel += kMaxJobChannels, ++job_index) {
      buffer.get_host(sections.jobs)[job_index] =
          make_unpack_job(*item.task, item.box, channel, get_planes(chunk_index));
      for (uint32_t warp = 0; warp < warp_count; ++warp) *task++ = {job_index, warp};
    }
  }

  std::span<const RegionChunk> chunks_;
  std::vector<ChunkStart> starts_;
  ArraySizes total_;
  // The cropped planes of all chunks. The upload replaces their host addresses with device addresses.
  std::vector<SourcePlane> planes_;
};

// Each chunk is one region.
struct Driver {
  using Item = RegionItem;
  using Chunk = RegionChunk;

  [[nodiscard]] static Chunk measure(std::span<const Item> run) {
    const Item& item = run.front();
    const RawDecodePlan& plan = item.get_plan();
    Chunk chunk{run, {}};
    chunk.size.jobs = ceil_div<uint32_t>(plan.get_channel_count(), kMaxJobChannels);
    chunk.size.warps = uint64_t{chunk.size.jobs} * pixels::get_warp_count(item.box);
    for (size_t index = 0; index < plan.planes.size(); ++index)
      chunk.size.payload_bytes += get_staged_layout(plan.crop_plane(index, item.box).rows).get_end_byte();
    return chunk;
  }

  [[nodiscard]] static std::optional<Box> get_crop_bounds(const Item& item) {
    return item.box.area() > 1 ? std::optional(item.box) : std::nullopt;
  }

  [[nodiscard]] static Item crop(const Item& item, Box box) { return {item.task, box}; }

  [[nodiscard]] static std::unique_ptr<cuda::SubBatch> make_sub_batch(std::span<const Chunk> chunks) {
    return std::make_unique<RawSubBatch>(chunks);
  }

  std::vector<Item> items;
};

}  // namespace

Route decode_on_cuda(DecodeTasks tasks, cuda::SubBatchQueue& queue) {
  auto& driver = queue.make_retained<Driver>();
  uint64_t sample_count = 0;
  for (DecodeTask* task : tasks) {
    const auto& plan = task->get_plan<RawDecodePlan>();
    driver.items.push_back({task, plan.get_box()});
    sample_count += plan.get_box().area() * plan.get_channel_count();
  }
  cuda::submit_items(driver, driver.items, sample_count, queue);
  return kCudaRoute;
}

}  // namespace subband::raw
