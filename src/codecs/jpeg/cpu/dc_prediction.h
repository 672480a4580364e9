// DC prediction on the CPU (T.81 F.2.1.3.1).
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "codecs/jpeg/cpu/scan_decoder.h"

namespace subband::jpeg {

// Replaces the DC differences of `block_count` blocks, the first of which is at `state`, with their sums.
inline void predict_dc(const Scan& scan, int16_t* blocks, size_t block_count, DecoderState& state) {
  auto predictions = state.dc_predictions;
  size_t phase = scan.units_per_mcu == 1 ? 0 : state.unit % scan.units_per_mcu;
  for (size_t i = 0; i < block_count; ++i, blocks += kBlockCoefficients) {
    int16_t& prediction = predictions[scan.unit_components[phase]];
    *blocks = prediction = static_cast<int16_t>(prediction + *blocks);
    phase = phase + 1 == scan.units_per_mcu ? 0 : phase + 1;
  }
  state.dc_predictions = predictions;
}

// The effect of consecutive blocks on the predictions. It is computed before their position in the MCU is known.
class DcDifferenceSums {
 public:
  DcDifferenceSums(const Scan& scan, const int16_t* blocks, size_t block_count) {
    for (size_t first = 0; first < scan.units_per_mcu; ++first) {
      uint16_t sum = 0;
      for (size_t i = first; i < block_count; i += scan.units_per_mcu) sum += blocks[i * kBlockCoefficients];
      sums_[first] = sum;
    }
  }

  // Updates `state.dc_predictions` as `predict_dc` would.
  void add_to_predictions(const Scan& scan, DecoderState& state) const {
    size_t phase = state.unit % scan.units_per_mcu;
    for (size_t i = 0; i < scan.units_per_mcu; ++i, phase = phase + 1 == scan.units_per_mcu ? 0 : phase + 1) {
      int16_t& prediction = state.dc_predictions[scan.unit_components[phase]];
      prediction = static_cast<int16_t>(prediction + sums_[i]);
    }
  }

 private:
  // For each block index modulo `Scan::units_per_mcu`.
  std::array<uint16_t, kMaxUnitsPerMcu> sums_{};
};

}  // namespace subband::jpeg
