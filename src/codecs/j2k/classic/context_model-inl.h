// Context modeling for the encoder: converts a code-block's coefficients to the (context, decision) symbols of its
// coding passes (T.800 D.3), with one group per lane. It also estimates each pass's distortion reduction for rate
// control (PCRD).
//
// The Policy parameter defines the lanes and the destination of the symbols:
//   Word, kLanes, make_lane_indices()   the lane type, the lane count and each lane's index
//   is_leader()                         whether this thread writes the code-block's results
//   any(mask), reduce_sum(word)         reductions over all lanes
//   load, store, synchronize()          access to one word per lane, and a barrier between the lanes' accesses
//   emit_symbols, end_pass()            append to the code-block's symbols
//   get_chunk_count()                   the number of chunks of symbols so far
#if defined(SUBBAND_J2K_CLASSIC_CONTEXT_MODEL_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SUBBAND_J2K_CLASSIC_CONTEXT_MODEL_INL_H
#undef SUBBAND_J2K_CLASSIC_CONTEXT_MODEL_INL_H
#else
#define SUBBAND_J2K_CLASSIC_CONTEXT_MODEL_INL_H
#endif

#include <cfloat>
#include <cstdint>

#include "base/portable.h"
#include "codecs/j2k/classic/context_labels-inl.h"
#include "codecs/j2k/classic/layout.h"
#include "codecs/j2k/classic/symbols.h"
#include "codecs/j2k/coefficients-inl.h"
#include "codecs/j2k/plan/coded_block.h"
#include "simd/bits.h"
#include "simd/target-inl.h"

SUBBAND_BEGIN_TARGET
namespace subband::SUBBAND_TARGET_NAMESPACE {
namespace {

using namespace classic;

// Coefficients are sliced into bit-plane masks 32 bits per round. The sign is the top bit of the last round's word.
template <class Magnitude>
inline constexpr uint32_t kSliceRounds = sizeof(LaneType<Magnitude>) / 4;

template <class Magnitude>
SUBBAND_INLINE auto get_slice_word(const SignMagnitude<Magnitude>& value, uint32_t round) {
  const Magnitude sign_magnitude = min(value.magnitude, SignMagnitudeSplitter<Magnitude>::kOverflowMagnitude) |
                                   (value.negative << ((32 * kSliceRounds<Magnitude>)-1));
  if constexpr (kSliceRounds<Magnitude> == 1) {
    return sign_magnitude;
  } else {
    return static_cast<uint32_t>(sign_magnitude >> (32 * round));
  }
}

template <class Policy>
class ContextModeler {
 public:
  using Word = typename Policy::Word;

  // `masks` needs `get_encode_scratch_bytes(job)` bytes, and `state` needs kModelWords words.
  SUBBAND_INLINE ContextModeler(Policy& policy, const BlockJob& job, uint32_t* masks, uint32_t* state)
      : policy_(policy),
        job_(job),
        slices_(job),
        pitch_(get_group_columns(job)),
        reciprocal_((0xFFFF / pitch_) + 1),
        group_count_(get_group_count(job)),
        padded_group_count_(get_padded_group_count(job)),
        masks_(masks) {
    const uint32_t margin = pitch_ + 1;
    const uint32_t stride = padded_group_count_ + margin;
    for (uint32_t i = 0; i < margin + (kModelMasks * stride); i += Policy::kLanes) policy_.store(0U, state + i);
    policy_.synchronize();
    negative_ = state + margin;
    significant_before_ = negative_ + stride;
    significant_after_spp_ = significant_before_ + stride;
    significant_alternate_ = significant_after_spp_ + stride;
    uncoded_ = significant_alternate_ + stride;
  }

  // Transposes the code-block into one mask per group and bit-plane. `read(index, words)` must set `words[b]`, in each
  // lane, to the `get_slice_word` of the group's sample with mask bit b, or to 0 outside the code-block.
  template <class Read>
  SUBBAND_INLINE void slice_bit_planes(uint32_t round, bool is_last, const Read& read) {
    Word used_bits = 0U;
    for (uint32_t index = 0; index < group_count_; index += Policy::kLanes) {
      Word words[32];
      read(index, words);
      SUBBAND_UNROLL
      for (uint32_t i = 0; i < 16; ++i) used_bits |= words[i] | words[16 + i];
      transpose_bits(words);
      SUBBAND_UNROLL
      for (uint32_t bit = 0; bit < 32; ++bit) {
        const uint32_t slice = (32 * round) + bit;
        if (slice < slices_.count) policy_.store(words[bit], get_slice_address(as_signed(slice), index));
      }
      policy_.store(words[31], negative_ + index);
      policy_.store(get_position(index).inside, uncoded_ + index);
    }
    policy_.synchronize();
    if (is_last) used_bits &= ~kFirstSample;
    for (uint32_t bit = 1; policy_.any(used_bits != 0U); ++bit, used_bits >>= 1) used_slice_count_ = (32 * round) + bit;
  }

