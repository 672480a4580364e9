// The masks of one code-block on the CPU, and the search for the next cell that a coding pass (T.800 D.3) must visit.
//
// A cell is 4 columns of a stripe. A mask has 16 bits for each cell, in scan order from the least significant bit:
//
//   0  4   8  12
//   1  5   9  13
//   2  6  10  14
//   3  7  11  15
//
// Cells are in raster order, with at least one empty cell between stripes. A stripe is therefore one bit string, and
// an unaligned load reads a cell together with its neighbors.
#if defined(SUBBAND_J2K_CLASSIC_CELL_MASKS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SUBBAND_J2K_CLASSIC_CELL_MASKS_INL_H
#undef SUBBAND_J2K_CLASSIC_CELL_MASKS_INL_H
#else
#define SUBBAND_J2K_CLASSIC_CELL_MASKS_INL_H
#endif

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "base/geometry.h"
#include "base/portable.h"
#include "simd/halfwords-inl.h"
// This follows halfwords-inl.h, which selects Highway lanes.
#include "codecs/j2k/classic/layout.h"

SUBBAND_BEGIN_TARGET
namespace subband::HWY_NAMESPACE {
namespace {

using namespace classic;

inline constexpr uint64_t kTopSamples = 0x1111111111111111;
inline constexpr uint64_t kBottomSamples = 0x8888888888888888;

// Loads a bit string that starts `byte_offset` bytes after `cell`.
template <class Word>
HWY_INLINE Word load_cells(const uint16_t* cell, ptrdiff_t byte_offset = 0) {
  return load<Word>(reinterpret_cast<const LaneType<Word>*>(reinterpret_cast<const std::byte*>(cell) + byte_offset));
}

// Returns the samples whose upper or lower neighbor is set in `mask`, or in the stripes `above` and `below` it.
template <class Word>
HWY_INLINE Word find_vertical_neighbors(Word mask, Word above, Word below) {
  return ((mask << 1) & ~kTopSamples) | ((mask >> 1) & ~kBottomSamples) | ((above >> 3) & kTopSamples) | (below << 3);
}

// The progress of a pass. All cells before `index` are complete.
struct CellCursor {
  HWY_INLINE void advance(size_t cell_count) {
    index += cell_count;
    affected_cells >>= cell_count;
  }

  size_t index;
  // One bit per cell from `index` on, which is set if a neighbor of the cell became significant in this pass.
  uint64_t affected_cells;
};

// The search for the next cell, with one bit per cell from a cursor on. A cell is `coded` if it has a sample that the
// pass may code. In the cleanup pass, a cell that is coded but not `required` consists of run-length columns.
template <class Word>
struct CellSearch {
  // The bitmaps are loaded from whole bytes, so only this many cells after the first are known. The search stops there,
  // because visiting any cell is harmless.
  static constexpr uint32_t kMaxDistance = (8 * sizeof(LaneType<Word>)) - 8;

  HWY_INLINE CellSearch(Word coded_cells, Word required_cells)
      : coded(coded_cells), required((coded & required_cells) | (LaneType<Word>{1} << kMaxDistance)) {}

  // Requires all coded cells from `distance` on.
  HWY_INLINE void limit_run(Word distance) { required |= coded & (~Word(0) << min(distance, Word(kMaxDistance))); }

  // Returns a mask of the cells before the first required one.
  [[nodiscard]] HWY_INLINE Word find_skipped_cells() const { return ~required & (required - 1); }

  Word coded;
  Word required;
};

class CellMasks {
 public:
  // The serial decoder takes this many cells at a time. The pitch is greater, so none of them is below another.
  static constexpr uint32_t kSerialCells = 3;

  // Returns the number of cells that `initialize` needs at `memory`.
  static HWY_INLINE size_t get_memory_size(const BlockJob& job) {
    const size_t stride = get_mask_stride(job);
    return (3 * get_border_size(get_pitch(job))) + (2 * kMarginCells) + (stride * (5 + get_mask_count(job)));
  }

