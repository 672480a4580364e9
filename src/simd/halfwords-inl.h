// Operations on vectors of 16-bit and 8-bit lanes, for the EBCOT decoder.
#if defined(SUBBAND_SIMD_HALFWORDS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SUBBAND_SIMD_HALFWORDS_INL_H
#undef SUBBAND_SIMD_HALFWORDS_INL_H
#else
#define SUBBAND_SIMD_HALFWORDS_INL_H
#endif

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>

#include "simd/vector-inl.h"

SUBBAND_BEGIN_TARGET
namespace subband::HWY_NAMESPACE {

#if SUBBAND_VECTORS
namespace simd {

using Halfwords = Vector<uint16_t>;
using Octets = Vector<uint8_t>;

// `select` with a vector as the mask. A lane of `selector` is all ones or 0, or a result of `test_octet_bit`. With
// AVX-512, this has a third of the latency of a mask register.
template <class T>
HWY_INLINE Vector<T> blend(Vector<T> selector, Vector<T> if_true, Operand<T> if_false) {
#if SUBBAND_AVX512
  return Vector<T>(Raw<T>{_mm512_ternarylogic_epi32(if_false.raw.raw, selector.raw.raw, if_true.raw.raw, 0xB8)});
#elif HWY_TARGET == HWY_AVX2 && HWY_COMPILER_CLANG
  return Vector<T>(Raw<T>{_mm256_blendv_epi8(if_false.raw.raw, if_true.raw.raw, selector.raw.raw)});
#elif HWY_TARGET == HWY_AVX2
  // With the intrinsic, GCC adds a comparison of `selector` with zero.
  Raw<T> result;
  asm("vpblendvb %3, %2, %1, %0"
      : "=x"(result.raw)
      : "x"(if_false.raw.raw), "xm"(if_true.raw.raw), "x"(selector.raw.raw));
  return Vector<T>(result);
#else
  return Vector<T>(hn::IfVecThenElse(selector.raw, if_true.raw, if_false.raw));
#endif
}

// Repeats the 16 bytes of `table` in each 128-bit block.
HWY_INLINE Octets load_octet_table(const uint8_t* table) { return Octets(hn::LoadDup128(Tag<uint8_t>(), table)); }

// Both return table[index] for an index below 16, and 0 for an index of at least 128.
HWY_INLINE Octets lookup_octets(Octets table, Octets indices) {
  return Octets(hn::TableLookupBytesOr0(table.raw, indices.raw));
}
HWY_INLINE Octets lookup_octets(const uint8_t* table, Octets indices) {
  return lookup_octets(load_octet_table(table), indices);
}

// Returns a selector for `blend` of the lanes that have bit kBit. `values` must be below 16.
template <int kBit>
HWY_INLINE Octets test_octet_bit(Octets values) {
#if HWY_TARGET == HWY_AVX2
  return bit_cast<uint8_t>(bit_cast<uint16_t>(values) << (7 - kBit));
#else
  alignas(16) static constexpr auto kSelectors = [] {
    std::array<uint8_t, 16> selectors{};
    for (size_t i = 0; i < selectors.size(); ++i) selectors[i] = ((i >> kBit) & 1) * 0xFF;
    return selectors;
  }();
  return lookup_octets(kSelectors.data(), values);
#endif
}

// `blend` on the sign bit of `values`.
HWY_INLINE Octets blend_by_sign(Octets values, Octets if_negative, Octets otherwise) {
#if SUBBAND_AVX512
  return blend(Octets(hn::TableLookupBytesOr0(Octets(0xFF).raw, values.raw)), otherwise, if_negative);
#elif HWY_TARGET == HWY_AVX2
  return blend(values, if_negative, otherwise);
#else
  return select(as_signed(values) < 0, if_negative, otherwise);
#endif
}

// Returns all ones in the lanes of `mask`, and 0 in the others.
HWY_INLINE Halfwords expand_mask(Mask<uint16_t> mask) { return Halfwords(hn::VecFromMask(Tag<uint16_t>(), mask.raw)); }
HWY_INLINE Halfwords broadcast_sign(Halfwords values) { return as_unsigned(as_signed(values) >> 15); }
HWY_INLINE Halfwords zero_if(Mask<uint16_t> mask, Halfwords values) {
  return Halfwords(hn::IfThenZeroElse(mask.raw, values.raw));
}

// For 16-bit lanes on AVX2, Highway's mask tests first pack the mask to one bit per lane, which these avoid.
HWY_INLINE bool is_set_in_all_lanes(Mask<uint16_t> mask) {
#if HWY_TARGET == HWY_AVX2
  return _mm256_movemask_epi8(mask.raw.raw) == -1;
#else
  return hn::AllTrue(Tag<uint16_t>(), mask.raw);
#endif
}
HWY_INLINE bool is_set_in_any_lane(Mask<uint16_t> mask) {
#if HWY_TARGET == HWY_AVX2
  return _mm256_movemask_epi8(mask.raw.raw) != 0;
#else
  return any(mask);
#endif
}
HWY_INLINE bool are_all_negative(Halfwords values) {
#if HWY_TARGET == HWY_AVX2
  return (~static_cast<uint32_t>(_mm256_movemask_epi8(values.raw.raw)) & 0xAAAAAAAA) == 0;
#else
  return hn::AllTrue(Tag<int16_t>(), (as_signed(values) < 0).raw);
#endif
}
HWY_INLINE uint32_t count_set_lanes(Mask<uint16_t> mask) {
#if HWY_TARGET == HWY_AVX2
  return std::popcount(static_cast<uint32_t>(_mm256_movemask_epi8(mask.raw.raw))) / 2;
#else
  return hn::CountTrue(Tag<uint16_t>(), mask.raw);
#endif
}
HWY_INLINE bool are_all_zero(Halfwords values) { return is_set_in_all_lanes(values == 0); }

// Returns one bit per lane, with lane 0 in bit 0.
HWY_INLINE uint32_t get_mask_bits(Mask<uint16_t> mask) {
#if HWY_TARGET == HWY_AVX2
  // Highway uses PEXT, which is microcoded before Zen 3.
  return _mm_movemask_epi8(
      _mm_packs_epi16(_mm256_castsi256_si128(mask.raw.raw), _mm256_extracti128_si256(mask.raw.raw, 1)));
#else
  uint64_t bits = 0;
  hn::StoreMaskBits(Tag<uint16_t>(), mask.raw, reinterpret_cast<uint8_t*>(&bits));
  return static_cast<uint32_t>(bits);
#endif
}

// Gives scalar code access to the lanes of a vector in memory.
HWY_INLINE uint16_t* get_lanes(Halfwords& values) { return reinterpret_cast<uint16_t*>(&values); }

HWY_INLINE Halfwords get_absolute_value(Halfwords values) {
  return as_unsigned(Vector<int16_t>(hn::Abs(as_signed(values).raw)));
}
template <class T>
HWY_INLINE Vector<T> subtract_saturated(Vector<T> a, Operand<T> b) {
  return Vector<T>(hn::SaturatedSub(a.raw, b.raw));
}

// Narrows two vectors with signed saturation. In each 128-bit block, the lanes of `first` precede those of `second`.
HWY_INLINE Octets pack_octets(Halfwords first, Halfwords second) {
#if SUBBAND_AVX512
  return Octets(Raw<uint8_t>{_mm512_packs_epi16(first.raw.raw, second.raw.raw)});
#elif HWY_TARGET == HWY_AVX2
  return Octets(Raw<uint8_t>{_mm256_packs_epi16(first.raw.raw, second.raw.raw)});
#else
  return bit_cast<uint8_t>(
      Vector<int8_t>(Raw<int8_t>(vqmovn_high_s16(vqmovn_s16(as_signed(first).raw.raw), as_signed(second).raw.raw))));
#endif
}

// Both return high * 256 + low, for the lanes that `pack_octets` takes from its first or second argument.
HWY_INLINE Halfwords unpack_first(Octets low, Octets high) {
  return bit_cast<uint16_t>(Octets(hn::InterleaveLower(Tag<uint8_t>(), low.raw, high.raw)));
}
HWY_INLINE Halfwords unpack_second(Octets low, Octets high) {
  return bit_cast<uint16_t>(Octets(hn::InterleaveUpper(Tag<uint8_t>(), low.raw, high.raw)));
}

// `interleave` for 16-bit lanes.
HWY_INLINE void interleave_halfwords(Halfwords& a, Halfwords& b) {
  const Tag<uint16_t> tag;
  const auto lower = hn::InterleaveLower(tag, a.raw, b.raw);
  const auto upper = hn::InterleaveUpper(tag, a.raw, b.raw);
#if SUBBAND_AVX512
  a.raw.raw = _mm512_permutex2var_epi64(lower.raw, _mm512_setr_epi64(0, 1, 8, 9, 2, 3, 10, 11), upper.raw);
  b.raw.raw = _mm512_permutex2var_epi64(lower.raw, _mm512_setr_epi64(4, 5, 12, 13, 6, 7, 14, 15), upper.raw);
#else
  a.raw = HWY_TARGET == HWY_AVX2 ? hn::ConcatLowerLower(tag, upper, lower) : lower;
  b.raw = HWY_TARGET == HWY_AVX2 ? hn::ConcatUpperUpper(tag, upper, lower) : upper;
#endif
}

using OctetTable = std::array<uint8_t, 48>;

// Returns kTable[index] without a gather.
template <OctetTable kTable>
HWY_INLINE Octets lookup_octets(Octets indices) {
#if HWY_TARGET == HWY_AVX3_DL
  alignas(64) static constexpr std::array<OctetTable, 2> kPadded = {kTable};
  return Octets(Raw<uint8_t>{_mm512_permutexvar_epi8(indices.raw.raw, _mm512_load_si512(kPadded.data()))});
#elif HWY_ARCH_X86
  // PSHUFB uses an index modulo 16, and returns 0 for a negative one. Each third of the table is therefore XORed with
  // the previous one. A third that is then constant needs no shuffle.
  alignas(16) static constexpr OctetTable kDifferences = [] {
    OctetTable differences = kTable;
    for (size_t i = 16; i < kTable.size(); ++i) differences[i] ^= kTable[i - 16];
    return differences;
  }();
  constexpr bool kIsFirstConstant = std::count(kTable.begin(), kTable.begin() + 16, kTable[0]) == 16;
  constexpr bool kIsSecondZero = std::count(kDifferences.begin() + 16, kDifferences.begin() + 32, 0) == 16;
  Octets entries = kIsFirstConstant ? Octets(kTable[0]) : lookup_octets(kDifferences.data(), indices);
  if constexpr (!kIsSecondZero) entries ^= lookup_octets(kDifferences.data() + 16, indices - 16);
  return entries ^ lookup_octets(kDifferences.data() + 32, indices - 32);
#else
  static constexpr OctetTable kBytes = kTable;
  return Octets(Raw<uint8_t>(vqtbl3q_u8(vld1q_u8_x3(kBytes.data()), indices.raw.raw)));
#endif
}

// Keeps the compiler from moving the computation of `values` down to its first use.
template <class T>
HWY_INLINE Vector<T> compute_now(Vector<T> values) {
#if HWY_ARCH_X86
  asm volatile("" : "+v"(values.raw.raw));
#endif
  return values;
}

// AVX2 cannot shift 16-bit lanes by different counts, so it multiplies by powers of two.
constexpr uint32_t encode_shift(uint32_t count) { return HWY_TARGET == HWY_AVX2 ? 1U << count : count; }

// A shift count from 0 to 15 for each lane.
class LaneShift {
 public:
  static HWY_INLINE LaneShift make_zero() { return LaneShift(encode_shift(0)); }

