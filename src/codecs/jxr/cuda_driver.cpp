// Decodes JPEG XR on the GPU, with at most five launches for a sub-batch. A tile's entropy decoding is serial, so host
// threads do it instead of the device if the batch has too few tiles.
#include <algorithm>
#include <array>
#include <list>
#include <memory>
#include <optional>
#include <vector>

#include "base/arena.h"
#include "base/assert.h"
#include "base/thread_pool.h"
#include "codecs/jxr/decode.h"
#include "codecs/jxr/plan.h"
#include "device/cuda/partitioner.h"
#include "simd/non_temporal_copy.h"

namespace subband::jxr {
namespace {

using cuda::BufferLayout;
using cuda::Section;

constexpr size_t kAlignment = 64;

PlaneLayout get_plane_layout(const DecodeJob& job) { return {job.y.macroblocks.size(), true}; }
size_t count_plane_words(const DecodeJob& job) { return get_plane_layout(job).assign_planes(job, nullptr, nullptr); }

// A JobView with the arrays that it points to.
struct ViewSections {
  ViewSections(const DecodeJob& job, BufferLayout& layout)
      : view(layout.add<JobView>(1)),
        components(layout.add<ComponentView>(job.coding.component_count)),
        edges(layout.add<uint8_t>(job.x.edges.size() + job.y.edges.size())) {}

  Section<JobView> view;
  Section<ComponentView> components;
  Section<uint8_t> edges;
};

struct ArraySizes {
  size_t tiles = 0;
  size_t components = 0;
  size_t formats = 0;
  size_t view_bytes = 0;
  // The packets, or the coefficients if host threads decode them.
  size_t upload_bytes = 0;
  size_t scratch_bytes = 0;

  ArraySizes& operator+=(const ArraySizes& other) {
    tiles += other.tiles;
    components += other.components;
    formats += other.formats;
    view_bytes += other.view_bytes;
    upload_bytes += other.upload_bytes;
    scratch_bytes += other.scratch_bytes;
    return *this;
  }

  [[nodiscard]] bool fits(size_t byte_count) const;
};

// The jobs of one launch, and the index of each job's first thread block.
template <class Job>
class JobList {
 public:
  JobList(size_t capacity, BufferLayout& layout)
      : jobs_(layout.add<Job>(capacity)), starts_(layout.add<uint32_t>(capacity)) {}

  void append(const cuda::UploadBuffer& buffer, const Job& job, uint64_t block_count) {
    if (block_count == 0) return;
    buffer.get_host(jobs_)[job_count_] = job;
    buffer.get_host(starts_)[job_count_++] = block_count_;
    block_count_ += static_cast<uint32_t>(block_count);
  }

  [[nodiscard]] DeviceJobList<Job> get_device_list(const cuda::UploadBuffer& buffer) const {
    return {buffer.get_device(jobs_), buffer.get_device(starts_), job_count_, block_count_};
  }

 private:
  Section<Job> jobs_;
  Section<uint32_t> starts_;
  uint32_t job_count_ = 0;
  uint32_t block_count_ = 0;
};

struct Sections {
  explicit Sections(const ArraySizes& sizes)
      : tiles(layout.add<DeviceTile>(sizes.tiles)),
        stages{{{sizes.components, layout}, {sizes.components, layout}, {sizes.components, layout}}},
        formats(sizes.formats, layout),
        views(layout.add<std::byte>(sizes.view_bytes)),
        tile_errors(layout.add<TileError>(sizes.tiles)),
        uploads(layout.add<std::byte>(sizes.upload_bytes)),
        scratch(layout.add<std::byte>(sizes.scratch_bytes)) {}

