#include "codecs/j2k/cuda/pack.h"

namespace subband::cuda {
namespace {

constexpr uint32_t kThreads = 128;

__device__ __forceinline__ std::byte* copy_words(const void* source, uint32_t bytes, std::byte* destination) {
  const uint32_t word_count = ceil_div(bytes, 8U);
  for (uint32_t i = get_lane_index(); i < word_count; i += kWarpSize)
    reinterpret_cast<uint64_t*>(destination)[i] = static_cast<const uint64_t*>(source)[i];
  return destination + (size_t{8} * word_count);
}

// Each warp compacts one code block. Lane 0 reserves the block's space in `packed` with an atomic add, so the order is
// arbitrary. The warp then copies the bytes and truncation points as coalesced 8-byte words, and lane 0 updates the
// block's pointers.
__global__ void __launch_bounds__(kThreads)
    pack_blocks_kernel(CodedBlock* blocks, uint32_t count, std::byte* packed, uint64_t* packed_bytes) {
  if (get_global_thread_index() / kWarpSize >= count) return;
  CodedBlock& block = blocks[get_global_thread_index() / kWarpSize];
  const uint32_t point_bytes = block.truncation_points != nullptr ? block.pass_count * sizeof(CodedPass) : 0;
  unsigned long long offset = 0;  // NOLINT(google-runtime-int): what atomicAdd takes
  if (get_lane_index() == 0)
    offset = atomicAdd(reinterpret_cast<decltype(offset)*>(packed_bytes), round_up(block.length, 8U) + point_bytes);
  std::byte* const data = packed + __shfl_sync(kFullWarpMask, offset, 0);
  std::byte* const points = copy_words(block.data, block.length, data);
  copy_words(block.truncation_points, point_bytes, points);
  __syncwarp();
  if (get_lane_index() != 0) return;
  block.data = reinterpret_cast<uint8_t*>(data);
  if (block.truncation_points != nullptr) block.truncation_points = reinterpret_cast<CodedPass*>(points);
}

}  // namespace

void launch_pack_blocks(CodedBlock* blocks, uint32_t count, std::byte* packed, uint64_t* packed_bytes,
                        const LaunchContext& launch_context) {
  launch_kernel(pack_blocks_kernel, {ceil_div(count, kThreads / kWarpSize), kThreads}, launch_context, blocks, count,
                packed, packed_bytes);
}

void preload_pack_kernel() { preload_kernels(pack_blocks_kernel); }

}  // namespace subband::cuda
