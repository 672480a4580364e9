// Operations on vectors of 8-bit and 16-bit integers that Highway 1.0.3 lacks. Each treats the 128-bit blocks of a
// vector separately, as x86 does.
#if defined(SUBBAND_CODECS_JPEG_CPU_PACKED_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SUBBAND_CODECS_JPEG_CPU_PACKED_INL_H
#undef SUBBAND_CODECS_JPEG_CPU_PACKED_INL_H
#else
#define SUBBAND_CODECS_JPEG_CPU_PACKED_INL_H
#endif

#include "simd/vector-inl.h"

#if SUBBAND_VECTORS
#undef SUBBAND_INTRINSIC
#if SUBBAND_AVX512
#define SUBBAND_INTRINSIC(name) _mm512_##name
#elif HWY_ARCH_X86
#define SUBBAND_INTRINSIC(name) _mm256_##name
#endif

SUBBAND_BEGIN_TARGET
namespace subband::HWY_NAMESPACE::packed {

namespace hn = hwy::HWY_NAMESPACE;

template <class T>
using Tag = hn::ScalableTag<T>;
using U8 = hn::Vec<Tag<uint8_t>>;
using I8 = hn::Vec<Tag<int8_t>>;
using I16 = hn::Vec<Tag<int16_t>>;
using I32 = hn::Vec<Tag<int32_t>>;

inline constexpr size_t kVectorBytes = sizeof(U8);

template <class T, class V>
HWY_INLINE auto reinterpret(V vector) {
  return hn::BitCast(Tag<T>(), vector);
}

HWY_INLINE I16 broadcast(int16_t value) { return hn::Set(Tag<int16_t>(), value); }

HWY_INLINE I16 broadcast_pair(int16_t even, int16_t odd) {
  return reinterpret<int16_t>(
      hn::Set(Tag<uint32_t>(), static_cast<uint16_t>(even) | (uint32_t{static_cast<uint16_t>(odd)} << 16)));
}

// Interleaves the lower and the upper halves of `first` and `second`, as lanes of type `T`.
template <class T, class V>
HWY_INLINE void interleave_halves(V first, V second, V& lower, V& upper) {
  const hn::DFromV<V> tag;
  lower = hn::BitCast(tag, hn::InterleaveLower(Tag<T>(), reinterpret<T>(first), reinterpret<T>(second)));
  upper = hn::BitCast(tag, hn::InterleaveUpper(Tag<T>(), reinterpret<T>(first), reinterpret<T>(second)));
}

// Loads block `i` of the result from `get_address(i)`, which need not be aligned.
template <size_t kFirst = 0, class D = Tag<uint8_t>, class GetAddress>
HWY_INLINE hn::Vec<D> load_blocks(const GetAddress& get_address) {
  constexpr size_t kHalfCount = sizeof(hn::Vec<D>) / 32;
  if constexpr (kHalfCount == 0) {
    return hn::LoadU(D(), reinterpret_cast<const uint8_t*>(get_address(kFirst)));
  } else {
    return hn::Combine(D(), load_blocks<kFirst + kHalfCount, hn::Half<D>>(get_address),
                       load_blocks<kFirst, hn::Half<D>>(get_address));
  }
}

// Each result is the sum of the products of two adjacent lanes.
HWY_INLINE I32 multiply_add_pairs(I16 values, I16 factors) {
#if HWY_ARCH_X86
  return I32{SUBBAND_INTRINSIC(madd_epi16)(values.raw, factors.raw)};
#else
  return I32(vpaddq_s32(vmull_s16(vget_low_s16(values.raw), vget_low_s16(factors.raw)),
                        vmull_high_s16(values.raw, factors.raw)));
#endif
}

// The same plus `addends`, with wraparound.
HWY_INLINE I32 multiply_add_pairs(I16 values, I16 factors, I32 addends) {
#if HWY_TARGET == HWY_AVX3_DL
  // Highway 1.0.3 requires AVX-512 VNNI for this target, but does not enable its intrinsics.
  asm("vpdpwssd %2, %1, %0" : "+v"(addends.raw) : "v"(values.raw), "vm"(factors.raw));
  return addends;
#else
  return multiply_add_pairs(values, factors) + addends;
#endif
}

// The factors must be positive, and the sums must fit.
HWY_INLINE I16 multiply_add_pairs(U8 values, U8 factors) {
#if HWY_ARCH_X86
  return I16{SUBBAND_INTRINSIC(maddubs_epi16)(values.raw, factors.raw)};
#else
  return I16(vreinterpretq_s16_u16(
      vpaddq_u16(vmull_u8(vget_low_u8(values.raw), vget_low_u8(factors.raw)), vmull_high_u8(values.raw, factors.raw))));
#endif
}

// These narrow the lanes of `lower` and then those of `upper`, with saturation.
HWY_INLINE I16 pack_signed(I32 lower, I32 upper) {
#if HWY_ARCH_X86
  return I16{SUBBAND_INTRINSIC(packs_epi32)(lower.raw, upper.raw)};
#else
  return I16(vqmovn_high_s32(vqmovn_s32(lower.raw), upper.raw));
#endif
}

HWY_INLINE I8 pack_signed(I16 lower, I16 upper) {
#if HWY_ARCH_X86
  return I8{SUBBAND_INTRINSIC(packs_epi16)(lower.raw, upper.raw)};
#else
  return I8(vqmovn_high_s16(vqmovn_s16(lower.raw), upper.raw));
#endif
}

HWY_INLINE U8 pack_unsigned(I16 lower, I16 upper) {
#if HWY_ARCH_X86
  return U8{SUBBAND_INTRINSIC(packus_epi16)(lower.raw, upper.raw)};
#else
  return U8(vqmovun_high_s16(vqmovun_s16(lower.raw), upper.raw));
#endif
}

}  // namespace subband::HWY_NAMESPACE::packed
SUBBAND_END_TARGET
#endif  // SUBBAND_VECTORS

#endif
