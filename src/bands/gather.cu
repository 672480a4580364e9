#include "bands/gather.h"
#include "simd/cuda.cuh"

namespace subband::cuda {
namespace {

constexpr uint32_t kGatherThreadsPerBlock = 128;

// One thread block processes a job, and one thread a column, so that it maps each column once.
__global__ void __launch_bounds__(kGatherThreadsPerBlock) gather_kernel(const bands::GatherJob* jobs) {
  const bands::GatherJob job = jobs[blockIdx.x];
  job.visit_sample_types([&](auto source_sample, auto output_sample) {
    using Sample = decltype(source_sample);
    using OutputSample = decltype(output_sample);
    for (uint32_t x = job.box.x.begin + threadIdx.x; x < job.box.x.end; x += kGatherThreadsPerBlock) {
      const size_t first_sample = size_t{job.x.get_index(x)} * job.channel_count;
      for (uint32_t y = job.box.y.begin; y < job.box.y.end; ++y) {
        const auto* const row = reinterpret_cast<const Sample*>(job.source + (job.y.get_index(y) * job.source_stride));
        for (uint32_t channel = 0; channel < job.channel_count; ++channel) {
          *reinterpret_cast<OutputSample*>(job.destination.get_address(x, y, channel)) =
              static_cast<OutputSample>(row[first_sample + channel]);
        }
      }
    }
  });
}

}  // namespace
}  // namespace subband::cuda

namespace subband::bands {

void launch_gather(const GatherJob* jobs, uint32_t job_count, const cuda::LaunchContext& launch_context) {
  cuda::launch_kernel(cuda::gather_kernel, {job_count, cuda::kGatherThreadsPerBlock}, launch_context, jobs);
}

void preload_gather_kernel() { cuda::preload_kernels(cuda::gather_kernel); }

}  // namespace subband::bands
