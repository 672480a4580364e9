// The index arithmetic of the DWT (T.800 Annex F): subband extents, filter support and symmetric extension. Planners
// and kernels share it, so they agree on which samples are read.
#pragma once

#include <cstdint>

#include "base/geometry.h"
#include "base/portable.h"
#include "codecs/j2k/plan/jobs.h"

namespace subband {

SUBBAND_INLINE constexpr bool is_high_in_x(Orientation band) { return (static_cast<int>(band) & 1) != 0; }
SUBBAND_INLINE constexpr bool is_high_in_y(Orientation band) { return (static_cast<int>(band) & 2) != 0; }

// Returns how many low/high pairs on each side affect an output pair: 1 for the 5/3 filter and 2 for the 9/7.
SUBBAND_INLINE constexpr int get_filter_radius(CoefficientType working_type) {
  return working_type == CoefficientType::float32 ? 2 : 1;
}

// Returns the extent, along one axis, of the low-pass or high-pass subband of a resolution that spans `extent` (T.800
// equation B-15).
SUBBAND_INLINE constexpr Range get_subband_extent(Range extent, bool is_high_pass) {
  return is_high_pass ? Range{extent.begin / 2, extent.end / 2}
                      : Range{ceil_div(extent.begin, 2U), ceil_div(extent.end, 2U)};
}

// Returns the range of that subband on which the outputs in `window` depend.
SUBBAND_INLINE constexpr Range get_subband_support(Range window, Range extent, bool is_high_pass, int filter_radius) {
  if (window.empty()) return {};
  const uint32_t first = window.begin / 2;
  const auto margin = static_cast<uint32_t>(filter_radius);
  return intersect({first > margin ? first - margin : 0, (window.end - 1) / 2 + margin + 1},
                   get_subband_extent(extent, is_high_pass));
}

SUBBAND_INLINE constexpr Box get_subband_support(Box window, Box extent, Orientation band, int filter_radius) {
  return {get_subband_support(window.x, extent.x, is_high_in_x(band), filter_radius),
          get_subband_support(window.y, extent.y, is_high_in_y(band), filter_radius)};
}

// Maps `position` into `extent` by periodic symmetric extension (T.800 F.3.7).
SUBBAND_INLINE constexpr int64_t mirror_position(int64_t position, Range extent) {
  const int64_t first = extent.begin;
  const int64_t last = extent.end - 1;
  if (first == last) return first;
  while (position < first || position > last) position = (2 * (position < first ? first : last)) - position;
  return position;
}

SUBBAND_INLINE constexpr bool is_single_odd_sample(Range extent) { return extent.size() == 1 && extent.begin % 2 == 1; }

// Returns the pairs that the forward DWT can complete from the samples before `end`. Pair m is positions 2m - 1 and 2m.
SUBBAND_INLINE constexpr Range get_analysis_pairs(Range extent, uint32_t end, int filter_radius) {
  const uint32_t first = ceil_div(extent.begin, 2U);
  if (end == extent.end) return {first, (end / 2) + 1};
  const int64_t last = int64_t{ceil_div(end, 2U)} - filter_radius;
  return {first, last > first ? static_cast<uint32_t>(last) : first};
}

// Returns the index of the low-pass or high-pass sample that `pair` reads: symmetrically extended at the edges of
// `extent`, and clamped to the decoded range `valid`. Clamping affects only outputs that were not requested.
SUBBAND_INLINE constexpr uint32_t get_subband_sample_index(int64_t pair, bool is_high_pass, Range extent, Range valid) {
  if (pair >= valid.begin && pair < valid.end) return static_cast<uint32_t>(pair);
  if (valid.size() <= 1) return valid.begin;
  const auto sample = static_cast<uint32_t>(mirror_position((2 * pair) + (is_high_pass ? 1 : 0), extent) / 2);
  return sample < valid.begin ? valid.begin : (sample < valid.end ? sample : valid.end - 1);
}

// Returns the factor, a power of K, by which 9/7 synthesis scales `band` before lifting (T.800 F.3.8.2). Planners fold
// it into the quantization step size.
constexpr double get_synthesis_scale(Orientation band) {
  constexpr double kScale = 1.230174104914001;
  return (is_high_in_x(band) ? 1 / kScale : kScale) * (is_high_in_y(band) ? 1 / kScale : kScale);
}

}  // namespace subband
