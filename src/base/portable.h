// Attribute macros for code that is compiled for both the host and the CUDA device.
#pragma once

#ifdef __CUDACC__
#define SUBBAND_INLINE __host__ __device__ __forceinline__
#define SUBBAND_HOST_NOINLINE SUBBAND_INLINE
#define SUBBAND_LAMBDA
#elif defined(__SANITIZE_ADDRESS__)
// With forced inlining, AddressSanitizer takes minutes to instrument the kernels.
#define SUBBAND_INLINE inline
#define SUBBAND_HOST_NOINLINE inline
#define SUBBAND_LAMBDA
#else
#define SUBBAND_INLINE inline __attribute__((always_inline))
#define SUBBAND_HOST_NOINLINE inline __attribute__((noinline))
// Forces a lambda to be inlined. It follows the parameter list.
#define SUBBAND_LAMBDA __attribute__((always_inline))
#endif

// Loops over small arrays must be unrolled, or the compiler spills the arrays from registers to memory.
#if defined(__CUDA_ARCH__) || defined(__clang__)
#define SUBBAND_UNROLL _Pragma("unroll")
#elif defined(__CUDACC__)
#define SUBBAND_UNROLL
#else
#define SUBBAND_UNROLL _Pragma("GCC unroll 16")
#endif
