#include <array>
#include <memory>
#include <optional>
#include <ranges>
#include <vector>

#include "codecs/j2k/cpu/block_coding.h"
#include "codecs/j2k/drivers.h"
#include "codecs/j2k/wavelet/analysis_cpu.h"
#include "codecs/j2k/wavelet/geometry.h"
#include "core/codec.h"
#include "pixels/load.h"

namespace subband::j2k {
namespace {

using wavelet::RowAnalysis;

using EncodeGroup = TileGroup<EncodeWorkItem>;

// Returns the pixels of `task`. A `sample_source` is decoded into `arena` only now, so that a batch is never decoded at
// once. If that fails, the result is empty and `task.exception` is set.
std::span<const InputView> load_task_inputs(EncodeTask& task, ArenaScope& arena) {
  if (task.sample_source == nullptr) return task.inputs;
  const DecodePlan& plan = *task.sample_source;
  std::span<InputView> inputs;
  task.run_and_capture([&] {
    inputs = arena.allocate<InputView>(plan.outputs.size());
    const std::span<PixelView> outputs = arena.allocate<PixelView>(inputs.size());
    for (size_t c = 0; c < inputs.size(); ++c) {
      const Box box = plan.outputs[c].box;
      std::byte* const samples = arena.allocate<std::byte>(box.area() + kRowMargin).data();
      outputs[c] = {samples, box.x.size(), 1, 1, box.x.begin, box.y.begin, 1};
      inputs[c] = {samples, box.x.size(), 1, 1, box.x.begin, box.y.begin, 1};
    }
    DecodeTask decode_task(plan, outputs.data());
    plan.codec->decode_on_cpu(std::array{&decode_task}, 1);
    if (decode_task.exception) std::rethrow_exception(decode_task.exception);
    return std::move(decode_task.warning);
  });
  return task.exception ? std::span<InputView>() : inputs;
}

// Encodes one work item in row bands. Each row band loads more pixel rows, each DWT level analyzes as many rows as it
// can, and a code-block is coded once it is complete, so each plane is only a ring buffer.
class TileEncoder {
 public:
  TileEncoder(const EncodeWorkItem& item, std::span<const Range> row_bands, uint32_t window, ArenaScope& arena)
      : item_(&item),
        inputs_(load_task_inputs(*item.task, arena)),
        planes_(arena.allocate<PlaneView>(item.get_planes().size())),
        dwt_jobs_(arena.allocate<uint32_t>(planes_.size())),
        available_rows_(arena.allocate<uint32_t>((row_bands.size() + 1) * planes_.size())),
        block_row_bands_(arena.allocate<uint32_t>(item.get_blocks().size())) {
    item.find_dwt_jobs(dwt_jobs_);
    for (uint32_t plane = 0; plane < planes_.size(); ++plane)
      available_rows_[plane] = item.get_planes()[plane].box.y.begin;
    for (uint32_t row_band = 0; row_band < row_bands.size(); ++row_band)
      compute_available_rows(row_band, row_bands[row_band].end, row_band + 1 == row_bands.size());
    make_ring_buffers(static_cast<uint32_t>(row_bands.size()), window, arena);
  }

  [[nodiscard]] const PlaneView& get_plane(uint32_t plane_index) const {
    return planes_[item_->get_local_index(plane_index)];
  }
  [[nodiscard]] std::span<const uint32_t> get_block_row_bands() const { return block_row_bands_; }

  // If the sample source failed, the planes hold uninitialized data, which violates the magnitude bounds that kernels
  // assume.
  [[nodiscard]] bool lacks_input() const { return inputs_.empty(); }

  // Returns the rows of `plane` that become available in `row_band`.
  [[nodiscard]] Range get_new_rows(uint32_t plane, uint32_t row_band) const {
    return {get_available_rows(row_band, item_->get_local_index(plane)),
            get_available_rows(row_band + 1, item_->get_local_index(plane))};
  }

  [[nodiscard]] Range get_new_pairs(const WaveletJob& job, uint32_t row_band) const {
    const Range rows = get_new_rows(job.output, row_band);
    return {get_pairs_end(job, rows.begin), get_pairs_end(job, rows.end)};
  }

  void analyze(const WaveletJob& job, Range pairs) const {
    ArenaScope arena;
    RowAnalysis analysis(job, planes_.data(), item_->tile->planes.begin, pairs, arena);
    const PlaneView& input = get_plane(job.output);
    while (!analysis.is_done()) {
      analysis.push_row_pair(input.get_ring_address(input.box.x.begin, analysis.get_next_row(0)),
                             input.get_ring_address(input.box.x.begin, analysis.get_next_row(1)));
    }
  }

  // Returns the DWT job that analyzes the channel's plane, or null if it has no DWT. That is so for all or none of an
  // input job's channels.
  [[nodiscard]] const WaveletJob* get_first_level(const InputChannel& channel) const {
    const uint32_t reader = dwt_jobs_[item_->get_local_index(channel.plane)];
    return reader == kNone ? nullptr : &item_->get_wavelets()[reader];
  }

