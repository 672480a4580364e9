// The CPU kernels of store.h. Each lane converts one pixel of a row.
#include <algorithm>
#include <cstring>

#include "pixels/row_kernel.h"
#include "pixels/store.h"
#include "simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "pixels/store_cpu.cpp"
#include <hwy/foreach_target.h>

#include "pixels/channel_conversion-inl.h"
#include "pixels/color_transform-inl.h"
#include "simd/vector-inl.h"

SUBBAND_BEGIN_TARGET
namespace subband::HWY_NAMESPACE {
namespace {

using pixels::ChannelView;
using pixels::OutputDescriptor;
using pixels::RowKernel;

// Writes the first kBytes bytes of each kStrideBytes bytes of `words` to one pixel, for at most `pixel_count` pixels.
template <size_t kBytes, size_t kStrideBytes, class Word>
HWY_INLINE void write_packed(Word words, std::byte* destination, size_t pixel_stride, size_t pixel_count) {
  if (pixel_stride == kBytes) {
    store_partial(compact_bytes<kBytes, kStrideBytes>(words), destination, pixel_count * kBytes);
    return;
  }
  LaneType<Word> lanes[kLaneCount<Word>];
  store(words, lanes);
  for (size_t i = 0; i < min(pixel_count, sizeof words / kStrideBytes); ++i) {
    std::memcpy(destination + (i * pixel_stride), &lanes[i * kStrideBytes / 4], kBytes);
  }
}

// Writes tightly packed pixels of kCount 32-bit samples.
template <int kCount, class Int>
HWY_INLINE void write_words(const Int* samples, std::byte* destination, size_t pixel_count) {
  using Word = Lanes<uint32_t>;
  const size_t byte_count = pixel_count * kCount * 4;
  SUBBAND_UNROLL
  for (uint32_t vector_index = 0; vector_index < kCount; ++vector_index) {
    if (vector_index * sizeof(Int) >= byte_count) break;
    const Word word_indices = make_lane_indices<Word>() + (vector_index * kLaneCount<Int>);
    const Word pixels = (word_indices * ceil_div<uint32_t>(256, kCount)) >> 8;
    Int words = permute(samples[0], pixels);
    SUBBAND_UNROLL
    for (uint32_t c = 1; c < kCount; ++c)
      words = select(word_indices - (pixels * uint32_t{kCount}) == c, permute(samples[c], pixels), words);
    store_partial(words, destination + (vector_index * sizeof(Int)), byte_count - (vector_index * sizeof(Int)));
  }
}

// Writes kCount interleaved channels of kBytes bytes each.
template <int kBytes, int kCount, class Int>
HWY_INLINE void write_channels(const Int* samples, std::byte* destination, size_t pixel_stride, size_t pixel_count) {
  if constexpr (Scalar<Int>) {
    for (size_t c = 0; c < kCount; ++c)
      std::memcpy(destination + (c * kBytes), &samples[c], min<size_t>(kBytes, sizeof(Int)));
  } else if constexpr (kBytes * kCount <= 8) {
    Lanes<uint32_t> words[2];
    pack_samples<kBytes, kCount>(samples, words);
    if constexpr (kBytes * kCount <= 4) {
      write_packed<kBytes * kCount, 4>(words[0], destination, pixel_stride, pixel_count);
    } else {
      constexpr size_t kHalf = kLaneCount<Int> / 2;
      interleave(words[0], words[1]);
      write_packed<kBytes * kCount, 8>(words[0], destination, pixel_stride, pixel_count);
      if (pixel_count > kHalf)
        write_packed<kBytes * kCount, 8>(words[1], destination + (kHalf * pixel_stride), pixel_stride,
                                         pixel_count - kHalf);
    }
  } else {
    write_words<kCount>(samples, destination, pixel_count);
  }
}

template <int kCount, bool kAllowWords = true, class Int>
HWY_INLINE void write_pixels(const Int* samples, const ChannelView& view, size_t x, size_t pixel_count) {
  std::byte* const destination = view.origin + (x * view.pixel_stride);
  if (view.sample_bytes == 1) {
    write_channels<1, kCount>(samples, destination, view.pixel_stride, pixel_count);
  } else if (view.sample_bytes == 2) {
    write_channels<2, kCount>(samples, destination, view.pixel_stride, pixel_count);
  } else if (kAllowWords && view.sample_bytes == 4) {
    write_channels<4, kCount>(samples, destination, view.pixel_stride, pixel_count);
  } else if constexpr (sizeof(LaneType<Int>) == 8) {
    write_channels<8, kCount>(samples, destination, view.pixel_stride, pixel_count);
  }
}

HWY_INLINE uint32_t get_float_channel_mask(const OutputDescriptor& descriptor) {
  uint32_t mask = 0;
  for (int c = 0; c < descriptor.job.channel_count; ++c)
    mask |= descriptor.coefficient_types[c] == CoefficientType::float32 ? 1U << c : 0;
  return mask;
}

// The value of kFloatChannelMask that selects the general path, which reads the mask at run time. Any other value
// selects the fast path, for passthrough jobs with samples of one or two bytes.
constexpr uint32_t kGeneralPath = ~0U;

template <class Int, int kCount, uint32_t kFloatChannelMask>
HWY_NOINLINE void store_pixels(const OutputDescriptor& descriptor_argument, const std::byte* const* row_pointers,
                               uint32_t y) {
  using Real = PixelVector<Int, kCount>::Real;
  // Local copies stay in registers, because the stores below cannot alias them.
  const OutputDescriptor descriptor = descriptor_argument;
  const uint32_t float_channel_mask =
      kFloatChannelMask == kGeneralPath ? get_float_channel_mask(descriptor_argument) : kFloatChannelMask;
  const std::byte* rows[kCount];
  ChannelView views[kCount];
  SUBBAND_UNROLL
  for (int c = 0; c < kCount; ++c) {
    rows[c] = row_pointers[c];
    views[c] = descriptor.channel_views[c];
    views[c].origin += (y - descriptor.job.box.y.begin) * views[c].row_stride;
  }
  const ChannelView& first = views[0];
  const bool is_interleaved =
      descriptor.is_interleaved && (first.sample_bytes <= 2 || first.pixel_stride == size_t{4} * kCount);
  constexpr bool kIsGeneralPath = kFloatChannelMask == kGeneralPath;
  const size_t width = descriptor.job.box.x.size();
  for (size_t x = 0; x < width; x += kLaneCount<Int>) {
    PixelVector<Int, kCount> pixels;
    SUBBAND_UNROLL
    for (int c = 0; c < kCount; ++c) {
      pixels.float_samples[c] = 0.0F;
      pixels.samples[c] = 0;
      if (((float_channel_mask >> c) & 1) != 0) {
        pixels.float_samples[c] =
            load<Real>(reinterpret_cast<const float*>(rows[c]) + x) * descriptor.job.channels[c].scale;
      } else if (sizeof(LaneType<Int>) == 4 || descriptor.coefficient_types[c] == CoefficientType::int32) {
        pixels.samples[c] = load<Int>(reinterpret_cast<const int32_t*>(rows[c]) + x);
      } else {
        pixels.samples[c] = load<Int>(reinterpret_cast<const LaneType<Int>*>(rows[c]) + x);
      }
    }
    pixels.apply_inverse_transforms(descriptor.job, float_channel_mask);
    if (kIsGeneralPath && !descriptor.is_passthrough) pixels.map_to_output(descriptor);
    if (kIsGeneralPath && descriptor.has_conversion) {
      SUBBAND_UNROLL
      for (int c = 0; c < kCount; ++c) pixels.samples[c] = convert_sample(pixels.samples[c], views[c].conversion);
    }
    if (kCount == 1 || is_interleaved) {
      write_pixels<kCount, kIsGeneralPath>(pixels.samples, first, x, width - x);
      continue;
    }
    SUBBAND_UNROLL
    for (int c = 0; c < kCount; ++c) {
      if (c < descriptor.view_count) write_pixels<1, kIsGeneralPath>(&pixels.samples[c], views[c], x, width - x);
    }
  }
}

#if SUBBAND_VECTORS
// Loads samples of a plane of Coefficient, rounds them, and clamps them to the signed range with maximum `max_value`.
template <class Coefficient>
HWY_INLINE Lanes<int32_t> load_clamped(const Coefficient* source, int32_t max_value) {
  const auto samples = load<Lanes<Coefficient>>(source);
  if constexpr (std::is_same_v<Coefficient, float>) {
    return round_and_clamp<Lanes<int32_t>>(samples, ~max_value, max_value);
  } else {
    return min(max(samples, ~max_value), max_value);
  }
}

HWY_INLINE std::byte* get_output_row(const OutputDescriptor& descriptor, uint32_t y) {
  const ChannelView& view = descriptor.channel_views[0];
  return add_offset(view.origin, (y - descriptor.job.box.y.begin) * view.row_stride);
}

// Writes one channel of contiguous samples. Before the DC level shift they fit Sample, which is signed.
template <class Coefficient, class Sample>
HWY_NOINLINE void store_gray_pixels(const OutputDescriptor& descriptor, const std::byte* const* rows, uint32_t y) {
  namespace hn = simd::hn;
  const std::byte* const row = rows[0];
  const Channel& channel = descriptor.job.channels[0];
  std::byte* const destination = get_output_row(descriptor, y);
  const size_t width = descriptor.job.box.x.size();
  constexpr size_t kCount = kLaneCount<Lanes<int32_t>>;
  const hn::Rebind<Sample, simd::Tag<int32_t>> tag;
  const int32_t max_value = (1 << (channel.bits - 1)) - 1;
  const auto level_shift = hn::Set(tag, static_cast<Sample>(channel.is_signed ? 0 : max_value + 1));
  const auto convert = [&](size_t x, void* output) SUBBAND_LAMBDA {
    const auto samples = load_clamped(reinterpret_cast<const Coefficient*>(row) + x, max_value);
    hn::StoreU(hn::DemoteTo(tag, samples.raw) + level_shift, tag, static_cast<Sample*>(output));
  };
  size_t x = 0;
  for (; x + kCount <= width; x += kCount) convert(x, destination + (x * sizeof(Sample)));
  if (x == width) return;
  Sample tail[kCount];
  convert(x, tail);
  std::memcpy(destination + (x * sizeof(Sample)), tail, (width - x) * sizeof(Sample));
}

// Saturates three channels to int8, adds the DC level shift, and interleaves them at the start of a vector.
HWY_INLINE Lanes<uint32_t> pack_rgb8(Lanes<int32_t> red, Lanes<int32_t> green, Lanes<int32_t> blue) {
  namespace hn = simd::hn;
  using Words = Lanes<uint32_t>;
  alignas(16) static constexpr uint8_t kByteIndices[16] = {0, 4, 8, 1, 5, 9, 2, 6, 10, 3, 7, 11};
  alignas(64) static constexpr uint32_t kWordIndices[16] = {0, 1, 2, 4, 5, 6, 8, 9, 10, 12, 13, 14};
  // These instructions concatenate their operands within each 128-bit block.
  const auto red_green = hn::ReorderDemote2To(simd::Tag<int16_t>(), red.raw, green.raw);
  const auto blue_blue = hn::ReorderDemote2To(simd::Tag<int16_t>(), blue.raw, blue.raw);
#if SUBBAND_AVX512
  const simd::Raw<int8_t> planar{_mm512_packs_epi16(red_green.raw, blue_blue.raw)};
#elif HWY_ARCH_X86
  const simd::Raw<int8_t> planar{_mm256_packs_epi16(red_green.raw, blue_blue.raw)};
#else
  const simd::Raw<int8_t> planar(vqmovn_high_s16(vqmovn_s16(red_green.raw), blue_blue.raw));
#endif
  const Words blocks(simd::as_words(hn::TableLookupBytes(planar, hn::LoadDup128(simd::Tag<uint8_t>(), kByteIndices))));
  // The lanes after the pixels are unused, but their indices must be in range too.
  const Words word_indices = load<Words>(kWordIndices) & uint32_t{kLaneCount<Words> - 1};
  return (sizeof(Words) > 16 ? permute(blocks, word_indices) : blocks) ^ 0x80808080U;
}

// Writes tightly packed pixels of three unsigned 8-bit channels.
template <class Coefficient, bool kHasTransform>
HWY_NOINLINE void store_rgb8_pixels(const OutputDescriptor& descriptor, const std::byte* const* row_pointers,
                                    uint32_t y) {
  using V = Lanes<Coefficient>;
  std::byte* destination = get_output_row(descriptor, y);
  const size_t width = descriptor.job.box.x.size();
  const std::byte* const rows[3] = {row_pointers[0], row_pointers[1], row_pointers[2]};
  const auto convert = [&](size_t x) SUBBAND_LAMBDA {
    V samples[3];
    SUBBAND_UNROLL
    for (int c = 0; c < 3; ++c) samples[c] = load<V>(reinterpret_cast<const Coefficient*>(rows[c]) + x);
    if constexpr (std::is_same_v<Coefficient, float>) {
      if (kHasTransform) apply_inverse_ict(samples[0], samples[1], samples[2]);
      // The conversion of a large negative value gives INT32_MIN, so only the upper bound needs clamping.
      const auto round_sample = [](V sample) SUBBAND_LAMBDA { return round_to_int(min(sample, INT8_MAX)); };
      return pack_rgb8(round_sample(samples[0]), round_sample(samples[1]), round_sample(samples[2]));
    } else {
      if (kHasTransform) apply_inverse_rct(samples[0], samples[1], samples[2]);
      return pack_rgb8(samples[0], samples[1], samples[2]);
    }
  };
  size_t x = 0;
  constexpr size_t kCount = kLaneCount<V>;
  const size_t prefetch_offset = 2 * descriptor.channel_views[0].row_stride;
  for (; x + (2 * kCount) <= width; x += 2 * kCount, destination += 6 * kCount) {
    // The hardware prefetcher does not follow the rows of a strip of a wide image.
    __builtin_prefetch(add_offset(destination, prefetch_offset), 1);
    if (6 * kCount > 64) __builtin_prefetch(add_offset(destination + (3 * kCount), prefetch_offset), 1);
    // The second store overwrites the end of the first.
    store_partial(convert(x), destination, sizeof(V));
    store_partial(convert(x + kCount), destination + (3 * kCount), 3 * kCount);
  }
  for (; x < width; x += kCount, destination += 3 * kCount)
    store_partial(convert(x), destination, 3 * min(width - x, kCount));
}

// Returns a kernel if the pixels have one of the most common formats, which saturating pack instructions produce, and
// otherwise null. The job must be a passthrough without conversion, whose planes all have type Coefficient.
template <class Coefficient, int kCount>
HWY_INLINE RowKernel select_packed_kernel(const OutputDescriptor& descriptor) {
  const OutputJob& job = descriptor.job;
  const ChannelView& view = descriptor.channel_views[0];
  if (!descriptor.is_interleaved || view.pixel_stride != size_t{kCount} * view.sample_bytes) return nullptr;
  for (const Channel& channel : std::span(job.channels, kCount)) {
    if (channel.scale != 1 || channel.bits > 8 * view.sample_bytes) return nullptr;
    if (kCount == 3 && (view.sample_bytes != 1 || channel.bits != 8 || channel.is_signed)) return nullptr;
  }
  if constexpr (kCount == 3) {
    return job.transform != ComponentTransform::none ? store_rgb8_pixels<Coefficient, true>
                                                     : store_rgb8_pixels<Coefficient, false>;
  } else {
    return view.sample_bytes == 1 ? store_gray_pixels<Coefficient, int8_t> : store_gray_pixels<Coefficient, int16_t>;
  }
}
#else
template <class Coefficient, int kCount>
HWY_INLINE RowKernel select_packed_kernel(const OutputDescriptor&) {
  return nullptr;
}
#endif

template <int kCount>
HWY_INLINE RowKernel select_channel_kernel(const OutputDescriptor& descriptor) {
  constexpr uint32_t kAllChannels = (1U << kCount) - 1;
  if (descriptor.needs_int64) return store_pixels<int64_t, kCount, kGeneralPath>;
  if constexpr (kCount % 2 == 1) {
    const uint32_t float_channel_mask = get_float_channel_mask(descriptor);
    const bool is_fast_path =
        descriptor.is_passthrough && !descriptor.has_conversion &&
        std::ranges::none_of(descriptor.channel_views, [](const ChannelView& view) { return view.sample_bytes > 2; });
    if (is_fast_path && float_channel_mask == 0) {
      const RowKernel kernel = select_packed_kernel<int32_t, kCount>(descriptor);
      return kernel != nullptr ? kernel : store_pixels<Lanes<int32_t>, kCount, 0>;
    }
    if (is_fast_path && float_channel_mask == kAllChannels) {
      const RowKernel kernel = select_packed_kernel<float, kCount>(descriptor);
      return kernel != nullptr ? kernel : store_pixels<Lanes<int32_t>, kCount, kAllChannels>;
    }
  }
  return store_pixels<Lanes<int32_t>, kCount, kGeneralPath>;
}

template <int kCount, class Sample, class Int = Lanes<int32_t>>
HWY_INLINE void store_integer_pixels(const Sample* source, const PixelView& output, Range columns, uint32_t y) {
  ChannelView views[kCount];
  for (uint32_t c = 0; c < kCount; ++c) {
    views[c] = {output.get_address(columns.begin, y, c),
                0,
                output.pixel_stride,
                static_cast<uint8_t>(output.sample_bytes),
                0,
                output.conversions != nullptr ? output.conversions[c] : ChannelConversion{}};
  }
  const bool is_interleaved = output.pixel_stride == size_t{kCount} * output.sample_bytes;
  const size_t width = columns.size();
  for (size_t x = 0; x < width; x += kLaneCount<Int>) {
    Int samples[kCount];
    SUBBAND_UNROLL
    for (int c = 0; c < kCount; ++c) {
      if constexpr (Scalar<Int> || kCount == 1) {
        samples[c] = load<Int>(source + (x * kCount) + c);
      } else {
        const auto words = as_unsigned(load<Int>(reinterpret_cast<const int32_t*>(source + (x * kCount))));
        samples[c] = as_signed((expand_bytes<kCount, 4>(words) >> (8 * c)) & 0xFFU);
      }
      if (views[c].conversion.changes_bits()) samples[c] = normalize_sample(to_float(samples[c]), views[c].conversion);
      if (!is_interleaved) write_pixels<1>(&samples[c], views[c], x, width - x);
    }
    if (is_interleaved) write_pixels<kCount>(samples, views[0], x, width - x);
  }
}

template <class Word>
HWY_INLINE void replicate_samples(const LaneType<Word>* source, Range plane, uint32_t subsampling, Range pixels,
                                  LaneType<Word>* destination) {
  // Multiplying by the reciprocal is an exact division here, because the dividends are below `subsampling` + 16.
  const uint32_t reciprocal = ceil_div(1U << 20, subsampling);
  for (size_t offset = 0; offset < pixels.size(); offset += kLaneCount<Word>) {
    const auto x = static_cast<uint32_t>(pixels.begin + offset);
    const uint32_t first = std::clamp(x / subsampling, plane.begin, plane.end - 1);
    Word samples = load<Word>(source + (first - plane.begin));
    if constexpr (!Scalar<Word>) {
      const uint32_t before_plane = x / subsampling < first ? first - (x / subsampling) : 0;
      const Word offsets = ((make_lane_indices<Word>() + (x % subsampling)) * reciprocal) >> 20;
      samples = permute(samples, min(max(offsets, before_plane) - before_plane, plane.end - 1 - first));
    }
    store(samples, destination + offset);
  }
}

}  // namespace

RowKernel select_row_kernel_for_target(const OutputDescriptor& descriptor) {
  switch (descriptor.job.channel_count) {
    case 1: return select_channel_kernel<1>(descriptor);
    case 2: return select_channel_kernel<2>(descriptor);
    case 3: return select_channel_kernel<3>(descriptor);
    default: return select_channel_kernel<4>(descriptor);
  }
}

void store_uint16_row_for_target(const uint16_t* source, const PixelView& output, Range columns, uint32_t y) {
  store_integer_pixels<1>(source, output, columns, y);
}

void store_uint8_row_for_target(const uint8_t* source, uint32_t channel_count, const PixelView& output, Range columns,
                                uint32_t y) {
  channel_count == 1 ? store_integer_pixels<1>(source, output, columns, y)
                     : store_integer_pixels<3>(source, output, columns, y);
}

void replicate_row_for_target(const std::byte* source, const PlaneView& plane, uint32_t subsampling, Range pixels,
                              std::byte* destination) {
  if (plane.coefficient_type == CoefficientType::int64) {
    replicate_samples<uint64_t>(reinterpret_cast<const uint64_t*>(source), plane.box.x, subsampling, pixels,
                                reinterpret_cast<uint64_t*>(destination));
  } else {
    replicate_samples<Lanes<uint32_t>>(reinterpret_cast<const uint32_t*>(source), plane.box.x, subsampling, pixels,
                                       reinterpret_cast<uint32_t*>(destination));
  }
}

}  // namespace subband::HWY_NAMESPACE
SUBBAND_END_TARGET

