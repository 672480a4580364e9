// The driver's interface to the CUDA kernels of the discrete wavelet transform (DWT).
#pragma once

#include <cstdint>
#include <span>

#include "base/geometry.h"
#include "codecs/j2k/plan/block_views.h"
#include "codecs/j2k/wavelet/geometry.h"
#include "pixels/load.h"
#include "pixels/store.h"
#include "simd/scalar.h"

namespace subband::wavelet {

// A variant is an index into a table of kernel instantiations. Jobs of one variant share a launch.
inline constexpr uint32_t kVariantCount = 6;
inline constexpr uint32_t kFusedVariantCount = 8;

constexpr uint32_t get_variant(CoefficientType working_type, CoefficientType detail_type) {
  return (2 * (static_cast<uint32_t>(working_type) - 1)) + (detail_type == CoefficientType::int16 ? 0 : 1);
}

// The fused inverse DWT requires 1 or 3 channels whose DWT jobs all have `variant`, and a 32-bit working type.
constexpr uint32_t get_fused_inverse_variant(uint32_t variant, uint32_t channel_count) {
  return (2 * variant) + (channel_count / 3);
}

// RGB with 32-bit subbands is too rare to justify compiling the two-level kernel for it.
constexpr bool has_two_level_kernel(uint32_t fused_variant) { return fused_variant % 4 != 3; }

// The forward kernels check the subbands' types at run time, so the variant depends on the input's `sample_bytes`
// instead.
constexpr uint32_t get_fused_forward_variant(CoefficientType working_type, uint32_t sample_bytes, bool has_mct) {
  return (working_type == CoefficientType::float32 ? 4 : 0) + (2 * (sample_bytes - 1)) + (has_mct ? 1 : 0);
}

// Returns how many preceding lanes of the same warp a lane depends on. Each lane has two pairs of columns.
SUBBAND_INLINE constexpr uint32_t get_halo_lane_count(CoefficientType working_type, bool is_forward) {
  return get_filter_radius(working_type) + (is_forward ? 1 : 0);
}

// The first column pair (`x`) and row pair (`y`) of a lane. A halo lane may start left of the window.
struct Strip {
  int64_t x;
  uint32_t y;
  // The number of row pairs that the lane writes, which is 0 for a halo lane.
  uint32_t pair_count;
};

// Divides a window into horizontal strips and assigns them consecutively to the lanes of warps, so that narrow windows
// also fill warps. Each strip and each warp starts with halo lanes, which write nothing. Tall strips recompute fewer
// halo rows, and short strips have lower latency.
class StripPartition {
 public:
  SUBBAND_INLINE StripPartition(Box window, uint32_t halo_lanes, uint32_t max_strip_pairs)
      : first_x_(window.x.begin / 2),
        rows_{window.y.begin / 2, ceil_div(window.y.end, 2U)},
        halo_lanes_(halo_lanes),
        lanes_per_strip_(halo_lanes + ceil_div(ceil_div(window.x.end, 2U) - first_x_, 2U)),
        strip_pairs_(min(max(ceil_div(rows_.size(), 4U), 4U), max_strip_pairs)) {}

  [[nodiscard]] uint32_t get_warp_count() const {
    const uint64_t lane_count = uint64_t{lanes_per_strip_} * ceil_div(rows_.size(), strip_pairs_);
    return static_cast<uint32_t>(ceil_div<uint64_t>(lane_count - halo_lanes_, 32 - halo_lanes_));
  }

  // Returns the number of row pairs over which every lane iterates.
  [[nodiscard]] SUBBAND_INLINE int get_strip_pairs() const { return static_cast<int>(min(strip_pairs_, rows_.size())); }

  [[nodiscard]] SUBBAND_INLINE Strip get_strip(uint32_t warp_index, uint32_t lane_index) const {
    const uint32_t linear_index = (warp_index * (32 - halo_lanes_)) + lane_index;
    const uint32_t column = linear_index % lanes_per_strip_;
    const uint32_t pairs_above = min(linear_index / lanes_per_strip_ * strip_pairs_, rows_.size());
    return {first_x_ + (2 * (int64_t{column} - halo_lanes_)), rows_.begin + pairs_above,
            min(lane_index, column) < halo_lanes_ ? 0 : min(strip_pairs_, rows_.size() - pairs_above)};
  }

