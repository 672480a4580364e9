// Computes `(float(sample) - mean) / std` and converts it to the requested dtype, for any lane type. Every operation
// rounds to nearest, ties to even, so that the results equal NumPy's.
#if defined(SUBBAND_PIXELS_CHANNEL_CONVERSION_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SUBBAND_PIXELS_CHANNEL_CONVERSION_INL_H
#undef SUBBAND_PIXELS_CHANNEL_CONVERSION_INL_H
#else
#define SUBBAND_PIXELS_CHANNEL_CONVERSION_INL_H
#endif

#include <cstdint>
#include <cstring>

#include "base/portable.h"
#include "pixels/channel_conversion.h"
#include "simd/target-inl.h"

SUBBAND_BEGIN_TARGET
namespace subband::SUBBAND_TARGET_NAMESPACE {
namespace {

// Returns the IEEE 754 binary16 encoding of `value`, which must not be a NaN.
template <class Real>
SUBBAND_INLINE auto float_to_half_bits(Real value) {
#ifdef __CUDA_ARCH__
  uint16_t half = 0;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half) : "f"(value));
  return int32_t{half};
#else
  const auto magnitude = float_to_bits(value) & INT32_MAX;
  // The ULP of a float near 0.5 equals that of a subnormal binary16, so adding 0.5 performs the rounding.
  const auto subnormal = float_to_bits(bits_to_float(magnitude) + 0.5F) - (126 << 23);
  const auto normal = (magnitude - (112 << 23) + 0xFFF + ((magnitude >> 13) & 1)) >> 13;
  return select(magnitude < (113 << 23), subnormal, min(normal, 0x7C00)) | ((float_to_bits(value) >> 16) & 0x8000);
#endif
}

template <class Int>
SUBBAND_INLINE auto half_bits_to_float(Int half) {
  const Int magnitude = half & 0x7FFF;
  const Int subnormal = float_to_bits(to_float(magnitude) * 0x1p-24F);
  const Int normal = (magnitude << 13) + select(magnitude < 0x7C00, Int(112 << 23), 224 << 23);
  return bits_to_float(select(magnitude < 0x400, subnormal, normal) | ((half >> 15) << 31));
}

// Selections replace `min` and `max`, whose results for NaN and signed zeros differ between processors. A NaN is kept.
template <class Real>
SUBBAND_INLINE Real clamp_float(Real value, float lower, float upper) {
  return select(value > upper, Real(upper), select(value < lower, Real(lower), value));
}

template <class Real>
SUBBAND_INLINE Real apply_linear_map(Real value, const LinearMap& map) {
  const Real mapped = multiply_add(value - map.origin, Real(map.slope), Real(map.intercept));
  return map.is_clamped ? clamp_float(mapped, 0, 1) : mapped;
}

// Returns the bits of the normalized sample in 32-bit lanes. Requires `conversion.changes_bits()`.
template <class Real>
SUBBAND_INLINE auto normalize_sample(Real sample, const ChannelConversion& conversion) {
  if (conversion.linear_map.is_enabled) sample = apply_linear_map(sample, conversion.linear_map);
  const Real value = (sample - conversion.mean) / conversion.std;
  if (conversion.destination_type == SampleType::float16) return float_to_half_bits(value);
  if (conversion.destination_type == SampleType::float32) return float_to_bits(value);
  const auto bits = as_unsigned(float_to_bits(value));
  return as_signed((bits + 0x7FFFU + ((bits >> 16) & 1U)) >> 16);
}

// Applies any `conversion`. `sample` is an integer's value or a float's bits; uint32 and 64-bit types need 64-bit
// lanes. The caller writes the low bytes of the result, as many as `conversion.destination_type` has.
template <class Int>
SUBBAND_INLINE Int convert_sample(Int sample, const ChannelConversion& conversion) {
  if (!conversion.changes_bits()) return sample;
  if constexpr (sizeof(LaneType<Int>) == 8) {
    if (conversion.source_type == SampleType::float16 || conversion.source_type == SampleType::float32)
      return convert_sample(static_cast<int32_t>(sample), conversion);
    if (conversion.source_type == SampleType::float64) {
      double value = 0;
      memcpy(&value, &sample, sizeof value);
      ChannelConversion narrowed = conversion;
      narrowed.source_type = SampleType::float32;
      return convert_sample(float_to_bits(static_cast<float>(value)), narrowed);
    }
    return normalize_sample(to_float(sample), conversion);
  } else {
    auto real = to_float(sample);
    if (conversion.source_type == SampleType::float16) real = half_bits_to_float(sample);
    if (conversion.source_type == SampleType::float32) real = bits_to_float(sample);
    // NaN payloads differ between processors, so every NaN is replaced by one canonical encoding.
    const int32_t nan = conversion.destination_type == SampleType::float32 ? INT32_MAX : INT16_MAX;
    return select((float_to_bits(real) & INT32_MAX) > (255 << 23), Int(nan), normalize_sample(real, conversion));
  }
}

}  // namespace
}  // namespace subband::SUBBAND_TARGET_NAMESPACE
SUBBAND_END_TARGET

#endif
