#include "codecs/jpeg/cpu/lane.h"

#include <algorithm>
#include <cstring>
#include <utility>

namespace subband::jpeg {

ScanInput::ScanInput(const Scan& scan, const EntropyData& data)
    : scan(scan),
      data(data),
      unit_size(scan.predictor != 0 ? 1 : kBlockCoefficients),
      unit_count(scan.get_mcu_count() * scan.units_per_mcu),
      units_per_interval(scan.restart_interval * scan.units_per_mcu),
      tables(scan, data.size()) {
  for (uint32_t i = 0; i < scan.units_per_mcu; ++i) unit_tables[i] = tables.components[scan.unit_components[i]].get();
}

void Lane::open_window(Checkpoint start, size_t unit_count, int16_t* destination) {
  const uint32_t period = input_.scan.table_period;
  const uint32_t first_phase = period == 1 ? 0 : static_cast<uint32_t>(start.unit % period);
  if (input_.is_lossless()) {
    if (replaced_table_ != nullptr) {
      slots_[stop_index_].table = replaced_table_;
    } else {
      for (uint32_t phase = 0; phase < period; ++phase) {
        const StepTable* const table = &input_.unit_tables[phase]->dc_steps;
        for (size_t i = phase; i < std::size(slots_); i += period) slots_[i].table = table;
      }
    }
    stop_index_ = first_phase + unit_count;
    replaced_table_ = std::exchange(slots_[stop_index_].table, &kStopTable);
    first_slot_ = slots_ + first_phase;
    state.next_difference = destination;
  } else {
    std::memset(destination, 0, unit_count * kBlockCoefficients * sizeof(int16_t));
    for (size_t i = 0, phase = first_phase; i < unit_count; ++i, phase = phase + 1 == period ? 0 : phase + 1) {
      const ComponentTables& tables = *input_.unit_tables[phase];
      slots_[2 * i] = {&tables.dc_steps, destination + (i * kBlockCoefficients)};
      slots_[(2 * i) + 1] = {&tables.ac_steps, destination + (i * kBlockCoefficients)};
    }
    slots_[2 * unit_count] = {&kStopTable, nullptr};
    first_slot_ = slots_;
  }
  state.bit_offset = start.bit_offset;
  state.slot = first_slot_;
  state.last_index = 0;
}

void Lane::advance_to_next_unit() {
  ++state.slot;
  state.last_index = 0;
}

void Lane::store_difference(int32_t difference) {
  *(input_.is_lossless() ? state.next_difference++ : state.slot->unit) = static_cast<int16_t>(difference);
  ++state.slot;
}

ScanError Lane::decode_symbols(uint64_t end_bit, uint64_t stop_bit) {
  if (state.bit_offset > end_bit) return ScanError::truncated;
  const bool is_difference = is_at_unit_start();
  const HuffmanTable& table = *state.slot->table->symbols;
  uint64_t bit_offset = state.bit_offset;
  uint32_t index = state.last_index;
  ScanError error = ScanError::none;
  do {
    const auto window = static_cast<uint32_t>(peek_bits(input_.data.bytes, bit_offset) >> 32);
    const Symbol symbol = decode_symbol(table, window);
    error = check_symbol(symbol, is_difference ? 0 : index + 1, end_bit - bit_offset);
    if (error != ScanError::none) break;
    bit_offset += symbol.get_total_bits();
    if (is_difference) {
      store_difference(decode_difference(symbol, window));
      break;
    }
    index += symbol.get_advance();
    if (index < kBlockCoefficients) state.slot->unit[index] = static_cast<int16_t>(decode_value(symbol, window));
  } while (index < kBlockCoefficients - 1 && bit_offset < stop_bit);
  state.bit_offset = bit_offset;
  state.last_index = index;
  if (index >= kBlockCoefficients - 1) advance_to_next_unit();
  return error;
}

void Lane::skip_corrupt_symbol() {
  const auto window = static_cast<uint32_t>(peek_bits(input_.data.bytes, state.bit_offset) >> 32);
  const Symbol symbol = decode_symbol(*state.slot->table->symbols, window);
  // An invalid code takes 17 bits, and stands for EOB or a zero difference.
  state.bit_offset += symbol.is_valid() ? symbol.get_total_bits() : kMaxCodeLength + 1;
  if (is_at_unit_start()) return store_difference(0);
  if (symbol.get_extra_bits() != 0)
    state.slot->unit[kBlockCoefficients - 1] = static_cast<int16_t>(decode_value(symbol, window));
  advance_to_next_unit();
}

bool are_padding_bytes(const ScanInput& input, uint64_t begin_bit, uint64_t bit_offset, uint64_t end_bit) {
  // libjpeg reads ahead and rarely notices this many bytes, so some writers flush more than they need to.
  constexpr uint64_t kMaxFlushedBytes = 7;
  // Zeros are valid codes. If the MCUs end in this many, they were decoded from the fill of an incomplete file.
  constexpr uint64_t kMinZeroFillBytes = 16;
  const std::span surplus(input.data.bytes + ceil_div<uint64_t>(bit_offset, 8), (end_bit - bit_offset) / 8);
  if (surplus.size() <= kMaxFlushedBytes)
    return std::ranges::all_of(surplus, [](uint8_t byte) { return byte == 0 || byte == 0xFF; });
  const auto is_zero = [](uint8_t byte) { return byte == 0; };
  return std::ranges::all_of(surplus, is_zero) &&
         (bit_offset - begin_bit < 8 * kMinZeroFillBytes ||
          !std::all_of(surplus.data() - kMinZeroFillBytes, surplus.data(), is_zero));
}

}  // namespace subband::jpeg