  // Emits the symbols of all passes, and sets every field of `coded` except the byte lengths. Until `stuff_codeword`
  // sets those, `coded.length` is the number of symbol chunks.
  SUBBAND_INLINE void model_passes(CodedBlock& coded) {
    const bool fits = used_slice_count_ <= slices_.count;
    const uint32_t plane_count = fits && used_slice_count_ > slices_.fraction_bits
                                     ? used_slice_count_ - slices_.fraction_bits + job_.roi_shift
                                     : 0;
    truncation_points_ = coded.truncation_points;
    for (uint32_t plane = plane_count; plane-- > 0;) {
      unscaled_plane_ = as_signed(plane - job_.roi_shift);
      has_lower_bits_ = job_.fraction_bits + unscaled_plane_ > as_signed(kDistortionPlanes);
      for (uint32_t pass = plane + 1 < plane_count ? 0 : 2; pass < 3; ++pass) model_pass(static_cast<Pass>(pass));
      uint32_t* const significant_after = significant_alternate_;
      significant_alternate_ = significant_before_;
      significant_before_ = significant_after;
    }
    if (!policy_.is_leader()) return;
    coded.length = policy_.get_chunk_count();
    coded.cleanup_length = 0;
    coded.pass_count = static_cast<uint8_t>(pass_count_);
    coded.zero_bit_planes = static_cast<uint8_t>(job_.bit_planes - plane_count);
    coded.error = fits ? BlockError::none : BlockError::too_many_bit_planes;
  }

 private:
  // Distortion is accumulated in fixed point, in units of 2^-kDistortionBits of the bit-plane's squared step size.
  static constexpr uint32_t kDistortionBits = kDistortionPlanes + 1;
  static constexpr uint32_t kQuarter = 1U << (kDistortionBits - 2);

  struct GroupPosition {
    uint32_t index;
    Word inside;
    // These are all ones if the stripe has another group in that direction, and otherwise 0.
    Word has_left;
    Word has_right;
  };

  // The masks on one side of a group's samples in scan order (earlier or later), shifted to the samples' columns.
  struct ScanNeighbors {
    Word current;
    Word adjacent;
    // These three come from the stripe above (earlier) or below (later).
    Word outer;
    Word outer_left;
    Word outer_right;
  };

  [[nodiscard]] SUBBAND_INLINE GroupPosition get_position(uint32_t index) const {
    const Word group = policy_.make_lane_indices() + index;
    const Word stripe = (group * reciprocal_) >> 16;
    const Word column = group - (stripe * pitch_);
    const Word rows = min(max(stripe << 2, job_.height) - (stripe << 2), 4U);
    const Word columns = min(job_.width - (column << 3), 8U);
    const Word outside = ((Word(0xFU) >> rows) * kBottomRow) | (Word(0x0FFFFFFFU) >> ((columns - 1U) << 2));
    return {index, ~outside, select(column == 0U, Word(0U), ~0U), select(column == pitch_ - 1, Word(0U), ~0U)};
  }

  [[nodiscard]] SUBBAND_INLINE Word load_left_neighbors(const uint32_t* mask, const GroupPosition& position) const {
    return funnel_shift_left<28>(policy_.load(mask - 1) & position.has_left, policy_.load(mask));
  }
  [[nodiscard]] SUBBAND_INLINE Word load_right_neighbors(const uint32_t* mask, const GroupPosition& position) const {
    return funnel_shift_left<4>(policy_.load(mask), policy_.load(mask + 1) & position.has_right);
  }

  [[nodiscard]] SUBBAND_INLINE ScanNeighbors load_earlier_neighbors(const uint32_t* masks,
                                                                    const GroupPosition& position) const {
    const uint32_t* const current = masks + position.index;
    const uint32_t* const above = current - pitch_;
    return {policy_.load(current), load_left_neighbors(current, position), policy_.load(above),
            load_left_neighbors(above, position), load_right_neighbors(above, position)};
  }
  [[nodiscard]] SUBBAND_INLINE ScanNeighbors load_later_neighbors(const uint32_t* masks,
                                                                  const GroupPosition& position) const {
    const uint32_t* const current = masks + position.index;
    const uint32_t* const below = current + pitch_;
    return {policy_.load(current), load_right_neighbors(current, position), policy_.load(below),
            load_left_neighbors(below, position), load_right_neighbors(below, position)};
  }

