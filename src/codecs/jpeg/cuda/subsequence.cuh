// How the entropy kernels divide a scan among threads.
//
// A grid cuts the unstuffed bytes into cells of `subsequence_words` words. A subsequence is the intersection of a cell
// and a restart interval, and its index is the sum of their indices, so a thread finds its own without a table:
//
//   cell         |    0    |    1    |    2    |    3    |
//   interval     |       0      |  1 :   |       2     |
//   subsequence  |    0    | 1  | 2  | 3 |  4  |   5   |
#pragma once

#include <cstdint>

#include "codecs/jpeg/cuda/group.cuh"
#include "codecs/jpeg/cuda/jobs.h"
#include "codecs/jpeg/cuda/symbol_reader.cuh"
#include "simd/cuda.cuh"

namespace subband::jpeg::gpu {

struct SubsequenceBounds {
  uint32_t index;
  uint32_t interval;
  // The index of the interval's first subsequence, where the decoder's state is known.
  uint32_t head_index;
  uint32_t interval_end_bit;
  // A subsequence has the symbols that start in this range.
  Range bits;
  // False for a thread after the end of the scan, which acts as the head of an empty interval.
  bool is_in_scan;
  bool is_interval_end;

  __device__ __forceinline__ SubsequenceBounds(const ScanJob& job, std::byte* scratch, uint32_t subsequence_index)
      : index(subsequence_index), interval(0) {
    const uint32_t* const offsets = job.interval_offsets.get(scratch);
    const uint32_t cell_bytes = 4 * job.subsequence_words;
    for (uint32_t end = job.interval_count; end - interval > 1;) {
      const uint32_t middle = (interval + end) / 2;
      const bool is_at_or_before = middle <= index && offsets[middle] < uint64_t{index - middle + 1} * cell_bytes;
      interval = is_at_or_before ? middle : interval;
      end = is_at_or_before ? end : middle;
    }
    const Range interval_bytes{offsets[interval], offsets[interval + 1]};
    const uint32_t cell_begin = (index - interval) * cell_bytes;
    is_in_scan = cell_begin <= interval_bytes.end;
    is_interval_end = is_in_scan && interval_bytes.end < cell_begin + cell_bytes;
    head_index = is_in_scan ? (interval_bytes.begin / cell_bytes) + interval : index;
    interval_end_bit = 8 * interval_bytes.end;
    const Range bytes = intersect(interval_bytes, {cell_begin, cell_begin + cell_bytes});
    bits = {8 * bytes.begin, 8 * bytes.end};
  }

