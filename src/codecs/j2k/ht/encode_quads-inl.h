// Encodes samples into the MagSgn bits, VLC bits and MEL symbols of the cleanup pass, before bit stuffing (T.814 F.3).
// No quad depends on another's output, so each lane takes one quad of a row, and later one quad pair.
//
// A Stream parameter provides `any_lane(mask)`, and `append(bits, lengths)` for arrays of 1, 2, 4 or 8 fields of at
// most 32 bits. All fields of a lane precede those of the next lane.
#if defined(SUBBAND_J2K_HT_ENCODE_QUADS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SUBBAND_J2K_HT_ENCODE_QUADS_INL_H
#undef SUBBAND_J2K_HT_ENCODE_QUADS_INL_H
#else
#define SUBBAND_J2K_HT_ENCODE_QUADS_INL_H
#endif

#include <cstdint>

#include "base/portable.h"
#include "codecs/j2k/coefficients-inl.h"
#include "codecs/j2k/ht/encode.h"
#include "codecs/j2k/ht/encode_tables.h"
#include "codecs/j2k/plan/jobs.h"
#include "simd/target-inl.h"

SUBBAND_BEGIN_TARGET
namespace subband::SUBBAND_TARGET_NAMESPACE {
namespace {

template <class Word>
struct Quad {
  // Each value is 2 * magnitude - 1, whose bit width is the magnitude exponent (T.814 7.3.2), or 0. The order is top
  // left, bottom left, top right, bottom right.
  Word exponent_arguments[4];
  // The elements of `negative` and `significant` are 0 or 1, and `significance` is the significance pattern rho.
  Word negative[4];
  Word significant[4];
  Word significance;
};

template <class Word>
struct QuadNeighbors {
  // The OR of `exponent_arguments` over the two samples above that touch the quad's left column, and likewise its right
  // column.
  Word above_left;
  Word above_right;
  Word previous_significance;
};

// A quad whose exponent bound is known, but not yet its CxtVLC codeword.
template <class Word>
struct BoundedQuad {
  Word values[4];
  // The MagSgn bit counts, before the EMB pattern removes any known top bits.
  Word lengths[4];
  Word residual;
  // The number of 32-bit fields that the four samples need, which is the same in all lanes.
  uint32_t field_count;
};

template <class Word>
class QuadEncoder {
  using Lane = LaneType<Word>;
  static constexpr uint32_t kBits = 8 * sizeof(Lane);

 public:
  // Returns the `dropped_bits` with which the caller must construct its SignMagnitudeSplitter.
  SUBBAND_INLINE static uint32_t get_dropped_bits(const BlockJob& job) {
    return job.fraction_bits + ht::get_unscaled_plane(job, ht::get_cleanup_plane(job));
  }

  SUBBAND_INLINE explicit QuadEncoder(const BlockJob& job)
      : doubling_shift_(1 + max<uint32_t>(ht::get_cleanup_plane(job), job.roi_shift) - ht::get_cleanup_plane(job)),
        magnitude_bits_(job.bit_planes - max<uint32_t>(ht::get_cleanup_plane(job), job.roi_shift)),
        bound_limit_(Lane{job.bit_planes + 1U - ht::get_cleanup_plane(job)}),
        all_magnitudes_(Lane{0}) {}

  // Samples outside the code-block must have a magnitude of 0.
  SUBBAND_INLINE Quad<Word> make_quad(const SignMagnitude<Word> (&samples)[4]) {
    Quad<Word> quad;
    SUBBAND_UNROLL
    for (int j = 0; j < 4; ++j) {
      all_magnitudes_ |= samples[j].magnitude;
      quad.significant[j] = min(samples[j].magnitude, 1U);
      quad.exponent_arguments[j] = (samples[j].magnitude << doubling_shift_) - quad.significant[j];
      quad.negative[j] = samples[j].negative;
    }
    quad.significance = pack_nibble(quad.significant);
    return quad;
  }

  // Returns whether every lane has an insignificant all-zero context (AZC) quad, whose record is
  // kInsignificantAzcRecord. Such rows are common in lossy code-blocks.
  template <class Stream>
  SUBBAND_INLINE static bool are_all_zero_context(const Quad<Word>& quad, const QuadNeighbors<Word>& neighbors,
                                                  const Stream& stream) {
    return !stream.any_lane(
        (quad.significance | neighbors.previous_significance | neighbors.above_left | neighbors.above_right) != 0U);
  }

