// The CPU's lookup tables, in which one entry decodes up to two values and an EOB. ../README.md explains the method.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "codecs/jpeg/scan_layout.h"

namespace subband::jpeg {

// One step of the decoding loop. It stores two values relative to the zigzag index of the previous coefficient. In a
// step with one value, the second store overwrites the first.
struct alignas(8) Step {
  // Three steps must fit in the 56 bits of one refill. In a DCT scan, so must the index of the next step.
  static constexpr uint32_t kMaxLosslessBits = 18;
  static constexpr uint32_t kMaxDctBits = 15;

  // The second value is the step's `bit_count` bits plus this, modulo 2^16. So only its code and its first extra bit
  // (the sign) must be part of the table index.
  uint16_t value_bias;
  // 0 if the step ends a block, and otherwise 63.
  uint8_t index_mask;
  uint8_t bit_count;
  // To the second value.
  uint8_t advance;
  uint8_t first_advance;
  // In bytes, within the lane's list of `TableSlot`.
  uint8_t slot_advance;
  int8_t first_value;
};

// Makes the loop leave the symbol to its caller, because it has no bits and leads past every block.
inline constexpr Step kUnusableStep{0, 0, 0, kBlockCoefficients, 0, 0, 0};

inline constexpr uint32_t kStepIndexBits = 10;
// Small tables, with one symbol in each step, are for too little data to repay building the full ones.
inline constexpr uint32_t kSmallStepIndexBits = 8;

struct StepTable {
  // A small table sets only the first entries.
  Step steps[1U << kStepIndexBits];
  // For the symbols that have no usable step.
  const HuffmanTable* symbols;
};

// A table without a usable step.
extern const StepTable kStopTable;

// A state of the decoding loop. A block has two in a row, for its DC and its AC symbols. A lossless sample has one,
// whose `unit` is unused.
struct TableSlot {
  const StepTable* table;
  int16_t* unit;
};

// All tables for one component. In a lossless scan only the DC ones are set.
struct ComponentTables {
  StepTable dc_steps;
  StepTable ac_steps;
  std::shared_ptr<const HuffmanTable> dc_table;
  std::shared_ptr<const HuffmanTable> ac_table;
};

struct ScanTables {
  // From a cache of the calling thread. They are small until, with `data_size`, they have decoded enough bytes.
  ScanTables(const Scan& scan, size_t data_size);

  // For each component of the scan.
  std::shared_ptr<const ComponentTables> components[kMaxComponents];
  uint32_t index_bits = kStepIndexBits;
};

// A decoder's position, as the decoding loop reads and updates it.
struct LoopState {
  uint64_t bit_offset;
  // The loop stops once it sees `bit_offset` at or above this multiple of 8. It may pass it by less than 64 bits.
  uint64_t bit_limit;
  const TableSlot* slot;
  // The zigzag index of the block's last decoded coefficient, or 0 before its DC coefficient.
  uint32_t last_index;
  // In a lossless scan, where the next difference goes. Null in a DCT scan.
  int16_t* next_difference;
};

inline constexpr size_t kMaxLanes = 3;

// Advances `lane_count` decoders over the unstuffed `bytes` in lockstep, until one reaches its limit or a step that is
// not usable. Returns the index of that one. Its next symbol has not been consumed. Small tables take only one lane.
size_t run_decoding_loop(const uint8_t* bytes, uint32_t index_bits, LoopState* const* lanes, size_t lane_count);

}  // namespace subband::jpeg
