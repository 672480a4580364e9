// The HT block decoder (T.814 clause 7) in CUDA. It decodes MEL and VLC with one thread per code-block, and then MagSgn
// with one warp per code-block.
#include <algorithm>
#include <cstdint>

#include "codecs/j2k/block_rows.cuh"
#include "codecs/j2k/coefficients-inl.h"
#include "codecs/j2k/ht/decode.h"
#include "codecs/j2k/ht/magsgn_decoder-inl.h"
#include "codecs/j2k/ht/magsgn_stream.cuh"
#include "codecs/j2k/ht/mel_vlc_streams-inl.h"
#include "codecs/j2k/ht/packed_magsgn_decoder.cuh"
#include "codecs/j2k/ht/quad_decoder-inl.h"
#include "codecs/j2k/ht/refinement.h"
#include "codecs/j2k/ht/tables.h"
#include "simd/bits.h"
#include "simd/cuda.cuh"

namespace subband::cuda {
namespace {

constexpr uint32_t kThreadsPerBlock = 128;
constexpr uint32_t kWarpsPerBlock = kThreadsPerBlock / kWarpSize;

__device__ constexpr ht::VlcTables kTables = ht::make_vlc_tables();

__device__ __forceinline__ uint32_t* get_records(const DeviceBlocks& block_list, const DeviceBlock& block) {
  return reinterpret_cast<uint32_t*>(block_list.scratch + (block.scratch_offset * kScratchUnit));
}

// The threads of a warp write to different cache lines, so each buffers 16 bytes per store.
class RecordWriter {
 public:
  __device__ __forceinline__ explicit RecordWriter(uint32_t* records) : next_(reinterpret_cast<uint4*>(records)) {}

  __device__ __forceinline__ void append(uint32_t pair) {
    buffer_ = {buffer_.y, buffer_.z, buffer_.w, pair};
    if (++count_ % 4 == 0) *next_++ = buffer_;
  }

  __device__ __forceinline__ void flush() {
    while (count_ % 4 != 0) append(0);
  }

 private:
  uint4* next_;
  uint4 buffer_{};
  uint32_t count_ = 0;
};

// Returns this thread's index into `DeviceBlocks::order`, or kNone if it is not among the first `active_lanes` lanes of
// its warp.
__device__ __forceinline__ uint32_t get_sorted_index(uint32_t active_lanes) {
  return get_lane_index() < active_lanes ? (get_global_thread_index() / kWarpSize * active_lanes) + get_lane_index()
                                         : kNone;
}

__device__ __forceinline__ BlockError decode_records(const BlockJob& job, const ht::VlcTables& tables,
                                                     uint32_t* destination) {
  if (job.pass_count == 0) return BlockError::none;
  const uint32_t length = read_suffix_length(job);
  if (length == 0) return BlockError::suffix_length;
  const uint8_t* const start = job.data + job.cleanup_length - length;
  const auto begin = static_cast<uint32_t>(reinterpret_cast<uintptr_t>(start) % 4);
  QuadDecoder<uint32_t> decoder({reinterpret_cast<const uint32_t*>(start - begin), 0, begin, begin + length}, tables);
  RecordWriter records(destination);
  decoder.decode(ht::get_quad_columns(job), ht::get_quad_rows(job), ht::get_pair_columns(job), ht::get_quad_rows(job),
                 records);
  records.flush();
  return decoder.has_overrun() ? BlockError::vlc_overrun : BlockError::none;
}

// Each active thread decodes the MEL and VLC bit-streams of one code-block into quad records in scratch memory. The
// CxtVLC tables are in shared memory.
__global__ void __launch_bounds__(kThreadsPerBlock)
    ht_decode_vlc_kernel(DeviceBlocks block_list, uint32_t active_lanes) {
  __shared__ ht::VlcTables tables;
  for (uint32_t i = threadIdx.x; i < sizeof tables / sizeof(uint4); i += kThreadsPerBlock) {
    reinterpret_cast<uint4*>(&tables)[i] = reinterpret_cast<const uint4*>(&kTables)[i];
  }
  __syncthreads();
  if (get_sorted_index(active_lanes) >= block_list.count) return;
  const uint32_t index = block_list.order[get_sorted_index(active_lanes)];
  const DeviceBlock block = block_list.blocks[index];
  block_list.errors[index] = decode_records(block.job, tables, get_records(block_list, block));
}

// Each active thread decodes the SigProp and MagRef passes of one code-block into refinement words, which follow its
// records in scratch memory.
__global__ void __launch_bounds__(kThreadsPerBlock)
    ht_decode_refinement_kernel(DeviceBlocks block_list, uint32_t active_lanes) {
  if (get_sorted_index(active_lanes) >= block_list.count) return;
  const uint32_t index = block_list.order[get_sorted_index(active_lanes)];
  const DeviceBlock block = block_list.blocks[index];
  if (block.job.pass_count < 2 || block_list.errors[index] != BlockError::none) return;
  uint32_t* const records = get_records(block_list, block);
  ht::RefinementDecoder(block.job, records, ht::get_pair_columns(block.job),
                        records + ht::get_record_word_count(block.job))
      .decode();
}

// A code-block has at most 512 quad pairs.
constexpr uint32_t kMaxRecordBytes = 2048;

// A warp's dynamic shared memory contains either the records or two line buffers for the bottom samples of a
// quad row. Each line buffer has a pair of zeros at both ends.
template <class Word>
SUBBAND_INLINE uint32_t get_warp_shared_bytes(uint32_t max_width) {
  return max<uint32_t>(kMaxRecordBytes, sizeof(ColumnPair<Word>) * 2 * get_line_buffer_pairs(max_width));
}

// Writes the quads of a code-block of any size, alignment and coefficient type.
struct GeneralQuadWriter {
  static constexpr bool kSingleStrip = false;

