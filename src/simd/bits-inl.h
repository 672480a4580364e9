// The operations of bits.h for AVX2 and AVX-512 vectors, and lookups in tables that fit in registers.
#if defined(SUBBAND_SIMD_BITS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SUBBAND_SIMD_BITS_INL_H
#undef SUBBAND_SIMD_BITS_INL_H
#else
#define SUBBAND_SIMD_BITS_INL_H
#endif

#include <bit>
#include <cstdint>

#include "simd/bits.h"
#include "simd/vector-inl.h"

// SUBBAND_EBCOT_VECTORS is true where these operations exist, and so where the EBCOT encoder puts a code-block in each
// lane. NEON is excluded, because four lanes without a gather instruction are no faster than scalar code.
#undef SUBBAND_EBCOT_VECTORS
#define SUBBAND_EBCOT_VECTORS (SUBBAND_VECTORS && HWY_ARCH_X86)

SUBBAND_BEGIN_TARGET
namespace subband::HWY_NAMESPACE {

#if SUBBAND_EBCOT_VECTORS
namespace simd {

template <class T>
HWY_INLINE Mask<T> operator!=(Mask<T> a, Mask<T> b) {
  return {hn::Xor(a.raw, b.raw)};
}

HWY_INLINE Mask<uint32_t> is_negative(Words words) {
  return {hn::RebindMask(Tag<uint32_t>(), (as_signed(words) < 0).raw)};
}

HWY_INLINE Words count_leading_zeros(Words words) {
#if SUBBAND_AVX512
  return Words(Raw<uint32_t>{_mm512_lzcnt_epi32(words.raw.raw)});
#else
  // The count comes from the exponent of a float; masking the input prevents rounding up. If bit 31 is set, the float
  // is negative and the subtraction saturates to 0.
  const Words exponent = bit_cast<uint32_t>(to_float(as_signed(words & ~(words >> 8)))) >> 23;
  return Words(Raw<uint32_t>{_mm256_subs_epu16(Words(158U).raw.raw, exponent.raw.raw)});
#endif
}

// Unlike the scalar operations, these return 0 for any `count` above 31.
HWY_INLINE Words shift_right(Words words, Words count) { return words >> count; }
HWY_INLINE Words shift_left(Words words, Words count) { return words << count; }

HWY_INLINE Words funnel_shift_left(Words high, Words low, Words count) {
#if HWY_TARGET == HWY_AVX3_DL
  return Words(Raw<uint32_t>{_mm512_shldv_epi32(high.raw.raw, low.raw.raw, count.raw.raw)});
#else
  return shift_left(high, count) | shift_right(low, 32U - count);
#endif
}

template <int kShift>
HWY_INLINE Words funnel_shift_left(Words high, Words low) {
#if HWY_TARGET == HWY_AVX3_DL
  return Words(Raw<uint32_t>{_mm512_shldi_epi32(high.raw.raw, low.raw.raw, kShift)});
#else
  return (high << kShift) | (low >> (32 - kShift));
#endif
}

template <uint32_t kMask>
HWY_INLINE Words merge_bits(Words if_true, Words if_false) {
  return if_false ^ ((if_true ^ if_false) & kMask);
}

// Returns all ones in the lanes where `words` has kBit. This has lower latency than an AVX-512 mask register.
template <uint32_t kBit>
HWY_INLINE Words broadcast_bit(Words words) {
  return as_unsigned(as_signed(words << std::countl_zero(kBit)) >> 31);
}

// Returns table[index mod bit_ceil(kSize)] by permutes. That index must be below kSize, and `table` must be readable in
// whole vectors.
template <uint32_t kSize>
HWY_INLINE Words lookup_small_table(const uint32_t* table, Words indices) {
  const auto load_vector = [&](int index) { return hn::LoadU(Tag<uint32_t>(), table + (index * Words::kCount)); };
  if constexpr (kSize <= Words::kCount) {
    return Words(hn::TableLookupLanes(load_vector(0), {indices.raw.raw}));
  } else if constexpr (SUBBAND_AVX512 && kSize == 2 * Words::kCount) {
    return Words(native_permute(load_vector(0), load_vector(1), indices.raw));
  } else {
    constexpr uint32_t kHalf = std::bit_ceil(kSize) / 2;
    const Words lower = lookup_small_table<kHalf>(table, indices);
    const Words upper = lookup_small_table<kSize - kHalf>(table + kHalf, indices);
#if SUBBAND_AVX512
    return Words(Raw<uint32_t>{
        _mm512_ternarylogic_epi32(upper.raw.raw, broadcast_bit<kHalf>(indices).raw.raw, lower.raw.raw, 0xE2)});
#else
    const auto as_floats = [](Words words) { return bit_cast<float>(words).raw.raw; };
    const Words sign = indices << std::countl_zero(kHalf);
    return Words(as_words(Raw<float>{_mm256_blendv_ps(as_floats(lower), as_floats(upper), as_floats(sign))}));
#endif
  }
}

}  // namespace simd
#endif

}  // namespace subband::HWY_NAMESPACE
SUBBAND_END_TARGET

#endif
