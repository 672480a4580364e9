// Selects the lane types for a -inl.h header that serves all of them. README.md describes the layout of such a header.
// This file has no include guard, because it only forwards and repeats identical definitions.

// A CPU kernel has included <hwy/foreach_target.h>, which defines HWY_TARGET. CUDA kernels and other host code have
// not.
#ifdef HWY_TARGET
#include "simd/vector-inl.h"

#define SUBBAND_TARGET_NAMESPACE HWY_NAMESPACE
#else
#include "simd/scalar.h"

#define SUBBAND_TARGET_NAMESPACE scalar
#define SUBBAND_BEGIN_TARGET
#define SUBBAND_END_TARGET
#endif
