// A DecodeJob with its planes allocated by a backend. Coordinates are relative to the job's first macroblock.
#pragma once

#include <cstddef>
#include <cstdint>

#include "codecs/jxr/decode_job.h"
#include "pixels/store.h"

namespace subband::jxr {

struct ComponentView {
  // One value for each 4x4 block: the DC and LP bands after the first-level inverse transform.
  int32_t* lowpass;
  // Sixteen consecutive dequantized HP coefficients for each block. The first (DC) entry is unused.
  int32_t* highpass;
  // Sixteen reconstructed samples for each block. On the device they overwrite `highpass`. On the host each of the
  // sixteen has its own row, so that a vector holds the same sample of adjacent blocks.
  int32_t* samples;
  // With the HD Photo filters, the threshold of `compensate_dc_leakage` for each macroblock.
  int32_t* leakage_limits;
  // The row stride, in blocks.
  uint32_t stride;
  // The distances in `samples` between adjacent blocks and between the samples of one block.
  uint32_t block_stride;
  uint32_t sample_stride;
  // On the host, the block rows form a ring buffer that this mask indexes.
  uint32_t row_mask;
  uint8_t log2_subsampling_x;
  uint8_t log2_subsampling_y;

  // These return the size of a macroblock in blocks.
  [[nodiscard]] SUBBAND_INLINE uint32_t get_block_columns() const { return 4 >> log2_subsampling_x; }
  [[nodiscard]] SUBBAND_INLINE uint32_t get_block_rows() const { return 4 >> log2_subsampling_y; }
  // Returns log2 of the number of first-level filter corner rows in a macroblock: 1 for 4:2:2 chroma, otherwise 0.
  [[nodiscard]] SUBBAND_INLINE uint32_t get_first_level_row_shift() const {
    return log2_subsampling_x - log2_subsampling_y;
  }

  [[nodiscard]] SUBBAND_INLINE size_t get_row_offset(uint32_t y) const { return size_t{y & row_mask} * stride; }
  [[nodiscard]] SUBBAND_INLINE int32_t* get_lowpass(uint32_t x, uint32_t y) const {
    return lowpass + get_row_offset(y) + x;
  }
  [[nodiscard]] SUBBAND_INLINE int32_t* get_highpass(uint32_t x, uint32_t y) const {
    return highpass + (16 * (get_row_offset(y) + x));
  }
  [[nodiscard]] SUBBAND_INLINE int32_t* get_sample(uint32_t x, uint32_t y, uint32_t sample) const {
    return samples + (16 * get_row_offset(y)) + (size_t{x} * block_stride) + (size_t{sample} * sample_stride);
  }
  [[nodiscard]] SUBBAND_INLINE int32_t* get_leakage_limits(uint32_t macroblock_row) const {
    return leakage_limits + (size_t{macroblock_row & (row_mask >> (2 - log2_subsampling_y))} * stride);
  }
};

struct JobView {
  Coding coding;
  Box macroblocks;
  const uint8_t* edges_x;
  const uint8_t* edges_y;
  const ComponentView* components;
};

// The memory layout of a job's planes.
struct PlaneLayout {
  // The number of macroblock rows: all rows of the job, or a power of two for a ring buffer.
  uint32_t row_count;
  bool is_on_device;

  // Fills one view for each component with planes allocated from `base`, and returns the total number of int32 values.
  // If `views` is null, it only returns that number.
  size_t assign_planes(const DecodeJob& job, int32_t* base, ComponentView* views) const;
};

pixels::OutputDescriptor make_store(const OutputFormatJob& format, const PixelView* outputs);

}  // namespace subband::jxr
