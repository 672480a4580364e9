// The IDCT with one block in each lane, bit-exact with libjpeg-turbo's accurate integer method (JDCT_ISLOW). Its
// constants have 13 fraction bits, and the first pass keeps 2. At 12 bits it keeps 1. Valid 8-bit images never overflow
// 16 bits; corrupt ones wrap or saturate at the same operations as in libjpeg-turbo's x86 kernels.
#if defined(SUBBAND_CODECS_JPEG_DCT_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SUBBAND_CODECS_JPEG_DCT_INL_H
#undef SUBBAND_CODECS_JPEG_DCT_INL_H
#else
#define SUBBAND_CODECS_JPEG_DCT_INL_H
#endif

#include <cstdint>

#include "base/portable.h"
#include "codecs/jpeg/decode_job.h"
#include "simd/target-inl.h"

SUBBAND_BEGIN_TARGET
namespace subband::SUBBAND_TARGET_NAMESPACE {
namespace {

template <int kBits, class Int>
SUBBAND_INLINE Int sign_extend(Int value) {
  return (value << (32 - kBits)) >> (32 - kBits);
}

// libjpeg-turbo computes some sums of its 8-bit IDCT in 16 bits.
template <int kPrecision, class Int>
SUBBAND_INLINE Int wrap_sum(Int value) {
  return kPrecision == 8 ? sign_extend<16>(value) : value;
}

// The 8-point IDCT of Loeffler, Ligtenberg and Moschytz. `out` has 13 more fraction bits than `in`.
template <int kPrecision, class Int>
SUBBAND_INLINE void compute_idct_1d(const Int (&in)[8], Int (&out)[8]) {
  const Int sum = wrap_sum<kPrecision>(in[0] + in[4]) << 13;
  const Int difference = wrap_sum<kPrecision>(in[0] - in[4]) << 13;
  const Int rotation = (in[2] + in[6]) * 4433;
  const Int outer = rotation + (in[2] * 6270);
  const Int inner = rotation - (in[6] * 15137);
  const Int even[4] = {sum + outer, difference + inner, difference - inner, sum - outer};

  const Int sum37 = wrap_sum<kPrecision>(in[3] + in[7]);
  const Int sum15 = wrap_sum<kPrecision>(in[1] + in[5]);
  const Int common = (sum37 + sum15) * 9633;
  const Int term37 = common - (sum37 * 16069);
  const Int term15 = common - (sum15 * 3196);
  const Int term17 = (in[1] + in[7]) * 7373;
  const Int term35 = (in[3] + in[5]) * 20995;
  const Int odd[4] = {(in[1] * 12299) + term15 - term17, (in[3] * 25172) + term37 - term35,
                      (in[5] * 16819) + term15 - term35, (in[7] * 2446) + term37 - term17};
  SUBBAND_UNROLL
  for (int i = 0; i < 4; ++i) {
    out[i] = even[i] + odd[i];
    out[7 - i] = even[i] - odd[i];
  }
}

// For reduce=1: the sums of adjacent pairs of the 8-point outputs.
template <int kPrecision, class Int>
SUBBAND_INLINE void compute_idct_1d(const Int (&in)[8], Int (&out)[4]) {
  const Int rotated = (in[2] * 15137) - (in[6] * 6270);
  const Int outer = (in[1] * 20995) + (in[3] * 7373) - (in[5] * 4926) - (in[7] * 4176);
  const Int inner = (in[1] * 8697) - (in[3] * 17799) + (in[5] * 11893) - (in[7] * 1730);
  out[0] = (in[0] << 14) + rotated + outer;
  out[1] = (in[0] << 14) - rotated + inner;
  out[2] = (in[0] << 14) - rotated - inner;
  out[3] = (in[0] << 14) + rotated - outer;
}

// For reduce=2: the sums of each four adjacent 8-point outputs.
template <int kPrecision, class Int>
SUBBAND_INLINE void compute_idct_1d(const Int (&in)[8], Int (&out)[2]) {
  const Int odd = (in[1] * 29692) - (in[3] * 10426) + (in[5] * 6967) - (in[7] * 5906);
  out[0] = (in[0] << 15) + odd;
  out[1] = (in[0] << 15) - odd;
}

// Adds the level shift and clamps. libjpeg-turbo's scalar code first wraps to two bits more than the precision.
template <int kPrecision, bool kWraps, class Int>
SUBBAND_INLINE Int limit_sample(Int value) {
  return min(max((kWraps ? sign_extend<kPrecision + 2>(value) : value) + (1 << (kPrecision - 1)), 0),
             (1 << kPrecision) - 1);
}

// `get_coefficient(index)` returns the quantized coefficient with that raster index, and `quantization_table` is in
// raster order. Calls `write_row(y, words)` for each output row, with four 8-bit or two 12-bit samples in each word.
template <jpeg::Scale kScale, int kPrecision, class Int, class GetCoefficient, class WriteRow>
SUBBAND_INLINE void compute_idct_block(const GetCoefficient& get_coefficient, const int16_t* quantization_table,
                                       const WriteRow& write_row) {
  constexpr int kBlockSize = jpeg::get_block_size(kScale);
  if constexpr (kBlockSize == 1) {
    Int words[1] = {limit_sample<kPrecision, true>(((get_coefficient(0) * int32_t{quantization_table[0]}) + 4) >> 3)};
    write_row(0, words);
  } else {
    constexpr bool kHas16BitSums = kPrecision == 8;
    constexpr int kFirstShift = (kHas16BitSums ? 11 : 12) + static_cast<int>(kScale);
    constexpr int kSecondShift = (kHas16BitSums ? 18 : 17) + static_cast<int>(kScale);
    Int ac_row_bits = 0;
    SUBBAND_UNROLL
    for (int y = 1; y < 8; ++y) {
      SUBBAND_UNROLL
      for (int x = 0; x < 8; ++x) ac_row_bits |= kBlockSize == 4 && y == 4 ? ac_row_bits : get_coefficient((8 * y) + x);
    }
    Int rows[kBlockSize][8];
    SUBBAND_UNROLL
    for (int x = 0; x < 8; ++x) {
      Int column[8];
      SUBBAND_UNROLL
      for (int y = 0; y < 8; ++y)
        column[y] = wrap_sum<kPrecision>(get_coefficient((8 * y) + x) * int32_t{quantization_table[(8 * y) + x]});
      if constexpr (kHas16BitSums && kBlockSize > 2)
        column[0] = select(ac_row_bits == 0, sign_extend<14>(column[0]), column[0]);
      Int results[kBlockSize];
      compute_idct_1d<kPrecision>(column, results);
      SUBBAND_UNROLL
      for (int y = 0; y < kBlockSize; ++y) {
        const Int value = (results[y] + (1 << (kFirstShift - 1))) >> kFirstShift;
        rows[y][x] = !kHas16BitSums || (kBlockSize == 2 && x == 0) ? value : min(max(value, -32768), 32767);
      }
    }
    constexpr int kSampleBits = kPrecision > 8 ? 16 : 8;
    constexpr int kSamplesPerWord = 32 / kSampleBits;
    SUBBAND_UNROLL
    for (int y = 0; y < kBlockSize; ++y) {
      Int results[kBlockSize];
      compute_idct_1d<kPrecision>(rows[y], results);
      Int words[(kBlockSize + kSamplesPerWord - 1) / kSamplesPerWord];
      SUBBAND_UNROLL
      for (int x = 0; x < kBlockSize; ++x) {
        const Int sample =
            limit_sample<kPrecision, !kHas16BitSums>((results[x] + (1 << (kSecondShift - 1))) >> kSecondShift);
        Int& word = words[x / kSamplesPerWord];
        word = x % kSamplesPerWord == 0 ? sample : word | (sample << (kSampleBits * (x % kSamplesPerWord)));
      }
      write_row(y, words);
    }
  }
}

// A `get_coefficient` for a block that is held as two coefficients in each word.
template <class Int>
struct CoefficientPairs {
  const Int* pairs;

  SUBBAND_INLINE Int operator()(int index) const {
    return (index % 2 == 0 ? pairs[index / 2] << 16 : pairs[index / 2]) >> 16;
  }
};

}  // namespace
}  // namespace subband::SUBBAND_TARGET_NAMESPACE
SUBBAND_END_TARGET

#endif
