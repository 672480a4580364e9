// The HT block encoder (T.814 Annex F) in CUDA, with one warp per code-block.
#include <algorithm>
#include <cstdint>

#include "codecs/j2k/block_rows.cuh"
#include "codecs/j2k/coefficients-inl.h"
#include "codecs/j2k/ht/encode.h"
#include "codecs/j2k/ht/encode_quads-inl.h"
#include "codecs/j2k/ht/encode_refinement-inl.h"
#include "codecs/j2k/ht/encode_rows.cuh"
#include "codecs/j2k/ht/encode_segment-inl.h"
#include "codecs/j2k/ht/encode_streams.cuh"
#include "codecs/j2k/ht/encode_tables.h"
#include "codecs/j2k/ht/mel_vlc_streams-inl.h"
#include "codecs/j2k/ht/refinement.h"
#include "simd/bits.h"
#include "simd/cuda.cuh"

namespace subband::cuda {
namespace {

constexpr uint32_t kThreadsPerBlock = 128;
constexpr uint32_t kWarpsPerBlock = kThreadsPerBlock / kWarpSize;

__device__ constexpr ht::CodeTable kCodes = ht::kCodes;

__device__ __forceinline__ uint32_t get_warp_index_in_block() {
  return get_global_warp_index() - (blockIdx.x * (blockDim.x / kWarpSize));
}

// A warp's shared memory. Two line buffers for the bottom samples of a quad row follow it, each with a pair of zeros at
// both ends.
template <class Word>
struct alignas(16) CleanupSharedMemory {
  // Each ring buffer has capacity for one iteration's output plus 128 bytes that await stuffing. `mel_symbols` is large
  // enough for a whole code-block, so it never wraps.
  static constexpr uint32_t kMagSgnWords = 64 * sizeof(Word);
  static constexpr uint32_t kVlcWords = 128;
  static constexpr uint32_t kMelWords = 64;
  static constexpr uint32_t kRecords = 128;

  SUBBAND_INLINE static uint32_t get_byte_count(uint32_t max_width) {
    return sizeof(CleanupSharedMemory) + (2 * sizeof(ColumnPair<Word>) * get_line_buffer_pairs(max_width));
  }

  uint32_t magsgn[kMagSgnWords];
  uint32_t vlc[kVlcWords];
  uint32_t mel_symbols[kMelWords];
  uint32_t records[kRecords];
};

__device__ __forceinline__ void copy_backwards(const uint8_t* source, uint32_t count, uint8_t* end) {
  for (uint32_t i = get_lane_index(); i < count; i += kWarpSize) *(end - 1 - i) = source[i];
}

__device__ __forceinline__ uint8_t* get_scratch(const DeviceBlocks& block_list, const DeviceBlock& block) {
  return reinterpret_cast<uint8_t*>(block_list.scratch + (block.scratch_offset * kScratchUnit));
}

template <class Word>
class CleanupEncoder {
  using Memory = CleanupSharedMemory<Word>;

 public:
  __device__ __forceinline__ CleanupEncoder(const BlockJob& job, Memory& memory, uint8_t* data, uint8_t* scratch)
      : job_(job),
        memory_(memory),
        quads_(job),
        magsgn_(memory.magsgn, data),
        vlc_(memory.vlc, scratch, kVlcLeadBits),
        mel_symbols_(memory.mel_symbols, 0) {}

  __device__ __forceinline__ void encode(const PlaneView& plane, uint32_t max_width) {
    if constexpr (sizeof(Word) == 4) {
      if (has_aligned_quads(job_, plane) && plane.coefficient_type == CoefficientType::int16)
        return encode_rows(AlignedQuadReader<int16_t>(job_, plane), max_width);
      if (has_aligned_quads(job_, plane) && plane.coefficient_type == CoefficientType::int32)
        return encode_rows(AlignedQuadReader<int32_t>(job_, plane), max_width);
    }
    encode_rows(GeneralQuadReader{job_, plane}, max_width);
  }

