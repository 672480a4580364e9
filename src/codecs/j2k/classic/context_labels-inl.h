// Computes the context labels of T.800 D.3 for all 32 samples of a group at once, as bit-sliced logic on masks, and
// transposes the result into one byte per symbol.
#if defined(SUBBAND_J2K_CLASSIC_CONTEXT_LABELS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SUBBAND_J2K_CLASSIC_CONTEXT_LABELS_INL_H
#undef SUBBAND_J2K_CLASSIC_CONTEXT_LABELS_INL_H
#else
#define SUBBAND_J2K_CLASSIC_CONTEXT_LABELS_INL_H
#endif

#include <cstdint>

#include "base/portable.h"
#include "codecs/j2k/classic/layout.h"
#include "codecs/j2k/classic/symbols.h"
#include "codecs/j2k/plan/jobs.h"
#include "simd/bits.h"
#include "simd/target-inl.h"

SUBBAND_BEGIN_TARGET
namespace subband::SUBBAND_TARGET_NAMESPACE {
namespace {

using namespace classic;

// For each of the eight directions, the samples whose neighbor in that direction is set.
template <class Word>
struct DirectionalMasks {
  [[nodiscard]] SUBBAND_INLINE Word in_adjacent_columns() const {
    return left | right | up_left | up_right | down_left | down_right;
  }
  [[nodiscard]] SUBBAND_INLINE Word in_any_direction() const { return in_adjacent_columns() | up | down; }

  Word left;
  Word right;
  Word up;
  Word down;
  Word up_left;
  Word up_right;
  Word down_left;
  Word down_right;
};

// Bit-sliced symbols: `bits[i]` has bit i of each sample's symbol (symbols.h). `bits[0]` marks the samples that have a
// symbol.
template <class Word>
struct SymbolMasks {
  SUBBAND_INLINE Word& get_presence() { return bits[0]; }
  SUBBAND_INLINE Word& get_context_bit(uint32_t bit) { return bits[symbol::kContextShift + bit]; }
  SUBBAND_INLINE Word& get_decision() { return bits[7]; }

  // Overwrites the symbols of `samples` with the context kContext and the bits of `decisions`.
  template <uint32_t kContext>
  SUBBAND_INLINE void replace_symbols(Word samples, Word decisions) {
    get_presence() |= samples;
    SUBBAND_UNROLL
    for (uint32_t bit = 0; bit < 4; ++bit) {
      get_context_bit(bit) =
          ((kContext >> bit) & 1) != 0 ? get_context_bit(bit) | samples : get_context_bit(bit) & ~samples;
    }
    get_decision() = (get_decision() & ~samples) | (decisions & samples);
  }

