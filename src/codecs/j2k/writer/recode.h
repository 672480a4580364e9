// Plans lossless recoding between the Part 1 (EBCOT Tier-1) and HT block coders, without an inverse DWT (T.814 8.8).
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "base/input.h"
#include "codecs/j2k/container/file_headers.h"
#include "codecs/j2k/plan/coded_block.h"
#include "codecs/j2k/plan/plans.h"
#include "codecs/j2k/writer/parameters.h"

namespace subband::j2k {

struct Recoding {
  // The plan has one tile plan for each tile of the grid.
  RecodePlan plan;
  CostEstimate cost;
  // The parameters of the source, changed to the target coder and a single layer.
  CodestreamParameters parameters;
  // The remaining fields describe the source, over all its tiles.
  bool uses_only_target_coder = true;
  bool has_roi = false;
  uint32_t layer_count = 1;
  std::vector<std::string> warnings;
};

// Validates everything that decoding would, except the code-block data. `file` must be in memory.
Recoding plan_recoding(const Input& file, const FileHeaders& headers, Coder target, Limits limits);

// For code-blocks recoded with the classic coder, returns how many coding passes of each reproduce exactly the
// information in its source block.
std::vector<uint8_t> count_source_passes(const RecodePlan& plan, std::span<const CodedBlock> blocks);

}  // namespace subband::j2k
