// Selects the Highway targets that are built. This file must be included before any Highway header.
#pragma once

#ifdef SUBBAND_WITHOUT_AVX512
#define SUBBAND_AVX512_TARGETS 0LL
#else
#define SUBBAND_AVX512_TARGETS (HWY_AVX3_DL | HWY_AVX3)
#endif

#define HWY_WANT_AVX3_DL
// Below AVX2, scalar code is faster than vectors. SVE and RVV are excluded because sizeless vectors cannot be struct
// members. Bit 29 is HWY_NEON_WITHOUT_AES, which Highway 1.0.3 does not name.
#define HWY_DISABLED_TARGETS (~(SUBBAND_AVX512_TARGETS | HWY_AVX2 | HWY_NEON | (1LL << 29) | HWY_EMU128 | HWY_SCALAR))

#include <hwy/targets.h>
