// The CPU's resampling passes, for uint8 and float samples.
//
// Both passes are one kernel, `filter_lines`, which sums whole lines with one weight each. For the vertical pass, a
// line is a row. The horizontal pass transposes a strip of rows, so that each sample position of the strip is one
// vector and each pixel is a line. No step then depends on the scale or the channel count.
#if defined(SUBBAND_PIXELS_RESAMPLE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SUBBAND_PIXELS_RESAMPLE_INL_H
#undef SUBBAND_PIXELS_RESAMPLE_INL_H
#else
#define SUBBAND_PIXELS_RESAMPLE_INL_H
#endif

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "base/arena.h"
#include "simd/vector-inl.h"

// It must follow vector-inl.h, which selects Highway's lanes.
#include "pixels/process-inl.h"

#undef SUBBAND_X86_INTRINSIC
#if SUBBAND_AVX512
#define SUBBAND_X86_INTRINSIC(name) _mm512_##name
#elif HWY_TARGET == HWY_AVX2
#define SUBBAND_X86_INTRINSIC(name) _mm256_##name
#endif

SUBBAND_BEGIN_TARGET
namespace subband::HWY_NAMESPACE {
namespace {

// The number of rows that the horizontal pass filters at once.
template <class Sample>
inline constexpr uint32_t kStripRows = SUBBAND_VECTORS ? sizeof(Lanes<int32_t>) / sizeof(Sample) : 1;

// The functions `filter_lines` sum `tap_count` lines that start `stride` samples apart. They read and write
// `sample_count` samples of each line, rounded up to whole vectors.

HWY_INLINE void filter_lines(const float* source, size_t stride, uint32_t tap_count, const int32_t* weights,
                             size_t sample_count, float* destination) {
  using Real = Lanes<float>;
  for (size_t x = 0; x < sample_count; x += kLaneCount<Real>) {
    Real sum = load<Real>(source + x) * bits_to_float(weights[0]);
    for (uint32_t tap = 1; tap < tap_count; ++tap)
      sum = multiply_add(load<Real>(source + (tap * stride) + x), Real(bits_to_float(weights[tap])), sum);
    store(sum, destination + x);
  }
}

#ifdef SUBBAND_X86_INTRINSIC
// PMADDWD applies two taps at once, to the low and then the high parts of their weights. On Intel processors that takes
// half the time of 32-bit multiplications.
struct PairSums {
  // Adds the taps of two lines to the sums of the vector's lower or upper samples in each 128-bit block.
  template <bool kIsUpper>
  HWY_INLINE void add_taps(const uint8_t* first_line, const uint8_t* second_line, const int32_t* weights) {
    namespace hn = simd::hn;
    const simd::Tag<uint8_t> tag;
    const auto first = hn::LoadU(tag, first_line);
    const auto second = hn::LoadU(tag, second_line);
    const auto bytes = kIsUpper ? hn::InterleaveUpper(tag, first, second) : hn::InterleaveLower(tag, first, second);
    const auto pairs_0 = hn::InterleaveLower(tag, bytes, hn::Zero(tag));
    const auto pairs_1 = hn::InterleaveUpper(tag, bytes, hn::Zero(tag));
    low_0 += multiply_pairs(pairs_0, weights[0]);
    low_1 += multiply_pairs(pairs_1, weights[0]);
    high_0 += multiply_pairs(pairs_0, weights[1]);
    high_1 += multiply_pairs(pairs_1, weights[1]);
  }

  // Returns 16-bit lanes. They keep one fractional bit until they are packed, where rounding takes half the
  // instructions.
  [[nodiscard]] HWY_INLINE auto round_sums() const {
    constexpr int kShift = pixels::kWeightFractionBits - 1;
    const Int doubled_0 = ((high_0 << pixels::kWeightLowBits) + low_0) >> kShift;
    const Int doubled_1 = ((high_1 << pixels::kWeightLowBits) + low_1) >> kShift;
    return SUBBAND_X86_INTRINSIC(avg_epu16)(SUBBAND_X86_INTRINSIC(packus_epi32)(doubled_0.raw.raw, doubled_1.raw.raw),
                                            Int(0).raw.raw);
  }

