// Decodes the three EBCOT coding passes (T.800 D.3) of one code-block on the CPU, several cells at a time. The only
// data-dependent branches are whether a sample becomes significant, and the end of those cells. The results equal those
// of coding_passes.cuh for any input.
#if defined(SUBBAND_J2K_CLASSIC_SERIAL_PASSES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SUBBAND_J2K_CLASSIC_SERIAL_PASSES_INL_H
#undef SUBBAND_J2K_CLASSIC_SERIAL_PASSES_INL_H
#else
#define SUBBAND_J2K_CLASSIC_SERIAL_PASSES_INL_H
#endif

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "codecs/j2k/classic/block_state-inl.h"
#include "codecs/j2k/classic/context_tables.h"

SUBBAND_BEGIN_TARGET
namespace subband::HWY_NAMESPACE {
namespace {

struct SerialTables {
  static constexpr uint32_t kSampleCount = 16 * CellMasks::kSerialCells;

  constexpr SerialTables() {
    for (uint32_t position = 0; position < kSampleCount; ++position) {
      outer_bits[position] = position % 4 == 0 ? 0x111 : position % 4 == 3 ? 0x444 : 0;
      inner_bits[position] = (window::kOrthogonal | window::kDiagonal) ^ outer_bits[position];
    }
  }

  ContextTables contexts = make_context_tables();
  // For each sample, the bits of its window that lie inside and outside its stripe.
  uint32_t inner_bits[kSampleCount] = {};
  uint32_t outer_bits[kSampleCount] = {};
};

inline constexpr SerialTables kSerialTables;

inline constexpr uint64_t kSerialSamples = (uint64_t{1} << SerialTables::kSampleCount) - 1;

// A code-block with this pitch is narrow: each stripe has at most kSerialCells cells, and is one aligned word.
inline constexpr ptrdiff_t kNarrowPitch = CellMasks::kSerialCells + 1;

// One mask of the current cells and their neighbors, from which it extracts a sample's window. The window bits above
// the top row and below the bottom row belong to other samples, so a second bit string has the adjacent stripes' rows
// at exactly those positions.
template <bool kIsNarrow>
class WindowedCells {
 public:
  HWY_INLINE WindowedCells(const uint16_t* cell, const CellMasks& cells)
      : inner_((load_cells<uint64_t>(cell) << kFirstSample) | (kIsNarrow ? 0 : cell[-1] >> (16 - kFirstSample))),
        outer_(((load_outer_cells(cell, -cells.pitch) >> 7) & kTopSamples) |
               ((load_outer_cells(cell, cells.pitch) & cells.row_below) << 1)) {}

  static HWY_INLINE void store_cells(uint64_t samples, uint16_t* cell) {
    // The stores match the later loads, so that they can be forwarded.
    std::memcpy(cell, &samples, sizeof(uint16_t) * (kIsNarrow ? kNarrowPitch : CellMasks::kSerialCells));
  }

  [[nodiscard]] HWY_INLINE uint64_t get_samples() const { return inner_ >> kFirstSample; }

  // Returns the samples that have a neighbor in this mask. The bits after kSerialSamples are unspecified.
  [[nodiscard]] HWY_INLINE uint64_t find_neighbors() const {
    // These start one column before the first sample.
    const uint64_t mask = inner_ >> 1;
    const uint64_t vertical = find_vertical_neighbors(mask, outer_ << 3, (outer_ >> 5) & kTopSamples);
    const uint64_t column = vertical | mask;
    return column | (vertical >> 4) | (column >> 8);
  }

  [[nodiscard]] HWY_INLINE uint32_t extract_window(size_t position) const {
    return (static_cast<uint32_t>(inner_ >> position) & kSerialTables.inner_bits[position]) |
           (static_cast<uint32_t>(outer_ >> position) & kSerialTables.outer_bits[position]);
  }

  // `bit` is 0 or 1.
  HWY_INLINE void set_sample(size_t position, uint64_t bit) { inner_ |= (bit << kFirstSample) << position; }

 private:
  static constexpr int kFirstSample = 5;

  // Returns the cells `offset` after `cell`, and two columns on either side.
  static HWY_INLINE uint64_t load_outer_cells(const uint16_t* cell, ptrdiff_t offset) {
    return kIsNarrow ? load_cells<uint64_t>(cell + offset) << 8 : load_cells<uint64_t>(cell + offset, -1);
  }

  uint64_t inner_;
  uint64_t outer_;
};

// With kIsNarrow, the decoder visits every stripe of a narrow code-block, and does not need `find_pass_cells`.
template <bool kIsNarrow>
class SerialPassDecoder {
  using Cells = WindowedCells<kIsNarrow>;

 public:
  HWY_INLINE explicit SerialPassDecoder(BlockState& block)
      : block_(block),
        mq_(block.mq),
        cursor_(block.cells.cursor),
        zero_contexts_(kSerialTables.contexts.zero_contexts + get_orientation_bits(block.orientation)) {}