  // `memory` must be aligned for a vector.
  HWY_INLINE void initialize(const BlockJob& job, uint16_t* memory) {
    const size_t last_column = (job.width - 1U) / 4;
    pitch = get_pitch(job);
    const size_t last_stripe = pitch * (get_stripe_count(job) - 1);
    cell_count = last_stripe + last_column + 1;
    row_below = (job.style & block_style::kVerticallyCausal) != 0 ? 0 : kTopSamples;
    below_shift = min(static_cast<uint32_t>(pitch), kMaxTrackedPitch) - 1;
    mask_stride = get_mask_stride(job);
    const size_t border_size = get_border_size(pitch);
    significant = memory + border_size;
    negative = significant + mask_stride + border_size;
    previous = negative + mask_stride + border_size;
    uncoded = previous + mask_stride + kMarginCells;
    refined = uncoded + mask_stride + kMarginCells;
    plane_ = refined + (mask_stride * (1 + get_mask_count(job)));
    std::ranges::fill(coded_cells_, 0);
    fill_cells(memory, uncoded - memory, 0);
    fill_cells(uncoded, last_stripe, ~uint64_t{0});
    fill_cells(uncoded + last_stripe, last_column + 1, kTopSamples * (0xF >> ((0U - job.height) % 4)));
    fill_cells(uncoded + cell_count, mask_stride + kWordCells - cell_count, 0);
    for (size_t cell = last_column; cell < cell_count; cell += pitch) {
      uncoded[cell] >>= 4 * ((0U - job.width) % 4);
      for (size_t gap = 1; gap < pitch - last_column; ++gap) uncoded[cell + gap] = 0;
    }
    for (size_t cell = 0; cell < mask_stride; cell += kStepCells)
      store_step(~load_cells<Step>(uncoded + cell), refined + cell);
  }

  // Finds the cells that the pass must visit, as far as earlier passes determine them. Returns their number, which
  // includes the cells of run-length columns.
  template <Pass kPass>
  HWY_NOINLINE uint32_t find_pass_cells() {
    uint32_t visit_count = 0;
    const size_t stride = mask_stride;
    const ptrdiff_t stripe_pitch = pitch;
    const Step below_mask = row_below;
    const uint16_t* const significance = significant;
    const uint16_t* const candidates = kPass == Pass::refinement ? previous : uncoded;
    const uint16_t* const refined_samples = refined;
    uint16_t* const has_context = get_refinement_mask();
    for (size_t first = 0; first < stride; first += 64) {
      uint64_t coded = 0;
      uint64_t required = 0;
      for (size_t cell = first; cell < min(first + 64, stride); cell += kStepCells) {
        const Step samples = load_cells<Step>(candidates + cell);
        const Step has_neighbor = find_neighbors(significance + cell, stripe_pitch, below_mask);
        coded |= find_nonzero_cells(samples) << (cell - first);
        if constexpr (kPass == Pass::refinement) {
          store_step(samples & (has_neighbor | load_cells<Step>(refined_samples + cell)), has_context + cell);
        } else {
          required |= find_nonzero_cells(kPass == Pass::cleanup ? ~samples | has_neighbor : samples & has_neighbor)
                      << (cell - first);
        }
      }
      coded_cells_[first / 64] = coded;
      required_cells_[first / 64] = required;
      visit_count += std::popcount(kPass == Pass::significance ? required : coded);
    }
    return visit_count;
  }

  // Both return the bits of CellSearch at the start of the pass, from `index` rounded down to a multiple of 8.
  template <class Word>
  [[nodiscard]] HWY_INLINE Word load_coded_cells(size_t index) const {
    return load_cells<Word>(reinterpret_cast<const uint16_t*>(coded_cells_), static_cast<ptrdiff_t>(index / 8));
  }
  template <class Word>
  [[nodiscard]] HWY_INLINE Word load_required_cells(size_t index) const {
    return load_cells<Word>(reinterpret_cast<const uint16_t*>(required_cells_), static_cast<ptrdiff_t>(index / 8));
  }

  // Returns whether the next stripe is beyond the 32 bits of `CellCursor::affected_cells` that a lane has.
  [[nodiscard]] HWY_INLINE bool is_wide() const { return pitch > kMaxTrackedPitch; }

  // A wide code-block records affected cells in the bitmap instead. The first of at most 8 `cells` is the lower left
  // neighbor of the cell at `index`.
  HWY_INLINE void require_cells_below(size_t index, uint32_t cells) {
    const size_t first = index + pitch - 1;
    const auto bits = static_cast<uint16_t>(load_required_cells<uint16_t>(first) | (cells << (first % 8)));
    std::memcpy(reinterpret_cast<std::byte*>(required_cells_) + (first / 8), &bits, sizeof bits);
  }

  // Completes the output mask of the current bit-plane, and prepares the next one.
  HWY_NOINLINE void end_plane(bool has_refinement_pass) {
    const size_t stride = mask_stride;
    uint16_t* const output = plane_ -= stride;
    // Copies of the pointers stay in registers, because the stores below cannot alias them.
    const auto [current_mask, previous_mask, refined_mask, uncoded_mask] =
        std::array{significant, previous, refined, uncoded};
    if (!has_refinement_pass) fill_cells(output, stride, 0);
    for (size_t cell = 0; cell < stride; cell += kStepCells) {
      const Step current = load_cells<Step>(current_mask + cell);
      const Step earlier = load_cells<Step>(previous_mask + cell);
      const Step excluded = load_cells<Step>(refined_mask + cell) | earlier;
      store_step(load_cells<Step>(output + cell) | (current ^ earlier), output + cell);
      store_step(excluded, refined_mask + cell);
      store_step(current, previous_mask + cell);
      store_step(~(current | excluded), uncoded_mask + cell);
    }
  }

