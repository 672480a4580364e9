// Finds the decoder's state at the start of every subsequence. Huffman codes self-synchronize: a decoder that starts in
// a wrong state soon reaches the same states as the serial decoder (Weissenberger and Schmidt, arXiv:2111.09219).
#include <cstdint>
#include <span>

#include "codecs/jpeg/cuda/group.cuh"
#include "codecs/jpeg/cuda/jobs.h"
#include "codecs/jpeg/cuda/subsequence.cuh"
#include "simd/cuda.cuh"

namespace subband::jpeg::gpu {
namespace {

// Each pass carries a correct state across at least one more group boundary. A scan that needs more is reported as
// irregular: it is then decoded serially either way, which the host does faster.
constexpr uint32_t kMaxPasses = 8;

// One thread block expands one table.
__global__ void __launch_bounds__(kGroupThreads) jpeg_flatten_tables(ScanArrays scans) {
  for (uint32_t index = threadIdx.x; index < FlatHuffmanTable::kCount; index += kGroupThreads) {
    const HuffmanTable& table = scans.tables[blockIdx.x];
    const uint32_t long_window = FlatHuffmanTable::kFirstLongWindow + index - FlatHuffmanTable::kShortCount;
    scans.flat_tables[blockIdx.x].symbols[index] =
        index < FlatHuffmanTable::kShortCount ? table.lookup[index] : decode_symbol(table, long_window << 16);
  }
}

// Decodes the symbols that start in `bits`, without their values. A wrong state can lead to any error, so this skips
// one bit of an invalid code, and leaves all checks to `jpeg_decode_units`.
template <bool kIsLossless>
__device__ __forceinline__ Subsequence skip_symbols(const GroupInput& input, Range bits, DecoderState start_state) {
  constexpr Symbol kOneBit{(1 << 9) | 1};
  BitReader reader = input.make_reader(bits.begin + get_excess_bits(start_state));
  uint32_t zigzag_index = get_zigzag_index(start_state);
  uint32_t position = get_mcu_position(start_state);
  UnitEntry unit = GroupInput::get_unit(position);
  uint32_t table = zigzag_index == 0 ? input.get_dc_table(position) : unit.ac_table;
  uint32_t unit_count = 0;
  while (reader.get_bit_offset() < bits.end) {
    const Symbol symbol = input.decode(table, reader.peek(), kOneBit);
    reader.skip(symbol.get_total_bits());
    zigzag_index += symbol.get_advance();
    table = unit.ac_table;
    if (kIsLossless || zigzag_index >= kBlockCoefficients) {
      zigzag_index = 0;
      ++unit_count;
      table = unit.next_dc_table;
      position = unit.next_position;
      unit = GroupInput::get_unit(position);
    }
  }
  return {start_state, make_state(reader.get_bit_offset() - bits.end, zigzag_index, position), unit_count};
}

// Returns how many zero bits decode as `job.table_period` data units, or 0 if a table has no code of zeros.
__device__ __forceinline__ uint32_t get_zero_period_bits(const GroupInput& input, const ScanJob& job) {
  uint32_t bit_count = 0;
  for (uint32_t position = 0; position < job.table_period; ++position) {
    const Symbol dc = input.decode(input.get_dc_table(position), 0);
    const Symbol ac = input.decode(GroupInput::get_unit(position).ac_table, 0);
    if (!dc.is_valid() || !ac.is_valid()) return 0;
    const uint32_t ac_count = job.is_lossless ? 0 : ceil_div<uint32_t>(kBlockCoefficients - 1, ac.get_advance());
    bit_count += dc.get_total_bits() + (ac_count * ac.get_total_bits());
  }
  return bit_count;
}

// A flat area, such as the background of a CT slice, is usually coded as zeros. Those never synchronize, so a correct
// state crosses them one subsequence per round. To make such rounds short, this omits whole periods of the zeros.
class ZeroRun {
 public:
  __device__ __forceinline__ ZeroRun(const GroupInput& input, const ScanJob& job, Range bits) {
    constexpr uint32_t kWindowBits = 32;
    if (bits.empty()) return;
    // The last symbol can extend past `bits`, and the first one can start up to a window after `bits.begin`.
    for (uint32_t word = bits.begin / 32; word <= ceil_div(bits.end, 32U); ++word) {
      if (input.get_word(word) != 0) return;
    }
    const uint32_t period_bits = get_zero_period_bits(input, job);
    // A state inside a block reaches the cycle within one period.
    if (period_bits == 0 || bits.size() < kWindowBits + period_bits) return;
    const uint32_t period_count = (bits.size() - kWindowBits - period_bits) / period_bits;
    omitted_bits = period_count * period_bits;
    omitted_units = period_count * job.table_period;
  }

