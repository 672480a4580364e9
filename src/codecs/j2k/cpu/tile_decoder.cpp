#include "codecs/j2k/cpu/tile_decoder.h"

#include <algorithm>
#include <memory>
#include <optional>
#include <ranges>
#include <utility>

#include "base/assert.h"
#include "codecs/j2k/wavelet/support_region.h"
#include "pixels/row_kernel.h"
#include "pixels/store.h"

namespace subband::j2k {

TileDecoder::TileDecoder(const DecodeWorkItem& item, const DecodeGroup& group, ArenaScope& arena)
    : item_(&item),
      // The planes of an item with one row band stay in the cache anyway.
      max_streamed_depth_(group.get_row_bands().size() > 1 ? 1 : 0),
      planes_(arena.allocate<PlaneView>(item.get_planes().size())),
      writers_(arena.allocate<uint32_t>(planes_.size())),
      coded_cells_(arena.allocate<wavelet::CodedCells>(planes_.size())),
      support_(arena.allocate<Range>(group.get_row_bands().size() * planes_.size())),
      block_row_bands_(arena.allocate<uint32_t>(item.get_blocks().size())) {
  const auto row_band_count = static_cast<uint32_t>(group.get_row_bands().size());
  item.find_dwt_jobs(writers_);
  create_coded_cells(arena);
  const auto is_plane_streamed = [&](uint32_t index) {
    return writers_[index] != kNone && is_streamed(item.get_wavelets()[writers_[index]]);
  };
  const auto make_plane = [&](uint32_t index, uint32_t ring) {
    // Margins also keep a vector that is read past a row's end out of a row that another thread is writing.
    const bool has_margins = writers_[index] != kNone || group.get_window() > 1;
    planes_[index] =
        make_ring_buffer(item.get_planes()[index], is_plane_streamed(index) ? 0 : ring, has_margins, arena);
  };
  if (row_band_count == 1) {
    std::ranges::fill(block_row_bands_, 0);
    for (uint32_t index = 0; index < planes_.size(); ++index)
      make_plane(index, (support_[index] = item.get_planes()[index].box.y).size());
    return;
  }
  for (uint32_t row_band = 0; row_band < row_band_count; ++row_band) {
    compute_support_region(item, &Box::y, group.get_row_bands()[row_band],
                           support_.subspan(row_band * planes_.size(), planes_.size()));
    for (uint32_t plane = 0; plane < planes_.size(); ++plane) {
      const uint32_t previous_end = row_band == 0 ? 0 : get_support(row_band - 1, plane).end;
      if (get_support(row_band, plane).empty()) get_support(row_band, plane) = {previous_end, previous_end};
    }
  }
  const std::span<Range> resident_rows = arena.allocate<Range>(support_.size());
  std::ranges::copy(support_, resident_rows.begin());
  assign_blocks(row_band_count, resident_rows);

  const std::span<uint32_t> rings = arena.allocate<uint32_t>(planes_.size());
  size_t bytes = 0;
  for (uint32_t index = 0; index < planes_.size(); ++index) {
    const auto rows = [&](uint32_t row_band) { return resident_rows[(row_band * planes_.size()) + index]; };
    const uint32_t window = writers_[index] != kNone ? group.get_wavelet_window() : group.get_window();
    uint32_t written = 0;
    uint32_t& ring = rings[index] = 0;
    for (uint32_t row_band = 0, ahead = 0; row_band < row_band_count && !is_plane_streamed(index); ++row_band) {
      for (; ahead < std::min(row_band + window, row_band_count); ++ahead) written = std::max(written, rows(ahead).end);
      if (!rows(row_band).empty()) ring = std::max(ring, written - rows(row_band).begin);
    }
    const Plane& plane = item.get_planes()[index];
    bytes += ring * ((size_t{plane.box.x.size()} * size_of(plane.coefficient_type)) + (2 * kRowMargin));
  }
  // Reserve one arena block for all ring buffers. With huge pages, the gaps between several blocks would be resident
  // too.
  ArenaScope().allocate<std::byte>(bytes);
  for (uint32_t index = 0; index < planes_.size(); ++index) make_plane(index, rings[index]);
}

// Enables the bitmap of each detail subband, unless its code-blocks are narrower than a cell.
void TileDecoder::create_coded_cells(ArenaScope& arena) {
  std::uninitialized_value_construct(coded_cells_.begin(), coded_cells_.end());
  for (const WaveletJob& job : item_->get_wavelets()) {
    for (const uint32_t plane : std::span(job.bands).subspan(1)) {
      const uint32_t index = item_->get_local_index(plane);
      const Box& box = item_->get_planes()[index].box;
      // A single cell per row would not pay for its bitmap.
      if (!box.empty() && box.x.size() > wavelet::CodedCells::kCellWidth) coded_cells_[index] = {box, arena};
    }
  }
  for (const BlockJob& job : item_->get_blocks()) {
    const uint32_t index = item_->get_local_index(job.plane);
    if (job.pass_count != 0 && !wavelet::CodedCells::has_whole_cells(job, item_->get_planes()[index].box.x))
      coded_cells_[index] = {};
  }
}

// Code-blocks are decoded completely, so `resident_rows` can exceed a row band's support region.
void TileDecoder::assign_blocks(uint32_t row_band_count, std::span<Range> resident_rows) {
  const auto all_but_last = std::views::iota(0U, row_band_count - 1);
  assign_block_row_bands(item_->get_blocks(), block_row_bands_, [&](const BlockJob& job) {
    const uint32_t plane = item_->get_local_index(job.plane);
    const auto ends_above = [&](uint32_t row_band) { return get_support(row_band, plane).end <= job.y; };
    const auto row_band =
        static_cast<uint32_t>(std::ranges::partition_point(all_but_last, ends_above) - all_but_last.begin());
    Range& rows = resident_rows[(row_band * planes_.size()) + plane];
    rows = get_bounding_union(rows, {job.y, job.y + job.height});
    return row_band;
  });
}

Range TileDecoder::get_new_rows(const WaveletJob& job, uint32_t row_band) const {
  const uint32_t plane = item_->get_local_index(job.output);
  return intersect(get_support(row_band, plane),
                   {row_band == 0 ? 0 : get_support(row_band - 1, plane).end, UINT32_MAX});
}

void TileDecoder::synthesize(const WaveletJob& job, Box window) const {
  SUBBAND_ASSERT(intersect(window, get_plane(job.output).box) == window);
  ArenaScope arena;
  wavelet::StripSynthesis(job, get_tile_planes(), window, arena).write_rows();
}

void TileDecoder::write_pixels(OutputJob job, Box window) const {
  struct Source {
    std::optional<wavelet::StripSynthesis> synthesis;
    // With `synthesis`, its box has only the columns that are computed.
    PlaneView view;
    std::byte* replicated = nullptr;
    uint32_t y = kNone;
  };
  SUBBAND_ASSERT(intersect(window, job.box) == window);
  job.box = window;
  ArenaScope arena;
  Source sources[kMaxJobChannels];
  for (uint32_t c = 0; c < job.channel_count; ++c) {
    const Channel& channel = job.channels[c];
    PlaneView& view = sources[c].view = get_plane(channel.plane);
    if (const uint32_t writer = writers_[item_->get_local_index(channel.plane)]; writer != kNone) {
      view.box.x = pixels::get_subsampled_range(window.x, channel.subsampling_x, view.box.x);
      sources[c].synthesis.emplace(
          item_->get_wavelets()[writer], get_tile_planes(),
          Box{view.box.x, pixels::get_subsampled_range(window.y, channel.subsampling_y, view.box.y)}, arena);
    }
    if (channel.subsampling_x != 1 || intersect(job.box.x, view.box.x) != job.box.x) {
      sources[c].replicated =
          arena.allocate<std::byte>((size_t{job.box.x.size()} * size_of(view.coefficient_type)) + kRowMargin).data();
    }
  }
  const pixels::OutputDescriptor store =
      pixels::make_output_descriptor(job, item_->plan->planes, item_->task->outputs, item_->plan->palettes.data());
  const pixels::RowKernel store_row = pixels::select_row_kernel(store);
  const std::byte* lines[kMaxJobChannels] = {};
  for (uint32_t y = window.y.begin; y < window.y.end; ++y) {
    for (uint32_t c = 0; c < job.channel_count; ++c) {
      const Channel& channel = job.channels[c];
      Source& source = sources[c];
      const PlaneView& view = source.view;
      const uint32_t row =
          std::clamp(channel.subsampling_y == 1 ? y : y / channel.subsampling_y, view.box.y.begin, view.box.y.end - 1);
      if (std::exchange(source.y, row) == row) continue;
      const std::byte* const line =
          source.synthesis ? source.synthesis->get_row(row) : view.get_ring_address(view.box.x.begin, row);
      if (source.replicated != nullptr) {
        pixels::replicate_row(line, view, channel.subsampling_x, job.box.x, source.replicated);
        lines[c] = source.replicated;
      } else {
        lines[c] = line + (size_t{job.box.x.begin - view.box.x.begin} * size_of(view.coefficient_type));
      }
    }
    store_row(store, lines, y);
  }
}

}  // namespace subband::j2k