  // After the last bit-plane, returns the masks that `get_mask_count` describes. They are `mask_stride` cells apart,
  // and end where the memory does.
  HWY_INLINE const uint16_t* complete_output() {
    plane_ -= mask_stride;
    std::copy_n(negative, mask_stride, plane_);
    return plane_;
  }

  // The magnitude refinement pass reads which of its samples have a significant neighbor or are `refined` from this
  // mask, and overwrites it with its decisions.
  [[nodiscard]] HWY_INLINE uint16_t* get_refinement_mask() const { return plane_ - mask_stride; }

 private:
  // The loops over all cells process one Step at a time.
  using Step = Lanes<uint64_t>;
  static constexpr size_t kWordCells = 4;
  static constexpr size_t kStepCells = sizeof(Step) / sizeof(uint16_t);
  // Stores and loads can exceed a mask by a Step and a word. The margin also keeps the next mask aligned.
  static constexpr size_t kMarginCells = 2 * kStepCells;
  // A 4x1024 code-block has the most cells.
  static constexpr size_t kMaxCells = 1024;
  static constexpr uint32_t kMaxTrackedPitch = 30;

  static HWY_INLINE uint32_t get_pitch(const BlockJob& job) { return max((job.width + 3U) / 4, kSerialCells) + 1; }
  static HWY_INLINE size_t get_mask_stride(const BlockJob& job) {
    return round_up((size_t{get_pitch(job)} * get_stripe_count(job)) - 1, kStepCells);
  }
  static HWY_INLINE size_t get_border_size(size_t pitch) { return round_up(pitch + kWordCells, kStepCells); }

  static HWY_INLINE void store_step(Step masks, uint16_t* cell) { store(masks, reinterpret_cast<uint64_t*>(cell)); }

  // This may write up to one Step more than `count` cells.
  static HWY_INLINE void fill_cells(uint16_t* first, size_t count, uint64_t masks) {
    const Step step = masks;
    for (size_t cell = 0; cell < count; cell += kStepCells) std::memcpy(first + cell, &step, sizeof step);
  }

  // Two overlapping bit strings, two columns before and after the cells, contain all their neighbors.
  static HWY_INLINE Step find_neighbors(const uint16_t* significant, ptrdiff_t pitch, Step row_below) {
    const auto find_vertical = [&](ptrdiff_t byte_offset) __attribute__((always_inline)) {
      return find_vertical_neighbors(load_cells<Step>(significant, byte_offset),
                                     load_cells<Step>(significant - pitch, byte_offset),
                                     load_cells<Step>(significant + pitch, byte_offset) & row_below);
    };
    const Step earlier = find_vertical(-1);
    const Step later = find_vertical(1);
    const Step earlier_columns = earlier | load_cells<Step>(significant, -1);
    const Step later_columns = later | load_cells<Step>(significant, 1);
    return ((earlier_columns | (earlier >> 4) | (earlier_columns >> 8)) >> 4) |
           ((later_columns | (later << 4) | (later_columns << 8)) << 4);
  }

  static HWY_INLINE uint64_t find_nonzero_cells(Step masks) {
#if SUBBAND_VECTORS
    return get_mask_bits(simd::bit_cast<uint16_t>(masks) == 0) ^ ((uint64_t{1} << kStepCells) - 1);
#else
    constexpr uint64_t kLowBits = 0x7FFF7FFF7FFF7FFF;
    return (((((masks & kLowBits) + kLowBits) | masks) & ~kLowBits) * 0x200040008001) >> 60;
#endif
  }

 public:
  CellCursor cursor;
  size_t cell_count;
  ptrdiff_t pitch;
  // The samples of the next stripe that are neighbors: its top row, or none with vertically causal contexts (D.7).
  uint64_t row_below;
  // The distance from a cell to its lower left neighbor, as a shift count for `CellCursor::affected_cells`. In a wide
  // code-block it is too small, which only adds visits.
  uint32_t below_shift;
  size_t mask_stride;

  // These have an empty stripe above and below.
  uint16_t* significant;
  uint16_t* negative;
  // The insignificant samples of the code-block that no pass has coded in this bit-plane.
  uint16_t* uncoded;
  // The samples that were significant before this bit-plane.
  uint16_t* previous;
  // The samples that were significant before the previous bit-plane, and those outside the code-block.
  uint16_t* refined;

 private:
  // The last completed mask of the output.
  uint16_t* plane_;
  uint64_t coded_cells_[(kMaxCells / 64) + 2];
  uint64_t required_cells_[(kMaxCells / 64) + 2];
};

}  // namespace
}  // namespace subband::HWY_NAMESPACE
SUBBAND_END_TARGET

#endif
