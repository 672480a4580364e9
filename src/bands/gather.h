// Nearest-neighbor resampling of a decoded band into some channels of an output.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "base/geometry.h"
#include "base/portable.h"
#include "pixels/views.h"
#include "subband/tensor.h"

namespace subband {
struct ExecutionContext;
}

namespace subband::cuda {
struct LaunchContext;
}

namespace subband::bands {

// Maps the output's pixels to a band's along one axis. The result depends only on the absolute coordinate, so a region
// equals the same pixels of a full read.
struct AxisMap {
  double scale;
  double offset;
  // The band's pixels that are available.
  Range range;

  [[nodiscard]] SUBBAND_INLINE uint32_t map_coordinate(uint32_t coordinate) const {
    // A center on the edge between two pixels belongs to the second, whatever the rounding of `scale`.
    constexpr double kEdgeTolerance = 1e-6;
    const double position = ((coordinate + 0.5) * scale) + offset + kEdgeTolerance;
    if (position < range.begin) return range.begin;
    return position < range.end ? static_cast<uint32_t>(position) : range.end - 1;
  }

  [[nodiscard]] SUBBAND_INLINE uint32_t get_index(uint32_t coordinate) const {
    return map_coordinate(coordinate) - range.begin;
  }
};

// Jobs run concurrently, so no two may write the same sample.
struct GatherJob {
  // The band's interleaved samples, for the ranges of `x` and `y`.
  const std::byte* source;
  size_t source_stride;
  // Its data pointer starts at the band's first channel. Its samples are at least as wide as the source's, and its
  // conversions are ignored.
  PixelView destination;
  Box box;
  AxisMap x;
  AxisMap y;
  uint32_t channel_count;
  SampleType source_type;
  // Whether the destination is float64. Otherwise it gets the source's bits, with sign or zero extension.
  bool writes_float64;

  // Calls `visitor` with a value of the type through which the source is loaded, and one of the type that is stored.
  template <class Visitor>
  SUBBAND_INLINE void visit_sample_types(const Visitor& visitor) const {
    const auto visit_integer = [&](auto sample) {
      if (writes_float64) return visitor(sample, double{});
      if (destination.sample_bytes == sizeof sample) return visitor(sample, sample);
      if (destination.sample_bytes == 2) return visitor(sample, uint16_t{});
      return destination.sample_bytes == 4 ? visitor(sample, uint32_t{}) : visitor(sample, uint64_t{});
    };
    switch (source_type) {
      case SampleType::uint8: return visit_integer(uint8_t{});
      case SampleType::int16: return visit_integer(int16_t{});
      case SampleType::uint32: return visit_integer(uint32_t{});
      case SampleType::int32: return visit_integer(int32_t{});
      case SampleType::float32: return writes_float64 ? visitor(float{}, double{}) : visitor(uint32_t{}, uint32_t{});
      case SampleType::int64:
      case SampleType::float64: return visitor(uint64_t{}, uint64_t{});
      default: return visit_integer(uint16_t{});
    }
  }
};

// The maximum size of a job's box. The jobs of all bands for one box then stay in a CPU's cache.
inline constexpr uint32_t kMaxGatherWidth = 512;
inline constexpr uint32_t kMaxGatherHeight = 24;

// CPU kernel.
void gather_samples(const GatherJob& job);

// CUDA launcher. `jobs` must be in device memory.
void launch_gather(const GatherJob* jobs, uint32_t job_count, const cuda::LaunchContext& launch_context);
void preload_gather_kernel();

// Runs `jobs` on the context's backend.
void run_gathers(std::span<const GatherJob> jobs, const ExecutionContext& context);

// It does nothing in a build without CUDA.
void preload_cuda_kernels();

}  // namespace subband::bands