  BufferLayout layout{kAlignment, 0};
  Section<DeviceTile> tiles;
  std::array<JobList<DeviceComponent>, std::size(kStages)> stages;
  JobList<DeviceFormat> formats;
  Section<std::byte> views;
  Section<TileError> tile_errors;
  Section<std::byte> uploads;
  // This exists only on the device.
  Section<std::byte> scratch;
};

bool ArraySizes::fits(size_t byte_count) const { return Sections(*this).layout.size() <= byte_count; }

// One work item.
struct JobChunk {
  std::span<const WorkItem> items;
  ArraySizes size;
};

// Pinned memory is rarely in the cache, so each scattered write of the entropy decoder would miss. Clearing each row of
// macroblocks first loads it sequentially.
TileError decode_tile_on_host(const JobView& view, const Tile& tile) {
  ArenaScope arena;
  TileState state;
  std::byte* const scratch =
      arena.allocate<std::byte>(get_scratch_bytes(view.coding, tile.macroblocks.x.size())).data();
  const Box needed = intersect(tile.macroblocks, view.macroblocks);
  for (uint32_t row = needed.y.begin; row < needed.y.end; ++row) {
    for (const ComponentView& plane : std::span(view.components, view.coding.component_count)) {
      const uint32_t x = (needed.x.begin - view.macroblocks.x.begin) * plane.get_block_columns();
      const uint32_t y = (row - view.macroblocks.y.begin) * plane.get_block_rows();
      for (uint32_t line = 0; line < plane.get_block_rows() && plane.highpass != nullptr; ++line)
        std::fill_n(plane.get_highpass(x, y + line), size_t{16} * needed.x.size() * plane.get_block_columns(), 0);
    }
    decode_tile(view, tile, state, scratch, row == needed.y.begin, row + 1);
  }
  return state.status;
}

class JxrSubBatch final : public cuda::SubBatch {
 public:
  JxrSubBatch(std::span<const JobChunk> chunks, bool is_entropy_on_host)
      : chunks_(chunks), is_entropy_on_host_(is_entropy_on_host), sections_(cuda::sum_sizes(chunks)) {}

  void enqueue(const cuda::SubBatchContext& context) override {
    buffer_ = context.make_upload_buffer(sections_.scratch.offset, sections_.layout.size());
    tiles_.reserve(sections_.tiles.count);
    for (const JobChunk& chunk : chunks_) write_descriptors(chunk.items.front());
    SUBBAND_ASSERT(views_.size() <= sections_.views.get_end() && uploads_.size() <= sections_.uploads.get_end());
    is_entropy_on_host_ ? upload_coefficients(context) : upload_packets(context);
    buffer_.upload(0, sections_.views.get_end());

    const cuda::LaunchContext launch_context = context.get_launch_context();
    if (!is_entropy_on_host_) {
      launch_tile_decoding({buffer_.get_device(sections_.tiles), tiles_.size()},
                           buffer_.get_device(sections_.tile_errors), launch_context);
      buffer_.download(sections_.tile_errors);
    }
    for (const Stage stage : kStages)
      launch_reconstruction(stage, sections_.stages[static_cast<size_t>(stage)].get_device_list(buffer_),
                            launch_context);
    context.wait_for_ready_event();
    launch_output_formatting(sections_.formats.get_device_list(buffer_), has_reduction_, launch_context);
  }

  void collect(const cuda::SubBatchContext& /*context*/) override {
    for (const TileError* error = buffer_.get_host(sections_.tile_errors); const TileEntry& entry : tiles_) {
      if (*error != TileError::none) entry.task->record_error(*error, entry.tile->offset);
      ++error;
    }
  }

  [[nodiscard]] bool is_long_running() const override { return true; }

 private:
  struct TileEntry {
    DecodeTask* task;
    const Tile* tile;
    // Its addresses are in pinned memory, for entropy decoding on the host.
    const JobView* host_view;
    // The offsets of its packets in the buffer, for entropy decoding on the device.
    size_t packets_begin;
    size_t packets_end;
  };

