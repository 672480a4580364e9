// The inverse DWT (synthesis, T.800 F.3) in CUDA. Each lane moves down a strip of four columns: it lifts horizontally
// with warp shuffles, and then vertically in registers.
#include <cstdint>
#include <type_traits>

#include "codecs/j2k/wavelet/lifting-inl.h"
#include "codecs/j2k/wavelet/pixel_output.cuh"
#include "codecs/j2k/wavelet/strips.cuh"

namespace subband::cuda {
namespace {

using pixels::WarpTask;
using wavelet::DeviceJobs;

// Reconstructs one lane's four columns of kChannels planes that have the same geometry.
template <class Work, class Detail, int kChannels>
class StripSynthesis {
  static constexpr int kFilterRadius = Lifting<Work>::kFilterRadius;

 public:
  using Rows = Work[kChannels][2][kColumns];

  __device__ __forceinline__ StripSynthesis(Box window, Box extent, uint32_t warp_index, uint32_t max_pairs)
      : extent_y_(extent.y), is_single_column_(extent.x.size() == 1) {
    const wavelet::StripPartition strips(window, wavelet::get_halo_lane_count(Lifting<Work>::kWorkingType, false),
                                         max_pairs);
    const wavelet::Strip strip = strips.get_strip(warp_index, get_lane_index());
    x_ = static_cast<uint32_t>(2 * strip.x);
    top_pair_ = strip.y;
    output_pairs_ = strip.pair_count;
    strip_pairs_ = strips.get_strip_pairs();
    SUBBAND_UNROLL
    for (int high = 0; high < 2; ++high) {
      valid_y_[high] = get_subband_support(window.y, extent.y, high != 0, kFilterRadius);
      const Range valid_x = get_subband_support(window.x, extent.x, high != 0, kFilterRadius);
      SUBBAND_UNROLL
      for (int i = 0; i < 2; ++i)
        columns_[high][i] = get_subband_sample_index(strip.x + kFilterRadius + i, high != 0, extent.x, valid_x);
    }
  }

  [[nodiscard]] __device__ __forceinline__ uint32_t get_x() const { return x_; }

  // Calls `emit(rows, y)` for each pair of output rows. `emit` must skip rows and columns outside the window.
  template <class Emit>
  __device__ __forceinline__ void synthesize_rows(const SubbandTable<kChannels>& subbands, Emit emit) {
    Lifting<Work> vertical[kChannels][kColumns] = {};
    for (int pair_offset = -2 * kFilterRadius; pair_offset < strip_pairs_; ++pair_offset) {
      const int64_t pair = int64_t{top_pair_} + pair_offset + kFilterRadius;
      const uint32_t low_y = get_subband_sample_index(pair, false, extent_y_, valid_y_[0]);
      const uint32_t high_y = get_subband_sample_index(pair, true, extent_y_, valid_y_[1]);
      // All loads are issued before the first shuffle, so that their latencies overlap.
      SamplePair<Work> bands[kChannels][4];
      SUBBAND_UNROLL
      for (int c = 0; c < kChannels; ++c) {
        bands[c][0] = read_pair<Work>(subbands, c, 0, low_y);
        SUBBAND_UNROLL
        for (int band = 1; band < 4; ++band)
          bands[c][band] = read_pair<Detail>(subbands, c, band, band < 2 ? low_y : high_y);
      }
      Rows rows;
      SUBBAND_UNROLL
      for (int c = 0; c < kChannels; ++c) {
        lift_horizontally(bands[c][0], bands[c][1], rows[c][0]);
        lift_horizontally(bands[c][2], bands[c][3], rows[c][1]);
        SUBBAND_UNROLL
        for (int i = 0; i < kColumns; ++i) {
          vertical[c][i].template synthesize<RegisterDelay>(rows[c][0][i], rows[c][1][i], extent_y_.size() == 1);
        }
      }
      if (static_cast<uint32_t>(pair_offset) < output_pairs_) emit(rows, 2 * (top_pair_ + pair_offset));
    }
  }