  // `range` counts row pairs of the first DWT level, which is fused with loading, or rows if there is no DWT. Returns
  // whether all samples fit their bit depth.
  [[nodiscard]] bool load_pixels(const InputJob& job, Range range) const {
    ArenaScope arena;
    const pixels::InputDescriptor descriptor = pixels::make_input_descriptor(job, item_->plan->planes, inputs_.data());
    std::byte* rows[2][kMaxJobChannels] = {};
    bool in_range = true;
    if (get_first_level(job.channels[0]) == nullptr) {
      for (uint32_t y = range.begin; y < range.end; ++y) {
        for (uint32_t c = 0; c < job.channel_count; ++c)
          rows[0][c] = get_plane(job.channels[c].plane).get_ring_address(job.box.x.begin, y);
        in_range &= pixels::load_row(descriptor, y, rows[0]);
      }
      return in_range;
    }
    std::optional<RowAnalysis> levels[kMaxJobChannels];
    for (uint32_t c = 0; c < job.channel_count; ++c) {
      levels[c].emplace(*get_first_level(job.channels[c]), planes_.data(), item_->tile->planes.begin, range, arena);
      for (auto& row : rows)
        row[c] =
            arena
                .allocate<std::byte>((size_t{job.box.x.size()} * size_of(descriptor.coefficient_types[c])) + kRowMargin)
                .data();
    }
    while (!levels[0]->is_done()) {
      for (const int parity : {0, 1})
        in_range &= pixels::load_row(descriptor, levels[0]->get_next_row(parity), rows[parity]);
      for (uint32_t c = 0; c < job.channel_count; ++c) levels[c]->push_row_pair(rows[0][c], rows[1][c]);
    }
    return in_range;
  }

 private:
  // Returns the end of the plane's available rows after `row_band_count` row bands.
  [[nodiscard]] uint32_t& get_available_rows(uint32_t row_band_count, uint32_t local_plane) const {
    return available_rows_[(row_band_count * planes_.size()) + local_plane];
  }

  [[nodiscard]] uint32_t get_pairs_end(const WaveletJob& job, uint32_t rows_end) const {
    return get_analysis_pairs(job.bounds.y, rows_end,
                              get_filter_radius(item_->plan->planes[job.output].coefficient_type))
        .end;
  }

  void compute_available_rows(uint32_t row_band, uint32_t pixels_end, bool is_last) {
    // A row band ends slightly before the rows that complete a row of code-blocks, so it loads these rows too.
    constexpr uint64_t kExtraRows = 9;
    const auto set_available_rows = [&](uint32_t plane, uint64_t end) {
      const Range rows = item_->plan->planes[plane].box.y;
      get_available_rows(row_band + 1, item_->get_local_index(plane)) =
          static_cast<uint32_t>(std::clamp<uint64_t>(end, rows.begin, rows.end));
    };
    for (uint32_t plane = item_->tile->planes.begin; plane < item_->tile->planes.end; ++plane)
      set_available_rows(plane, is_last ? UINT32_MAX : pixels_end + kExtraRows);
    for (const WaveletJob& job : item_->get_wavelets() | std::views::reverse) {
      const uint32_t end = get_pairs_end(job, get_available_rows(row_band + 1, item_->get_local_index(job.output)));
      for (uint32_t band = 0; band < 4; ++band)
        set_available_rows(job.bands[band], band < 2 ? end : std::max(end, 1U) - 1);
    }
  }

  void make_ring_buffers(uint32_t row_band_count, uint32_t window, ArenaScope& arena) {
    // The end of the rows that may have been written while `row_band` is in flight.
    const auto get_written_end = [&](uint32_t row_band, uint32_t plane) {
      return get_available_rows(std::min(row_band + window, row_band_count), plane);
    };
    const std::span<uint32_t> rows = arena.allocate<uint32_t>(planes_.size());
    std::ranges::fill(rows, 0);
    const auto all_but_last = std::views::iota(0U, row_band_count - 1);
    assign_block_row_bands(item_->get_blocks(), block_row_bands_, [&](const BlockJob& job) {
      const uint32_t plane = item_->get_local_index(job.plane);
      const auto is_incomplete = [&](uint32_t row_band) {
        return get_available_rows(row_band + 1, plane) < job.y + job.height;
      };
      const auto row_band =
          static_cast<uint32_t>(std::ranges::partition_point(all_but_last, is_incomplete) - all_but_last.begin());
      rows[plane] = std::max(rows[plane], get_written_end(row_band, plane) - job.y);
      return row_band;
    });
    // A DWT level rereads the rows within twice its filter radius of where it stopped, and those that it has not yet
    // consumed.
    constexpr uint32_t kOverlapRows = 12;
    for (const WaveletJob& job : item_->get_wavelets()) {
      const uint32_t plane = item_->get_local_index(job.output);
      uint32_t& ring_rows = rows[plane];
      for (uint32_t row_band = 0; row_band < row_band_count && job.depth > 0; ++row_band)
        ring_rows =
            std::max(ring_rows, get_written_end(row_band, plane) - get_available_rows(row_band, plane) + kOverlapRows);
      ring_rows = std::min(ring_rows, job.bounds.y.size());
    }
    for (uint32_t plane = 0; plane < planes_.size(); ++plane)
      planes_[plane] = make_ring_buffer(item_->get_planes()[plane], rows[plane], true, arena);
  }

