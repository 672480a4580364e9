#include "pixels/value_map.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <numbers>

#include "base/fail.h"

namespace subband::pixels {
namespace {

constexpr float kMaxFloat = std::numeric_limits<float>::max();

// It is false for a NaN.
bool fits_in_float(double value) { return std::abs(value) <= kMaxFloat; }

void validate_finite(double value, const char* name) {
  if (!fits_in_float(value)) fail(ErrorCode::invalid_argument, "{} is {}, but must be a finite float32", name, value);
}

// Stores the floats `map_entry(entry)` in `words`.
ValueTable make_value_table(const LookupTable& table, const char* name, std::vector<int32_t>& words,
                            const auto& map_entry) {
  constexpr size_t kMaxEntries = 65536;
  if (table.entries.empty() || table.entries.size() > kMaxEntries) {
    fail(ErrorCode::invalid_argument, "the {} has {} entries, but must have 1 to {}", name, table.entries.size(),
         kMaxEntries);
  }
  if (table.bits < 1 || table.bits > 16)
    fail(ErrorCode::invalid_argument, "the {} has entries of {} bits, but must have 1 to 16", name, table.bits);
  words.resize(table.entries.size());
  std::ranges::transform(table.entries, words.begin(),
                         [&](float entry) { return std::bit_cast<int32_t>(map_entry(entry)); });
  return {WordTable(words), static_cast<float>(table.first_input)};
}

// Returns the map `(sample * slope + intercept - origin) * gain + offset`. It subtracts before it multiplies, so that a
// narrow window far from 0 keeps its precision.
LinearMap compose_linear_map(double slope, double intercept, double origin, double gain, double offset) {
  const double sample_origin = (origin - intercept) / slope;
  const double total_slope = slope * gain;
  LinearMap map{.is_enabled = true};
  if (fits_in_float(sample_origin)) {
    map.origin = static_cast<float>(sample_origin);
    offset += (map.origin - sample_origin) * total_slope;
  } else {
    offset += (intercept - origin) * gain;
  }
  validate_finite(total_slope, "the rescale slope divided by the window width");
  validate_finite(offset, "the window center divided by the window width");
  map.slope = static_cast<float>(total_slope);
  // Rounding away from zero lets a sample at the window's far edge reach exactly 0 or 1.
  if (std::abs(map.slope) < std::abs(total_slope))
    map.slope = std::nextafter(map.slope, std::copysign(kMaxFloat, map.slope));
  map.intercept = static_cast<float>(offset);
  return map;
}

// PS3.3 C.11.2.1.2 and C.11.2.1.3.
LinearMap make_window_map(const Window& window, double slope, double intercept) {
  validate_finite(window.center, "the window center");
  validate_finite(window.width, "the window width");
  const bool is_linear = window.function == WindowFunction::linear;
  if (is_linear ? window.width < 1 : window.width <= 0) {
    fail(ErrorCode::invalid_argument, "the window width is {}, but must be {}", window.width,
         is_linear ? "at least 1, unless the function is linear_exact or sigmoid" : "above 0");
  }
  const double sign = window.is_inverted ? -1 : 1;
  if (window.function == WindowFunction::sigmoid)
    return compose_linear_map(slope, intercept, window.center, sign * -4 * std::numbers::log2e / window.width, 0);
  // A linear window of width 1 is a threshold.
  constexpr double kThresholdWidth = 0x1p-60;
  const double ramp_width = is_linear ? std::max(window.width - 1, kThresholdWidth) : window.width;
  LinearMap map = compose_linear_map(slope, intercept, window.center - (window.width / 2), sign / ramp_width,
                                     window.is_inverted ? 1 : 0);
  map.is_clamped = true;
  return map;
}

}  // namespace

ValueMap make_value_map(const Rescale& rescale, const std::optional<Window>& window, ValueMapTables& tables) {
  ValueMap map;
  const double slope = rescale.table ? 1 : rescale.slope;
  const double intercept = rescale.table ? 0 : rescale.intercept;
  validate_finite(slope, "the rescale slope");
  validate_finite(intercept, "the rescale intercept");
  if (rescale.table) {
    map.modality_table =
        make_value_table(*rescale.table, "Modality LUT", tables.modality_entries, [](float entry) { return entry; });
  }
  if (window && !window->table) {
    map.linear_map = make_window_map(*window, slope, intercept);
    map.is_sigmoid = window->function == WindowFunction::sigmoid;
    return map;
  }
  map.linear_map = {.slope = static_cast<float>(slope),
                    .intercept = static_cast<float>(intercept),
                    .is_enabled = slope != 1 || intercept != 0};
  if (window) {
    const float max_entry = std::ldexp(1.0F, std::clamp(window->table->bits, 1, 16)) - 1;
    map.voi_table = make_value_table(*window->table, "VOI LUT", tables.voi_entries, [&](float entry) {
      const float value = std::min(entry / max_entry, 1.0F);
      return window->is_inverted ? 1 - value : value;
    });
  }
  return map;
}

std::pair<float, float> get_rescaled_range(const Rescale& rescale, std::pair<float, float> range) {
  if (rescale.table) {
    const auto [smallest, largest] = std::ranges::minmax(rescale.table->entries);
    return {smallest, largest};
  }
  // Samples that span all floats have no meaningful range.
  if (range.second == kMaxFloat) return range;
  const auto rescale_sample = [&](double sample) {
    const double value = (sample * rescale.slope) + rescale.intercept;
    validate_finite(value, "the rescaled limit of the samples' range");
    return static_cast<float>(value);
  };
  const auto [smallest, largest] = std::ranges::minmax({rescale_sample(range.first), rescale_sample(range.second)});
  return {smallest, largest};
}

}  // namespace subband::pixels
