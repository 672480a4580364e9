// Moves code-blocks into and out of the lanes of the vector decoder, and moves each lane from cell to cell. Scalar code
// loads and stores the masks, and exchanges them with vector_passes-inl.h through one array element per lane.
#if defined(SUBBAND_J2K_CLASSIC_VECTOR_LANES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SUBBAND_J2K_CLASSIC_VECTOR_LANES_INL_H
#undef SUBBAND_J2K_CLASSIC_VECTOR_LANES_INL_H
#else
#define SUBBAND_J2K_CLASSIC_VECTOR_LANES_INL_H
#endif

#include <bit>
#include <cstddef>
#include <cstdint>

#include "codecs/j2k/classic/block_state-inl.h"
#include "codecs/j2k/classic/vector_contexts-inl.h"
#include "codecs/j2k/classic/vector_mq_decoder-inl.h"

SUBBAND_BEGIN_TARGET
namespace subband::HWY_NAMESPACE {
namespace {

#if SUBBAND_VECTORS

// The masks of each lane's cell, as they were when the lane reached it.
struct CellInputs {
  // The samples that the pass may code. It is 0 in a free lane.
  Halfwords samples;
  CellTriples significant;
  CellTriples negative;
  // The cells above and below. The words are those of CellRow.
  Halfwords negative_above;
  Halfwords negative_below;
  uint32_t significant_above[kBlockLanes];
  uint32_t significant_below[kBlockLanes];
  // The magnitude refinement pass has these instead.
  Halfwords refined;
  Halfwords has_context;
};

// The masks of each lane's cell after the samples that it has decoded.
struct CellResults {
  Halfwords significant;
  Halfwords negative;
  // The significance propagation pass sets the samples that it did not code, and the magnitude refinement pass those
  // with a decision of 1.
  Halfwords samples;
  // The cells next to a newly significant sample. Bit 1 is the one to the right, and bits 8 to 10 are the three below.
  Halfwords affected_cells;
  // This is 1 in the lanes that have finished their cell, and otherwise 0.
  Halfwords is_finished;
  // The cleanup pass sets `VectorMqDecoder::get_margin`, and the Qe of the run-length context plus 0x8000 if its MPS is
  // 1. `advance_lanes` sets how much of the margin the skipped cells take.
  Halfwords margin;
  Halfwords run_qe;
  Halfwords used_margin;
};

// The CellCursor of each lane, and the bitmaps at its index.
struct LaneCursors {
  uint32_t index[kBlockLanes];
  uint32_t affected_cells[kBlockLanes];
  uint32_t coded_cells[kBlockLanes];
  uint32_t required_cells[kBlockLanes];
  uint32_t below_shift[kBlockLanes];
  uint32_t previous_index[kBlockLanes];
};

// The code-blocks that are in the middle of one type of pass, one per lane. A set of lanes has one bit for each.
template <Pass kPass>
class PassLanes {
 public:
  // `words` has the unstuffed codewords of all code-blocks.
  HWY_INLINE explicit PassLanes(const uint32_t* words) : reader_(words), mq_(reader_) {}
  PassLanes(const PassLanes&) = delete;
  PassLanes& operator=(const PassLanes&) = delete;

  [[nodiscard]] HWY_INLINE uint32_t get_occupied_lanes() const { return occupied_lanes_; }
  [[nodiscard]] HWY_INLINE uint32_t count_blocks() const { return std::popcount(occupied_lanes_); }

  // Assigns a free lane to `block`, whose cursor must be at a cell.
  HWY_INLINE void add_block(BlockState& block) {
    const uint32_t lane = std::countr_one(occupied_lanes_);
    occupied_lanes_ |= 1U << lane;
    blocks_[lane] = &block;
    block.is_in_lane = true;
    get_lanes(orientations_)[lane] = static_cast<uint16_t>(block.orientation);
    get_lanes(row_below_)[lane] = static_cast<uint16_t>(block.cells.row_below << 3);
    get_lanes(is_raw_)[lane] = block.is_raw ? 0xFFFF : 0;
    mq_.load_lane(lane, block.mq);
    contexts_.template for_each_state<kPass>(lane, [&](uint8_t& state, size_t index) __attribute__((always_inline)) {
      state = SerialStateTable::get_lane_state(block.mq.contexts[index]);
    });
    cursors_.index[lane] = static_cast<uint32_t>(block.cells.cursor.index);
    cursors_.affected_cells[lane] = static_cast<uint32_t>(block.cells.cursor.affected_cells);
    cursors_.below_shift[lane] = block.cells.below_shift;
    load_cell(lane, block.cells, block.cells.cursor.index);
  }

  // Frees `lane`, which must not have begun its cell, and returns its code-block.
  HWY_INLINE BlockState& remove_block(uint32_t lane) {
    BlockState& block = *blocks_[lane];
    occupied_lanes_ ^= 1U << lane;
    block.is_in_lane = false;
    get_lanes(inputs_.samples)[lane] = 0;
    block.cells.cursor = {cursors_.index[lane], cursors_.affected_cells[lane]};
    mq_.save_lane(lane, block.mq);
    contexts_.template for_each_state<kPass>(lane, [&](uint8_t state, size_t index) __attribute__((always_inline)) {
      block.mq.contexts[index] = kSerialStates.from_lane_state[state];
    });
    return block;
  }

