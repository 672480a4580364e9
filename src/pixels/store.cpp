#include "pixels/store.h"

#include <algorithm>
#include <utility>

namespace subband::pixels {

OutputDescriptor make_output_descriptor(const OutputJob& job, std::span<const Plane> planes, const PixelView* outputs,
                                        const int64_t* palettes) {
  OutputDescriptor descriptor{};
  descriptor.job = job;
  descriptor.palettes = palettes;
  descriptor.is_passthrough = job.ycbcr_bits == 0;
  // CUDA kernels convert all kMaxJobChannels channels regardless of `channel_count`, so the unused ones must be
  // valid.
  std::fill(descriptor.job.channels + job.channel_count, descriptor.job.channels + kMaxJobChannels, job.channels[0]);
  const auto get_output_position = [&](size_t channel) {
    return std::pair(job.channels[channel].output, job.channels[channel].output_channel);
  };
  for (uint8_t job_channel = 0; job_channel < job.channel_count; ++job_channel) {
    const Channel& channel = job.channels[job_channel];
    const CoefficientType coefficient_type = planes[channel.plane].coefficient_type;
    descriptor.coefficient_types[job_channel] = coefficient_type;
    descriptor.needs_int64 |= needs_int64_lanes(coefficient_type, channel.bits);
    descriptor.is_passthrough &= channel.palette == kNone && !channel.sign_magnitude && channel.output != kNone;
    if (channel.output == kNone) continue;

    size_t rank = 0;
    for (size_t other = 0; other < job.channel_count; ++other)
      rank += get_output_position(other) < get_output_position(job_channel) ? 1 : 0;
    const PixelView& output = outputs[channel.output];
    const ChannelConversion conversion =
        output.conversions != nullptr ? output.conversions[channel.output_channel] : ChannelConversion{};
    descriptor.channel_views[rank] = {output.get_address(job.box.x.begin, job.box.y.begin, channel.output_channel),
                                      output.row_stride,
                                      output.pixel_stride,
                                      static_cast<uint8_t>(output.sample_bytes),
                                      job_channel,
                                      conversion};
    ++descriptor.view_count;
    descriptor.has_conversion |= conversion.changes_bits();
    descriptor.needs_int64 |= output.sample_bytes == 8 || conversion.source_type == SampleType::uint32 ||
                              conversion.source_type == SampleType::int64;
    descriptor.is_passthrough &= rank == job_channel;
  }
  const ChannelView& first = descriptor.channel_views[0];
  const uint32_t first_output = job.channels[first.job_channel].output;
  descriptor.is_interleaved = descriptor.view_count == job.channel_count &&
                              first.pixel_stride >= size_t{job.channel_count} * first.sample_bytes;
  for (size_t i = 1; i < descriptor.view_count; ++i) {
    const ChannelView& next = descriptor.channel_views[i];
    descriptor.is_interleaved &=
        job.channels[next.job_channel].output == first_output && next.origin == first.origin + (i * first.sample_bytes);
  }
  return descriptor;
}

Range get_subsampled_range(Range pixels, uint32_t subsampling, Range plane) {
  if (pixels.empty()) return {};
  const auto get_sample_index = [&](uint32_t pixel) {
    return std::clamp(pixel / subsampling, plane.begin, plane.end - 1);
  };
  return {get_sample_index(pixels.begin), get_sample_index(pixels.end - 1) + 1};
}

}  // namespace subband::pixels
