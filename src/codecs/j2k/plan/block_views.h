// Code-block jobs with their memory, as the Tier-1 kernels receive them.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "codecs/j2k/plan/jobs.h"
#include "pixels/views.h"

namespace subband {

// A code-block to decode on the CPU. The kernel sets `error`.
struct BlockTask {
  const BlockJob* job;
  const PlaneView* plane;
  BlockError error;
};

// Each block coder maps its code-blocks to ranks below this number. Sorting by rank puts expensive code-blocks first,
// and makes those that can share a SIMD vector or a warp adjacent.
inline constexpr uint32_t kBlockRanks = 256;

inline constexpr size_t kScratchUnit = 32;

// A code-block on the device. Kernels may read the aligned 16 bytes before and after its codeword.
struct DeviceBlock {
  BlockJob job;
  // The offset of its scratch memory, in units of kScratchUnit bytes. That memory is not initialized.
  uint32_t scratch_offset;
  uint32_t rank;
};

// The code-blocks of one coder in one sub-batch.
struct DeviceBlocks {
  const DeviceBlock* blocks;
  // `count` indices into `blocks` and `errors`, sorted by rank.
  const uint32_t* order;
  const PlaneView* planes;
  std::byte* scratch;
  // The kernels write the entry of every code-block.
  BlockError* errors;
  uint32_t count;
  // The maxima over these code-blocks select kernel variants and shared memory sizes.
  uint32_t max_width;
  uint32_t max_bit_planes;
  uint32_t max_passes;
  uint32_t max_roi_shift;

  void update_maxima(uint32_t width, uint32_t bit_planes, uint32_t pass_count, uint32_t roi_shift) {
    max_width = std::max(max_width, width);
    max_bit_planes = std::max(max_bit_planes, bit_planes);
    max_passes = std::max(max_passes, pass_count);
    max_roi_shift = std::max(max_roi_shift, roi_shift);
  }
};

}  // namespace subband
