// Reconstructs coefficients from a code-block's bit-plane masks. Each lane takes one byte of every mask, which is two
// columns of a stripe.
#if defined(SUBBAND_J2K_CLASSIC_RECONSTRUCTION_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SUBBAND_J2K_CLASSIC_RECONSTRUCTION_INL_H
#undef SUBBAND_J2K_CLASSIC_RECONSTRUCTION_INL_H
#else
#define SUBBAND_J2K_CLASSIC_RECONSTRUCTION_INL_H
#endif

#include <cstdint>

#include "base/portable.h"
#include "codecs/j2k/classic/layout.h"
#include "codecs/j2k/coefficients-inl.h"
#include "codecs/j2k/plan/jobs.h"
#include "simd/target-inl.h"

SUBBAND_BEGIN_TARGET
namespace subband::SUBBAND_TARGET_NAMESPACE {
namespace {

using namespace classic;

template <class Word>
struct StripeColumnPair {
  Word even[4];
  Word odd[4];
};

// `bits` is 2 * magnitude + sign, with the magnitude in units of the least significant coded bit-plane.
template <class Word>
SUBBAND_INLINE Word reconstruct_coefficient(Word bits, const BlockJob& job) {
  Word doubled = select(bits > 1U, bits | 1U, 0U);
  // If the last pass is significance propagation, samples that were already significant lack their lowest bit, so their
  // midpoint is one bit-plane higher.
  if (job.pass_count % 3 == 2) doubled = select(bits > 3U, doubled + 1U, doubled);
  const Word magnitude =
      reconstruct_magnitude(doubled << (job.bit_planes - job.zero_bit_planes - get_coded_plane_count(job)), job);
  return select(has_any(bits, 1U), 0U - magnitude, magnitude);
}

// `load_mask_byte(mask)` must return each lane's byte of that mask.
template <class Word, class LoadMaskByte>
SUBBAND_INLINE StripeColumnPair<Word> assemble_columns(const BlockJob& job, const LoadMaskByte& load_mask_byte) {
  // The multiplication moves each of a column's four bits to its own byte, where eight bit-planes can accumulate.
  const auto expand_bits_to_bytes = [](Word column) { return (column * 0x204081U) & 0x01010101U; };
  StripeColumnPair<Word> columns{};
  for (uint32_t mask = get_mask_count(job); mask != 0;) {
    Word even = 0U;
    Word odd = 0U;
    do {
      const Word pair = load_mask_byte(--mask);
      even += even + expand_bits_to_bytes(pair >> 4);
      odd += odd + expand_bits_to_bytes(pair & 0xFU);
    } while (mask % 8 != 0);
    SUBBAND_UNROLL
    for (int row = 0; row < 4; ++row) {
      columns.even[row] = (columns.even[row] << 8) | ((even >> (24 - (8 * row))) & 0xFFU);
      columns.odd[row] = (columns.odd[row] << 8) | ((odd >> (24 - (8 * row))) & 0xFFU);
    }
  }
  SUBBAND_UNROLL
  for (int row = 0; row < 4; ++row) {
    columns.even[row] = reconstruct_coefficient(columns.even[row], job);
    columns.odd[row] = reconstruct_coefficient(columns.odd[row], job);
  }
  return columns;
}

}  // namespace
}  // namespace subband::SUBBAND_TARGET_NAMESPACE
SUBBAND_END_TARGET

#endif