 private:
  uint32_t first_x_;
  Range rows_;
  uint32_t halo_lanes_;
  uint32_t lanes_per_strip_;
  uint32_t strip_pairs_;
};

// Divides a whole resolution among the thread blocks of the two-level kernel. A lane has kLaneColumns columns, and a
// thread block has a strip of 32 lanes. Horizontally adjacent strips overlap by `2 * halo_lanes` lanes.
class TwoLevelPartition {
 public:
  static constexpr uint32_t kLaneColumns = 8;

  // Both levels must have even bounds. Narrower resolutions would leave most lanes idle.
  static constexpr bool supports(Box bounds) {
    return (bounds.x.begin | bounds.y.begin | bounds.y.end) % 4 == 0 && bounds.x.size() % kLaneColumns == 0 &&
           bounds.x.size() >= 16 * kLaneColumns && bounds.y.size() >= 16;
  }

  // `max_strip_pairs` must be even.
  SUBBAND_INLINE TwoLevelPartition(Box bounds, CoefficientType working_type, uint32_t max_strip_pairs)
      : lane_count(bounds.x.size() / kLaneColumns),
        halo_lanes(get_filter_radius(working_type)),
        strip_columns(ceil_div(lane_count - (2 * halo_lanes), 32 - (2 * halo_lanes))),
        strip_height(2 * max_strip_pairs),
        strip_rows(ceil_div(bounds.y.size(), strip_height)) {}

  [[nodiscard]] uint32_t get_strip_count() const { return strip_columns * strip_rows; }

  uint32_t lane_count;
  uint32_t halo_lanes;
  uint32_t strip_columns;
  uint32_t strip_height;
  uint32_t strip_rows;
};

constexpr uint32_t choose_max_strip_pairs(uint64_t sub_batch_samples) {
  if (sub_batch_samples > (64U << 20)) return 32;
  return sub_batch_samples > (4U << 20) ? 16 : 4;
}

// The arrays of one sub-batch, in device memory. For a fused kernel, the `plane` of each channel in `pixel_descriptors`
// is an index into `wavelets`.
struct DeviceJobs {
  const WaveletJob* wavelets;
  const pixels::OutputDescriptor* output_descriptors;
  const pixels::InputDescriptor* input_descriptors;
  const PlaneView* planes;
  uint32_t max_strip_pairs;
};

// Each task's `job_index` is an index into `jobs.wavelets`.
void launch_inverse_dwt(uint32_t variant, std::span<const pixels::WarpTask> tasks, const DeviceJobs& jobs,
                        const cuda::LaunchContext& launch_context);

// Fuses the last level with pixel output. Each `job_index` is an index into `jobs.pixel_descriptors`; the descriptor
// must be passthrough, with samples of at most 4 bytes.
void launch_fused_inverse_dwt(uint32_t fused_variant, std::span<const pixels::WarpTask> tasks, const DeviceJobs& jobs,
                              const cuda::LaunchContext& launch_context);

void preload_inverse_dwt_kernels();

// The same with the last two levels, and one task for each strip of a TwoLevelPartition. Both levels must have the
// variant, their jobs must be adjacent, and the descriptor and the planes must cover whole resolutions and subbands.
void launch_two_level_inverse_dwt(uint32_t fused_variant, std::span<const pixels::WarpTask> tasks,
                                  const DeviceJobs& jobs, const cuda::LaunchContext& launch_context);

void preload_two_level_inverse_dwt_kernels();

// Each task's `job_index` is an index into `jobs.wavelets`.
void launch_forward_dwt(uint32_t variant, std::span<const pixels::WarpTask> tasks, const DeviceJobs& jobs,
                        const cuda::LaunchContext& launch_context);

// Fuses pixel input with the first level. Each `job_index` is kMaxJobChannels * descriptor_index + channel, where
// channel 0 selects all three channels of an MCT. The channels must be aligned and have equal strides and types. Sets
// `out_of_range[descriptor_index]` if a sample exceeds its channel's `bits`.
void launch_fused_forward_dwt(uint32_t fused_variant, std::span<const pixels::WarpTask> tasks, const DeviceJobs& jobs,
                              uint8_t* out_of_range, const cuda::LaunchContext& launch_context);

void preload_forward_dwt_kernels();

}  // namespace subband::wavelet