  Word bits[8];
};

// The symbols that one pass codes for a group: up to two per sample, and two more before each column in
// `top_row_interrupts`, whose run is interrupted by its top sample.
template <class Word>
struct GroupSymbols {
  SymbolMasks<Word> first;
  SymbolMasks<Word> second;
  Word top_row_interrupts;
};

// Computes the zero coding contexts of Table D.1, for the significance propagation and cleanup passes.
template <class Word>
SUBBAND_INLINE SymbolMasks<Word> make_zero_coding_symbols(const DirectionalMasks<Word>& significant,
                                                          Orientation orientation, Word samples, Word decisions) {
  const auto& [left, right, up, down, up_left, up_right, down_left, down_right] = significant;
  // A suffix of 1, 2 or 3 means that at least that many of those neighbors are significant.
  const Word upper = up_left | up_right;
  const Word lower = down_left | down_right;
  const Word pair = (up_left & up_right) | (down_left & down_right);
  const Word diagonal1 = upper | lower;
  const Word diagonal2 = pair | (upper & lower);
  const Word diagonal3 = pair & upper & lower;
  const bool is_transposed = orientation == Orientation::hl;
  const Word horizontal1 = is_transposed ? up | down : left | right;
  const Word horizontal2 = is_transposed ? up & down : left & right;
  const Word vertical1 = is_transposed ? left | right : up | down;
  const Word vertical2 = is_transposed ? left & right : up & down;
  const Word one_diagonal = diagonal1 & ~diagonal2;

  SymbolMasks<Word> masks{};
  masks.get_presence() = samples;
  masks.get_decision() = decisions;
  if (orientation == Orientation::hh) {
    const Word orthogonal1 = horizontal1 | vertical1;
    const Word orthogonal2 = horizontal2 | vertical2 | (horizontal1 & vertical1);
    const Word one_orthogonal = orthogonal1 & ~orthogonal2;
    const Word two_diagonal = diagonal2 & ~diagonal3;
    masks.get_context_bit(3) = diagonal3;
    masks.get_context_bit(2) = two_diagonal | (one_diagonal & orthogonal1);
    masks.get_context_bit(1) = two_diagonal | (one_diagonal & ~orthogonal1) | (~diagonal1 & orthogonal2);
    masks.get_context_bit(0) =
        (two_diagonal & orthogonal1) | (one_diagonal & ~one_orthogonal) | (~diagonal1 & one_orthogonal);
  } else {
    const Word one_horizontal = horizontal1 & ~horizontal2;
    const Word one_vertical = vertical1 & ~vertical2;
    masks.get_context_bit(3) = horizontal2;
    masks.get_context_bit(2) = one_horizontal | (~horizontal1 & vertical2);
    masks.get_context_bit(1) =
        (one_horizontal & (vertical1 | diagonal1)) | (~horizontal1 & (one_vertical | (~vertical1 & diagonal2)));
    masks.get_context_bit(0) =
        (one_horizontal & (vertical1 | ~diagonal1)) | (~horizontal1 & (one_vertical | (~vertical1 & one_diagonal)));
  }
  return masks;
}

// Computes the sign coding contexts and XOR bits of Tables D.2 and D.3.
template <class Word>
SUBBAND_INLINE SymbolMasks<Word> make_sign_coding_symbols(const DirectionalMasks<Word>& significant,
                                                          const DirectionalMasks<Word>& negative, Word samples,
                                                          Word sample_signs) {
  const Word horizontal_plus = (significant.left & ~negative.left) | (significant.right & ~negative.right);
  const Word horizontal_minus = (significant.left & negative.left) | (significant.right & negative.right);
  const Word vertical_plus = (significant.up & ~negative.up) | (significant.down & ~negative.down);
  const Word vertical_minus = (significant.up & negative.up) | (significant.down & negative.down);
  // A direction contributes unless its neighbors are both insignificant or have opposite signs.
  const Word horizontal = horizontal_plus ^ horizontal_minus;
  const Word vertical = vertical_plus ^ vertical_minus;
  const Word same_sign = horizontal & ~(horizontal_minus ^ vertical_minus);

  SymbolMasks<Word> masks{};
  masks.get_presence() = samples;
  masks.get_context_bit(3) = ~0U;
  masks.get_context_bit(2) = horizontal | vertical;
  masks.get_context_bit(1) = ~vertical | same_sign;
  masks.get_context_bit(0) = ~(horizontal ^ vertical);
  masks.get_decision() = sample_signs ^ ((horizontal & horizontal_minus) | (~horizontal & vertical & vertical_minus));
  return masks;
}

// Computes the magnitude refinement contexts of Table D.4.
template <class Word>
SUBBAND_INLINE SymbolMasks<Word> make_refinement_symbols(Word has_significant_neighbor, Word refined_before,
                                                         Word samples, Word decisions) {
  SymbolMasks<Word> masks{};
  masks.get_presence() = samples;
  masks.get_context_bit(4) = ~0U;
  masks.get_context_bit(1) = refined_before;
  masks.get_context_bit(0) = has_significant_neighbor & ~refined_before;
  masks.get_decision() = decisions;
  return masks;
}

// Applies run-length coding (D.3.4) to the columns whose top samples are in `runs`. The run-length symbol and the two
// UNIFORM symbols that locate the first significant sample reuse the positions of symbols that the run makes
// unnecessary. Only a run that is interrupted in the top row frees too few positions.
template <class Word>
SUBBAND_INLINE void apply_run_length_coding(GroupSymbols<Word>& symbols, Word runs, Word decisions) {
  // `zeros_to_rowN` marks, in the top row, the runs whose samples in rows 0 to N are all zero.
  const Word zeros_to_row0 = runs & ~decisions;
  const Word zeros_to_row1 = zeros_to_row0 & ~(decisions << 1);
  const Word zeros_to_row2 = zeros_to_row1 & ~(decisions << 2);
  const Word interrupted_below_top = zeros_to_row0 & ~(zeros_to_row2 & ~(decisions << 3));
  symbols.top_row_interrupts = runs & decisions;
  symbols.first.get_presence() &= ~((zeros_to_row0 >> 1) | (zeros_to_row1 >> 2) | (zeros_to_row2 >> 3));
  symbols.first.template replace_symbols<symbol::kRunLength>(zeros_to_row0, interrupted_below_top);
  symbols.second.template replace_symbols<symbol::kUniform>(interrupted_below_top, zeros_to_row1);
  symbols.first.template replace_symbols<symbol::kUniform>(symbols.top_row_interrupts | (interrupted_below_top >> 1),
                                                           ((zeros_to_row0 ^ zeros_to_row1) | zeros_to_row2) >> 1);
}

// One stage of a bit-matrix transposition: in each field of 2 * kSpan bits, it swaps the upper half in `low` with the
// lower half in `high`.
template <uint32_t kSpan, class Word>
SUBBAND_INLINE void exchange_bits(Word& low, Word& high) {
#ifdef __CUDA_ARCH__
  if constexpr (kSpan >= 8) {
    const Word lower = __byte_perm(low, high, kSpan == 8 ? 0x6240 : 0x5410);
    high = __byte_perm(low, high, kSpan == 8 ? 0x7351 : 0x7632);
    low = lower;
    return;
  }
#endif
  constexpr uint32_t kLower = ~0U / ((1U << kSpan) + 1);
  const Word lower = merge_bits<kLower>(low, high << kSpan);
  high = merge_bits<kLower>(low >> kSpan, high);
  low = lower;
}

// Swaps bit j of word i with bit i of word j, within each field of kCount bits.
template <uint32_t kCount, uint32_t kSpan = 1, class Word>
SUBBAND_INLINE void transpose_bits(Word (&words)[kCount]) {
  if constexpr (kSpan < kCount) {
    SUBBAND_UNROLL
    for (uint32_t pair = 0; pair < kCount / 2; ++pair) {
      const uint32_t low = pair + (pair & ~(kSpan - 1));
      exchange_bits<kSpan>(words[low], words[low + kSpan]);
    }
    transpose_bits<kCount, 2 * kSpan>(words);
  }
}

// Converts the 64 symbol positions of a group to bytes in coding order. A byte is odd if it contains a symbol.
template <class Word>
SUBBAND_INLINE void transpose_to_bytes(const GroupSymbols<Word>& symbols, Word (&bytes)[16]) {
  // A byte's index is 8 * column + 2 * row, plus 1 for the sample's second symbol.
  Word words[16];
  SUBBAND_UNROLL
  for (uint32_t bit = 0; bit < 8; ++bit) {
    words[bit] = symbols.first.bits[bit];
    words[8 + bit] = symbols.second.bits[bit];
  }
  transpose_bits(words);
  SUBBAND_UNROLL
  for (uint32_t pair = 0; pair < 8; ++pair) {
    exchange_bits<16>(words[(2 * pair) + 1], words[2 * pair]);
    bytes[15 - pair] = words[(2 * pair) + 1];
    bytes[7 - pair] = words[2 * pair];
  }
}

// Writes a group's symbols from a scalar lane. `append_if(present, bytes)` appends the low byte of `bytes` if `present`
// is nonzero.
template <bool kIsRefinement, class Append>
SUBBAND_INLINE void write_symbols(GroupSymbols<uint32_t>& symbols, const Append& append_if) {
  uint32_t bytes[16];
  transpose_to_bytes(symbols, bytes);
  SUBBAND_UNROLL
  for (uint32_t word = 0; word < 16; ++word) {
    if (!kIsRefinement && word % 2 == 0) {
      append_if(symbols.top_row_interrupts & (kFirstSample >> (2 * word)), symbol::kInterruptedRun);
      append_if(symbols.top_row_interrupts & (kFirstSample >> (2 * word)), symbol::kUniformZero);
    }
    SUBBAND_UNROLL
    for (uint32_t byte_index = 0; byte_index < 4; byte_index += kIsRefinement ? 2 : 1) {
      const uint32_t samples = (byte_index % 2 == 0 ? symbols.first : symbols.second).get_presence();
      append_if(samples & (kFirstSample >> ((2 * word) + (byte_index / 2))), bytes[word] >> (8 * byte_index));
    }
  }
}

}  // namespace
}  // namespace subband::SUBBAND_TARGET_NAMESPACE
SUBBAND_END_TARGET

#endif