 protected:
  // Stores `results_` for each of `lanes`, and loads its next cell. Returns the lanes that have no further cell.
  HWY_INLINE uint32_t advance_lanes(uint32_t lanes) {
    SUBBAND_UNROLL
    for (uint32_t first = 0; first < kBlockLanes; first += kLaneCount<simd::Words>) advance_cursors(first);
    uint32_t ended_lanes = 0;
    for (; lanes != 0; lanes &= lanes - 1) {
      const size_t lane = std::countr_zero(lanes);
      CellMasks& cells = blocks_[lane]->cells;
      store_cell(lane, cells, cursors_.previous_index[lane]);
      if (const size_t index = cursors_.index[lane]; index < cells.cell_count) [[likely]] {
        load_cell(lane, cells, index);
      } else {
        ended_lanes |= 1U << lane;
      }
    }
    return ended_lanes;
  }

  LaneBitReader reader_;
  VectorMqDecoder mq_;
  LaneContexts contexts_{};
  Halfwords orientations_ = 0;
  // The argument of `find_set_below`.
  Halfwords row_below_ = 0;
  // This is all ones in the lanes whose pass bypasses the MQ decoder.
  Halfwords is_raw_ = 0;
  CellInputs inputs_{};
  CellResults results_{};

 private:
  // Moves the cursors of half of the lanes to their next cells, except where the current one is not finished.
  HWY_INLINE void advance_cursors(uint32_t first) {
    using simd::Words;
    const auto widen = [&](Halfwords& values)
                           __attribute__((always_inline)) { return load<Words>(get_lanes(values) + first); };
    const auto index = load<Words>(cursors_.index + first);
    const Words is_finished = widen(results_.is_finished);
    // The current cell stays required unless it is finished.
    const Words coded = ((load<Words>(cursors_.coded_cells + first) >> (index & 7)) | 1) ^ is_finished;
    Words required = coded;
    Words affected = 0;
    if constexpr (kPass != Pass::refinement) {
      const Words neighbors = widen(results_.affected_cells);
      affected = load<Words>(cursors_.affected_cells + first) | (neighbors & 2) |
                 ((neighbors >> 8) << load<Words>(cursors_.below_shift + first));
      required = (load<Words>(cursors_.required_cells + first) >> (index & 7)) | affected | 1;
    }
    CellSearch search(coded, required);
    if constexpr (kPass == Pass::cleanup) {
      const auto cell_margin = as_signed(widen(results_.run_qe) << 2);
      // The rounded quotient of integers below 2^17 has the exact integer part.
      const auto max_cell_count = truncate_to_int(to_float(as_signed(widen(results_.margin))) / to_float(cell_margin));
      search.limit_run(as_unsigned(max_cell_count) + 1);
      store_narrow(as_signed(count_ones(coded & search.find_skipped_cells())) * cell_margin,
                   reinterpret_cast<int16_t*>(get_lanes(results_.used_margin)) + first);
    }
    // The exponent of the lowest set bit is its index.
    const Words distance =
        as_unsigned(float_to_bits(to_float(as_signed(search.required & (0 - search.required)))) >> 23) - 127;
    store(index, cursors_.previous_index + first);
    store(index + distance, cursors_.index + first);
    if constexpr (kPass != Pass::refinement) store(affected >> distance, cursors_.affected_cells + first);
  }

  HWY_INLINE void load_cell(size_t lane, const CellMasks& cells, size_t index) {
    cursors_.coded_cells[lane] = cells.load_coded_cells<uint32_t>(index);
    if constexpr (kPass == Pass::refinement) {
      get_lanes(inputs_.samples)[lane] = cells.previous[index];
      get_lanes(inputs_.refined)[lane] = cells.refined[index];
      get_lanes(inputs_.has_context)[lane] = cells.get_refinement_mask()[index];
    } else {
      cursors_.required_cells[lane] = cells.load_required_cells<uint32_t>(index);
      const ptrdiff_t pitch = cells.pitch;
      const uint16_t* const significant = cells.significant + index;
      const uint16_t* const negative = cells.negative + index;
      get_lanes(inputs_.samples)[lane] = cells.uncoded[index];
      get_lanes(inputs_.negative_above)[lane] = negative[-pitch];
      get_lanes(inputs_.negative_below)[lane] = negative[pitch];
      inputs_.significant_above[lane] = load_cells<uint32_t>(significant - pitch, -1);
      inputs_.significant_below[lane] = load_cells<uint32_t>(significant + pitch, -1);
      // The left cell was often just stored, and could not be forwarded to a wider load.
      get_lanes(inputs_.significant.left)[lane] = significant[-1];
      get_lanes(inputs_.negative.left)[lane] = negative[-1];
      inputs_.significant.center_and_right[lane] = load_cells<uint32_t>(significant);
      inputs_.negative.center_and_right[lane] = load_cells<uint32_t>(negative);
    }
  }

  HWY_INLINE void store_cell(size_t lane, CellMasks& cells, size_t index) {
    if constexpr (kPass == Pass::refinement) {
      cells.get_refinement_mask()[index] = get_lanes(results_.samples)[lane];
    } else {
      cells.significant[index] = get_lanes(results_.significant)[lane];
      cells.negative[index] = get_lanes(results_.negative)[lane];
      if constexpr (kPass == Pass::significance) cells.uncoded[index] = get_lanes(results_.samples)[lane];
      if (cells.is_wide()) [[unlikely]]
        cells.require_cells_below(index, get_lanes(results_.affected_cells)[lane] >> 8);
    }
  }

  LaneCursors cursors_{};
  BlockState* blocks_[kBlockLanes] = {};
  uint32_t occupied_lanes_ = 0;
};

#endif  // SUBBAND_VECTORS

}  // namespace
}  // namespace subband::HWY_NAMESPACE
SUBBAND_END_TARGET

#endif
