// The CPU encoder's functions for reading and encoding one vector of quads.
#if defined(SUBBAND_J2K_HT_ENCODE_QUADS_CPU_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SUBBAND_J2K_HT_ENCODE_QUADS_CPU_INL_H
#undef SUBBAND_J2K_HT_ENCODE_QUADS_CPU_INL_H
#else
#define SUBBAND_J2K_HT_ENCODE_QUADS_CPU_INL_H
#endif

#include <cstddef>
#include <cstdint>

#include "base/portable.h"
#include "codecs/j2k/ht/encode_tables.h"
#include "codecs/j2k/plan/coded_block.h"
#include "simd/vector-inl.h"

#include "codecs/j2k/block_rows-inl.h"
#include "codecs/j2k/coefficients-inl.h"
#include "codecs/j2k/ht/encode_quads-inl.h"

SUBBAND_BEGIN_TARGET
namespace subband::HWY_NAMESPACE {
namespace {

HWY_INLINE bool needs_64_bit_path(const EncodeBlockTask& block) {
  return needs_64_bit_words(block.job->bit_planes) || block.plane->coefficient_type == CoefficientType::int64;
}

// Appends a quad's MagSgn bits to `magsgn`, and returns its record.
template <class Word, class Mask, class Stream>
HWY_INLINE Word encode_quad(const QuadEncoder<Word>& encoder, const Quad<Word>& quad,
                            const QuadNeighbors<Word>& neighbors, bool is_initial_row, Mask inside, Stream& magsgn) {
  if (encoder.are_all_zero_context(quad, neighbors, magsgn))
    return select(inside, Word(LaneType<Word>{ht::kInsignificantAzcRecord}), 0U);
  BoundedQuad<Word> bounded_quad;
  const Word index = select(
      inside, encoder.compute_exponent_bound(quad, neighbors, is_initial_row, magsgn, bounded_quad), ht::kOutsideIndex);
  // A gather loads 32 bits, which is two table entries.
  const Word entry_pair = lookup(reinterpret_cast<const uint32_t*>(ht::kCodes.entries), index >> 1);
  return encoder.emit_magsgn(bounded_quad, (entry_pair >> ((index & 1U) << 4)) & 0xFFFFU, magsgn);
}

// Reads the quads from quad column `column` on. `rows` is the number of the two rows that lie inside the code-block;
// samples outside it get a magnitude of 0.
template <class Word>
HWY_INLINE void read_quads(const SignMagnitudeSplitter<Word>& splitter, CoefficientType coefficient_type,
                           const std::byte* top, const std::byte* bottom, uint32_t column, uint32_t width,
                           uint32_t rows, SignMagnitude<Word> (&samples)[4]) {
  load_columns<Word>(splitter, coefficient_type, top, 2 * column, samples[0], samples[2]);
  load_columns<Word>(splitter, coefficient_type, bottom, 2 * column, samples[1], samples[3]);
  if (rows > 1 && 2 * (column + kLaneCount<Word>) <= width) return;
  const Word x = (make_lane_indices<Word>() + column) << 1;
  SUBBAND_UNROLL
  for (uint32_t j = 0; j < 4; ++j) {
    samples[j].magnitude = select(x + (j / 2) < (j % 2 < rows ? width : 0), samples[j].magnitude, 0U);
  }
}

}  // namespace
}  // namespace subband::HWY_NAMESPACE
SUBBAND_END_TARGET

#endif