  template <class Word>
  __device__ __forceinline__ void write_quad(const Word (&quad)[4], uint32_t column, uint32_t row) const {
    std::byte* const top = plane.get_address(job.x, job.y + (2 * row));
    store_columns(quad[0], quad[2], plane.coefficient_type, top, 2 * column, job.width);
    if ((2 * row) + 1 < job.height)
      store_columns(quad[1], quad[3], plane.coefficient_type, top + plane.stride, 2 * column, job.width);
  }

  const BlockJob& job;
  const PlaneView& plane;
};

// The fast path for a code-block in an `int32` plane that `has_aligned_quads`. It has no branches that depend on the
// row.
struct AlignedQuadWriter {
  static constexpr bool kSingleStrip = true;

  __device__ __forceinline__ AlignedQuadWriter(const BlockJob& job, const PlaneView& plane)
      : next(plane.get_address(job.x, job.y) + (get_lane_index() * sizeof(ColumnPair<uint32_t>))),
        stride(plane.stride),
        is_inside(2 * get_lane_index() < job.width) {}

  __device__ __forceinline__ void write_quad(const uint32_t (&quad)[4], uint32_t /*column*/, uint32_t /*row*/) {
    SUBBAND_UNROLL
    for (int odd = 0; odd < 2; ++odd, next += stride) {
      if (is_inside) *reinterpret_cast<ColumnPair<uint32_t>*>(next) = {quad[odd], quad[odd + 2]};
    }
  }

