// The division of a tile-component into resolution levels, subbands, precincts and code-blocks (T.800 B.5 to B.7).
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>

#include "base/geometry.h"
#include "codecs/j2k/codestream/parameters.h"
#include "codecs/j2k/plan/jobs.h"
#include "codecs/j2k/wavelet/geometry.h"

namespace subband::j2k {

// Divides each coordinate by 2^`shift`, rounding up (T.800 equation B-14).
inline Range apply_reduction(Range range, int shift) {
  const uint64_t rounding = (uint64_t{1} << shift) - 1;
  return {static_cast<uint32_t>((range.begin + rounding) >> shift),
          static_cast<uint32_t>((range.end + rounding) >> shift)};
}
inline Box apply_reduction(Box box, int shift) {
  return {apply_reduction(box.x, shift), apply_reduction(box.y, shift)};
}

// Maps `range` on the reference grid to the samples of a component that is subsampled by `factor` (T.800 equation
// B-12).
inline Range subsample(Range range, uint32_t factor) {
  return factor == 1 ? range : Range{ceil_div(range.begin, factor), ceil_div(range.end, factor)};
}
inline Box subsample(Box box, const Component& component) {
  return {subsample(box.x, component.subsampling_x), subsample(box.y, component.subsampling_y)};
}

// Returns the indices of the elements that `box` intersects in a partition anchored at (0, 0). Precincts and
// code-blocks are such partitions.
inline Box get_partition_indices(Box box, Log2Size log2_size) {
  if (box.empty()) return {};
  return {{box.x.begin >> log2_size.x, ((box.x.end - 1) >> log2_size.x) + 1},
          {box.y.begin >> log2_size.y, ((box.y.end - 1) >> log2_size.y) + 1}};
}

// Returns the coordinates that the partition elements `indices` cover, clipped to `bounds`. Each element must intersect
// `bounds`.
inline Range get_partition_bounds(Range indices, int shift, Range bounds) {
  return {std::max(indices.begin << shift, bounds.begin),
          static_cast<uint32_t>(std::min<uint64_t>(uint64_t{indices.end} << shift, bounds.end))};
}
inline Box get_partition_bounds(Box indices, Log2Size log2_size, Box bounds) {
  return {get_partition_bounds(indices.x, log2_size.x, bounds.x),
          get_partition_bounds(indices.y, log2_size.y, bounds.y)};
}

// One resolution level of one tile-component.
struct Resolution {
  Resolution() = default;
  Resolution(Box tile_component, uint32_t component_index, const CodingStyle& style, uint32_t index)
      : bounds(apply_reduction(tile_component, static_cast<int>(style.level_count - index))),
        precincts(get_partition_indices(bounds, style.precinct_sizes[index])),
        precinct_size(style.precinct_sizes[index]),
        component(static_cast<uint16_t>(component_index)),
        level(static_cast<uint8_t>(index)),
        reduction(static_cast<uint8_t>(style.level_count - index)),
        block_style(style.block_style) {
    const int band_shift = level == 0 ? 0 : 1;
    block_size = {static_cast<uint8_t>(std::min<int>(style.block_size.x, precinct_size.x - band_shift)),
                  static_cast<uint8_t>(std::min<int>(style.block_size.y, precinct_size.y - band_shift))};
    log2_blocks_per_precinct = {static_cast<uint8_t>(precinct_size.x - band_shift - block_size.x),
                                static_cast<uint8_t>(precinct_size.y - band_shift - block_size.y)};
    for (uint32_t band_index = 0; band_index < get_band_count(); ++band_index)
      blocks[band_index] = get_partition_indices(get_band_bounds(band_index), block_size);
  }

  // Resolution level 0 has only the LL subband. The others have HL, LH and HH.
  [[nodiscard]] uint32_t get_band_count() const { return level == 0 ? 1 : 3; }
  [[nodiscard]] Orientation get_orientation(uint32_t band) const {
    return level == 0 ? Orientation::ll : static_cast<Orientation>(band + 1);
  }

  [[nodiscard]] Box get_band_bounds(uint32_t index) const {
    if (level == 0) return bounds;
    return {get_subband_extent(bounds.x, is_high_in_x(get_orientation(index))),
            get_subband_extent(bounds.y, is_high_in_y(get_orientation(index)))};
  }

  // Returns the indices of the subband's code-blocks that belong to the precinct at (`x`, `y`). The result may be
  // empty.
  [[nodiscard]] Box get_precinct_blocks(uint32_t x, uint32_t y, uint32_t band_index) const {
    const Box& band_blocks = blocks[band_index];
    if (precincts.area() == 1) return band_blocks;
    const auto clip_axis = [](uint32_t precinct_index, int shift, Range bounds) {
      const Range range = get_partition_bounds({precinct_index, precinct_index + 1}, shift, bounds);
      return Range{range.begin, std::max(range.begin, range.end)};
    };
    return {clip_axis(x, log2_blocks_per_precinct.x, band_blocks.x),
            clip_axis(y, log2_blocks_per_precinct.y, band_blocks.y)};
  }

  // Returns the raster index of the precinct at (`x`, `y`).
  [[nodiscard]] uint64_t get_precinct_index(uint32_t x, uint32_t y) const {
    return uint64_t{y - precincts.y.begin} * precincts.x.size() + (x - precincts.x.begin);
  }

  Box bounds;
  // The partition indices of the precincts, and of the code-blocks of each subband.
  Box precincts;
  std::array<Box, 3> blocks;
  Log2Size precinct_size;
  // The code-block size, limited to the size of a precinct in the subband (xcb' and ycb' in T.800 B.7).
  Log2Size block_size;
  Log2Size log2_blocks_per_precinct;
  uint16_t component;
  // The resolution level r, which is 0 for the lowest resolution.
  uint8_t level;
  // The number of DWT levels above this one, which is 0 for the full resolution.
  uint8_t reduction;
  uint8_t block_style;
};

// Returns the subband's index in QCD or QCC: 0 for LL, followed by HL, LH and HH of each resolution level.
inline uint32_t get_qcd_band_index(const Resolution& resolution, uint32_t band) {
  return resolution.level == 0 ? 0 : (3U * resolution.level) - 2 + band;
}

// `exponent` must be in [-1022, 1023].
inline double compute_power_of_two(int exponent) {
  return std::bit_cast<double>(static_cast<uint64_t>(1023 + exponent) << 52);
}

// The quantization parameters of one subband of a tile-component (T.800 E.1).
struct BandQuantizer {
  BandQuantizer(const TileComponentCoding& coding, const Component& component, const Resolution& resolution,
                uint32_t band) {
    const Quantization& quantization = *coding.quantization;
    const uint16_t packed_step = quantization.steps[quantization.is_derived ? 0 : get_qcd_band_index(resolution, band)];
    const int exponent =
        std::max((packed_step >> 11) - (quantization.is_derived ? std::max(resolution.level - 1, 0) : 0), 0);
    const int nominal_range_bits =
        component.bits + std::popcount(static_cast<unsigned>(resolution.get_orientation(band)));
    bit_planes = std::max(quantization.guard_bits + exponent - 1, 0);
    step_size = coding.style->is_reversible
                    ? 1
                    : compute_power_of_two(nominal_range_bits - exponent - 11) * (2048 + (packed_step & 2047));
  }

  // M_b (equation E-2), without the ROI shift.
  int bit_planes;
  // The step size Delta_b (equation E-3), in sample units.
  double step_size;
};

}  // namespace subband::j2k
