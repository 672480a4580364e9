// The definitions that differ between the CPU and CUDA instantiations of the JPEG XR -inl.h headers.
#if defined(SUBBAND_JXR_LANE_OPERATIONS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SUBBAND_JXR_LANE_OPERATIONS_INL_H
#undef SUBBAND_JXR_LANE_OPERATIONS_INL_H
#else
#define SUBBAND_JXR_LANE_OPERATIONS_INL_H
#endif

#include <cstddef>
#include <cstdint>

#include "base/portable.h"
#include "simd/target-inl.h"

SUBBAND_BEGIN_TARGET
namespace subband::SUBBAND_TARGET_NAMESPACE {
namespace {

#ifdef HWY_TARGET

using Ints = Lanes<int32_t>;

constexpr bool kOnDevice = false;
constexpr uint32_t kLanes = kLaneCount<Ints>;

HWY_INLINE void store_block(const Ints (&values)[16 / kLanes], int32_t* destination) {
  SUBBAND_UNROLL
  for (size_t i = 0; i < 16 / kLanes; ++i) store(values[i], destination + (i * kLanes));
}

#else

constexpr bool kOnDevice = true;

// Scalar versions of the operations in simd/vector-inl.h.

template <class Int>
SUBBAND_INLINE Int load(const Int* source) {
  return *source;
}

SUBBAND_INLINE void store(int32_t value, int32_t* destination) { *destination = value; }

template <class Int>
SUBBAND_INLINE Int make_lane_indices() {
  return 0;
}

// decode.cu defines this function, because its 128-bit stores need the CUDA type uint4.
SUBBAND_INLINE void store_block(const int32_t (&values)[16], int32_t* destination);

#endif  // HWY_TARGET

}  // namespace
}  // namespace subband::SUBBAND_TARGET_NAMESPACE
SUBBAND_END_TARGET

#endif
