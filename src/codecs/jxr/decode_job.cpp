#include "codecs/jxr/decode_job.h"

#include <algorithm>

#include "core/request.h"

namespace subband::jxr {
namespace {

uint32_t find_tile_index(const Axis& axis, uint32_t macroblock) {
  return static_cast<uint32_t>(std::ranges::upper_bound(axis.tile_boundaries, macroblock) -
                               axis.tile_boundaries.begin() - 1);
}

// Returns the maximum distance in pixels between a pixel and the coefficients on which it depends.
uint32_t get_support_radius(const Coding& coding) {
  const bool is_subsampled = coding.planes[0].is_subsampled();
  if (coding.overlap_mode == 2) return 16;
  if (coding.is_lowpass_only()) return (is_subsampled ? 8 : 4) * coding.overlap_mode;
  if (coding.overlap_mode == 1 && coding.uses_hd_photo_filters) return 16;
  return is_subsampled ? 2 + (4 * coding.overlap_mode) : 2 * coding.overlap_mode;
}

void select_axis(Axis& axis, const DecodeJob& job, Range pixels, uint32_t margin, uint32_t log2_subsampling) {
  const Coding& coding = job.coding;
  const auto get_covering_macroblocks = [&](uint64_t radius) {
    // With an unaligned margin, a reduced pixel rounds to the nearest samples, which can lie past its end.
    const uint64_t slack = coding.reduce > 0 && margin % 16 != 0 ? 4 : 0;
    const uint64_t begin = margin + (uint64_t{pixels.begin} << coding.reduce);
    const uint64_t end = margin + (round_up<uint64_t>(pixels.end, 1U << log2_subsampling) << coding.reduce) + slack;
    return Range{
        static_cast<uint32_t>((begin - std::min(begin, radius)) / 16),
        static_cast<uint32_t>(std::min<uint64_t>(ceil_div<uint64_t>(end + radius, 16), axis.tile_boundaries.back()))};
  };
  const auto get_tile_range = [&](Range range) {
    return Range{find_tile_index(axis, range.begin), find_tile_index(axis, range.end - 1) + 1};
  };
  axis.pixels = pixels;
  axis.macroblocks = get_covering_macroblocks(get_support_radius(coding));
  if (job.has_hard_tiles) {
    // Only chroma upsampling reads across a hard tile boundary.
    const Range covered_tiles = get_tile_range(get_covering_macroblocks(coding.planes[0].is_subsampled() ? 2 : 0));
    axis.macroblocks = intersect(axis.macroblocks,
                                 {axis.tile_boundaries[covered_tiles.begin], axis.tile_boundaries[covered_tiles.end]});
  }
  axis.tiles = get_tile_range(axis.macroblocks);
  axis.edges.assign(axis.macroblocks.size() + 1, 0);
  axis.edges.front() = axis.edges.back() = 1;
  for (uint32_t tile = axis.tiles.begin + 1; job.has_hard_tiles && tile < axis.tiles.end; ++tile) {
    axis.edges[axis.tile_boundaries[tile] - axis.macroblocks.begin] = 1;
  }
}

}  // namespace

void DecodeJob::select_region(Box pixels) {
  uint32_t log2_subsampling_x = 0;
  uint32_t log2_subsampling_y = 0;
  for (OutputFormatJob& format : formats) {
    format.output_job.box = subsample_box(pixels, 1U << format.log2_subsampling_x, 1U << format.log2_subsampling_y);
    log2_subsampling_x |= format.log2_subsampling_x;
    log2_subsampling_y |= format.log2_subsampling_y;
  }
  std::erase_if(formats, [](const OutputFormatJob& format) { return format.output_job.box.empty(); });
  select_axis(x, *this, pixels.x, coding.window.x.begin, log2_subsampling_x);
  select_axis(y, *this, pixels.y, coding.window.y.begin, log2_subsampling_y);
}

DecodeJob DecodeJob::crop(Box pixels) const {
  DecodeJob cropped = *this;
  cropped.select_region(pixels);
  std::erase_if(cropped.tiles, [&](const Tile& tile) {
    return intersect(tile.macroblocks, {cropped.x.macroblocks, cropped.y.macroblocks}).empty();
  });
  return cropped;
}

uint64_t DecodeJob::count_samples_in(Box macroblocks) const {
  const PlaneCoding& primary = coding.planes[0];
  const uint32_t chroma = 256 >> (primary.get_log2_subsampling_x(1) + primary.get_log2_subsampling_y(1));
  return macroblocks.area() * ((256 * coding.component_count) - (2 * (256 - chroma)));
}

}  // namespace subband::jxr
