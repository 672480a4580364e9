// Context formation (T.800 D.3) and context states for the vector decoder, with one code-block in each 16-bit lane.
//
// A lane has the masks of one cell (cell_masks-inl.h). Its current sample is a mask with one bit, or 0 if the lane has
// finished the cell.
#if defined(SUBBAND_J2K_CLASSIC_VECTOR_CONTEXTS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SUBBAND_J2K_CLASSIC_VECTOR_CONTEXTS_INL_H
#undef SUBBAND_J2K_CLASSIC_VECTOR_CONTEXTS_INL_H
#else
#define SUBBAND_J2K_CLASSIC_VECTOR_CONTEXTS_INL_H
#endif

#include <array>
#include <cstddef>
#include <cstdint>

#include "base/portable.h"
#include "codecs/j2k/classic/tables.h"
#include "codecs/j2k/classic/vector_mq_decoder-inl.h"
#include "simd/halfwords-inl.h"

SUBBAND_BEGIN_TARGET
namespace subband::HWY_NAMESPACE {
namespace {

#if SUBBAND_VECTORS

inline constexpr uint16_t kCellTopRow = 0x1111;
inline constexpr uint16_t kCellBottomRow = 0x8888;

// Both move each sample of a cell by one row, and drop those that leave the stripe.
HWY_INLINE Halfwords shift_cell_down(Halfwords mask) { return (mask + mask) & (0xFFFF ^ kCellTopRow); }
HWY_INLINE Halfwords shift_cell_up(Halfwords mask) { return (mask >> 1) & (0xFFFF ^ kCellBottomRow); }

// Both return the samples whose neighbor in that direction is set in `mask` or in the adjacent stripe. `row_below` is
// kCellBottomRow, or 0 for vertically causal context formation (D.7).
HWY_INLINE Halfwords find_set_above(Halfwords mask, Halfwords above) {
  return shift_cell_down(mask) | ((above >> 3) & kCellTopRow);
}
HWY_INLINE Halfwords find_set_below(Halfwords mask, Halfwords below, Halfwords row_below) {
  return shift_cell_up(mask) | ((below << 3) & row_below);
}

// One mask of each lane's cell and of the cells next to it.
struct CellTriples {
  Halfwords left;
  // The cell is in the low half.
  uint32_t center_and_right[kBlockLanes];
};

// A mask of each lane's cell, and the same mask one column to its left and right.
struct CellRow {
  HWY_INLINE explicit CellRow(const CellTriples& cells) {
    const auto [cell, next] = load_pairs(cells.center_and_right);
    left = (cell << 4) | (cells.left >> 12);
    center = cell;
    right = (cell >> 4) | (next << 12);
  }

  // Each of the `words` has a lane's cell and two columns on either side.
  HWY_INLINE explicit CellRow(const uint32_t* words) {
    const auto [low, high] = load_pairs(words);
    left = (low >> 4) | (high << 12);
    center = (low >> 8) | (high << 8);
    right = (low >> 12) | (high << 4);
  }

  static HWY_INLINE std::array<Halfwords, 2> load_pairs(const uint32_t* words) {
    Halfwords low = load<Halfwords>(reinterpret_cast<const uint16_t*>(words));
    Halfwords high = load<Halfwords>(reinterpret_cast<const uint16_t*>(words) + kBlockLanes);
    deinterleave(low, high);
    return {low, high};
  }

  Halfwords left, center, right;
};

// For each direction, the samples of a cell whose neighbor is significant.
struct CellNeighbors {
  HWY_INLINE CellNeighbors(const CellRow& above, const CellRow& row, const CellRow& below, Halfwords row_below)
      : left(row.left),
        right(row.right),
        up(find_set_above(row.center, above.center)),
        down(find_set_below(row.center, below.center, row_below)),
        up_left(find_set_above(left, above.left)),
        up_right(find_set_above(right, above.right)),
        down_left(find_set_below(left, below.left, row_below)),
        down_right(find_set_below(right, below.right, row_below)) {}

  // Returns a copy that includes the samples in `significant`, for the neighbors that precede a sample in scan order.
  [[nodiscard]] HWY_INLINE CellNeighbors add_earlier(Halfwords significant) const {
    CellNeighbors neighbors = *this;
    neighbors.left |= significant << 4;
    neighbors.up |= shift_cell_down(significant);
    neighbors.up_left |= neighbors.up << 4;
    neighbors.down_left |= (significant << 3) & 0x7770;
    return neighbors;
  }

