// Records which parts of a detail subband Tier-1 has written. The inverse DWT on the CPU reads all other parts as
// zeros, so their memory is never accessed.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "base/arena.h"
#include "base/geometry.h"
#include "codecs/j2k/plan/jobs.h"

namespace subband::wavelet {

using CellWord = std::atomic<uint64_t>;

// A bitmap with one bit for each cell of kCellWidth columns and one row. A word has 64 rows of a column of cells.
class CodedCells {
 public:
  static constexpr uint32_t kCellWidth = 32;
  static constexpr uint32_t kWordRows = 64;

  // A plane with a default-constructed bitmap is written completely.
  CodedCells() = default;
  CodedCells(Box box, ArenaScope& arena)
      : first_column_(box.x.begin / kCellWidth),
        first_word_row_(box.y.begin / kWordRows),
        column_count_(ceil_div(box.x.end, kCellWidth) - first_column_) {
    const size_t word_row_count = ceil_div(box.y.end, kWordRows) - first_word_row_;
    const std::span<CellWord> words = arena.allocate<CellWord>(column_count_ * word_row_count);
    std::uninitialized_value_construct(words.begin(), words.end());
    words_ = words.data();
  }

  [[nodiscard]] bool is_enabled() const { return words_ != nullptr; }

  // Returns whether `job` shares no cell with another code-block of a plane that spans `columns`.
  static bool has_whole_cells(const BlockJob& job, Range columns) {
    const uint32_t end = job.x + job.width;
    return (job.x % kCellWidth == 0 || job.x == columns.begin) && (end % kCellWidth == 0 || end == columns.end);
  }

  // Marks the cells of `job`, except in its row i if bit i of `skipped_rows` is set. Threads may call it concurrently.
  void mark_block(const BlockJob& job, uint64_t skipped_rows) const {
    for (uint32_t row = 0, row_count = 0; row < job.height; row += row_count) {
      const uint32_t y = job.y + row;
      row_count = std::min(job.height - row, kWordRows - (y % kWordRows));
      const uint64_t rows = (UINT64_MAX >> (kWordRows - row_count)) & ~(row < kWordRows ? skipped_rows >> row : 0);
      const CellWord* const last = get_word(job.x + job.width - 1, y);
      for (CellWord* word = get_word(job.x, y); word <= last; ++word)
        word->fetch_or(rows << (y % kWordRows), std::memory_order_relaxed);
    }
  }

  // Returns the word with the bit of sample (x, y). The words of the cells to its right follow it.
  [[nodiscard]] CellWord* get_word(uint32_t x, uint32_t y) const {
    return words_ + (size_t{(y / kWordRows) - first_word_row_} * column_count_) + ((x / kCellWidth) - first_column_);
  }

  // Other threads may be marking the word's other rows.
  static uint64_t load_word(const CellWord* word) { return word->load(std::memory_order_relaxed); }

 private:
  uint32_t first_column_ = 0;
  uint32_t first_word_row_ = 0;
  uint32_t column_count_ = 0;
  CellWord* words_ = nullptr;
};

}  // namespace subband::wavelet
