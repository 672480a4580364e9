// The Part 1 (EBCOT Tier-1) block encoder in CUDA. Its three kernels do context modeling with one warp per code-block,
// MQ coding with one thread per code-block, and bit stuffing with one warp per code-block.
#include <cfloat>
#include <cstdint>
#include <cstring>

#include "base/geometry.h"
#include "codecs/j2k/classic/context_labels-inl.h"
#include "codecs/j2k/classic/context_model-inl.h"
#include "codecs/j2k/classic/encode.h"
#include "codecs/j2k/classic/mq_encoder-inl.h"
#include "codecs/j2k/classic/stuffing-inl.h"
#include "codecs/j2k/coefficients-inl.h"
#include "simd/bits.h"
#include "simd/cuda.cuh"

namespace subband::cuda {
namespace {

using namespace classic;

// Code-blocks vary widely in cost. With one warp per thread block, a warp that finishes frees its SM resources at once.
constexpr uint32_t kModelThreads = kWarpSize;
constexpr uint32_t kStagingChunks = (kWarpSize * symbol::kMaxPerGroup / symbol::kChunkBytes) + 1;

// Appends bytes to shared memory. Inline PTX takes four instructions per byte, where nvcc generates ten.
class StagingWriter {
 public:
#ifdef __CUDA_ARCH__
  __device__ __forceinline__ explicit StagingWriter(uint8_t* destination)
      : destination_(__cvta_generic_to_shared(destination)) {}
  __device__ __forceinline__ void append_if(uint32_t present, uint32_t bytes) {
    asm volatile("{ .reg .pred p; setp.ne.u32 p, %1, 0; @p st.shared.u8 [%0], %2; @p add.u32 %0, %0, 1; }"
                 : "+r"(destination_)
                 : "r"(present), "r"(bytes)
                 : "memory");
  }

 private:
  uint32_t destination_;
#else
  __device__ explicit StagingWriter(uint8_t* destination) : destination_(destination) {}
  __device__ void append_if(uint32_t present, uint32_t bytes) {
    if (present != 0) *destination_++ = static_cast<uint8_t>(bytes);
  }

 private:
  uint8_t* destination_;
#endif
};

// The ContextModeler policy for CUDA. A prefix sum gives each thread its offset in a staging buffer in shared memory,
// from which complete chunks are copied to global memory.
struct WarpModelPolicy {
  using Word = uint32_t;
  static constexpr uint32_t kLanes = kWarpSize;

  static __device__ __forceinline__ Word make_lane_indices() { return threadIdx.x; }
  static __device__ __forceinline__ bool is_leader() { return threadIdx.x == 0; }
  static __device__ __forceinline__ bool any(bool mask) { return warp_any(mask); }
  static __device__ __forceinline__ uint32_t reduce_sum(Word word) {
    return warp_broadcast_last(warp_inclusive_scan(word));
  }
  static __device__ __forceinline__ Word load(const uint32_t* source) { return source[threadIdx.x]; }
  static __device__ __forceinline__ void store(Word word, uint32_t* destination) { destination[threadIdx.x] = word; }
  static __device__ __forceinline__ void synchronize() { __syncwarp(); }

  template <bool kIsRefinement>
  __device__ __forceinline__ void emit_symbols(GroupSymbols<Word>& symbols) {
    const uint32_t count = count_ones(symbols.first.get_presence()) + count_ones(symbols.second.get_presence()) +
                           (2 * count_ones(symbols.top_row_interrupts));
    const uint32_t end = staged_bytes + warp_inclusive_scan(count);
    StagingWriter writer(reinterpret_cast<uint8_t*>(staging) + (end - count));
    write_symbols<kIsRefinement>(symbols, [&](uint32_t present, uint32_t bytes) { writer.append_if(present, bytes); });
    flush_chunks(warp_broadcast_last(end));
  }

  __device__ __forceinline__ void end_pass() {
    const uint32_t offset = staged_bytes + threadIdx.x;
    reinterpret_cast<uint8_t*>(staging)[offset] =
        symbol::kPadding | (offset == symbol::kChunkBytes - 1 ? symbol::kEndsPass : 0);
    flush_chunks(symbol::kChunkBytes);
  }

  __device__ __forceinline__ void flush_chunks(uint32_t staged_byte_count) {
    const uint32_t complete_chunks = staged_byte_count / symbol::kChunkBytes;
    synchronize();
    SUBBAND_NO_UNROLL
    for (uint32_t chunk = threadIdx.x; chunk < complete_chunks; chunk += kWarpSize)
      destination[flushed_chunks + chunk] = staging[chunk];
    if (is_leader()) staging[0] = staging[complete_chunks];
    synchronize();
    flushed_chunks += complete_chunks;
    staged_bytes = staged_byte_count % symbol::kChunkBytes;
  }