#if HWY_ONCE
namespace subband {

HWY_EXPORT(select_row_kernel_for_target);
HWY_EXPORT(store_uint8_row_for_target);
HWY_EXPORT(store_uint16_row_for_target);
HWY_EXPORT(replicate_row_for_target);

pixels::RowKernel pixels::select_row_kernel(const OutputDescriptor& descriptor) {
  return HWY_DYNAMIC_DISPATCH(select_row_kernel_for_target)(descriptor);
}

void pixels::store_row(const OutputDescriptor& descriptor, const std::byte* const* rows, uint32_t y) {
  select_row_kernel(descriptor)(descriptor, rows, y);
}

void pixels::store_uint8_row(const uint8_t* source, uint32_t channel_count, const PixelView& output, Range columns,
                             uint32_t y) {
  if (output.sample_bytes == 1 && output.pixel_stride == channel_count) {
    std::memcpy(output.get_address(columns.begin, y, 0), source, size_t{columns.size()} * channel_count);
  } else {
    HWY_DYNAMIC_DISPATCH(store_uint8_row_for_target)(source, channel_count, output, columns, y);
  }
}

void pixels::store_uint16_row(const uint16_t* source, const PixelView& output, Range columns, uint32_t y) {
  HWY_DYNAMIC_DISPATCH(store_uint16_row_for_target)(source, output, columns, y);
}

void pixels::replicate_row(const std::byte* source, const PlaneView& plane, uint32_t subsampling, Range pixels,
                           std::byte* destination) {
  HWY_DYNAMIC_DISPATCH(replicate_row_for_target)(source, plane, subsampling, pixels, destination);
}

}  // namespace subband
#endif
