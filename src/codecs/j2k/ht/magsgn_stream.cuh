// The MagSgn bit-stream of one code-block (T.814 7.1.2), for a warp.
#pragma once

#include <cstdint>

#include "codecs/j2k/ht/mel_vlc_streams-inl.h"
#include "simd/bits.h"
#include "simd/cuda.cuh"

namespace subband::cuda {
namespace {

// The ring holds a row of 32 quads of 64-bit samples and one refill.
constexpr uint32_t kRingWords = 512;

// The thread block must be one warp. A copy of the first word follows the last, so a read of two words needs only one
// modulo operation.
__device__ __forceinline__ uint32_t* get_ring_buffer() {
  __shared__ uint32_t ring[kRingWords + 1];
  return ring;
}

// The warp unstuffs the stream, 16 bytes per lane at a time, into a ring buffer in shared memory. Bits past its end
// read as zero. This is the Stream of MagSgnDecoder.
template <class Word>
class MagSgnStream {
 public:
  // The bytes that precede `data` in its aligned vector are cleared and skipped.
  __device__ __forceinline__ MagSgnStream(const uint8_t* data, uint32_t length) {
    const auto skipped = static_cast<uint32_t>(reinterpret_cast<uintptr_t>(data) % kLaneBytes);
    next_ = reinterpret_cast<const uint4*>(data - skipped) + get_lane_index();
    remaining_bytes_ = static_cast<int32_t>(skipped + length - (kLaneBytes * get_lane_index()));
    position_ = 8 * skipped;
    prefetch_bytes();
    SUBBAND_UNROLL
    for (int i = 0; i < 4; ++i) prefetched_[i] &= get_bits_from(get_lane_index() == 0 ? position_ : 0, i);
  }

  [[nodiscard]] __device__ __forceinline__ uint32_t get_position() const { return position_; }

  // Consumes `bit_count` bits, which must be the same in all lanes, and makes them available to `peek_bits`.
  __device__ __forceinline__ void skip_bits(uint32_t bit_count) {
    position_ += bit_count;
    while (complete_bits_ < position_) refill();
  }

  __device__ __forceinline__ Word advance(Word lengths) {
    const uint32_t end = warp_inclusive_scan(static_cast<uint32_t>(lengths));
    const Word start = position_ + end - lengths;
    skip_bits(warp_broadcast_last(end));
    return start;
  }

  // Only `position` modulo the ring's size matters.
  [[nodiscard]] __device__ __forceinline__ Word peek_short_bits(Word position) const {
    const auto bit_position = static_cast<uint32_t>(position);
    const uint32_t* const words = ring_ + ((bit_position / 32) % kRingWords);
    return funnel_shift_right(words[0], words[1], bit_position);
  }

  [[nodiscard]] __device__ __forceinline__ Word peek_bits(Word position) const {
    if constexpr (sizeof(Word) == 8) return peek_short_bits(position) | (peek_short_bits(position + 32) << 32);
    return peek_short_bits(position);
  }

  [[nodiscard]] __device__ __forceinline__ bool any_lane(bool mask) const { return warp_any(mask); }

  [[nodiscard]] __device__ __forceinline__ bool has_overrun() const { return warp_any(position_ > available_); }

 private:
  static constexpr int32_t kLaneBytes = 16;

  // Returns word `word_index` of the 128-bit mask that has the bits from `first_bit` on.
  static __device__ __forceinline__ uint32_t get_bits_from(uint32_t first_bit, int word_index) {
    return __funnelshift_lc(0, ~0U, max(as_signed(first_bit) - (32 * word_index), 0));
  }

  __device__ __forceinline__ void prefetch_bytes() {
    if (remaining_bytes_ <= 0) return;
    const uint4 bytes = __ldg(next_);
    prefetched_[0] = bytes.x, prefetched_[1] = bytes.y, prefetched_[2] = bytes.z, prefetched_[3] = bytes.w;
  }