  __device__ __forceinline__ void finish(CodedBlock& coded) {
    const bool exceeded = warp_any(quads_.has_exceeded_bit_planes());
    const StuffedStream vlc = vlc_.get_stuffed_stream();
    const StuffedStream magsgn = magsgn_.get_stuffed_stream();
    CleanupLayout layout{};
    if (warp_any(quads_.has_significant()) && !exceeded && get_lane_index() == 0) {
      layout = terminate_cleanup_segment(magsgn, memory_.mel_symbols, mel_symbols_.get_bit_count(), vlc);
    }
    if (get_lane_index() == 0) record_cleanup_result(coded, job_, layout.length, exceeded);
    __syncwarp();
    layout = {__shfl_sync(kFullWarpMask, layout.length, 0), __shfl_sync(kFullWarpMask, layout.vlc_bytes, 0)};
    copy_backwards(vlc.bytes, layout.vlc_bytes, magsgn.bytes + layout.length - 1);
  }

 private:
  template <class QuadReader>
  __device__ __forceinline__ void encode_rows(QuadReader reader, uint32_t max_width) {
    auto* above = reinterpret_cast<ColumnPair<Word>*>(&memory_ + 1);
    auto* below = above + get_line_buffer_pairs(max_width);
    const SignMagnitudeSplitter<Word> splitter(QuadEncoder<Word>::get_dropped_bits(job_));
    const uint32_t columns = 2 * ht::get_pair_columns(job_);
    SUBBAND_NO_UNROLL
    for (uint32_t y = 0; y < job_.height; y += 2) {
      uint32_t previous_significance = 0;
      for (uint32_t start = 0; start < (QuadReader::kSingleStrip ? 1 : columns); start += kWarpSize) {
        const uint32_t column = start + get_lane_index();
        SignMagnitude<Word> samples[4];
        reader.read_samples(splitter, column, y, samples);
        const Quad<Word> quad = quads_.make_quad(samples);
        const QuadNeighbors<Word> neighbors{
            above[column].odd | above[column + 1].even, above[column + 1].odd | above[column + 2].even,
            warp_slide_up(previous_significance, static_cast<uint32_t>(quad.significance))};
        previous_significance = static_cast<uint32_t>(quad.significance);
        below[column + 1] = {quad.exponent_arguments[1], quad.exponent_arguments[3]};
        const uint32_t record = encode_quad(quad, neighbors, y == 0);
        memory_.records[(record_count_ + get_lane_index()) % Memory::kRecords] = 2 * column < job_.width ? record : 0;
        record_count_ += min(columns - start, kWarpSize);
        __syncwarp();

        const bool is_last = y + 2 >= job_.height && (QuadReader::kSingleStrip || start + kWarpSize >= columns);
        magsgn_.drain(is_last);
        while (consumed_records_ + (is_last ? 1 : 2 * kWarpSize) <= record_count_) encode_pairs(is_last);
      }
      auto* const finished_line = below;
      below = above;
      above = finished_line;
    }
  }

  __device__ __forceinline__ uint32_t encode_quad(const Quad<Word>& quad, const QuadNeighbors<Word>& neighbors,
                                                  bool is_initial_row) {
    if (quads_.are_all_zero_context(quad, neighbors, magsgn_)) return ht::kInsignificantAzcRecord;
    BoundedQuad<Word> bounded_quad;
    const Word index = quads_.compute_exponent_bound(quad, neighbors, is_initial_row, magsgn_, bounded_quad);
    return static_cast<uint32_t>(quads_.emit_magsgn(bounded_quad, __ldg(&kCodes.entries[index]), magsgn_));
  }

  // Records are buffered until there is a quad pair for each lane, or until the code-block ends.
  __device__ __forceinline__ void encode_pairs(bool is_last) {
    const uint32_t record_index = consumed_records_ + (2 * get_lane_index());
    uint2 pair = *reinterpret_cast<const uint2*>(&memory_.records[record_index % Memory::kRecords]);
    if (record_index >= record_count_) pair = {0, 0};
    encode_pair(pair.x, pair.y, record_index < 2 * ht::get_pair_columns(job_), vlc_, mel_symbols_);
    consumed_records_ += 2 * kWarpSize;
    vlc_.drain(is_last && consumed_records_ >= record_count_);
    __syncwarp();
  }

