// The drivers' interface to the HTJ2K block decoder (T.814 clause 7). README.md describes the design.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "base/geometry.h"
#include "codecs/j2k/plan/block_views.h"
#include "simd/scalar.h"

namespace subband::cuda {
struct LaunchContext;
}

namespace subband::ht {

// Returns the sort key of a code-block. Blocks of one rank have the same width and height, rounded up to powers of two.
// Blocks without passes sort last.
inline uint32_t get_rank(const BlockJob& job) {
  if (job.pass_count == 0) return kBlockRanks - 1;
  const uint32_t log2_columns = bit_width((job.width - 1U) | 3U) - 2;
  const uint32_t log2_rows = bit_width((job.height - 1U) | 3U) - 2;
  return ((8 - log2_columns - log2_rows) * 9) + log2_rows;
}

SUBBAND_INLINE uint32_t get_quad_rows(const BlockJob& job) { return (job.height + 1U) / 2; }
SUBBAND_INLINE uint32_t get_quad_columns(const BlockJob& job) { return (job.width + 1U) / 2; }
SUBBAND_INLINE uint32_t get_pair_columns(const BlockJob& job) { return (job.width + 3U) / 4; }
SUBBAND_INLINE uint32_t get_stripe_count(const BlockJob& job) { return (job.height + 3U) / 4; }

// The CUDA scratch memory contains one word per quad pair and then, if there are refinement passes, one word per group
// of 4x4 samples.
SUBBAND_INLINE uint32_t get_record_word_count(const BlockJob& job) {
  return round_up(get_pair_columns(job) * get_quad_rows(job), 4U);
}
inline size_t get_decode_scratch_bytes(const BlockJob& job) {
  if (job.pass_count == 0) return 0;
  return sizeof(uint32_t) *
         (get_record_word_count(job) + (job.pass_count > 1 ? get_pair_columns(job) * get_stripe_count(job) : 0));
}

// CPU kernel. It is fastest if `blocks` is sorted by `get_rank`.
void decode_blocks(std::span<BlockTask> blocks);

void decode_blocks(const DeviceBlocks& blocks, const cuda::LaunchContext& launch_context);
void preload_decode_kernels();

}  // namespace subband::ht
