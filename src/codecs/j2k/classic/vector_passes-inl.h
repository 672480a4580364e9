// Decodes the three EBCOT coding passes (T.800 D.3) on CPU vectors, with one code-block in each 16-bit lane. Each
// iteration decodes the next sample of every lane's cell. Once enough lanes have finished their cells, those lanes
// advance to their next ones. The results equal those of coding_passes.cuh for any input.
#if defined(SUBBAND_J2K_CLASSIC_VECTOR_PASSES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SUBBAND_J2K_CLASSIC_VECTOR_PASSES_INL_H
#undef SUBBAND_J2K_CLASSIC_VECTOR_PASSES_INL_H
#else
#define SUBBAND_J2K_CLASSIC_VECTOR_PASSES_INL_H
#endif

#include <cstdint>

#include "base/portable.h"
#include "codecs/j2k/classic/vector_lanes-inl.h"

SUBBAND_BEGIN_TARGET
namespace subband::HWY_NAMESPACE {
namespace {

#if SUBBAND_VECTORS

// This state has the probability of the UNIFORM context.
inline constexpr uint8_t kUniformState = get_state_row(14);

// The two decisions of an iteration: usually whether a sample becomes significant and, if it does, its sign.
struct DecisionPair {
  // The lanes where `is_idle` is all ones decode nothing. The second decision follows a first one of 1, and any first
  // one where `has_second` is all ones.
  HWY_INLINE DecisionPair(VectorMqDecoder& mq, const StatePair& states, Halfwords is_idle, Halfwords has_second) {
    mq.flush();
    const LaneDecision first_decision = mq.decode_decision(states.get_first_qe() & ~is_idle);
    first = broadcast_sign(first_decision.is_lps ^ (states.get_first_mps() & ~is_idle));
    mq.renormalize();
    const LaneDecision second_decision = mq.decode_decision(states.get_second_qe() & (first | has_second));
    second = second_decision.is_lps ^ states.get_second_mps();
    next_states = states.get_next_states(first_decision, second_decision);
  }

  // This is all ones or 0.
  Halfwords first;
  // The decision is in the sign bit.
  Halfwords second;
  Octets next_states;
};

template <Pass kPass>
class VectorPassDecoder : public PassLanes<kPass> {
 public:
  HWY_INLINE explicit VectorPassDecoder(const uint32_t* words) : PassLanes<kPass>(words) {}

  // Decodes until the pass ends in some lanes, and returns them.
  HWY_INLINE uint32_t decode_until_pass_ends() {
    return decode_cells(kBlockLanes - (this->count_blocks() * kBusySixteenths / 16));
  }

  // Decodes the rest of each lane's cell, after which any lane can be removed.
  HWY_INLINE void finish_cells() { decode_cells(kAllLanesOnce); }

 private:
  using Base = PassLanes<kPass>;
  using Base::contexts_;
  using Base::inputs_;
  using Base::mq_;
  using Base::results_;

  // The lanes advance once at most this share of them is busy. A refinement iteration is cheap, so it waits longer.
  static constexpr uint32_t kBusySixteenths = kPass == Pass::refinement ? 4 : 9;
  static constexpr uint32_t kAllLanesOnce = kBlockLanes + 1;

  // The state of each lane within its cell. A lane without `remaining` samples takes the next cell from `inputs_`.
  struct CellProgress {
    Halfwords remaining;
    Halfwords significant;
    Halfwords negative;
    // Each pass has one further mask, and names it.
    Halfwords pass_mask;
    // The cleanup pass sets these to all ones while a run is interrupted, and if it is in the lower two rows.
    Halfwords is_interrupted;
    Halfwords is_lower_half;
  };

  // The lanes advance whenever `idle_limit` of them are idle.
  HWY_NOINLINE uint32_t decode_cells(uint32_t idle_limit) {
    VectorMqDecoder mq = mq_;
    LaneContexts contexts = contexts_;
    CellProgress cell = progress_;
    const ZeroContextFormer zero_contexts(this->orientations_);
    const auto has_busy_lanes = [limit = min(idle_limit, kBlockLanes)](Halfwords remaining)
                                    __attribute__((always_inline)) { return count_set_lanes(remaining == 0) < limit; };
    uint32_t ended_lanes = 0;
    do {
      if constexpr (kPass == Pass::significance) {
        decode_significance_propagation(mq, contexts, zero_contexts, cell, has_busy_lanes);
      } else if constexpr (kPass == Pass::refinement) {
        decode_magnitude_refinement(mq, contexts, cell, has_busy_lanes);
      } else {
        decode_cleanup(mq, contexts, zero_contexts, cell, has_busy_lanes);
      }
      results_.is_finished = expand_mask(cell.remaining == 0) & 1;
      ended_lanes = this->advance_lanes(get_mask_bits(cell.remaining == 0) & this->get_occupied_lanes());
      if constexpr (kPass == Pass::cleanup) mq.subtract_margin(results_.used_margin);
    } while (ended_lanes == 0 && idle_limit != kAllLanesOnce);
    mq.flush();
    mq_ = mq;
    contexts_ = contexts;
    progress_ = cell;
    return ended_lanes;
  }

