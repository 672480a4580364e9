// The second stage of HT cleanup decoding: reconstructs coefficients from quad records and the MagSgn bit-stream (T.814
// 7.3.7, 7.3.8 and 7.6), with one quad per lane.
#if defined(SUBBAND_J2K_HT_MAGSGN_DECODER_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SUBBAND_J2K_HT_MAGSGN_DECODER_INL_H
#undef SUBBAND_J2K_HT_MAGSGN_DECODER_INL_H
#else
#define SUBBAND_J2K_HT_MAGSGN_DECODER_INL_H
#endif

#include <cstddef>
#include <cstdint>

#include "base/portable.h"
#include "codecs/j2k/coefficients-inl.h"
#include "codecs/j2k/ht/decode.h"
#include "codecs/j2k/ht/mel_vlc_streams-inl.h"
#include "codecs/j2k/ht/tables.h"
#include "codecs/j2k/plan/jobs.h"
#include "simd/target-inl.h"

SUBBAND_BEGIN_TARGET
namespace subband::SUBBAND_TARGET_NAMESPACE {
namespace {

// Unstuffs four MagSgn bytes in place, and returns the number of bits. A byte after 0xFF has seven bits (T.814 7.1.2).
SUBBAND_INLINE uint32_t unstuff_magsgn(uint32_t& bytes, uint32_t previous_byte) {
  const uint32_t previous_bytes = (bytes << 8) | previous_byte;
  return remove_stuffing(bytes, find_seven_ones(previous_bytes) & previous_bytes);
}

// If no exponent bound exceeds this value, two samples fit in one word, and a vector of quads fits in two vectors of
// the stream.
inline constexpr uint32_t kShortBound = 14;

// Returns whether the code-block needs the kGeneral variant of MagSgnDecoder.
SUBBAND_INLINE bool is_refined_or_shifted(const BlockJob& job) { return job.pass_count > 1 || job.roi_shift != 0; }

template <class Word>
struct QuadSamples {
  // The coefficients are in two's complement, in the order top left, bottom left, top right, bottom right.
  Word coefficients[4];
  // The magnitudes of the bottom samples minus 1, or 0 if insignificant. The next row's exponent predictors depend on
  // them.
  Word bottom_left;
  Word bottom_right;
};

// The Stream parameter of `decode` provides:
//   advance(lengths)            consumes `lengths` bits for every lane, and returns each lane's bit position
//   peek_bits(position)         returns the bits at `position`
//   peek_short_bits(position)   does the same faster, if no exponent bound exceeds kShortBits
//   any_lane(mask)              returns whether `mask` is set in any lane
template <class Word, bool kGeneral, uint32_t kShortBits = kShortBound>
class MagSgnDecoder {
  using Lane = LaneType<Word>;

 public:
  SUBBAND_INLINE explicit MagSgnDecoder(const BlockJob& job)
      : MagSgnDecoder(job, Lane{job.bit_planes}, Lane{job.zero_bit_planes}, Lane{kGeneral ? 1U : job.fraction_bits}) {}

  // Unless kGeneral, the lanes may belong to different code-blocks, and `job` is unused.
  SUBBAND_INLINE MagSgnDecoder(const BlockJob& job, Word bit_planes, Word zero_bit_planes, Word fraction_bits)
      : job_(job),
        magnitude_bits_(bit_planes + fraction_bits),
        shift_(magnitude_bits_ - 1U - zero_bit_planes),
        midpoint_((Lane{3} << shift_) >> 1),
        bound_limit_(zero_bit_planes + 2U),
        max_bound_(Lane{0}),
        all_magnitudes_(Lane{0}) {}

  // `neighbors` is the OR of the four adjacent bottom values of the previous quad row. `refinement` is the result of
  // `load_refinement_bits`.
  template <class Stream>
  SUBBAND_INLINE QuadSamples<Word> decode(Word record, Word neighbors, Word refinement, Stream& stream) {
    // Rows of insignificant quads are common in lossy code-blocks.
    if (!kGeneral && !stream.any_lane(record != 0U)) return {{0U, 0U, 0U, 0U}, 0U, 0U};
    const Word rho = (record | (record >> 4)) & 15U;
    const Word kappa = select(has_any(rho, rho - 1U), bit_width(neighbors | 1U), 1U);
    Word bound = kappa + (record >> ht::kResidualShift);
    max_bound_ = max(max_bound_, bound);
    bound = min(bound, bound_limit_);

    Word lengths[4];
    SUBBAND_UNROLL
    for (int j = 0; j < 4; ++j) {
      lengths[j] = select(has_any(record, 16U << j), bound - 1U, select(has_any(record, 1U << j), bound, 0U));
    }
    Word values[4];
    read_bits(lengths, bound, stream, values);

    QuadSamples<Word> samples;
    const Word emb_ones = record & (record >> 4);
    const Word top_bit = Lane{1} << (bound - 1U);
    SUBBAND_UNROLL
    for (int j = 0; j < 4; ++j) {
      const Word unpacked = values[j] & ~(~Lane{0} << lengths[j]);
      const Word value = select(has_any(emb_ones, 1U << j), unpacked | top_bit, unpacked);
      if (j == 1) samples.bottom_left = value >> 1;
      if (j == 3) samples.bottom_right = value >> 1;
      samples.coefficients[j] =
          reconstruct_coefficient(value, has_any(rho, 1U << j), refinement >> ((j & 1) + (j / 2 * 4)));
    }
    return samples;
  }

