// The MEL code (T.814 7.3.3) as a lookup table that yields a whole run of symbols.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

namespace subband::ht {

// The longest MEL codeword has this many bits.
inline constexpr uint32_t kMelIndexBits = 6;

// `symbol_count` symbols, all of which but the last are 0.
struct MelRun {
  uint8_t code_length;
  uint8_t next_state;
  uint8_t symbol_count;
  uint8_t last_symbol;
};

// Indexed by MEL_k and the next stream bits, most significant first.
inline constexpr auto kMelRuns = [] {
  // MEL_E of Table 2.
  constexpr std::array kExponents{0, 0, 0, 1, 1, 1, 2, 2, 2, 3, 3, 4, 5};
  constexpr int kLastState = kExponents.size() - 1;
  constexpr int kFullRunBit = 1 << (kMelIndexBits - 1);
  std::array<std::array<MelRun, 1 << kMelIndexBits>, kExponents.size()> runs{};
  for (int state = 0; state <= kLastState; ++state) {
    const int exponent = kExponents[state];
    for (int bits = 0; bits < kFullRunBit; ++bits) {
      runs[state][bits] = {static_cast<uint8_t>(exponent + 1), static_cast<uint8_t>(std::max(state - 1, 0)),
                           static_cast<uint8_t>((bits >> (kMelIndexBits - 1 - exponent)) + 1), 1};
      runs[state][kFullRunBit + bits] = {1, static_cast<uint8_t>(std::min(state + 1, kLastState)),
                                         static_cast<uint8_t>(1 << exponent), 0};
    }
  }
  return runs;
}();

}  // namespace subband::ht
