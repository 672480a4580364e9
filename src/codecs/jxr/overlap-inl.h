// Applies the overlap post-filters (POT) at both levels (T.832 9.9.3 and 9.9.6). Each filter is centered on one corner
// of the block grid. No two filters share a sample, so they may run in any order.
#if defined(SUBBAND_JXR_OVERLAP_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SUBBAND_JXR_OVERLAP_INL_H
#undef SUBBAND_JXR_OVERLAP_INL_H
#else
#define SUBBAND_JXR_OVERLAP_INL_H
#endif

#include <cstdint>

#include "base/geometry.h"
#include "base/portable.h"
#include "codecs/jxr/job_view.h"
#include "codecs/jxr/lane_operations-inl.h"
#include "codecs/jxr/lifting-inl.h"
#include "simd/target-inl.h"

SUBBAND_BEGIN_TARGET
namespace subband::SUBBAND_TARGET_NAMESPACE {
namespace {

using namespace jxr;

// The grid line before block `index`, along one axis.
struct BlockBoundary {
  // A macroblock has 2^`shift` blocks along this axis.
  SUBBAND_INLINE BlockBoundary(uint32_t index, uint32_t shift, const uint8_t* edges, Range macroblocks)
      : index(index),
        block_count(macroblocks.size() << shift),
        is_edge((index & ((1U << shift) - 1)) == 0 && edges[index >> shift] != 0) {}

  // Returns whether a block exists before (`side` 0) or after (`side` 1) the line.
  [[nodiscard]] SUBBAND_INLINE bool has_side(uint32_t side) const {
    return side == 0 ? index > 0 : index < block_count;
  }

  uint32_t index;
  uint32_t block_count;
  bool is_edge;
};

// Returns the address of sample (`column`, `row`) in the 4x4 area centered on corner (`x`, `y`). `get_sample(x, y, i)`
// returns the address of sample i of a block.
template <class GetSample>
SUBBAND_INLINE int32_t* get_corner_sample(const GetSample& get_sample, uint32_t x, uint32_t y, uint32_t column,
                                          uint32_t row) {
  return get_sample(x - 1 + (column / 2), y - 1 + (row / 2), (4 * (row ^ 2)) + (column ^ 2));
}

// At an edge of the image or of a hard tile, the four-sample filter runs along the edge. Where two edges meet, it is
// applied to the 2x2 samples in each quadrant.
template <class GetSample>
SUBBAND_INLINE void filter_edge(const GetSample& get_sample, BlockBoundary x, BlockBoundary y, bool is_hd_photo) {
  const auto get_element = [&](uint32_t column, uint32_t row) -> int32_t& {
    return *get_corner_sample(get_sample, x.index, y.index, column, row);
  };
  for (uint32_t i = 0; i < 4; ++i) {
    if (!y.is_edge) {
      if (x.has_side(i / 2))
        post_filter_4(get_element(i, 0), get_element(i, 1), get_element(i, 2), get_element(i, 3), is_hd_photo);
    } else if (!x.is_edge) {
      if (y.has_side(i / 2))
        post_filter_4(get_element(0, i), get_element(1, i), get_element(2, i), get_element(3, i), is_hd_photo);
    } else if (!is_hd_photo && x.has_side(i % 2) && y.has_side(i / 2)) {
      const uint32_t column = 2 * (i % 2);
      const uint32_t row = 2 * (i / 2);
      post_filter_4(get_element(column, row), get_element(column + 1, row), get_element(column, row + 1),
                    get_element(column + 1, row + 1), false);
    }
  }
}

// Filters consecutive corners from (`x`, `y`), one in each lane, and stores the first `count`. None of those may be on
// an edge.
template <class Int, class GetSample, class PostProcess>
SUBBAND_INLINE void filter_interior(const GetSample& get_sample, uint32_t x, uint32_t y, uint32_t count,
                                    bool is_hd_photo, const PostProcess& post_process) {
  Int block[16];
  SUBBAND_UNROLL
  for (uint32_t i = 0; i < 16; ++i) block[i] = load<Int>(get_corner_sample(get_sample, x, y, i % 4, i / 4));
  post_filter_4x4(block, is_hd_photo);
  post_process(block);
  if (count < kLaneCount<Int> && !Scalar<Int>) {
    SUBBAND_UNROLL
    for (uint32_t i = 0; i < 16; ++i) {
      block[i] = select(make_lane_indices<Int>() < as_signed(count), block[i],
                        load<Int>(get_corner_sample(get_sample, x, y, i % 4, i / 4)));
    }
  }
  SUBBAND_UNROLL
  for (uint32_t i = 0; i < 16; ++i) store(block[i], get_corner_sample(get_sample, x, y, i % 4, i / 4));
}

// First-level filtering of subsampled chroma, whose blocks are 2x2 (T.832 Tables 154 and 155).
SUBBAND_INLINE void filter_subsampled_corner(const JobView& job, const ComponentView& component, BlockBoundary x,
                                             BlockBoundary y) {
  const bool is_hd_photo = job.coding.uses_hd_photo_filters;
  const auto get_element = [&](int32_t column, uint32_t row) -> int32_t& {
    return *component.get_lowpass((2 * x.index) - 1 + column, (2 * y.index) - 1 + row);
  };
  if (!x.is_edge && !y.is_edge)
    return post_filter_2x2(get_element(0, 0), get_element(1, 0), get_element(0, 1), get_element(1, 1), is_hd_photo);
  for (int32_t side = 0; side < 2; ++side) {
    if (!y.is_edge && x.has_side(side)) post_filter_2(get_element(side, 0), get_element(side, 1), is_hd_photo);
    if (x.is_edge || !y.has_side(side)) continue;
    // The sample where two edges meet is not filtered. It receives the same change as its horizontal neighbor.
    const int32_t left = get_element(0, side);
    const int32_t right = get_element(1, side);
    post_filter_2(get_element(0, side), get_element(1, side), is_hd_photo);
    if (!is_hd_photo && job.edges_x[x.index - 1] != 0) get_element(-1, side) += get_element(0, side) - left;
    if (!is_hd_photo && job.edges_x[x.index + 1] != 0) get_element(2, side) += get_element(1, side) - right;
  }
}

SUBBAND_INLINE void filter_first_level_corner(const JobView& job, const ComponentView& component, uint32_t column,
                                              uint32_t row) {
  const BlockBoundary x(column, 0, job.edges_x, job.macroblocks.x);
  const BlockBoundary y(row, component.get_first_level_row_shift(), job.edges_y, job.macroblocks.y);
  if (component.log2_subsampling_x != 0) return filter_subsampled_corner(job, component, x, y);
  const auto get_sample = [&](uint32_t block_x, uint32_t block_y, uint32_t i) {
    return component.get_lowpass((4 * block_x) + (i % 4), (4 * block_y) + (i / 4));
  };
  if (x.is_edge || y.is_edge) return filter_edge(get_sample, x, y, job.coding.uses_hd_photo_filters);
  filter_interior<int32_t>(get_sample, column, row, 1, job.coding.uses_hd_photo_filters, [](int32_t (&)[16]) {});
}

// Second-level filtering of one row of corners.
struct CornerRow {
  SUBBAND_INLINE CornerRow(const JobView& job, const ComponentView& component, uint32_t row)
      : job(job), component(component), y(row, 2 - component.log2_subsampling_y, job.edges_y, job.macroblocks.y) {}

