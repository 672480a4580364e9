// Reconstructs the coefficients of a code-block whose magnitudes fit 15 bits, with one group per lane. It computes the
// same as reconstruction-inl.h, but transposes all 32 samples of the masks at once and keeps two samples in each word.
#pragma once

#include <cstddef>
#include <cstdint>

#include "codecs/j2k/classic/layout.h"
#include "codecs/j2k/plan/block_views.h"
#include "simd/bits.h"
#include "simd/cuda.cuh"

namespace subband::cuda {
namespace {

// A sample's 16 bits are its midpoint bit, this many bit-planes and its sign.
constexpr uint32_t kMaxPackedPlanes = 14;

// Returns whether `reconstruct_packed_block` applies. Each row of a group must consist of aligned vectors.
__device__ __forceinline__ bool can_reconstruct_packed(const BlockJob& job, const PlaneView& plane) {
  return (plane.coefficient_type == CoefficientType::int16 || plane.coefficient_type == CoefficientType::int32) &&
         job.roi_shift == 0 && job.width % 8 == 0 && job.bit_planes - job.zero_bit_planes + job.fraction_bits <= 15 &&
         classic::get_coded_plane_count(job) <= kMaxPackedPlanes &&
         (reinterpret_cast<uintptr_t>(plane.get_address(job.x, job.y)) | plane.stride) % sizeof(uint4) == 0;
}

// Exchanges bit kDistance of the word index with that of the bit index. kLowBits are the bits whose index lacks it.
template <int kDistance, uint32_t kLowBits>
__device__ __forceinline__ void transpose_bits(uint32_t (&words)[16]) {
  SUBBAND_UNROLL
  for (int i = 0; i < 16; ++i) {
    if ((i & kDistance) != 0) continue;
    const uint32_t first = words[i];
    words[i] = merge_bits<kLowBits>(first, words[i + kDistance] << kDistance);
    words[i + kDistance] = merge_bits<kLowBits>(first >> kDistance, words[i + kDistance]);
  }
}

// Loads the 16 bits of a group's samples, as one mask for each bit. `masks` points to the group's sign mask.
__device__ __forceinline__ void load_sample_bits(const BlockJob& job, const uint32_t* masks, uint32_t group_count,
                                                 bool has_midpoint_bit, uint32_t (&words)[16]) {
  uint32_t upper_planes = 0;
  SUBBAND_UNROLL
  for (uint32_t mask = 1; mask <= kMaxPackedPlanes; ++mask) {
    words[mask] = mask <= classic::get_coded_plane_count(job) ? __ldg(masks + (size_t{mask} * group_count)) : 0;
    if (mask > 1) upper_planes |= words[mask];
  }
  const uint32_t significant = upper_planes | words[1];
  // If the last pass is significance propagation, samples that were already significant lack their lowest bit, so their
  // midpoint is one bit-plane higher.
  const uint32_t unrefined = job.pass_count % 3 == 2 ? upper_planes : 0;
  words[0] = has_midpoint_bit ? significant & ~unrefined : 0;
  words[1] |= unrefined;
  words[15] = __ldg(masks) & significant;
}

// Converts two samples from sign and magnitude to two's complement, and rotates the magnitudes left by `shift` mod 32.
__device__ __forceinline__ uint32_t scale_sample_pair(uint32_t samples, uint32_t shift) {
  const uint32_t magnitudes = samples & 0x7FFF7FFF;
  const uint32_t negative = (samples - magnitudes) >> 15;
  // A negative sample's magnitude is not 0, so the increment does not carry.
  return (funnel_shift_left(magnitudes, magnitudes, shift) ^ (negative * 0xFFFF)) + negative;
}

__device__ __forceinline__ void store_sample_pairs(const uint32_t (&pairs)[2][2], CoefficientType coefficient_type,
                                                   uint4* destination) {
  if (coefficient_type == CoefficientType::int16) {
    *destination = {pairs[0][0], pairs[0][1], pairs[1][0], pairs[1][1]};
    return;
  }
  const auto widen_sample = [&](int index) {
    return as_unsigned(as_signed(pairs[index / 4][index / 2 % 2] << (index % 2 == 0 ? 16 : 0)) >> 16);
  };
  destination[0] = {widen_sample(0), widen_sample(1), widen_sample(2), widen_sample(3)};
  destination[1] = {widen_sample(4), widen_sample(5), widen_sample(6), widen_sample(7)};
}

// All lanes of a warp must call this.
__device__ __forceinline__ void reconstruct_packed_block(const BlockJob& job, const PlaneView& plane,
                                                         const uint32_t* masks, uint32_t group_count) {
  // The bit of a coefficient that receives the midpoint, or -1.
  const int midpoint_bit =
      job.bit_planes - job.zero_bit_planes + job.fraction_bits - 1 - as_signed(classic::get_coded_plane_count(job));
  const uint32_t pitch = classic::get_group_pitch(job);
  SUBBAND_NO_UNROLL
  for (uint32_t group = get_lane_index(); group < group_count; group += kWarpSize) {
    const uint32_t x = group % pitch * 8;
    const uint32_t y = group / pitch * 4;
    if (x >= job.width) continue;
    uint32_t words[16];
    load_sample_bits(job, masks + group, group_count, midpoint_bit >= 0, words);
    transpose_bits<1, 0x55555555>(words);
    transpose_bits<2, 0x33333333>(words);
    transpose_bits<4, 0x0F0F0F0F>(words);
    // Byte c of word 3 - row is now the low byte of the sample in column 2c + 1. Column 2c is four words later, and the
    // high bytes are eight words later.
    std::byte* destination = plane.get_address(job.x + x, job.y + y);
    SUBBAND_UNROLL
    for (uint32_t row = 0; row < 4; ++row, destination += plane.stride) {
      uint32_t pairs[2][2];
      SUBBAND_UNROLL
      for (uint32_t half = 0; half < 2; ++half) {
        const uint32_t selector = half == 0 ? 0x5140 : 0x7362;
        const uint32_t even = __byte_perm(words[7 - row], words[15 - row], selector);
        const uint32_t odd = __byte_perm(words[3 - row], words[11 - row], selector);
        pairs[half][0] = scale_sample_pair(__byte_perm(even, odd, 0x5410), midpoint_bit);
        pairs[half][1] = scale_sample_pair(__byte_perm(even, odd, 0x7632), midpoint_bit);
      }
      if (y + row < job.height)
        store_sample_pairs(pairs, plane.coefficient_type, reinterpret_cast<uint4*>(destination));
    }
  }
}

}  // namespace
}  // namespace subband::cuda
