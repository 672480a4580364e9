// Per-pixel arithmetic between coefficient planes and pixels, for any lane type: the multiple component transforms
// (MCT: RCT and ICT), the DC level shift (T.800 Annex G), clamping, palette lookup and sYCC to sRGB.
#if defined(SUBBAND_PIXELS_COLOR_TRANSFORM_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SUBBAND_PIXELS_COLOR_TRANSFORM_INL_H
#undef SUBBAND_PIXELS_COLOR_TRANSFORM_INL_H
#else
#define SUBBAND_PIXELS_COLOR_TRANSFORM_INL_H
#endif

#include <cmath>
#include <cstddef>
#include <cstdint>

#include "base/portable.h"
#include "pixels/jobs.h"
#include "pixels/store.h"
#include "simd/target-inl.h"

SUBBAND_BEGIN_TARGET
namespace subband::SUBBAND_TARGET_NAMESPACE {
namespace {

// The inverse reversible component transform (RCT, T.800 G.2.2).
template <class Int>
SUBBAND_INLINE void apply_inverse_rct(Int& first, Int& second, Int& third) {
  const Int green = first - ((second + third) >> 2);
  first = third + green;
  third = second + green;
  second = green;
}

// The inverse irreversible component transform (ICT, T.800 G.3.2). The same matrix converts sYCC to sRGB.
template <class Real>
SUBBAND_INLINE void apply_inverse_ict(Real& first, Real& second, Real& third) {
  const Real red = multiply_add(third, 1.402F, first);
  const Real green = multiply_add(third, -0.714136F, multiply_add(second, -0.344136F, first));
  third = multiply_add(second, 1.772F, first);
  first = red;
  second = green;
}

// The forward RCT (T.800 G.2.1).
template <class Int>
SUBBAND_INLINE void apply_forward_rct(Int& first, Int& second, Int& third) {
  const Int red_difference = first - second;
  const Int blue_difference = third - second;
  first = second + ((red_difference + blue_difference) >> 2);
  second = blue_difference;
  third = red_difference;
}

// The forward ICT (T.800 G.3.1).
template <class Real>
SUBBAND_INLINE void apply_forward_ict(Real& first, Real& second, Real& third) {
  const Real luma = multiply_add(third, 0.114F, multiply_add(second, 0.587F, first * 0.299F));
  second = (third - luma) * (1 / 1.772F);
  third = (first - luma) * (1 / 1.402F);
  first = luma;
}

template <class Int, class Real>
SUBBAND_INLINE Int round_and_clamp(Real value, LaneType<Int> min_value, LaneType<Int> max_value) {
  value = min(max(value, to_float(min_value)), to_float(max_value));
  if constexpr (sizeof(LaneType<Int>) == 8) {
    // Converting `max_value` to float may have rounded it up, so the integer is clamped again.
    return min(static_cast<Int>(std::rint(value)), max_value);
  } else {
    return round_to_int(value);
  }
}

// One pixel of kCount channels per lane. A channel of a float32 plane uses `float_samples` on the plane side of the
// transforms, and any other channel uses `samples`.
template <class Int, int kCount>
struct PixelVector {
  using Lane = LaneType<Int>;
  using Real = decltype(to_float(Int{}));

  Int samples[kCount];
  Real float_samples[kCount];

  // Applies the inverse MCT, rounding, clamping and the inverse DC level shift; the result is in `samples`. Bit c of
  // `float_channel_mask` is set if the input of channel c is in `float_samples`.
  SUBBAND_INLINE void apply_inverse_transforms(const OutputJob& job, uint32_t float_channel_mask) {
    if constexpr (kCount >= 3) {
      if (job.transform != ComponentTransform::none && (float_channel_mask & 1) != 0) {
        apply_inverse_ict(float_samples[0], float_samples[1], float_samples[2]);
      } else if (job.transform != ComponentTransform::none) {
        apply_inverse_rct(samples[0], samples[1], samples[2]);
      }
    }
    SUBBAND_UNROLL
    for (int c = 0; c < kCount; ++c) {
      const auto max_value = static_cast<Lane>((uint64_t{1} << (job.channels[c].bits - 1)) - 1);
      const bool is_float_plane = ((float_channel_mask >> c) & 1) != 0;
      if constexpr (sizeof(Lane) == 8) {
        if (job.channels[c].wraps_around && samples[c] < ~max_value) samples[c] += 2 * (max_value + 1);
      }
      const Int clamped = is_float_plane ? round_and_clamp<Int>(float_samples[c], ~max_value, max_value)
                                         : min(max(samples[c], ~max_value), max_value);
      samples[c] = clamped + (job.channels[c].is_signed ? 0 : max_value + 1);
    }
  }

