// The output of the Tier-1 encoders.
//
// They encode an HT code-block with its cleanup pass at the bit-plane that `zero_bit_planes` selects, followed by
// `pass_count` - 1 refinement passes, and a classic code-block with all its passes. A code-block with a `roi_shift`
// lies wholly in the region of interest, and is scaled up by that many bit-planes.
#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "codecs/j2k/plan/block_views.h"

namespace subband {

// A truncation point for PCRD optimization. All backends compute the same values.
struct CodedPass {
  // The number of bytes that decoding this pass and all earlier ones needs.
  uint32_t end;
  // The decrease in the code-block's squared error, in squared quantization steps.
  float distortion_reduction;
};

struct CodedBlock {
  // The codeword. For HT it is the cleanup segment followed by the refinement segment.
  uint8_t* data;
  // One for each pass, or null if they were not requested.
  CodedPass* truncation_points;
  uint32_t length;
  uint16_t cleanup_length;
  // 0 if all quantization indices are zero.
  uint8_t pass_count;
  uint8_t zero_bit_planes;
  // `too_many_bit_planes`, with no passes, if a magnitude exceeds the job's `bit_planes`; otherwise `none`.
  BlockError error;
};

// A code-block to encode on the CPU. The driver points `coded->data` at `get_coded_capacity(job)` bytes, and
// `coded->truncation_points` at `get_max_pass_count(job)` elements or at nothing. The kernel sets the other fields. On
// the device, each DeviceBlock has such a CodedBlock, whose data is aligned to kScratchUnit.
struct EncodeBlockTask {
  const BlockJob* job;
  const PlaneView* plane;
  CodedBlock* coded;
};

SUBBAND_INLINE constexpr uint32_t get_max_pass_count(const BlockJob& job) {
  return job.coder == BlockCoder::ht ? 3 : (3U * job.bit_planes) - 2;
}

// Copies the codewords and truncation points of `blocks` to one allocation of exactly their size, and returns it.
std::shared_ptr<const void> compact_coded_blocks(std::span<CodedBlock* const> blocks);

}  // namespace subband
