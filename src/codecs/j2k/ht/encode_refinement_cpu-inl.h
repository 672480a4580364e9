// The CPU driver of encode_refinement-inl.h: the SigProp and MagRef passes, and each pass's distortion reduction.
#if defined(SUBBAND_J2K_HT_ENCODE_REFINEMENT_CPU_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SUBBAND_J2K_HT_ENCODE_REFINEMENT_CPU_INL_H
#undef SUBBAND_J2K_HT_ENCODE_REFINEMENT_CPU_INL_H
#else
#define SUBBAND_J2K_HT_ENCODE_REFINEMENT_CPU_INL_H
#endif

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "base/arena.h"
#include "base/geometry.h"
#include "base/portable.h"
#include "codecs/j2k/ht/encode.h"
#include "codecs/j2k/ht/refinement.h"
#include "codecs/j2k/plan/coded_block.h"
#include "simd/vector-inl.h"

#include "codecs/j2k/block_rows-inl.h"
#include "codecs/j2k/coefficients-inl.h"
#include "codecs/j2k/ht/encode_quads_cpu-inl.h"
#include "codecs/j2k/ht/encode_refinement-inl.h"
#include "codecs/j2k/ht/encode_streams_cpu-inl.h"

SUBBAND_BEGIN_TARGET
namespace subband::HWY_NAMESPACE {
namespace {

// Implements the QuadColumns parameter of encode_refinement-inl.h.
template <class Word>
class QuadColumnReader {
 public:
  HWY_INLINE QuadColumnReader(const PlaneView& plane, const BlockJob& job, uint32_t column)
      : rows_(plane, job),
        coefficient_type_(plane.coefficient_type),
        job_(job),
        column_(column),
        remaining_rows_(job.height) {}

  HWY_INLINE void read_next_row(const SignMagnitudeSplitter<Word>& splitter, SignMagnitude<Word> (&samples)[4]) {
    const std::byte* const top = rows_.next_row();
    read_quads(splitter, coefficient_type_, top, rows_.next_row(), column_, job_.width, remaining_rows_, samples);
    remaining_rows_ -= min(remaining_rows_, 2U);
  }

  HWY_INLINE void store_bytes(Word bytes, uint8_t* row) const {
    if constexpr (Scalar<Word>) {
      row[column_] = static_cast<uint8_t>(bytes);
    } else {
      store_partial(compact_bytes<1, 4>(bytes), reinterpret_cast<std::byte*>(row + column_),
                    min((2 * ht::get_pair_columns(job_)) - column_, kLanes));
    }
  }

  [[nodiscard]] HWY_INLINE Word load_bytes(const uint8_t* row) const {
    return select(make_lane_indices<Word>() + column_ < ht::get_quad_columns(job_), load<Word>(row + column_), 0U);
  }

 private:
  BlockRowCursor rows_;
  CoefficientType coefficient_type_;
  const BlockJob& job_;
  uint32_t column_;
  uint32_t remaining_rows_;
};

struct GroupMaskLoader {
  uint32_t first;
  uint32_t count;

  HWY_INLINE Words operator()(const uint16_t* masks) const {
    return select(make_lane_indices<Words>() + first < count, load<Words>(masks + first), 0U);
  }
};

HWY_NOINLINE void write_refinement(const BlockJob job, ht::RefinementMasks& masks, CodedBlock& coded) {
  ht::SigPropSearch(job, masks).run();
  const uint32_t group_count = ht::get_pair_columns(job) * ht::get_stripe_count(job);
  ArenaScope arena;
  BitStream sigprop(arena, group_count + kLanes);
  BitStream magref(arena, group_count + kLanes);
  for (uint32_t group = 0; group < group_count; group += kLanes) {
    encode_refinement_group(job, masks, GroupMaskLoader{group, group_count}, sigprop, magref);
  }
  uint8_t* const segment = coded.data + coded.cleanup_length;
  sigprop.pack();
  magref.pack();
  const uint32_t sigprop_bytes = get_sigprop_length(sigprop.write_stuffed<false>(segment));
  const StuffedStream stuffed_magref =
      magref.write_stuffed<true>(arena.allocate<uint8_t>(ht::get_encode_scratch_bytes(job)).data());
  const uint32_t magref_bytes = ceil_div(stuffed_magref.bit_count, 8U);
  copy_backwards(stuffed_magref.bytes, magref_bytes, segment + sigprop_bytes + magref_bytes);
  record_refinement_result(coded, job, sigprop_bytes, magref_bytes);
}

template <class Word>
HWY_NOINLINE void run_refinement_stage(const EncodeBlockTask& block) {
  constexpr uint32_t kCount = kLaneCount<Word>;
  const BlockJob job = *block.job;
  const uint32_t columns = 2 * ht::get_pair_columns(job);
  ht::RefinementMasks masks;
  if (has_refinement_passes(job)) {
    for (uint32_t column = 0; column < columns; column += kCount) {
      make_refinement_masks<Word>(job, QuadColumnReader<Word>(*block.plane, job, column), masks);
    }
    write_refinement(job, masks, *block.coded);
  }
  if (block.coded->truncation_points == nullptr) return;
  float distortion_reductions[3] = {};
  for (uint32_t column = 0; column < columns; column += kCount) {
    std::conditional_t<Scalar<Word>, float, Lanes<float>> sums[3];
    sum_distortion_reductions<Word>(job, QuadColumnReader<Word>(*block.plane, job, column), masks, sums);
    for (uint32_t pass = 0; pass < 3; ++pass) {
      float lanes[kCount];
      store(sums[pass], lanes);
      for (const float sum : lanes) distortion_reductions[pass] += sum;
    }
  }
  record_truncation_points(*block.coded, job, distortion_reductions);
}

}  // namespace
}  // namespace subband::HWY_NAMESPACE
SUBBAND_END_TARGET

#endif
