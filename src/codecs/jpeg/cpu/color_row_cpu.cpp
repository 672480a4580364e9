// The arithmetic of `upsample` and `convert_color` (sample_arithmetic.h), in 16-bit lanes. A vector of pixels is
// processed as the lower and the upper 8 pixels of each 128-bit block, so that no operation crosses blocks.
#include <algorithm>
#include <array>
#include <cstring>

#include "codecs/jpeg/cpu/color_row.h"
#include "codecs/jpeg/sample_arithmetic.h"
#include "simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "codecs/jpeg/cpu/color_row_cpu.cpp"
#include <hwy/foreach_target.h>

#include "codecs/jpeg/cpu/packed-inl.h"

SUBBAND_BEGIN_TARGET
namespace subband::HWY_NAMESPACE {
namespace {

using jpeg::ChromaUpsampling;
using jpeg::ColorRow;

#if SUBBAND_VECTORS
using namespace packed;  // NOLINT(google-build-using-namespace)

struct Halves {
  I16 lower;
  I16 upper;
};

HWY_INLINE Halves widen(U8 bytes) {
  U8 lower;
  U8 upper;
  interleave_halves<uint8_t>(bytes, hn::Zero(Tag<uint8_t>()), lower, upper);
  return {reinterpret<int16_t>(lower), reinterpret<int16_t>(upper)};
}

// With VBMI, the indices of `permute_bytes` address the entire vector, and otherwise their own block.
constexpr bool kPermutesAcrossBlocks = HWY_TARGET == HWY_AVX3_DL;

HWY_INLINE U8 permute_bytes(U8 bytes, U8 indices) {
#if HWY_TARGET == HWY_AVX3_DL
  return U8{_mm512_permutexvar_epi8(indices.raw, bytes.raw)};
#else
  return hn::TableLookupBytes(bytes, indices);
#endif
}

// The constants of 2:1 interpolation, for blocks whose first pixel has a given parity.
struct Interpolator {
  U8 lower_indices;
  U8 upper_indices;
  I16 bias;
};

template <ChromaUpsampling kUpsampling>
HWY_INLINE Interpolator make_interpolator(size_t parity) {
  // For each pixel, its nearest sample and the next nearest, counted from one sample before the block's first.
  static constexpr auto kIndices = [] {
    std::array<std::array<std::array<uint8_t, kVectorBytes>, 2>, 2> indices{};
    for (size_t i = 0; i < 4 * kVectorBytes; ++i) {
      const size_t first_x = i / (2 * kVectorBytes);
      const size_t half = i / kVectorBytes % 2;
      const size_t lane = i % kVectorBytes;
      const size_t x = first_x + (8 * half) + (lane % 16 / 2);
      const size_t block_start = kPermutesAcrossBlocks ? lane / 16 * 8 : 0;
      indices[first_x][half][lane] = static_cast<uint8_t>(block_start + (x / 2) + (lane % 2 == 0 ? 1 : 2 * (x % 2)));
    }
    return indices;
  }();
  // The rounding term in sixteenths for even and odd pixels, less the level shift.
  constexpr bool kIsVertical = kUpsampling == ChromaUpsampling::horizontal_and_vertical;
  constexpr int16_t kEven = (kIsVertical ? 8 : 4) - (16 * 128);
  constexpr int16_t kOdd = (kIsVertical ? 7 : 8) - (16 * 128);
  return {hn::LoadU(Tag<uint8_t>(), kIndices[parity][0].data()), hn::LoadU(Tag<uint8_t>(), kIndices[parity][1].data()),
          parity == 0 ? broadcast_pair(kEven, kOdd) : broadcast_pair(kOdd, kEven)};
}

HWY_INLINE Halves weigh_samples(const uint8_t* samples, const Interpolator& interpolator, int16_t row_weight) {
  const U8 bytes = kPermutesAcrossBlocks
                       ? hn::LoadU(Tag<uint8_t>(), samples - 1)
                       : load_blocks([samples](size_t block) SUBBAND_LAMBDA { return samples + (8 * block) - 1; });
  const U8 weights = reinterpret<uint8_t>(broadcast(static_cast<int16_t>(row_weight * 0x103)));
  return {multiply_add_pairs(permute_bytes(bytes, interpolator.lower_indices), weights),
          multiply_add_pairs(permute_bytes(bytes, interpolator.upper_indices), weights)};
}

// Returns chroma values without their level shift.
template <ChromaUpsampling kUpsampling>
HWY_INLINE Halves load_chroma(const uint8_t* near, const uint8_t* far, const Interpolator& interpolator) {
  if constexpr (kUpsampling == ChromaUpsampling::none) {
    const Halves values = widen(hn::LoadU(Tag<uint8_t>(), near));
    return {values.lower - broadcast(128), values.upper - broadcast(128)};
  } else {
    constexpr bool kIsVertical = kUpsampling == ChromaUpsampling::horizontal_and_vertical;
    Halves sums = weigh_samples(near, interpolator, kIsVertical ? 3 : 4);
    if constexpr (kIsVertical) {
      const Halves far_sums = weigh_samples(far, interpolator, 1);
      sums = {sums.lower + far_sums.lower, sums.upper + far_sums.upper};
    }
    return {hn::ShiftRight<4>(sums.lower + interpolator.bias), hn::ShiftRight<4>(sums.upper + interpolator.bias)};
  }
}

// The factors of red and blue have 15 fraction bits, and round like the 16-bit ones for all 256 chroma values.
HWY_INLINE void convert_to_rgb(I16 luma, I16 cb, I16 cr, I16 (&rgb)[3]) {
  I16 lower;
  I16 upper;
  interleave_halves<int16_t>(cb, cr, lower, upper);
  const I16 factors = broadcast_pair(-22554 / 2, -46802 / 2);
  const I32 half = hn::Set(Tag<int32_t>(), 1 << 14);
  rgb[0] = luma + cr + hn::MulFixedPoint15(cr, broadcast(13173));
  rgb[1] = luma + pack_signed(hn::ShiftRight<15>(multiply_add_pairs(lower, factors, half)),
                              hn::ShiftRight<15>(multiply_add_pairs(upper, factors, half)));
  rgb[2] = luma + cb + hn::MulFixedPoint15(cb, broadcast(25297));
}

HWY_INLINE void store_interleaved(const U8 (&channels)[3], uint8_t* destination) {
  const Tag<uint8_t> tag;
#if HWY_TARGET == HWY_AVX2
  // This takes a third of the shuffles of StoreInterleaved3. Within the 48 bytes of 16 pixels, no two samples of a
  // channel have the same offset modulo 16. So one shuffle moves each to that offset, and blends select the channel.
  alignas(16) static constexpr auto kTables = [] {
    struct {
      uint8_t indices[3][16];
      uint8_t masks[3][16];
    } tables{};
    for (size_t i = 0; i < 48; ++i) {
      tables.indices[i % 3][i % 16] = static_cast<uint8_t>(i / 3);
      tables.masks[i % 3][i / 3] = i / 3 % 3 == i % 3 ? 0xFF : 0;
    }
    return tables;
  }();
  U8 moved[3];
  SUBBAND_UNROLL
  for (size_t c = 0; c < 3; ++c) moved[c] = hn::TableLookupBytes(channels[c], hn::LoadDup128(tag, kTables.indices[c]));
  const U8 first_mask = hn::LoadDup128(tag, kTables.masks[1]);
  const U8 second_mask = hn::LoadDup128(tag, kTables.masks[2]);
  U8 blocks[3];
  SUBBAND_UNROLL
  for (size_t i = 0; i < 3; ++i) {
    const __m256i two_channels = _mm256_blendv_epi8(moved[i].raw, moved[(i + 1) % 3].raw, first_mask.raw);
    blocks[i] = U8{_mm256_blendv_epi8(two_channels, moved[(i + 2) % 3].raw, second_mask.raw)};
  }
  hn::StoreU(hn::ConcatLowerLower(tag, blocks[1], blocks[0]), tag, destination);
  hn::StoreU(hn::ConcatUpperLower(tag, blocks[0], blocks[2]), tag, destination + 32);
  hn::StoreU(hn::ConcatUpperUpper(tag, blocks[2], blocks[1]), tag, destination + 64);
#elif HWY_TARGET == HWY_AVX3_DL
  // The same method with entire vectors.
  alignas(64) static constexpr auto kIndices = [] {
    std::array<std::array<uint8_t, 64>, 3> indices{};
    for (size_t i = 0; i < 3 * kVectorBytes; ++i) indices[i % 3][i % 64] = static_cast<uint8_t>(i / 3);
    return indices;
  }();
  constexpr uint64_t kEveryThirdByte = 0x9249249249249249;
  U8 moved[3];
  SUBBAND_UNROLL
  for (size_t c = 0; c < 3; ++c) moved[c] = permute_bytes(channels[c], hn::Load(tag, kIndices[c].data()));
  SUBBAND_UNROLL
  for (size_t i = 0; i < 3; ++i) {
    const __m512i two_channels = _mm512_mask_blend_epi8(kEveryThirdByte << 1, moved[i].raw, moved[(i + 1) % 3].raw);
    hn::StoreU(U8{_mm512_mask_blend_epi8(kEveryThirdByte << 2, two_channels, moved[(i + 2) % 3].raw)}, tag,
               destination + (64 * i));
  }
#else
  hn::StoreInterleaved3(channels[0], channels[1], channels[2], tag, destination);
#endif
}

struct Chroma {
  Halves cb;
  Halves cr;
};

// These work on the vector of pixels from `x` on.
template <ChromaUpsampling kUpsampling>
HWY_INLINE Chroma load_chroma(const ColorRow& row, size_t x, const Interpolator& interpolator) {
  const size_t column = kUpsampling == ChromaUpsampling::none ? x : (x + row.parity) / 2;
  return {load_chroma<kUpsampling>(row.chroma[0] + column, row.far_chroma[0] + column, interpolator),
          load_chroma<kUpsampling>(row.chroma[1] + column, row.far_chroma[1] + column, interpolator)};
}

HWY_INLINE void store_channels(const ColorRow& row, size_t x, const U8 (&channels)[3]) {
  if (row.channel_stride == 1) return store_interleaved(channels, row.destination + (3 * x));
  SUBBAND_UNROLL
  for (ptrdiff_t c = 0; c < 3; ++c)
    hn::StoreU(channels[c], Tag<uint8_t>(), row.destination + (c * row.channel_stride) + x);
}

HWY_INLINE void convert_and_store(const ColorRow& row, size_t x, const Chroma& chroma) {
  const Halves luma = widen(hn::LoadU(Tag<uint8_t>(), row.luma + x));
  I16 lower[3];
  I16 upper[3];
  convert_to_rgb(luma.lower, chroma.cb.lower, chroma.cr.lower, lower);
  convert_to_rgb(luma.upper, chroma.cb.upper, chroma.cr.upper, upper);
  store_channels(
      row, x,
      {pack_unsigned(lower[0], upper[0]), pack_unsigned(lower[1], upper[1]), pack_unsigned(lower[2], upper[2])});
}

// These take rows of at least one vector. The last vector may overlap the one before it. They copy the row's
// description, so that stores to the destination cannot alias it.
HWY_NOINLINE void copy_vectors(const ColorRow& source_row) {
  const ColorRow row = source_row;
  const Tag<uint8_t> tag;
  for (size_t first_x = 0; first_x < row.width; first_x += kVectorBytes) {
    const size_t x = std::min(first_x, row.width - kVectorBytes);
    store_channels(
        row, x, {hn::LoadU(tag, row.luma + x), hn::LoadU(tag, row.chroma[0] + x), hn::LoadU(tag, row.chroma[1] + x)});
  }
}

template <ChromaUpsampling kUpsampling>
HWY_NOINLINE void convert_vectors(const ColorRow& source_row) {
  const ColorRow row = source_row;
  const size_t last_x = row.width - kVectorBytes;
  const Interpolator interpolator = make_interpolator<kUpsampling>(row.parity);
  for (size_t x = 0; x < last_x; x += kVectorBytes)
    convert_and_store(row, x, load_chroma<kUpsampling>(row, x, interpolator));
  convert_and_store(row, last_x,
                    load_chroma<kUpsampling>(row, last_x, make_interpolator<kUpsampling>((row.parity + last_x) % 2)));
}

HWY_INLINE void write_wide_row(const ColorRow& row) {
  if (!row.converts_to_rgb) return copy_vectors(row);
  switch (row.upsampling) {
    case ChromaUpsampling::none: return convert_vectors<ChromaUpsampling::none>(row);
    case ChromaUpsampling::horizontal: return convert_vectors<ChromaUpsampling::horizontal>(row);
    default: return convert_vectors<ChromaUpsampling::horizontal_and_vertical>(row);
  }
}

HWY_INLINE void write_row(const ColorRow& row) {
  if (row.width >= kVectorBytes) return write_wide_row(row);
  uint8_t pixels[3 * kVectorBytes];
  ColorRow wide_row = row;
  wide_row.destination = pixels;
  wide_row.channel_stride = row.channel_stride == 1 ? 1 : kVectorBytes;
  wide_row.width = kVectorBytes;
  write_wide_row(wide_row);
  if (row.channel_stride == 1) {
    std::memcpy(row.destination, pixels, size_t{3} * row.width);
    return;
  }
  for (ptrdiff_t c = 0; c < 3; ++c)
    std::memcpy(row.destination + (c * row.channel_stride), pixels + (c * kVectorBytes), row.width);
}
#else
template <ChromaUpsampling kUpsampling>
HWY_INLINE void write_pixels(const ColorRow row) {
  constexpr uint8_t kSubsamplingX = kUpsampling == ChromaUpsampling::none ? 1 : 2;
  constexpr uint8_t kSubsamplingY = kUpsampling == ChromaUpsampling::horizontal_and_vertical ? 2 : 1;
  // In these coordinates the first pixel is one sample from the left edge, and row 0 is nearest to the pixels.
  constexpr jpeg::Sampling kSampling{{}, UINT32_MAX, 2, jpeg::Scale::full, kSubsamplingX, kSubsamplingY, true};
  const uint32_t first_x = kSubsamplingX == 1 ? 1 : 2 + row.parity;
  const ptrdiff_t pixel_stride = row.channel_stride == 1 ? 3 : 1;
  for (uint32_t x = 0; x < row.width; ++x) {
    int32_t samples[jpeg::kMaxComponents] = {row.luma[x]};
    SUBBAND_UNROLL
    for (size_t c = 0; c < 2; ++c) {
      samples[c + 1] = upsample(kSampling, first_x + x, kSubsamplingY - 1, [&](uint32_t column, uint32_t y) -> int32_t {
        return (y == 0 ? row.chroma[c] : row.far_chroma[c])[ptrdiff_t{column} - 1];
      });
    }
    if (row.converts_to_rgb) convert_color(jpeg::ColorTransform::ycbcr_to_rgb, 8, samples);
    SUBBAND_UNROLL
    for (ptrdiff_t c = 0; c < 3; ++c)
      row.destination[(x * pixel_stride) + (c * row.channel_stride)] = static_cast<uint8_t>(samples[c]);
  }
}

HWY_INLINE void write_row(const ColorRow& row) {
  switch (row.upsampling) {
    case ChromaUpsampling::none: return write_pixels<ChromaUpsampling::none>(row);
    case ChromaUpsampling::horizontal: return write_pixels<ChromaUpsampling::horizontal>(row);
    default: return write_pixels<ChromaUpsampling::horizontal_and_vertical>(row);
  }
}
#endif

}  // namespace

void write_any_color_row(const ColorRow& row) { write_row(row); }

}  // namespace subband::HWY_NAMESPACE
SUBBAND_END_TARGET

#if HWY_ONCE
namespace subband {

HWY_EXPORT(write_any_color_row);

void jpeg::write_color_row(const ColorRow& row) { HWY_DYNAMIC_DISPATCH(write_any_color_row)(row); }

}  // namespace subband
#endif
