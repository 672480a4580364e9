// Computes the taps and weights of resampling. They equal Pillow's, which uint8 results must match to the bit.
#pragma once

#include <cstdint>
#include <vector>

#include "pixels/process.h"
#include "subband/processing.h"

namespace subband::pixels {

struct FilterParameters {
  uint32_t source_size;
  uint32_t result_size;
  Resample resample;
  bool is_fixed_point;
  auto operator<=>(const FilterParameters&) const = default;
};

// Owns the table of an AxisFilter.
struct FilterTable {
  std::vector<int32_t> words;
  uint32_t record_size = 0;

  [[nodiscard]] AxisFilter get_filter() const { return {WordTable(words), record_size}; }
};

// The table is empty if the two sizes are equal.
FilterTable make_filter_table(const FilterParameters& parameters);

// Returns the radius of the filter in source pixels when enlarging.
double get_filter_radius(Resample resample);

// Whether the vertical pass precedes the horizontal one, which changes the rounding. This is the rule of Pillow 13. It
// also keeps the intermediate image within the larger of the source and the result.
bool is_vertical_pass_first(Size source, Size result);

}  // namespace subband::pixels
