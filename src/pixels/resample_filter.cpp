// Rounding decides which pixels are taps and the last bit of each weight, so the order of the floating-point operations
// in this file must not change.
#include "pixels/resample_filter.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>
#include <span>

namespace subband::pixels {
namespace {

double compute_sinc(double x) { return x == 0 ? 1 : std::sin(x * std::numbers::pi) / (x * std::numbers::pi); }

// The cubic convolution kernel of Keys, with a = -0.5.
double compute_cubic_weight(double distance) {
  if (distance < 1) return (((1.5 * distance) - 2.5) * distance * distance) + 1;
  return distance < 2 ? (((((distance - 5) * distance) + 8) * distance) - 4) * -0.5 : 0;
}

double compute_filter_weight(Resample resample, double x) {
  switch (resample) {
    case Resample::bilinear: return std::max(1 - std::abs(x), 0.0);
    case Resample::bicubic: return compute_cubic_weight(std::abs(x));
    case Resample::lanczos: return x >= -3 && x < 3 ? compute_sinc(x) * compute_sinc(x / 3) : 0;
    default: return x > -0.5 && x <= 0.5 ? 1 : 0;
  }
}

// Adds a weight to the zero-initialized `words`, in the format of AxisFilter.
void store_fixed_point_weight(double weight, size_t tap, int32_t* words) {
  const auto fixed = static_cast<int32_t>((weight * (1 << kWeightFractionBits)) + (weight < 0 ? -0.5 : 0.5));
  int32_t* const pair = words + (tap / 2 * 2);
  const size_t shift = 16 * (tap % 2);
  pair[0] |= (fixed & ((1 << kWeightLowBits) - 1)) << shift;
  pair[1] |= ((fixed >> kWeightLowBits) & 0xFFFF) << shift;
}

FilterTable make_nearest_table(const FilterParameters& parameters, double scale) {
  FilterTable table{std::vector<int32_t>(size_t{2} * parameters.result_size, 1), 2};
  double center = scale * 0.5;
  for (size_t index = 0; index < parameters.result_size; ++index, center += scale)
    table.words[2 * index] =
        static_cast<int32_t>(static_cast<uint32_t>(std::min<double>(center, parameters.source_size - 1)));
  return table;
}

}  // namespace

double get_filter_radius(Resample resample) {
  switch (resample) {
    case Resample::bilinear: return 1;
    case Resample::bicubic: return 2;
    case Resample::lanczos: return 3;
    default: return 0.5;
  }
}

bool is_vertical_pass_first(Size source, Size result) {
  const int64_t removed_rows = source.height - result.height;
  return removed_rows > 0 && removed_rows > 2 * (source.width - result.width);
}

FilterTable make_filter_table(const FilterParameters& parameters) {
  if (parameters.source_size == parameters.result_size) return {};
  // Pillow passes the source's extent as a float.
  const double scale = double{static_cast<float>(parameters.source_size)} / parameters.result_size;
  if (parameters.resample == Resample::nearest) return make_nearest_table(parameters, scale);
  const double stretch = std::max(scale, 1.0);
  const double inverse_stretch = 1 / stretch;
  const double radius = get_filter_radius(parameters.resample) * stretch;
  const double source_size = parameters.source_size;
  std::vector<double> weights(static_cast<size_t>(std::min(std::ceil(2 * radius) + 1, source_size)));
  FilterTable table{{}, static_cast<uint32_t>(2 + round_up<size_t>(weights.size(), 2))};
  table.words.resize(size_t{table.record_size} * parameters.result_size);
  for (size_t index = 0; index < parameters.result_size; ++index) {
    const double center = (static_cast<double>(index) + 0.5) * scale;
    const auto first = static_cast<uint32_t>(std::clamp(center - radius + 0.5, 0.0, source_size - 1));
    const auto end = static_cast<uint32_t>(std::clamp(center + radius + 0.5, first + 1.0, source_size));
    const uint32_t tap_count = end - first;
    double sum = 0;
    for (uint32_t tap = 0; tap < tap_count; ++tap) {
      weights[tap] = compute_filter_weight(parameters.resample, (first + tap - center + 0.5) * inverse_stretch);
      sum += weights[tap];
    }
    int32_t* const record = &table.words[index * table.record_size];
    record[0] = static_cast<int32_t>(first);
    record[1] = static_cast<int32_t>(tap_count);
    for (uint32_t tap = 0; tap < tap_count; ++tap) {
      const double weight = sum != 0 ? weights[tap] / sum : weights[tap];
      if (parameters.is_fixed_point) {
        store_fixed_point_weight(weight, tap, record + 2);
      } else {
        record[2 + tap] = std::bit_cast<int32_t>(static_cast<float>(weight));
      }
    }
  }
  return table;
}

}  // namespace subband::pixels
