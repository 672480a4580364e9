// Encodes the SigProp and MagRef passes (T.814 7.4, 7.5 and F.4), and estimates the distortion reduction of all three
// HT passes for rate control (PCRD).
//
// A QuadColumns parameter has one column of quads per lane. `read_next_row(splitter, samples)` reads the next quad row,
// with zeros outside the code-block. `store_bytes(bytes, row)` and `load_bytes(row)` access each lane's byte in a
// stripe of masks.
#if defined(SUBBAND_J2K_HT_ENCODE_REFINEMENT_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SUBBAND_J2K_HT_ENCODE_REFINEMENT_INL_H
#undef SUBBAND_J2K_HT_ENCODE_REFINEMENT_INL_H
#else
#define SUBBAND_J2K_HT_ENCODE_REFINEMENT_INL_H
#endif

#include <cstddef>
#include <cstdint>

#include "base/geometry.h"
#include "base/portable.h"
#include "codecs/j2k/coefficients-inl.h"
#include "codecs/j2k/ht/encode.h"
#include "codecs/j2k/ht/encode_quads-inl.h"
#include "codecs/j2k/ht/encode_segment-inl.h"
#include "codecs/j2k/ht/refinement.h"
#include "codecs/j2k/plan/coded_block.h"
#include "simd/target-inl.h"

