// Drives the CPU kernel of the inverse DWT over a strip of columns.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "base/arena.h"
#include "codecs/j2k/plan/block_views.h"
#include "codecs/j2k/wavelet/coded_cells.h"
#include "codecs/j2k/wavelet/synthesis_cpu.h"

namespace subband::wavelet {

// Calls `visit` with each strip of `columns`. A strip spans at most kMaxStripWidth / 2 column pairs, and inner
// boundaries are a whole number of vectors of pairs apart.
template <class Visit>
void for_each_strip(Range columns, const Visit& visit) {
  constexpr uint64_t kAlignment = 64;
  if (columns.empty()) return;
  const uint64_t total_width = columns.end - (columns.begin & ~1U);
  const uint64_t width = round_up(ceil_div(total_width, ceil_div<uint64_t>(total_width, kMaxStripWidth)), kAlignment);
  for (uint64_t x = columns.begin & ~1U; x < columns.end; x += width)
    visit(Range{std::max(static_cast<uint32_t>(x), columns.begin),
                static_cast<uint32_t>(std::min<uint64_t>(x + width, columns.end))});
}

// The planes of a tile. Element i of each array but `jobs` describes the plan's plane `first_plane + i`.
struct TilePlanes {
  // If a job's output plane has no memory, the level that reads it computes its rows on demand.
  const PlaneView* views;
  const CodedCells* coded_cells;
  // The index in `jobs` of the job that writes the plane, or kNone.
  const uint32_t* writers;
  const WaveletJob* jobs;
  uint32_t first_plane;
};

// Computes one level of the inverse DWT for a strip of its output plane, from the top down in batches of row pairs. The
// working set besides the subbands is one batch and the vertical lifting state.
class StripSynthesis {
 public:
  // `window` spans at most kMaxStripWidth / 2 column pairs.
  StripSynthesis(const WaveletJob& job, const TilePlanes& planes, Box window, ArenaScope& arena);

  // Returns row `y` of the window, which is valid until the next call. `y` must not decrease between calls.
  const std::byte* get_row(uint32_t y) {
    while (y >= get_output_end()) lift_next_batch(scratch_rows_);
    return scratch_rows_[y + scratch_rows_.size() - get_output_end()] + lead_bytes_;
  }

  // Writes the window to the output plane. It writes whole vectors, so except at the edges of the plane, the window
  // must be aligned as by `for_each_strip`. A caller uses either this or `get_row`.
  void write_rows() { write_rows_until(output_, window_.y.end); }

 private:
  // A subband's ring buffer of rows, starting at the first column pair that is read. `first` is null if it is empty.
  struct BandRows {
    const std::byte* first;
    // Null if the plane is written completely.
    const CodedCells* cells;
    Range columns;
    size_t stride;
    uint32_t top;
    uint32_t row_count;
    // The multiple of `row_count` at or before the row that was last accessed, which saves a division for most rows.
    uint32_t ring_start = 0;
    // These describe the 64 rows of the bitmap that were last accessed: their words, and the rows in which any or all
    // of the cells in `columns` are coded.
    uint32_t word_row = kNone;
    const CellWord* cell_words = nullptr;
    uint64_t any_coded_rows = UINT64_MAX;
    uint64_t all_coded_rows = UINT64_MAX;

    void load_cell_words(uint32_t y);
    BandRow find_row(uint32_t y);
  };

  [[nodiscard]] int64_t get_output_end() const { return 2 * (next_pair_y_ - filter_radius_); }
  [[nodiscard]] int64_t get_end_pair() const { return int64_t{(window_.y.end - 1) / 2} + filter_radius_ + 1; }
  void plan_columns(int64_t first_pair, ArenaScope& arena);
  void allocate_scratch(ArenaScope& arena);
  void create_lower_level(const WaveletJob& job, const TilePlanes& planes, ArenaScope& arena);
  void write_rows_until(const PlaneView& destination, uint32_t end);
  void find_batch_rows(int64_t first_pair, BatchRows& rows);
  void lift_next_batch(const OutputRows& outputs);

  const WaveletJob& job_;
  const PlaneView& output_;
  Box window_;
  int filter_radius_;
  BandRows bands_[4];
  // If the LL plane has no memory, `lower_level_` writes the rows that each batch needs to the ring buffer `low_rows_`.
  StripSynthesis* lower_level_ = nullptr;
  PlaneView low_rows_{};
  // The support of the window in the low-pass [0] and high-pass [1] subbands.
  Range valid_x_[2];
  Range valid_y_[2];
  int64_t next_pair_y_;
  // The kernel starts writing this many bytes before the first sample of an output row.
  size_t lead_bytes_;
  SynthesisKernel kernel_;
  SynthesisState state_{};
  // The next two batches, of which `batches_[batch_index_]` is the first.
  BatchRows batches_[2];
  size_t batch_index_ = 0;
  OutputRows scratch_rows_;
};

}  // namespace subband::wavelet
