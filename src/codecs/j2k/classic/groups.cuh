// The state of a CUDA thread's code-block, and access to the neighbors of a group's samples for context formation
// (T.800 D.3).
#pragma once

#include <cstddef>
#include <cstdint>

#include "codecs/j2k/classic/layout.h"
#include "codecs/j2k/plan/block_views.h"
#include "simd/bits.h"
#include "simd/cuda.cuh"
#include "simd/instructions.cuh"

namespace subband::cuda {
namespace {

using namespace classic;

// The group states of a thread's code-block, at the start of its scratch memory. All lanes of the warp must call each
// function. Groups outside the grid read as zero and are not written.
//
// If each thread used only its own memory, every access would touch 32 cache lines. A full warp whose code-blocks have
// equal capacity therefore transposes that memory: thread t keeps group g in the memory of thread g mod 32, at index t
// of each run of 32 entries.
class GroupGrid {
 public:
  __device__ __forceinline__ GroupGrid(const DeviceBlocks& block_list, const DeviceBlock& block)
      : pitch(get_group_pitch(block.job)),
        group_count(pitch * get_stripe_count(block.job)),
        memory_(block_list.scratch),
        scratch_offset_(block.scratch_offset) {
    const uint32_t capacity = get_group_state_bytes(group_count) / sizeof(GroupState);
    const bool has_equal_capacity =
        __ballot_sync(kFullWarpMask, capacity == __shfl_sync(kFullWarpMask, capacity, 0)) == kFullWarpMask;
    swap_mask_ = has_equal_capacity ? min(capacity, kWarpSize) - 1 : 0;
  }

  [[nodiscard]] __device__ __forceinline__ GroupState load_group(uint32_t index) const {
    const GroupState* const address = get_address(index);
    return index < group_count ? *address : GroupState{};
  }

  __device__ __forceinline__ void store_group(uint32_t index, const GroupState& group) const {
    GroupState* const address = get_address(index);
    if (index < group_count) *address = group;
  }

  uint32_t pitch;
  uint32_t group_count;

 private:
  [[nodiscard]] __device__ __forceinline__ GroupState* get_address(uint32_t index) const {
    // A shuffle takes its lane index mod 32.
    const uint32_t owner = select_bits(swap_mask_, index, threadIdx.x);
    const uint32_t scratch_offset = __shfl_sync(kFullWarpMask, scratch_offset_, owner);
    return reinterpret_cast<GroupState*>(memory_ + (scratch_offset * kScratchUnit)) +
           select_bits(swap_mask_, threadIdx.x, index);
  }

  std::byte* memory_;
  uint32_t scratch_offset_;
  // The bits that are exchanged between the lane index and the group index.
  uint32_t swap_mask_;
};

// The bits of a window (context_tables.h) that depend on the bit order.
constexpr uint32_t kWindowAbove = 0x444;
constexpr uint32_t kWindowBelow = 0x111;
constexpr uint32_t kWindowLaterInScan = 0x017;

// The parts of one mask (significance or sign) that surround a group.
struct NeighborMasks {
  // The masks of the groups to the left and right.
  uint32_t left;
  uint32_t right;
  // The rows adjacent to the stripe, for the left, current and right group. The row above the stripe is in the
  // kBottomRow bits, and the row below it is in the kTopRow bits.
  uint32_t outer_left;
  uint32_t outer;
  uint32_t outer_right;
};

// Returns the samples of which at least one of the eight neighbors is set in `mask` or `neighbors`.
__device__ __forceinline__ uint32_t dilate_mask(uint32_t mask, const NeighborMasks& neighbors) {
  const uint32_t horizontal = funnel_shift_left<28>(neighbors.left, mask) | funnel_shift_left<4>(mask, neighbors.right);
  const uint32_t inner = mask | horizontal;
  const uint32_t outer = neighbors.outer | funnel_shift_left<28>(neighbors.outer_left, neighbors.outer) |
                         funnel_shift_left<4>(neighbors.outer, neighbors.outer_right);
  return horizontal | merge_bits<kTopRow>(outer << 3, inner >> 1) | merge_bits<kBottomRow>(outer >> 3, inner << 1);
}

// One mask of a group, from which it extracts a sample's 3x3 window. In scan order the neighbors are at
// fixed bit distances, except that the positions above the top row and below the bottom row belong to other samples. A
// second bit string, shifted by the same amount, has the adjacent stripes' rows at exactly those positions.
class WindowedMask {
 public:
  // Both bit strings have 64 bits, and the mask starts at this bit of its own.
  static constexpr int kMaskShift = 6;
  // Byte (scan index mod 4) has the window bits that lie outside the stripe.
  static constexpr uint32_t kOutsideBytes = (kWindowAbove & 0xFF) | (kWindowBelow << 24);

