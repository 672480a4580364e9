// Includes Highway, and defines these macros for the target that is being compiled:
//   SUBBAND_VECTORS                            0 on the portable target, which uses scalar lanes, and otherwise 1
//   SUBBAND_AVX512                             1 on the AVX-512 targets
//   SUBBAND_BEGIN_TARGET, SUBBAND_END_TARGET   enable the target's instructions for the code between them
#if defined(SUBBAND_SIMD_HIGHWAY_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SUBBAND_SIMD_HIGHWAY_INL_H
#undef SUBBAND_SIMD_HIGHWAY_INL_H
#else
#define SUBBAND_SIMD_HIGHWAY_INL_H
#endif

#include "simd/targets.h"

#include <hwy/highway.h>

#undef SUBBAND_VECTORS
#undef SUBBAND_AVX512
#undef SUBBAND_BEGIN_TARGET
#undef SUBBAND_END_TARGET

#if HWY_TARGET == HWY_SCALAR || HWY_TARGET == HWY_EMU128
#define SUBBAND_VECTORS 0
#else
#define SUBBAND_VECTORS 1
#endif

#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX3_DL
#define SUBBAND_AVX512 1
// Every processor with these targets has AVX-512CD and LZCNT, but Highway 1.0.3 does not enable them.
#define SUBBAND_BEGIN_TARGET HWY_PUSH_ATTRIBUTES(HWY_TARGET_STR ",avx512cd,lzcnt")
#define SUBBAND_END_TARGET HWY_POP_ATTRIBUTES
#else
#define SUBBAND_AVX512 0
#define SUBBAND_BEGIN_TARGET HWY_BEFORE_NAMESPACE();
#define SUBBAND_END_TARGET HWY_AFTER_NAMESPACE();
#endif

#endif