  // The neighbors of each lane's cell, as they were when the lane reached it.
  struct Neighborhood {
    HWY_INLINE Neighborhood(const CellInputs& inputs, Halfwords row_below)
        : significant(inputs.significant),
          negative(inputs.negative),
          neighbors(CellRow(inputs.significant_above), significant, CellRow(inputs.significant_below), row_below),
          signs(neighbors, negative, find_set_above(negative.center, inputs.negative_above),
                find_set_below(negative.center, inputs.negative_below, row_below)) {}

    HWY_INLINE void begin_cells(Halfwords is_idle, CellProgress& cell) const {
      cell.significant = blend(is_idle, significant.center, cell.significant);
      cell.negative = blend(is_idle, negative.center, cell.negative);
    }

    HWY_INLINE void store_results(const CellProgress& cell, CellResults& results) const {
      results.significant = cell.significant;
      results.negative = cell.negative;
      const Halfwords added = cell.significant ^ significant.center;
      results.affected_cells = (test_bit(added, 0xF000) << 1) | ((added << 5) & 0x100) |
                               (test_bit(added, kCellBottomRow) << 9) | ((added >> 15) << 10);
    }

    CellRow significant;
    CellRow negative;
    CellNeighbors neighbors;
    SignContextFormer signs;
  };

  // D.3.1.
  template <class Predicate>
  HWY_INLINE void decode_significance_propagation(VectorMqDecoder& mq, LaneContexts& contexts,
                                                  const ZeroContextFormer& zero_contexts, CellProgress& cell,
                                                  const Predicate& has_busy_lanes) {
    const Neighborhood initial(inputs_, this->row_below_);
    const Halfwords is_idle = expand_mask(cell.remaining == 0);
    initial.begin_cells(is_idle, cell);
    // These are the insignificant samples after the last decoded one.
    Halfwords& eligible = cell.pass_mask = blend(is_idle, inputs_.samples, cell.pass_mask);
    const Halfwords has_later_neighbor = initial.neighbors.merge_later();
    CellNeighbors neighbors = initial.neighbors.add_earlier(cell.significant);
    cell.remaining = eligible & (has_later_neighbor | neighbors.merge_earlier());
    do {
      const Halfwords sample = cell.remaining & (0 - cell.remaining);
      eligible &= cell.remaining ^ (0 - cell.remaining);
      const Halfwords signed_context =
          initial.signs.get_signed_context(cell.significant, cell.negative, sample) & ~this->is_raw_;
      const Octets labels =
          pack_octets(zero_contexts.get_context(neighbors, sample), get_absolute_value(signed_context));
      const StatePair states(contexts.get_states<LaneContexts::kNoNeighbors>(labels));
      const DecisionPair decisions(mq, states, expand_mask(cell.remaining == 0), 0);
      cell.significant |= sample & decisions.first;
      cell.negative |= sample & decisions.first & broadcast_sign(decisions.second ^ signed_context);
      contexts.set_states<LaneContexts::kNoNeighbors>(labels, decisions.next_states);
      neighbors = initial.neighbors.add_earlier(cell.significant);
      cell.remaining = eligible & (has_later_neighbor | neighbors.merge_earlier());
    } while (has_busy_lanes(cell.remaining));
    initial.store_results(cell, results_);
    results_.samples = inputs_.samples & ~(has_later_neighbor | neighbors.merge_earlier());
  }

