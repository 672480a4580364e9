// Kernel launch helpers and warp-level primitives. For arithmetic, a CUDA thread is a scalar lane (scalar.h).
#pragma once

#include <cuda_runtime.h>

#include <cstddef>
#include <cstdint>

#include "simd/scalar.h"

namespace subband::scalar {}

namespace subband::cuda {

// The -inl.h headers declare their code there when they are included without Highway (target-inl.h).
using namespace scalar;

inline constexpr uint32_t kWarpSize = 32;
inline constexpr uint32_t kFullWarpMask = 0xFFFFFFFF;

// The stream on which to launch, and the number of streaming multiprocessors (SMs) of its device.
struct LaunchContext {
  cudaStream_t stream;
  uint32_t sm_count;
};

// Throws subband::Error unless `status` is cudaSuccess.
void check_status(cudaError_t status);

struct LaunchConfig {
  uint32_t block_count;
  uint32_t threads_per_block;
  size_t shared_bytes = 0;
};

template <class... Parameters, class... Arguments>
void launch_kernel(void (*kernel)(Parameters...), LaunchConfig grid, const LaunchContext& launch_context,
                   const Arguments&... arguments) {
  if (grid.block_count == 0) return;
  cudaLaunchConfig_t config{};
  config.gridDim = dim3(grid.block_count);
  config.blockDim = dim3(grid.threads_per_block);
  config.dynamicSmemBytes = grid.shared_bytes;
  config.stream = launch_context.stream;
  check_status(cudaLaunchKernelEx(&config, kernel, arguments...));
}

// Forces the kernels to load. CUDA otherwise loads each lazily at its first launch, which stalls the first batch and
// may synchronize the device.
template <class... Kernels>
void preload_kernels(Kernels... kernels) {
  cudaFuncAttributes attributes{};
  (check_status(cudaFuncGetAttributes(&attributes, reinterpret_cast<const void*>(kernels))), ...);
}

#if defined(__CUDACC__) || defined(SUBBAND_CUDA_EMULATOR)

__device__ __forceinline__ uint32_t get_global_thread_index() { return (blockIdx.x * blockDim.x) + threadIdx.x; }
__device__ __forceinline__ uint32_t get_lane_index() { return threadIdx.x % kWarpSize; }

// The shuffle proves to the compiler that the index is warp-uniform, so branches on it need no divergence handling.
__device__ __forceinline__ uint32_t get_global_warp_index() {
  return __shfl_sync(kFullWarpMask, get_global_thread_index() / kWarpSize, 0);
}

// Returns this thread block's dynamic shared memory, whose size is `LaunchConfig::shared_bytes`.
template <class T>
__device__ __forceinline__ T* get_dynamic_shared_memory() {
#ifdef __CUDACC__
  extern __shared__ uint4 memory[];
  return reinterpret_cast<T*>(memory);
#else
  return static_cast<T*>(cuda_emulator::get_dynamic_shared_memory());
#endif
}

// Returns the inclusive prefix sum of `value` over the lanes of the warp.
__device__ __forceinline__ uint32_t warp_inclusive_scan(uint32_t value) {
  SUBBAND_UNROLL
  for (uint32_t distance = 1; distance < kWarpSize; distance *= 2) {
#ifdef __CUDA_ARCH__
    // The predicate output of the shuffle tells whether the source lane exists, which saves a comparison.
    asm volatile("{ .reg .pred p; .reg .u32 r; shfl.sync.up.b32 r|p, %0, %1, 0, -1; @p add.u32 %0, %0, r; }"
                 : "+r"(value)
                 : "r"(distance));
#else
    const uint32_t preceding = __shfl_up_sync(kFullWarpMask, value, distance);
    if (get_lane_index() >= distance) value += preceding;
#endif
  }
  return value;
}

__device__ __forceinline__ uint32_t warp_broadcast_last(uint32_t value) {
  return __shfl_sync(kFullWarpMask, value, kWarpSize - 1);
}
__device__ __forceinline__ bool warp_any(bool mask) { return __any_sync(kFullWarpMask, mask) != 0; }

#endif

}  // namespace subband::cuda
