// Bit manipulation for scalar lanes, on the CPU and in CUDA. bits-inl.h has the x86 vector versions.
#pragma once

#include <bit>
#include <cstdint>

#include "base/portable.h"
#include "simd/scalar.h"

namespace subband {

SUBBAND_INLINE bool is_negative(uint32_t word) { return static_cast<int32_t>(word) < 0; }

// For an input of 0, the scalar version returns UINT32_MAX, as PTX `bfind` does; the vector versions return at least
// 32.
SUBBAND_INLINE uint32_t count_leading_zeros(uint32_t word) {
#ifdef __CUDA_ARCH__
  uint32_t count;
  asm("bfind.shiftamt.u32 %0, %1;" : "=r"(count) : "r"(word));
  return count;
#else
  return word == 0 ? ~0U : std::countl_zero(word);
#endif
}

SUBBAND_INLINE uint32_t count_trailing_zeros(uint32_t word) {
#ifdef __CUDA_ARCH__
  return __clz(static_cast<int>(__brev(word)));
#else
  return std::countr_zero(word);
#endif
}

// Returns the high word of high:low << count. A `count` above 31 has an unspecified result, but no undefined behavior.
SUBBAND_INLINE uint32_t funnel_shift_left(uint32_t high, uint32_t low, uint32_t count) {
#ifdef __CUDA_ARCH__
  return __funnelshift_l(low, high, count);
#else
  return static_cast<uint32_t>((((uint64_t{high} << 32) | low) << (count & 31)) >> 32);
#endif
}

template <int kShift>
SUBBAND_INLINE uint32_t funnel_shift_left(uint32_t high, uint32_t low) {
  return funnel_shift_left(high, low, kShift);
}

// A `count` above 31 has an unspecified result, but no undefined behavior.
SUBBAND_INLINE uint32_t shift_right(uint32_t word, uint32_t count) { return funnel_shift_right(word, 0, count); }

// Returns the bits of `if_true` where kMask has ones, and those of `if_false` elsewhere.
template <uint32_t kMask>
SUBBAND_INLINE uint32_t merge_bits(uint32_t if_true, uint32_t if_false) {
#ifdef __CUDA_ARCH__
  uint32_t merged;  // One LOP3 suffices; nvcc would emit two, for kMask and its complement.
  asm("lop3.b32 %0, %1, %2, %3, 0xE2;" : "=r"(merged) : "r"(if_true), "n"(kMask), "r"(if_false));
  return merged;
#else
  return (if_true & kMask) | (if_false & ~kMask);
#endif
}

}  // namespace subband