  using Int = Lanes<int32_t>;

  static HWY_INLINE Int multiply_pairs(simd::Raw<uint8_t> pairs, Int weights) {
    return Int(simd::Raw<int32_t>{SUBBAND_X86_INTRINSIC(madd_epi16)(pairs.raw, weights.raw.raw)});
  }

  Int low_0;
  Int low_1;
  Int high_0;
  Int high_1;
};

// kPairCount is half the tap count, rounded up, or 0 for any count.
template <uint32_t kPairCount>
HWY_INLINE void filter_line_pairs(const uint8_t* source, size_t stride, uint32_t tap_count, const int32_t* weights,
                                  size_t sample_count, uint8_t* __restrict destination) {
  const size_t last_pair = 2 * size_t{(kPairCount != 0 ? kPairCount : (tap_count + 1) / 2) - 1};
  // An odd last tap is paired with itself, at a weight of 0.
  const size_t last_offset = (tap_count - 1) * stride;
  for (size_t x = 0; x < sample_count; x += sizeof(Lanes<int32_t>)) {
    PairSums lower{0, 0, 0, 0};
    PairSums upper{0, 0, 0, 0};
    const uint8_t* line = source + x;
    lower.add_taps<false>(line + (last_pair * stride), line + last_offset, weights + last_pair);
    upper.add_taps<true>(line + (last_pair * stride), line + last_offset, weights + last_pair);
    for (size_t tap = 0; tap < last_pair; tap += 2, line += 2 * stride) {
      lower.add_taps<false>(line, line + stride, weights + tap);
      upper.add_taps<true>(line, line + stride, weights + tap);
    }
    const simd::Raw<uint8_t> samples{SUBBAND_X86_INTRINSIC(packus_epi16)(lower.round_sums(), upper.round_sums())};
    simd::hn::StoreU(samples, simd::Tag<uint8_t>(), destination + x);
  }
}
#endif

HWY_INLINE void filter_lines(const uint8_t* source, size_t stride, uint32_t tap_count, const int32_t* weights,
                             size_t sample_count, uint8_t* destination) {
#ifdef SUBBAND_X86_INTRINSIC
  switch ((tap_count + 1) / 2) {
    case 1: return filter_line_pairs<1>(source, stride, tap_count, weights, sample_count, destination);
    case 2: return filter_line_pairs<2>(source, stride, tap_count, weights, sample_count, destination);
    default: return filter_line_pairs<0>(source, stride, tap_count, weights, sample_count, destination);
  }
#else
  // Each lane has a word of four samples. The scalar target's strips have one row, so its lines are not whole words.
  using Int = Lanes<int32_t>;
  constexpr int kSamplesPerLane = SUBBAND_VECTORS ? 4 : 1;
  for (size_t x = 0; x < sample_count; x += kStripRows<uint8_t>) {
    Int sums[kSamplesPerLane];
    SUBBAND_UNROLL
    for (Int& sum : sums) sum = kFixedPointHalf;
    for (uint32_t tap = 0; tap < tap_count; ++tap) {
      const uint8_t* const line = source + (tap * stride) + x;
      const Int words = SUBBAND_VECTORS ? load<Int>(reinterpret_cast<const int32_t*>(line)) : Int(*line);
      const int32_t weight = get_fixed_point_weight(weights, tap);
      SUBBAND_UNROLL
      for (int i = 0; i < kSamplesPerLane; ++i) sums[i] += ((words >> (8 * i)) & 0xFF) * weight;
    }
    Int words = 0;
    SUBBAND_UNROLL
    for (int i = 0; i < kSamplesPerLane; ++i) words |= fixed_point_to_uint8(sums[i]) << (8 * i);
    store_partial(words, reinterpret_cast<std::byte*>(destination + x), kStripRows<uint8_t>);
  }
#endif
}

// A strip is transposed in squares of this size, one in each 128-bit block of a vector.
template <class Sample>
inline constexpr uint32_t kSquareSize = SUBBAND_VECTORS ? 16 / sizeof(Sample) : 1;

#if SUBBAND_VECTORS
// Loads block i of the result from column `x` of `rows[i * kSquareSize]`.
template <class Tag, class Sample>
HWY_INLINE auto load_row_blocks(Tag tag, const Sample* const* rows, size_t x) {
  namespace hn = simd::hn;
  if constexpr (sizeof(hn::Vec<Tag>) == 16) {
    return hn::LoadU(tag, *rows + x);
  } else {
    const hn::Half<Tag> half;
    return hn::Combine(tag, load_row_blocks(half, rows + hn::Lanes(half), x), load_row_blocks(half, rows, x));
  }
}

template <class Tag, class Sample>
HWY_INLINE void store_row_blocks(simd::hn::Vec<Tag> blocks, Tag tag, Sample* const* rows, size_t x) {
  namespace hn = simd::hn;
  if constexpr (sizeof blocks == 16) {
    hn::StoreU(blocks, tag, *rows + x);
  } else {
    const hn::Half<Tag> half;
    store_row_blocks(hn::LowerHalf(half, blocks), half, rows, x);
    store_row_blocks(hn::UpperHalf(half, blocks), half, rows + hn::Lanes(half), x);
  }
}

// Each perfect shuffle rotates the bits of a sample's (row, column) index by one, so log2(size) of them transpose.
template <class Sample>
HWY_INLINE void transpose_squares(simd::Raw<Sample> (&vectors)[kSquareSize<Sample>]) {
  constexpr size_t kHalf = kSquareSize<Sample> / 2;
  const simd::Tag<Sample> tag;
  SUBBAND_UNROLL
  for (size_t round = 0; round < (sizeof(Sample) == 1 ? 4 : 2); ++round) {
    simd::Raw<Sample> shuffled[2 * kHalf];
    SUBBAND_UNROLL
    for (size_t i = 0; i < kHalf; ++i) {
      shuffled[2 * i] = simd::hn::InterleaveLower(tag, vectors[i], vectors[i + kHalf]);
      shuffled[(2 * i) + 1] = simd::hn::InterleaveUpper(tag, vectors[i], vectors[i + kHalf]);
    }
    SUBBAND_UNROLL
    for (size_t i = 0; i < 2 * kHalf; ++i) vectors[i] = shuffled[i];
  }
}
#endif

// Copies the samples [begin, end) of kStripRows `rows` to `columns`, and rounds their count up to kSquareSize.
template <class Sample>
HWY_NOINLINE void transpose_from_rows(const Sample* const* rows, size_t begin, size_t end, Sample* columns) {
#if SUBBAND_VECTORS
  const simd::Tag<Sample> tag;
  for (size_t x = begin; x < end; x += kSquareSize<Sample>) {
    simd::Raw<Sample> vectors[kSquareSize<Sample>];
    SUBBAND_UNROLL
    for (size_t i = 0; i < kSquareSize<Sample>; ++i) vectors[i] = load_row_blocks(tag, rows + i, x);
    transpose_squares<Sample>(vectors);
    SUBBAND_UNROLL
    for (size_t i = 0; i < kSquareSize<Sample>; ++i)
      simd::hn::Store(vectors[i], tag, columns + ((x - begin + i) * kStripRows<Sample>));
  }
#else
  std::copy(*rows + begin, *rows + end, columns);
#endif
}

// The inverse of `transpose_from_rows`.
template <class Sample>
HWY_NOINLINE void transpose_to_rows(const Sample* columns, size_t begin, size_t end, Sample* const* rows) {
#if SUBBAND_VECTORS
  const simd::Tag<Sample> tag;
  for (size_t x = begin; x < end; x += kSquareSize<Sample>) {
    simd::Raw<Sample> vectors[kSquareSize<Sample>];
    SUBBAND_UNROLL
    for (size_t i = 0; i < kSquareSize<Sample>; ++i)
      vectors[i] = simd::hn::Load(tag, columns + ((x - begin + i) * kStripRows<Sample>));
    transpose_squares<Sample>(vectors);
    SUBBAND_UNROLL
    for (size_t i = 0; i < kSquareSize<Sample>; ++i) store_row_blocks(vectors[i], tag, rows + i, x);
  }
#else
  std::copy(columns, columns + (end - begin), *rows + begin);
#endif
}

// Rows of interleaved samples that start `stride` samples apart.
template <class Sample>
struct SampleRows {
  Sample* data = nullptr;
  size_t stride = 0;