  [[nodiscard]] SUBBAND_INLINE auto has_exceeded_bit_planes() const {
    return max_bound_ > bound_limit_ || (all_magnitudes_ >> magnitude_bits_) != 0U;
  }

 private:
  template <class Stream>
  SUBBAND_INLINE static void read_bits(const Word (&lengths)[4], Word bound, Stream& stream, Word (&values)[4]) {
    const Word left_length = lengths[0] + lengths[1];
    const Word position = stream.advance(left_length + (lengths[2] + lengths[3]));
    if (stream.any_lane(bound > kShortBits)) {
      values[0] = stream.peek_bits(position);
      values[1] = stream.peek_bits(position + lengths[0]);
      values[2] = stream.peek_bits(position + left_length);
      values[3] = stream.peek_bits(position + left_length + lengths[2]);
    } else {
      values[0] = stream.peek_short_bits(position);
      values[1] = values[0] >> lengths[0];
      values[2] = stream.peek_short_bits(position + left_length);
      values[3] = values[2] >> lengths[2];
    }
  }

  // `value` is the MagSgn value, 2 * (magnitude - 1) + sign.
  template <class Mask>
  SUBBAND_INLINE Word reconstruct_coefficient(Word value, Mask significant, Word refinement) {
    Word magnitude = select(significant, ((value >> 1) << shift_) + midpoint_, 0U);
    all_magnitudes_ |= magnitude;
    if constexpr (kGeneral) {
      if (job_.pass_count > 1) {
        const Lane half = Lane{1} << (job_.bit_planes - 2U - job_.zero_bit_planes);
        const Lane step = job_.pass_count > 2 ? half : 0;
        const auto is_one = has_any(refinement, 1U);
        magnitude =
            select(significant, select(is_one, magnitude + step, magnitude - step), select(is_one, Word(3 * half), 0U));
        value |= refinement >> 16;
      }
      magnitude = reconstruct_magnitude(magnitude, job_);
    }
    return select(has_any(value, 1U), 0U - magnitude, magnitude);
  }

  const BlockJob& job_;
  Word magnitude_bits_;
  Word shift_;
  Word midpoint_;
  Word bound_limit_;
  Word max_bound_;
  Word all_magnitudes_;
};

// Returns the refinement word of each quad in `columns` of quad row `row`, shifted so that its top left sample is at
// bit 0.
template <class Word>
SUBBAND_INLINE Word load_refinement_bits(const uint32_t* refinement, const BlockJob& job, Word columns, uint32_t row) {
  const uint32_t pair_columns = ht::get_pair_columns(job);
  return lookup(refinement + (size_t{row / 2} * pair_columns), min(columns >> 1, pair_columns - 1)) >>
         (((columns & 1U) << 3) + (row % 2 * 2));
}

// Returns whether a record marks a padding sample as significant, which T.814 7.3.2 forbids. Only odd sizes have
// padding (7.2). The function checks every `step`th edge record from `first`, so that a warp can share the work.
SUBBAND_INLINE bool has_significant_padding(const uint32_t* records, uint32_t stride, const BlockJob& job,
                                            uint32_t first, uint32_t step) {
  uint32_t padding_bits = 0;
  if (job.width % 2 != 0) {
    const uint32_t right_column_mask = job.width % 4 == 1 ? 0xCCU : 0xCC0000U;
    for (uint32_t row = first; row < ht::get_quad_rows(job); row += step) {
      padding_bits |= records[(row * stride) + ht::get_pair_columns(job) - 1] & right_column_mask;
    }
  }
  if (job.height % 2 != 0) {
    for (uint32_t pair = first; pair < ht::get_pair_columns(job); pair += step) {
      padding_bits |= records[((ht::get_quad_rows(job) - 1) * stride) + pair] & 0xAA00AAU;
    }
  }
  return padding_bits != 0;
}

}  // namespace
}  // namespace subband::SUBBAND_TARGET_NAMESPACE
SUBBAND_END_TARGET

#endif