  [[nodiscard]] __device__ __forceinline__ bool is_head() const { return index == head_index; }
  [[nodiscard]] __device__ __forceinline__ bool has_head_in_group() const {
    return head_index / kGroupThreads == index / kGroupThreads;
  }
  // The earlier groups that have part of this subsequence's interval.
  [[nodiscard]] __device__ __forceinline__ Range get_earlier_groups() const {
    return {head_index / kGroupThreads, index / kGroupThreads};
  }
};

// Returns the sum of `value` over the group's earlier threads in the same restart interval.
__device__ __forceinline__ uint32_t compute_interval_prefix_sum(const SubsequenceBounds& bounds, uint32_t value) {
  __shared__ uint32_t sums[kGroupThreads];
  const uint32_t sum = compute_group_prefix_sum(value).exclusive;
  sums[threadIdx.x] = sum;
  __syncthreads();
  return bounds.has_head_in_group() ? sum - sums[bounds.head_index % kGroupThreads] : sum;
}

// What the decoding loops need to know about a data unit of the MCU. Tables are offsets for `GroupInput::decode`. It
// includes the DC table of the next unit, so that loading that unit's entry does not delay its first symbol.
struct alignas(16) UnitEntry {
  uint32_t ac_table;
  uint32_t next_dc_table;
  uint32_t next_position;
  uint32_t component;
};

// A group's tables and words in shared memory. In global memory, some lane of a warp would miss L1 at most symbols.
class GroupInput {
 public:
  // All threads must call this. The MCU position wraps at `period`. `first` is the group's first subsequence.
  __device__ __forceinline__ GroupInput(const ScanArrays& scans, const ScanJob& job, const SubsequenceBounds& first,
                                        uint32_t period)
      : job_(job), tables_(scans.tables), first_word_(first.bits.begin / 128 * 4) {
    constexpr uint32_t kTableVectors = sizeof(FlatHuffmanTable) / sizeof(uint4);
    auto* const vectors = cuda::get_dynamic_shared_memory<uint4>();
    for (uint32_t i = 0; i < job.table_count; ++i)
      // NOLINTNEXTLINE(*-implicit-widening-*): the offset fits 32 bits.
      copy_vectors(vectors + (i * kTableVectors), scans.flat_tables + job.tables[i], kTableVectors);
    // NOLINTNEXTLINE(*-implicit-widening-*): the offset fits 32 bits.
    uint4* const word_vectors = vectors + (job.table_count * kTableVectors);
    const uint32_t scan_words = job.interval_offsets.get(scans.scratch)[job.interval_count] / 4;
    const uint32_t word_count = subband::min(job.get_group_words(), scan_words + ScanJob::kWordPadding - first_word_);
    copy_vectors(word_vectors, job.words.get(scans.scratch) + first_word_, word_count / 4);
    words_ = reinterpret_cast<const uint32_t*>(word_vectors);
    if (const uint32_t position = threadIdx.x; position < period) {
      const uint32_t next = position + 1 == period ? 0 : position + 1;
      get_units()[position] = {job.units[position].ac_table * kTableBytes, get_dc_table(next), next,
                               job.units[position].component};
    }
    __syncthreads();
  }

  [[nodiscard]] __device__ __forceinline__ BitReader make_reader(uint32_t bit_offset) const {
    return {words_, first_word_, bit_offset};
  }
  [[nodiscard]] __device__ __forceinline__ uint32_t get_word(uint32_t index) const {
    return words_[index - first_word_];
  }
  [[nodiscard]] static __device__ __forceinline__ UnitEntry get_unit(uint32_t position) {
    return get_units()[position];
  }
  [[nodiscard]] __device__ __forceinline__ uint32_t get_dc_table(uint32_t position) const {
    return job_.units[position].dc_table * kTableBytes;
  }

  // Returns `invalid_symbol` if no code matches.
  [[nodiscard]] __device__ __forceinline__ Symbol decode(uint32_t table, uint32_t window,
                                                         Symbol invalid_symbol = {}) const {
    const auto* const symbols = reinterpret_cast<const Symbol*>(cuda::get_dynamic_shared_memory<std::byte>() + table);
    Symbol symbol = symbols[get_flat_index(window)];
    if (symbol.is_valid()) [[likely]]
      return symbol;
    symbol = decode_symbol(tables_[job_.tables[table / kTableBytes]], window);
    return symbol.is_valid() ? symbol : invalid_symbol;
  }

 private:
  static constexpr uint32_t kTableBytes = sizeof(FlatHuffmanTable);

  static __device__ __forceinline__ UnitEntry* get_units() {
    __shared__ UnitEntry units[sizeof(ScanJob::units) / sizeof(ScanJob::Unit)];
    return units;
  }

  const ScanJob& job_;
  const HuffmanTable* tables_;
  const uint32_t* words_ = nullptr;
  uint32_t first_word_;
};

__device__ __forceinline__ DecoderState make_state(uint32_t excess_bits, uint32_t zigzag_index, uint32_t position) {
  return static_cast<DecoderState>(excess_bits | (zigzag_index << 5) | (position << 11));
}
__device__ __forceinline__ uint32_t get_excess_bits(DecoderState state) { return state & 31U; }
__device__ __forceinline__ uint32_t get_zigzag_index(DecoderState state) { return (state >> 5U) & 63U; }
__device__ __forceinline__ uint32_t get_mcu_position(DecoderState state) { return state >> 11U; }

}  // namespace subband::jpeg::gpu