  [[nodiscard]] HWY_INLINE Halfwords merge_earlier() const { return (left | up) | (up_left | down_left); }
  [[nodiscard]] HWY_INLINE Halfwords merge_later() const { return (right | down) | (up_right | down_right); }

  Halfwords left, right, up, down, up_left, up_right, down_left, down_right;
};

// Table D.1 in the form max(base[row] - count, floor[row]), which gives 8 minus the label. In the HH subband, `row`
// depends on the diagonal neighbors and `count` is the number of the others. Elsewhere it is the opposite.
struct ZeroLabelTable {
  static constexpr int kFirstDiagonalRow = 9;
  // This offset of `count` makes its byte look up 0.
  static constexpr int kCountOffset = 0x80;

  constexpr ZeroLabelTable() {
    for (int row = 0; row < kFirstDiagonalRow + 5; ++row) {
      const auto get_label = [&](int count) {
        return row < kFirstDiagonalRow ? get_zero_coding_label(Orientation::ll, row / 3, row % 3, count)
                                       : get_zero_coding_label(Orientation::hh, count, 0, row - kFirstDiagonalRow);
      };
      base[row] = static_cast<uint8_t>(kCountOffset + 8 - get_label(0));
      floor[row] = static_cast<uint8_t>(8 - get_label(4));
    }
  }

  alignas(16) uint8_t base[16] = {};
  alignas(16) uint8_t floor[16] = {};
};

// Computes zero coding contexts for each lane's subband orientation.
class ZeroContextFormer {
 public:
  HWY_INLINE explicit ZeroContextFormer(Halfwords orientations) {
    const auto is_hl = orientations == static_cast<uint16_t>(Orientation::hl);
    const auto is_hh = orientations == static_cast<uint16_t>(Orientation::hh);
    horizontal_weight_ = select(is_hh, Halfwords(0x100), select(is_hl, Halfwords(1), 3));
    vertical_weight_ = select(is_hh, Halfwords(0x100), select(is_hl, Halfwords(3), 1));
    diagonal_weight_ = select(is_hh, Halfwords(1), 0x100);
    offset_ = select(is_hh, Halfwords(ZeroLabelTable::kFirstDiagonalRow), 0) + (ZeroLabelTable::kCountOffset << 8);
  }

  // Returns 8 minus the label of `sample`.
  [[nodiscard]] HWY_INLINE Halfwords get_context(const CellNeighbors& neighbors, Halfwords sample) const {
    static constexpr ZeroLabelTable kTable;
    // The low byte is the table's row, and the high byte is the count.
    const Halfwords sum = (add_weights(offset_, horizontal_weight_, sample, neighbors.right, neighbors.left) +
                           add_weights(0, vertical_weight_, sample, neighbors.down, neighbors.up)) +
                          add_weights(0, diagonal_weight_, sample, neighbors.up_right, neighbors.down_right,
                                      neighbors.down_left, neighbors.up_left);
    const Octets rows = simd::bit_cast<uint8_t>(sum);
    return simd::bit_cast<uint16_t>(
        max(subtract_saturated(lookup_octets(kTable.base, rows), simd::bit_cast<uint8_t>(sum >> 8)),
            lookup_octets(kTable.floor, rows)));
  }

 private:
  Halfwords horizontal_weight_;
  Halfwords vertical_weight_;
  Halfwords diagonal_weight_;
  Halfwords offset_;
};

// Computes sign coding contexts (Tables D.2 and D.3) in one cell.
class SignContextFormer {
 public:
  // `up` and `down` are the samples whose neighbor in that direction is negative.
  HWY_INLINE SignContextFormer(const CellNeighbors& neighbors, const CellRow& negative, Halfwords up, Halfwords down) {
    const Halfwords left = negative.left;
    const Halfwords right = negative.right;
    positive_ = {(neighbors.left ^ left) | (neighbors.right ^ right), (neighbors.up ^ up) | (neighbors.down ^ down)};
    negative_ = {left | right, up | down};
  }

