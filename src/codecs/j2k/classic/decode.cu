// The Part 1 (EBCOT Tier-1) block decoder in CUDA. After the order of the code-blocks is refined, one kernel decodes
// the coding passes with one thread per code-block, and another reconstructs coefficients with one warp per code-block.
#include <algorithm>
#include <cstdint>

#include "base/geometry.h"
#include "codecs/j2k/block_rows.cuh"
#include "codecs/j2k/classic/coding_passes.cuh"
#include "codecs/j2k/classic/decode.h"
#include "codecs/j2k/classic/packed_reconstruction.cuh"
#include "codecs/j2k/classic/reconstruction-inl.h"
#include "codecs/j2k/classic/unstuffing-inl.h"
#include "codecs/j2k/coefficients-inl.h"
#include "simd/bits.h"
#include "simd/cuda.cuh"
#include "simd/instructions.cuh"

namespace subband::cuda {
namespace {

using namespace classic;

constexpr uint32_t kThreadsPerBlock = kDecoderThreads;
constexpr uint32_t kWarpsPerBlock = kThreadsPerBlock / kWarpSize;

__device__ const DecoderTables kTables = make_decoder_tables();

// The arrays that follow the group states in a code-block's scratch memory. The layout must match
// `get_decode_scratch_bytes`.
struct BlockScratch {
  __device__ __forceinline__ BlockScratch(const DeviceBlocks& block_list, const DeviceBlock& block)
      : group_count(get_group_pitch(block.job) * get_stripe_count(block.job)),
        masks(reinterpret_cast<uint32_t*>(block_list.scratch + (block.scratch_offset * kScratchUnit) +
                                          get_group_state_bytes(group_count))),
        codeword(masks + (size_t{group_count} * get_mask_count(block.job))) {}

  uint32_t group_count;
  uint32_t* masks;
  uint32_t* codeword;
};

// Assigns code-blocks, sorted by decreasing cost, to warps. A launch lasts as long as its slowest warp, and a warp
// slows down with each block that it has. The first `warps_per_level` warps therefore get one block each, the next ones
// two, and so on up to full warps.
struct WarpAssignment {
  // Returns the index into `DeviceBlocks::order` of the warp's first code-block.
  [[nodiscard]] SUBBAND_INLINE uint32_t get_first_sorted_index(uint32_t warp_index) const {
    const uint32_t level = warps_per_level == 0 ? kWarpSize - 1 : min(warp_index / warps_per_level, kWarpSize - 1);
    return (warps_per_level * level * (level + 1) / 2) + ((warp_index - (level * warps_per_level)) * (level + 1));
  }

