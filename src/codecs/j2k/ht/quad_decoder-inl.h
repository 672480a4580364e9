// The first stage of HT cleanup decoding: decodes the MEL and VLC bit-streams (CxtVLC and U-VLC, T.814 7.3.4 to 7.3.6)
// into one record per quad, with one code-block per lane.
#if defined(SUBBAND_J2K_HT_QUAD_DECODER_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SUBBAND_J2K_HT_QUAD_DECODER_INL_H
#undef SUBBAND_J2K_HT_QUAD_DECODER_INL_H
#else
#define SUBBAND_J2K_HT_QUAD_DECODER_INL_H
#endif

#include <cstdint>
#include <cstring>

#include "base/geometry.h"
#include "base/portable.h"
#include "codecs/j2k/ht/mel_vlc_streams-inl.h"
#include "codecs/j2k/ht/tables.h"
#include "simd/target-inl.h"

SUBBAND_BEGIN_TARGET
namespace subband::SUBBAND_TARGET_NAMESPACE {
namespace {

template <class Word>
class QuadDecoder {
 public:
  SUBBAND_INLINE QuadDecoder(const CleanupSuffix<Word>& suffix, const ht::VlcTables& tables)
      : tables_(tables), vlc_(suffix), mel_(suffix) {}

  // Calls `records.append` with one word for each of `pair_count` quad pairs in each of `row_count` rows. A lane whose
  // code-block is smaller yields zeros outside it.
  template <class Records>
  SUBBAND_INLINE void decode(Word quad_columns, Word quad_rows, uint32_t pair_count, uint32_t row_count,
                             Records& records) {
    // This array has one bit per sample of the previous quad row's bottom line, followed by a word of zeros.
    Word bottom_significance[(256 / kSpanPairs) + 1];
    for (uint32_t span = 0; span <= ceil_div(pair_count, kSpanPairs); ++span) bottom_significance[span] = 0U;
    decode_row<true>(quad_columns, pair_count, bottom_significance, records);
    for (uint32_t row = 1; row < row_count; ++row) {
      decode_row<false>(select(quad_rows > row, quad_columns, 0U), pair_count, bottom_significance, records);
    }
  }

  [[nodiscard]] SUBBAND_INLINE auto has_overrun() const { return vlc_.has_overrun(); }

 private:
  // A span is 32 samples wide, so its significance fits in one word.
  static constexpr uint32_t kSpanPairs = 8;

  template <bool kInitialRow, class Records>
  SUBBAND_INLINE void decode_row(Word quad_columns, uint32_t pair_count, Word* bottom_significance, Records& records) {
    Word previous_above = 0U;
    Word previous = 0U;
    for (uint32_t start = 0; start < pair_count; start += kSpanPairs, ++bottom_significance) {
      // Each quad has two bits: whether a neighbor above left (nw, n) is significant, and whether one above right (ne,
      // nf) is.
      const Word above = bottom_significance[0];
      Word above_context = above | (funnel_shift_right(previous_above, above, 31U) & 0x55555555U) |
                           (funnel_shift_right(above, bottom_significance[1], 1U) & 0xAAAAAAAAU);
      previous_above = above;
      const uint32_t count = min(pair_count - start, kSpanPairs);
      mel_.refill(count * (kInitialRow ? 3 : 2));
      if (try_skip_zero_span(quad_columns, start, count, above_context | (previous & ht::kContextBits))) {
        for (uint32_t pair = 0; pair < count; ++pair) records.append(0U);
        continue;
      }
      Word bottom = 0U;
      for (uint32_t pair = 0; pair < count; ++pair, above_context >>= 4) {
        const uint32_t column = 2 * (start + pair);
        Word bits = vlc_.peek();
        const Word first =
            decode_quad<kInitialRow>(bits, above_context << ht::kContextShift, previous, quad_columns > column);
        previous =
            decode_quad<kInitialRow>(bits, above_context << (ht::kContextShift - 2), first, quad_columns > column + 1);
        records.append(decode_residuals<kInitialRow>(bits, first, previous));
        bottom |= (((first >> ht::kBottomShift) & 3U) | ((previous >> (ht::kBottomShift - 2)) & 12U)) << (4 * pair);
      }
      bottom_significance[0] = bottom;
    }
  }

