// The MQ arithmetic decoder (T.800 C.3) of one CUDA thread, with its context states in shared memory.
//
// An SM issues logic, shift, comparison and selection instructions at half rate, and they bound the decoder's speed.
// So it uses predicated additions and multiplications, which another pipeline executes, wherever they can replace
// those. For the same reason, the low half of a context's estimate is the byte offset of its row in TransitionTable:
//
//   31 ... 16   9          8 ... 3   2 ... 0
//   Qe          MPS sense  state     0
#pragma once

#include <cstddef>
#include <cstdint>

#include "codecs/j2k/classic/layout.h"
#include "codecs/j2k/classic/tables.h"
#include "simd/bits.h"
#include "simd/cuda.cuh"
#include "simd/instructions.cuh"

namespace subband::cuda {
namespace {

using namespace classic;

constexpr uint32_t kTransitionBytes = 8;
constexpr uint32_t kLinkedMpsSense = kMpsSense * kTransitionBytes;

// Converts a state of tables.h to the estimate above.
constexpr uint32_t make_linked_estimate(uint32_t state) {
  return (get_state_estimate(state) & kQeBits) | (state * kTransitionBytes);
}

// This state follows those of Table C.2. It has the probability of kRawEstimate, and never adapts.
constexpr uint32_t kRawState = kMpsSense | 47;
constexpr uint32_t kLinkedRawEstimate = (kRawEstimate & kQeBits) | (kRawState * kTransitionBytes);

// The estimates that follow an MPS and an LPS, for each state.
struct TransitionTable {
  uint32_t estimates[kStateBits + 1][2];
};

constexpr TransitionTable make_transition_table() {
  TransitionTable table{};
  for (uint32_t state = 0; state <= kStateBits; ++state) {
    for (uint32_t is_lps = 0; is_lps < 2; ++is_lps) {
      const uint32_t next_state = (get_state_estimate(state) >> (8 * is_lps)) & kStateBits;
      table.estimates[state][is_lps] = state == kRawState ? kLinkedRawEstimate : make_linked_estimate(next_state);
    }
  }
  return table;
}

// The words that contain a thread's next 64 bits.
using PrefetchedWords = uint32_t[3];

class ThreadMqDecoder {
 public:
  // A decision requires this many valid bits in the C register, and consumes fewer.
  static constexpr uint32_t kDecisionBits = 16;

  // `words` has the unstuffed segments. `transitions` and `prefetched` are in shared memory. `one` is 1, but must not
  // be a compile-time constant.
  __device__ __forceinline__ ThreadMqDecoder(const uint32_t* words, const TransitionTable* transitions,
                                             PrefetchedWords& prefetched, uint32_t one)
      : words_(words), transitions_(transitions), prefetched_(prefetched), one_(one) {}

  // Runs INITDEC (C.3.5) on the next segment if `starts` is set.
  __device__ __forceinline__ void begin_segment(bool starts) {
    if (starts) {
      position_ = (next_segment_ + 1) * 32;
      end_ = position_ + words_[next_segment_];
      next_segment_ = (end_ / 32) + kPaddingWords;
      interval_ = kMinInterval;
      code_ = code_extension_ = 0;
      bit_count_ = 1;
    }
    wait_for_async_copies();
    prefetch_words();
  }

  [[nodiscard]] __device__ __forceinline__ bool has_fewer_bits_than(uint32_t bit_count) const {
    return bit_count_ < bit_count;
  }

  // Returns how many bits of the segment have not been shifted out of the C register. The result is negative once
  // padding has been.
  [[nodiscard]] __device__ __forceinline__ int32_t get_remaining_bits() const {
    return as_signed(end_ + bit_count_ - position_);
  }

  __device__ __forceinline__ void refill() {
    wait_for_async_copies();
    const uint32_t skipped = min(position_, end_);
    const uint32_t first = funnel_shift_left(prefetched_[0], prefetched_[1], skipped);
    const uint32_t second = funnel_shift_left(prefetched_[1], prefetched_[2], skipped);
    const uint32_t shifted = shift_right(first, bit_count_);
    if (bit_count_ < 32) {
      code_ |= shifted;
      code_extension_ |= funnel_shift_right(second, first, bit_count_);
    } else if (bit_count_ < 64) {
      code_extension_ |= shifted;
    }
    position_ += 64 - bit_count_;
    bit_count_ = 64;
    prefetch_words();
  }

