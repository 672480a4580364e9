// Bit unpacking, masking and sign extension, for any lane type.
#if defined(SUBBAND_RAW_UNPACK_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SUBBAND_RAW_UNPACK_INL_H
#undef SUBBAND_RAW_UNPACK_INL_H
#else
#define SUBBAND_RAW_UNPACK_INL_H
#endif

#include <cstdint>

#include "base/portable.h"
#include "codecs/raw/unpack.h"
#include "simd/target-inl.h"

SUBBAND_BEGIN_TARGET
namespace subband::SUBBAND_TARGET_NAMESPACE {
namespace {

// Returns the `bits_stored` bits up to `high_bit` of an unsigned `word`, with zero or sign extension. The casts undo
// the integer promotion of narrow scalars.
template <class Word>
SUBBAND_INLINE Word extract_value(Word word, raw::SampleCoding coding) {
  constexpr int kWordBits = 8 * sizeof(LaneType<Word>);
  const auto aligned = static_cast<Word>(word << (kWordBits - 1 - coding.high_bit));
  const int shift = kWordBits - coding.bits_stored;
  if (coding.is_signed) return static_cast<Word>(as_unsigned(as_signed(aligned) >> shift));
  return static_cast<Word>(aligned >> shift);
}

// Returns the sample at bit `position` of `data`, for any coding. It reads only the bytes that contain the sample.
SUBBAND_INLINE uint64_t unpack_sample(const uint8_t* data, uint64_t position, raw::SampleCoding coding) {
  const uint8_t* byte = data + (position / 8);
  const auto skipped_bits = static_cast<uint32_t>(position % 8);
  uint32_t bit_count = 8 - skipped_bits;
  uint64_t word = 0;
  if (coding.is_msb_first) {
    for (word = *byte; bit_count < coding.bits_allocated;) {
      const uint32_t count = min(coding.bits_allocated - bit_count, 8U);
      word = (word << count) | (*++byte >> (8 - count));
      bit_count += count;
    }
    word >>= bit_count - coding.bits_allocated;
  } else {
    for (word = *byte >> skipped_bits; bit_count < coding.bits_allocated; bit_count += 8)
      word |= uint64_t{*++byte} << bit_count;
  }
  // The neighbors' bits above `bits_allocated` are masked here too.
  return extract_value(word, coding);
}

}  // namespace
}  // namespace subband::SUBBAND_TARGET_NAMESPACE
SUBBAND_END_TARGET

#endif
