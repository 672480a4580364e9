// Scalar lanes: a word is a built-in number and a mask is a bool. CUDA threads and the portable CPU target use these
// operations. vector-inl.h has the same ones for Highway vectors.
#pragma once

#include <bit>
#include <cmath>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "base/portable.h"

// Marks loops where unrolling gains nothing and would overflow the GPU's instruction cache.
#ifdef __CUDA_ARCH__
#define SUBBAND_NO_UNROLL _Pragma("unroll 1")
#else
#define SUBBAND_NO_UNROLL
#endif

namespace subband {

template <class T>
concept Scalar = std::is_arithmetic_v<T>;

template <class V>
struct LaneTraits {
  using Type = typename V::Lane;
  static constexpr int kCount = V::kCount;
};

template <Scalar T>
struct LaneTraits<T> {
  using Type = T;
  static constexpr int kCount = 1;
};

template <class V>
using LaneType = typename LaneTraits<V>::Type;

template <class V>
inline constexpr int kLaneCount = LaneTraits<V>::kCount;

SUBBAND_INLINE bool any(bool mask) { return mask; }

template <Scalar T>
SUBBAND_INLINE T select(bool mask, T if_true, std::type_identity_t<T> if_false) {
  return mask ? if_true : if_false;
}

template <Scalar T>
SUBBAND_INLINE T min(T a, std::type_identity_t<T> b) {
  return b < a ? b : a;
}

template <Scalar T>
SUBBAND_INLINE T max(T a, std::type_identity_t<T> b) {
  return a < b ? b : a;
}

// Returns whether `word` and `bits` have a set bit in common.
template <Scalar T>
SUBBAND_INLINE bool has_any(T word, std::type_identity_t<T> bits) {
#ifdef __CUDA_ARCH__
  // Inline PTX hides the AND from the front end, which would otherwise spend three instructions on each dependent
  // select.
  if constexpr (sizeof(T) == 4) {
    asm("and.b32 %0, %0, %1;" : "+r"(word) : "r"(bits));
    return word != 0;
  }
#endif
  return (word & bits) != 0;
}

template <Scalar T>
SUBBAND_INLINE auto as_signed(T word) {
  return static_cast<std::make_signed_t<T>>(word);
}

template <Scalar T>
SUBBAND_INLINE auto as_unsigned(T word) {
  return static_cast<std::make_unsigned_t<T>>(word);
}

template <Scalar T>
SUBBAND_INLINE float to_float(T value) {
  return static_cast<float>(value);
}

SUBBAND_INLINE int32_t float_to_bits(float value) {
  int32_t bits = 0;
  memcpy(&bits, &value, sizeof bits);
  return bits;
}

SUBBAND_INLINE float bits_to_float(int32_t bits) {
  float value = 0;
  memcpy(&value, &bits, sizeof value);
  return value;
}

// Rounds to nearest, ties to even. The result must fit in int32.
SUBBAND_INLINE int32_t round_to_int(float value) {
#ifdef __CUDA_ARCH__
  return __float2int_rn(value);
#else
  return static_cast<int32_t>(std::lrint(value));
#endif
}

// Rounds toward zero. The result must fit in int32.
SUBBAND_INLINE int32_t truncate_to_int(float value) { return static_cast<int32_t>(value); }

// Computes a * b + c with a single rounding (FMA) on every target.
SUBBAND_INLINE float multiply_add(float a, float b, float c) { return std::fma(a, b, c); }

template <std::unsigned_integral T>
SUBBAND_INLINE T bit_width(T word) {
#ifdef __CUDA_ARCH__
  return sizeof(T) == 8 ? 64 - __clzll(static_cast<int64_t>(word)) : 32 - __clz(static_cast<int>(word));
#else
  return static_cast<T>(std::bit_width(word));
#endif
}

template <std::unsigned_integral T>
SUBBAND_INLINE T count_ones(T word) {
#ifdef __CUDA_ARCH__
  return sizeof(T) == 8 ? __popcll(word) : __popc(static_cast<uint32_t>(word));
#else
  return static_cast<T>(std::popcount(word));
#endif
}

// Returns the low word of high:low >> (count mod 32).
SUBBAND_INLINE uint32_t funnel_shift_right(uint32_t low, uint32_t high, uint32_t count) {
#ifdef __CUDA_ARCH__
  return __funnelshift_r(low, high, count);
#else
  return static_cast<uint32_t>(((uint64_t{high} << 32) | low) >> (count & 31));
#endif
}

SUBBAND_INLINE uint32_t reverse_bytes(uint32_t word) {
#ifdef __CUDA_ARCH__
  return __byte_perm(word, 0, 0x0123);
#else
  return __builtin_bswap32(word);
#endif
}

template <Scalar T, std::integral Index>
SUBBAND_INLINE T lookup(const T* table, Index index) {
  return table[index];
}

// Cross-lane operations. The comments specify the vector behavior; with a single lane each is trivial.

// Lane i receives lane i - 1 of `values`, and lane 0 receives the last lane of `previous`.
template <Scalar T>
SUBBAND_INLINE T slide_lanes_up(T previous, T /*values*/) {
  return previous;
}

// Lane i receives lane i + 1 of `values`, and the last lane receives lane 0 of `next`.
template <Scalar T>
SUBBAND_INLINE T slide_lanes_down(T /*values*/, T next) {
  return next;
}

// Lane i receives lane indices[i] of `values`.
template <Scalar T, std::integral Index>
SUBBAND_INLINE T permute(T values, Index /*indices*/) {
  return values;
}

// Turns a0 a1 ... and b0 b1 ... into a0 b0 a1 b1 ..., with the first half in `a` and the second in `b`.
template <Scalar T>
SUBBAND_INLINE void interleave(T& /*a*/, T& /*b*/) {}

template <Scalar T>
SUBBAND_INLINE void deinterleave(T& /*a*/, T& /*b*/) {}

// Returns the inclusive prefix sum over the lanes.
template <Scalar T>
SUBBAND_INLINE T inclusive_scan(T values) {
  return values;
}

template <Scalar T>
SUBBAND_INLINE T extract_last_lane(T values) {
  return values;
}

}  // namespace subband