  // Returns 3 H + V. Its absolute value is the context, and its sign is the XOR bit. `significant` and `negative` are
  // the current masks of the cell.
  [[nodiscard]] HWY_INLINE Halfwords get_signed_context(Halfwords significant, Halfwords negative,
                                                        Halfwords sample) const {
    const Halfwords positive = significant ^ negative;
    const Halfwords horizontal = test_bit(positive_.horizontal | (positive << 4), sample) -
                                 test_bit(negative_.horizontal | (negative << 4), sample);
    const Halfwords vertical = test_bit(positive_.vertical | shift_cell_down(positive), sample) -
                               test_bit(negative_.vertical | shift_cell_down(negative), sample);
    return (horizontal + horizontal) + (horizontal + vertical);
  }

 private:
  // The samples with a horizontal or vertical neighbor of one sign.
  struct Directions {
    Halfwords horizontal;
    Halfwords vertical;
  };

  Directions positive_;
  Directions negative_;
};

// The states of all contexts. In the order of `pack_octets`, an element has zero coding or magnitude refinement states
// first, and sign coding states second.
struct LaneContexts {
  // The significance propagation pass uses only the contexts before kNoNeighbors.
  static constexpr int kNoNeighbors = 8;
  static constexpr int kRunLength = 9;
  static constexpr int kCount = 10;
  static constexpr int kUnused = 15;

  // Returns the state of each of `contexts`, which must be below kLimit.
  template <int kLimit>
  [[nodiscard]] HWY_INLINE Octets get_states(Octets contexts) const {
    const Octets is_odd = simd::test_octet_bit<0>(contexts);
    const Octets is_second_pair = simd::test_octet_bit<1>(contexts);
    const auto select_of_four = [&](int first) __attribute__((always_inline)) {
      return blend(is_second_pair, blend(is_odd, states[first + 3], states[first + 2]),
                   blend(is_odd, states[first + 1], states[first]));
    };
    const Octets selected = blend(simd::test_octet_bit<2>(contexts), select_of_four(4), select_of_four(0));
    if constexpr (kLimit <= kNoNeighbors) return selected;
    return blend(simd::test_octet_bit<3>(contexts), blend(is_odd, states[kRunLength], states[kNoNeighbors]), selected);
  }

  // Contexts from kLimit to kUnused are ignored.
  template <int kLimit>
  HWY_INLINE void set_states(Octets contexts, Octets next_states) {
#if HWY_TARGET == HWY_AVX2
    // With inverted masks, the old states can be memory operands. Each doubling moves the next one to the sign bit.
    alignas(16) static constexpr uint8_t kKeepBits[16] = {0x7F, 0xBF, 0xDF, 0xEF, 0xF7, 0xFB, 0xFD, 0xFE,
                                                          0xFF, 0xFF, 0xFF, 0xFF, 0xFF, 0xFF, 0xFF, 0xFF};
    Octets keep_bits = lookup_octets(kKeepBits, contexts);
    constexpr int kFirstCompared = 8;
    SUBBAND_UNROLL
    for (int i = 0; i < kFirstCompared; ++i, keep_bits += keep_bits)
      states[i] = blend_by_sign(keep_bits, states[i], next_states);
#else
    constexpr int kFirstCompared = 0;
#endif
    SUBBAND_UNROLL
    for (int i = kFirstCompared; i < kLimit; ++i) states[i] = select(contexts == i, next_states, states[i]);
  }

  // Calls `visit(lane state, index into MqState::contexts)` for each context that the pass uses.
  template <Pass kPass, class Visit>
  HWY_INLINE void for_each_state(uint32_t lane, const Visit& visit) {
    uint8_t* const first = reinterpret_cast<uint8_t*>(states) + lane + (lane & ~7U);
    if constexpr (kPass == Pass::refinement) {
      SUBBAND_UNROLL
      for (size_t i = 0; i < 3; ++i) visit(first[i * sizeof(Octets)], MqState::kFirstRefinement + i);
    } else {
      SUBBAND_UNROLL
      for (size_t i = 0; i < (kPass == Pass::cleanup ? kCount : kNoNeighbors); ++i)
        visit(first[i * sizeof(Octets)], i == kRunLength ? MqState::kRunLength : kNoNeighbors - i);
      SUBBAND_UNROLL
      for (size_t i = 0; i < 5; ++i) visit(first[(i * sizeof(Octets)) + 8], MqState::kFirstSign + i);
    }
  }

  Octets states[kCount];
};

#endif  // SUBBAND_VECTORS

}  // namespace
}  // namespace subband::HWY_NAMESPACE
SUBBAND_END_TARGET

#endif