  // During a pass, a sample's earlier neighbors have their state after the pass, and its later neighbors their state
  // before it.
  static SUBBAND_INLINE DirectionalMasks<Word> combine_neighbors(const ScanNeighbors& earlier,
                                                                 const ScanNeighbors& later) {
    const auto shift_from_above = [](Word inner, Word outer) { return merge_bits<kTopRow>(outer << 3, inner >> 1); };
    const auto shift_from_below = [](Word inner, Word outer) { return merge_bits<kBottomRow>(outer >> 3, inner << 1); };
    return {.left = earlier.adjacent,
            .right = later.adjacent,
            .up = shift_from_above(earlier.current, earlier.outer),
            .down = shift_from_below(later.current, later.outer),
            .up_left = shift_from_above(earlier.adjacent, earlier.outer_left),
            .up_right = shift_from_above(later.adjacent, earlier.outer_right),
            .down_left = shift_from_below(earlier.adjacent, later.outer_left),
            .down_right = shift_from_below(later.adjacent, later.outer_right)};
  }

  [[nodiscard]] SUBBAND_INLINE uint32_t* get_slice_address(int32_t slice, uint32_t index) const {
    return masks_ + ((as_unsigned(slice) * padded_group_count_) + index);
  }

  // Returns the mask of the bit-plane that is `plane_offset` below the current one. The bit-planes that an ROI shift
  // adds are zero.
  [[nodiscard]] SUBBAND_INLINE Word load_bit_plane(uint32_t index, uint32_t plane_offset = 0) const {
    const int32_t slice = unscaled_plane_ + as_signed(slices_.fraction_bits - plane_offset);
    return unscaled_plane_ < 0 || slice < 0 ? Word(0U) : policy_.load(get_slice_address(slice, index));
  }

  SUBBAND_INLINE void model_pass(Pass pass) {
    distortion_reduction_ = 0U;
    for (uint32_t index = 0; index < group_count_; index += Policy::kLanes) {
      if (pass == Pass::refinement) {
        model_refinement(get_position(index));
      } else {
        model_significance(get_position(index), pass == Pass::cleanup);
      }
    }
    policy_.end_pass();
    if (truncation_points_ != nullptr) record_distortion_reduction();
    ++pass_count_;
  }

  // Models the significance propagation pass (D.3.1) or the cleanup pass (D.3.4). They share one body so that the CUDA
  // kernel fits the instruction cache. Whether significance propagation codes a sample depends only on earlier samples,
  // so iterating the rule converges to the unique fixed point.
  SUBBAND_INLINE void model_significance(const GroupPosition& position, bool is_cleanup) {
    uint32_t* const significant_after = is_cleanup ? significant_alternate_ : significant_after_spp_;
    const ScanNeighbors later_neighbors =
        load_later_neighbors(is_cleanup ? significant_after_spp_ : significant_before_, position);
    const Word ones = load_bit_plane(position.index);
    const Word eligible =
        is_cleanup ? policy_.load(uncoded_ + position.index) : position.inside & ~later_neighbors.current;
    Word samples = is_cleanup ? eligible : 0U;
    DirectionalMasks<Word> neighbors;
    for (bool has_changed = true; has_changed;) {
      policy_.store(later_neighbors.current | (samples & ones), significant_after + position.index);
      policy_.synchronize();
      neighbors = combine_neighbors(load_earlier_neighbors(significant_after, position), later_neighbors);
      policy_.synchronize();
      const Word added = eligible & neighbors.in_any_direction() & ~samples;
      has_changed = policy_.any((added & ones) != 0U);
      samples |= added;
    }
    policy_.store(eligible & ~samples, uncoded_ + position.index);
    if (!policy_.any(samples != 0U)) return;

    GroupSymbols<Word> symbols = make_significance_symbols(position, neighbors, samples, ones);
    if (is_cleanup) {
      Word runs = samples & ~(neighbors.in_adjacent_columns() | (neighbors.up & kTopRow) | neighbors.down);
      runs &= runs << 1;
      apply_run_length_coding(symbols, runs & (runs << 2) & kTopRow, ones);
    }
    policy_.template emit_symbols<false>(symbols);
  }

