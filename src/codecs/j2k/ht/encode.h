// The drivers' interface to the HTJ2K block encoder (T.814 Annex F). README.md describes the design.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "base/geometry.h"
#include "codecs/j2k/ht/decode.h"
#include "codecs/j2k/plan/coded_block.h"

namespace subband::ht {

SUBBAND_INLINE uint32_t get_cleanup_plane(const BlockJob& job) {
  return job.bit_planes - min<uint32_t>(job.zero_bit_planes + 1U, job.bit_planes);
}

// Returns the index that bit-plane `plane` had before the ROI shift, or 0 for a plane that the shift added.
SUBBAND_INLINE uint32_t get_unscaled_plane(const BlockJob& job, uint32_t plane) {
  return max<uint32_t>(plane, job.roi_shift) - job.roi_shift;
}

// Returns how many fraction bits the distortion estimate uses: up to three, if the word has unused bits for them.
SUBBAND_INLINE uint32_t get_distortion_fraction_bits(const BlockJob& job) {
  const uint32_t free_bits = (job.bit_planes > 30 ? kMaxBitPlanes : 30) - job.bit_planes;
  return min(min(free_bits, 3U), job.fraction_bits);
}

// Upper bounds on the VLC bits of a quad pair, and on the MEL bits of one MEL symbol.
inline constexpr uint32_t kMaxPairBits = 38;
inline constexpr uint32_t kMaxMelSymbolBits = 6;

// At most one output bit in 16 is a stuffing bit.
SUBBAND_INLINE constexpr uint32_t get_max_stuffed_bytes(uint32_t bits) { return (bits / 15 * 2) + 4; }

// Kernels store whole vectors or warps, so they write up to this many bytes past their output.
inline constexpr uint32_t kWriteMargin = 128;

SUBBAND_INLINE uint32_t get_max_vlc_bytes(const BlockJob& job) {
  return get_max_stuffed_bytes(get_pair_columns(job) * get_quad_rows(job) * kMaxPairBits) + 2;
}

// A sample adds at most two bits to the refinement segment.
SUBBAND_INLINE uint32_t get_max_refinement_bytes(const BlockJob& job) {
  return job.pass_count > 1 ? get_max_stuffed_bytes(2U * job.width * job.height) + 4 : 0;
}

// The capacity is a multiple of kScratchUnit, which keeps consecutive buffers aligned.
SUBBAND_INLINE size_t get_coded_capacity(const BlockJob& job) {
  const uint32_t magsgn = get_max_stuffed_bytes((job.zero_bit_planes + 2U) * job.width * job.height);
  const uint32_t mel =
      get_max_stuffed_bytes(get_pair_columns(job) * ((2 * get_quad_rows(job)) + 1) * kMaxMelSymbolBits);
  return round_up<size_t>(magsgn + mel + get_max_vlc_bytes(job) + get_max_refinement_bytes(job) + kWriteMargin,
                          kScratchUnit);
}

// Scratch memory buffers the bytes whose final offset is not yet known: first those of VLC, and later those of SigProp
// and MagRef.
SUBBAND_INLINE uint32_t get_magref_scratch_offset(const BlockJob& job) {
  return round_up(get_max_refinement_bytes(job), 4U) + kWriteMargin;
}
SUBBAND_INLINE size_t get_encode_scratch_bytes(const BlockJob& job) {
  return max(get_max_vlc_bytes(job) + kWriteMargin, 2 * get_magref_scratch_offset(job));
}

void encode_blocks(std::span<EncodeBlockTask> blocks);

// `coded` has the same indices as `blocks.blocks`.
void encode_blocks(const DeviceBlocks& blocks, CodedBlock* coded, const cuda::LaunchContext& launch_context);
void preload_encode_kernels();

}  // namespace subband::ht
