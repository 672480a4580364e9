// Decodes each subsequence from its synchronized state, and checks every symbol. A lossless scan yields its
// differences. A DCT scan yields only a BlockEntry for each block, which is a sixteenth of the size of its
// coefficients: decoding a block again in the IDCT kernel costs less than passing them through device memory.
#include <cstdint>
#include <span>

#include "codecs/jpeg/cuda/group.cuh"
#include "codecs/jpeg/cuda/jobs.h"
#include "codecs/jpeg/cuda/subsequence.cuh"
#include "simd/cuda.cuh"

namespace subband::jpeg::gpu {
namespace {

// One thread's position in the scan.
struct UnitCursor {
  BitReader reader;
  // In scan order.
  uint32_t unit_index;
  uint32_t interval_end_unit;
  bool has_error;
};

// `dc_sums[c * kGroupThreads]` accumulates the DC differences of component c.
__device__ __forceinline__ void index_blocks(const GroupInput& input, const SubsequenceBounds& bounds,
                                             uint32_t position, uint32_t zigzag_index, UnitCursor& cursor,
                                             uint32_t* dc_sums, BlockEntry* entries) {
  BitReader& reader = cursor.reader;
  UnitEntry unit = GroupInput::get_unit(position);
  uint32_t table = zigzag_index == 0 ? input.get_dc_table(position) : unit.ac_table;
  while (reader.get_bit_offset() < bounds.bits.end && cursor.unit_index < cursor.interval_end_unit) {
    const uint32_t window = reader.peek();
    const Symbol symbol = input.decode(table, window);
    if (check_symbol(symbol, zigzag_index, bounds.interval_end_bit - reader.get_bit_offset()) != ScanError::none) {
      cursor.has_error = true;
      return;
    }
    reader.skip(symbol.get_total_bits());
    if (zigzag_index == 0) {
      // NOLINTNEXTLINE(*-implicit-widening-*): the offset fits 32 bits.
      const uint32_t dc_sum = dc_sums[unit.component * kGroupThreads] += decode_value(symbol, window);
      entries[cursor.unit_index] = {reader.get_bit_offset(), static_cast<uint16_t>(dc_sum),
                                    static_cast<uint16_t>(symbol.get_total_bits())};
    }
    zigzag_index += symbol.get_advance();
    table = unit.ac_table;
    if (zigzag_index >= kBlockCoefficients) {
      zigzag_index = 0;
      ++cursor.unit_index;
      table = unit.next_dc_table;
      unit = GroupInput::get_unit(unit.next_position);
    }
  }
}

// The lanes of a warp write to different cache lines, so each collects eight differences for one store.
__device__ __forceinline__ void decode_differences(const GroupInput& input, const SubsequenceBounds& bounds,
                                                   Subsequence subsequence, UnitCursor& cursor, uint16_t* differences) {
  constexpr uint32_t kVectorUnits = sizeof(uint4) / sizeof(uint16_t);
  uint32_t position = get_mcu_position(subsequence.start_state);
  uint32_t table = input.get_dc_table(position);
  const auto read_difference = [&]() {
    const UnitEntry unit = GroupInput::get_unit(position);
    const uint32_t window = cursor.reader.peek();
    const Symbol symbol = input.decode(table, window);
    const uint32_t remaining_bits = bounds.interval_end_bit - cursor.reader.get_bit_offset();
    cursor.has_error |= check_symbol(symbol, 0, remaining_bits) != ScanError::none;
    cursor.reader.skip(symbol.get_total_bits());
    table = unit.next_dc_table;
    position = unit.next_position;
    return static_cast<uint16_t>(decode_difference(symbol, window));
  };
  uint32_t& index = cursor.unit_index;
  const uint32_t end = subband::min(index + subsequence.unit_count, cursor.interval_end_unit);
  while (index < end && index % kVectorUnits != 0) differences[index++] = read_difference();
  for (; index + kVectorUnits <= end; index += kVectorUnits) {
    uint32_t pairs[kVectorUnits / 2];
    SUBBAND_UNROLL
    for (uint32_t& pair : pairs) {
      pair = read_difference();
      pair |= uint32_t{read_difference()} << 16;
    }
    *reinterpret_cast<uint4*>(differences + index) = {pairs[0], pairs[1], pairs[2], pairs[3]};
  }
  while (index < end) differences[index++] = read_difference();
}

// Whether `bits`, which follow the last MCU of an interval, are the rest of a byte and then under eight zero bytes.
__device__ __forceinline__ bool is_padding(const uint32_t* words, Range bits) {
  const Range bytes{ceil_div(bits.begin, 8U), bits.end / 8};
  if (bytes.size() >= 8) return false;
  for (uint32_t i = bytes.begin; i < bytes.end; ++i) {
    if ((words[i / 4] << (8 * (i % 4))) >> 24 != 0) return false;
  }
  return true;
}

// A prefix sum of the subsequences' unit counts gives each thread the index of its first data unit. If every start
// state equals the preceding end state, the threads together perform exactly the steps of the serial decoder.
__global__ void __launch_bounds__(kGroupThreads) jpeg_decode_units(const GroupTask* tasks, ScanArrays scans) {
  __shared__ uint32_t dc_sums[kMaxComponents][kGroupThreads];
  const GroupTask task = tasks[blockIdx.x];
  const ScanJob& job = scans.jobs[task.job_index];
  ScanStatus& status = scans.statuses[task.job_index];
  if (status.has_marker_error) return;
  const SubsequenceBounds first(job, scans.scratch, task.index * kGroupThreads);
  if (!first.is_in_scan) return;
  const Subsequence* const subsequences = job.subsequences.get(scans.scratch);
  if (!first.is_head() && subsequences[first.index].start_state != subsequences[first.index - 1].end_state) {
    status.has_code_error = true;
    return;
  }

  const GroupInput input(scans, job, first, job.units_per_mcu);
  const SubsequenceBounds bounds(job, scans.scratch, first.index + threadIdx.x);
  const Subsequence subsequence = subsequences[bounds.index];
  GroupSummary* const groups = job.groups.get(scans.scratch);
  const uint32_t carry =
      compute_range_sum(first.get_earlier_groups(), [&](uint32_t i) { return groups[i].unit_count; });
  const uint32_t interval_unit = bounds.interval * job.units_per_interval;
  const uint32_t first_unit = interval_unit + compute_interval_prefix_sum(bounds, subsequence.unit_count) +
                              (bounds.has_head_in_group() ? 0 : carry);
  const uint32_t end_unit = subband::min(interval_unit + job.units_per_interval, job.unit_count);
  for (auto& sums : dc_sums) sums[threadIdx.x] = 0;

  // Padding can decode as further data units.
  if (bounds.is_in_scan && first_unit < end_unit) {
    UnitCursor cursor{input.make_reader(bounds.bits.begin + get_excess_bits(subsequence.start_state)), first_unit,
                      end_unit, false};
    std::byte* const units = job.decoded_units.get(scans.scratch);
    if (job.is_lossless) {
      decode_differences(input, bounds, subsequence, cursor, reinterpret_cast<uint16_t*>(units));
    } else {
      index_blocks(input, bounds, first_unit % job.units_per_mcu, get_zigzag_index(subsequence.start_state), cursor,
                   &dc_sums[0][threadIdx.x], reinterpret_cast<BlockEntry*>(units));
    }
    const Range remaining_bits{cursor.reader.get_bit_offset(), bounds.interval_end_bit};
    if (cursor.has_error || (cursor.unit_index == end_unit ? !is_padding(job.words.get(scans.scratch), remaining_bits)
                                                           : bounds.is_interval_end))
      status.has_code_error = true;
  }

  if (job.is_lossless) return;
  DcSums predictions;
  SUBBAND_UNROLL
  for (uint32_t c = 0; c < kMaxComponents; ++c) {
    const uint32_t sum = dc_sums[c][threadIdx.x];
    predictions.values[c] = static_cast<uint16_t>(compute_interval_prefix_sum(bounds, sum));
    if (threadIdx.x == kGroupThreads - 1)
      groups[task.index].dc_sums.values[c] = static_cast<uint16_t>(predictions.values[c] + sum);
  }
  job.dc_predictions.get(scans.scratch)[bounds.index] = predictions;
}

// Adds the DC sums of earlier groups to the predictions of the subsequences whose interval starts in one of those.
__global__ void __launch_bounds__(kGroupThreads) jpeg_carry_dc(const GroupTask* tasks, ScanArrays scans) {
  const GroupTask task = tasks[blockIdx.x];
  const ScanJob& job = scans.jobs[task.job_index];
  if (task.index == 0 || job.is_lossless || !scans.statuses[task.job_index].is_regular()) return;
  const SubsequenceBounds first(job, scans.scratch, task.index * kGroupThreads);
  if (first.is_head()) return;
  const SubsequenceBounds bounds(job, scans.scratch, first.index + threadIdx.x);
  const GroupSummary* const groups = job.groups.get(scans.scratch);
  DcSums& predictions = job.dc_predictions.get(scans.scratch)[bounds.index];
  for (uint32_t c = 0; c < kMaxComponents; ++c) {
    const uint32_t carry =
        compute_range_sum(first.get_earlier_groups(), [&](uint32_t i) { return groups[i].dc_sums.values[c]; });
    if (!bounds.has_head_in_group()) predictions.values[c] = static_cast<uint16_t>(predictions.values[c] + carry);
  }
}

}  // namespace

void launch_unit_decoding(std::span<const GroupTask> tasks, const ScanArrays& scans, ScanRequirements requirements,
                          const cuda::LaunchContext& launch_context) {
  launch_groups(jpeg_decode_units, tasks, requirements.max_shared_bytes, launch_context, scans);
  if (requirements.max_group_count > 1) launch_groups(jpeg_carry_dc, tasks, 0, launch_context, scans);
}

void preload_unit_decoding_kernels() { cuda::preload_kernels(jpeg_decode_units, jpeg_carry_dc); }

}  // namespace subband::jpeg::gpu
