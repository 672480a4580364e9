// Operations that Highway 1.0.3 lacks, on Highway's own vector types. vector-inl.h wraps them.
#if defined(SUBBAND_SIMD_NATIVE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SUBBAND_SIMD_NATIVE_INL_H
#undef SUBBAND_SIMD_NATIVE_INL_H
#else
#define SUBBAND_SIMD_NATIVE_INL_H
#endif

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "base/portable.h"
#include "simd/highway-inl.h"

SUBBAND_BEGIN_TARGET
namespace subband::HWY_NAMESPACE {

#if SUBBAND_VECTORS
namespace simd {

namespace hn = hwy::HWY_NAMESPACE;

template <class T>
using Tag = hn::ScalableTag<T>;
template <class T>
using Raw = hn::Vec<Tag<T>>;

template <class V>
HWY_INLINE Raw<uint32_t> as_words(V vector) {
  return hn::BitCast(Tag<uint32_t>(), vector);
}

// The result must fit in int32. On x86, Highway's conversions spend four more instructions on saturation.
template <bool kRounds>
HWY_INLINE Raw<int32_t> native_to_int(Raw<float> values) {
#if SUBBAND_AVX512
  return Raw<int32_t>{kRounds ? _mm512_cvtps_epi32(values.raw) : _mm512_cvttps_epi32(values.raw)};
#elif HWY_TARGET == HWY_AVX2
  return Raw<int32_t>{kRounds ? _mm256_cvtps_epi32(values.raw) : _mm256_cvttps_epi32(values.raw)};
#else
  return kRounds ? hn::NearestInt(values) : hn::ConvertTo(Tag<int32_t>(), values);
#endif
}

HWY_INLINE Raw<uint32_t> native_bit_width(Raw<uint32_t> words) {
#if SUBBAND_AVX512
  return hn::Set(Tag<uint32_t>(), 32) - Raw<uint32_t>{_mm512_lzcnt_epi32(words.raw)};
#else
  // The width comes from the exponent of the converted float. Clearing the bit below the leading one prevents rounding
  // up. If bit 31 is set, the float's sign makes `exponent` exceed 255, and the result is clamped to 32.
  const Tag<int32_t> int_tag;
  const auto exact = hn::BitCast(int_tag, hn::AndNot(hn::ShiftRight<1>(words), words));
  const auto exponent = hn::BitCast(int_tag, hn::ShiftRight<23>(as_words(hn::ConvertTo(Tag<float>(), exact))));
  return as_words(hn::Min(hn::Max(exponent - hn::Set(int_tag, 126), hn::Zero(int_tag)), hn::Set(int_tag, 32)));
#endif
}

HWY_INLINE Raw<uint32_t> native_funnel_shift_right(Raw<uint32_t> low, Raw<uint32_t> high, Raw<uint32_t> count) {
#if HWY_TARGET == HWY_AVX3_DL
  return Raw<uint32_t>{_mm512_shrdv_epi32(low.raw, high.raw, count.raw)};
#else
  const auto shift_mask = hn::Set(Tag<uint32_t>(), 31);
  return (low >> (count & shift_mask)) | ((high + high) << hn::AndNot(count, shift_mask));
#endif
}

HWY_INLINE Raw<uint32_t> native_permute(Raw<uint32_t> words, Raw<uint32_t> indices) {
  return hn::TableLookupLanes(words, hn::IndicesFromVec(Tag<uint32_t>(), indices));
}

// Lane i of the result is lane indices[i] of the concatenation of `first` and `second`.
HWY_INLINE Raw<uint32_t> native_permute(Raw<uint32_t> first, Raw<uint32_t> second, Raw<uint32_t> indices) {
#if SUBBAND_AVX512
  return Raw<uint32_t>{_mm512_permutex2var_epi32(first.raw, indices.raw, second.raw)};
#else
  const Tag<uint32_t> tag;
  const auto count = static_cast<uint32_t>(hn::Lanes(tag));
  const auto local_indices = indices & hn::Set(tag, count - 1);
  return hn::IfThenElse(hn::TestBit(indices, hn::Set(tag, count)), native_permute(second, local_indices),
                        native_permute(first, local_indices));
#endif
}

// Returns the vector that starts at lane kOffset of the concatenation of `first` and `second`.
template <int kOffset>
HWY_INLINE Raw<uint32_t> native_slide(Raw<uint32_t> first, Raw<uint32_t> second) {
#if SUBBAND_AVX512
  return Raw<uint32_t>{_mm512_alignr_epi32(second.raw, first.raw, kOffset)};
#elif HWY_TARGET == HWY_AVX2
  const Tag<uint32_t> tag;
  const auto middle = hn::ConcatLowerUpper(tag, second, first);
  if constexpr (kOffset < 4) {
    return hn::CombineShiftRightBytes<4 * kOffset>(tag, middle, first);
  } else if constexpr (kOffset > 4) {
    return hn::CombineShiftRightBytes<4 * (kOffset - 4)>(tag, second, middle);
  } else {
    return middle;
  }
#else
  return hn::CombineShiftRightBytes<4 * kOffset>(Tag<uint32_t>(), second, first);
#endif
}

HWY_INLINE void native_interleave(Raw<uint32_t>& a, Raw<uint32_t>& b) {
  const Tag<uint32_t> tag;
#if SUBBAND_AVX512
  alignas(64) static constexpr uint32_t kOrder[32] = {0, 16, 1, 17, 2,  18, 3,  19, 4,  20, 5,  21, 6,  22, 7,  23,
                                                      8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31};
  const auto lower = native_permute(a, b, hn::Load(tag, kOrder));
  b = native_permute(a, b, hn::Load(tag, kOrder + 16));
  a = lower;
#else
  const auto lower = hn::InterleaveLower(tag, a, b);
  const auto upper = hn::InterleaveUpper(tag, a, b);
  a = HWY_TARGET == HWY_AVX2 ? hn::ConcatLowerLower(tag, upper, lower) : lower;
  b = HWY_TARGET == HWY_AVX2 ? hn::ConcatUpperUpper(tag, upper, lower) : upper;
#endif
}

// Writes the first min(capacity, sizeof words) bytes of `words`, and accesses no other memory.
HWY_INLINE void native_store_partial(Raw<uint32_t> words, std::byte* destination, size_t capacity) {
  if (capacity >= sizeof words) {
    hn::StoreU(hn::BitCast(Tag<uint8_t>(), words), Tag<uint8_t>(), reinterpret_cast<uint8_t*>(destination));
    return;
  }
#if SUBBAND_AVX512
  _mm512_mask_storeu_epi8(destination, _bzhi_u64(~uint64_t{0}, capacity), words.raw);
#else
  // Each `memcpy` has a constant size after unrolling, so it compiles to a move instead of a call.
  const auto* source = reinterpret_cast<const std::byte*>(&words);
  SUBBAND_UNROLL
  for (size_t chunk_bytes = sizeof words / 2; chunk_bytes > 0; chunk_bytes /= 2) {
    if ((capacity & chunk_bytes) == 0) continue;
    std::memcpy(destination, source, chunk_bytes);
    destination += chunk_bytes;
    source += chunk_bytes;
  }
#endif
}

}  // namespace simd
#endif

}  // namespace subband::HWY_NAMESPACE
SUBBAND_END_TARGET

#endif
