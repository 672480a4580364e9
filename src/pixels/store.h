// The last stage of decoding: reads coefficient planes, applies the inverse MCT and DC level shift, and writes samples
// in the caller's layout.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "pixels/channel_conversion.h"
#include "pixels/views.h"
#include "pixels/warp_task.h"

namespace subband::pixels {

// The location and format of one channel in the caller's pixels.
struct ChannelView {
  // The address of the sample at the top left of the job's box.
  std::byte* origin;
  size_t row_stride;
  size_t pixel_stride;
  uint8_t sample_bytes;
  // The index into the job's `channels` of the channel that this view receives.
  uint8_t job_channel;
  ChannelConversion conversion;
};

// A job bound to its memory, with the properties that select a kernel's fast paths.
struct OutputDescriptor {
  OutputJob job;
  // The views are sorted by output index and then by output channel.
  ChannelView channel_views[kMaxJobChannels];
  const int64_t* palettes;
  CoefficientType coefficient_types[kMaxJobChannels];
  uint8_t view_count;
  // True if every channel is written, at consecutive addresses within a pixel.
  bool is_interleaved;
  // True if the job needs only the MCT, clamping and the DC level shift.
  bool is_passthrough;
  // True if the samples do not fit 32-bit lanes.
  bool needs_int64;
  // True if the conversion of any view `changes_bits`.
  bool has_conversion;
};

// `planes` and `outputs` are the arrays of the plan that contains `job`.
OutputDescriptor make_output_descriptor(const OutputJob& job, std::span<const Plane> planes, const PixelView* outputs,
                                        const int64_t* palettes);

// Returns the samples that `pixels` need, along one axis, from a subsampled plane that spans `plane`.
Range get_subsampled_range(Range pixels, uint32_t subsampling, Range plane);

// CPU kernel. Writes row `y` of the job's box. `rows[c]` has one sample of channel c for each pixel.
void store_row(const OutputDescriptor& descriptor, const std::byte* const* rows, uint32_t y);

// CPU kernel. Writes `columns` of row `y` from interleaved uint8 pixels; `channel_count` is 1 or 3. It may read
// kRowMargin bytes past the last pixel.
void store_uint8_row(const uint8_t* source, uint32_t channel_count, const PixelView& output, Range columns, uint32_t y);
// The same for one channel of 16-bit samples.
void store_uint16_row(const uint16_t* source, const PixelView& output, Range columns, uint32_t y);

// CPU kernel. Upsamples a row of a subsampled plane by sample replication, as input for `store_row`. `destination`
// needs kRowMargin bytes of padding.
void replicate_row(const std::byte* source, const PlaneView& plane, uint32_t subsampling, Range pixels,
                   std::byte* destination);

// CUDA launcher. Each job needs `get_warp_count` tasks.
void launch_store(std::span<const WarpTask> tasks, const OutputDescriptor* descriptors, const PlaneView* planes,
                  const cuda::LaunchContext& launch_context);
// Loads the kernels of launch_store and launch_load.
void preload_pixel_io_kernels();

}  // namespace subband::pixels