  // Returns the number of leading zeros of `values`, but at most 7, or 6 with VBMI.
  static HWY_INLINE LaneShift count_first_zeros(Halfwords values) {
#if HWY_TARGET == HWY_AVX3_DL
    // The high byte of each result is not zero, but VPSHLDVW ignores it.
    alignas(64) static constexpr uint8_t kCounts[64] = {6, 5, 4, 4, 3, 3, 3, 3, 2, 2, 2, 2, 2, 2, 2, 2,
                                                        1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1};
    return LaneShift(
        Halfwords(Raw<uint16_t>{_mm512_permutexvar_epi8((values >> 10).raw.raw, _mm512_load_si512(kCounts))}));
#elif HWY_ARCH_X86
    alignas(16) static constexpr auto kTables = [] {
      std::array<std::array<uint8_t, 16>, 2> tables{};
      for (uint32_t digit = 0; digit < 16; ++digit) {
        tables[0][digit] = digit == 0 ? 0 : encode_shift(4 - std::bit_width(digit));
        tables[1][digit] = encode_shift(8 - std::bit_width(digit | 1));
      }
      return tables;
    }();
    // This index is negative unless the first hexadecimal digit is 0, and always in the high byte of a lane.
    const Octets second_digit(
        hn::SaturatedAdd(bit_cast<uint8_t>(values >> 8).raw, bit_cast<uint8_t>(Halfwords(0x8070)).raw));
    return LaneShift(bit_cast<uint16_t>(lookup_octets(kTables[0].data(), bit_cast<uint8_t>(values >> 12)) |
                                        lookup_octets(kTables[1].data(), second_digit)));
#else
    return LaneShift(Halfwords(Raw<uint16_t>(vclzq_u16((values | 0x100).raw.raw))));
#endif
  }

