// The MagSgn stage of a code-block in an `int16` plane, with two samples in each 32-bit word. It computes the same as
// MagSgnDecoder (magsgn_decoder-inl.h) in about half the instructions.
//
// A lane has one quad as two words, for its top and bottom rows, and the left sample is the low half. A flag is bit 0
// of each half, so a multiplication by it selects a value for both samples.
#pragma once

#include <cstdint>

#include "codecs/j2k/ht/tables.h"
#include "codecs/j2k/plan/jobs.h"
#include "simd/bits.h"
#include "simd/cuda.cuh"
#include "simd/instructions.cuh"

namespace subband::cuda {
namespace {

struct PackedQuad {
  uint32_t rows[2];
};

class PackedMagSgnDecoder {
 public:
  // The job must have one pass and no ROI shift. Its exponent bounds are then at most 16, and its magnitudes, even if
  // they are corrupt, below 2^16.
  __device__ __forceinline__ explicit PackedMagSgnDecoder(const BlockJob& job)
      : magnitude_bits_(job.bit_planes + job.fraction_bits),
        step_(make_opaque(1U << (magnitude_bits_ - 1U - job.zero_bit_planes))),
        midpoint_(3 * step_ / 2),
        bound_limit_(job.zero_bit_planes + 2U) {}

  // Decodes the next quad row. `states` and `residual` are the two bytes of the lane's record.
  template <class Stream>
  __device__ __forceinline__ PackedQuad decode(uint32_t states, uint32_t residual, Stream& stream) {
    // Rows of insignificant quads are common in lossy code-blocks.
    if (!warp_any((states | residual) != 0)) {
      bottom_ = 0;
      return {};
    }
    // This moves the bits of the right samples 16 above those of the left ones.
    const uint32_t spread = states * 0x4001;
    uint32_t significant[2];
    uint32_t known[2];
    uint32_t known_ones[2];
    SUBBAND_UNROLL
    for (int row = 0; row < 2; ++row) {
      known[row] = (spread >> (4 + row)) & kFlags;
      significant[row] = ((spread >> row) & kFlags) | known[row];
      known_ones[row] = (spread >> row) & known[row];
    }
    const uint32_t bound = compute_bound(significant[0] + significant[1], residual);

    const uint32_t top_lengths = (significant[0] * bound) - known[0];
    const uint32_t column_lengths = top_lengths + (significant[1] * bound) - known[1];
    // The high half is the quad's length. The low half never carries into it.
    const uint32_t length = column_lengths * kFlags;
    const uint32_t end = warp_inclusive_scan(length);
    const uint32_t position = stream.get_position() + ((end - length) >> 16);
    stream.skip_bits(warp_broadcast_last(end) >> 16);
    const uint32_t left = stream.peek_short_bits(position);
    const uint32_t right = stream.peek_short_bits(position + column_lengths);
    const uint32_t bits[2] = {pack_low_halves(left, right),
                              pack_low_halves(shift_right(left, top_lengths), right >> (top_lengths >> 16))};

    const uint32_t top_bit = make_opaque(1U << (bound - 1));
    PackedQuad quad;
    SUBBAND_UNROLL
    for (int row = 0; row < 2; ++row) {
      const uint32_t mask = (((2 * significant[row]) - known[row]) * top_bit) - significant[row];
      const uint32_t values = (bits[row] & mask) + (known_ones[row] * top_bit);
      const uint32_t negative = values & kFlags;
      bottom_ = (values - negative) >> 1;
      const uint32_t magnitudes = (bottom_ * step_) + (significant[row] * midpoint_);
      all_magnitudes_ |= magnitudes;
      // A negative sample's magnitude is not 0, so the increment does not carry.
      quad.rows[row] = (magnitudes ^ (negative * 0xFFFF)) + negative;
    }
    return quad;
  }

  [[nodiscard]] __device__ __forceinline__ bool has_exceeded_bit_planes() const {
    return max_bound_ > bound_limit_ || ((all_magnitudes_ | (all_magnitudes_ << 16)) >> 16 >> magnitude_bits_) != 0;
  }

 private:
  static constexpr uint32_t kFlags = 0x00010001;

  static __device__ __forceinline__ uint32_t pack_low_halves(uint32_t low, uint32_t high) {
    return __byte_perm(low, high, 0x5410);
  }

  // Returns the exponent bound (T.814 7.3.7). `significant_counts` has the significant samples of each column.
  __device__ __forceinline__ uint32_t compute_bound(uint32_t significant_counts, uint32_t residual) {
    // The first and the last lane receive their own value, which does not change the OR.
    const uint32_t above = bottom_ | funnel_shift_right(__shfl_up_sync(kFullWarpMask, bottom_, 1),
                                                        __shfl_down_sync(kFullWarpMask, bottom_, 1), 16);
    const uint32_t predictor = 16 - count_leading_zeros(above | (above << 16) | 0x10000);
    const uint32_t bound = (significant_counts * kFlags >= 0x20000 ? predictor : 1) + residual;
    max_bound_ = max(max_bound_, bound);
    return min(bound, bound_limit_);
  }

  uint32_t magnitude_bits_;
  uint32_t step_;
  uint32_t midpoint_;
  uint32_t bound_limit_;
  // The magnitudes minus 1 of the previous quad row's bottom samples.
  uint32_t bottom_ = 0;
  uint32_t max_bound_ = 0;
  uint32_t all_magnitudes_ = 0;
};

}  // namespace
}  // namespace subband::cuda