  // Computes the exponent bound U and the unsigned residual u (T.814 7.3.7), and returns the quad's index into
  // CodeTable.
  template <class Stream>
  SUBBAND_INLINE Word compute_exponent_bound(const Quad<Word>& quad, const QuadNeighbors<Word>& neighbors,
                                             bool is_initial_row, const Stream& stream,
                                             BoundedQuad<Word>& bounded_quad) const {
    const auto gamma = has_any(quad.significance, quad.significance - 1U);
    const Word predicted = select(gamma, (neighbors.above_left | neighbors.above_right) >> 1, 0U) | 1U;
    const Word max_argument = quad.exponent_arguments[0] | quad.exponent_arguments[1] | quad.exponent_arguments[2] |
                              quad.exponent_arguments[3];
    // The limit applies only to a magnitude that exceeds the declared bit-planes, and keeps the streams inside their
    // buffers.
    const Word bound = min(bit_width(max_argument | predicted), bound_limit_);
    const Word residual = bound - bit_width(predicted);
    bounded_quad.residual = residual << ht::kRecordResidualShift;
    bounded_quad.field_count = stream.any_lane(bound > 8U) ? (stream.any_lane(bound > 16U) ? 4 : 2) : 1;

    const Word top = bound - min(residual, 1U);
    Word emb_bits[4];
    SUBBAND_UNROLL
    for (int j = 0; j < 4; ++j) {
      emb_bits[j] = quad.exponent_arguments[j] >> top;
      bounded_quad.values[j] = quad.exponent_arguments[j] - 1U + quad.negative[j];
      bounded_quad.lengths[j] = bound * quad.significant[j];
    }
    return quad.significance + ((pack_nibble(emb_bits) & 15U) << ht::kIndexEmbShift) +
           (compute_context(neighbors, is_initial_row) << ht::kIndexContextShift);
  }

  // Appends the quad's MagSgn bits to `magsgn`, and returns its record.
  template <class Stream>
  SUBBAND_INLINE static Word emit_magsgn(const BoundedQuad<Word>& quad, Word entry, Stream& magsgn) {
    Word values[4];
    Word lengths[4];
    SUBBAND_UNROLL
    for (int j = 0; j < 4; ++j) {
      lengths[j] = quad.lengths[j] - ((entry >> (ht::kEmbKnownShift + j)) & 1U);
      values[j] = quad.values[j] & ~(~Lane{0} << lengths[j]);
    }
    append_samples(values, lengths, quad.field_count, magsgn);
    return entry | quad.residual;
  }

  [[nodiscard]] SUBBAND_INLINE auto has_significant() const { return all_magnitudes_ != 0U; }
  [[nodiscard]] SUBBAND_INLINE auto has_exceeded_bit_planes() const {
    return (all_magnitudes_ >> magnitude_bits_) != 0U;
  }

 private:
  SUBBAND_INLINE static Word pack_nibble(const Word (&bits)[4]) {
    return bits[0] + (bits[1] << 1) + ((bits[2] + (bits[3] << 1)) << 2);
  }

  // Computes the context c_q by T.814 formulas (1) and (2).
  SUBBAND_INLINE static Word compute_context(const QuadNeighbors<Word>& neighbors, bool is_initial_row) {
    const Word previous_rho = neighbors.previous_significance;
    if (is_initial_row) return (previous_rho & 1U) | (previous_rho >> 1) | ht::kInitialRowContexts;
    return min(neighbors.above_left, 1U) + (min(previous_rho & 12U, 2U) + (min(neighbors.above_right, 1U) << 2));
  }

  template <class Stream>
  SUBBAND_INLINE static void append_samples(const Word (&values)[4], const Word (&lengths)[4], uint32_t field_count,
                                            Stream& magsgn) {
    if constexpr (kBits == 64) {
      uint32_t halves[8];
      uint32_t half_lengths[8];
      SUBBAND_UNROLL
      for (int j = 0; j < 8; ++j) {
        halves[j] = static_cast<uint32_t>(values[j / 2] >> (j % 2 * 32));
        half_lengths[j] = static_cast<uint32_t>(j % 2 == 0 ? min(lengths[j / 2], 32U) : max(lengths[j / 2], 32U) - 32);
      }
      magsgn.append(halves, half_lengths);
    } else {
      const Word columns[2] = {values[0] | (values[1] << lengths[0]), values[2] | (values[3] << lengths[2])};
      const Word column_lengths[2] = {lengths[0] + lengths[1], lengths[2] + lengths[3]};
      if (field_count == 1) {
        const Word combined[1] = {columns[0] | (columns[1] << column_lengths[0])};
        const Word length[1] = {column_lengths[0] + column_lengths[1]};
        magsgn.append(combined, length);
      } else if (field_count == 2) {
        magsgn.append(columns, column_lengths);
      } else {
        magsgn.append(values, lengths);
      }
    }
  }