  const BlockJob& job_;
  Memory& memory_;
  QuadEncoder<Word> quads_;
  ByteStream<Memory::kMagSgnWords, false> magsgn_;
  ByteStream<Memory::kVlcWords, true> vlc_;
  BitRing<Memory::kMelWords> mel_symbols_;
  uint32_t record_count_ = 0;
  uint32_t consumed_records_ = 0;
};

// Each warp encodes the cleanup pass of one code-block, with one quad per lane. MagSgn bytes go directly to the output.
// VLC bytes go to scratch memory, and are copied in reverse once lane 0 has coded the MEL symbols.
template <class Word>
__global__ void __launch_bounds__(kThreadsPerBlock)
    ht_encode_cleanup_kernel(DeviceBlocks block_list, CodedBlock* coded) {
  if (get_global_warp_index() >= block_list.count) return;
  const uint32_t vector_count = CleanupSharedMemory<Word>::get_byte_count(block_list.max_width) / sizeof(uint4);
  uint4* const shared = get_dynamic_shared_memory<uint4>() + (size_t{get_warp_index_in_block()} * vector_count);
  for (uint32_t i = get_lane_index(); i < vector_count; i += kWarpSize) shared[i] = {};
  auto& memory = *reinterpret_cast<CleanupSharedMemory<Word>*>(shared);
  __syncwarp();
  if (get_lane_index() == 0) memory.vlc[0] = (1U << kVlcLeadBits) - 1;

  const uint32_t index = block_list.order[get_global_warp_index()];
  const DeviceBlock block = block_list.blocks[index];
  const PlaneView plane = block_list.planes[block.job.plane];
  CleanupEncoder<Word> encoder(block.job, memory, coded[index].data, get_scratch(block_list, block));
  encoder.encode(plane, block_list.max_width);
  encoder.finish(coded[index]);
}

struct RefinementSharedMemory {
  static constexpr uint32_t kRingWords = 128;