  // D.3.3.
  template <class Predicate>
  HWY_INLINE void decode_magnitude_refinement(VectorMqDecoder& mq, LaneContexts& contexts, CellProgress& cell,
                                              const Predicate& has_busy_lanes) {
    Octets& isolated_state = contexts.states[0];
    Octets& first_state = contexts.states[1];
    Octets& later_state = contexts.states[2];
    const Halfwords refined = inputs_.refined;
    const Halfwords first = inputs_.has_context & ~refined;
    Halfwords& ones = cell.pass_mask = zero_if(cell.remaining == 0, cell.pass_mask);
    cell.remaining = blend(expand_mask(cell.remaining == 0), inputs_.samples, cell.remaining);
    do {
      const Halfwords is_idle = expand_mask(cell.remaining == 0);
      const Halfwords sample = cell.remaining & (0 - cell.remaining);
      cell.remaining ^= sample;
      // The sign bits of these are whether `sample` is in the mask.
      const Octets is_later = pack_octets(0 - (refined & sample), 0);
      const Octets is_first = pack_octets(0 - (first & sample), 0);
      const StatePair states(
          blend_by_sign(is_later, later_state, blend_by_sign(is_first, first_state, isolated_state)));
      mq.flush();
      const LaneDecision decision = mq.decode_decision(states.get_first_qe() & ~is_idle);
      ones |= sample & broadcast_sign(decision.is_lps ^ states.get_first_mps());
      const Octets next_state = states.get_next_states(decision, decision);
      isolated_state = blend_by_sign(is_first | is_later, isolated_state, next_state);
      first_state = blend_by_sign(is_first, next_state, first_state);
      later_state = blend_by_sign(is_later, next_state, later_state);
    } while (has_busy_lanes(cell.remaining));
    results_.samples = ones;
  }

  // D.3.4. An interrupted run takes two iterations, so that the loop has no branch for it. The first decodes the run
  // and the high bit of the row, and the second the low bit and the sign.
  template <class Predicate>
  HWY_INLINE void decode_cleanup(VectorMqDecoder& mq, LaneContexts& contexts, const ZeroContextFormer& zero_contexts,
                                 CellProgress& cell, const Predicate& has_busy_lanes) {
    const Neighborhood initial(inputs_, this->row_below_);
    const Halfwords is_idle = expand_mask(cell.remaining == 0);
    initial.begin_cells(is_idle, cell);
    cell.remaining = blend(is_idle, inputs_.samples, cell.remaining);
    Halfwords isolated = inputs_.samples & ~(initial.neighbors.merge_earlier() | initial.neighbors.merge_later());
    isolated &= isolated >> 1;
    // `runs` marks the top samples of the columns that use run-length coding.
    Halfwords& runs = cell.pass_mask = blend(is_idle, isolated & (isolated >> 2) & kCellTopRow, cell.pass_mask);
    do {
      Halfwords sample = cell.remaining & (0 - cell.remaining);
      const Halfwords run = runs & sample;
      const Halfwords is_run = ~expand_mask(run == 0);
      // All samples of a run have empty neighborhoods, so the sign context is valid wherever it is interrupted.
      const Halfwords signed_context = initial.signs.get_signed_context(cell.significant, cell.negative, sample);
      const Octets labels =
          pack_octets(zero_contexts.get_context(initial.neighbors.add_earlier(cell.significant), sample) - is_run,
                      get_absolute_value(signed_context));
      const Octets is_uniform = pack_octets(cell.is_interrupted, is_run);
      const StatePair states(
          blend(is_uniform, Octets(kUniformState), contexts.get_states<LaneContexts::kCount>(labels)));
      sample = max(blend(cell.is_lower_half, sample << 2, sample), run << 3);
      const DecisionPair decisions(mq, states, expand_mask(cell.remaining == 0), cell.is_interrupted);
      const Halfwords new_sample = (sample + (sample & cell.is_interrupted & decisions.first)) &
                                   (decisions.first | cell.is_interrupted) & ~is_run;
      cell.is_interrupted = is_run & decisions.first;
      const Halfwords last_sample = max(sample, new_sample);
      cell.remaining &= (0 - (last_sample + last_sample)) | cell.is_interrupted;
      // The next column cannot be a run if this one is significant. Its top is one of the next four samples.
      runs &= ~((new_sample * 0x1E) | run);
      cell.significant |= new_sample;
      const Halfwords is_negative = broadcast_sign(decisions.second ^ signed_context);
      cell.negative |= new_sample & is_negative;
      cell.is_lower_half = cell.is_interrupted & is_negative;
      contexts.set_states<LaneContexts::kCount>(labels | (is_uniform & LaneContexts::kUnused), decisions.next_states);
    } while (has_busy_lanes(cell.remaining));
    initial.store_results(cell, results_);
    const StatePair run_states(contexts.states[LaneContexts::kRunLength]);
    results_.run_qe = run_states.get_first_qe() | (run_states.get_first_mps() & 0x8000);
    results_.margin = mq.get_margin();
  }

  CellProgress progress_{};
};

#endif  // SUBBAND_VECTORS

}  // namespace
}  // namespace subband::HWY_NAMESPACE
SUBBAND_END_TARGET

#endif
