// Reads a code-block's quads from its plane for the CUDA HT encoder, with one quad per lane.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "base/portable.h"
#include "codecs/j2k/block_rows.cuh"
#include "codecs/j2k/coefficients-inl.h"
#include "codecs/j2k/ht/decode.h"
#include "codecs/j2k/plan/block_views.h"
#include "simd/cuda.cuh"

namespace subband::cuda {
namespace {

template <class T, class Word>
__device__ __forceinline__ void read_quad_as(const SignMagnitudeSplitter<Word>& splitter, const std::byte* top,
                                             size_t stride, uint32_t x, uint32_t width, int32_t rows,
                                             SignMagnitude<Word> (&samples)[4]) {
  const T* const source[2] = {reinterpret_cast<const T*>(top) + x, reinterpret_cast<const T*>(top + stride) + x};
  std::conditional_t<sizeof(T) == 2, int32_t, T> values[4];
  SUBBAND_UNROLL
  for (int32_t j = 0; j < 4; ++j)
    values[j] = x + (j / 2) < width && j % 2 < rows ? __ldg(source[j % 2] + (j / 2)) : T{0};
  SUBBAND_UNROLL
  for (int32_t j = 0; j < 4; ++j) samples[j] = splitter(values[j]);
}

// Samples at or beyond column `width` or row `rows` read as zero.
template <class Word>
__device__ __forceinline__ void read_quad(const SignMagnitudeSplitter<Word>& splitter, const PlaneView& plane,
                                          const std::byte* top, uint32_t x, uint32_t width, int32_t rows,
                                          SignMagnitude<Word> (&samples)[4]) {
  if (plane.coefficient_type == CoefficientType::int16) {
    read_quad_as<int16_t>(splitter, top, plane.stride, x, width, rows, samples);
  } else if (plane.coefficient_type == CoefficientType::int32) {
    read_quad_as<int32_t>(splitter, top, plane.stride, x, width, rows, samples);
  } else if (plane.coefficient_type == CoefficientType::float32) {
    read_quad_as<float>(splitter, top, plane.stride, x, width, rows, samples);
  } else {
    read_quad_as<int64_t>(splitter, top, plane.stride, x, width, rows, samples);
  }
}

// Reads the quads of a code-block of any size, alignment and coefficient type.
struct GeneralQuadReader {
  static constexpr bool kSingleStrip = false;

  template <class Word>
  __device__ __forceinline__ void read_samples(const SignMagnitudeSplitter<Word>& splitter, uint32_t column, uint32_t y,
                                               SignMagnitude<Word> (&samples)[4]) const {
    read_quad(splitter, plane, plane.get_address(job.x, job.y + y), 2 * column, job.width, y + 1 < job.height ? 2 : 1,
              samples);
  }

  const BlockJob& job;
  const PlaneView& plane;
};

// The fast path for a code-block that `has_aligned_quads`. It loads one quad row ahead.
template <class Stored>
class AlignedQuadReader {
 public:
  static constexpr bool kSingleStrip = true;

  __device__ __forceinline__ AlignedQuadReader(const BlockJob& job, const PlaneView& plane)
      : next_(plane.get_address(job.x, job.y) + (get_lane_index() * sizeof(ColumnPair<Stored>))),
        stride_(plane.stride),
        height_(2 * get_lane_index() < job.width ? job.height : 0) {
    prefetch_rows(0);
  }

  __device__ __forceinline__ void read_samples(const SignMagnitudeSplitter<uint32_t>& splitter, uint32_t /*column*/,
                                               uint32_t y, SignMagnitude<uint32_t> (&samples)[4]) {
    SUBBAND_UNROLL
    for (int j = 0; j < 4; ++j)
      samples[j] = splitter(int32_t{static_cast<Stored>(rows_[j % 2] >> (8 * sizeof(Stored) * (j / 2)))});
    prefetch_rows(y + 2);
  }

 private:
  // A pair stays packed until it is used, because unpacking it earlier would stall on the load.
  using Pair = std::conditional_t<sizeof(Stored) == 2, uint32_t, uint64_t>;

  __device__ __forceinline__ void prefetch_rows(uint32_t y) {
    SUBBAND_UNROLL
    for (int odd = 0; odd < 2; ++odd, next_ += stride_) {
      if (y < height_) rows_[odd] = __ldg(reinterpret_cast<const Pair*>(next_));
    }
  }

  const std::byte* next_;
  size_t stride_;
  uint32_t height_;
  Pair rows_[2] = {};
};

// Implements the QuadColumns parameter of encode_refinement-inl.h.
template <class Word>
class QuadColumnReader {
 public:
  __device__ __forceinline__ QuadColumnReader(const PlaneView& plane, const BlockJob& job, uint32_t start)
      : plane_(plane),
        job_(job),
        top_(plane.get_address(job.x, job.y)),
        column_(start + get_lane_index()),
        remaining_rows_(job.height) {}

  __device__ __forceinline__ void read_next_row(const SignMagnitudeSplitter<Word>& splitter,
                                                SignMagnitude<Word> (&samples)[4]) {
    read_quad(splitter, plane_, top_, 2 * column_, job_.width, remaining_rows_, samples);
    top_ += 2 * plane_.stride;
    remaining_rows_ -= 2;
  }

  __device__ __forceinline__ void store_bytes(Word bytes, uint8_t* row) const {
    if (column_ < 2 * ht::get_pair_columns(job_)) row[column_] = static_cast<uint8_t>(bytes);
  }

  [[nodiscard]] __device__ __forceinline__ Word load_bytes(const uint8_t* row) const {
    return column_ < ht::get_quad_columns(job_) ? row[column_] : 0;
  }

 private:
  const PlaneView& plane_;
  const BlockJob& job_;
  const std::byte* top_;
  uint32_t column_;
  int32_t remaining_rows_;
};

}  // namespace
}  // namespace subband::cuda