  // Skips a span of AZC quads that lies inside a run of zero MEL symbols, as is common in lossy code-blocks. CUDA omits
  // this, because it would need a warp vote.
  SUBBAND_INLINE bool try_skip_zero_span(Word quad_columns, uint32_t start, uint32_t count, Word context) {
#ifndef __CUDA_ARCH__
    const Word quad_count = min(max(quad_columns, 2 * start) - (2 * start), 2 * count);
    if (!any((context | mel_.peek_symbols(quad_count)) != 0U)) {
      mel_.skip_symbols(quad_count);
      return true;
    }
#endif
    return false;
  }

  // Returns the quad's table entry, and removes its CxtVLC codeword from `bits`.
  template <bool kInitialRow, class Mask>
  SUBBAND_INLINE Word decode_quad(Word& bits, Word above_context, Word previous, Mask inside) {
    const Word context = (above_context & (3U << ht::kContextShift)) | (previous & ht::kContextBits);
    const Word coded = lookup(kInitialRow ? tables_.initial_row : tables_.non_initial_rows, context | (bits & 127U));
    const Word mel_symbol = mel_.peek_symbol();
    const Word entry = select(inside, select((context | mel_symbol) != 0U, coded, 0U), 0U);
    mel_.skip(inside && context == 0U);
    bits >>= entry & ht::kLengthBits;
    return entry;
  }

  [[nodiscard]] SUBBAND_INLINE Word lookup_single_residual(uint32_t mode, Word bits) const {
    Word entries;
    memcpy(static_cast<void*>(&entries), tables_.residuals + (mode << ht::kModeShift), sizeof entries);
    return permute(entries, bits & 7U);
  }

  template <bool kInitialRow>
  SUBBAND_INLINE Word lookup_residual_entry(Word bits, Word first, Word second) {
    if constexpr (!kInitialRow && kLaneCount<Word> >= 8) {
      // The pair's entry is the sum of one entry per residual, and two permutes are faster than a gather.
      const Word entry = select(has_any(first, ht::kHasResidual), lookup_single_residual(1, bits), 0U);
      bits >>= (entry >> ht::kPrefixLengthShift) & 7U;
      return select(has_any(second, ht::kHasResidual), entry + lookup_single_residual(2, bits), entry);
    }
    Word mode = (first & ht::kHasResidual) | ((second & ht::kHasResidual) << 1);
    if constexpr (kInitialRow) {
      const auto both_nonzero = mode == 3U << ht::kModeShift;
      const Word initial_row_mode = select(mel_.peek_symbol() != 0U, Word(ht::kBothLargeMode), ht::kBothSmallMode);
      mode = select(both_nonzero, initial_row_mode << ht::kModeShift, mode);
      mel_.skip(both_nonzero);
    }
    return lookup(tables_.residuals, mode | (bits & 63U));
  }

  // Decodes the unsigned residuals of a quad pair, and returns both records in one word.
  template <bool kInitialRow>
  SUBBAND_INLINE Word decode_residuals(Word bits, Word first, Word second) {
    const Word entry = lookup_residual_entry<kInitialRow>(bits, first, second);
    vlc_.skip((first + second + entry) & ht::kTotalLengthBits);

    bits >>= (entry >> ht::kPrefixLengthShift) & 7U;
    const Word first_length = (entry >> ht::kFirstSuffixShift) & 7U;
    const Word second_length = (entry >> ht::kSecondSuffixShift) & 7U;
    Word suffixes = (bits & ~(~0U << first_length)) | (((bits >> first_length) & ~(~0U << second_length)) << 16);
    if (any(has_any(suffixes + 0x00040004U, 0x00200020U))) suffixes = decode_extensions(suffixes);
    return ((entry & ht::kPrefixValueBits) + (suffixes << ht::kResidualShift)) | (first >> ht::kStatesShift) |
           (second & 0xFF0000U);
  }

  // A U-VLC suffix of 28 or more has a four-bit extension. Only magnitudes of more than 32 bits need one.
  SUBBAND_INLINE Word decode_extensions(Word suffixes) {
    for (uint32_t shift = 0; shift < 32; shift += 16) {
      const auto extended = ((suffixes >> shift) & 0xFFU) > 27U;
      suffixes += select(extended, (vlc_.peek() & 15U) << (shift + 2), 0U);
      vlc_.skip(select(extended, Word(4U), 0U));
    }
    return suffixes;
  }

  const ht::VlcTables& tables_;
  VlcReader<Word> vlc_;
  MelDecoder<Word> mel_;
};

}  // namespace
}  // namespace subband::SUBBAND_TARGET_NAMESPACE
SUBBAND_END_TARGET

#endif
