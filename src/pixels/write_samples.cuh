// Device functions that write samples of 1, 2, 4 or 8 bytes to the caller's pixels.
#pragma once

#include <cstddef>
#include <cstdint>

#include "pixels/channel_conversion-inl.h"
#include "pixels/color_transform-inl.h"
#include "pixels/store.h"
#include "simd/cuda.cuh"

namespace subband::cuda {

template <class Int>
__device__ __forceinline__ void write_sample(Int sample, std::byte* destination, uint32_t sample_bytes) {
  if (sample_bytes == 1) {
    *reinterpret_cast<uint8_t*>(destination) = static_cast<uint8_t>(sample);
  } else if (sample_bytes == 2) {
    *reinterpret_cast<uint16_t*>(destination) = static_cast<uint16_t>(sample);
  } else if (sample_bytes == 4) {
    *reinterpret_cast<uint32_t*>(destination) = static_cast<uint32_t>(sample);
  } else if constexpr (sizeof(Int) == 8) {
    *reinterpret_cast<int64_t*>(destination) = sample;
  }
}

template <int kBytes, int kCount>
__device__ __forceinline__ void write_words(const int32_t (&samples)[kCount], std::byte* destination) {
  uint32_t words[kBytes * kCount / 4];
  pack_samples<kBytes, kCount>(samples, words);
  SUBBAND_UNROLL
  for (int i = 0; i < kBytes * kCount / 4; ++i) reinterpret_cast<uint32_t*>(destination)[i] = words[i];
}

// Writes kCount consecutive samples of at most 4 bytes with the widest stores possible. kCount must be a multiple of 4,
// and `destination` must be 4-byte aligned.
template <int kCount>
__device__ __forceinline__ void write_contiguous_samples(const int32_t (&samples)[kCount], std::byte* destination,
                                                         uint32_t sample_bytes) {
  if (sample_bytes == 1) {
    write_words<1>(samples, destination);
  } else if (sample_bytes == 2) {
    write_words<2>(samples, destination);
  } else if (reinterpret_cast<uintptr_t>(destination) % sizeof(uint4) != 0) {
    write_words<4>(samples, destination);
  } else {
    SUBBAND_UNROLL
    for (int i = 0; i < kCount; i += 4) {
      reinterpret_cast<uint4*>(destination)[i / 4] = {as_unsigned(samples[i]), as_unsigned(samples[i + 1]),
                                                      as_unsigned(samples[i + 2]), as_unsigned(samples[i + 3])};
    }
  }
}

}  // namespace subband::cuda
