// The full-size 8-bit IDCT in 16-bit lanes, with the results of `compute_idct_block` in half the vectors.
//
// Each lane holds one block, so the coefficients are transposed once on the way in, which also undoes the zigzag
// order, and nothing is transposed between the passes. Each rotation is a sum of two products (PMADDWD).
#if defined(SUBBAND_CODECS_JPEG_CPU_IDCT_PACKED_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SUBBAND_CODECS_JPEG_CPU_IDCT_PACKED_INL_H
#undef SUBBAND_CODECS_JPEG_CPU_IDCT_PACKED_INL_H
#else
#define SUBBAND_CODECS_JPEG_CPU_IDCT_PACKED_INL_H
#endif

#include <cstring>

#include "codecs/jpeg/cpu/idct_queue.h"
#include "codecs/jpeg/cpu/packed-inl.h"

#if SUBBAND_VECTORS
SUBBAND_BEGIN_TARGET
namespace subband::HWY_NAMESPACE::packed {

inline constexpr size_t kGroupSize = kVectorBytes / sizeof(int16_t);

// Gives each lane the coefficients with zigzag indices `first` to `first + 7` of its block in `blocks`.
HWY_INLINE void load_coefficients(const jpeg::QueuedBlock* blocks, size_t first, I16 (&coefficients)[8]) {
  I16 rows[8];
  SUBBAND_UNROLL
  for (size_t i = 0; i < 8; ++i) {
    rows[i] = reinterpret<int16_t>(
        load_blocks([&](size_t half) SUBBAND_LAMBDA { return blocks[(8 * half) + i].coefficients + first; }));
  }
  I16 pairs[8];
  SUBBAND_UNROLL
  for (size_t i = 0; i < 4; ++i) interleave_halves<int16_t>(rows[2 * i], rows[(2 * i) + 1], pairs[i], pairs[i + 4]);
  SUBBAND_UNROLL
  for (size_t i = 0; i < 2; ++i) {
    I16 quads[4];
    interleave_halves<int32_t>(pairs[4 * i], pairs[(4 * i) + 1], quads[0], quads[1]);
    interleave_halves<int32_t>(pairs[(4 * i) + 2], pairs[(4 * i) + 3], quads[2], quads[3]);
    interleave_halves<int64_t>(quads[0], quads[2], coefficients[4 * i], coefficients[(4 * i) + 1]);
    interleave_halves<int64_t>(quads[1], quads[3], coefficients[(4 * i) + 2], coefficients[(4 * i) + 3]);
  }
}

// A value of each lane in 32 bits.
struct Wide {
  I32 lower;
  I32 upper;
};

HWY_INLINE Wide operator+(Wide a, Wide b) { return {a.lower + b.lower, a.upper + b.upper}; }
HWY_INLINE Wide operator-(Wide a, Wide b) { return {a.lower - b.lower, a.upper - b.upper}; }

// Two 16-bit values of each lane.
struct Pair {
  I16 lower;
  I16 upper;
};

HWY_INLINE Pair make_pair(I16 first, I16 second) {
  Pair pair;
  interleave_halves<int16_t>(first, second, pair.lower, pair.upper);
  return pair;
}

HWY_INLINE Wide multiply_add(Pair pair, int16_t first_factor, int16_t second_factor) {
  const I16 factors = broadcast_pair(first_factor, second_factor);
  return {multiply_add_pairs(pair.lower, factors), multiply_add_pairs(pair.upper, factors)};
}

HWY_INLINE Wide multiply_add(Pair pair, int16_t first_factor, int16_t second_factor, Wide addend) {
  const I16 factors = broadcast_pair(first_factor, second_factor);
  return {multiply_add_pairs(pair.lower, factors, addend.lower), multiply_add_pairs(pair.upper, factors, addend.upper)};
}

template <int kShift>
HWY_INLINE void write_butterfly(Wide even, Wide odd, I16& sum, I16& difference) {
  const Wide wide_sum = even + odd;
  const Wide wide_difference = even - odd;
  sum = pack_signed(hn::ShiftRight<kShift>(wide_sum.lower), hn::ShiftRight<kShift>(wide_sum.upper));
  difference =
      pack_signed(hn::ShiftRight<kShift>(wide_difference.lower), hn::ShiftRight<kShift>(wide_difference.upper));
}

// `compute_idct_1d`, rounded and shifted right by kShift. Input `i` is `in[i * kStride]`. If kIsSparse, inputs 4 to 7
// are taken to be zero.
template <bool kIsSparse, int kShift, size_t kStride>
HWY_INLINE void compute_line(const I16* in, I16 (&out)[8]) {
  if constexpr (kIsSparse) {
    const I32 half = hn::Set(Tag<int32_t>(), 1 << (kShift - 1));
    const Wide rounding{half, half};
    const Pair even = make_pair(in[0], in[2 * kStride]);
    const Pair odd = make_pair(in[kStride], in[3 * kStride]);
    write_butterfly<kShift>(multiply_add(even, 8192, 10703, rounding), multiply_add(odd, 11363, 9633), out[0], out[7]);
    write_butterfly<kShift>(multiply_add(even, 8192, 4433, rounding), multiply_add(odd, 9633, -2259), out[1], out[6]);
    write_butterfly<kShift>(multiply_add(even, 8192, -4433, rounding), multiply_add(odd, 6437, -11362), out[2], out[5]);
    write_butterfly<kShift>(multiply_add(even, 8192, -10703, rounding), multiply_add(odd, 2260, -6436), out[3], out[4]);
  } else {
    // The second product of each pair is the rounding term.
    const I16 rounding = broadcast(1 << (kShift - 11));
    const Pair sums = make_pair(in[3 * kStride] + in[7 * kStride], in[kStride] + in[5 * kStride]);
    const Wide term37 = multiply_add(sums, 9633 - 16069, 9633);
    const Wide term15 = multiply_add(sums, 9633, 9633 - 3196);
    const Pair in26 = make_pair(in[2 * kStride], in[6 * kStride]);

    const Wide sum = multiply_add(make_pair(in[0] + in[4 * kStride], rounding), 8192, 1024);
    const Wide outer = multiply_add(in26, 4433 + 6270, 4433);
    const Pair in17 = make_pair(in[kStride], in[7 * kStride]);
    write_butterfly<kShift>(sum + outer, multiply_add(in17, 12299 - 7373, -7373, term15), out[0], out[7]);
    write_butterfly<kShift>(sum - outer, multiply_add(in17, -7373, 2446 - 7373, term37), out[3], out[4]);

    const Wide difference = multiply_add(make_pair(in[0] - in[4 * kStride], rounding), 8192, 1024);
    const Wide inner = multiply_add(in26, 4433, 4433 - 15137);
    const Pair in35 = make_pair(in[3 * kStride], in[5 * kStride]);
    write_butterfly<kShift>(difference + inner, multiply_add(in35, 25172 - 20995, -20995, term37), out[1], out[6]);
    write_butterfly<kShift>(difference - inner, multiply_add(in35, -20995, 16819 - 20995, term15), out[2], out[5]);
  }
}

// Level-shifts and clamps one row of each block, and stores it as 8 adjacent bytes. Vector `i` of `destination` gets
// blocks `2 * i` and `2 * i + 1` of every 8.
HWY_INLINE void store_row(const I16 (&samples)[8], uint8_t* destination) {
  U8 bytes[4];
  SUBBAND_UNROLL
  for (size_t x = 0; x < 4; ++x)
    bytes[x] = reinterpret<uint8_t>(pack_signed(samples[x], samples[x + 4])) ^ hn::Set(Tag<uint8_t>(), 0x80);
  U8 pairs[4];
  interleave_halves<uint8_t>(bytes[0], bytes[1], pairs[0], pairs[2]);
  interleave_halves<uint8_t>(bytes[2], bytes[3], pairs[1], pairs[3]);
  U8 quads[4];
  interleave_halves<uint16_t>(pairs[0], pairs[1], quads[0], quads[2]);
  interleave_halves<uint16_t>(pairs[2], pairs[3], quads[1], quads[3]);
  interleave_halves<uint32_t>(quads[0], quads[1], bytes[0], bytes[1]);
  interleave_halves<uint32_t>(quads[2], quads[3], bytes[2], bytes[3]);
  SUBBAND_UNROLL
  for (size_t i = 0; i < 4; ++i) hn::Store(bytes[i], Tag<uint8_t>(), destination + (i * kVectorBytes));
}

// Transforms kGroupSize blocks. If kIsSparse, they have no coefficient outside `jpeg::kSparseCoefficients`. Returns
// false, with nothing written, for values so large that libjpeg-turbo's shortcut for blocks of one row would wrap.
template <bool kIsSparse>
HWY_NOINLINE bool compute_group(const jpeg::QueuedBlock* blocks, const jpeg::IdctParameters& parameters) {
  constexpr size_t kWidth = kIsSparse ? 4 : 8;
  I16 coefficients[64];
  if constexpr (kIsSparse) coefficients[19] = coefficients[26] = coefficients[27] = broadcast(0);
  SUBBAND_UNROLL
  for (size_t first = 0; first < (kIsSparse ? 16 : 64); first += 8) {
    I16 loaded[8];
    load_coefficients(blocks, first, loaded);
    SUBBAND_UNROLL
    for (size_t i = 0; i < 8; ++i) {
      const uint32_t index = jpeg::get_raster_index(first + i);
      if (kIsSparse && (jpeg::kSparseCoefficients >> (first + i) & 1) == 0) continue;
      coefficients[index] = loaded[i] * reinterpret<int16_t>(hn::Set(Tag<uint32_t>(), parameters.doubled_steps[index]));
    }
  }
  I16 range_bits = broadcast(0);
  SUBBAND_UNROLL
  for (size_t x = 0; x < kWidth; ++x) range_bits = range_bits | (coefficients[x] + broadcast(8192));
  if (!hn::AllTrue(Tag<int16_t>(), (range_bits & broadcast(-16384)) == broadcast(0))) return false;

  I16 columns[kWidth][8];
  for (size_t x = 0; x < kWidth; ++x) compute_line<kIsSparse, 11, 8>(coefficients + x, columns[x]);
  alignas(kVectorBytes) uint8_t rows[8][4 * kVectorBytes];
  for (size_t y = 0; y < 8; ++y) {
    I16 samples[8];
    compute_line<kIsSparse, 18, 8>(columns[0] + y, samples);
    store_row(samples, rows[y]);
  }
  const size_t stride = parameters.stride;
  SUBBAND_UNROLL
  for (size_t i = 0; i < kGroupSize; ++i) {
    const size_t offset = (i % 8 / 2 * kVectorBytes) + (i / 8 * 16) + (i % 2 * 8);
    std::byte* const destination = blocks[i].samples;
    SUBBAND_UNROLL
    for (size_t y = 0; y < 8; ++y) std::memcpy(destination + (y * stride), rows[y] + offset, 8);
  }
  return true;
}

}  // namespace subband::HWY_NAMESPACE::packed
SUBBAND_END_TARGET
#endif  // SUBBAND_VECTORS

#endif
