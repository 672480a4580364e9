// Collective operations of a thread block of kGroupThreads threads. All its threads must call them.
#pragma once

#include <cstdint>
#include <span>

#include "codecs/jpeg/cuda/jobs.h"
#include "simd/cuda.cuh"

namespace subband::jpeg::gpu {

struct PrefixSum {
  uint32_t exclusive;
  uint32_t total;
};

__device__ __forceinline__ PrefixSum compute_group_prefix_sum(uint32_t value) {
  constexpr uint32_t kWarpCount = kGroupThreads / cuda::kWarpSize;
  __shared__ uint32_t warp_totals[kWarpCount];
  const uint32_t warp = threadIdx.x / cuda::kWarpSize;
  const uint32_t inclusive = cuda::warp_inclusive_scan(value);
  // Other warps may still be reading the totals of the previous call.
  __syncthreads();
  if (cuda::get_lane_index() == cuda::kWarpSize - 1) warp_totals[warp] = inclusive;
  __syncthreads();
  PrefixSum sum{inclusive - value, 0};
  SUBBAND_UNROLL
  for (uint32_t i = 0; i < kWarpCount; ++i) {
    sum.exclusive += i < warp ? warp_totals[i] : 0;
    sum.total += warp_totals[i];
  }
  return sum;
}

// Returns the sum of `get_value(i)` for each i in `range`, which is the same in all threads.
template <class GetValue>
__device__ __forceinline__ uint32_t compute_range_sum(Range range, const GetValue& get_value) {
  if (range.empty()) return 0;
  uint32_t sum = 0;
  for (uint32_t i = range.begin + threadIdx.x; i < range.end; i += kGroupThreads) sum += get_value(i);
  return compute_group_prefix_sum(sum).total;
}

// Copies `count` 16-byte vectors. The caller synchronizes.
__device__ __forceinline__ void copy_vectors(void* destination, const void* source, uint32_t count) {
  for (uint32_t i = threadIdx.x; i < count; i += kGroupThreads)
    static_cast<uint4*>(destination)[i] = __ldg(static_cast<const uint4*>(source) + i);
}

// Launches one thread block for each task.
template <class... Parameters, class... Arguments>
void launch_groups(void (*kernel)(const GroupTask*, Parameters...), std::span<const GroupTask> tasks,
                   size_t shared_bytes, const cuda::LaunchContext& launch_context, const Arguments&... arguments) {
  cuda::launch_kernel(kernel, {static_cast<uint32_t>(tasks.size()), kGroupThreads, shared_bytes}, launch_context,
                      tasks.data(), arguments...);
}

}  // namespace subband::jpeg::gpu