  uint32_t doubling_shift_;
  uint32_t magnitude_bits_;
  Word bound_limit_;
  Word all_magnitudes_;
};

// A bit string that is filled from the least significant bit.
template <class Word>
struct BitField {
  Word bits;
  Word length;

  SUBBAND_INLINE void append(const BitField& other) {
    bits |= other.bits << length;
    length += other.length;
  }

  template <class Stream>
  SUBBAND_INLINE void append_to(Stream& stream) const {
    const Word combined[1] = {bits};
    const Word lengths[1] = {length};
    stream.append(combined, lengths);
  }
};

// The U-VLC code of an unsigned residual (T.814 Table 3). The constants have one hexadecimal digit for each residual
// from 0 to 5.
template <class Word>
struct UvlcCode {
  SUBBAND_INLINE explicit UvlcCode(Word residual) {
    const Word digit = min(residual, 5U) << 2;
    prefix = {(0x044210U >> digit) & 7U, min(residual, 3U)};
    suffix = {residual - ((0x533210U >> digit) & 7U), (0x511000U >> digit) & 7U};
  }

  // A suffix of 28 or more has a four-bit extension. Only magnitudes of more than 32 bits need one.
  SUBBAND_INLINE BitField<Word> split_extension() {
    const auto extended = suffix.bits > 27U;
    const Word excess = suffix.bits - 28U;
    suffix.bits = select(extended, (excess & 3U) + 28U, suffix.bits);
    return {select(extended, excess >> 2, 0U), select(extended, Word(4U), 0U)};
  }

  BitField<Word> prefix;
  BitField<Word> suffix;
};

// Appends the VLC bits and the MEL symbols of a quad pair, in the order of T.814 Figure 4.
template <class Word, class Mask, class VlcStream, class MelStream>
SUBBAND_INLINE void encode_pair(Word first, Word second, Mask is_initial_pair, VlcStream& vlc, MelStream& mel) {
  BitField<Word> mel_symbols{(first >> ht::kMelSymbolShift) & 1U, (first >> ht::kHasMelSymbolShift) & 1U};
  mel_symbols.append({(second >> ht::kMelSymbolShift) & 1U, (second >> ht::kHasMelSymbolShift) & 1U});
  BitField<Word> code{first & ht::kCodewordBits, (first >> ht::kCodeLengthShift) & 7U};
  code.append({second & ht::kCodewordBits, (second >> ht::kCodeLengthShift) & 7U});

  first >>= ht::kRecordResidualShift;
  second >>= ht::kRecordResidualShift;
  UvlcCode<Word> left(first);
  UvlcCode<Word> right(second);
  if (vlc.any_lane(is_initial_pair)) {
    // In the initial line-pair, a MEL symbol signals whether both residuals exceed 2 (T.814 7.3.6).
    const auto both_nonzero = is_initial_pair && min(first, second) > 0U;
    const auto both_above_two = is_initial_pair && min(first, second) > 2U;
    const auto has_one_bit_prefix = both_nonzero && !both_above_two && first > 2U;
    mel_symbols.append({select(both_above_two, Word(1U), 0U), select(both_nonzero, Word(1U), 0U)});
    left = UvlcCode<Word>(select(both_above_two, first - 2U, first));
    right = UvlcCode<Word>(select(both_above_two, second - 2U, second));
    right.prefix = {select(has_one_bit_prefix, second - 1U, right.prefix.bits),
                    select(has_one_bit_prefix, Word(1U), right.prefix.length)};
  }
  if (mel.any_lane(mel_symbols.length != 0U)) mel_symbols.append_to(mel);

  code.append(left.prefix);
  code.append(right.prefix);
  if (vlc.any_lane(max(left.suffix.bits, right.suffix.bits) > 27U)) {
    BitField<Word> extensions = left.split_extension();
    extensions.append(right.split_extension());
    code.append(left.suffix);
    code.append(right.suffix);
    const Word combined[2] = {code.bits, extensions.bits};
    const Word lengths[2] = {code.length, extensions.length};
    vlc.append(combined, lengths);
  } else {
    code.append(left.suffix);
    code.append(right.suffix);
    code.append_to(vlc);
  }
}

}  // namespace
}  // namespace subband::SUBBAND_TARGET_NAMESPACE
SUBBAND_END_TARGET

#endif