  // Removes the stuffing bits from the lane's bytes, and returns the number of bits that remain.
  __device__ __forceinline__ uint32_t unstuff_bytes(uint32_t (&words)[5]) {
    // Bit j is set if byte j is 0xFF. The multiplication gathers the top bits of four bytes.
    uint32_t ff_bytes = 0;
    SUBBAND_UNROLL
    for (int i = 3; i >= 0; --i)
      ff_bytes = funnel_shift_left<4>(ff_bytes, (find_seven_ones(words[i]) & words[i]) * 0x00204081U);
    const uint32_t previous = rotate_lanes_up(ff_bytes, last_ff_bytes_);
    uint32_t short_bytes = ((ff_bytes << 1) | (previous >> (kLaneBytes - 1))) & 0xFFFF;
    uint32_t bit_count = 8 * kLaneBytes;
    for (; short_bytes != 0; --bit_count) {
      const uint32_t byte_index = bit_width(short_bytes) - 1;
      short_bytes ^= 1U << byte_index;
      SUBBAND_UNROLL
      for (int i = 0; i < 4; ++i) {
        const uint32_t moved = get_bits_from((8 * byte_index) + 7, i);
        words[i] = (words[i] & ~moved) | (funnel_shift_right(words[i], words[i + 1], 1) & moved);
      }
    }
    return bit_count;
  }

  // Returns the previous lane's `value`. Lane 0 receives the last lane's value of the previous call, from `last_value`.
  static __device__ __forceinline__ uint32_t rotate_lanes_up(uint32_t value, uint32_t& last_value) {
    const uint32_t sent = get_lane_index() == kWarpSize - 1 ? last_value : value;
    last_value = value;
    return __shfl_sync(kFullWarpMask, sent, get_lane_index() + kWarpSize - 1);
  }

  __device__ __forceinline__ void refill() {
    uint32_t words[5] = {prefetched_[0], prefetched_[1], prefetched_[2], prefetched_[3], 0};
    // The first `data_bytes` bytes of this lane are data, and the next is the implicit 0xFF that ends the stream.
    const int32_t data_bytes = remaining_bytes_;
    if (warp_any(data_bytes < kLaneBytes)) {
      SUBBAND_UNROLL
      for (int i = 0; i < 4; ++i)
        words[i] = (words[i] | get_bits_from(8 * data_bytes, i)) & ~get_bits_from(8 * (data_bytes + 1), i);
    }
    next_ += kWarpSize;
    remaining_bytes_ -= kLaneBytes * kWarpSize;
    prefetch_bytes();

    const uint32_t bit_count = unstuff_bytes(words);
    const uint32_t end = filled_bits_ + warp_inclusive_scan(bit_count);
    const uint32_t start = end - bit_count;
    // The zero bytes after the final 0xFF are not part of the stream. The first of them was counted as 7 bits.
    if (as_unsigned(data_bytes) < kLaneBytes) available_ = end - max((8 * (kLaneBytes - 1 - data_bytes)) - 1, 0);

    SUBBAND_UNROLL
    for (int i = 4; i >= 0; --i) words[i] = funnel_shift_left(words[i], i > 0 ? words[i - 1] : 0, start);
    // A lane completes three or four words, and passes its incomplete word to the next lane.
    const bool has_four_words = (start % 32) + bit_count >= 128;
    words[0] |= rotate_lanes_up(has_four_words ? words[4] : words[3], last_incomplete_word_);
    __syncwarp();
    SUBBAND_UNROLL
    for (int i = 0; i < 4; ++i) {
      if (i < 3 || has_four_words) ring_[((start / 32) + i) % kRingWords] = words[i];
    }
    __syncwarp();
    if (get_lane_index() == 0) ring_[kRingWords] = ring_[0];
    __syncwarp();
    filled_bits_ = warp_broadcast_last(end);
    complete_bits_ = filled_bits_ & ~31U;
  }

  uint32_t* ring_ = get_ring_buffer();
  const uint4* next_;
  // The lane's next bytes are loaded one refill ahead, which hides the memory latency.
  uint32_t prefetched_[4] = {};
  int32_t remaining_bytes_;
  uint32_t last_ff_bytes_ = 0;
  uint32_t last_incomplete_word_ = 0;
  uint32_t position_;
  // The bits that have been unstuffed, and those of them that are in the ring.
  uint32_t filled_bits_ = 0;
  uint32_t complete_bits_ = 0;
  // Only the lane that read the end of the stream has the true length.
  uint32_t available_ = UINT32_MAX;
};

}  // namespace
}  // namespace subband::cuda
