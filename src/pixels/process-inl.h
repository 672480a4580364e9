// The arithmetic of process.h, for any lane type. It uses only correctly rounded operations, so that all targets agree.
#if defined(SUBBAND_PIXELS_PROCESS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SUBBAND_PIXELS_PROCESS_INL_H
#undef SUBBAND_PIXELS_PROCESS_INL_H
#else
#define SUBBAND_PIXELS_PROCESS_INL_H
#endif

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "base/portable.h"
#include "pixels/channel_conversion-inl.h"
#include "pixels/process.h"
#include "simd/target-inl.h"

SUBBAND_BEGIN_TARGET
namespace subband::SUBBAND_TARGET_NAMESPACE {
namespace {

inline constexpr int32_t kFixedPointHalf = 1 << (pixels::kWeightFractionBits - 1);

template <class Real>
SUBBAND_INLINE auto is_nan_value(Real value) {
  return (float_to_bits(value) & INT32_MAX) > (255 << 23);
}

template <class Real>
SUBBAND_INLINE Real compute_square_root(Real value) {
  if constexpr (Scalar<Real>) {
    return sqrtf(value);
  } else {
    return Real(Sqrt(value.raw));
  }
}

// `coefficients` start at the highest degree.
template <class Real, int kCount>
SUBBAND_INLINE Real evaluate_polynomial(Real x, const float (&coefficients)[kCount]) {
  Real result = coefficients[0];
  SUBBAND_UNROLL
  for (int i = 1; i < kCount; ++i) result = multiply_add(result, x, Real(coefficients[i]));
  return result;
}

// Returns sample `index` of an array of `type`.
SUBBAND_INLINE float load_as_float(const std::byte* samples, size_t index, SampleType type) {
  switch (type) {
    case SampleType::uint8: return to_float(reinterpret_cast<const uint8_t*>(samples)[index]);
    case SampleType::uint16: return to_float(reinterpret_cast<const uint16_t*>(samples)[index]);
    case SampleType::int16: return to_float(reinterpret_cast<const int16_t*>(samples)[index]);
    case SampleType::uint32: return to_float(reinterpret_cast<const uint32_t*>(samples)[index]);
    case SampleType::int32: return to_float(reinterpret_cast<const int32_t*>(samples)[index]);
    case SampleType::int64: return to_float(reinterpret_cast<const int64_t*>(samples)[index]);
    case SampleType::float16: return half_bits_to_float(int32_t{reinterpret_cast<const uint16_t*>(samples)[index]});
    case SampleType::float64: return to_float(reinterpret_cast<const double*>(samples)[index]);
    default: return reinterpret_cast<const float*>(samples)[index];
  }
}

// Returns the entry that is nearest to `value`. A NaN is kept.
template <class Real>
SUBBAND_INLINE Real look_up_value(Real value, const pixels::ValueTable& table) {
  const Real position = clamp_float(value - table.first_input, 0, to_float(table.entries.size - 1));
  const auto index = round_to_int(select(is_nan_value(value), Real(0.0F), position));
  return select(is_nan_value(value), value, bits_to_float(lookup(table.entries.data, index)));
}

// Returns 1 / (1 + 2^exponent).
template <class Real>
SUBBAND_INLINE Real compute_sigmoid(Real exponent) {
  // The Taylor series of 2^x, whose relative error is 2e-7 for |x| <= 0.5.
  constexpr float kSeries[] = {1.5403530e-4F, 1.3333558e-3F, 9.6181291e-3F, 5.5504109e-2F, 0.24022651F, 0.69314718F, 1};
  const Real limited = clamp_float(exponent, -64, 64);
  const auto integer_part = round_to_int(limited);
  const Real fraction_power = evaluate_polynomial(limited - to_float(integer_part), kSeries);
  return 1.0F / multiply_add(fraction_power, bits_to_float((integer_part + 127) << 23), Real(1.0F));
}

template <class Real>
SUBBAND_INLINE Real map_value(Real value, const pixels::ValueMap& map) {
  if (map.modality_table.entries.size != 0) value = look_up_value(value, map.modality_table);
  if (map.linear_map.is_enabled) value = apply_linear_map(value, map.linear_map);
  if (map.voi_table.entries.size != 0) value = look_up_value(value, map.voi_table);
  return map.is_sigmoid ? compute_sigmoid(value) : value;
}

SUBBAND_INLINE int32_t get_fixed_point_weight(const int32_t* weights, uint32_t tap) {
  const int32_t* const pair = weights + (tap & ~1U);
  const uint32_t shift = 16 * (tap & 1);
  return (static_cast<int16_t>(pair[1] >> shift) * (1 << pixels::kWeightLowBits)) +
         static_cast<int16_t>(pair[0] >> shift);
}

// `sum` includes kFixedPointHalf.
template <class Int>
SUBBAND_INLINE Int fixed_point_to_uint8(Int sum) {
  return min(max(sum >> pixels::kWeightFractionBits, 0), 255);
}

// Returns `sample * alpha / 255`, rounded to nearest.
template <class Int>
SUBBAND_INLINE Int premultiply_alpha(Int sample, Int alpha) {
  const Int product = (sample * alpha) + 128;
  return ((product >> 8) + product) >> 8;
}

// Returns `sample * 255 / alpha`, rounded down. A float quotient of such small integers has the exact integer part.
template <class Int>
SUBBAND_INLINE Int unpremultiply_alpha(Int sample, Int alpha) {
  return min(truncate_to_int(to_float(sample * 255) / to_float(select(alpha == 0, Int(255), alpha))), 255);
}

// Applies the sRGB transfer function (IEC 61966-2-1) to a value that it first clamps to the range 0 to 1.
template <class Real>
SUBBAND_INLINE Real encode_srgb(Real linear) {
  // A fit of 1.055 x^(5/6) - 0.055, where x is the square root of the value. Its error is 1e-4, and it ends above 1.
  constexpr float kFit[] = {1.4120738F,  -5.96070883F, 10.4816637F, -10.029804F,
                            5.80283457F, -2.27141717F, 1.60866072F, -0.0432668253F};
  const Real value = min(max(linear, 0.0F), 1.0F);
  const Real curve = min(evaluate_polynomial(compute_square_root(value), kFit), 1.0F);
  return select(value > 0.0031308F, curve, value * 12.92F);
}

// Replaces grid coordinates by their tetrahedral interpolation, from 0 to 1. The tetrahedron's path from the cell's
// first corner to the opposite one takes the axes in the order of decreasing fractions.
template <class Real>
SUBBAND_INLINE void interpolate_grid(Real (&colors)[3], const int32_t* nodes, int32_t grid_size) {
  using Int = decltype(round_to_int(colors[0]));
  constexpr int kBits = pixels::SrgbTransform::kNodeBits;
  constexpr int32_t kMaxNode = (1 << kBits) - 1;
  const int32_t strides[3] = {grid_size * grid_size, grid_size, 1};
  Int first = 0;
  Real fractions[3];
  SUBBAND_UNROLL
  for (int c = 0; c < 3; ++c) {
    const Int cell = min(truncate_to_int(colors[c]), grid_size - 2);
    fractions[c] = colors[c] - to_float(cell);
    first += cell * strides[c];
  }
  const Real largest = max(max(fractions[0], fractions[1]), fractions[2]);
  const Real smallest = min(min(fractions[0], fractions[1]), fractions[2]);
  const Real middle = max(min(fractions[0], fractions[1]), min(max(fractions[0], fractions[1]), fractions[2]));
  const Int last = first + (strides[0] + strides[1] + strides[2]);
  const Int first_step =
      select(fractions[0] == largest, Int(strides[0]), select(fractions[1] == largest, Int(strides[1]), strides[2]));
  const Int last_step =
      select(fractions[0] == smallest, Int(strides[0]), select(fractions[1] == smallest, Int(strides[1]), strides[2]));
  const Int corners[4] = {lookup(nodes, first), lookup(nodes, first + first_step), lookup(nodes, last - last_step),
                          lookup(nodes, last)};
  const Real weights[4] = {1.0F - largest, largest - middle, middle - smallest, smallest};
  SUBBAND_UNROLL
  for (int c = 0; c < 3; ++c) {
    Real sum = 0.0F;
    SUBBAND_UNROLL
    for (int i = 0; i < 4; ++i) sum = multiply_add(to_float((corners[i] >> (kBits * c)) & kMaxNode), weights[i], sum);
    colors[c] = sum * (1.0F / kMaxNode);
  }
}

// `sample` must be below `transform.curve_size`.
template <class Int>
SUBBAND_INLINE auto apply_color_curve(Int sample, size_t channel, const pixels::SrgbTransform& transform) {
  return bits_to_float(lookup(transform.table.data + (channel * transform.curve_size), sample));
}

// Converts `colors`, which are the results of `apply_color_curve`, to sRGB `samples`.
template <class Real, class Int>
SUBBAND_INLINE void convert_to_srgb(Real (&colors)[3], const pixels::SrgbTransform& transform, Int (&samples)[3]) {
  if (transform.grid_size != 0) {
    interpolate_grid(colors, transform.table.data + (size_t{3} * transform.curve_size),
                     static_cast<int32_t>(transform.grid_size));
  }
  SUBBAND_UNROLL
  for (int c = 0; c < 3; ++c) {
    Real color = colors[c];
    if (transform.has_matrix) {
      color = transform.matrix[c][3];
      SUBBAND_UNROLL
      for (int i = 0; i < 3; ++i) color = multiply_add(colors[i], Real(transform.matrix[c][i]), color);
      color = encode_srgb(color);
    }
    samples[c] = round_to_int(color * transform.max_sample);
  }
}

// Clamps and rounds a filtered value of `channel`.
template <class Real>
SUBBAND_INLINE Real quantize_value(Real value, const pixels::ProcessJob& job, size_t channel) {
  value = clamp_float(value, bits_to_float(job.bounds.data[2 * channel]),
                      bits_to_float(job.bounds.data[(2 * channel) + 1]));
  if (!job.rounds_values) return value;
  // From 2^23 on, all floats are integers.
  return select((float_to_bits(value) & INT32_MAX) < (150 << 23), to_float(round_to_int(value)), value);
}

// Whether the samples of `type` need `encode_wide_value`.
SUBBAND_INLINE bool is_wide_type(SampleType type) {
  return type == SampleType::uint32 || type == SampleType::int64 || type == SampleType::float64;
}

// Returns the result sample of a quantized value, in the low bytes of each lane.
template <class Real>
SUBBAND_INLINE auto encode_value(Real value, const ChannelConversion& conversion) {
  return conversion.changes_bits() ? convert_sample(float_to_bits(value), conversion) : round_to_int(value);
}

SUBBAND_INLINE int64_t encode_wide_value(float value, SampleType type) {
  if (type != SampleType::float64) return static_cast<int64_t>(value);
  const double widened = value;
  int64_t bits = 0;
  memcpy(&bits, &widened, sizeof bits);
  // NaN payloads differ between processors.
  return is_nan_value(value) ? INT64_MAX : bits;
}

}  // namespace
}  // namespace subband::SUBBAND_TARGET_NAMESPACE
SUBBAND_END_TARGET

#endif
