// The division of a code-block into groups, each 8 columns of a 4-row stripe (T.800 D.1), and the state of a group.
#pragma once

#include <cstdint>

#include "base/portable.h"
#include "codecs/j2k/plan/jobs.h"
#include "simd/scalar.h"

namespace subband::classic {

// The result of comparing two words: bool for a scalar, and a mask for a vector.
template <class Word>
using LaneMask = decltype(Word() == Word());

// A mask has one bit per sample of a group, in scan order from the most significant bit. Each hexadecimal digit is one
// column.
inline constexpr uint32_t kFirstSample = 0x80000000;
inline constexpr uint32_t kTopRow = 0x88888888;
inline constexpr uint32_t kBottomRow = 0x11111111;

struct alignas(16) GroupState {
  uint32_t significant;
  uint32_t negative;
  // The samples that this bit-plane's significance propagation pass coded, or to which its magnitude refinement pass
  // gave a 1.
  uint32_t marked;
  // The significant samples that have been refined at least once, and the insignificant ones that lie outside the
  // code-block.
  uint32_t refined;
};

SUBBAND_INLINE uint32_t get_group_columns(const BlockJob& job) { return (job.width + 7U) / 8; }
SUBBAND_INLINE uint32_t get_stripe_count(const BlockJob& job) { return (job.height + 3U) / 4; }

// GroupCursor loads a group two iterations ahead, with the group above it. A pitch of at least 3 ensures that the
// latter is already final.
SUBBAND_INLINE uint32_t get_group_pitch(const BlockJob& job) { return max(get_group_columns(job), 3U); }

// The CUDA capacity is rounded up to a power of two, so that more warps have equal capacities and can coalesce their
// accesses.
SUBBAND_INLINE uint32_t get_group_state_bytes(uint32_t group_count) {
  return sizeof(GroupState) << bit_width(group_count - 1);
}

enum class Pass : uint8_t { significance, refinement, cleanup };

// The first bit-plane has only a cleanup pass, and each later one has three passes.
SUBBAND_INLINE uint32_t get_coded_plane_count(const BlockJob& job) { return (job.pass_count + 4U) / 3; }

// The decoder outputs these masks for each group: mask 0 has the signs, and the bit-planes follow from the least
// significant coded one.
SUBBAND_INLINE uint32_t get_mask_count(const BlockJob& job) { return get_coded_plane_count(job) + 1; }

// An upper bound on the bytes that one pass consumes: two decisions per sample, each of at most 15 bits.
inline constexpr uint32_t kMaxPassBytes = 20000;

// This many words follow the complete words of an unstuffed segment. They contain its last bits, and then ones.
inline constexpr uint32_t kPaddingWords = 3;

SUBBAND_INLINE bool has_multiple_segments(const BlockJob& job) {
  return (job.style & (block_style::kBypass | block_style::kTerminateEachPass)) != 0;
}

// Returns the number of words for all unstuffed segments, each with its bit count and padding.
SUBBAND_INLINE uint32_t get_codeword_capacity(const BlockJob& job) {
  const uint32_t segment_count = has_multiple_segments(job) ? job.pass_count : 1;
  return (min(job.length, job.pass_count * kMaxPassBytes) / 4) + (segment_count * (1 + kPaddingWords));
}

}  // namespace subband::classic
