#pragma once

#include <cstdint>
#include <span>

#include "codecs/j2k/plan/block_views.h"

namespace subband::ht {

// As `decode_blocks`, but it may leave rows of zeros unwritten in each code-block whose element of `skipped_rows` is
// nonzero. On return, bit i of each element tells whether it did so with row i.
void decode_blocks_without_zero_rows(std::span<BlockTask> blocks, std::span<uint64_t> skipped_rows);

}  // namespace subband::ht
