#pragma once

#include <cstddef>
#include <cstdint>

#include "base/arena.h"
#include "codecs/j2k/plan/block_views.h"

namespace subband::wavelet {

// Computes one level of the forward DWT for a range of row pairs. Pair m is input rows 2m - 1 and 2m; it yields row m -
// 1 of the vertically high-pass subbands and row m of the low-pass ones.
class RowAnalysis {
 public:
  // A vector of column pairs that needs symmetric extension. The kernel loads two vectors from `start`, and applies one
  // permutation for the odd samples and one for the even.
  struct EdgeVector {
    size_t start;
    uint32_t permutation[2][16];
  };

  // The kernel parameters that are the same for every row pair.
  struct ColumnLayout {
    uint32_t vector_count;
    // These vectors need no extension. `edges` describes the others, in order.
    Range interior;
    const EdgeVector* edges;
    // The position of the first pair, relative to the first sample of the row.
    int64_t first_offset;
    float scales[4];
    // True if the signal is a single sample at an odd position, horizontally [0] and vertically [1].
    bool is_single_odd[2];
    void* lifting_state;
  };

  // The kernel writes a few samples before and after each subband row. If `bands` is null, it only primes the lifting
  // state.
  using Kernel = void (*)(const ColumnLayout& columns, const std::byte* odd, const std::byte* even,
                          std::byte* const* bands);

  // `planes[i]` is the view of the plan's plane `first_plane + i`.
  RowAnalysis(const WaveletJob& job, const PlaneView* planes, uint32_t first_plane, Range pairs, ArenaScope& arena);

  [[nodiscard]] bool is_done() const { return next_pair_ >= int64_t{pairs_.end} + filter_radius_; }

  // Returns the index of the first (`row_in_pair` 0) or second (1) row that `push_row_pair` expects next.
  [[nodiscard]] uint32_t get_next_row(int row_in_pair) const;
  void push_row_pair(const std::byte* first_row, const std::byte* second_row);

 private:
  void plan_columns(uint32_t lane_count, ArenaScope& arena);

  const WaveletJob& job_;
  const PlaneView* bands_[4];
  Range pairs_;
  int filter_radius_;
  int64_t next_pair_;
  Kernel kernel_;
  ColumnLayout columns_{};
  // This buffer receives the output rows that lie outside their subband.
  std::byte* discard_row_;
};

}  // namespace subband::wavelet
