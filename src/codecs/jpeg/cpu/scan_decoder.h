// Entropy decoding of one scan on the CPU, on one thread or several. ../README.md explains the method.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "codecs/jpeg/cpu/lane.h"

namespace subband::jpeg {

// Consecutive data units of a scan: blocks in zigzag order with their final DC coefficients, or lossless differences.
struct UnitRun {
  // Null if corrupt data has left the units without values.
  const int16_t* values;
  uint64_t first_unit;
  uint64_t unit_count;
};

// Receives each data unit at most once. With one thread, runs arrive in scan order. With several, calls are concurrent.
// The values last only for the call.
using UnitConsumer = std::function<void(std::span<const UnitRun>)>;

// All that is needed to resume decoding at a data unit.
struct DecoderState : Checkpoint {
  // For each component of the scan.
  std::array<int16_t, kMaxComponents> dc_predictions{};
};

struct ScanStatus {
  // The first error in scan order.
  ScanError error = ScanError::none;
  uint64_t interval = 0;
  uint64_t bit_offset = 0;
};

struct ScanOptions {
  size_t thread_count = 1;
  // Whether decoding continues after an error, so that every data unit is delivered.
  bool allow_corrupt_data = false;
  // If set, receives decoder states from the start to the end of the scan, at most one window of a `Lane` apart.
  std::vector<DecoderState>* states = nullptr;
};

// How many of `thread_count` threads are worth using for `unit_count` data units of `unit_size` values.
size_t select_thread_count(uint64_t unit_count, uint32_t unit_size, size_t thread_count);

ScanStatus decode_scan(const ScanInput& input, const ScanOptions& options, const UnitConsumer& consume);

// Decodes only around `mcus`, from the `states` that `decode_scan` recorded without an error. Returns false if the
// data no longer matches them.
bool decode_scan_region(const ScanInput& input, std::span<const DecoderState> states, Box mcus, size_t thread_count,
                        const UnitConsumer& consume);

}  // namespace subband::jpeg