  std::byte* next;
  size_t stride;
  bool is_inside;
};

template <class Word, bool kGeneral, class QuadWriter>
__device__ __forceinline__ BlockError decode_rows(const BlockJob& job, QuadWriter writer, const uint32_t* record_words,
                                                  uint32_t max_width) {
  const uint32_t row_pairs = get_line_buffer_pairs(QuadWriter::kSingleStrip ? 2 * kWarpSize : max_width);
  auto* const line_buffers = get_dynamic_shared_memory<ColumnPair<Word>>();
  SUBBAND_NO_UNROLL
  for (uint32_t i = get_lane_index(); i < 2 * row_pairs; i += kWarpSize) line_buffers[i] = {};
  // With a single strip, all lanes read a row before any writes the next, so one line buffer suffices.
  ColumnPair<Word>* above = line_buffers + get_lane_index();
  ColumnPair<Word>* below = QuadWriter::kSingleStrip ? above : above + row_pairs;

  MagSgnStream<Word> stream(job.data, job.cleanup_length - read_suffix_length(job));
  MagSgnDecoder<Word, kGeneral> decoder(job);
  const uint32_t column_count = 2 * ht::get_pair_columns(job);
  const uint32_t row_count = ht::get_quad_rows(job);
  const uint16_t* records = reinterpret_cast<const uint16_t*>(record_words) + get_lane_index();
  uint32_t first_record = get_lane_index() < column_count ? __ldg(records) : 0;
  SUBBAND_NO_UNROLL
  for (uint32_t row = 0; row < row_count; ++row, records += column_count) {
    __syncwarp();
    for (uint32_t start = 0; start < (QuadWriter::kSingleStrip ? 1 : column_count); start += kWarpSize) {
      const uint32_t column = start + get_lane_index();
      const uint32_t record = start == 0 ? first_record : (column < column_count ? __ldg(records + start) : 0);
      const Word neighbors = above[start].odd | above[start + 1].even | above[start + 1].odd | above[start + 2].even;
      const Word refinement =
          kGeneral && job.pass_count > 1
              ? load_refinement_bits(record_words + ht::get_record_word_count(job), job, column, row)
              : 0;
      const QuadSamples<Word> quad = decoder.decode(record, neighbors, refinement, stream);
      // The next row's record is loaded only here. If it were issued earlier, the wait for this row's record would
      // include it.
      if (start == 0 && column < column_count && row + 1 < row_count) first_record = __ldg(records + column_count);
      __syncwarp();
      below[start + 1] = {quad.bottom_left, quad.bottom_right};
      writer.write_quad(quad.coefficients, column, row);
    }
    auto* const finished_line = below;
    below = above;
    above = finished_line;
  }
  if (warp_any(decoder.has_exceeded_bit_planes())) return BlockError::too_many_bit_planes;
  return stream.has_overrun() ? BlockError::magsgn_overrun : BlockError::none;
}

// The fast path for a code-block in an `int16` plane that `has_aligned_quads`.
__device__ __forceinline__ BlockError decode_packed_rows(const BlockJob& job, const PlaneView& plane,
                                                         const uint32_t* record_words) {
  // Copying all records at once exposes the memory latency only once.
  uint8_t* const records = get_dynamic_shared_memory<uint8_t>();
  uint4 vectors[kMaxRecordBytes / sizeof(uint4) / kWarpSize] = {};
  SUBBAND_UNROLL
  for (uint32_t i = 0; i < sizeof vectors / sizeof(uint4); ++i) {
    const uint32_t index = (i * kWarpSize) + get_lane_index();
    if (4 * index < ht::get_record_word_count(job))
      vectors[i] = __ldg(reinterpret_cast<const uint4*>(record_words) + index);
  }
  MagSgnStream<uint32_t> stream(job.data, job.cleanup_length - read_suffix_length(job));
  SUBBAND_UNROLL
  for (uint32_t i = 0; i < sizeof vectors / sizeof(uint4); ++i)
    reinterpret_cast<uint4*>(records)[(i * kWarpSize) + get_lane_index()] = vectors[i];
  __syncwarp();

  PackedMagSgnDecoder decoder(job);
  const bool is_inside = 2 * get_lane_index() < job.width;
  const uint8_t* record = records + (sizeof(uint16_t) * get_lane_index());
  const uint32_t record_stride = 4 * ht::get_pair_columns(job);
  std::byte* column = plane.get_address(job.x, job.y) + (get_lane_index() * sizeof(uint32_t));
  SUBBAND_NO_UNROLL
  for (uint32_t y = 0; y < job.height; y += 2, record += record_stride) {
    const PackedQuad quad = decoder.decode(is_inside ? record[0] : 0, is_inside ? record[1] : 0, stream);
    SUBBAND_UNROLL
    for (uint32_t row = 0; row < 2; ++row, column += plane.stride) {
      if (is_inside) *reinterpret_cast<uint32_t*>(column) = quad.rows[row];
    }
  }
  if (warp_any(decoder.has_exceeded_bit_planes())) return BlockError::too_many_bit_planes;
  return stream.has_overrun() ? BlockError::magsgn_overrun : BlockError::none;
}

template <class Word, bool kGeneral>
__device__ __forceinline__ BlockError decode_samples(const BlockJob& job, const PlaneView& plane,
                                                     const uint32_t* record_words, uint32_t max_width) {
  if constexpr (!kGeneral) {
    if (plane.coefficient_type == CoefficientType::int16 && has_aligned_quads(job, plane))
      return decode_packed_rows(job, plane, record_words);
    if (plane.coefficient_type == CoefficientType::int32 && has_aligned_quads(job, plane))
      return decode_rows<Word, false>(job, AlignedQuadWriter(job, plane), record_words, max_width);
  }
  if (warp_any(has_significant_padding(record_words, ht::get_pair_columns(job), job, get_lane_index(), kWarpSize)))
    return BlockError::outside_block;
  return decode_rows<Word, kGeneral>(job, GeneralQuadWriter{job, plane}, record_words, max_width);
}

// Each thread block, a single warp, decodes the MagSgn bit-stream of one code-block with one quad per lane, and writes
// the coefficients. A corrupt code-block is filled with zeros.
template <class Word, bool kGeneral>
__global__ void __launch_bounds__(kWarpSize, 32) ht_decode_magsgn_kernel(DeviceBlocks block_list) {
  const uint32_t index = block_list.order[blockIdx.x];
  const DeviceBlock block = block_list.blocks[index];
  const PlaneView plane = block_list.planes[block.job.plane];
  BlockError status = block_list.errors[index];
  if (block.job.pass_count != 0 && status == BlockError::none) {
    status = decode_samples<Word, kGeneral>(block.job, plane, get_records(block_list, block), block_list.max_width);
    if (status == BlockError::none) return;
    __syncwarp();
    if (get_lane_index() == 0) block_list.errors[index] = status;
  }
  clear_block(plane, block.job);
}

template <class Word, bool kGeneral>
void launch_magsgn_kernel(const DeviceBlocks& block_list, const LaunchContext& launch_context) {
  // With one warp per thread block, the compiler can prove that the job's fields are warp-uniform.
  launch_kernel(ht_decode_magsgn_kernel<Word, kGeneral>,
                {block_list.count, kWarpSize, get_warp_shared_bytes<Word>(block_list.max_width)}, launch_context,
                block_list);
}

}  // namespace
}  // namespace subband::cuda

