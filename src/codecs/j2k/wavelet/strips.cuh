// Code shared by the forward and inverse DWT kernels. A warp moves down a strip of rows, keeps the vertical lifting
// state in registers, and lifts horizontally with warp shuffles.
#pragma once

#include <cstdint>
#include <span>

#include "codecs/j2k/plan/block_views.h"
#include "codecs/j2k/wavelet/dwt_cuda.h"
#include "codecs/j2k/wavelet/geometry.h"
#include "pixels/store.h"
#include "simd/cuda.cuh"

namespace subband::cuda {

// A lane's two adjacent samples of a subband. The pairs of a warp act as one vector of 64 lanes.
template <class T>
struct SamplePair {
  using Lane = T;
  static constexpr int kCount = 2;

  SamplePair() = default;
  __device__ __forceinline__ SamplePair(T value) : samples{value, value} {}  // NOLINT(google-explicit-constructor)
  __device__ __forceinline__ SamplePair(T first, T second) : samples{first, second} {}

  __device__ __forceinline__ friend SamplePair operator+(SamplePair a, SamplePair b) {
    return {a.samples[0] + b.samples[0], a.samples[1] + b.samples[1]};
  }
  __device__ __forceinline__ friend SamplePair operator-(SamplePair a, SamplePair b) {
    return {a.samples[0] - b.samples[0], a.samples[1] - b.samples[1]};
  }
  __device__ __forceinline__ SamplePair operator>>(int shift) const {
    return {samples[0] >> shift, samples[1] >> shift};
  }
  __device__ __forceinline__ friend SamplePair multiply_add(SamplePair a, float b, SamplePair c) {
    return {subband::multiply_add(a.samples[0], b, c.samples[0]), subband::multiply_add(a.samples[1], b, c.samples[1])};
  }
  // Lane 0 receives no valid sample, which is why each warp starts with halo lanes.
  __device__ __forceinline__ friend SamplePair slide_lanes_up(SamplePair /*previous*/, SamplePair values) {
    return {__shfl_up_sync(kFullWarpMask, values.samples[1], 1), values.samples[0]};
  }

  T samples[2];
};

namespace {

__device__ const int64_t kZero = 0;

// A subband, addressed by subband coordinates. An empty subband has zero strides and points to kZero.
struct alignas(16) SubbandView {
  uintptr_t origin;
  uint32_t stride;
  uint32_t sample_bytes;

  template <class Stored>
  [[nodiscard]] __device__ __forceinline__ Stored* get_address(uint32_t x, uint32_t y) const {
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    return reinterpret_cast<Stored*>(origin + (uintptr_t{y} * stride) + (uintptr_t{x} * sample_bytes));
  }
};

// The subband addresses and scales of a warp's job. They are read once per row, so they live in shared memory to save
// registers.
template <int kChannels>
struct SubbandTable {
  SubbandView bands[kChannels][4];
  float scales[kChannels][4];

  // All lanes of the warp must call this. `get_job(channel)` returns the channel's DWT job.
  template <class GetJob>
  __device__ __forceinline__ void fill(const GetJob& get_job, const PlaneView* planes) {
    const uint32_t channel = get_lane_index() / 4;
    const uint32_t band = get_lane_index() % 4;
    if (channel < kChannels) {
      const WaveletJob& job = get_job(channel);
      const PlaneView plane = planes[job.bands[band]];
      const uint32_t sample_bytes = size_of(plane.coefficient_type);
      const uintptr_t origin_offset =
          (plane.box.y.begin * plane.stride) + (uintptr_t{plane.box.x.begin} * sample_bytes);
      bands[channel][band] = plane.box.empty() ? SubbandView{reinterpret_cast<uintptr_t>(&kZero), 0, 0}
                                               : SubbandView{reinterpret_cast<uintptr_t>(plane.data) - origin_offset,
                                                             static_cast<uint32_t>(plane.stride), sample_bytes};
      scales[channel][band] = job.scales[band];
    }
    __syncwarp();
  }
};

constexpr uint32_t kThreadsPerBlock = 128;
constexpr uint32_t kWarpsPerBlock = kThreadsPerBlock / kWarpSize;

template <class... Parameters, class... Arguments>
void launch_warp_tasks(void (*kernel)(const pixels::WarpTask*, uint32_t, Parameters...),
                       std::span<const pixels::WarpTask> tasks, const LaunchContext& launch_context,
                       const Arguments&... arguments) {
  const auto task_count = static_cast<uint32_t>(tasks.size());
  launch_kernel(kernel, {ceil_div(task_count, kWarpsPerBlock), kThreadsPerBlock}, launch_context, tasks.data(),
                task_count, arguments...);
}

}  // namespace
}  // namespace subband::cuda
