#pragma once

#include <cstddef>
#include <cstdint>

#include "codecs/j2k/plan/coded_block.h"
#include "simd/cuda.cuh"

namespace subband::cuda {

// Compacts the blocks' bytes and truncation points into `packed`, so that one D2H copy fetches them. Updates the
// pointers in `blocks`, and adds the total size to `*packed_bytes`.
void launch_pack_blocks(CodedBlock* blocks, uint32_t count, std::byte* packed, uint64_t* packed_bytes,
                        const LaunchContext& launch_context);

void preload_pack_kernel();

}  // namespace subband::cuda