  // Runs DECODE and RENORMD (C.3.2, C.3.3), and updates `context`, from which `estimate` was read. An `estimate` of 0
  // changes nothing and decodes a 0.
  __device__ __forceinline__ bool decode_decision(uint32_t estimate, uint32_t& context) {
    const uint32_t qe = make_opaque(estimate & kQeBits);
    uint32_t offset = estimate - qe;
    const bool is_lps = select_subinterval(qe);
    add_if(is_lps, sizeof(uint32_t), offset);
    const uint32_t next = *reinterpret_cast<const uint32_t*>(reinterpret_cast<const std::byte*>(transitions_) + offset);
    store_shared_if(renormalize() != 0, next, context);
    return (offset >= kLinkedMpsSense) != is_lps;
  }

  // Decodes a decision in the UNIFORM context, which consumes at most 2 bits. Without `is_active` it returns false.
  __device__ __forceinline__ bool decode_uniform(bool is_active) {
    const bool is_lps = select_subinterval(is_active ? kUniformEstimate & kQeBits : 0);
    renormalize();
    return is_lps;
  }

  // Decodes `count` decisions in one context at once and returns true, if all are an MPS of 0 without renormalization.
  // Each such decision only subtracts Qe from A and C.
  __device__ __forceinline__ bool try_skip_zeros(uint32_t estimate, uint32_t count) {
    const uint32_t total = (estimate >> 16) * count;
    const bool skips = !has_any(estimate, kLinkedMpsSense) && min(code_, interval_ - kMinInterval) >> 16 >= total;
    const uint32_t taken = skips ? total << 16 : 0;
    interval_ -= taken;
    code_ -= taken;
    return skips;
  }

 private:
  static constexpr uint32_t kMinInterval = 0x80000000;

  // Returns whether the decision is the LPS.
  __device__ __forceinline__ bool select_subinterval(uint32_t qe) {
    interval_ -= qe;
#ifdef __CUDA_ARCH__
    uint32_t is_lps;
    asm("{ .reg .pred lower, lps; setp.lt.u32 lower, %2, %3; setp.lt.xor.u32 lps, %1, %3, lower;"
        "selp.u32 %0, 1, 0, lps; @lower mul.lo.u32 %1, %3, %4; @!lower sub.u32 %2, %2, %3; }"
        : "=&r"(is_lps), "+r"(interval_), "+r"(code_)
        : "r"(qe), "r"(one_));
    return is_lps != 0;
#else
    const bool is_lower = code_ < qe;
    const bool is_lps = is_lower != (interval_ < qe);
    interval_ = is_lower ? qe * one_ : interval_;
    code_ -= is_lower ? 0 : qe;
    return is_lps;
#endif
  }

  // Returns the number of bits that were shifted out.
  __device__ __forceinline__ uint32_t renormalize() {
    const uint32_t shift = count_leading_zeros(interval_);
    interval_ <<= shift;
    code_ = funnel_shift_left(code_, code_extension_, shift);
    code_extension_ <<= shift;
    bit_count_ -= shift;
    return shift;
  }

  // Loads into registers would share a scoreboard with those of GroupCursor, so that each would wait for the other.
  __device__ __forceinline__ void prefetch_words() {
    SUBBAND_UNROLL
    for (int i = 0; i < 3; ++i) copy_to_shared_async(words_ + (min(position_, end_) / 32) + i, prefetched_[i]);
  }

  // The A and C registers, aligned to the most significant bit. `code_extension_` continues C, and together they have
  // `bit_count_` valid bits.
  uint32_t interval_ = kMinInterval;
  uint32_t code_ = 0;
  uint32_t code_extension_ = 0;
  uint32_t bit_count_ = 64;

  const uint32_t* words_;
  // The bit offsets in `words_` of the next bit to load and of the segment's end. All bits past the end read as ones.
  uint32_t position_ = 0;
  uint32_t end_ = 0;
  // The word offset of the next segment.
  uint32_t next_segment_ = 0;
  const TransitionTable* transitions_;
  PrefetchedWords& prefetched_;
  uint32_t one_;
};

}  // namespace
}  // namespace subband::cuda
