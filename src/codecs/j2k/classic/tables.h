// The MQ coder's probability states (T.800 Table C.2) and the EBCOT context labels (Tables D.1 to D.3 and D.7).
#pragma once

#include <algorithm>
#include <cstdint>

#include "codecs/j2k/plan/jobs.h"

namespace subband::classic {

// A state is an index into Table C.2, plus kMpsSense if the more probable symbol (MPS) is 1. An outcome is the next
// state, plus kDecisionOne if the decision is 1. The estimate of a state packs its row of the table into one word:
//
//   31 ... 16   15 ........... 8   7 ............ 0
//   Qe          outcome of an LPS  outcome of an MPS
inline constexpr uint32_t kMpsSense = 0x40;
inline constexpr uint32_t kDecisionOne = 0x80;
inline constexpr uint32_t kStateBits = 0x7F;
inline constexpr uint32_t kQeBits = 0xFFFF0000;
inline constexpr uint32_t kInvertSense = (kDecisionOne | kMpsSense) * 0x101;

constexpr uint32_t make_estimate(uint32_t qe, uint32_t nmps, uint32_t nlps, bool switch_mps = false) {
  return (qe << 16) | ((kDecisionOne | (switch_mps ? kMpsSense : 0) | nlps) << 8) | nmps;
}

// T.800 Table C.2, with the columns Qe, NMPS, NLPS and SWITCH.
inline constexpr uint32_t kEstimates[48] = {
    make_estimate(0x5601, 1, 1, true), make_estimate(0x3401, 2, 6),   make_estimate(0x1801, 3, 9),
    make_estimate(0x0AC1, 4, 12),      make_estimate(0x0521, 5, 29),  make_estimate(0x0221, 38, 33),
    make_estimate(0x5601, 7, 6, true), make_estimate(0x5401, 8, 14),  make_estimate(0x4801, 9, 14),
    make_estimate(0x3801, 10, 14),     make_estimate(0x3001, 11, 17), make_estimate(0x2401, 12, 18),
    make_estimate(0x1C01, 13, 20),     make_estimate(0x1601, 29, 21), make_estimate(0x5601, 15, 14, true),
    make_estimate(0x5401, 16, 14),     make_estimate(0x5101, 17, 15), make_estimate(0x4801, 18, 16),
    make_estimate(0x3801, 19, 17),     make_estimate(0x3401, 20, 18), make_estimate(0x3001, 21, 19),
    make_estimate(0x2801, 22, 19),     make_estimate(0x2401, 23, 20), make_estimate(0x2201, 24, 21),
    make_estimate(0x1C01, 25, 22),     make_estimate(0x1801, 26, 23), make_estimate(0x1601, 27, 24),
    make_estimate(0x1401, 28, 25),     make_estimate(0x1201, 29, 26), make_estimate(0x1101, 30, 27),
    make_estimate(0x0AC1, 31, 28),     make_estimate(0x09C1, 32, 29), make_estimate(0x08A1, 33, 30),
    make_estimate(0x0521, 34, 31),     make_estimate(0x0441, 35, 32), make_estimate(0x02A1, 36, 33),
    make_estimate(0x0221, 37, 34),     make_estimate(0x0141, 38, 35), make_estimate(0x0111, 39, 36),
    make_estimate(0x0085, 40, 37),     make_estimate(0x0049, 41, 38), make_estimate(0x0025, 42, 39),
    make_estimate(0x0015, 43, 40),     make_estimate(0x0009, 44, 41), make_estimate(0x0005, 45, 42),
    make_estimate(0x0001, 45, 43),     make_estimate(0x5601, 46, 46)};

// States past the end of Table C.2 map to the all-zero entry 47.
constexpr uint32_t get_state_estimate(uint32_t state) {
  return kEstimates[std::min(state % kMpsSense, 47U)] ^ ((state & kMpsSense) != 0 ? kInvertSense : 0);
}

inline constexpr uint32_t kUniformEstimate = kEstimates[46];
// With this estimate the MQ decoder returns the codeword's bits unchanged, which implements the raw passes of the
// bypass style (D.6).
inline constexpr uint32_t kRawEstimate = make_estimate(0x4000, 0, 0) ^ kInvertSense;

// The states of the zero coding and sign coding contexts form one array of bytes. A context is identified by the bit
// offset of its state from the first context of its kind.
inline constexpr uint32_t kContextStep = 8;
inline constexpr uint32_t kContextCount = 16;

// The run-length context follows the nine zero coding contexts of Table D.1.
inline constexpr uint32_t kRunLengthContext = 9 * kContextStep;
inline constexpr uint32_t kFirstSignContext = 11 * kContextStep;

// Returns the initial state (Table D.7) of the context at `bit_offset` in the array.
SUBBAND_INLINE constexpr uint32_t get_initial_context_state(uint32_t bit_offset) {
  if (bit_offset == 0) return 4;
  return bit_offset == kRunLengthContext ? 3 : 0;
}

// Returns the label of Table D.1 for the given counts of significant neighbors.
constexpr uint32_t get_zero_coding_label(Orientation orientation, int horizontal, int vertical, int diagonal) {
  if (orientation == Orientation::hl) return get_zero_coding_label(Orientation::ll, vertical, horizontal, diagonal);
  if (orientation == Orientation::hh) {
    const int orthogonal = horizontal + vertical;
    if (diagonal >= 2) return diagonal >= 3 ? 8 : 6 + std::min(orthogonal, 1);
    return (3 * diagonal) + std::min(orthogonal, 2);
  }
  if (horizontal == 2) return 8;
  if (horizontal == 1) return vertical >= 1 ? 7 : 5 + std::min(diagonal, 1);
  return vertical >= 1 ? 2 + vertical : std::min(diagonal, 2);
}

inline constexpr uint32_t kSignXorBit = kDecisionOne;

// Returns the context of Table D.3, plus kSignXorBit if its XOR bit is 1. Each argument is the sum of the two
// neighbors' signs in that direction (Table D.2).
constexpr uint32_t compute_sign_context(int horizontal, int vertical) {
  const int sum = (3 * std::clamp(horizontal, -1, 1)) + std::clamp(vertical, -1, 1);
  return (std::max(sum, -sum) * kContextStep) + (sum < 0 ? kSignXorBit : 0);
}

}  // namespace subband::classic
