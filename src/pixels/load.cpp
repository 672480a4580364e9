#include "pixels/load.h"

#include <algorithm>

namespace subband::pixels {

InputDescriptor make_input_descriptor(const InputJob& job, std::span<const Plane> planes, const InputView* inputs) {
  InputDescriptor descriptor{};
  descriptor.job = job;
  // The CUDA kernel converts all kMaxJobChannels channels, so the unused ones must be valid.
  std::fill(descriptor.job.channels + job.channel_count, descriptor.job.channels + kMaxJobChannels, job.channels[0]);
  const InputChannelView& first = descriptor.channel_views[0];
  descriptor.is_interleaved = true;
  for (size_t c = 0; c < job.channel_count; ++c) {
    const InputChannel& channel = job.channels[c];
    const InputView& input = inputs[channel.input];
    const InputChannelView& view =
        descriptor.channel_views[c] = {input.get_address(job.box.x.begin, job.box.y.begin, channel.input_channel),
                                       input.row_stride, input.pixel_stride, static_cast<uint8_t>(input.sample_bytes)};
    const CoefficientType type = descriptor.coefficient_types[c] = planes[channel.plane].coefficient_type;
    descriptor.needs_int64 |= needs_int64_lanes(type, channel.bits) || input.sample_bytes == 8;
    descriptor.is_interleaved &=
        channel.input == job.channels[0].input && view.origin == first.origin + (c * first.sample_bytes);
  }
  descriptor.is_interleaved &= first.pixel_stride >= size_t{job.channel_count} * first.sample_bytes;
  return descriptor;
}

}  // namespace subband::pixels
