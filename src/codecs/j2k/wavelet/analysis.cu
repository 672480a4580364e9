// The forward DWT (analysis, T.800 F.4) in CUDA. Each lane moves down a strip of four columns: it lifts vertically in
// registers, and then horizontally with warp shuffles.
#include <cstdint>
#include <type_traits>

#include "codecs/j2k/block_rows.cuh"
#include "codecs/j2k/wavelet/lifting-inl.h"
#include "codecs/j2k/wavelet/strips.cuh"
#include "pixels/color_transform-inl.h"

namespace subband::cuda {
namespace {

using pixels::WarpTask;
using wavelet::DeviceJobs;

// Reads the input of a level from a plane. `columns` and `y` are relative to the top left of the job's resolution.
template <class Work>
struct PlaneSource {
  const std::byte* data;
  size_t stride;

  __device__ __forceinline__ void read_row(const uint32_t (&columns)[4], uint32_t y, Work (&row)[1][4]) const {
    SUBBAND_UNROLL
    for (int i = 0; i < 4; ++i) row[0][i] = __ldg(reinterpret_cast<const Work*>(data + (y * stride)) + columns[i]);
  }
};

// Reads the input of the first level from the caller's pixels: one channel, or the three of an MCT.
template <class Work, class Sample, int kChannels>
class PixelSource {
 public:
  __device__ __forceinline__ PixelSource(const pixels::InputDescriptor& descriptor, uint32_t first_channel)
      : row_stride_(descriptor.channel_views[0].row_stride),
        pixel_stride_(static_cast<uint32_t>(descriptor.channel_views[0].pixel_stride)),
        bits_(descriptor.job.channels[0].bits),
        is_signed_(descriptor.job.channels[0].is_signed) {
    SUBBAND_UNROLL
    for (int c = 0; c < kChannels; ++c) origins_[c] = descriptor.channel_views[first_channel + c].origin;
  }

  __device__ __forceinline__ void read_row(const uint32_t (&columns)[4], uint32_t y, Work (&row)[kChannels][4]) {
    Sample samples[4][kChannels];
    SUBBAND_UNROLL
    for (int c = 0; c < kChannels; ++c) {
      const std::byte* const start = origins_[c] + (y * row_stride_);
      SUBBAND_UNROLL
      for (int i = 0; i < 4; ++i)
        samples[i][c] = __ldg(reinterpret_cast<const Sample*>(start + (size_t{columns[i]} * pixel_stride_)));
    }
    // A constant depth of 8 lets the compiler remove the range check for uint8 samples.
    sizeof(Sample) == 1 && bits_ == 8 ? transform_pixels(samples, 8, row) : transform_pixels(samples, bits_, row);
  }

  [[nodiscard]] __device__ __forceinline__ bool is_out_of_range() const { return out_of_range_bits_ != 0; }

 private:
  __device__ __forceinline__ void transform_pixels(const Sample (&samples)[4][kChannels], uint8_t bits,
                                                   Work (&row)[kChannels][4]) {
    constexpr bool kIrreversible = Lifting<Work>::kIrreversible;
    InputChannel channels[kChannels] = {};
    SUBBAND_UNROLL
    for (InputChannel& channel : channels) {
      channel.bits = bits;
      channel.is_signed = sizeof(Sample) == 2 && is_signed_;
    }
    SUBBAND_UNROLL
    for (int i = 0; i < 4; ++i) {
      PixelVector<int32_t, kChannels> pixel;
      SUBBAND_UNROLL
      for (int c = 0; c < kChannels; ++c)
        pixel.samples[c] = channels[c].is_signed ? static_cast<int16_t>(samples[i][c]) : samples[i][c];
      out_of_range_bits_ |= pixel.apply_forward_transforms(
          channels, kIrreversible ? ComponentTransform::irreversible : ComponentTransform::reversible, kIrreversible);
      SUBBAND_UNROLL
      for (int c = 0; c < kChannels; ++c) {
        if constexpr (kIrreversible) {
          row[c][i] = pixel.float_samples[c];
        } else {
          row[c][i] = pixel.samples[c];
        }
      }
    }
  }

  const std::byte* origins_[kChannels];
  int64_t row_stride_;
  uint32_t pixel_stride_;
  uint8_t bits_;
  bool is_signed_;
  int32_t out_of_range_bits_ = 0;
};

// The two columns of a low-pass or high-pass subband that a lane writes.
class BandColumns {
 public:
  __device__ __forceinline__ BandColumns(int64_t x, Range band)
      : x_(static_cast<uint32_t>(x)),
        is_inside_{band.contains(x_), band.contains(x_ + 1)},
        // Rows are aligned and padded, so an aligned pair that starts inside the subband can be written whole.
        is_aligned_pair_(is_inside_[0] && (x_ - band.begin) % 2 == 0) {}