 private:
  template <class Stored>
  __device__ __forceinline__ SamplePair<Work> read_pair(const SubbandTable<kChannels>& subbands, int channel,
                                                        int orientation, uint32_t y) const {
    const SubbandView band = subbands.bands[channel][orientation];
    const auto read_sample = [&](int i) {
      return dequantize<Work>(__ldg(band.get_address<const Stored>(columns_[orientation % 2][i], y)),
                              subbands.scales[channel][orientation]);
    };
    return {read_sample(0), read_sample(1)};
  }

  __device__ __forceinline__ void lift_horizontally(SamplePair<Work> even, SamplePair<Work> odd,
                                                    Work (&row)[kColumns]) const {
    Lifting<SamplePair<Work>>{}.template synthesize<LaneDelay>(even, odd, is_single_column_);
    SUBBAND_UNROLL
    for (int i = 0; i < kColumns; ++i) row[i] = (i % 2 == 0 ? even : odd).samples[i / 2];
  }

  uint32_t columns_[2][2];
  Range valid_y_[2];
  Range extent_y_;
  uint32_t x_;
  uint32_t top_pair_;
  uint32_t output_pairs_;
  int strip_pairs_;
  bool is_single_column_;
};

// Reconstructs one resolution level into a plane. Each warp takes one task, and keeps its SubbandTable in shared
// memory.
template <class Work, class Detail>
__global__ void __launch_bounds__(kThreadsPerBlock)
    inverse_dwt_kernel(const WarpTask* tasks, uint32_t task_count, DeviceJobs jobs) {
  __shared__ SubbandTable<1> bands_by_warp[kWarpsPerBlock];
  const uint32_t warp_index = get_global_warp_index();
  if (warp_index >= task_count) return;
  const WarpTask task = tasks[warp_index];
  const WaveletJob& job = jobs.wavelets[task.job_index];
  SubbandTable<1>& bands = bands_by_warp[warp_index % kWarpsPerBlock];
  bands.fill([&](uint32_t) -> const WaveletJob& { return job; }, jobs.planes);
  const PlaneView output = jobs.planes[job.output];

  StripSynthesis<Work, Detail, 1> strip(output.box, job.bounds, task.warp_index, jobs.max_strip_pairs);
  // Rows are aligned and padded, so the last group of four columns can be written whole.
  const bool is_aligned = output.box.x.begin % 2 == 0;
  Work* const columns = reinterpret_cast<Work*>(output.data) + (int64_t{strip.get_x()} - output.box.x.begin);
  strip.synthesize_rows(bands, [&](const Work(&rows)[1][2][kColumns], uint32_t y) {
    SUBBAND_UNROLL
    for (uint32_t odd = 0; odd < 2; ++odd) {
      if (!output.box.y.contains(y + odd)) continue;
      const Work(&row)[kColumns] = rows[0][odd];
      Work* const destination = columns + ((y + odd - output.box.y.begin) * (output.stride / sizeof(Work)));
      if (is_aligned) {
        *reinterpret_cast<FourColumns<Work>*>(destination) = {row[0], row[1], row[2], row[3]};
        continue;
      }
      SUBBAND_UNROLL
      for (uint32_t i = 0; i < kColumns; ++i) {
        if (output.box.x.contains(strip.get_x() + i)) destination[i] = row[i];
      }
    }
  });
}

// Fuses the last resolution level with the inverse MCT, normalization and pixel output, so that the full-resolution
// plane is never written to memory. Each warp copies its descriptor to shared memory.
template <class Work, class Detail, int kChannels>
__global__ void __launch_bounds__(kThreadsPerBlock, 4)
    fused_inverse_dwt_kernel(const WarpTask* tasks, uint32_t task_count, DeviceJobs jobs) {
  __shared__ SubbandTable<kChannels> bands_by_warp[kWarpsPerBlock];
  __shared__ uint64_t descriptors_by_warp[kWarpsPerBlock][sizeof(pixels::OutputDescriptor) / 8];
  const uint32_t warp_index = get_global_warp_index();
  if (warp_index >= task_count) return;
  const WarpTask task = tasks[warp_index];
  SubbandTable<kChannels>& bands = bands_by_warp[warp_index % kWarpsPerBlock];
  uint64_t* const words = descriptors_by_warp[warp_index % kWarpsPerBlock];
  for (uint32_t i = get_lane_index(); i < sizeof(pixels::OutputDescriptor) / 8; i += kWarpSize) {
    words[i] = reinterpret_cast<const uint64_t*>(&jobs.output_descriptors[task.job_index])[i];
  }
  __syncwarp();
  const auto& descriptor = *reinterpret_cast<const pixels::OutputDescriptor*>(words);
  const auto get_job = [&](uint32_t c) -> const WaveletJob& { return jobs.wavelets[descriptor.job.channels[c].plane]; };
  bands.fill(get_job, jobs.planes);
  const Box extent = get_job(0).bounds;

  StripSynthesis<Work, Detail, kChannels> strip(descriptor.job.box, extent, task.warp_index, jobs.max_strip_pairs);
  strip.synthesize_rows(bands, [&](const Work(&rows)[kChannels][2][kColumns], uint32_t y) {
    SUBBAND_UNROLL
    for (uint32_t odd = 0; odd < 2; ++odd) {
      if (!descriptor.job.box.y.contains(y + odd)) continue;
      PixelVector<int32_t, kChannels> pixels[kColumns] = {};
      convert_to_pixels<Work>([&](int c, int i) { return rows[c][odd][i]; }, descriptor.job, pixels);
      if (descriptor.has_conversion) normalize_pixels(pixels, descriptor);
      write_pixels(pixels, descriptor, strip.get_x(), y + odd);
    }
  });
}

using Kernel = void (*)(const WarpTask*, uint32_t, DeviceJobs);

const Kernel kLevelKernels[wavelet::kVariantCount] = {
    inverse_dwt_kernel<int32_t, int16_t>, inverse_dwt_kernel<int32_t, int32_t>, inverse_dwt_kernel<float, int16_t>,
    inverse_dwt_kernel<float, float>,     inverse_dwt_kernel<int64_t, int16_t>, inverse_dwt_kernel<int64_t, int64_t>};

const Kernel kFusedKernels[wavelet::kFusedVariantCount] = {
    fused_inverse_dwt_kernel<int32_t, int16_t, 1>, fused_inverse_dwt_kernel<int32_t, int16_t, 3>,
    fused_inverse_dwt_kernel<int32_t, int32_t, 1>, fused_inverse_dwt_kernel<int32_t, int32_t, 3>,
    fused_inverse_dwt_kernel<float, int16_t, 1>,   fused_inverse_dwt_kernel<float, int16_t, 3>,
    fused_inverse_dwt_kernel<float, float, 1>,     fused_inverse_dwt_kernel<float, float, 3>};

}  // namespace
}  // namespace subband::cuda

namespace subband::wavelet {

void launch_inverse_dwt(uint32_t variant, std::span<const pixels::WarpTask> tasks, const DeviceJobs& jobs,
                        const cuda::LaunchContext& launch_context) {
  cuda::launch_warp_tasks(cuda::kLevelKernels[variant], tasks, launch_context, jobs);
}

void launch_fused_inverse_dwt(uint32_t fused_variant, std::span<const pixels::WarpTask> tasks, const DeviceJobs& jobs,
                              const cuda::LaunchContext& launch_context) {
  cuda::launch_warp_tasks(cuda::kFusedKernels[fused_variant], tasks, launch_context, jobs);
}

void preload_inverse_dwt_kernels() {
  for (const cuda::Kernel kernel : cuda::kLevelKernels) cuda::preload_kernels(kernel);
  for (const cuda::Kernel kernel : cuda::kFusedKernels) cuda::preload_kernels(kernel);
}

}  // namespace subband::wavelet
