// Builds the encoder's jobs (forward MCT, forward DWT, quantization and Tier-1) from the codestream parameters.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "codecs/j2k/plan/plans.h"
#include "codecs/j2k/writer/encode_parameters.h"

namespace subband::j2k {

// Plans the tiles with indices in `tiles`. `channel_counts` has the channel count of each pixel buffer; components are
// assigned to those channels in order, and each buffer uses the coordinates of its components. With `may_truncate`,
// irreversible code-blocks keep fraction bits for rate control, and HT ones also get refinement passes.
//
// The jobs ignore the region of interest (ROI): scaling it up (Maxshift, T.800 H.2) is equivalent to adding zero
// bit-planes to all other code-blocks.
EncodePlan plan_tiles(const CodestreamParameters& parameters, Range tiles, std::span<const uint32_t> channel_counts,
                      bool may_truncate);

struct BlockWeight {
  // The image distortion that a squared error of one quantization step causes.
  float weight;
  // The number of zero bit-planes to add for Maxshift. It is 0 inside the ROI, and without an ROI.
  uint8_t background_shift;
};

// Returns one weight for each block job of `plan_tiles` for the same `tiles`.
std::vector<BlockWeight> compute_block_weights(const EncodeParameters& parameters, Range tiles);

}  // namespace subband::j2k