  // Writes a JobView to the host side of the buffer. `get_address` selects the side to which its pointers refer.
  template <class GetAddress>
  Section<JobView> write_view(const DecodeJob& job, int32_t* planes, const GetAddress& get_address) {
    const ViewSections sections(job, views_);
    get_plane_layout(job).assign_planes(job, planes, buffer_.get_host(sections.components));
    std::ranges::copy(job.y.edges, std::ranges::copy(job.x.edges, buffer_.get_host(sections.edges)).out);
    const uint8_t* const edges = get_address(sections.edges);
    *buffer_.get_host(sections.view) = {job.coding,
                                        {job.x.macroblocks, job.y.macroblocks},
                                        edges,
                                        edges + job.x.edges.size(),
                                        get_address(sections.components)};
    return sections.view;
  }

  void write_descriptors(const WorkItem& item) {
    const DecodeJob& job = *item.job;
    const auto planes = (is_entropy_on_host_ ? uploads_ : scratch_).add<int32_t>(count_plane_words(job));
    int32_t* const host_planes = is_entropy_on_host_ ? buffer_.get_host(planes) : buffer_.get_device(planes);
    const JobView& host_view =
        *buffer_.get_host(write_view(job, host_planes, [&](auto section) { return buffer_.get_host(section); }));
    const Section<JobView> view =
        write_view(job, buffer_.get_device(planes), [&](auto section) { return buffer_.get_device(section); });
    const JobView* const device_view = buffer_.get_device(view);
    for (const Tile& tile : job.tiles) {
      const size_t packets_begin = uploads_.size();
      if (!is_entropy_on_host_) write_device_tile(job, tile, device_view);
      tiles_.push_back({item.task, &tile, &host_view, packets_begin, uploads_.size()});
    }
    for (const Stage stage : kStages) {
      for (uint32_t c = 0; c < job.coding.component_count; ++c) {
        const uint64_t corner_count = get_stage_grid(host_view, host_view.components[c], stage).area();
        sections_.stages[static_cast<size_t>(stage)].append(buffer_,
                                                            {device_view, buffer_.get_host(view)->components + c},
                                                            ceil_div<uint64_t>(corner_count, kCornersPerBlock));
      }
    }
    has_reduction_ |= job.coding.reduce > 0;
    for (const OutputFormatJob& format : job.formats) {
      sections_.formats.append(buffer_, {device_view, format, make_store(format, item.task->outputs)},
                               ceil_div<uint64_t>(format.output_job.box.area(), kPixelsPerBlock));
    }
  }

  void write_device_tile(const DecodeJob& job, const Tile& tile, const JobView* device_view) {
    const auto scratch = scratch_.add<std::byte>(get_scratch_bytes(job.coding, tile.macroblocks.x.size()));
    DeviceTile& device_tile = buffer_.get_host(sections_.tiles)[tiles_.size()];
    device_tile = {tile, device_view, buffer_.get_device(scratch)};
    for (Packet& packet : device_tile.tile.packets) {
      if (packet.data != nullptr) packet.data = buffer_.get_device(uploads_.add<uint8_t>(packet.length));
    }
  }

  void upload_coefficients(const cuda::SubBatchContext& context) const {
    parallel_for(tiles_.size(), context.thread_count, [&](size_t index) {
      buffer_.get_host(sections_.tile_errors)[index] =
          decode_tile_on_host(*tiles_[index].host_view, *tiles_[index].tile);
    });
    buffer_.upload(sections_.uploads.offset, uploads_.size());
  }

  // Each thread uploads a run of tiles as soon as it has staged their packets.
  void upload_packets(const cuda::SubBatchContext& context) const {
    constexpr size_t kRunBytes = 1 << 20;
    const size_t run_length = ceil_div(tiles_.size(), 1 + (sections_.uploads.count / kRunBytes));
    parallel_for(ceil_div(tiles_.size(), run_length), context.thread_count, [&](size_t index) {
      const size_t first = index * run_length;
      const auto run = std::span(tiles_).subspan(first, std::min(run_length, tiles_.size() - first));
      BufferLayout layout(kAlignment, 0, run.front().packets_begin);
      for (const TileEntry& entry : run) {
        for (const Packet& packet : entry.tile->packets) {
          if (packet.length > 0)
            copy_non_temporal(buffer_.get_host(layout.add<uint8_t>(packet.length)), packet.data, packet.length);
        }
      }
      store_fence();
      const cuda::DeviceScope scope(context.scheduler.device_index);
      buffer_.upload(run.front().packets_begin, run.back().packets_end);
    });
  }

