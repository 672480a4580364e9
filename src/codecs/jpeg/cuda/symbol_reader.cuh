// Reads Huffman symbols from unstuffed words in a CUDA thread.
#pragma once

#include <cstdint>

#include "codecs/jpeg/cuda/jobs.h"
#include "codecs/jpeg/symbol_decoder.h"
#include "simd/cuda.cuh"

namespace subband::jpeg::gpu {

// Holds three words in registers, so that no load lies on the dependency chain from one symbol to the next.
class BitReader {
 public:
  // `words[0]` is word `first_word` of the scan.
  __device__ __forceinline__ BitReader(const uint32_t* words, uint32_t first_word, uint32_t bit_offset)
      : cursor_(words + ((bit_offset / 32) - first_word)),
        bit_offset_(bit_offset),
        current_(cursor_[0]),
        next_(cursor_[1]),
        prefetched_(cursor_[2]) {}

  [[nodiscard]] __device__ __forceinline__ uint32_t get_bit_offset() const { return bit_offset_; }
  [[nodiscard]] __device__ __forceinline__ uint32_t peek() const {
    return __funnelshift_l(next_, current_, bit_offset_);
  }

  // `bit_count` is less than 32.
  __device__ __forceinline__ void skip(uint32_t bit_count) {
    const uint32_t previous_offset = bit_offset_;
    bit_offset_ += bit_count;
    if (((previous_offset ^ bit_offset_) & 32) == 0) return;
    current_ = next_;
    next_ = prefetched_;
    prefetched_ = (++cursor_)[2];
  }

 private:
  const uint32_t* cursor_;
  uint32_t bit_offset_;
  uint32_t current_;
  uint32_t next_;
  uint32_t prefetched_;
};

// The second index grows 64 times as fast as the first, and overtakes it at kFirstLongWindow.
__device__ __forceinline__ uint32_t get_flat_index(uint32_t window) {
  constexpr int32_t kLongOffset = FlatHuffmanTable::kFirstLongWindow - FlatHuffmanTable::kShortCount;
  return subband::max(as_signed(window >> 22), as_signed(window >> 16) - kLongOffset);
}

}  // namespace subband::jpeg::gpu
