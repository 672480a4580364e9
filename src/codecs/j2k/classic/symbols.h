// The data formats between the encoder's stages: bit-plane masks, symbols, and the unstuffed codeword.
#pragma once

#include <cstddef>
#include <cstdint>

#include "codecs/j2k/classic/layout.h"
#include "codecs/j2k/classic/tables.h"
#include "codecs/j2k/plan/coded_block.h"

namespace subband::classic {

// The maximum number of groups that are modeled at once, which is the lane count of a warp.
inline constexpr uint32_t kGroupStep = 32;

SUBBAND_INLINE uint32_t get_group_count(const BlockJob& job) { return get_group_columns(job) * get_stripe_count(job); }
SUBBAND_INLINE uint32_t get_padded_group_count(const BlockJob& job) {
  return (get_group_count(job) + kGroupStep - 1) & ~(kGroupStep - 1);
}

// The distortion estimate of a pass reads this many bit-planes below the pass's own.
inline constexpr uint32_t kDistortionPlanes = 4;

// The range of magnitude bits that is sliced into bit-plane masks.
struct BitPlaneSlices {
  SUBBAND_INLINE explicit BitPlaneSlices(const BlockJob& job)
      : fraction_bits(min(min(kDistortionPlanes, job.fraction_bits), kMaxBitPlanes - job.bit_planes + job.roi_shift)),
        dropped_bits(job.fraction_bits - fraction_bits),
        count(job.bit_planes - job.roi_shift + fraction_bits) {}

  // The numbers of the job's fraction bits that are sliced and that are dropped.
  uint32_t fraction_bits;
  uint32_t dropped_bits;
  uint32_t count;
};

// ContextModeler keeps this many mask arrays. Each has one stripe plus one group of zeros before and after it.
inline constexpr uint32_t kModelMasks = 5;
// The largest grids have 256 groups in one column, or 128 in one row.
inline constexpr uint32_t kModelWords = (kModelMasks * (256 + 2)) + 128 + 1 + kGroupStep;

// A symbol is a (context, decision) pair in one byte: the context label in kContextBits, plus kDecisionOne if the
// decision is 1. Labels below kRefinement are the byte indices of the decoder's contexts (tables.h), except kUniform.
namespace symbol {
inline constexpr uint32_t kContextShift = 2;
inline constexpr uint32_t kContextBits = 0x7C;
inline constexpr uint32_t kRunLength = kRunLengthContext / kContextStep;
inline constexpr uint32_t kUniform = 10;
static_assert(kRunLength == 9 && kFirstSignContext == 11 * kContextStep,
              "context_labels-inl.h spells out these numbers' bits");
inline constexpr uint32_t kRefinement = 16;
// This context has a Qe of zero, so coding a symbol in it has no effect.
inline constexpr uint32_t kIdle = 19;
inline constexpr uint32_t kContextCount = 20;

// kPadding symbols fill each pass to a multiple of kChunkBytes, and the last one also has kEndsPass.
inline constexpr uint32_t kPadding = kIdle << kContextShift;
inline constexpr uint32_t kEndsPass = 2;
inline constexpr uint32_t kChunkBytes = 16;

// A run that is interrupted in its top row begins with these two symbols.
inline constexpr uint32_t kInterruptedRun = (kRunLength << kContextShift) | kDecisionOne;
inline constexpr uint32_t kUniformZero = kUniform << kContextShift;
// A group has at most two symbols per sample, and the two above for each column.
inline constexpr uint32_t kMaxPerGroup = 80;

// Returns the initial state of Table D.7. State 47 is the all-zero entry at the end of kEstimates.
SUBBAND_INLINE constexpr uint32_t get_initial_state(uint32_t context) {
  if (context == kUniform) return 46;
  return context == kIdle ? 47 : get_initial_context_state(context * kContextStep);
}
}  // namespace symbol

// The scalar encoder's form of Table C.2, indexed by a state plus the decision's kDecisionOne. An entry has kLpsFlag if
// the decision is the LPS, Qe in the rest of the upper half, and the next state after renormalization in the low byte.
struct MqTransitionTable {
  static constexpr uint32_t kCount = 256;
  static constexpr uint32_t kLpsFlag = 0x80000000;

  constexpr MqTransitionTable() {
    for (uint32_t index = 0; index < kCount; ++index) {
      const uint32_t estimate = get_state_estimate(index);
      const bool is_lps = ((index ^ estimate) & kDecisionOne) != 0;
      entries[index] =
          (estimate & kQeBits) | (is_lps ? kLpsFlag | ((estimate >> 8) & kStateBits) : estimate & kStateBits);
    }
  }

  uint32_t entries[kCount] = {};
};

// For any sequence of decisions in one context, the first n shift the C register by at most n times this value. A
// single decision can shift by 15, but only in a state that many cheap decisions lead to.
inline constexpr uint32_t kMaxBitsPerSymbol = 6;

// The MQ coder's interval at the end of a coding pass.
struct PassMark {
  // The length in bits of the unstuffed codeword, up to and including the interval's least significant bit.
  uint32_t position;
  // The low 16 bits are those of the interval's upper bound.
  uint32_t upper_bound;
};

// The layout of a code-block's buffer of `get_coded_capacity` bytes. Each stage writes behind its input and cannot
// overtake it: an 8-bit symbol yields at most kMaxBitsPerSymbol bits, and stuffing expands 15 bits to at most 16.
//
//   stuffed codeword ->   unstuffed codeword ->   symbols ...   marks
class EncoderWorkspace {
 public:
  EncoderWorkspace() = default;
  SUBBAND_INLINE EncoderWorkspace(const BlockJob& job, uint8_t* data) {
    const size_t alignment_padding = (0 - reinterpret_cast<uintptr_t>(data)) % symbol::kChunkBytes;
    symbols = data + alignment_padding + get_symbol_offset(job);
    marks = reinterpret_cast<PassMark*>(symbols + get_symbol_capacity(job));
  }

  static size_t get_byte_count(const BlockJob& job) {
    return symbol::kChunkBytes + get_symbol_offset(job) + get_symbol_capacity(job) +
           (get_max_pass_count(job) * sizeof(PassMark));
  }

  // The unstuffed codeword is an array of 16-bit units. The first two are zeros that precede the codeword.
  [[nodiscard]] SUBBAND_INLINE uint16_t* get_unstuffed_units() const {
    return reinterpret_cast<uint16_t*>(symbols - kLeadBytes);
  }

  uint8_t* symbols;
  PassMark* marks;

 private:
  static constexpr uint32_t kLeadBytes = 32;

  // A sample has one symbol per bit-plane and one for its sign. Each column's run is interrupted at most once, which
  // adds two. The margin allows stores of whole vectors.
  static SUBBAND_INLINE uint32_t get_symbol_capacity(const BlockJob& job) {
    const uint32_t sample_count = uint32_t{job.width} * job.height;
    const uint32_t max_symbols =
        (sample_count * (job.bit_planes + 1U)) + (sample_count / 2) + (2 * symbol::kMaxPerGroup);
    return ((max_symbols / symbol::kChunkBytes) + get_max_pass_count(job)) * symbol::kChunkBytes;
  }

  static SUBBAND_INLINE uint32_t get_symbol_offset(const BlockJob& job) {
    constexpr uint32_t kSymbolsPerStuffedByte = 15 * 8 / kMaxBitsPerSymbol;
    return (((get_symbol_capacity(job) / kSymbolsPerStuffedByte / symbol::kChunkBytes) + 2) * symbol::kChunkBytes) +
           kLeadBytes;
  }
};

}  // namespace subband::classic
