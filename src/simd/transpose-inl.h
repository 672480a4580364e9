// Transposes between row-major memory and vectors in which each lane has one row.
#if defined(SUBBAND_SIMD_TRANSPOSE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SUBBAND_SIMD_TRANSPOSE_INL_H
#undef SUBBAND_SIMD_TRANSPOSE_INL_H
#else
#define SUBBAND_SIMD_TRANSPOSE_INL_H
#endif

#include <bit>
#include <cstddef>

#include "base/portable.h"
#include "simd/vector-inl.h"

SUBBAND_BEGIN_TARGET
namespace subband::HWY_NAMESPACE {
namespace {

// Treats `vectors` as one array and rotates the bits of each element's index left by kRotation, or right if kRotation
// is negative.
template <int kRotation, class V, size_t kCount>
HWY_INLINE void perfect_shuffle(V (&vectors)[kCount]) {
  if constexpr (kRotation != 0 && !Scalar<V>) {
    V shuffled[kCount];
    SUBBAND_UNROLL
    for (size_t i = 0; i < kCount / 2; ++i) {
      const size_t adjacent[2] = {2 * i, (2 * i) + 1};
      const size_t halves[2] = {i, i + (kCount / 2)};
      const size_t* const source = kRotation > 0 ? halves : adjacent;
      const size_t* const destination = kRotation > 0 ? adjacent : halves;
      V& first = shuffled[destination[0]] = vectors[source[0]];
      V& second = shuffled[destination[1]] = vectors[source[1]];
      kRotation > 0 ? interleave(first, second) : deinterleave(first, second);
    }
    SUBBAND_UNROLL
    for (size_t i = 0; i < kCount; ++i) vectors[i] = shuffled[i];
    perfect_shuffle<(kRotation > 0 ? kRotation - 1 : kRotation + 1)>(vectors);
  }
}

template <class V, size_t kCount>
HWY_INLINE void load_rows_as_columns(const LaneType<V>* source, V (&columns)[kCount]) {
  constexpr size_t kLanes = kLaneCount<V>;
  SUBBAND_UNROLL
  for (size_t i = 0; i < kCount; ++i) columns[i] = load<V>(source + (i * kLanes));
  perfect_shuffle<(kLanes <= kCount ? std::countr_zero(kLanes) : -std::countr_zero(kCount))>(columns);
}

template <class V, size_t kCount>
HWY_INLINE void store_columns_as_rows(V (&columns)[kCount], LaneType<V>* destination) {
  perfect_shuffle<std::countr_zero(kCount)>(columns);
  SUBBAND_UNROLL
  for (size_t i = 0; i < kCount; ++i) store(columns[i], destination + (i * kLaneCount<V>));
}

// Transposes a square matrix with as many rows as V has lanes.
template <class V>
HWY_NOINLINE void transpose_square(const LaneType<V>* source, size_t source_stride, LaneType<V>* destination,
                                   size_t destination_stride) {
  constexpr size_t kCount = kLaneCount<V>;
  V rows[kCount];
  SUBBAND_UNROLL
  for (size_t i = 0; i < kCount; ++i) rows[i] = load<V>(source + (i * source_stride));
  perfect_shuffle<std::countr_zero(kCount)>(rows);
  SUBBAND_UNROLL
  for (size_t i = 0; i < kCount; ++i) store(rows[i], destination + (i * destination_stride));
}

}  // namespace
}  // namespace subband::HWY_NAMESPACE
SUBBAND_END_TARGET

#endif