  [[nodiscard]] Sample* get_row(size_t index) const { return data + (index * stride); }
};

// Allocates rows whose padding holds the last vector that a kernel reads or writes.
template <class Sample>
SampleRows<Sample> allocate_sample_rows(ArenaScope& arena, size_t sample_count, size_t row_count) {
  const size_t stride = round_up(sample_count, ArenaScope::kAlignment / sizeof(Sample));
  return {arena.allocate<Sample>((stride * row_count) + kRowMargin).data(), stride};
}

template <class Sample>
class HorizontalPass {
 public:
  HorizontalPass(const pixels::ProcessJob& job, ArenaScope& arena)
      : filter_(job.horizontal), width_(job.width), channel_count_(job.channel_count) {
    if (!filter_.is_enabled()) return;
    size_t max_source_width = 0;
    for (uint32_t x = 0; x < width_; x += kSegmentWidth)
      max_source_width = std::max<size_t>(max_source_width, get_source_columns(get_segment(x)).size());
    const auto allocate_columns = [&](size_t width) {
      return arena.allocate<Sample>(((width * channel_count_) + kSquareSize<Sample>)*kStripRows<Sample>).data();
    };
    source_columns_ = allocate_columns(max_source_width);
    result_columns_ = allocate_columns(get_segment(0).size());
  }

