// Blits rectangles of decoded tiles into output patches, with sign extension and dtype conversion.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "base/portable.h"
#include "pixels/channel_conversion.h"
#include "pixels/views.h"

namespace subband {
struct ExecutionContext;
}

namespace subband::cuda {
struct LaunchContext;
}

namespace subband::pixels {

// Jobs run concurrently, so no two may write the same sample.
struct BlitJob {
  // The first interleaved sample, or null to fill with `background`. The CPU kernel may read kRowMargin bytes past the
  // last sample.
  const std::byte* source;
  size_t source_stride;
  // The view's `x` and `y` are 0; its data pointer and its conversions start at the first sample to be written.
  PixelView destination;
  uint32_t width;
  uint32_t height;
  uint32_t channel_count;
  SampleType type;
  // The number of high bits of the sample, widened to 64 bits, that are replaced: by sign extension if `is_signed`, and
  // otherwise by zeros.
  uint8_t unused_bits;
  bool is_signed;
  // The fill value: an integer's value, or a float's bits.
  int64_t background;

  template <class Sample>
  [[nodiscard]] SUBBAND_INLINE int64_t read_sample(uint32_t x, uint32_t y, uint32_t channel) const {
    if (source == nullptr) return background;
    const Sample stored =
        reinterpret_cast<const Sample*>(source + (y * source_stride))[(size_t{x} * channel_count) + channel];
    const uint64_t left_aligned = static_cast<uint64_t>(stored) << unused_bits;
    return is_signed ? static_cast<int64_t>(left_aligned) >> unused_bits
                     : static_cast<int64_t>(left_aligned >> unused_bits);
  }

  // Calls `visitor` with a value of the integer type through which samples of `type` are loaded.
  template <class Visitor>
  SUBBAND_INLINE void visit_sample_type(const Visitor& visitor) const {
    switch (type) {
      case SampleType::uint8: return visitor(uint8_t{});
      case SampleType::int16: return visitor(int16_t{});
      case SampleType::uint32: return visitor(uint32_t{});
      case SampleType::int32:
      case SampleType::float32: return visitor(int32_t{});
      case SampleType::int64:
      case SampleType::float64: return visitor(int64_t{});
      default: return visitor(uint16_t{});
    }
  }
};

// Returns a channel of an OutputJob that is written unchanged. It is signed and has the `bits` of its lanes, so that
// the clamp and the DC level shift do not affect it.
inline Channel make_passthrough_channel(uint32_t output, uint16_t output_channel, uint8_t bits) {
  return {.plane = 0,
          .scale = 1,
          .palette = kNone,
          .palette_size = 0,
          .subsampling_x = 1,
          .subsampling_y = 1,
          .output = output,
          .output_channel = output_channel,
          .bits = bits,
          .is_signed = true,
          .sign_magnitude = false};
}

// CPU kernel.
void blit(const BlitJob& job);
// Returns the bits of the value of `type` (float16, float32 or float64) that is nearest to `value`.
int64_t encode_float_sample(double value, SampleType type);

// CUDA launcher. `jobs`, and the conversions that they point to, must be in device memory.
void launch_blit(const BlitJob* jobs, uint32_t job_count, const cuda::LaunchContext& launch_context);
void preload_blit_kernel();

// Runs `jobs` on the context's backend. The conversions that they point to are in host memory.
void run_blits(std::span<const BlitJob> jobs, const ExecutionContext& context);

// Loads the kernels of this directory that no codec uses. It does nothing in a build without CUDA.
void preload_cuda_kernels();

}  // namespace subband::pixels