  __device__ __forceinline__ WindowedMask(uint32_t mask, const NeighborMasks& neighbors)
      : inner_high_(funnel_shift_left<kMaskShift>(neighbors.left, mask)),
        inner_low_(funnel_shift_left<kMaskShift>(mask, neighbors.right)),
        outer_high_(align_outer_rows(neighbors.outer_left, neighbors.outer)),
        outer_low_(align_outer_rows(neighbors.outer, neighbors.outer_right)) {}

  [[nodiscard]] __device__ __forceinline__ uint32_t get_mask() const {
    return funnel_shift_left<32 - kMaskShift>(inner_high_, inner_low_);
  }

  // `sample` is 0 or a bit that is not set yet. `mask_factor` is 1 << kMaskShift.
  __device__ __forceinline__ void set_sample(uint32_t sample, uint32_t mask_factor) {
    inner_high_ += sample >> (32 - kMaskShift);
    inner_low_ += sample * mask_factor;
  }

  [[nodiscard]] __device__ __forceinline__ uint32_t extract_window(uint32_t scan_index, uint32_t outside_mask) const {
    return select_bits(outside_mask, funnel_shift_left(outer_high_, outer_low_, scan_index),
                       funnel_shift_left(inner_high_, inner_low_, scan_index));
  }

 private:
  // The row above needs a shift of one column more than the mask, and the row below one column less.
  static __device__ __forceinline__ uint32_t align_outer_rows(uint32_t first, uint32_t second) {
    return merge_bits<kBottomRow << 2>(funnel_shift_left<kMaskShift + 4>(first, second),
                                       funnel_shift_left<kMaskShift - 4>(first, second));
  }

  uint32_t inner_high_;
  uint32_t inner_low_;
  uint32_t outer_high_;
  uint32_t outer_low_;
};

// Iterates over a code-block's groups in scan order and provides their neighbors. Each group is loaded two iterations
// before it is decoded.
class GroupCursor {
 public:
  // `row_below` is kTopRow, or 0 for vertically causal context formation (T.800 D.7).
  __device__ __forceinline__ GroupCursor(const GroupGrid& grid, uint32_t row_below)
      : grid_(grid),
        row_below_(row_below),
        current_(merge_outer_rows(load_groups(0))),
        right_(merge_outer_rows(load_groups(1))) {}

  [[nodiscard]] __device__ __forceinline__ uint32_t get_index() const { return index_; }
  [[nodiscard]] __device__ __forceinline__ GroupState& get_group() { return current_.group; }

  [[nodiscard]] __device__ __forceinline__ NeighborMasks get_significance_masks() const {
    return {left_.group.significant, right_.group.significant & get_has_right_mask(), left_.outer_significant,
            current_.outer_significant, right_.outer_significant & get_has_right_mask()};
  }

  // Sign contexts do not use diagonal neighbors (Table D.2), so those masks are 0.
  [[nodiscard]] __device__ __forceinline__ NeighborMasks get_sign_masks() const {
    return {left_.group.negative, right_.group.negative & get_has_right_mask(), 0, current_.outer_negative, 0};
  }

  // Must be called at the start of each iteration. `advance` is the first user of these loads, so decoding hides their
  // latency.
  __device__ __forceinline__ void prefetch() { prefetched_ = load_groups(index_ + 2); }

  __device__ __forceinline__ void advance() {
    grid_.store_group(index_, current_.group);
    left_.group.significant = current_.group.significant & get_has_right_mask();
    left_.group.negative = current_.group.negative & get_has_right_mask();
    left_.outer_significant = current_.outer_significant & get_has_right_mask();
    current_ = right_;
    right_ = merge_outer_rows(prefetched_);
    column_ = (column_ + 1) & get_has_right_mask();
    ++index_;
  }

 private:
  struct LoadedGroups {
    GroupState above;
    GroupState group;
    GroupState below;
  };

  struct GroupWithOuterRows {
    GroupState group;
    uint32_t outer_significant;
    uint32_t outer_negative;
  };

  // Returns 0 for the last group of a stripe, and otherwise all ones.
  [[nodiscard]] __device__ __forceinline__ uint32_t get_has_right_mask() const {
    return as_unsigned(as_signed(column_ + 1 - grid_.pitch) >> 31);
  }

  [[nodiscard]] __device__ __forceinline__ LoadedGroups load_groups(uint32_t index) const {
    return {grid_.load_group(index - grid_.pitch), grid_.load_group(index), grid_.load_group(index + grid_.pitch)};
  }

  [[nodiscard]] __device__ __forceinline__ GroupWithOuterRows merge_outer_rows(const LoadedGroups& loaded) const {
    return {loaded.group, merge_bits<kBottomRow>(loaded.above.significant, loaded.below.significant & row_below_),
            merge_bits<kBottomRow>(loaded.above.negative, loaded.below.negative & row_below_)};
  }

  const GroupGrid& grid_;
  uint32_t row_below_;
  uint32_t index_ = 0;
  uint32_t column_ = 0;
  GroupWithOuterRows left_{};
  GroupWithOuterRows current_;
  GroupWithOuterRows right_;
  LoadedGroups prefetched_;
};

}  // namespace
}  // namespace subband::cuda
