// Validates a Rescale and a Window, and composes them into the form that kernels use.
#pragma once

#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "pixels/process.h"
#include "subband/processing.h"

namespace subband::pixels {

// Owns the tables of a ValueMap.
struct ValueMapTables {
  std::vector<int32_t> modality_entries;
  std::vector<int32_t> voi_entries;
};

// The result points into `tables`. Throws `invalid_argument` if a parameter is outside its range.
ValueMap make_value_map(const Rescale& rescale, const std::optional<Window>& window, ValueMapTables& tables);

// Returns the smallest and the largest modality value of the samples in `range`.
std::pair<float, float> get_rescaled_range(const Rescale& rescale, std::pair<float, float> range);

}  // namespace subband::pixels