  [[nodiscard]] __device__ __forceinline__ uint32_t get_chunk_count() const { return flushed_chunks; }

  uint4* staging;
  uint4* destination;
  uint32_t flushed_chunks = 0;
  uint32_t staged_bytes = 0;
};

template <class Magnitude, class T>
__device__ __forceinline__ void read_group(const PlaneView& plane, const BlockJob& job, uint32_t group, uint32_t round,
                                           uint32_t (&words)[32]) {
  const SignMagnitudeSplitter<Magnitude> splitter(BitPlaneSlices(job).dropped_bits);
  const uint32_t x = group % get_group_columns(job) * 8;
  const uint32_t y = group / get_group_columns(job) * 4;
  SUBBAND_UNROLL
  for (uint32_t row = 0; row < 4; ++row) {
    const T* const source =
        reinterpret_cast<const T*>(plane.get_address(job.x + x, job.y + min(y + row, job.height - 1U)));
    const uint32_t columns = y + row < job.height ? job.width - x : 0;
    SUBBAND_UNROLL
    for (uint32_t column = 0; column < 8; ++column) {
      words[31 - (4 * column) - row] = get_slice_word(splitter(column < columns ? +source[column] : 0), round);
    }
  }
}

// Each thread block, a single warp, models one code-block with one group per lane. It slices the coefficients into
// bit-plane masks in scratch memory, and writes every pass's symbols to the EncoderWorkspace.
template <class Magnitude>
__global__ void __launch_bounds__(kModelThreads, 24)
    ebcot_model_contexts_kernel(DeviceBlocks block_list, CodedBlock* results) {
  __shared__ uint4 staging[kStagingChunks];
  __shared__ uint32_t state[kModelWords];
  const uint32_t index = block_list.order[blockIdx.x];
  const DeviceBlock block = block_list.blocks[index];
  const BlockJob& job = block.job;
  const PlaneView plane = block_list.planes[job.plane];
  CodedBlock& coded = results[index];
  WarpModelPolicy policy{staging, reinterpret_cast<uint4*>(EncoderWorkspace(job, coded.data).symbols)};
  ContextModeler modeler(
      policy, job, reinterpret_cast<uint32_t*>(block_list.scratch + (block.scratch_offset * kScratchUnit)), state);
  for (uint32_t round = 0; round < kSliceRounds<Magnitude>; ++round) {
    modeler.slice_bit_planes(round, round + 1 == kSliceRounds<Magnitude>, [&](uint32_t first, uint32_t (&words)[32]) {
      const uint32_t group = first + threadIdx.x;
      if (plane.coefficient_type == CoefficientType::int16)
        return read_group<Magnitude, int16_t>(plane, job, group, round, words);
      if (plane.coefficient_type == CoefficientType::int32)
        return read_group<Magnitude, int32_t>(plane, job, group, round, words);
      if (plane.coefficient_type == CoefficientType::float32)
        return read_group<Magnitude, float>(plane, job, group, round, words);
      read_group<Magnitude, int64_t>(plane, job, group, round, words);
    });
  }
  modeler.model_passes(coded);
}

constexpr uint32_t kCoderThreads = 128;

__device__ const MqTransitionTable kTransitions;

// The MqEncoder policy for CUDA. Every branch is decided by a warp vote, so the threads never diverge.
struct WarpMqPolicy : ScalarMqPolicyBase<kCoderThreads> {
  static __device__ __forceinline__ bool any(bool mask) { return warp_any(mask); }

  // Each chunk is loaded one call ahead, which hides the memory latency.
  __device__ __forceinline__ void read_chunk(Word (&words)[4]) {
    words[0] = prefetched.x;
    words[1] = prefetched.y;
    words[2] = prefetched.z;
    words[3] = prefetched.w;
    chunk_index = min(chunk_index + 1, chunk_count);
    prefetched = reinterpret_cast<const uint4*>(workspace.symbols)[chunk_index];
  }

