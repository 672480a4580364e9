#include "pixels/blit.h"

#include <bit>
#include <cstring>
#include <utility>

#include "base/arena.h"
#include "pixels/channel_conversion-inl.h"
#include "pixels/store.h"
#include "simd/scalar.h"

namespace subband::pixels {
namespace {

template <class Sample, class OutputSample>
void blit_samples(const BlitJob job) {
  for (uint32_t y = 0; y < job.height; ++y) {
    for (uint32_t channel = 0; channel < job.channel_count; ++channel) {
      const ChannelConversion conversion =
          job.destination.conversions != nullptr ? job.destination.conversions[channel] : ChannelConversion{};
      std::byte* destination = job.destination.get_address(0, y, channel);
      for (uint32_t x = 0; x < job.width; ++x, destination += job.destination.pixel_stride)
        *reinterpret_cast<OutputSample*>(destination) =
            static_cast<OutputSample>(scalar::convert_sample(job.read_sample<Sample>(x, y, channel), conversion));
    }
  }
}

// Copies one plane into one channel of interleaved pixels.
template <class Sample>
void scatter_plane(const BlitJob& job) {
  const size_t width = job.width;
  const size_t stride = job.destination.pixel_stride / sizeof(Sample);
  for (uint32_t y = 0; y < job.height; ++y) {
    const auto* const source = reinterpret_cast<const Sample*>(job.source + (y * job.source_stride));
    auto* const destination = reinterpret_cast<Sample*>(job.destination.get_address(0, y, 0));
    SUBBAND_UNROLL
    for (size_t x = 0; x < width; ++x) destination[x * stride] = source[x];
  }
}

// Writes one row, and copies it to the others. The job's samples must be contiguous within a row or a channel's row.
void fill_rows(BlitJob job) {
  const PixelView& destination = job.destination;
  const uint32_t height = std::exchange(job.height, 1);
  blit(job);
  const uint32_t plane_count = destination.pixel_stride == destination.sample_bytes ? job.channel_count : 1;
  for (uint32_t plane = 0; plane < plane_count; ++plane) {
    for (uint32_t y = 1; y < height; ++y) {
      std::memcpy(destination.get_address(0, y, plane), destination.get_address(0, 0, plane),
                  job.width * destination.pixel_stride);
    }
  }
}

// Widens each row to int32 in a loop that compilers vectorize, and passes it to the SIMD store.
template <class Sample>
void store_widened_rows(const BlitJob& job) {
  const Plane plane{{{0, job.width}, {0, job.height}}, CoefficientType::int32};
  OutputJob output{};
  output.box = plane.box;
  output.channel_count = static_cast<uint8_t>(job.channel_count);
  ArenaScope arena;
  std::byte* rows[kMaxJobChannels] = {};
  for (uint32_t c = 0; c < job.channel_count; ++c) {
    output.channels[c] = make_passthrough_channel(0, static_cast<uint16_t>(c), 32);
    rows[c] = arena.allocate_zeroed((job.width * sizeof(int32_t)) + kRowMargin);
  }
  const OutputDescriptor descriptor = make_output_descriptor(output, {&plane, 1}, &job.destination, nullptr);
  const int shift = job.unused_bits == 0 ? 0 : job.unused_bits - 32;
  const int32_t mask = job.is_signed ? -1 : static_cast<int32_t>(UINT32_MAX >> shift);
  const size_t width = job.width;
  const auto widen_row = [=](const Sample* __restrict samples, size_t stride, std::byte* __restrict row) {
    for (size_t x = 0; x < width; ++x)
      reinterpret_cast<int32_t*>(row)[x] = ((int32_t{samples[x * stride]} << shift) >> shift) & mask;
  };
  for (uint32_t y = 0; y < job.height; ++y) {
    const auto* const samples = reinterpret_cast<const Sample*>(job.source + (y * job.source_stride));
    if (job.channel_count == 1) {
      widen_row(samples, 1, rows[0]);
    } else {
      for (uint32_t c = 0; c < job.channel_count; ++c) widen_row(samples + c, job.channel_count, rows[c]);
    }
    store_row(descriptor, rows, y);
  }
}

}  // namespace

void blit(const BlitJob& job) {
  const PixelView& destination = job.destination;
  const bool has_contiguous_rows = destination.pixel_stride == destination.sample_bytes ||
                                   destination.pixel_stride == destination.sample_bytes * size_t{job.channel_count};
  if (job.source == nullptr && job.height > 1 && has_contiguous_rows) return fill_rows(job);
  const size_t pixel_bytes = job.channel_count * size_of(job.type);
  const bool is_passthrough = job.source != nullptr && job.unused_bits == 0;
  // Reinterpreting the sign changes no bit if the samples fill their type, so such a job is also a plain copy.
  const bool is_copy = job.source != nullptr && destination.conversions == nullptr &&
                       destination.sample_bytes == size_of(job.type) &&
                       (is_passthrough || job.unused_bits == 64 - (8 * destination.sample_bytes));
  if (is_copy && destination.pixel_stride == pixel_bytes) {
    for (uint32_t y = 0; y < job.height; ++y)
      std::memcpy(destination.get_address(0, y, 0), job.source + (y * job.source_stride), job.width * pixel_bytes);
  } else if (is_copy && job.channel_count == 1) {
    job.visit_sample_type([&]<class Sample>(Sample) { scatter_plane<Sample>(job); });
  } else if (is_passthrough && job.type == SampleType::uint8 && (job.channel_count == 1 || job.channel_count == 3) &&
             destination.sample_bytes <= 4 &&
             (destination.pixel_stride == destination.sample_bytes * size_t{job.channel_count} ||
              job.channel_count == 3)) {
    for (uint32_t y = 0; y < job.height; ++y)
      store_uint8_row(reinterpret_cast<const uint8_t*>(job.source + (y * job.source_stride)), job.channel_count,
                      destination, {0, job.width}, y);
  } else if (job.source != nullptr && has_contiguous_rows && job.channel_count <= kMaxJobChannels &&
             job.type <= SampleType::int16 && destination.sample_bytes <= 4 &&
             (job.unused_bits == 0 || job.unused_bits >= 32)) {
    if (job.type == SampleType::uint8) return store_widened_rows<uint8_t>(job);
    job.type == SampleType::uint16 ? store_widened_rows<uint16_t>(job) : store_widened_rows<int16_t>(job);
  } else {
    job.visit_sample_type([&]<class Sample>(Sample) {
      switch (destination.sample_bytes) {
        case 1: return blit_samples<Sample, uint8_t>(job);
        case 2: return blit_samples<Sample, uint16_t>(job);
        case 4: return blit_samples<Sample, uint32_t>(job);
        default: return blit_samples<Sample, int64_t>(job);
      }
    });
  }
}

int64_t encode_float_sample(double value, SampleType type) {
  if (type == SampleType::float64) return std::bit_cast<int64_t>(value);
  return scalar::convert_sample(float_to_bits(static_cast<float>(value)),
                                {.source_type = SampleType::float32, .destination_type = type});
}

}  // namespace subband::pixels