  uint32_t warps_per_level;
};

// Returns `address` unchanged. The shuffle makes it opaque, so nvcc keeps it in a register instead of recomputing it in
// every loop.
template <class T>
__device__ __forceinline__ T* materialize_shared_address(T* address) {
#ifdef __CUDA_ARCH__
  const auto offset = get_shared_offset(address);
  return static_cast<T*>(__cvta_shared_to_generic(__shfl_sync(kFullWarpMask, offset, 0)));
#else
  return address;
#endif
}

// Each thread unstuffs one code-block and decodes its coding passes into bit-plane masks in scratch memory. The lookup
// tables and the MQ context states are in shared memory.
__global__ void __launch_bounds__(kThreadsPerBlock, 5)
    ebcot_decode_passes_kernel(DeviceBlocks block_list, WarpAssignment assignment) {
  __shared__ DecoderTables tables;
  __shared__ uint32_t slots[kSlotCount * kThreadsPerBlock];
  __shared__ PrefetchedWords prefetched[kThreadsPerBlock];
  for (uint32_t i = threadIdx.x; i < sizeof tables / sizeof(uint4); i += kThreadsPerBlock) {
    reinterpret_cast<uint4*>(&tables)[i] = reinterpret_cast<const uint4*>(&kTables)[i];
  }
  __syncthreads();
  const uint32_t warp_index = get_global_thread_index() / kWarpSize;
  const uint32_t sorted_index = assignment.get_first_sorted_index(warp_index) + get_lane_index();
  if (sorted_index >= min(assignment.get_first_sorted_index(warp_index + 1), block_list.count)) return;

  const uint32_t index = block_list.order[sorted_index];
  const DeviceBlock block = block_list.blocks[index];
  const BlockScratch scratch(block_list, block);
  unstuff_codeword(block.job, scratch.codeword);
  __syncwarp();
  const DecoderTables& shared_tables = *materialize_shared_address(&tables);
  ThreadMqDecoder mq(scratch.codeword, &shared_tables.transitions, materialize_shared_address(prefetched)[threadIdx.x],
                     shared_tables.one);
  const GroupGrid grid(block_list, block);
  const ContextSlots context_slots(materialize_shared_address(slots));
  const bool is_correct = WarpPassDecoder(block.job, grid, scratch.masks, mq, context_slots, shared_tables).decode();
  block_list.errors[index] = is_correct ? BlockError::none : BlockError::segmentation_symbol;
  wait_for_async_copies();
}

constexpr uint32_t kSortWindow = 1024;

// Refines the order of each run of kSortWindow code-blocks: those of one rank are sorted by pass count and length, so
// that the threads of a warp have more similar work. A thread finds its position by counting the smaller keys.
__global__ void __launch_bounds__(kSortWindow) ebcot_sort_blocks_kernel(DeviceBlocks block_list) {
  __shared__ uint4 keys[kSortWindow / 4];
  const uint32_t count = min(block_list.count - (blockIdx.x * kSortWindow), kSortWindow);
  // NOLINTNEXTLINE(cppcoreguidelines-pro-type-const-cast): the array is in writable device memory.
  uint32_t* const order = const_cast<uint32_t*>(block_list.order) + (size_t{blockIdx.x} * kSortWindow);
  uint32_t index = 0;
  uint32_t key = UINT32_MAX;
  if (threadIdx.x < count) {
    index = order[threadIdx.x];
    const DeviceBlock& block = block_list.blocks[index];
    // A rank determines the bit-plane count, so only the passes of the last bit-plane differ.
    const uint32_t missing_passes = 2 - ((block.job.pass_count + 1U) % 3);
    key = (block.rank << 24) | (missing_passes << 22) | ((4095 - min(block.job.length / 2, 4095U)) << 10) | threadIdx.x;
  }
  reinterpret_cast<uint32_t*>(keys)[threadIdx.x] = key;
  __syncthreads();
  if (threadIdx.x >= count) return;
  uint32_t position = 0;
  for (uint32_t i = 0; i < ceil_div(count, 4U); ++i) {
    const uint4 four = keys[i];
    position += (four.x < key ? 1 : 0) + (four.y < key ? 1 : 0) + (four.z < key ? 1 : 0) + (four.w < key ? 1 : 0);
  }
  order[position] = index;
}

// Each warp converts one code-block's bit-plane masks to coefficients, with two columns of a stripe per lane. A corrupt
// code-block is filled with zeros.
template <class Word>
__global__ void __launch_bounds__(kThreadsPerBlock) ebcot_reconstruct_kernel(DeviceBlocks block_list) {
  const uint32_t warp_index = get_global_warp_index();
  if (warp_index >= block_list.count) return;
  const uint32_t index = block_list.order[warp_index];
  const DeviceBlock block = block_list.blocks[index];
  const BlockJob& job = block.job;
  const PlaneView plane = block_list.planes[job.plane];
  if (block_list.errors[index] != BlockError::none) return clear_block(plane, job);

  const BlockScratch scratch(block_list, block);
  if (can_reconstruct_packed(job, plane))
    return reconstruct_packed_block(job, plane, scratch.masks, scratch.group_count);
  const uint32_t pairs_per_stripe = 4 * get_group_pitch(job);
  for (uint32_t pair = get_lane_index(); pair < 4 * scratch.group_count; pair += kWarpSize) {
    const uint8_t* const bytes = reinterpret_cast<const uint8_t*>(scratch.masks) + pair;
    const auto load_mask_byte = [&](uint32_t mask) -> Word { return bytes[size_t{mask} * scratch.group_count * 4]; };
    const StripeColumnPair<Word> columns = assemble_columns<Word>(job, load_mask_byte);
    const uint32_t y = pair / pairs_per_stripe * 4;
    std::byte* destination = plane.get_address(job.x, job.y + y);
    SUBBAND_UNROLL
    for (uint32_t row = 0; row < 4; ++row) {
      if (y + row >= job.height) break;
      store_columns(columns.even[row], columns.odd[row], plane.coefficient_type, destination + (row * plane.stride),
                    pair % pairs_per_stripe * 2, job.width);
    }
  }
}

}  // namespace
}  // namespace subband::cuda

namespace subband::classic {

void decode_blocks(const DeviceBlocks& blocks, const cuda::LaunchContext& launch_context) {
  using namespace cuda;
  // If there are too few code-blocks to reach full warps, the assignment uses about this many warps, which is one or
  // two per warp scheduler.
  const uint32_t target_warp_count = 6 * launch_context.sm_count;
  const WarpAssignment assignment{target_warp_count * target_warp_count / (2 * blocks.count)};
  uint32_t thread_blocks = ceil_div(blocks.count, kThreadsPerBlock);
  while (assignment.get_first_sorted_index(thread_blocks * kWarpsPerBlock) < blocks.count) ++thread_blocks;
  launch_kernel(ebcot_sort_blocks_kernel, {ceil_div(blocks.count, kSortWindow), kSortWindow}, launch_context, blocks);
  launch_kernel(ebcot_decode_passes_kernel, {thread_blocks, kThreadsPerBlock}, launch_context, blocks, assignment);
  const auto reconstruct_kernel = needs_64_bit_words(blocks.max_bit_planes) ? ebcot_reconstruct_kernel<uint64_t>
                                                                            : ebcot_reconstruct_kernel<uint32_t>;
  launch_kernel(reconstruct_kernel, {ceil_div(blocks.count, kWarpsPerBlock), kThreadsPerBlock}, launch_context, blocks);
}

void preload_decode_kernels() {
  using namespace cuda;
  preload_kernels(ebcot_sort_blocks_kernel, ebcot_decode_passes_kernel, ebcot_reconstruct_kernel<uint32_t>,
                  ebcot_reconstruct_kernel<uint64_t>);
}

}  // namespace subband::classic