  // Models the magnitude refinement pass (D.3.3).
  SUBBAND_INLINE void model_refinement(const GroupPosition& position) {
    const uint32_t index = position.index;
    const Word samples = policy_.load(significant_before_ + index);
    if (!policy_.any(samples != 0U)) return;
    const Word ones = load_bit_plane(index);
    const Word has_significant_neighbor = combine_neighbors(load_earlier_neighbors(significant_after_spp_, position),
                                                            load_later_neighbors(significant_after_spp_, position))
                                              .in_any_direction();
    GroupSymbols<Word> symbols{};
    symbols.first =
        make_refinement_symbols(has_significant_neighbor, policy_.load(significant_alternate_ + index), samples, ones);
    policy_.template emit_symbols<true>(symbols);
    if (truncation_points_ == nullptr) return;
    // If the lower bit-planes amount to a fraction f of the step size, a 1 reduces the squared error by f - 1/4, and a
    // 0 by (1 - f) - 1/4.
    const Word zeros = count_ones(samples & ~ones);
    distortion_reduction_ +=
        sum_lower_bits(index, samples, ~ones) + (has_lower_bits_ ? count_ones(samples) : zeros + zeros);
    if (!is_exact_plane()) distortion_reduction_ -= count_ones(samples) * kQuarter;
  }

  SUBBAND_INLINE GroupSymbols<Word> make_significance_symbols(const GroupPosition& position,
                                                              const DirectionalMasks<Word>& neighbors, Word samples,
                                                              Word ones) {
    const Word newly_significant = samples & ones;
    if (truncation_points_ != nullptr) {
      // If the lower bit-planes amount to a fraction f of the step size, the squared error falls by (1 + f)^2 - (f -
      // 1/2)^2 = 3 f + 3/4.
      const uint32_t constant_term = (kQuarter * (is_exact_plane() ? 4 : 3)) + (has_lower_bits_ ? 3 : 0);
      distortion_reduction_ += (sum_lower_bits(position.index, newly_significant, 0U) * 3U) +
                               (count_ones(newly_significant) * constant_term);
    }
    const ScanNeighbors signs = load_earlier_neighbors(negative_, position);
    return {make_zero_coding_symbols(neighbors, job_.orientation, samples, ones),
            make_sign_coding_symbols(neighbors, combine_neighbors(signs, load_later_neighbors(negative_, position)),
                                     newly_significant, signs.current),
            0U};
  }

  // Returns the sum of f over `samples`, from the next kDistortionPlanes bit-planes. The bits of the samples in
  // `inverted` are complemented, which approximates 1 - f.
  [[nodiscard]] SUBBAND_INLINE Word sum_lower_bits(uint32_t index, Word samples, Word inverted) const {
    Word sum = 0U;
    SUBBAND_UNROLL
    for (uint32_t plane_offset = 1; plane_offset <= kDistortionPlanes; ++plane_offset) {
      sum = (sum + count_ones(samples & (load_bit_plane(index, plane_offset) ^ inverted))) << 1;
    }
    return sum;
  }

  // A reversible coefficient is exact after its last bit-plane, so the decoder adds no midpoint.
  [[nodiscard]] SUBBAND_INLINE bool is_exact_plane() const { return unscaled_plane_ == 0 && job_.fraction_bits == 0; }

  SUBBAND_INLINE void record_distortion_reduction() const {
    const float sum = to_float(as_signed(policy_.reduce_sum(distortion_reduction_)));
    const float step = unscaled_plane_ < 0 ? 0.0F : to_float(uint64_t{1} << unscaled_plane_);
    const float distortion_reduction = sum / (1U << kDistortionBits) * step * step;
    if (policy_.is_leader())
      truncation_points_[pass_count_].distortion_reduction = max(min(distortion_reduction, FLT_MAX), -FLT_MAX);
  }

  Policy& policy_;
  const BlockJob job_;
  const BitPlaneSlices slices_;
  const uint32_t pitch_;
  const uint32_t reciprocal_;
  const uint32_t group_count_;
  const uint32_t padded_group_count_;
  uint32_t* const masks_;

  uint32_t* negative_;
  // The significant samples before this bit-plane, and after its significance propagation pass (SPP).
  uint32_t* significant_before_;
  uint32_t* significant_after_spp_;
  // The significant samples before the previous bit-plane, until the cleanup pass overwrites them with those after this
  // one.
  uint32_t* significant_alternate_;
  // The samples that the cleanup pass must code.
  uint32_t* uncoded_;

  uint32_t used_slice_count_ = 0;
  int32_t unscaled_plane_ = 0;
  uint32_t pass_count_ = 0;
  CodedPass* truncation_points_ = nullptr;
  // True if the magnitudes have bits below those that `sum_lower_bits` reads. The estimate assumes their midpoint.
  bool has_lower_bits_ = false;
  Word distortion_reduction_ = 0U;
};

}  // namespace
}  // namespace subband::SUBBAND_TARGET_NAMESPACE
SUBBAND_END_TARGET

#endif
