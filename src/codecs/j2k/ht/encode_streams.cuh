// The CUDA encoder's bit-stream writers, which all lanes of a warp append to together.
#pragma once

#include <cstddef>
#include <cstdint>

#include "base/portable.h"
#include "codecs/j2k/ht/encode_segment-inl.h"
#include "codecs/j2k/plan/jobs.h"
#include "simd/bits.h"
#include "simd/cuda.cuh"

namespace subband::cuda {
namespace {

// Lane i receives the `value` of lane i - 1, and lane 0 receives the `previous` of lane 31.
__device__ __forceinline__ uint32_t warp_slide_up(uint32_t previous, uint32_t value) {
  return __shfl_sync(kFullWarpMask, get_lane_index() == kWarpSize - 1 ? previous : value,
                     get_lane_index() + kWarpSize - 1);
}

// A bit-stream in a ring buffer in shared memory, which must start as zeros. A prefix sum of the lengths positions each
// lane's fields.
template <uint32_t kRingWords>
class BitRing {
 public:
  __device__ __forceinline__ BitRing(uint32_t (&ring)[kRingWords], uint32_t bit_count)
      : ring_(ring), bit_count_(bit_count) {}

  [[nodiscard]] __device__ __forceinline__ uint32_t get_bit_count() const { return bit_count_; }
  [[nodiscard]] __device__ __forceinline__ bool any_lane(bool mask) const { return warp_any(mask); }

  template <size_t kCount>
  __device__ __forceinline__ void append(const uint32_t (&fields)[kCount], const uint32_t (&lengths)[kCount]) {
    uint32_t length = 0;
    SUBBAND_UNROLL
    for (size_t i = 0; i < kCount; ++i) length += lengths[i];
    const uint32_t end = warp_inclusive_scan(length);
    uint32_t position = bit_count_ + end - length;
    bit_count_ += warp_broadcast_last(end);
    SUBBAND_UNROLL
    for (size_t i = 0; i < kCount; position += lengths[i++]) {
      if (fields[i] == 0) continue;
      atomicOr(&get_word(position / 32), funnel_shift_left(fields[i], 0, position));
      atomicOr(&get_word((position / 32) + 1), funnel_shift_left(0, fields[i], position));
    }
  }

  // Writes the next 128 stuffed bytes, and clears the words of the ring that they consumed.
  template <class StufferType>
  __device__ __forceinline__ void write_stuffed(StufferType& stuffer, uint8_t* bytes) {
    __syncwarp();
    const uint32_t word_index = (stuffer.get_position() / 32) + get_lane_index();
    uint32_t* const destination =
        reinterpret_cast<uint32_t*>(bytes) + stuffer.get_output_word_count() + get_lane_index();
    *destination = stuffer.stuff_next_words(*this);
    __syncwarp();
    if (word_index < stuffer.get_position() / 32) get_word(word_index) = 0;
    __syncwarp();
  }

  // The following functions implement the Source parameter of BitStuffer.

  [[nodiscard]] __device__ __forceinline__ static uint32_t get_lane_indices() { return get_lane_index(); }
  [[nodiscard]] __device__ __forceinline__ static uint32_t get_previous_word(uint32_t last, uint32_t words) {
    return warp_slide_up(last, words);
  }
  [[nodiscard]] __device__ __forceinline__ static uint32_t find_first_lane(bool mask) {
    const uint32_t ballot = __ballot_sync(kFullWarpMask, mask);
    return ballot == 0 ? kNone : count_trailing_zeros(ballot);
  }
  [[nodiscard]] __device__ __forceinline__ uint32_t peek_words(uint32_t position) const {
    const uint32_t word_index = (position / 32) + get_lane_index();
    return funnel_shift_right(get_word(word_index), get_word(word_index + 1), position);
  }

 private:
  [[nodiscard]] __device__ __forceinline__ uint32_t& get_word(uint32_t index) const {
    return ring_[index % kRingWords];
  }

  uint32_t* ring_;
  uint32_t bit_count_;
};

// A BitRing that is stuffed and written to global memory as it fills.
template <uint32_t kRingWords, bool kBackwards>
class ByteStream : public BitRing<kRingWords> {
 public:
  __device__ __forceinline__ ByteStream(uint32_t (&ring)[kRingWords], uint8_t* bytes, uint32_t bit_count = 0)
      : BitRing<kRingWords>(ring, bit_count), bytes_(bytes) {}

  // Writes each complete run of 128 bytes. If `is_last`, it also writes the remainder, padded with zeros.
  __device__ __forceinline__ void drain(bool is_last) {
    while (stuffer_.get_position() + (is_last ? 0 : 32 * kWarpSize) <= this->get_bit_count())
      this->write_stuffed(stuffer_, bytes_);
  }

  [[nodiscard]] __device__ __forceinline__ StuffedStream get_stuffed_stream() const {
    return {bytes_, this->get_bit_count() + stuffer_.get_stuffing_bit_count()};
  }

 private:
  BitStuffer<uint32_t, kWarpSize, kBackwards> stuffer_;
  uint8_t* bytes_;
};

}  // namespace
}  // namespace subband::cuda