SUBBAND_BEGIN_TARGET
namespace subband::SUBBAND_TARGET_NAMESPACE {
namespace {

SUBBAND_INLINE bool has_refinement_passes(const BlockJob& job) {
  return job.pass_count > 1 && ht::get_cleanup_plane(job) > 0;
}

SUBBAND_INLINE bool needs_refinement_stage(const BlockJob& job, const CodedBlock& coded) {
  return coded.pass_count != 0 && (has_refinement_passes(job) || coded.truncation_points != nullptr);
}

// Each byte of a group's mask covers two vertically adjacent quads.
SUBBAND_INLINE uint8_t* get_stripe_bytes(uint16_t* masks, const BlockJob& job, uint32_t stripe) {
  return reinterpret_cast<uint8_t*>(masks + (size_t{stripe} * ht::get_pair_columns(job)));
}

SUBBAND_INLINE constexpr uint32_t get_bit_index(uint32_t quad, uint32_t sample) {
  return (sample / 2 * 4) + (2 * quad) + (sample % 2);
}

template <class Word, class QuadColumns>
SUBBAND_INLINE void make_refinement_masks(const BlockJob& job, QuadColumns quad_columns, ht::RefinementMasks& masks) {
  const uint32_t plane = ht::get_cleanup_plane(job) - 1;
  const SignMagnitudeSplitter<Word> splitter(job.fraction_bits + ht::get_unscaled_plane(job, plane));
  const uint32_t roi_upshift = ht::get_unscaled_plane(job, plane) + job.roi_shift - plane;
  for (uint32_t stripe = 0; stripe < ht::get_stripe_count(job); ++stripe) {
    Word significant = LaneType<Word>{0};
    Word refinement = significant;
    Word negative = significant;
    for (uint32_t quad = 0; quad < 2; ++quad) {
      SignMagnitude<Word> samples[4];
      quad_columns.read_next_row(splitter, samples);
      SUBBAND_UNROLL
      for (uint32_t j = 0; j < 4; ++j) {
        const Word magnitude = samples[j].magnitude << roi_upshift;
        significant |= min(magnitude >> 1, 1U) << get_bit_index(quad, j);
        refinement |= (magnitude & 1U) << get_bit_index(quad, j);
        negative |= samples[j].negative << get_bit_index(quad, j);
      }
    }
    quad_columns.store_bytes(significant, get_stripe_bytes(masks.significant, job, stripe));
    quad_columns.store_bytes(refinement, get_stripe_bytes(masks.refinement, job, stripe));
    quad_columns.store_bytes(negative, get_stripe_bytes(masks.negative, job, stripe));
  }
}

// Returns the bits of `mask` that `selector` marks, packed from the least significant (as x86 PEXT does).
template <class Word>
SUBBAND_INLINE BitField<Word> extract_bits(Word mask, Word selector) {
  BitField<Word> field{0U, 0U};
  SUBBAND_UNROLL
  for (uint32_t bit = 0; bit < 16; ++bit) field.append({((mask & selector) >> bit) & 1U, (selector >> bit) & 1U});
  return field;
}

// Appends the SigProp and MagRef bits of one group per lane. `load_mask(masks)` must return each lane's element of that
// array.
template <class LoadMask, class SigPropStream, class MagRefStream>
SUBBAND_INLINE void encode_refinement_group(const BlockJob& job, const ht::RefinementMasks& masks,
                                            const LoadMask& load_mask, SigPropStream& sigprop, MagRefStream& magref) {
  const auto refinement = load_mask(masks.refinement);
  auto bits = extract_bits(refinement, load_mask(masks.visited));
  auto signs = extract_bits(load_mask(masks.negative), load_mask(masks.newly_significant));
  bits.append(signs);
  bits.append_to(sigprop);
  if (job.pass_count > 2) extract_bits(refinement, load_mask(masks.significant)).append_to(magref);
}

// The SigProp bytes never end in 0xFF, because the stuffing bit after one starts another byte. The segment may
// therefore be truncated after them.
SUBBAND_INLINE uint32_t get_sigprop_length(StuffedStream sigprop) { return max(ceil_div(sigprop.bit_count, 8U), 1U); }

SUBBAND_INLINE void record_refinement_result(CodedBlock& coded, const BlockJob& job, uint32_t sigprop,
                                             uint32_t magref) {
  coded.length = coded.cleanup_length + sigprop + magref;
  coded.pass_count = job.pass_count;
  if (coded.truncation_points != nullptr) coded.truncation_points[1].end = coded.cleanup_length + sigprop;
}

// Sums the distortion reductions of each pass down each lane's column. The caller adds the columns from left to right,
// so the float additions have the same order for any lane count.
template <class Word, class Real, class QuadColumns>
SUBBAND_INLINE void sum_distortion_reductions(const BlockJob& job, QuadColumns quad_columns, ht::RefinementMasks& masks,
                                              Real (&sums)[3]) {
  using Lane = LaneType<Word>;
  const uint32_t fraction_bits = ht::get_distortion_fraction_bits(job);
  const SignMagnitudeSplitter<Word> splitter(job.fraction_bits - fraction_bits);
  const uint32_t coarse_plane = ht::get_unscaled_plane(job, ht::get_cleanup_plane(job)) + fraction_bits;
  const uint32_t fine_plane = max(coarse_plane, fraction_bits + 1) - 1;
  // A value with fraction bits is assumed to lie at the midpoint of its last bit. Without fraction bits, decoders round
  // the midpoint down.
  const float offset = job.fraction_bits != 0 ? 0.5F : 0.0F;
  const float coarse_offset = coarse_plane == 0 ? 0.0F : offset - to_float(Lane{1} << (coarse_plane - 1));
  const float fine_offset = fine_plane == 0 ? 0.0F : offset - to_float(Lane{1} << (fine_plane - 1));
  for (Real& sum : sums) sum = 0.0F;
  for (uint32_t row = 0; row < ht::get_quad_rows(job); ++row) {
    SignMagnitude<Word> samples[4];
    quad_columns.read_next_row(splitter, samples);
    const Word newly_significant =
        has_refinement_passes(job) ? quad_columns.load_bytes(get_stripe_bytes(masks.newly_significant, job, row / 2))
                                   : Lane{0};
    SUBBAND_UNROLL
    for (uint32_t j = 0; j < 4; ++j) {
      const Word magnitude = samples[j].magnitude;
      const Real value = to_float(as_signed(magnitude)) + offset;
      const Real coarse_error = to_float(as_signed(magnitude & ~(~Lane{0} << coarse_plane))) + coarse_offset;
      const Real fine_error = to_float(as_signed(magnitude & ~(~Lane{0} << fine_plane))) + fine_offset;
      const auto significant = (magnitude >> coarse_plane) != 0U;
      sums[0] += select(significant, (value * value) - (coarse_error * coarse_error), 0.0F);
      sums[1] += select(has_any(newly_significant, 1U << get_bit_index(row % 2, j)),
                        (value * value) - (fine_error * fine_error), 0.0F);
      sums[2] += select(significant, (coarse_error * coarse_error) - (fine_error * fine_error), 0.0F);
    }
  }
}

// The lengths and the pass count in `coded` must already be final.
SUBBAND_INLINE void record_truncation_points(CodedBlock& coded, const BlockJob& job,
                                             const float (&distortion_reductions)[3]) {
  constexpr float kMaxReduction = 1e38F;
  const float unit = 1.0F / to_float(1U << ht::get_distortion_fraction_bits(job));
  for (uint32_t pass = 0; pass < 3; ++pass) {
    const float distortion_reduction = distortion_reductions[pass] * unit * unit;
    if (pass < coded.pass_count)
      coded.truncation_points[pass].distortion_reduction =
          distortion_reduction < kMaxReduction ? max(distortion_reduction, -kMaxReduction) : kMaxReduction;
  }
  coded.truncation_points[0].end = coded.cleanup_length;
  coded.truncation_points[coded.pass_count - 1].end = coded.length;
}

}  // namespace
}  // namespace subband::SUBBAND_TARGET_NAMESPACE
SUBBAND_END_TARGET

#endif
