// The drivers' interface to the Part 1 (EBCOT Tier-1) block encoder (T.800 Annexes C and D). README.md describes the
// design.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "codecs/j2k/classic/symbols.h"
#include "codecs/j2k/plan/coded_block.h"

namespace subband::cuda {
struct LaunchContext;
}

namespace subband::classic {

// Returns a sort key that orders code-blocks by size and then by bit-plane count. The kernels sort nearby blocks again
// once their symbol counts are known.
inline uint32_t get_encode_rank(const BlockJob& job) {
  constexpr uint32_t kMaxPlanes = 27;
  constexpr uint32_t kSizeClassCount = 9;
  static_assert(kSizeClassCount * (kMaxPlanes + 1) <= kBlockRanks);
  const uint32_t size_class = min(bit_width(get_group_count(job) - 1), kSizeClassCount - 1);
  return ((kSizeClassCount - 1 - size_class) * (kMaxPlanes + 1)) + kMaxPlanes - min(kMaxPlanes, job.bit_planes);
}

// The capacity is slightly more than one byte per sample and bit-plane, because the buffer also contains the symbols
// until they are coded.
inline size_t get_coded_capacity(const BlockJob& job) { return EncoderWorkspace::get_byte_count(job); }

// The scratch memory contains the bit-plane masks.
inline size_t get_encode_scratch_bytes(const BlockJob& job) {
  return sizeof(uint32_t) * get_padded_group_count(job) * BitPlaneSlices(job).count;
}

// CPU kernel. It is fastest with at least 48 `blocks`, sorted by `get_encode_rank`.
void encode_blocks(std::span<EncodeBlockTask> blocks);

void encode_blocks(const DeviceBlocks& blocks, CodedBlock* coded, const cuda::LaunchContext& launch_context);
void preload_encode_kernels();

}  // namespace subband::classic