  [[nodiscard]] HWY_INLINE LaneShift add(LaneShift other) const {
    return LaneShift(HWY_TARGET == HWY_AVX2 ? value_ * other.value_ : value_ + other.value_);
  }

  [[nodiscard]] HWY_INLINE Halfwords shift_left(Halfwords values) const {
#if HWY_TARGET == HWY_AVX2
    return values * value_;
#elif HWY_TARGET == HWY_AVX3_DL
    return shift_left(values, 0);
#else
    return values << value_;
#endif
  }

  // Returns the high half of high:low << count.
  [[nodiscard]] HWY_INLINE Halfwords shift_left(Halfwords high, Halfwords low) const {
#if HWY_TARGET == HWY_AVX2
    return (high * value_) | Halfwords(hn::MulHigh(low.raw, value_.raw));
#elif HWY_TARGET == HWY_AVX3_DL
    return Halfwords(Raw<uint16_t>{_mm512_shldv_epi16(high.raw.raw, low.raw.raw, value_.raw.raw)});
#else
    return (high << value_) | (low >> (16 - value_));
#endif
  }

 private:
  HWY_INLINE explicit LaneShift(Halfwords value) : value_(value) {}

  Halfwords value_;
};

// Returns 1 in the lanes where `mask` has `bit`, and otherwise 0.
HWY_INLINE Halfwords test_bit(Halfwords mask, Halfwords bit) { return min(mask & bit, 1); }

// Adds `weight` to `sum` for each of `masks` that has `bit`.
template <class... Masks>
HWY_INLINE Halfwords add_weights(Halfwords sum, Halfwords weight, Halfwords bit, Masks... masks) {
#if SUBBAND_AVX512
  ((sum.raw.raw = _mm512_mask_add_epi16(sum.raw.raw, has_any(masks, bit).raw.raw, sum.raw.raw, weight.raw.raw)), ...);
  return sum;
#else
  return sum + (weight * (test_bit(masks, bit) + ...));
#endif
}

}  // namespace simd
#endif

}  // namespace subband::HWY_NAMESPACE
SUBBAND_END_TARGET

#endif