  // Clamps `samples`, then applies the DC level shift and the forward MCT. The result is in `float_samples` if
  // `is_float_plane`, and otherwise in `samples`. Returns nonzero in the lanes where a sample exceeded its channel's
  // `bits`.
  template <bool kCheckRange = true>
  SUBBAND_INLINE Int apply_forward_transforms(const InputChannel* channels, ComponentTransform transform,
                                              bool is_float_plane) {
    Int out_of_range_bits = 0;
    SUBBAND_UNROLL
    for (int c = 0; c < kCount; ++c) {
      const Lane half_range = Lane{1} << (channels[c].bits - 1);
      const Lane level_shift = channels[c].is_signed ? 0 : half_range;
      const Int clamped =
          kCheckRange ? min(max(samples[c], level_shift - half_range), level_shift + (half_range - 1)) : samples[c];
      out_of_range_bits |= clamped ^ samples[c];
      samples[c] = clamped - level_shift;
      float_samples[c] = to_float(samples[c]);
    }
    if constexpr (kCount >= 3) {
      if (transform != ComponentTransform::none && is_float_plane) {
        apply_forward_ict(float_samples[0], float_samples[1], float_samples[2]);
      } else if (transform != ComponentTransform::none) {
        apply_forward_rct(samples[0], samples[1], samples[2]);
      }
    }
    return out_of_range_bits;
  }

  // Applies the stages that a passthrough job skips: sign mapping, palette lookup, reordering into the order of
  // `descriptor.channel_views`, and sYCC to sRGB.
  SUBBAND_INLINE void map_to_output(const pixels::OutputDescriptor& descriptor) {
    Int mapped[kCount];
    SUBBAND_UNROLL
    for (int c = 0; c < kCount; ++c)
      mapped[c] = map_sample(samples[c], descriptor.job.channels[c], descriptor.palettes);
    SUBBAND_UNROLL
    for (int output_index = 0; output_index < kCount; ++output_index) {
      SUBBAND_UNROLL
      for (int c = 0; c < kCount; ++c) {
        if (descriptor.channel_views[output_index].job_channel == c) samples[output_index] = mapped[c];
      }
    }
    if constexpr (kCount >= 3) {
      if (descriptor.job.ycbcr_bits != 0) convert_ycbcr_to_rgb(Lane{1} << (descriptor.job.ycbcr_bits - 1));
    }
  }

 private:
  SUBBAND_INLINE static Int map_sample(Int sample, const Channel& channel, const int64_t* palettes) {
    if (channel.sign_magnitude) sample = select(sample < 0, (-(Lane{1} << (channel.bits - 1)) - 1) - sample, sample);
    if (channel.palette == kNone) return sample;
    // Palette entries are int64, so 32-bit lanes double the index and read the little-endian low half.
    const Int index = min(max(sample, 0), channel.palette_size - 1) << (sizeof(Lane) == 8 ? 0 : 1);
    return lookup(reinterpret_cast<const Lane*>(palettes + channel.palette), index);
  }

  SUBBAND_INLINE void convert_ycbcr_to_rgb(Lane half_range) {
    Real colors[3] = {to_float(samples[0]), to_float(samples[1] - half_range), to_float(samples[2] - half_range)};
    apply_inverse_ict(colors[0], colors[1], colors[2]);
    SUBBAND_UNROLL
    for (int c = 0; c < 3; ++c) samples[c] = round_and_clamp<Int>(colors[c], 0, (2 * half_range) - 1);
  }
};

// Packs kCount samples of kBytes bytes each into consecutive little-endian words.
template <int kBytes, int kCount, class Int, class Word>
SUBBAND_INLINE void pack_samples(const Int* samples, Word* words) {
  SUBBAND_UNROLL
  for (int i = 0; i < kCount; ++i) {
    // Only a 16-bit sample can be negative and share its word, so only its sign extension needs masking.
    const Word bits = kBytes == 2 && i % 2 == 0 ? as_unsigned(samples[i]) & 0xFFFFU : as_unsigned(samples[i]);
    const int offset = i * kBytes;
    words[offset / 4] = offset % 4 == 0 ? bits : words[offset / 4] | (bits << (8 * (offset % 4)));
  }
}

// Reads a little-endian sample from `source`, which need not be aligned.
SUBBAND_INLINE int64_t read_sample(const std::byte* source, uint32_t sample_bytes, bool is_signed) {
  uint64_t bits = 0;
  for (uint32_t i = 0; i < sample_bytes; ++i) bits |= static_cast<uint64_t>(source[i]) << (8 * i);
  const uint32_t unused_bits = 64 - (8 * sample_bytes);
  return is_signed ? as_signed(bits << unused_bits) >> unused_bits : as_signed(bits);
}

}  // namespace
}  // namespace subband::SUBBAND_TARGET_NAMESPACE
SUBBAND_END_TARGET

#endif