  const EncodeWorkItem* item_;
  std::span<const InputView> inputs_;
  std::span<PlaneView> planes_;
  // For each plane, the index of the DWT job that analyzes it.
  std::span<uint32_t> dwt_jobs_;
  std::span<uint32_t> available_rows_;
  std::span<uint32_t> block_row_bands_;
};

class TileGroupEncoder {
 public:
  explicit TileGroupEncoder(EncodeGroup& group)
      : group_(group), encoders_(arena_.allocate<TileEncoder>(group.get_items().size())) {
    for (size_t i = 0; const EncodeWorkItem& item : group.get_items())
      std::construct_at(&encoders_[i++], item, group.get_row_bands(), group.get_window(), arena_);
    order_ =
        group.sort_blocks([&](BlockIndex index) { return encoders_[index.item].get_block_row_bands()[index.block]; },
                          [](const BlockJob& job) { return get_encode_sort_key(job); }, arena_);
  }

  void run() const {
    group_.run(
        {[&](uint32_t depth, uint32_t row_band, std::vector<RowTask>& row_tasks) {
           list_row_tasks(depth, row_band, row_tasks);
         },
         [&](const RowTask& row_task) { run_row_task(row_task); },
         [&](BlockCoder coder, size_t first, size_t count) { encode_block_run(coder, order_.subspan(first, count)); },
         kMaxBlocksPerRun});
  }

 private:
  void list_row_tasks(uint32_t depth, uint32_t row_band, std::vector<RowTask>& row_tasks) const {
    for (uint32_t item = 0; item < encoders_.size(); ++item) {
      const TileEncoder& encoder = encoders_[item];
      if (encoder.lacks_input()) continue;
      if (depth == 0) {
        for (uint32_t index = 0; const InputJob& job : group_.get_items()[item].get_pixel_jobs()) {
          const WaveletJob* const level = encoder.get_first_level(job.channels[0]);
          const Range range = level != nullptr ? encoder.get_new_pairs(*level, row_band)
                                               : encoder.get_new_rows(job.channels[0].plane, row_band);
          row_tasks.push_back({0, item, index++, range, uint64_t{2} * job.box.x.size() * job.channel_count});
        }
        continue;
      }
      for (uint32_t index = 0; const WaveletJob& job : group_.get_items()[item].get_wavelets()) {
        if (job.depth == depth)
          row_tasks.push_back(
              {depth, item, index, encoder.get_new_pairs(job, row_band), uint64_t{2} * job.bounds.x.size()});
        ++index;
      }
    }
  }

  void run_row_task(const RowTask& row_task) const {
    const EncodeWorkItem& item = group_.get_items()[row_task.item];
    if (row_task.depth > 0) return encoders_[row_task.item].analyze(item.get_wavelets()[row_task.job], row_task.rows);
    if (encoders_[row_task.item].load_pixels(item.get_pixel_jobs()[row_task.job], row_task.rows)) return;
    const std::lock_guard lock(group_.get_task_mutex());
    item.task->has_out_of_range_sample = true;
  }

  void encode_block_run(BlockCoder coder, std::span<const BlockIndex> all_indices) const {
    ArenaScope arena;
    std::span<BlockIndex> indices = arena.allocate<BlockIndex>(all_indices.size());
    const auto lacks_input = [&](BlockIndex index) { return encoders_[index.item].lacks_input(); };
    indices = {indices.begin(), std::ranges::remove_copy_if(all_indices, indices.begin(), lacks_input).out};
    if (indices.empty()) return;
    const std::span<EncodeBlockTask> blocks = arena.allocate<EncodeBlockTask>(indices.size());
    for (size_t i = 0; i < indices.size(); ++i) {
      const BlockJob& job = group_.get_job(indices[i]);
      blocks[i] = {&job, &encoders_[indices[i].item].get_plane(job.plane), nullptr};
    }
    encode_group_blocks(group_, coder, indices, blocks,
                        [](const EncodeWorkItem& item) { return item.plan->needs_truncation_points; });
  }

  ArenaScope arena_;
  EncodeGroup& group_;
  std::span<TileEncoder> encoders_;
  std::span<const BlockIndex> order_;
};

}  // namespace

void encode_on_cpu(std::span<EncodeTask> tasks, size_t thread_count) {
  EncodeGroup::for_each(make_coding_work_items<EncodeWorkItem>(tasks), thread_count,
                        [](EncodeGroup& group) { TileGroupEncoder(group).run(); });
}

}  // namespace subband::j2k
