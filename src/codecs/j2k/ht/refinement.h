// The HT SigProp (significance propagation) and MagRef (magnitude refinement) passes (T.814 7.4 and 7.5). They depend
// only on significance, so the decoder runs them between the VLC and MagSgn stages of the cleanup pass.
//
// They produce one refinement word per group of 4x4 samples. Bit 4x + y is the refinement bit of sample (x, y), and bit
// 16 + 4x + y is its sign if SigProp made it significant.
#pragma once

#include <cstdint>

#include "codecs/j2k/ht/decode.h"
#include "codecs/j2k/plan/jobs.h"
#include "simd/scalar.h"

namespace subband::ht {

// Reads the SigProp bit-stream forward or the MagRef bit-stream backward. Each has its own stuffing rule (T.814 7.1.5
// and 7.1.6).
template <bool kBackwards>
class RefinementBitReader {
 public:
  SUBBAND_INLINE explicit RefinementBitReader(const BlockJob& job)
      : next_(job.data + (kBackwards ? job.length : job.cleanup_length)),
        remaining_bytes_(job.length - job.cleanup_length) {}

  // Buffers at least 32 bits, which is the most that one group consumes.
  SUBBAND_INLINE void refill() {
    while (bit_count_ < 32) {
      uint32_t byte = 0;
      if (remaining_bytes_ > 0) {
        byte = kBackwards ? *--next_ : *next_++;
        --remaining_bytes_;
      }
      const bool stuffed = kBackwards ? last_byte_ > 0x8F && (byte & 0x7F) == 0x7F : last_byte_ == 0xFF;
      bits_ |= uint64_t{stuffed ? byte & 0x7F : byte} << bit_count_;
      bit_count_ += stuffed ? 7 : 8;
      last_byte_ = byte;
    }
  }

  // Returns `sample_bit` if the next bit is 1, and otherwise 0.
  SUBBAND_INLINE uint32_t read_bit(uint32_t sample_bit) {
    const uint32_t result = (bits_ & 1) != 0 ? sample_bit : 0;
    bits_ >>= 1;
    --bit_count_;
    return result;
  }

  // Reads one bit into each set position of `mask`, from the least significant (as x86 PDEP does).
  SUBBAND_INLINE uint32_t deposit_bits(uint32_t mask) {
    uint32_t result = 0;
    for (; mask != 0; mask &= mask - 1) result |= read_bit(mask & (0 - mask));
    return result;
  }

 private:
  const uint8_t* next_;
  uint32_t remaining_bytes_;
  uint32_t last_byte_ = kBackwards ? 0xFF : 0;
  uint64_t bits_ = 0;
  uint32_t bit_count_ = 0;
};

SUBBAND_INLINE uint32_t dilate_vertically(uint32_t mask) {
  return mask | ((mask & 0x7777) << 1) | ((mask & 0xEEEE) >> 1);
}

// Returns the neighbors of `mask` that are later in scan order. The result may have bits beyond the group's 16.
SUBBAND_INLINE uint32_t get_later_neighbors(uint32_t mask) {
  return ((mask & 0x7777) << 1) | (dilate_vertically(mask) << 4);
}

// Runs the SigProp pass over all groups, for the decoder and the encoder. The Coder parameter provides:
//   get_significance(quad_row, group)   half of a group's cleanup significance: two bits in each of the four columns
//   code_group(index, significant, candidates, eligible)   returns the `eligible` samples that become significant
//   get_newly_significant(index)        returns a mask that includes the result of `code_group` for that group
template <class Coder>
class SigPropScan {
 public:
  SUBBAND_INLINE SigPropScan(const BlockJob& job, Coder& coder) : job_(job), coder_(coder) {}

  SUBBAND_INLINE void run() {
    for (uint32_t stripe = 0; stripe < get_stripe_count(job_); ++stripe) scan_stripe(stripe);
  }

 private:
  [[nodiscard]] SUBBAND_INLINE uint32_t get_significance(uint32_t quad_row, uint32_t group) const {
    return quad_row < get_quad_rows(job_) && group < get_pair_columns(job_) ? coder_.get_significance(quad_row, group)
                                                                            : 0;
  }

  // Returns the top and bottom samples of a group whose vertical neighbor in an adjacent stripe is significant.
  [[nodiscard]] SUBBAND_INLINE uint32_t get_adjacent_stripe_neighbors(uint32_t stripe, uint32_t group) const {
    uint32_t neighbors = 0;
    if (stripe > 0 && group < get_pair_columns(job_)) {
      const uint32_t newly_significant = coder_.get_newly_significant(((stripe - 1) * get_pair_columns(job_)) + group);
      neighbors = ((get_significance((2 * stripe) - 1, group) >> 1) | (newly_significant >> 3)) & 0x1111;
    }
    const bool is_causal = (job_.style & block_style::kVerticallyCausal) != 0;
    return is_causal ? neighbors : neighbors | ((get_significance((2 * stripe) + 2, group) & 0x1111) << 3);
  }

