// The entropy decoder state that a tile carries from one macroblock to the next.
#pragma once

#include <cstddef>
#include <cstdint>

#include "codecs/jxr/decode_job.h"

namespace subband::jxr {

struct BitState {
  // The next `bit_count` bits, most significant first.
  uint64_t buffer;
  const uint8_t* end;
  // The offset from `end` of the next byte to load. It is negative within the packet.
  int64_t offset;
  uint32_t bit_count;
  // On the device, this is the word at `offset`, loaded early to hide the memory latency.
  uint32_t prefetched_word;
};

// The current table of an adaptive VLC, and the discriminants (DiscrimVal1 and DiscrimVal2) that switch to the previous
// or next table (T.832 8.8).
struct AdaptiveVlc {
  uint32_t table;
  int32_t discriminant_previous;
  int32_t discriminant_next;
};

// The adaptive VLCs of the LP or HP band.
struct BlockVlcs {
  // `first_index` is indexed by luma or chroma, `level` by context, and `index` by both.
  AdaptiveVlc first_index[2];
  AdaptiveVlc index[2][2];
  AdaptiveVlc level[2];
};

// The adaptive scan order (T.832 8.11). Each entry is 16 times its total, plus the coefficient's index in the block.
// Entry 0 is a sentinel that never moves.
struct AdaptiveScan {
  uint32_t entries[16];
};

// Adaptive coefficient normalization (T.832 8.12). `bits` is the number of low-order bits that bypass the VLC, for luma
// and for the other components.
struct CoefficientModel {
  int32_t state[2];
  uint32_t bits[2];
};

// The model of adaptive CBPHP prediction (T.832 8.10).
struct CbphpModel {
  int32_t count_ones;
  int32_t count_zeros;
  // The predictor of the coded block pattern: the neighboring blocks, all zeros or all ones.
  enum : uint8_t { kNeighbors, kNone, kAll } state;
};

struct PlaneState {
  AdaptiveVlc dc_levels[2];
  BlockVlcs lowpass_vlcs;
  BlockVlcs highpass_vlcs;
  AdaptiveVlc num_cbphp;
  AdaptiveVlc num_blkcbphp;
  AdaptiveScan lowpass_scan;
  // The horizontal and vertical scan orders.
  AdaptiveScan highpass_scans[2];
  CoefficientModel models[kFlexbits];
  CbphpModel cbphp_models[2];
  // CountZeroCBPLP and CountMaxCBPLP (T.832 8.9).
  int32_t cbplp_count_zero;
  int32_t cbplp_count_max;
  // The DC coefficient of the top left neighbor, for components 0 to 2.
  int32_t top_left_dc[3];
  // The number of QP sets in the tile for each band. A count of 0 means that the band uses the QPs of the previous
  // band.
  uint8_t qp_counts[kFlexbits];
  uint8_t qp_indices[kFlexbits];
};

// The prediction state of one component of the most recent macroblock in a column.
struct Neighbor {
  // The quantized DC and LP coefficients.
  int32_t values[16];
  // Each bit is set if its block has nonzero HP levels.
  uint32_t cbphp;
  uint32_t lowpass_qp_index;
};

inline constexpr uint32_t kMaxQuantizerSets = 16;

// The rarely accessed state of a tile. In memory it is followed by one Neighbor for each macroblock column and
// component.
struct TileScratch {
  uint8_t quantizers[2][kFlexbits][kMaxQuantizerSets][kMaxComponents];
};

inline size_t get_scratch_bytes(const Coding& coding, uint32_t macroblock_columns) {
  return sizeof(TileScratch) + (sizeof(Neighbor) * coding.component_count * macroblock_columns);
}

struct alignas(16) TileState {
  // The levels of the current block, which are zero between blocks, and the 32 bits at each of its flexbit fields.
  int32_t levels[16];
  uint32_t flexbit_fields[16];
  // The most recent block in each block row or column of the macroblock, and a mask of the coefficients that HP
  // prediction takes from it.
  int32_t predictors[4][16];
  int32_t prediction_mask[16];
  BitState streams[kBandCount];
  PlaneState planes[2];
  uint32_t next_row;
  uint32_t trim_flexbits;
  TileError status;
};

// Parses DC_QP, or one set of LP_QP or HP_QP (T.832 8.4.22). Returns false if COMPONENT_MODE is reserved.
template <class Read>
SUBBAND_INLINE bool read_quantizers(const Read& read, uint32_t component_count, uint8_t* quantizers) {
  enum : uint8_t { kUniform, kSeparate, kIndependent };
  const uint32_t mode = component_count > 1 ? read(2) : 0;
  for (uint32_t c = 0; c < component_count; ++c) {
    const bool is_present = c == 0 || mode == kIndependent || (c == 1 && mode == kSeparate);
    quantizers[c] = is_present ? static_cast<uint8_t>(read(8)) : quantizers[c - 1];
  }
  return mode <= kIndependent;
}

}  // namespace subband::jxr
