// One of the Huffman decoders that a thread runs in lockstep.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "base/arena.h"
#include "codecs/jpeg/cpu/step_table.h"
#include "codecs/jpeg/entropy_data.h"

namespace subband::jpeg {

// A scan's data and tables. All threads that decode the scan share it.
struct ScanInput {
  ScanInput(const Scan& scan, const EntropyData& data);

  [[nodiscard]] bool is_lossless() const { return unit_size == 1; }

  const Scan& scan;
  const EntropyData& data;
  // In int16_t values.
  uint32_t unit_size;
  uint64_t unit_count;
  uint64_t units_per_interval;
  ScanTables tables;
  // For each data unit of an MCU.
  const ComponentTables* unit_tables[kMaxUnitsPerMcu] = {};
};

// The start of a data unit.
struct Checkpoint {
  uint64_t bit_offset = 0;
  // Its index in the scan. A lane with a guessed start counts from 0.
  uint64_t unit = 0;
};

// Decodes one window of data units at a time into memory that the caller provides. Blocks are in zigzag order, and
// their DC coefficients are differences.
class Lane {
 public:
  // In data units. Also the spacing of checkpoints.
  static constexpr size_t kMaxBlocksPerWindow = 64;
  static constexpr size_t kMaxSamplesPerWindow = 256;

  explicit Lane(const ScanInput& input) : input_(input) {}
  Lane(const Lane&) = delete;
  Lane& operator=(const Lane&) = delete;

  [[nodiscard]] size_t get_max_window_size() const {
    return input_.is_lossless() ? kMaxSamplesPerWindow : kMaxBlocksPerWindow;
  }
  // Prepares to decode `unit_count` data units from `start` on into `destination`.
  void open_window(Checkpoint start, size_t unit_count, int16_t* destination);
  [[nodiscard]] bool is_window_complete() const { return state.slot->table == &kStopTable; }
  [[nodiscard]] bool is_at_unit_start() const { return input_.is_lossless() || (state.slot - first_slot_) % 2 == 0; }
  // The window's complete data units.
  [[nodiscard]] size_t count_units() const {
    return static_cast<size_t>(state.slot - first_slot_) / (input_.is_lossless() ? 1 : 2);
  }

  // Decodes one symbol of an incomplete window with `decode_symbol`, and after an AC symbol those of the same block
  // that start before `stop_bit`. It stops before a symbol that is an error. `end_bit` is the end of the restart
  // interval.
  ScanError decode_symbols(uint64_t end_bit, uint64_t stop_bit = 0);
  // Passes a symbol that was an `invalid_code` or a `coefficient_overrun`, as libjpeg does.
  void skip_corrupt_symbol();

  LoopState state{};

 private:
  void advance_to_next_unit();
  void store_difference(int32_t difference);

  const ScanInput& input_;
  const TableSlot* first_slot_ = nullptr;
  // A lossless lane fills `slots_` once, and each window only moves the stop mark. This is the slot that it replaced.
  size_t stop_index_ = 0;
  const StepTable* replaced_table_ = nullptr;
  TableSlot slots_[kMaxSamplesPerWindow + kMaxUnitsPerMcu];
};

// Whether the bytes between the last MCU of a restart interval, which ends at `bit_offset`, and `end_bit` are padding
// that needs no warning.
bool are_padding_bytes(const ScanInput& input, uint64_t begin_bit, uint64_t bit_offset, uint64_t end_bit);

// The same with the usual case inline, since a stream may have a restart interval for every block.
inline bool is_padding(const ScanInput& input, uint64_t begin_bit, uint64_t bit_offset, uint64_t end_bit) {
  return end_bit - bit_offset < 8 || are_padding_bytes(input, begin_bit, bit_offset, end_bit);
}

}  // namespace subband::jpeg