  ht::RefinementMasks masks;
  uint32_t sigprop[kRingWords];
  uint32_t magref[kRingWords];
  float sums[kWarpSize][3];
};

__device__ __forceinline__ void write_refinement(const BlockJob& job, RefinementSharedMemory& memory, uint8_t* scratch,
                                                 CodedBlock& coded) {
  for (uint32_t i = get_lane_index(); i < RefinementSharedMemory::kRingWords; i += kWarpSize)
    memory.sigprop[i] = memory.magref[i] = 0;
  __syncwarp();
  if (get_lane_index() == 0) ht::SigPropSearch(job, memory.masks).run();
  __syncwarp();
  ByteStream<RefinementSharedMemory::kRingWords, false> sigprop(memory.sigprop, scratch);
  ByteStream<RefinementSharedMemory::kRingWords, true> magref(memory.magref,
                                                              scratch + ht::get_magref_scratch_offset(job));
  const uint32_t group_count = ht::get_pair_columns(job) * ht::get_stripe_count(job);
  for (uint32_t start = 0; start < group_count; start += kWarpSize) {
    const uint32_t group_index = start + get_lane_index();
    const auto load_mask = [&](const uint16_t* masks) {
      return group_index < group_count ? uint32_t{masks[group_index]} : 0U;
    };
    encode_refinement_group(job, memory.masks, load_mask, sigprop, magref);
    sigprop.drain(start + kWarpSize >= group_count);
    magref.drain(start + kWarpSize >= group_count);
  }
  uint8_t* const segment = coded.data + coded.cleanup_length;
  const uint32_t sigprop_bytes = get_sigprop_length(sigprop.get_stuffed_stream());
  const uint32_t magref_bytes = ceil_div(magref.get_stuffed_stream().bit_count, 8U);
  for (uint32_t i = get_lane_index(); i < sigprop_bytes; i += kWarpSize) segment[i] = scratch[i];
  copy_backwards(magref.get_stuffed_stream().bytes, magref_bytes, segment + sigprop_bytes + magref_bytes);
  if (get_lane_index() == 0) record_refinement_result(coded, job, sigprop_bytes, magref_bytes);
}

// Each warp encodes the SigProp and MagRef passes of one code-block, if it has them, and computes each pass's
// distortion reduction, if truncation points were requested.
template <class Word>
__global__ void __launch_bounds__(kThreadsPerBlock)
    ht_encode_refinement_kernel(DeviceBlocks block_list, CodedBlock* results) {
  __shared__ RefinementSharedMemory memory_by_warp[kWarpsPerBlock];
  if (get_global_warp_index() >= block_list.count) return;
  const uint32_t index = block_list.order[get_global_warp_index()];
  const DeviceBlock block = block_list.blocks[index];
  const BlockJob& job = block.job;
  CodedBlock& coded = results[index];
  if (!needs_refinement_stage(job, coded)) return;

  RefinementSharedMemory& memory = memory_by_warp[get_warp_index_in_block()];
  const PlaneView plane = block_list.planes[job.plane];
  const uint32_t columns = 2 * ht::get_pair_columns(job);
  if (has_refinement_passes(job)) {
    for (uint32_t start = 0; start < columns; start += kWarpSize) {
      make_refinement_masks<Word>(job, QuadColumnReader<Word>(plane, job, start), memory.masks);
    }
    write_refinement(job, memory, get_scratch(block_list, block), coded);
  }
  if (coded.truncation_points == nullptr) return;
  float distortion_reductions[3] = {};
  for (uint32_t start = 0; start < columns; start += kWarpSize) {
    float sums[3];
    sum_distortion_reductions<Word>(job, QuadColumnReader<Word>(plane, job, start), memory.masks, sums);
    for (uint32_t pass = 0; pass < 3; ++pass) memory.sums[get_lane_index()][pass] = sums[pass];
    __syncwarp();
    for (const auto& lane : memory.sums) {
      for (uint32_t pass = 0; pass < 3; ++pass) distortion_reductions[pass] += lane[pass];
    }
    __syncwarp();
  }
  if (get_lane_index() == 0) record_truncation_points(coded, job, distortion_reductions);
}

template <class Word>
void launch_kernels(const DeviceBlocks& block_list, CodedBlock* coded, const LaunchContext& launch_context) {
  // A thread block may use 48 KiB of shared memory. Only the widest code-blocks with 64-bit words need fewer warps to
  // fit.
  const uint32_t bytes_per_warp = CleanupSharedMemory<Word>::get_byte_count(block_list.max_width);
  const uint32_t warps_per_block = std::min(kWarpsPerBlock, (48U << 10) / bytes_per_warp);
  launch_kernel(ht_encode_cleanup_kernel<Word>,
                {ceil_div(block_list.count, warps_per_block), warps_per_block * kWarpSize,
                 size_t{warps_per_block} * bytes_per_warp},
                launch_context, block_list, coded);
  launch_kernel(ht_encode_refinement_kernel<Word>, {ceil_div(block_list.count, kWarpsPerBlock), kThreadsPerBlock},
                launch_context, block_list, coded);
}

}  // namespace
}  // namespace subband::cuda

namespace subband::ht {

void encode_blocks(const DeviceBlocks& blocks, CodedBlock* coded, const cuda::LaunchContext& launch_context) {
  using namespace cuda;
  if (needs_64_bit_words(blocks.max_bit_planes)) {
    launch_kernels<uint64_t>(blocks, coded, launch_context);
  } else {
    launch_kernels<uint32_t>(blocks, coded, launch_context);
  }
}

void preload_encode_kernels() {
  using namespace cuda;
  preload_kernels(ht_encode_cleanup_kernel<uint32_t>, ht_encode_cleanup_kernel<uint64_t>,
                  ht_encode_refinement_kernel<uint32_t>, ht_encode_refinement_kernel<uint64_t>);
}

}  // namespace subband::ht