  // Advances to the next cell that the pass must visit, and returns whether there is one.
  template <Pass kPass>
  HWY_INLINE bool find_next_cell() {
    const CellMasks& cells = block_.cells;
    const uint64_t coded = cells.load_coded_cells<uint64_t>(cursor_.index) >> (cursor_.index % 8);
    const uint64_t required = cells.load_required_cells<uint64_t>(cursor_.index) >> (cursor_.index % 8);
    CellSearch search(coded, kPass == Pass::refinement ? coded : required | cursor_.affected_cells);
    if (kPass == Pass::cleanup && (coded & search.find_skipped_cells()) != 0) {
      const uint64_t state = block_.mq.contexts[MqState::kRunLength];
      search.limit_run(mq_.count_zeros(state) / 4);
      mq_.skip_zeros(state, 4 * std::popcount(coded & search.find_skipped_cells()));
    }
    cursor_.advance(std::countr_zero(search.required));
    return cursor_.index < block_.cells.cell_count;
  }

  template <Pass kPass>
  HWY_INLINE void decode_remaining_cells() {
    const CellMasks& cells = block_.cells;
    while (cursor_.index < cells.cell_count && (kIsNarrow || find_next_cell<kPass>())) {
      const uint16_t* const samples = (kPass == Pass::refinement ? cells.previous : cells.uncoded) + cursor_.index;
      if constexpr (kPass == Pass::refinement) {
        decode_magnitude_refinement(load_cells<uint64_t>(samples));
        cursor_.advance(4);
      } else {
        if (const uint64_t uncoded = load_cells<uint64_t>(samples) & kSerialSamples; uncoded != 0)
          kPass == Pass::significance ? decode_significance_propagation(uncoded) : decode_cleanup(uncoded);
        cursor_.advance(kIsNarrow ? kNarrowPitch : CellMasks::kSerialCells);
      }
    }
  }

  HWY_INLINE void save_state() const {
    mq_.save_registers(block_.mq);
    block_.cells.cursor = cursor_;
  }

 private:
  // `offset` is in steps of kContextStep, which is the size of a state.
  HWY_INLINE uint32_t decode_decision(size_t offset) {
    static_assert(kContextStep == sizeof(uint64_t));
    auto* const contexts = reinterpret_cast<std::byte*>(block_.mq.contexts.data());
    return mq_.decode_decision(*reinterpret_cast<uint64_t*>(contexts + offset), block_.mq);
  }

  // D.3.2. Returns 1 for a negative sample.
  HWY_INLINE uint32_t decode_sign(uint32_t significance_window, uint32_t sign_window) {
    const size_t index = ((significance_window & window::kOrthogonal) >> 1) + (sign_window & window::kOrthogonal);
    const size_t entry = kSerialTables.contexts.sign_contexts[index];
    const uint32_t xor_bit = (entry / kSignXorBit) & ~uint32_t{block_.is_raw};
    return (decode_decision(kFirstSignContext + (entry % kSignXorBit)) ^ xor_bit) & 1;
  }

  // Stores the current cells, in which only `candidates` can have become significant.
  HWY_INLINE void complete_cells(const Cells& significance, const Cells& signs, uint64_t candidates) {
    CellMasks& cells = block_.cells;
    Cells::store_cells(significance.get_samples(), cells.significant + cursor_.index);
    Cells::store_cells(signs.get_samples(), cells.negative + cursor_.index);
    if constexpr (kIsNarrow) return;
    const uint64_t new_samples = significance.get_samples() & candidates;
    const uint64_t cells_below = (new_samples & kBottomSamples) != 0 ? (4U << CellMasks::kSerialCells) - 1 : 0;
    if (cells.is_wide()) [[unlikely]]
      cells.require_cells_below(cursor_.index, static_cast<uint32_t>(cells_below));
    const uint64_t next_cell = (new_samples >> (SerialTables::kSampleCount - 4)) != 0 ? 1 : 0;
    cursor_.affected_cells |= (cells_below << cells.below_shift) | (next_cell << CellMasks::kSerialCells);
  }

  // D.3.1.
  HWY_INLINE void decode_significance_propagation(uint64_t eligible) {
    CellMasks& cells = block_.cells;
    Cells significance(cells.significant + cursor_.index, cells);
    Cells signs(cells.negative + cursor_.index, cells);
    uint64_t remaining = eligible & significance.find_neighbors();
    uint64_t coded = remaining;
    while (remaining != 0) {
      const size_t position = std::countr_zero(remaining);
      remaining &= remaining - 1;
      const uint32_t window = significance.extract_window(position);
      if ((decode_decision(zero_contexts_[window]) & 1) == 0) continue;
      // The window bits after the center are the neighbors that follow in scan order.
      remaining |= (uint64_t{kSerialTables.inner_bits[position] / window::kCenter} << position) & eligible;
      coded |= remaining;
      significance.set_sample(position, 1);
      signs.set_sample(position, decode_sign(window, signs.extract_window(position)));
    }
    Cells::store_cells(eligible ^ coded, cells.uncoded + cursor_.index);
    complete_cells(significance, signs, eligible);
  }