  std::span<const JobChunk> chunks_;
  bool is_entropy_on_host_;
  Sections sections_;
  // These subdivide the sections of the same names.
  BufferLayout views_{kAlignment, 0, sections_.views.offset};
  BufferLayout uploads_{kAlignment, 0, sections_.uploads.offset};
  BufferLayout scratch_{kAlignment, 0, sections_.scratch.offset};
  cuda::UploadBuffer buffer_;
  std::vector<TileEntry> tiles_;
  bool has_reduction_ = false;
};

struct Driver {
  using Item = WorkItem;
  using Chunk = JobChunk;

  [[nodiscard]] Chunk measure(std::span<const Item> run) const {
    const DecodeJob& job = *run.front().job;
    BufferLayout views(kAlignment, 0);
    BufferLayout uploads(kAlignment, 0);
    BufferLayout scratch(kAlignment, 0);
    const ViewSections view(job, views);
    (is_entropy_on_host ? uploads : scratch).add<int32_t>(count_plane_words(job));
    for (const Tile& tile : is_entropy_on_host ? std::span<const Tile>() : job.tiles) {
      for (const Packet& packet : tile.packets) uploads.add<uint8_t>(packet.length);
      scratch.add<std::byte>(get_scratch_bytes(job.coding, tile.macroblocks.x.size()));
    }
    // Each job has one view with host addresses and one with device addresses.
    return {run,
            {job.tiles.size(), job.coding.component_count, job.formats.size(), 2 * views.size(), uploads.size(),
             scratch.size()}};
  }

  [[nodiscard]] std::unique_ptr<cuda::SubBatch> make_sub_batch(std::span<const Chunk> chunks) const {
    return std::make_unique<JxrSubBatch>(chunks, is_entropy_on_host);
  }

  // Coefficients from the host take several sub-batches, which overlaps PCIe with decoding and bounds pinned memory.
  [[nodiscard]] bool is_full(const ArraySizes& size) const {
    constexpr size_t kTargetCoefficientBytes = 64 << 20;
    return is_entropy_on_host && size.upload_bytes >= kTargetCoefficientBytes && size.tiles >= 2 * thread_count;
  }

  [[nodiscard]] static std::optional<Box> get_crop_bounds(const Item& item) {
    constexpr uint32_t kMinSide = 64;
    const Box bounds{item.job->x.pixels, item.job->y.pixels};
    const bool is_large = std::max(bounds.x.size(), bounds.y.size()) > kMinSide >> item.job->coding.reduce;
    return is_large ? std::optional(bounds) : std::nullopt;
  }

  Item crop(const Item& item, Box pixels) { return {item.task, &cropped_jobs.emplace_back(item.job->crop(pixels))}; }

  std::vector<Item> items;
  size_t thread_count = 1;
  bool is_entropy_on_host = false;
  std::list<DecodeJob> cropped_jobs;
};

}  // namespace

Route decode_on_cuda(DecodeTasks tasks, cuda::SubBatchQueue& queue) {
  CostEstimate cost;
  for (const DecodeTask* task : tasks) cost += task->plan->cost;
  auto& driver = queue.make_retained<Driver>();
  driver.items = make_work_items(tasks);
  driver.thread_count = queue.get_thread_count();
  driver.is_entropy_on_host = cost.movable_entropy.prefers_host(std::min(driver.thread_count, get_available_threads()));
  cuda::submit_items(driver, driver.items, cost.coefficient_count, queue);
  Route route = kCudaRoute;
  if (driver.is_entropy_on_host) route.entropy = Backend::cpu;
  return route;
}

}  // namespace subband::jxr