  SUBBAND_INLINE void scan_stripe(uint32_t stripe) {
    const uint32_t rows = 0x1111 * ((1U << min(job_.height - (4 * stripe), 4U)) - 1);
    // A dilated mask marks the samples that have a significant sample in their column, at most one row away.
    uint32_t previous_dilated = 0;
    uint32_t next = get_significance(2 * stripe, 0) | (get_significance((2 * stripe) + 1, 0) << 2);
    uint32_t next_dilated = dilate_vertically(next) | get_adjacent_stripe_neighbors(stripe, 0);
    for (uint32_t group = 0; group < get_pair_columns(job_); ++group) {
      const uint32_t significant = next;
      const uint32_t dilated = next_dilated;
      next = get_significance(2 * stripe, group + 1) | (get_significance((2 * stripe) + 1, group + 1) << 2);
      next_dilated = dilate_vertically(next) | get_adjacent_stripe_neighbors(stripe, group + 1);

      const uint32_t eligible = rows & ((1U << (4 * min(job_.width - (4 * group), 4U))) - 1) & ~significant;
      const uint32_t has_neighbor =
          dilated | (dilated << 4) | (dilated >> 4) | (previous_dilated >> 12) | (next_dilated << 12);
      const uint32_t newly_significant =
          coder_.code_group((stripe * get_pair_columns(job_)) + group, significant, has_neighbor & eligible, eligible);
      previous_dilated = dilated | dilate_vertically(newly_significant);
    }
  }

  const BlockJob& job_;
  Coder& coder_;
};

class RefinementDecoder {
 public:
  // `records` has `stride` words per quad row. `groups` receives `get_pair_columns(job)` refinement words per stripe.
  SUBBAND_INLINE RefinementDecoder(const BlockJob& job, const uint32_t* records, uint32_t stride, uint32_t* groups)
      : job_(job), records_(records), stride_(stride), groups_(groups), sigprop_(job), magref_(job) {}

  SUBBAND_INLINE void decode() { SigPropScan(job_, *this).run(); }

  [[nodiscard]] SUBBAND_INLINE uint32_t get_significance(uint32_t quad_row, uint32_t group) const {
    const uint32_t pair = records_[(quad_row * stride_) + group];
    const uint32_t quads = (pair | (pair >> 4)) & 0x000F000F;
    const uint32_t bytes = (quads | (quads >> 8)) & 0x0F0F;
    return (bytes | (bytes << 2)) & 0x3333;
  }
  [[nodiscard]] SUBBAND_INLINE uint32_t get_newly_significant(uint32_t index) const { return groups_[index]; }

  SUBBAND_INLINE uint32_t code_group(uint32_t index, uint32_t significant, uint32_t candidates, uint32_t eligible) {
    sigprop_.refill();
    uint32_t newly_significant = 0;
    while (candidates != 0) {
      const uint32_t sample_bit = candidates & (0 - candidates);
      const uint32_t decoded_bit = sigprop_.read_bit(sample_bit);
      newly_significant |= decoded_bit;
      candidates = (candidates ^ sample_bit) | (get_later_neighbors(decoded_bit) & eligible);
    }
    uint32_t word = newly_significant | (sigprop_.deposit_bits(newly_significant) << 16);
    if (job_.pass_count > 2) {
      magref_.refill();
      word |= magref_.deposit_bits(significant);
    }
    groups_[index] = word;
    return newly_significant;
  }

 private:
  const BlockJob& job_;
  const uint32_t* records_;
  uint32_t stride_;
  uint32_t* groups_;
  RefinementBitReader<false> sigprop_;
  RefinementBitReader<true> magref_;
};

// The encoder's masks, with one element per group of 4x4 samples.
struct RefinementMasks {
  // The padding allows vector loads past the last group.
  static constexpr uint32_t kCapacity = 256 + 16;

  uint16_t significant[kCapacity];
  uint16_t refinement[kCapacity];
  uint16_t negative[kCapacity];
  // The samples that the SigProp pass codes, and those that it makes significant.
  uint16_t visited[kCapacity];
  uint16_t newly_significant[kCapacity];
};

// Computes `visited` and `newly_significant` of RefinementMasks from the other masks.
class SigPropSearch {
 public:
  SUBBAND_INLINE SigPropSearch(const BlockJob& job, RefinementMasks& masks) : job_(job), masks_(masks) {}

  SUBBAND_INLINE void run() { SigPropScan(job_, *this).run(); }

  [[nodiscard]] SUBBAND_INLINE uint32_t get_significance(uint32_t quad_row, uint32_t group) const {
    return (masks_.significant[(quad_row / 2 * get_pair_columns(job_)) + group] >> (quad_row % 2 * 2)) & 0x3333;
  }
  [[nodiscard]] SUBBAND_INLINE uint32_t get_newly_significant(uint32_t index) const {
    return masks_.newly_significant[index];
  }

  // The encoder knows every bit in advance, so each iteration adds the neighbors of all candidates at once.
  SUBBAND_INLINE uint32_t code_group(uint32_t index, uint32_t /*significant*/, uint32_t candidates, uint32_t eligible) {
    const uint32_t ones = masks_.refinement[index];
    uint32_t visited = candidates | (get_later_neighbors(candidates & ones) & eligible);
    while ((visited & ones) != (candidates & ones)) {
      candidates = visited;
      visited |= get_later_neighbors(candidates & ones) & eligible;
    }
    masks_.visited[index] = static_cast<uint16_t>(visited);
    masks_.newly_significant[index] = static_cast<uint16_t>(visited & ones);
    return visited & ones;
  }

 private:
  const BlockJob& job_;
  RefinementMasks& masks_;
};

}  // namespace subband::ht
