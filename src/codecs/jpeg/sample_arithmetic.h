// Lossless prediction, upsampling and color conversion of one sample, for the host and for CUDA threads. The results
// equal libjpeg-turbo's.
#pragma once

#include <cstdint>

#include "base/portable.h"
#include "codecs/jpeg/decode_job.h"
#include "simd/scalar.h"

namespace subband::jpeg {

// T.81 Table H.1. The arguments are reconstructed samples before the point transform is undone, and a sample is
// (prediction + difference) modulo 2^16. The first row of each restart interval uses predictor 1 and starts from
// `get_initial_prediction`. The first sample of every other row uses predictor 2.
SUBBAND_INLINE int32_t predict_sample(uint32_t predictor, int32_t left, int32_t above, int32_t above_left) {
  switch (predictor) {
    case 1: return left;
    case 2: return above;
    case 3: return above_left;
    case 4: return left + above - above_left;
    case 5: return left + ((above - above_left) >> 1);
    case 6: return above + ((left - above_left) >> 1);
    default: return (left + above) >> 1;
  }
}

SUBBAND_INLINE int32_t get_initial_prediction(uint32_t precision, uint32_t point_transform) {
  return 1 << (precision - point_transform - 1);
}

// At 2:1 subsampling, the index of the second nearest sample to `pixel`.
SUBBAND_INLINE uint32_t get_neighbor_index(uint32_t pixel, uint32_t sample_count) {
  return pixel % 2 == 0 ? subband::max(pixel / 2, 1U) - 1 : subband::min((pixel / 2) + 1, sample_count - 1);
}

// A component's value at pixel (x, y). `get_sample(column, row)` returns an int32_t of the component. Interpolation
// weights the nearest sample by 3/4 and the next by 1/4, and rounds ties up and down alternately.
template <class GetSample>
SUBBAND_INLINE int32_t upsample(const Sampling& sampling, uint32_t x, uint32_t y, const GetSample& get_sample) {
  if (sampling.subsampling_x * sampling.subsampling_y == 1) return get_sample(x, y);
  if (!sampling.is_interpolated) return get_sample(x / sampling.subsampling_x, y / sampling.subsampling_y);
  const auto odd_x = static_cast<int32_t>(x % 2);
  const uint32_t neighbor_x = get_neighbor_index(x, sampling.width);
  if (sampling.subsampling_y == 1) return ((3 * get_sample(x / 2, y)) + get_sample(neighbor_x, y) + 1 + odd_x) >> 2;
  const uint32_t neighbor_y = get_neighbor_index(y, sampling.height);
  if (sampling.subsampling_x == 1)
    return ((3 * get_sample(x, y / 2)) + get_sample(x, neighbor_y) + 1 + static_cast<int32_t>(y % 2)) >> 2;
  const int32_t nearest = (3 * get_sample(x / 2, y / 2)) + get_sample(x / 2, neighbor_y);
  const int32_t next = (3 * get_sample(neighbor_x, y / 2)) + get_sample(neighbor_x, neighbor_y);
  return ((3 * nearest) + next + 8 - odd_x) >> 4;
}

// Converts the components of a pixel in place. YCbCr follows T.871 clause 7 with 16 fraction bits; the integer part of
// each factor is applied separately, so that 16-bit samples do not overflow.
SUBBAND_INLINE void convert_color(ColorTransform transform, uint32_t precision, int32_t (&samples)[kMaxComponents]) {
  if (transform == ColorTransform::none) return;
  const int32_t max_value = (1 << precision) - 1;
  // A lossless scan can code samples above `max_value`.
  SUBBAND_UNROLL
  for (int32_t& sample : samples) sample = subband::min(sample, max_value);
  if (transform == ColorTransform::invert_cmyk) {
    SUBBAND_UNROLL
    for (uint32_t c = 0; c < 3; ++c) samples[c] = max_value - samples[c];
  } else {
    const int32_t luma = samples[0];
    const int32_t cb = samples[1] - (1 << (precision - 1));
    const int32_t cr = samples[2] - (1 << (precision - 1));
    samples[0] = luma + cr + (((26345 * cr) + 32768) >> 16);
    samples[1] = luma - cr + (((18734 * cr) - (22554 * cb) + 32768) >> 16);
    samples[2] = luma + (2 * cb) + ((32768 - (14942 * cb)) >> 16);
    SUBBAND_UNROLL
    for (uint32_t c = 0; c < 3; ++c) samples[c] = subband::min(subband::max(samples[c], 0), max_value);
  }
  if (transform != ColorTransform::ycbcr_to_rgb) samples[3] = max_value - samples[3];
}

}  // namespace subband::jpeg
