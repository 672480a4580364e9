// The drivers' interface to the Part 1 (EBCOT Tier-1) block decoder (T.800 Annexes C and D). README.md describes the
// design.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <span>

#include "codecs/j2k/classic/layout.h"
#include "codecs/j2k/plan/block_views.h"

namespace subband::cuda {
struct LaunchContext;
}

namespace subband::classic {

// Returns the sort key of a code-block. Lanes idle least when their blocks have similar sizes, bit-plane counts and
// densities (coded bits per sample and bit-plane). The common sizes, 64x64 and 32x32, get the most density classes.
inline uint32_t get_decode_rank(const BlockJob& job) {
  constexpr uint32_t kMaxPlanes = 14;
  constexpr uint32_t kFirstDensityClass[] = {0, 9, 11, 16, 18};
  static_assert(kMaxPlanes * kFirstDensityClass[4] <= kBlockRanks);
  const uint32_t group_count = get_group_pitch(job) * get_stripe_count(job);
  const uint32_t size_class = 7 - std::clamp(bit_width(group_count - 1), 4U, 7U);
  const uint32_t density_class_count = kFirstDensityClass[size_class + 1] - kFirstDensityClass[size_class];
  const float density =
      static_cast<float>(job.length) / static_cast<float>(4 * group_count * get_coded_plane_count(job));
  const auto density_class =
      static_cast<uint32_t>(std::sqrt(std::min(density, 0.99F)) * static_cast<float>(density_class_count));
  return (kMaxPlanes * kFirstDensityClass[size_class + 1]) - 1 -
         ((min(get_coded_plane_count(job), kMaxPlanes) - 1) * density_class_count) - density_class;
}

// The CUDA scratch memory contains the group states, the bit-plane masks and the unstuffed codeword, in that order.
inline size_t get_decode_scratch_bytes(const BlockJob& job) {
  const uint32_t group_count = get_group_pitch(job) * get_stripe_count(job);
  return get_group_state_bytes(group_count) +
         (sizeof(uint32_t) * ((group_count * get_mask_count(job)) + get_codeword_capacity(job)));
}

// CPU kernel. It is fastest with at least 64 `blocks`, sorted by `get_decode_rank`.
void decode_blocks(std::span<BlockTask> blocks);

void decode_blocks(const DeviceBlocks& blocks, const cuda::LaunchContext& launch_context);
void preload_decode_kernels();

}  // namespace subband::classic
