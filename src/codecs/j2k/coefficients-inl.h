// Converts between the sign-magnitude values of both block coders and the coefficients in a plane, for any lane type.
#if defined(SUBBAND_J2K_COEFFICIENTS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SUBBAND_J2K_COEFFICIENTS_INL_H
#undef SUBBAND_J2K_COEFFICIENTS_INL_H
#else
#define SUBBAND_J2K_COEFFICIENTS_INL_H
#endif

#include <cstdint>
#include <type_traits>

#include "base/portable.h"
#include "codecs/j2k/plan/jobs.h"
#include "simd/target-inl.h"

SUBBAND_BEGIN_TARGET
namespace subband::SUBBAND_TARGET_NAMESPACE {
namespace {

// Undoes the Maxshift scaling of a region of interest (ROI, T.800 H.1). `doubled` is twice the reconstruction midpoint:
// (2 * magnitude + 1) << lowest_decoded_plane, or 0. ROI coefficients are shifted down, and background coefficients
// lose their top `roi_shift` bit-planes, so neither exceeds the subband's own bit-plane count.
template <class Word>
SUBBAND_INLINE Word undo_roi_shift(Word doubled, const BlockJob& job) {
  const uint32_t shift = job.roi_shift;
  const Word shifted = doubled >> shift;
  const Word midpoint = select((shifted << shift) != doubled, shifted | 1U, shifted);
  return select((shifted >> 1) != 0U, midpoint, doubled & ((LaneType<Word>{2} << (job.bit_planes - shift)) - 1));
}

template <class Word>
SUBBAND_INLINE Word reconstruct_magnitude(Word doubled, const BlockJob& job) {
  if (job.roi_shift != 0) doubled = undo_roi_shift(doubled, job);
  return doubled >> (1 - job.fraction_bits);
}

// Above 30 bit-planes, a doubled magnitude and its sign do not fit in 32 bits.
SUBBAND_INLINE constexpr bool needs_64_bit_words(uint32_t bit_planes) { return bit_planes > 30; }

template <class Word>
struct SignMagnitude {
  // This is 0 or 1, and may be 1 when `magnitude` is 0.
  Word negative;
  Word magnitude;
};

// Splits coefficients into sign and magnitude, and drops the lowest `dropped_bits` bits of the magnitude. Magnitudes
// below kOverflowMagnitude are exact. Larger ones and NaN yield at least kOverflowMagnitude, which exceeds every valid
// magnitude of a Word chosen by `needs_64_bit_words`, so the encoder detects them.
template <class Word>
class SignMagnitudeSplitter {
  using Lane = LaneType<Word>;

 public:
  static constexpr Lane kOverflowMagnitude = Lane{1} << ((8 * sizeof(Lane)) - 2);

  SUBBAND_INLINE explicit SignMagnitudeSplitter(uint32_t dropped_bits)
      : dropped_bits_(dropped_bits),
        scale_(1.0F / to_float(uint64_t{1} << min(dropped_bits, 63U)) /
               to_float(uint64_t{1} << (min(max(dropped_bits, 63U), 126U) - 63))) {}

  // `Values` has int32_t or float lanes, or is a scalar int64_t.
  template <class Values>
  SUBBAND_INLINE SignMagnitude<Word> operator()(Values values) const {
    if constexpr (std::is_same_v<LaneType<Values>, float>) {
      const Values scaled = max(values, 0.0F - values) * scale_;
      const Values clamped =
          select(scaled < static_cast<float>(kOverflowMagnitude), scaled, static_cast<float>(kOverflowMagnitude));
      const Word negative = select(values < 0.0F, Word(Lane{1}), 0U);
      if constexpr (sizeof(Lane) == 8) {
        return {negative, static_cast<Word>(clamped)};
      } else {
        return {negative, as_unsigned(truncate_to_int(clamped))};
      }
    } else {
      constexpr uint32_t kBits = 8 * sizeof(LaneType<Values>);
      const auto bits = as_unsigned(values);
      auto magnitude = min(bits, 0U - bits) >> min(dropped_bits_, kBits - 1);
      if constexpr (kBits > 8 * sizeof(Lane)) magnitude = min(magnitude, kOverflowMagnitude);
      return {static_cast<Word>(bits >> (kBits - 1)), static_cast<Word>(magnitude)};
    }
  }

 private:
  uint32_t dropped_bits_;
  float scale_;
};

}  // namespace
}  // namespace subband::SUBBAND_TARGET_NAMESPACE
SUBBAND_END_TARGET

#endif
