// The general CUDA kernels of store.h and load.h. Common jobs bypass them, because the DWT kernels fuse this stage with
// the highest resolution level.
#include <cstdint>
#include <span>

#include "pixels/load.h"
#include "pixels/store.h"
#include "pixels/write_samples.cuh"
#include "simd/cuda.cuh"

namespace subband::cuda {
namespace {

constexpr uint32_t kThreadsPerBlock = 128;

template <class View>
__device__ __forceinline__ auto* get_sample_address(const View& view, Box box, uint32_t x, uint32_t y) {
  return add_offset(view.origin, ((y - box.y.begin) * view.row_stride) + ((x - box.x.begin) * view.pixel_stride));
}

// Each thread processes one column of `rows`.
template <class Int>
__device__ __forceinline__ void store_column(const pixels::OutputDescriptor& descriptor, const PlaneView* planes,
                                             uint32_t x, Range rows) {
  const OutputJob& job = descriptor.job;
  uint32_t columns[kMaxJobChannels] = {};
  uint32_t float_channel_mask = 0;
  SUBBAND_UNROLL
  for (int c = 0; c < kMaxJobChannels; ++c) {
    if (c >= job.channel_count) break;
    const Range range = planes[job.channels[c].plane].box.x;
    columns[c] = min(max(x / job.channels[c].subsampling_x, range.begin), range.end - 1);
    float_channel_mask |= descriptor.coefficient_types[c] == CoefficientType::float32 ? 1U << c : 0;
  }
  for (uint32_t y = rows.begin; y < rows.end; ++y) {
    PixelVector<Int, kMaxJobChannels> pixel{};
    SUBBAND_UNROLL
    for (int c = 0; c < kMaxJobChannels; ++c) {
      if (c >= job.channel_count) break;
      const Channel& channel = job.channels[c];
      const PlaneView& plane = planes[channel.plane];
      const uint32_t row = channel.subsampling_y == 1 ? y : y / channel.subsampling_y;
      const std::byte* const source =
          plane.get_address(columns[c], min(max(row, plane.box.y.begin), plane.box.y.end - 1));
      if (plane.coefficient_type == CoefficientType::float32) {
        pixel.float_samples[c] = *reinterpret_cast<const float*>(source) * channel.scale;
      } else if (plane.coefficient_type == CoefficientType::int32) {
        pixel.samples[c] = *reinterpret_cast<const int32_t*>(source);
      } else {
        pixel.samples[c] = *reinterpret_cast<const Int*>(source);
      }
    }
    pixel.apply_inverse_transforms(job, float_channel_mask);
    if (!descriptor.is_passthrough) pixel.map_to_output(descriptor);
    SUBBAND_UNROLL
    for (int c = 0; c < kMaxJobChannels; ++c) {
      if (c >= descriptor.view_count) break;
      const pixels::ChannelView& view = descriptor.channel_views[c];
      write_sample(descriptor.has_conversion ? convert_sample(pixel.samples[c], view.conversion) : pixel.samples[c],
                   get_sample_address(view, job.box, x, y), view.sample_bytes);
    }
  }
}

template <class Int>
__device__ __forceinline__ bool load_column(const pixels::InputDescriptor& descriptor, const PlaneView* planes,
                                            uint32_t x, Range rows) {
  const InputJob& job = descriptor.job;
  const bool is_float_plane = descriptor.coefficient_types[0] == CoefficientType::float32;
  Int out_of_range_bits = 0;
  for (uint32_t y = rows.begin; y < rows.end; ++y) {
    PixelVector<Int, kMaxJobChannels> pixel{};
    SUBBAND_UNROLL
    for (int c = 0; c < kMaxJobChannels; ++c) {
      if (c >= job.channel_count) break;
      const pixels::InputChannelView& view = descriptor.channel_views[c];
      pixel.samples[c] = static_cast<Int>(
          read_sample(get_sample_address(view, job.box, x, y), view.sample_bytes, job.channels[c].is_signed));
    }
    out_of_range_bits |= pixel.apply_forward_transforms(job.channels, job.transform, is_float_plane);
    SUBBAND_UNROLL
    for (int c = 0; c < kMaxJobChannels; ++c) {
      if (c >= job.channel_count) break;
      const PlaneView& plane = planes[job.channels[c].plane];
      if (is_float_plane) {
        *reinterpret_cast<float*>(plane.get_address(x, y)) = pixel.float_samples[c] * job.channels[c].scale;
      } else {
        write_sample(pixel.samples[c], plane.get_address(x, y), size_of(plane.coefficient_type));
      }
    }
  }
  return out_of_range_bits == 0;
}

// Each warp processes kWarpColumns by kWarpRows pixels with one column per thread, so accesses to a row coalesce.
// Calls `process(job_index, x, rows)` with the calling thread's column, if it has one.
template <class Descriptor, class Process>
__device__ __forceinline__ void process_column(const pixels::WarpTask* tasks, uint32_t task_count,
                                               const Descriptor* descriptors, const Process& process) {
  if (get_global_thread_index() / kWarpSize >= task_count) return;
  const pixels::WarpTask task = tasks[get_global_thread_index() / kWarpSize];
  const Box box = descriptors[task.job_index].job.box;
  const uint32_t warps_per_row = ceil_div(box.x.size(), pixels::kWarpColumns);
  const uint32_t column = (task.warp_index % warps_per_row * pixels::kWarpColumns) + get_lane_index();
  if (column >= box.x.size()) return;
  const uint32_t top = box.y.begin + (task.warp_index / warps_per_row * pixels::kWarpRows);
  process(task.job_index, box.x.begin + column, Range{top, top + min(box.y.end - top, pixels::kWarpRows)});
}

__global__ void __launch_bounds__(kThreadsPerBlock)
    store_kernel(const pixels::WarpTask* tasks, uint32_t task_count,
                 const pixels::OutputDescriptor* __restrict__ descriptors, const PlaneView* __restrict__ planes) {
  process_column(tasks, task_count, descriptors, [&](uint32_t job_index, uint32_t x, Range rows) {
    const pixels::OutputDescriptor& descriptor = descriptors[job_index];
    descriptor.needs_int64 ? store_column<int64_t>(descriptor, planes, x, rows)
                           : store_column<int32_t>(descriptor, planes, x, rows);
  });
}

__global__ void __launch_bounds__(kThreadsPerBlock)
    load_kernel(const pixels::WarpTask* tasks, uint32_t task_count,
                const pixels::InputDescriptor* __restrict__ descriptors, const PlaneView* __restrict__ planes,
                uint8_t* out_of_range) {
  process_column(tasks, task_count, descriptors, [&](uint32_t job_index, uint32_t x, Range rows) {
    const pixels::InputDescriptor& descriptor = descriptors[job_index];
    const bool is_in_range = descriptor.needs_int64 ? load_column<int64_t>(descriptor, planes, x, rows)
                                                    : load_column<int32_t>(descriptor, planes, x, rows);
    if (!is_in_range) out_of_range[job_index] = 1;
  });
}

template <class Kernel, class... Arguments>
void launch_warp_tasks(Kernel kernel, std::span<const pixels::WarpTask> tasks, const LaunchContext& launch_context,
                       const Arguments&... arguments) {
  const auto task_count = static_cast<uint32_t>(tasks.size());
  launch_kernel(kernel, {ceil_div(task_count, kThreadsPerBlock / kWarpSize), kThreadsPerBlock}, launch_context,
                tasks.data(), task_count, arguments...);
}

}  // namespace
}  // namespace subband::cuda

namespace subband::pixels {

void launch_store(std::span<const WarpTask> tasks, const OutputDescriptor* descriptors, const PlaneView* planes,
                  const cuda::LaunchContext& launch_context) {
  cuda::launch_warp_tasks(cuda::store_kernel, tasks, launch_context, descriptors, planes);
}

void launch_load(std::span<const WarpTask> tasks, const InputDescriptor* descriptors, const PlaneView* planes,
                 uint8_t* out_of_range, const cuda::LaunchContext& launch_context) {
  cuda::launch_warp_tasks(cuda::load_kernel, tasks, launch_context, descriptors, planes, out_of_range);
}

void preload_pixel_io_kernels() { cuda::preload_kernels(cuda::store_kernel, cuda::load_kernel); }

}  // namespace subband::pixels