namespace subband::ht {

void decode_blocks(const DeviceBlocks& blocks, const cuda::LaunchContext& launch_context) {
  using namespace cuda;
  // A warp serializes its threads' divergent branches, so a small batch uses fewer lanes per warp and spreads over all
  // warp schedulers.
  const uint32_t active_lanes = std::clamp(ceil_div(blocks.count, 4 * launch_context.sm_count), 1U, kWarpSize);
  const LaunchConfig grid{ceil_div(blocks.count, active_lanes * kWarpsPerBlock), kThreadsPerBlock};
  launch_kernel(ht_decode_vlc_kernel, grid, launch_context, blocks, active_lanes);
  if (blocks.max_passes > 1) launch_kernel(ht_decode_refinement_kernel, grid, launch_context, blocks, active_lanes);
  if (needs_64_bit_words(blocks.max_bit_planes)) {
    launch_magsgn_kernel<uint64_t, true>(blocks, launch_context);
  } else if (blocks.max_passes > 1 || blocks.max_roi_shift > 0) {
    launch_magsgn_kernel<uint32_t, true>(blocks, launch_context);
  } else {
    launch_magsgn_kernel<uint32_t, false>(blocks, launch_context);
  }
}

void preload_decode_kernels() {
  using namespace cuda;
  preload_kernels(ht_decode_vlc_kernel, ht_decode_refinement_kernel, ht_decode_magsgn_kernel<uint32_t, false>,
                  ht_decode_magsgn_kernel<uint32_t, true>, ht_decode_magsgn_kernel<uint64_t, true>);
}

}  // namespace subband::ht