  uint32_t omitted_bits = 0;
  uint32_t omitted_units = 0;
};

// In pass 0, each thread guesses that its subsequence starts an MCU. A thread then decodes again whenever its
// predecessor's end state differs from its own start state. Each round settles at least one more thread, so a group
// needs at most kGroupThreads rounds. Later passes give the first thread the end state of the previous group.
__global__ void __launch_bounds__(kGroupThreads)
    jpeg_synchronize(const GroupTask* tasks, ScanArrays scans, uint32_t pass) {
  __shared__ DecoderState start_states[kGroupThreads + 1];
  const GroupTask task = tasks[blockIdx.x];
  const ScanJob& job = scans.jobs[task.job_index];
  if (scans.statuses[task.job_index].has_marker_error) return;
  const SubsequenceBounds first(job, scans.scratch, task.index * kGroupThreads);
  if (!first.is_in_scan) return;
  GroupSummary* const summary = job.groups.get(scans.scratch) + task.index;
  Subsequence* const subsequences = job.subsequences.get(scans.scratch);
  const DecoderState group_state = pass == 0 || first.is_head() ? 0 : summary[-1].end_states[(pass - 1) % 2];
  if (pass != 0 && group_state == subsequences[first.index].start_state) {
    if (threadIdx.x == 0) summary->end_states[pass % 2] = summary->end_states[(pass - 1) % 2];
    return;
  }

  const GroupInput input(scans, job, first, job.table_period);
  const SubsequenceBounds bounds(job, scans.scratch, first.index + threadIdx.x);
  Subsequence result = pass == 0 ? Subsequence{} : subsequences[bounds.index];
  DecoderState start_state = threadIdx.x == 0 ? group_state : result.start_state;
  bool is_stale = bounds.is_in_scan && (pass == 0 || threadIdx.x == 0);
  const ZeroRun zeros(input, job, bounds.bits);
  const Range bits{bounds.bits.begin + zeros.omitted_bits, bounds.bits.end};
  do {
    if (is_stale) {
      result = job.is_lossless ? skip_symbols<true>(input, bits, start_state)
                               : skip_symbols<false>(input, bits, start_state);
      result.unit_count += zeros.omitted_units;
    }
    start_states[threadIdx.x + 1] = result.end_state;
    __syncthreads();
    if (threadIdx.x != 0 && !bounds.is_head()) start_state = start_states[threadIdx.x];
    is_stale = start_state != result.start_state;
  } while (__syncthreads_or(is_stale ? 1 : 0) != 0);

  subsequences[bounds.index] = result;
  const uint32_t earlier_unit_count = compute_interval_prefix_sum(bounds, result.unit_count);
  if (threadIdx.x == kGroupThreads - 1) {
    summary->end_states[pass % 2] = result.end_state;
    summary->unit_count = earlier_unit_count + result.unit_count;
  }
}

}  // namespace

void launch_table_flattening(uint32_t table_count, const ScanArrays& scans, const cuda::LaunchContext& launch_context) {
  cuda::launch_kernel(jpeg_flatten_tables, {table_count, kGroupThreads}, launch_context, scans);
}

void launch_synchronization(std::span<const GroupTask> tasks, const ScanArrays& scans, ScanRequirements requirements,
                            const cuda::LaunchContext& launch_context) {
  for (uint32_t pass = 0; pass < subband::min(requirements.max_group_count, kMaxPasses); ++pass)
    launch_groups(jpeg_synchronize, tasks, requirements.max_shared_bytes, launch_context, scans, pass);
}

void preload_synchronization_kernels() { cuda::preload_kernels(jpeg_flatten_tables, jpeg_synchronize); }

}  // namespace subband::jpeg::gpu
