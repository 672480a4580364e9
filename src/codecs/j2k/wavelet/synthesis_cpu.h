// The CPU kernel of the inverse DWT. A call transforms a batch of row pairs of one strip of columns.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "base/geometry.h"
#include "codecs/j2k/wavelet/coded_cells.h"
#include "pixels/jobs.h"

namespace subband::wavelet {

inline constexpr uint32_t kMaxStripWidth = 1024;
inline constexpr size_t kBatchPairs = 4;
// Horizontal lifting writes up to this many bytes before a scratch row, while it primes the filter.
inline constexpr size_t kScratchMargin = 256;

constexpr size_t get_scratch_stride(size_t sample_bytes) { return (kMaxStripWidth * sample_bytes) + kScratchMargin; }

// A vector of column pairs that needs symmetric extension or clamping. The kernel loads from `starts` and permutes;
// index 0 is for the low-pass subbands and 1 for the high-pass.
struct EdgeVector {
  int64_t starts[2];
  std::array<uint32_t, 16> permutations[2];
};

struct BandRow {
  // Null if the strip's part of the row is all zeros.
  const std::byte* samples;
  // Null if all of that part is in memory. Otherwise `cell_bit` of these words tells which cells are.
  const CellWord* cell_words;
  uint64_t cell_bit;
};

// The rows of the four subbands for each of `pair_count` pairs. Only a strip's last batch has fewer than kBatchPairs.
struct BatchRows {
  size_t pair_count;
  BandRow bands[kBatchPairs][4];
};

using OutputRows = std::array<std::byte*, 2 * kBatchPairs>;

// The kernel's parameters and state. Columns and row pointers start at the first pair that is read.
struct SynthesisState {
  uint32_t vector_count;
  uint32_t output_width;
  // These vectors need no extension. `edges` describes the others, in order.
  Range interior;
  const EdgeVector* edges;
  // The strip depends on the columns `support` of the low-pass [0] and high-pass [1] subbands. They are relative to
  // `cell_starts`, the first column of their first cell.
  int32_t cell_starts[2];
  Range support[2];
  float scales[4];
  bool is_single_column;
  bool is_single_row;
  // Whether to prefetch the next batch's rows of the LL subband, and those of the detail subbands.
  bool prefetches_low_band;
  bool prefetches_detail_bands;
  // Whether the high-pass row of the previous pair may be nonzero.
  bool has_high_state;
  // The rows of a batch, followed by a row for each vertical lifting step.
  std::byte* scratch;
};

struct SynthesisKernel {
  // It writes whole vectors to `outputs`, each of which may be the scratch row with the same index.
  void (*run)(SynthesisState& state, const BatchRows& rows, const BatchRows& next_rows, const OutputRows& outputs);
  uint32_t lane_count;
};

SynthesisKernel select_synthesis_kernel(CoefficientType working_type, CoefficientType detail_type);

}  // namespace subband::wavelet
