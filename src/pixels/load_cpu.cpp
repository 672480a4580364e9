// The CPU kernel of load.h. Each lane converts one pixel of a row.
#include <cstring>

#include "pixels/load.h"
#include "simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "pixels/load_cpu.cpp"
#include <hwy/foreach_target.h>

#include "pixels/color_transform-inl.h"
#include "simd/vector-inl.h"

SUBBAND_BEGIN_TARGET
namespace subband::HWY_NAMESPACE {
namespace {

using pixels::InputChannelView;
using pixels::InputDescriptor;

// Reads kBytes bytes of each pixel into the start of each kStrideBytes bytes of a word. It reads `pixel_count` pixels,
// or as many as fit.
template <size_t kBytes, size_t kStrideBytes, class Word>
HWY_INLINE Word read_packed(const std::byte* source, size_t pixel_stride, size_t pixel_count) {
#if HWY_TARGET == HWY_AVX2
  // Near the end of a row `load_partial` copies bytes, although the pixels of a word are whole lanes.
  constexpr size_t kPixelCount = sizeof(Word) / kStrideBytes;
  if (pixel_stride == kBytes && pixel_count >= kPixelCount && pixel_count * kBytes < sizeof(Word)) {
    const Word mask = select(make_lane_indices<Word>() < uint32_t{kPixelCount * kBytes / 4}, Word(~0U), Word(0U));
    return expand_bytes<kBytes, kStrideBytes>(
        Word(simd::Raw<uint32_t>{_mm256_maskload_epi32(reinterpret_cast<const int*>(source), mask.raw.raw)}));
  }
#endif
  if (pixel_stride == kBytes)
    return expand_bytes<kBytes, kStrideBytes>(load_partial<Word>(source, pixel_count * kBytes));
  LaneType<Word> lanes[kLaneCount<Word>] = {};
  for (size_t i = 0; i < min(pixel_count, sizeof(Word) / kStrideBytes); ++i)
    std::memcpy(&lanes[i * kStrideBytes / 4], add_offset(source, i * pixel_stride), kBytes);
  return load<Word>(lanes);
}

// Reads kCount interleaved channels of kBytes bytes each.
template <int kBytes, int kCount, class Int>
HWY_INLINE void read_channels(const std::byte* source, size_t pixel_stride, size_t pixel_count, bool is_signed,
                              Int* samples) {
  if constexpr (Scalar<Int>) {
    for (size_t c = 0; c < kCount; ++c)
      samples[c] = static_cast<Int>(read_sample(source + (c * kBytes), kBytes, is_signed));
  } else if constexpr (kBytes * kCount <= 8) {
    using Word = Lanes<uint32_t>;
    Word words[2];
    if constexpr (kBytes * kCount <= 4) {
      words[0] = read_packed<kBytes * kCount, 4, Word>(source, pixel_stride, pixel_count);
    } else {
      constexpr size_t kHalf = kLaneCount<Int> / 2;
      words[0] = read_packed<kBytes * kCount, 8, Word>(source, pixel_stride, pixel_count);
      words[1] = pixel_count > kHalf ? read_packed<kBytes * kCount, 8, Word>(add_offset(source, kHalf * pixel_stride),
                                                                             pixel_stride, pixel_count - kHalf)
                                     : 0U;
      deinterleave(words[0], words[1]);
    }
    SUBBAND_UNROLL
    for (int c = 0; c < kCount; ++c) {
      const Word left_aligned = words[c * kBytes / 4] << (32 - (8 * kBytes) - (8 * (c * kBytes % 4)));
      samples[c] =
          is_signed ? as_signed(left_aligned) >> (32 - (8 * kBytes)) : as_signed(left_aligned >> (32 - (8 * kBytes)));
    }
  }
}

// Rows are too short, and read too far apart in time, for the hardware prefetcher to detect.
HWY_INLINE void prefetch_row_ahead(const std::byte* pixel, size_t row_stride) {
  __builtin_prefetch(add_offset(pixel, 2 * row_stride), 0, 2);
}

template <int kCount, class Int>
HWY_INLINE void read_pixels(const InputChannelView& view, size_t x, size_t pixel_count, bool is_signed, Int* samples) {
  const std::byte* const source = add_offset(view.origin, x * view.pixel_stride);
  prefetch_row_ahead(source, view.row_stride);
  if (view.sample_bytes == 1) {
    read_channels<1, kCount>(source, view.pixel_stride, pixel_count, is_signed, samples);
  } else if (view.sample_bytes == 2) {
    read_channels<2, kCount>(source, view.pixel_stride, pixel_count, is_signed, samples);
  } else if (view.sample_bytes == 4) {
    read_channels<4, kCount>(source, view.pixel_stride, pixel_count, is_signed, samples);
  } else if constexpr (sizeof(LaneType<Int>) == 8) {
    read_channels<8, kCount>(source, view.pixel_stride, pixel_count, is_signed, samples);
  }
}

template <class Int, int kCount>
HWY_NOINLINE bool load_pixels(const InputDescriptor& descriptor_argument, uint32_t y, std::byte* const* row_pointers) {
  // Local copies stay in registers, because the stores below cannot alias them.
  const InputDescriptor descriptor = descriptor_argument;
  std::byte* rows[kCount];
  InputChannelView views[kCount];
  bool is_interleaved = descriptor.is_interleaved && descriptor.channel_views[0].sample_bytes <= 2;
  SUBBAND_UNROLL
  for (int c = 0; c < kCount; ++c) {
    rows[c] = row_pointers[c];
    views[c] = descriptor.channel_views[c];
    views[c].origin = add_offset(views[c].origin, (y - descriptor.job.box.y.begin) * views[c].row_stride);
    is_interleaved &= descriptor.job.channels[c].is_signed == descriptor.job.channels[0].is_signed;
  }
  const bool is_float_plane = descriptor.coefficient_types[0] == CoefficientType::float32;
  const size_t width = descriptor.job.box.x.size();
  Int out_of_range_bits = 0;
  for (size_t x = 0; x < width; x += kLaneCount<Int>) {
    PixelVector<Int, kCount> pixels;
    SUBBAND_UNROLL
    for (int c = 0; c < kCount; ++c) pixels.samples[c] = 0;
    if (is_interleaved) {
      read_pixels<kCount>(views[0], x, width - x, descriptor.job.channels[0].is_signed, pixels.samples);
    } else {
      SUBBAND_UNROLL
      for (int c = 0; c < kCount; ++c)
        read_pixels<1>(views[c], x, width - x, descriptor.job.channels[c].is_signed, &pixels.samples[c]);
    }
    out_of_range_bits |=
        pixels.apply_forward_transforms(descriptor.job.channels, descriptor.job.transform, is_float_plane);
    SUBBAND_UNROLL
    for (int c = 0; c < kCount; ++c) {
      if (is_float_plane) {
        HWY_NAMESPACE::store(pixels.float_samples[c] * descriptor.job.channels[c].scale,
                             reinterpret_cast<float*>(rows[c]) + x);
      } else if (sizeof(LaneType<Int>) == 4 || descriptor.coefficient_types[c] == CoefficientType::int64) {
        HWY_NAMESPACE::store(pixels.samples[c], reinterpret_cast<LaneType<Int>*>(rows[c]) + x);
      } else if constexpr (Scalar<Int>) {
        reinterpret_cast<int32_t*>(rows[c])[x] = static_cast<int32_t>(pixels.samples[c]);
      }
    }
  }
  return !any(out_of_range_bits != 0);
}

// The fast path for the most common input: tightly packed uint8 pixels with 8 significant bits.
template <int kCount, bool kIsFloatPlane>
HWY_NOINLINE void load_packed_uint8(const InputDescriptor& descriptor, uint32_t y, std::byte* const* row_pointers) {
  using Int = Lanes<int32_t>;
  // Local copies stay in registers, because the stores below cannot alias them.
  InputChannel channels[kCount] = {};
  std::byte* rows[kCount];
  SUBBAND_UNROLL
  for (int c = 0; c < kCount; ++c) {
    channels[c].bits = 8;
    channels[c].scale = descriptor.job.channels[c].scale;
    rows[c] = row_pointers[c];
  }
  const ComponentTransform transform = descriptor.job.transform;
  const InputChannelView view = descriptor.channel_views[0];
  const std::byte* const source = add_offset(view.origin, (y - descriptor.job.box.y.begin) * view.row_stride);
  const size_t width = descriptor.job.box.x.size();
  for (size_t x = 0; x < width; x += kLaneCount<Int>) {
    prefetch_row_ahead(source + (x * kCount), view.row_stride);
    PixelVector<Int, kCount> pixels;
    read_channels<1, kCount>(source + (x * kCount), kCount, width - x, false, pixels.samples);
    pixels.template apply_forward_transforms<false>(channels, transform, kIsFloatPlane);
    SUBBAND_UNROLL
    for (int c = 0; c < kCount; ++c) {
      if constexpr (kIsFloatPlane) {
        HWY_NAMESPACE::store(pixels.float_samples[c] * channels[c].scale, reinterpret_cast<float*>(rows[c]) + x);
      } else {
        HWY_NAMESPACE::store(pixels.samples[c], reinterpret_cast<int32_t*>(rows[c]) + x);
      }
    }
  }
}

template <int kCount>
HWY_INLINE bool load_channels(const InputDescriptor& descriptor, uint32_t y, std::byte* const* rows) {
  if constexpr (kCount % 2 == 1) {
    bool is_fast_path =
        descriptor.is_interleaved && !descriptor.needs_int64 && descriptor.channel_views[0].pixel_stride == kCount;
    for (int c = 0; c < kCount; ++c)
      is_fast_path &= descriptor.job.channels[c].bits == 8 && !descriptor.job.channels[c].is_signed;
    if (is_fast_path) {
      (descriptor.coefficient_types[0] == CoefficientType::float32
           ? load_packed_uint8<kCount, true>
           : load_packed_uint8<kCount, false>)(descriptor, y, rows);
      return true;
    }
  }
  return descriptor.needs_int64 ? load_pixels<int64_t, kCount>(descriptor, y, rows)
                                : load_pixels<Lanes<int32_t>, kCount>(descriptor, y, rows);
}

}  // namespace

bool load_row_for_target(const InputDescriptor& descriptor, uint32_t y, std::byte* const* rows) {
  switch (descriptor.job.channel_count) {
    case 1: return load_channels<1>(descriptor, y, rows);
    case 2: return load_channels<2>(descriptor, y, rows);
    case 3: return load_channels<3>(descriptor, y, rows);
    default: return load_channels<4>(descriptor, y, rows);
  }
}

}  // namespace subband::HWY_NAMESPACE
SUBBAND_END_TARGET

#if HWY_ONCE
namespace subband {

HWY_EXPORT(load_row_for_target);

bool pixels::load_row(const InputDescriptor& descriptor, uint32_t y, std::byte* const* rows) {
  return HWY_DYNAMIC_DISPATCH(load_row_for_target)(descriptor, y, rows);
}

}  // namespace subband
#endif
