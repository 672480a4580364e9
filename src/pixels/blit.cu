#include "pixels/blit.h"
#include "pixels/write_samples.cuh"

namespace subband::cuda {
namespace {

constexpr uint32_t kThreadsPerBlock = 128;
constexpr uint32_t kWarpsPerBlock = kThreadsPerBlock / kWarpSize;
constexpr uint32_t kBlocksPerJob = 8;

// kBlocksPerJob thread blocks process a job, one warp a row, and one thread a pixel.
__global__ void __launch_bounds__(kThreadsPerBlock) blit_kernel(const pixels::BlitJob* jobs) {
  const pixels::BlitJob job = jobs[blockIdx.x / kBlocksPerJob];
  const uint32_t first_y = (blockIdx.x % kBlocksPerJob * kWarpsPerBlock) + (threadIdx.x / kWarpSize);
  job.visit_sample_type([&](auto type) {
    for (uint32_t y = first_y; y < job.height; y += kBlocksPerJob * kWarpsPerBlock) {
      for (uint32_t channel = 0; channel < job.channel_count; ++channel) {
        const ChannelConversion conversion =
            job.destination.conversions != nullptr ? job.destination.conversions[channel] : ChannelConversion{};
        for (uint32_t x = get_lane_index(); x < job.width; x += kWarpSize) {
          write_sample(convert_sample(job.read_sample<decltype(type)>(x, y, channel), conversion),
                       job.destination.get_address(x, y, channel), job.destination.sample_bytes);
        }
      }
    }
  });
}

}  // namespace
}  // namespace subband::cuda

namespace subband::pixels {

void launch_blit(const BlitJob* jobs, uint32_t job_count, const cuda::LaunchContext& launch_context) {
  cuda::launch_kernel(cuda::blit_kernel, {job_count * cuda::kBlocksPerJob, cuda::kThreadsPerBlock}, launch_context,
                      jobs);
}

void preload_blit_kernel() { cuda::preload_kernels(cuda::blit_kernel); }

}  // namespace subband::pixels