  // Filters at most kStripRows rows.
  HWY_NOINLINE void filter_strip(SampleRows<const Sample> source, uint32_t row_count,
                                 SampleRows<Sample> destination) const {
    // The spare lanes of a short strip repeat its last row.
    const Sample* source_rows[kStripRows<Sample>];
    Sample* destination_rows[kStripRows<Sample>];
    for (uint32_t y = 0; y < kStripRows<Sample>; ++y) {
      source_rows[y] = source.get_row(min(y, row_count - 1));
      destination_rows[y] = destination.get_row(min(y, row_count - 1));
    }
    // Local copies stay in registers, because the stores below cannot alias them.
    const pixels::AxisFilter filter = filter_;
    const size_t channel_count = channel_count_;
    Sample* const source_columns = source_columns_;
    Sample* const result_columns = result_columns_;
    const size_t line_size = channel_count * kStripRows<Sample>;
    for (uint32_t begin = 0; begin < width_; begin += kSegmentWidth) {
      const Range segment = get_segment(begin);
      const Range columns = get_source_columns(segment);
      transpose_from_rows(source_rows, columns.begin * channel_count, columns.end * channel_count, source_columns);
      for (uint32_t x = segment.begin; x < segment.end; ++x) {
        const Range taps = filter.get_taps(x);
        filter_lines(source_columns + ((taps.begin - columns.begin) * line_size), line_size, taps.size(),
                     filter.get_weights(x), line_size, result_columns + ((x - segment.begin) * line_size));
      }
      transpose_to_rows(result_columns, segment.begin * channel_count, segment.end * channel_count, destination_rows);
    }
  }

 private:
  // A strip is filtered in segments of this many result pixels, which fit in the L1 cache.
  static constexpr uint32_t kSegmentWidth = 64;

  [[nodiscard]] Range get_segment(uint32_t begin) const { return {begin, std::min(begin + kSegmentWidth, width_)}; }
  [[nodiscard]] Range get_source_columns(Range segment) const {
    return {filter_.get_taps(segment.begin).begin, filter_.get_taps(segment.end - 1).end};
  }

  pixels::AxisFilter filter_;
  uint32_t width_;
  size_t channel_count_;
  Sample* source_columns_ = nullptr;
  Sample* result_columns_ = nullptr;
};

}  // namespace
}  // namespace subband::HWY_NAMESPACE
SUBBAND_END_TARGET

#endif
