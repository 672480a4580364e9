// Reads and writes the rows of a code-block in its coefficient plane, for the CUDA block coders.
#pragma once

#include <cstddef>
#include <cstdint>

#include "codecs/j2k/plan/block_views.h"
#include "simd/cuda.cuh"

namespace subband::cuda {

template <class T>
struct alignas(2 * sizeof(T)) ColumnPair {
  T even;
  T odd;
};

// Returns the length of a line buffer in column pairs: a row rounded up to whole warps, plus one pair of padding at
// each end.
SUBBAND_INLINE uint32_t get_line_buffer_pairs(uint32_t max_width) {
  return round_up(ceil_div(max_width, 2U), kWarpSize) + 2;
}

// Returns whether one warp can access each row of the code-block as one aligned ColumnPair per lane, and the rows come
// in pairs. Most code-blocks qualify.
__device__ __forceinline__ bool has_aligned_quads(const BlockJob& job, const PlaneView& plane) {
  return job.width <= 2 * kWarpSize && (job.width | job.height | (job.x - plane.box.x.begin)) % 2 == 0;
}

template <class T, class Value>
__device__ __forceinline__ void store_columns_as(Value even, Value odd, std::byte* row, uint32_t x, uint32_t width) {
  T* const destination = reinterpret_cast<T*>(row) + x;
  if (x + 1 < width && reinterpret_cast<uintptr_t>(destination) % sizeof(ColumnPair<T>) == 0) {
    *reinterpret_cast<ColumnPair<T>*>(destination) = {static_cast<T>(even), static_cast<T>(odd)};
  } else {
    if (x < width) destination[0] = static_cast<T>(even);
    if (x + 1 < width) destination[1] = static_cast<T>(odd);
  }
}

// Writes the two's-complement coefficients of columns x and x + 1 of a row, up to column `width`.
template <class Word>
__device__ __forceinline__ void store_columns(Word even, Word odd, CoefficientType coefficient_type, std::byte* row,
                                              uint32_t x, uint32_t width) {
  if (coefficient_type == CoefficientType::int16) {
    store_columns_as<int16_t>(even, odd, row, x, width);
  } else if (coefficient_type == CoefficientType::int32) {
    store_columns_as<int32_t>(even, odd, row, x, width);
  } else if (coefficient_type == CoefficientType::float32) {
    store_columns_as<float>(as_signed(even), as_signed(odd), row, x, width);
  } else {
    store_columns_as<int64_t>(as_signed(even), as_signed(odd), row, x, width);
  }
}

// Loads column x, which must be inside the code-block, and returns the result of `splitter` (a SignMagnitudeSplitter).
template <class SplitterType>
__device__ __forceinline__ auto load_column(const SplitterType& splitter, CoefficientType coefficient_type,
                                            const std::byte* row, uint32_t x) {
  if (coefficient_type == CoefficientType::int16) return splitter(int32_t{reinterpret_cast<const int16_t*>(row)[x]});
  if (coefficient_type == CoefficientType::int32) return splitter(reinterpret_cast<const int32_t*>(row)[x]);
  if (coefficient_type == CoefficientType::float32) return splitter(reinterpret_cast<const float*>(row)[x]);
  return splitter(reinterpret_cast<const int64_t*>(row)[x]);
}

// Fills the code-block with zeros. All lanes of a warp must call this.
__device__ inline void clear_block(const PlaneView& plane, const BlockJob& job) {
  std::byte* const first_row = plane.get_address(job.x, job.y);
  const uint32_t row_bytes = job.width * size_of(plane.coefficient_type);
  const uint32_t row_vectors = row_bytes / sizeof(uint4);
  if ((reinterpret_cast<uintptr_t>(first_row) | plane.stride | row_bytes) % sizeof(uint4) == 0 &&
      kWarpSize % row_vectors == 0) {
    for (uint32_t y = get_lane_index() / row_vectors; y < job.height; y += kWarpSize / row_vectors)
      reinterpret_cast<uint4*>(first_row + (y * plane.stride))[get_lane_index() % row_vectors] = {};
    return;
  }
  for (uint32_t y = 0; y < job.height; ++y) {
    for (uint32_t x = 2 * get_lane_index(); x < job.width; x += 2 * kWarpSize) {
      store_columns(0U, 0U, plane.coefficient_type, plane.get_address(job.x, job.y + y), x, job.width);
    }
  }
}

}  // namespace subband::cuda