  template <class Work>
  __device__ __forceinline__ void write_pair(SamplePair<Work> samples, float scale, SubbandView band,
                                             uint32_t y) const {
    band.sample_bytes == 2 ? write_pair_as<int16_t>(samples, scale, band, y)
                           : write_pair_as<Work>(samples, scale, band, y);
  }

 private:
  template <class Stored, class Work>
  __device__ __forceinline__ void write_pair_as(SamplePair<Work> samples, float scale, SubbandView band,
                                                uint32_t y) const {
    const auto quantize_sample = [&](int i) {
      return static_cast<Stored>(quantize<sizeof(Stored) == 2>(samples.samples[i], scale));
    };
    const ColumnPair<Stored> pair{quantize_sample(0), quantize_sample(1)};
    Stored* const destination = band.get_address<Stored>(x_, y);
    if (is_aligned_pair_) {
      *reinterpret_cast<ColumnPair<Stored>*>(destination) = pair;
    } else {
      if (is_inside_[0]) destination[0] = pair.even;
      if (is_inside_[1]) destination[1] = pair.odd;
    }
  }

  uint32_t x_;
  bool is_inside_[2];
  bool is_aligned_pair_;
};

template <class Work, int kChannels, class Source>
__device__ __forceinline__ void analyze_strip(Box extent, const SubbandTable<kChannels>& subbands, uint32_t warp_index,
                                              uint32_t max_pairs, Source& source) {
  constexpr int kFilterRadius = Lifting<Work>::kFilterRadius;
  const wavelet::StripPartition strips(extent, wavelet::get_halo_lane_count(Lifting<Work>::kWorkingType, true),
                                       max_pairs);
  const wavelet::Strip strip = strips.get_strip(warp_index, get_lane_index());
  // Pair m yields high-pass sample m - 1 and low-pass sample m, so the low-pass output is delayed by one more pair.
  uint32_t columns[4];
  SUBBAND_UNROLL
  for (int i = 0; i < 4; ++i)
    columns[i] =
        static_cast<uint32_t>(mirror_position((2 * (strip.x + kFilterRadius)) + 1 + i, extent.x) - extent.x.begin);
  const BandColumns low_columns(strip.x, get_subband_extent(extent.x, false));
  const BandColumns high_columns(strip.x, get_subband_extent(extent.x, true));

  Lifting<Work> vertical[kChannels][4] = {};
  for (int pair_offset = -2 * kFilterRadius; pair_offset <= strips.get_strip_pairs(); ++pair_offset) {
    const int64_t position = 2 * (int64_t{strip.y} + pair_offset + kFilterRadius);
    Work rows[2][kChannels][4];
    SUBBAND_UNROLL
    for (int odd = 0; odd < 2; ++odd)
      source.read_row(columns, static_cast<uint32_t>(mirror_position(position - odd, extent.y) - extent.y.begin),
                      rows[odd]);
    SUBBAND_UNROLL
    for (int i = 0; i < 4 * kChannels; ++i) {
      vertical[i / 4][i % 4].template analyze<RegisterDelay>(rows[1][i / 4][i % 4], rows[0][i / 4][i % 4],
                                                             is_single_odd_sample(extent.y));
    }
    if (pair_offset < 0) continue;
    SUBBAND_UNROLL
    for (int high = 0; high < 2; ++high) {
      const uint32_t y = strip.y + pair_offset - high;
      const bool should_write = y - strip.y < strip.pair_count && get_subband_extent(extent.y, high != 0).contains(y);
      SUBBAND_UNROLL
      for (int c = 0; c < kChannels; ++c) {
        const Work(&row)[4] = rows[high][c];
        SamplePair<Work> highs(row[0], row[2]);
        SamplePair<Work> lows(row[1], row[3]);
        Lifting<SamplePair<Work>>{}.template analyze<LaneDelay>(highs, lows, is_single_odd_sample(extent.x));
        lows = slide_lanes_up(lows, lows);
        if (!should_write) continue;
        const int band = 2 * high;
        low_columns.write_pair(lows, subbands.scales[c][band], subbands.bands[c][band], y);
        high_columns.write_pair(highs, subbands.scales[c][band + 1], subbands.bands[c][band + 1], y);
      }
    }
  }
}

// Computes one decomposition level from a plane. Each warp takes one task, and keeps its SubbandTable in shared memory.
template <class Work>
__global__ void __launch_bounds__(kThreadsPerBlock)
    forward_dwt_kernel(const WarpTask* tasks, uint32_t task_count, DeviceJobs jobs, uint8_t* /*out_of_range*/) {
  __shared__ SubbandTable<1> bands_by_warp[kWarpsPerBlock];
  const uint32_t warp_index = get_global_warp_index();
  if (warp_index >= task_count) return;
  const WarpTask task = tasks[warp_index];
  const WaveletJob& job = jobs.wavelets[task.job_index];
  SubbandTable<1>& bands = bands_by_warp[warp_index % kWarpsPerBlock];
  bands.fill([&](uint32_t) -> const WaveletJob& { return job; }, jobs.planes);
  PlaneSource<Work> source{jobs.planes[job.output].data, jobs.planes[job.output].stride};
  analyze_strip<Work>(job.bounds, bands, task.warp_index, jobs.max_strip_pairs, source);
}

// Fuses pixel input, the DC level shift and the forward MCT with the first decomposition level, so that the
// full-resolution plane is never written to memory.
template <class Work, class Sample, int kChannels>
__global__ void __launch_bounds__(kThreadsPerBlock, 4)
    fused_forward_dwt_kernel(const WarpTask* tasks, uint32_t task_count, DeviceJobs jobs, uint8_t* out_of_range) {
  __shared__ SubbandTable<kChannels> bands_by_warp[kWarpsPerBlock];
  const uint32_t warp_index = get_global_warp_index();
  if (warp_index >= task_count) return;
  const WarpTask task = tasks[warp_index];
  const pixels::InputDescriptor& descriptor = jobs.input_descriptors[task.job_index / kMaxJobChannels];
  const uint32_t first_channel = task.job_index % kMaxJobChannels;
  const auto get_job = [&](uint32_t c) -> const WaveletJob& {
    return jobs.wavelets[descriptor.job.channels[first_channel + c].plane];
  };
  SubbandTable<kChannels>& bands = bands_by_warp[warp_index % kWarpsPerBlock];
  bands.fill(get_job, jobs.planes);
  PixelSource<Work, Sample, kChannels> source(descriptor, first_channel);
  analyze_strip<Work>(get_job(0).bounds, bands, task.warp_index, jobs.max_strip_pairs, source);
  if (source.is_out_of_range()) out_of_range[task.job_index / kMaxJobChannels] = 1;
}

using Kernel = void (*)(const WarpTask*, uint32_t, DeviceJobs, uint8_t*);

const Kernel kLevelKernels[wavelet::kVariantCount / 2] = {forward_dwt_kernel<int32_t>, forward_dwt_kernel<float>,
                                                          forward_dwt_kernel<int64_t>};

const Kernel kFusedKernels[wavelet::kFusedVariantCount] = {
    fused_forward_dwt_kernel<int32_t, uint8_t, 1>,  fused_forward_dwt_kernel<int32_t, uint8_t, 3>,
    fused_forward_dwt_kernel<int32_t, uint16_t, 1>, fused_forward_dwt_kernel<int32_t, uint16_t, 3>,
    fused_forward_dwt_kernel<float, uint8_t, 1>,    fused_forward_dwt_kernel<float, uint8_t, 3>,
    fused_forward_dwt_kernel<float, uint16_t, 1>,   fused_forward_dwt_kernel<float, uint16_t, 3>};

}  // namespace
}  // namespace subband::cuda

namespace subband::wavelet {

void launch_forward_dwt(uint32_t variant, std::span<const pixels::WarpTask> tasks, const DeviceJobs& jobs,
                        const cuda::LaunchContext& launch_context) {
  cuda::launch_warp_tasks(cuda::kLevelKernels[variant / 2], tasks, launch_context, jobs, nullptr);
}

void launch_fused_forward_dwt(uint32_t fused_variant, std::span<const pixels::WarpTask> tasks, const DeviceJobs& jobs,
                              uint8_t* out_of_range, const cuda::LaunchContext& launch_context) {
  cuda::launch_warp_tasks(cuda::kFusedKernels[fused_variant], tasks, launch_context, jobs, out_of_range);
}

void preload_forward_dwt_kernels() {
  for (const cuda::Kernel kernel : cuda::kLevelKernels) cuda::preload_kernels(kernel);
  for (const cuda::Kernel kernel : cuda::kFusedKernels) cuda::preload_kernels(kernel);
}

}  // namespace subband::wavelet
