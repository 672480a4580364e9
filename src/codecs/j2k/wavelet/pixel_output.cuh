// The output stage of the fused inverse DWT kernels. A lane converts and writes four adjacent pixels.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "pixels/write_samples.cuh"

namespace subband::cuda {
namespace {

constexpr int kColumns = 4;

template <class Work>
struct alignas(16) FourColumns {
  Work values[kColumns];
};

// Applies the inverse MCT, rounding, clamping and the DC level shift to `get_sample(channel, column)`.
template <class Work, int kChannels, class GetSample>
__device__ __forceinline__ void convert_to_pixels(const GetSample& get_sample, const OutputJob& job,
                                                  PixelVector<int32_t, kChannels> (&pixels)[kColumns]) {
  constexpr bool kIsFloat = std::is_same_v<Work, float>;
  SUBBAND_UNROLL
  for (int i = 0; i < kColumns; ++i) {
    SUBBAND_UNROLL
    for (int c = 0; c < kChannels; ++c) {
      if constexpr (kIsFloat) {
        pixels[i].float_samples[c] = get_sample(c, i);
      } else {
        pixels[i].samples[c] = get_sample(c, i);
      }
    }
    pixels[i].apply_inverse_transforms(job, kIsFloat ? ~0U : 0);
  }
}

template <int kChannels>
__device__ __forceinline__ void normalize_pixels(PixelVector<int32_t, kChannels> (&pixels)[kColumns],
                                                 const pixels::OutputDescriptor& descriptor) {
  SUBBAND_UNROLL
  for (int c = 0; c < kChannels; ++c) {
    const ChannelConversion conversion = descriptor.channel_views[c].conversion;
    SUBBAND_UNROLL
    for (auto& pixel : pixels) pixel.samples[c] = normalize_sample(to_float(pixel.samples[c]), conversion);
  }
}

// Writes four interleaved pixels without padding. `destination` must be 4-byte aligned.
template <int kChannels>
__device__ __forceinline__ void write_packed_pixels(const PixelVector<int32_t, kChannels> (&pixels)[kColumns],
                                                    std::byte* destination, uint32_t sample_bytes) {
  int32_t samples[kColumns * kChannels];
  SUBBAND_UNROLL
  for (int i = 0; i < kColumns * kChannels; ++i) samples[i] = pixels[i / kChannels].samples[i % kChannels];
  write_contiguous_samples(samples, destination, sample_bytes);
}

// Writes four pixels of row `y`. All of the descriptor's views must have the same strides.
template <int kChannels>
__device__ __forceinline__ void write_pixels(const PixelVector<int32_t, kChannels> (&pixels)[kColumns],
                                             const pixels::OutputDescriptor& descriptor, uint32_t x, uint32_t y) {
  const Box box = descriptor.job.box;
  const pixels::ChannelView first = descriptor.channel_views[0];
  const int64_t offset = static_cast<int64_t>((y - box.y.begin) * first.row_stride) +
                         ((int64_t{x} - box.x.begin) * static_cast<int64_t>(first.pixel_stride));
  const bool are_all_inside = box.x.contains(x) && box.x.end - x >= kColumns;
  const auto can_write_words = [&](const std::byte* destination, uint32_t samples_per_pixel) {
    return are_all_inside && first.pixel_stride == size_t{samples_per_pixel} * first.sample_bytes &&
           reinterpret_cast<uintptr_t>(destination) % 4 == 0;
  };
  if (descriptor.is_interleaved && can_write_words(first.origin + offset, kChannels)) {
    write_packed_pixels(pixels, first.origin + offset, first.sample_bytes);
    return;
  }
  SUBBAND_UNROLL
  for (int c = 0; c < kChannels; ++c) {
    std::byte* const destination = descriptor.channel_views[c].origin + offset;
    const int32_t samples[kColumns] = {pixels[0].samples[c], pixels[1].samples[c], pixels[2].samples[c],
                                       pixels[3].samples[c]};
    if (can_write_words(destination, 1)) {
      write_contiguous_samples(samples, destination, first.sample_bytes);
      continue;
    }
    SUBBAND_UNROLL
    for (uint32_t i = 0; i < kColumns; ++i) {
      if (box.x.contains(x + i))
        write_sample(samples[i], destination + (size_t{i} * first.pixel_stride), first.sample_bytes);
    }
  }
}

}  // namespace
}  // namespace subband::cuda