  [[nodiscard]] SUBBAND_INLINE BlockBoundary get_column_boundary(uint32_t column) const {
    return {column, 2U - component.log2_subsampling_x, job.edges_x, job.macroblocks.x};
  }

  SUBBAND_INLINE int32_t* operator()(uint32_t block_x, uint32_t block_y, uint32_t i) const {
    return component.get_sample(block_x, block_y, i);
  }

  SUBBAND_INLINE void filter_on_edge(uint32_t column) const {
    filter_edge(*this, get_column_boundary(column), y, job.coding.uses_hd_photo_filters);
  }

  template <class Int>
  SUBBAND_INLINE void filter_corners(uint32_t column, uint32_t count) const {
    const bool is_hd_photo = job.coding.uses_hd_photo_filters;
    filter_interior<Int>(*this, column, y.index, count, is_hd_photo, [&](Int(&block)[16]) SUBBAND_LAMBDA {
      if (!is_hd_photo) return;
      // HD Photo uses the leakage limit of the most recently decoded macroblock, which is ahead of the corner.
      const uint32_t lookahead = 2 - component.log2_subsampling_x;
      const uint32_t row =
          min((y.index + lookahead) >> (2 - component.log2_subsampling_y), job.macroblocks.y.size() - 1);
      const Int columns = (make_lane_indices<Int>() + as_signed(column + lookahead)) >> lookahead;
      compensate_dc_leakage(
          block, lookup(component.get_leakage_limits(row), min(columns, as_signed(job.macroblocks.x.size() - 1))));
    });
  }

  const JobView& job;
  // This is a copy, so the compiler knows that stores to the planes do not modify it.
  ComponentView component;
  BlockBoundary y;
};

}  // namespace
}  // namespace subband::SUBBAND_TARGET_NAMESPACE
SUBBAND_END_TARGET

#endif
