// The CUDA kernels of process.h. A batch takes two launches: one for the first pass of all jobs that have two, and one
// for the last pass with everything after it. A thread has a pixel, and a warp has consecutive pixels of a row.
#include <type_traits>

#include "pixels/process-inl.h"
#include "pixels/process.h"
#include "pixels/write_samples.cuh"

namespace subband::cuda {
namespace {

using pixels::ProcessJob;

constexpr uint32_t kProcessThreadCount = 128;
static_assert(pixels::kProcessBlockWidth == kWarpSize);

// In these templates, Value is int32_t for fixed-point arithmetic and otherwise float.
template <class Value>
using IntermediateSample = std::conditional_t<std::is_same_v<Value, float>, float, uint8_t>;

// kCount consecutive channels of a pixel. RGB pixels are filtered whole, so that their channels share the taps and
// weights, and other pixels channel by channel.
template <class Value, uint32_t kCount>
struct ChannelValues {
  Value values[kCount];
};

// Returns the source's sample with this index, which is one of `channel`.
template <class Value, uint32_t kCount>
__device__ __forceinline__ Value read_source_value(const ProcessJob& job, size_t index, uint32_t channel) {
  if constexpr (std::is_same_v<Value, float>) {
    return map_value(load_as_float(job.source, index, job.source_type), job.value_map);
  } else {
    const uint8_t* const sample = reinterpret_cast<const uint8_t*>(job.source) + index;
    const uint32_t alpha_offset = kCount == 1 && job.premultiplies_alpha ? job.channel_count - 1 - channel : 0;
    return alpha_offset != 0 ? premultiply_alpha<int32_t>(*sample, sample[alpha_offset]) : *sample;
  }
}

// Returns the samples from `channel` on of a pass over the source or over the intermediate image.
template <class Value, uint32_t kCount, bool kReadsSource>
__device__ __forceinline__ ChannelValues<Value, kCount> filter_samples(const ProcessJob& job, bool is_vertical,
                                                                       uint32_t x, uint32_t y, uint32_t channel) {
  const pixels::AxisFilter& filter = is_vertical ? job.vertical : job.horizontal;
  const Range taps = filter.get_taps(is_vertical ? y : x);
  const int32_t* const weights = filter.get_weights(is_vertical ? y : x);
  const size_t row_stride = size_t{kReadsSource ? job.source_width : job.get_intermediate_width()} * job.channel_count;
  const size_t tap_stride = is_vertical ? row_stride : job.channel_count;
  size_t index = (is_vertical ? size_t{x} * job.channel_count : y * row_stride) + (taps.begin * tap_stride) + channel;
  ChannelValues<Value, kCount> sums{};
  for (uint32_t tap = 0; tap < taps.size(); ++tap, index += tap_stride) {
    SUBBAND_UNROLL
    for (uint32_t i = 0; i < kCount; ++i) {
      const Value value = kReadsSource
                              ? read_source_value<Value, kCount>(job, index + i, channel + i)
                              : reinterpret_cast<const IntermediateSample<Value>*>(job.intermediate)[index + i];
      Value& sum = sums.values[i];
      if constexpr (std::is_same_v<Value, float>) {
        sum = tap == 0 ? value * bits_to_float(weights[0]) : multiply_add(value, bits_to_float(weights[tap]), sum);
      } else {
        sum += value * get_fixed_point_weight(weights, tap);
      }
    }
  }
  if constexpr (!std::is_same_v<Value, float>) {
    SUBBAND_UNROLL
    for (Value& sum : sums.values) sum = fixed_point_to_uint8(sum + kFixedPointHalf);
  }
  return sums;
}

__device__ __forceinline__ size_t get_nearest_index(const ProcessJob& job, uint32_t x, uint32_t y) {
  return ((size_t{job.vertical.get_nearest(y)} * job.source_width) + job.horizontal.get_nearest(x)) * job.channel_count;
}

template <class Value, uint32_t kCount>
__device__ __forceinline__ ChannelValues<Value, kCount> compute_last_pass(const ProcessJob& job, uint32_t x, uint32_t y,
                                                                          uint32_t channel) {
  if (job.has_two_passes()) return filter_samples<Value, kCount, false>(job, !job.is_vertical_first, x, y, channel);
  if (!job.is_nearest && (job.horizontal.is_enabled() || job.vertical.is_enabled()))
    return filter_samples<Value, kCount, true>(job, job.vertical.is_enabled(), x, y, channel);
  const size_t index = get_nearest_index(job, x, y) + channel;
  ChannelValues<Value, kCount> samples;
  SUBBAND_UNROLL
  for (uint32_t i = 0; i < kCount; ++i)
    samples.values[i] = read_source_value<Value, kCount>(job, index + i, channel + i);
  return samples;
}

__device__ __forceinline__ void write_value(const ProcessJob& job, float value, uint32_t x, uint32_t y,
                                            uint32_t channel) {
  const int64_t sample = is_wide_type(job.result_type) ? encode_wide_value(value, job.result_type)
                                                       : encode_value(value, job.destination.conversions[channel]);
  write_sample(sample, job.destination.get_address(x, y, channel), job.destination.sample_bytes);
}

template <class Value, uint32_t kCount>
__device__ __forceinline__ void write_result_pixel(const ProcessJob& job, uint32_t x, uint32_t y) {
  Value alpha = 0;
  const bool has_alpha = kCount == 1 && job.premultiplies_alpha;
  if (has_alpha) alpha = compute_last_pass<Value, 1>(job, x, y, job.channel_count - 1).values[0];
  float colors[3] = {};
  ChannelValues<Value, kCount> last_pass;
  for (uint32_t channel = 0; channel < (kCount == 1 ? job.channel_count : kCount); ++channel) {
    if (channel % kCount == 0) last_pass = compute_last_pass<Value, kCount>(job, x, y, channel);
    Value filtered = last_pass.values[channel % kCount];
    if constexpr (std::is_same_v<Value, float>) {
      filtered = quantize_value(filtered, job, channel);
    } else if (has_alpha && channel + 1 < job.channel_count) {
      filtered = unpremultiply_alpha(filtered, alpha);
    }
    if (channel >= 3 || !job.srgb.is_enabled()) {
      write_value(job, to_float(filtered), x, y, channel);
    } else {
      // Shifting keeps the array in registers, which a variable index would not.
      colors[0] = colors[1];
      colors[1] = colors[2];
      colors[2] = apply_color_curve(static_cast<int32_t>(filtered), channel, job.srgb);
    }
  }
  if (!job.srgb.is_enabled()) return;
  int32_t samples[3];
  convert_to_srgb(colors, job.srgb, samples);
  SUBBAND_UNROLL
  for (uint32_t channel = 0; channel < 3; ++channel) write_value(job, to_float(samples[channel]), x, y, channel);
}

__device__ __forceinline__ void copy_nearest_pixel(const ProcessJob& job, uint32_t x, uint32_t y) {
  const std::byte* const pixel = job.source + (get_nearest_index(job, x, y) * job.source_sample_bytes);
  for (uint32_t channel = 0; channel < job.channel_count; ++channel) {
    std::byte* const destination = job.destination.get_address(x, y, channel);
    for (uint32_t i = 0; i < job.destination.sample_bytes; ++i)
      destination[i] = pixel[(channel * job.source_sample_bytes) + i];
  }
}

template <class Value, uint32_t kCount>
__device__ __forceinline__ void write_intermediate_pixel(const ProcessJob& job, uint32_t x, uint32_t y) {
  using Sample = IntermediateSample<Value>;
  Sample* const pixel = reinterpret_cast<Sample*>(job.intermediate) +
                        (((size_t{y} * job.get_intermediate_width()) + x) * job.channel_count);
  for (uint32_t channel = 0; channel < (kCount == 1 ? job.channel_count : kCount); channel += kCount) {
    const auto samples = filter_samples<Value, kCount, true>(job, job.is_vertical_first, x, y, channel);
    SUBBAND_UNROLL
    for (uint32_t i = 0; i < kCount; ++i) pixel[channel + i] = static_cast<Sample>(samples.values[i]);
  }
}

template <int kLaunch, class Value, uint32_t kCount>
__device__ __forceinline__ void write_pixel(const ProcessJob& job, uint32_t x, uint32_t y) {
  if constexpr (kLaunch == 0) {
    write_intermediate_pixel<Value, kCount>(job, x, y);
  } else {
    write_result_pixel<Value, kCount>(job, x, y);
  }
}

template <int kLaunch>
__global__ void __launch_bounds__(kProcessThreadCount)
    process_kernel(const ProcessJob* __restrict__ jobs, uint32_t job_count) {
  // Finds the last job that starts at or before this block, which skips the jobs that have no blocks.
  uint32_t job_index = 0;
  for (uint32_t end = job_count; end - job_index > 1;) {
    const uint32_t middle = job_index + ((end - job_index) / 2);
    (jobs[middle].first_blocks[kLaunch] <= blockIdx.x ? job_index : end) = middle;
  }
  const ProcessJob& job = jobs[job_index];
  const uint32_t width = kLaunch == 0 ? job.get_intermediate_width() : job.width;
  const uint32_t height = kLaunch == 0 ? job.get_intermediate_height() : job.height;
  const uint32_t block_index = blockIdx.x - job.first_blocks[kLaunch];
  const uint32_t blocks_per_row = ceil_div(width, pixels::kProcessBlockWidth);
  const uint32_t x = (block_index % blocks_per_row * pixels::kProcessBlockWidth) + get_lane_index();
  const uint32_t first_y = block_index / blocks_per_row * pixels::kProcessBlockHeight;
  if (x >= width) return;
  const uint32_t row_count =
      height - first_y < pixels::kProcessBlockHeight ? height - first_y : pixels::kProcessBlockHeight;
  const bool is_fixed_point = job.arithmetic == pixels::Arithmetic::fixed_point;
  const bool is_rgb = is_fixed_point && job.channel_count == 3 && !job.premultiplies_alpha;
  for (uint32_t row = threadIdx.x / kWarpSize; row < row_count; row += kProcessThreadCount / kWarpSize) {
    const uint32_t y = first_y + row;
    if (is_rgb) {
      write_pixel<kLaunch, int32_t, 3>(job, x, y);
    } else if (is_fixed_point) {
      write_pixel<kLaunch, int32_t, 1>(job, x, y);
    } else if (kLaunch == 1 && job.arithmetic == pixels::Arithmetic::copy) {
      copy_nearest_pixel(job, x, y);
    } else {
      write_pixel<kLaunch, float, 1>(job, x, y);
    }
  }
}

}  // namespace
}  // namespace subband::cuda

namespace subband::pixels {

void launch_process(const ProcessJob* jobs, uint32_t job_count, std::span<const uint32_t, 2> block_counts,
                    const cuda::LaunchContext& launch_context) {
  cuda::launch_kernel(cuda::process_kernel<0>, {block_counts[0], cuda::kProcessThreadCount}, launch_context, jobs,
                      job_count);
  cuda::launch_kernel(cuda::process_kernel<1>, {block_counts[1], cuda::kProcessThreadCount}, launch_context, jobs,
                      job_count);
}

void preload_process_kernels() { cuda::preload_kernels(cuda::process_kernel<0>, cuda::process_kernel<1>); }

}  // namespace subband::pixels