  uint32_t chunk_count;
  uint4 prefetched;
  uint32_t chunk_index = 0;
};

// A warp lasts as long as its longest code-block, so the threads of a thread block exchange code-blocks until they are
// sorted by decreasing `chunk_count`. Returns this thread's new block index.
__device__ __forceinline__ uint32_t sort_by_chunk_count(uint32_t index, uint32_t chunk_count) {
  __shared__ uint32_t keys[kCoderThreads];
  __shared__ uint32_t sorted[kCoderThreads];
  const uint32_t thread_key = (chunk_count * kCoderThreads) + threadIdx.x;
  keys[threadIdx.x] = thread_key;
  __syncthreads();
  uint32_t rank = 0;
  for (const uint32_t key : keys) rank += key > thread_key ? 1 : 0;
  sorted[rank] = index;
  __syncthreads();
  return sorted[threadIdx.x];
}

// Each thread MQ-codes the symbols of one code-block into an unstuffed codeword. The transition table and the context
// states are in shared memory.
__global__ void __launch_bounds__(kCoderThreads) ebcot_mq_encode_kernel(DeviceBlocks block_list, CodedBlock* results) {
  constexpr uint32_t kNone = ~0U;
  __shared__ uint32_t transitions[MqTransitionTable::kCount];
  __shared__ uint32_t states[symbol::kContextCount * kCoderThreads];
  for (uint32_t i = threadIdx.x; i < MqTransitionTable::kCount; i += kCoderThreads)
    transitions[i] = kTransitions.entries[i];
  const uint32_t unsorted_index =
      get_global_thread_index() < block_list.count ? block_list.order[get_global_thread_index()] : kNone;
  const uint32_t index =
      sort_by_chunk_count(unsorted_index, unsorted_index != kNone ? results[unsorted_index].length : 0);
  if (index == kNone || results[index].pass_count == 0) return;

  CodedBlock& coded = results[index];
  const EncoderWorkspace workspace(block_list.blocks[index].job, coded.data);
  WarpMqPolicy policy{
      {transitions, states + threadIdx.x, workspace}, coded.length, *reinterpret_cast<const uint4*>(workspace.symbols)};
  policy.reset_contexts();
  MqEncoder(policy).encode(policy.chunk_count);
}

// The ThreadGroup of `stuff_codeword` for CUDA.
struct WarpThreadGroup {
  static constexpr uint32_t kThreadCount = kWarpSize;
  static __device__ __forceinline__ uint32_t get_thread_index() { return get_lane_index(); }
  static __device__ __forceinline__ bool any(bool mask) { return warp_any(mask); }
  // Returns the `value` of the lowest lane whose `mask` is true.
  static __device__ __forceinline__ uint32_t broadcast_first(bool mask, uint32_t value) {
    const uint32_t ballot = __ballot_sync(kFullWarpMask, mask);
    return __shfl_sync(kFullWarpMask, value, count_ones(~ballot & (ballot - 1)));
  }
  static __device__ __forceinline__ void synchronize() { __syncwarp(); }
};

constexpr uint32_t kStuffingWarps = 4;

// Each warp stuffs one code-block's codeword, 128 bytes per iteration, and computes its truncation points.
__global__ void __launch_bounds__(kStuffingWarps* kWarpSize)
    ebcot_stuff_bits_kernel(DeviceBlocks block_list, CodedBlock* results) {
  if (get_global_thread_index() / kWarpSize >= block_list.count) return;
  const uint32_t index = block_list.order[get_global_thread_index() / kWarpSize];
  CodedBlock& coded = results[index];
  if (coded.pass_count != 0)
    stuff_codeword<WarpThreadGroup>(EncoderWorkspace(block_list.blocks[index].job, coded.data), coded);
}

}  // namespace
}  // namespace subband::cuda

namespace subband::classic {

void encode_blocks(const DeviceBlocks& blocks, CodedBlock* coded, const cuda::LaunchContext& launch_context) {
  using namespace cuda;
  const bool needs_64_bits = needs_64_bit_words(blocks.max_bit_planes + kDistortionPlanes);
  launch_kernel(needs_64_bits ? ebcot_model_contexts_kernel<uint64_t> : ebcot_model_contexts_kernel<uint32_t>,
                {blocks.count, kModelThreads}, launch_context, blocks, coded);
  launch_kernel(ebcot_mq_encode_kernel, {ceil_div(blocks.count, kCoderThreads), kCoderThreads}, launch_context, blocks,
                coded);
  launch_kernel(ebcot_stuff_bits_kernel, {ceil_div(blocks.count, kStuffingWarps), kStuffingWarps * kWarpSize},
                launch_context, blocks, coded);
}

void preload_encode_kernels() {
  using namespace cuda;
  preload_kernels(ebcot_model_contexts_kernel<uint32_t>, ebcot_model_contexts_kernel<uint64_t>, ebcot_mq_encode_kernel,
                  ebcot_stuff_bits_kernel);
}

}  // namespace subband::classic
