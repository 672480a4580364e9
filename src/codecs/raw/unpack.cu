// The CUDA kernel of unpack.h.
#include <cstdint>
#include <span>

#include "codecs/raw/unpack-inl.h"
#include "codecs/raw/unpack.h"
#include "pixels/write_samples.cuh"
#include "simd/cuda.cuh"

namespace subband::cuda {
namespace {

constexpr uint32_t kWarpsPerBlock = 4;

// `column` and `rows` are relative to the job's box.
template <class Int>
__device__ __forceinline__ void unpack_column(const raw::UnpackJob& job, uint32_t column, Range rows) {
  const pixels::OutputDescriptor& output = job.output;
  const raw::SampleCoding coding = job.coding;
  const uint64_t column_bits = uint64_t{column} * job.pixel_bits;
  for (uint32_t row = rows.begin; row < rows.end; ++row) {
    PixelVector<Int, kMaxJobChannels> pixel{};
    SUBBAND_UNROLL
    for (int c = 0; c < kMaxJobChannels; ++c) {
      if (c >= output.view_count) break;
      const raw::ChannelSource& source = job.sources[c];
      const uint64_t position = source.offset_bits + (row * source.row_stride_bits) + column_bits;
      pixel.samples[c] = static_cast<Int>(unpack_sample(source.data, position, coding));
    }
    if (!output.is_passthrough) pixel.map_to_output(output);
    SUBBAND_UNROLL
    for (int c = 0; c < kMaxJobChannels; ++c) {
      if (c >= output.view_count) break;
      const pixels::ChannelView& view = output.channel_views[c];
      write_sample(convert_sample(pixel.samples[c], view.conversion),
                   add_offset(view.origin, (row * view.row_stride) + (column * view.pixel_stride)), view.sample_bytes);
    }
  }
}

// Each warp decodes kWarpColumns by kWarpRows pixels with one column per thread, so accesses to a row coalesce. Loads
// are bytewise, which serves every width and alignment, since the H2D copy of the same bytes limits the throughput.
__global__ void __launch_bounds__(kWarpsPerBlock* kWarpSize)
    unpack_kernel(const pixels::WarpTask* tasks, uint32_t task_count, const raw::UnpackJob* __restrict__ jobs) {
  const uint32_t task_index = (blockIdx.x * kWarpsPerBlock) + (threadIdx.x / kWarpSize);
  if (task_index >= task_count) return;
  const pixels::WarpTask task = tasks[task_index];
  const raw::UnpackJob& job = jobs[task.job_index];
  const Box box = job.output.job.box;
  const uint32_t warps_per_row = ceil_div(box.x.size(), pixels::kWarpColumns);
  const uint32_t column = (task.warp_index % warps_per_row * pixels::kWarpColumns) + get_lane_index();
  if (column >= box.x.size()) return;
  const uint32_t top = task.warp_index / warps_per_row * pixels::kWarpRows;
  const Range rows{top, min(box.y.size(), top + pixels::kWarpRows)};
  job.output.needs_int64 ? unpack_column<int64_t>(job, column, rows) : unpack_column<int32_t>(job, column, rows);
}

}  // namespace
}  // namespace subband::cuda

namespace subband::raw {

void launch_unpack(std::span<const pixels::WarpTask> tasks, const UnpackJob* jobs,
                   const cuda::LaunchContext& launch_context) {
  const auto task_count = static_cast<uint32_t>(tasks.size());
  cuda::launch_kernel(cuda::unpack_kernel,
                      {ceil_div(task_count, cuda::kWarpsPerBlock), cuda::kWarpsPerBlock * cuda::kWarpSize},
                      launch_context, tasks.data(), task_count, jobs);
}

void preload_kernels() { cuda::preload_kernels(cuda::unpack_kernel); }

}  // namespace subband::raw
