// Runs the block encoders directly on arbitrary coefficient planes, without the MCT and DWT.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "codecs/j2k/plan/coded_block.h"
#include "kernels/variants.h"

namespace subband::test {

// A code-block at (job.x, job.y) in its own coefficient plane.
struct BlockInput {
  BlockJob job;
  CoefficientType coefficient_type;
  // job.y + job.height rows of job.x + job.width values.
  std::vector<std::byte> plane;
  bool needs_truncation_points;
};

struct BlockOutput {
  std::vector<uint8_t> bytes;
  std::vector<uint32_t> pass_ends;
  std::vector<float> distortion_reductions;
  uint16_t cleanup_length;
  uint8_t pass_count;
  uint8_t zero_bit_planes;
  BlockError status;

  bool operator==(const BlockOutput&) const = default;
};

// Encodes `blocks`, which must all use the same coder, as one batch. Fails the calling test if the encoder writes
// beyond its declared buffer sizes.
std::vector<BlockOutput> encode_test_blocks(std::span<const BlockInput> blocks, const Variant& variant);

// Expects identical output from every variant, and returns it.
std::vector<BlockOutput> encode_on_all_variants(std::span<const BlockInput> blocks);

}  // namespace subband::test
