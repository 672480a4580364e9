// The first stage of encoding: reads the caller's pixels, applies the DC level shift and the forward MCT, and writes
// coefficient planes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "pixels/views.h"
#include "pixels/warp_task.h"

namespace subband::pixels {

// The location and format of one channel in the caller's pixels.
struct InputChannelView {
  // The address of the sample at the top left of the job's box.
  const std::byte* origin;
  size_t row_stride;
  size_t pixel_stride;
  uint8_t sample_bytes;
};

// A job bound to its memory, with the properties that select a kernel's fast paths.
struct InputDescriptor {
  InputJob job;
  InputChannelView channel_views[kMaxJobChannels];
  CoefficientType coefficient_types[kMaxJobChannels];
  // True if the channels are at consecutive addresses within a pixel.
  bool is_interleaved;
  // True if the samples do not fit 32-bit lanes.
  bool needs_int64;
};

// `planes` is the array of the plan that contains `job`, and `inputs` is that of its task.
InputDescriptor make_input_descriptor(const InputJob& job, std::span<const Plane> planes, const InputView* inputs);

// CPU kernel. Writes row `y` of the job's box to `rows[c]` for each channel c, and may write up to one vector past the
// end. Returns false if a sample exceeded its channel's `bits`; that sample is clamped.
bool load_row(const InputDescriptor& descriptor, uint32_t y, std::byte* const* rows);

// CUDA launcher. Each job needs `get_warp_count` tasks. Sets `out_of_range[job_index]` if a sample of that job exceeds
// its channel's `bits`.
void launch_load(std::span<const WarpTask> tasks, const InputDescriptor* descriptors, const PlaneView* planes,
                 uint8_t* out_of_range, const cuda::LaunchContext& launch_context);

}  // namespace subband::pixels