  // D.3.3. It takes four cells.
  HWY_INLINE void decode_magnitude_refinement(uint64_t remaining) {
    const CellMasks& cells = block_.cells;
    uint16_t* const output = cells.get_refinement_mask() + cursor_.index;
    const auto refined = load_cells<uint64_t>(cells.refined + cursor_.index);
    uint64_t has_context = refined & remaining;
    if constexpr (!kIsNarrow) {
      has_context = load_cells<uint64_t>(output);
    } else if (has_context != remaining) {
      has_context |= remaining & Cells(cells.significant + cursor_.index, cells).find_neighbors();
    }
    // The last cells can belong to the next mask of the output, which must not change.
    uint64_t ones = has_context & ~remaining;
    uint64_t* const contexts = &block_.mq.contexts[MqState::kFirstRefinement];
    while (remaining != 0) {
      const size_t position = std::countr_zero(remaining);
      remaining &= remaining - 1;
      uint64_t& context = contexts[((refined >> position) & 1) + ((has_context >> position) & 1)];
      ones |= uint64_t{mq_.decode_decision(context, block_.mq) & 1} << position;
    }
    std::memcpy(output, &ones, sizeof ones);
  }

  // D.3.4.
  HWY_INLINE void decode_cleanup(uint64_t uncoded) {
    CellMasks& cells = block_.cells;
    Cells significance(cells.significant + cursor_.index, cells);
    Cells signs(cells.negative + cursor_.index, cells);
    // `runs` marks the top samples of the columns that use run-length coding. Each stands for its whole column.
    uint64_t runs = uncoded & ~significance.find_neighbors();
    runs &= runs >> 1;
    runs &= (runs >> 2) & kTopSamples;
    uint64_t remaining = uncoded & ~(runs * 0xE);
    while (remaining != 0) {
      size_t position = std::countr_zero(remaining);
      remaining &= remaining - 1;
      const uint32_t is_run = (runs >> position) & 1;
      const uint32_t window = significance.extract_window(position) | (is_run * window::kCenter);
      if ((decode_decision(zero_contexts_[window]) & 1) == 0) continue;
      // All samples of a run have the same empty windows.
      const uint32_t sign_window = signs.extract_window(position);
      if (is_run != 0) position += mq_.decode_uniform_pair(block_.mq);
      // The next column now has a significant neighbor and cannot be a run. Its top is one of the next four samples.
      const uint64_t later = ~uint64_t{1} << position;
      runs &= later << 4;
      remaining = uncoded & later & ~(runs * 0xE);
      significance.set_sample(position, 1);
      signs.set_sample(position, decode_sign(window, sign_window));
    }
    complete_cells(significance, signs, uncoded);
  }

  BlockState& block_;
  SerialMqDecoder mq_;
  CellCursor cursor_;
  const uint8_t* zero_contexts_;
};

// Decodes the current pass of `block` from its cursor on, and ends it.
template <Pass kPass, bool kIsNarrow>
HWY_INLINE void decode_rest_of_pass(BlockState& block) {
  SerialPassDecoder<kIsNarrow> decoder(block);
  decoder.template decode_remaining_cells<kPass>();
  decoder.save_state();
  block.end_pass<kPass>();
}

template <Pass kPass>
HWY_NOINLINE void complete_pass_serially(BlockState& block) {
  decode_rest_of_pass<kPass, false>(block);
}

template <Pass kPass>
HWY_INLINE void decode_pass_serially(BlockState& block, bool is_tiny) {
  if (block.is_finished()) return;
  block.begin_pass();
  if (is_tiny) {
    decode_rest_of_pass<kPass, true>(block);
  } else {
    block.cells.find_pass_cells<kPass>();
    complete_pass_serially<kPass>(block);
  }
}

HWY_NOINLINE inline void decode_block_serially(BlockState& block) {
  // In a code-block of at most 12x16 samples, the search for cells would take longer than it saves.
  const bool is_tiny = block.cells.pitch == kNarrowPitch && block.cells.cell_count < 4 * kNarrowPitch;
  while (!block.is_finished()) {
    decode_pass_serially<Pass::cleanup>(block, is_tiny);
    decode_pass_serially<Pass::significance>(block, is_tiny);
    decode_pass_serially<Pass::refinement>(block, is_tiny);
  }
}

}  // namespace
}  // namespace subband::HWY_NAMESPACE
SUBBAND_END_TARGET

#endif
