// The CPU kernel of process.h. Rows stream from the source through both passes to the destination in strips, so that
// no intermediate image leaves the cache.
#include <algorithm>
#include <cstring>
#include <span>
#include <type_traits>

#include "base/arena.h"
#include "base/interrupt.h"
#include "pixels/process.h"
#include "pixels/store.h"
#include "simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "pixels/process_cpu.cpp"
#include <hwy/foreach_target.h>

#include "pixels/process-inl.h"
#include "pixels/resample-inl.h"
#include "simd/vector-inl.h"

SUBBAND_BEGIN_TARGET
namespace subband::HWY_NAMESPACE {
namespace {

using pixels::ProcessJob;

// Multiplies or divides the color samples of 2-byte or 4-byte pixels by their alpha. It writes whole vectors.
template <bool kDivides>
HWY_NOINLINE void scale_by_alpha(const uint8_t* source, size_t sample_count, uint32_t channel_count,
                                 uint8_t* destination) {
  using Int = Lanes<int32_t>;
  for (size_t x = 0; x < sample_count; x += sizeof(Int)) {
    const Int words = load<Int>(reinterpret_cast<const int32_t*>(source + x));
    Int result = 0;
    SUBBAND_UNROLL
    for (uint32_t index = 0; index < 4; ++index) {
      const uint32_t alpha_index = index | (channel_count - 1);
      const Int alpha = (words >> (8 * alpha_index)) & 0xFF;
      Int sample = (words >> (8 * index)) & 0xFF;
      if (index != alpha_index)
        sample = kDivides ? unpremultiply_alpha(sample, alpha) : premultiply_alpha(sample, alpha);
      result |= sample << (8 * index);
    }
    store(result, reinterpret_cast<int32_t*>(destination + x));
  }
}

// Converts interleaved RGB through three rows of scratch `planes`. It may write one vector past the last pixel.
HWY_NOINLINE void convert_rgb_row(const uint8_t* source, size_t width, const pixels::SrgbTransform& transform_argument,
                                  SampleRows<float> planes, uint8_t* destination) {
  using Real = Lanes<float>;
  const pixels::SrgbTransform transform = transform_argument;
  // Scalar lookups are faster than gathers on AMD processors, and need no deinterleaving.
  for (size_t x = 0; x < round_up<size_t>(width, kLaneCount<Real>); x += kLaneCount<Real>) {
    SUBBAND_UNROLL
    for (size_t lane = 0; lane < kLaneCount<Real>; ++lane) {
      SUBBAND_UNROLL
      for (size_t c = 0; c < 3; ++c)
        planes.get_row(c)[x + lane] = apply_color_curve(source[(3 * (x + lane)) + c], c, transform);
    }
  }
  for (size_t x = 0; x < width; x += kLaneCount<Real>) {
    Real colors[3] = {load<Real>(planes.get_row(0) + x), load<Real>(planes.get_row(1) + x),
                      load<Real>(planes.get_row(2) + x)};
    Lanes<int32_t> samples[3];
    convert_to_srgb(colors, transform, samples);
    auto words = as_unsigned(samples[0] | (samples[1] << 8) | (samples[2] << 16));
#if SUBBAND_VECTORS
    words = compact_bytes<3, 4>(words);
#endif
    store_partial(words, reinterpret_cast<std::byte*>(destination + (3 * x)), sizeof words);
  }
}

template <class Stored>
HWY_INLINE void widen_samples(const std::byte* source, size_t sample_count, float* destination) {
  using Int = Lanes<int32_t>;
  for (size_t x = 0; x < sample_count; x += kLaneCount<Int>)
    store(to_float(load<Int>(reinterpret_cast<const Stored*>(source) + x)), destination + x);
}

// Converts samples of the job's source type to mapped values. It writes whole vectors.
HWY_NOINLINE void load_values(const ProcessJob& job, const std::byte* source, size_t sample_count, float* values) {
  using Real = Lanes<float>;
  switch (job.source_type) {
    case SampleType::uint8: widen_samples<uint8_t>(source, sample_count, values); break;
    case SampleType::uint16: widen_samples<uint16_t>(source, sample_count, values); break;
    case SampleType::int16: widen_samples<int16_t>(source, sample_count, values); break;
    case SampleType::int32: widen_samples<int32_t>(source, sample_count, values); break;
    case SampleType::float32: std::memcpy(values, source, sample_count * sizeof(float)); break;
    default:
      for (size_t x = 0; x < sample_count; ++x) values[x] = load_as_float(source, x, job.source_type);
  }
  const pixels::ValueMap map = job.value_map;
  if (map.is_linear() && !map.linear_map.is_enabled) return;
  for (size_t x = 0; x < sample_count; x += kLaneCount<Real>) store(map_value(load<Real>(values + x), map), values + x);
}

// Copies the low `byte_count` bytes of `count` elements.
template <size_t kBytes = 0>
HWY_INLINE void copy_strided(const std::byte* source, size_t source_stride, size_t count, size_t byte_count,
                             std::byte* destination, size_t destination_stride) {
  if constexpr (kBytes == 0) {
    if (byte_count == 1) return copy_strided<1>(source, source_stride, count, 1, destination, destination_stride);
    if (byte_count == 2) return copy_strided<2>(source, source_stride, count, 2, destination, destination_stride);
    if (byte_count == 4) return copy_strided<4>(source, source_stride, count, 4, destination, destination_stride);
    return copy_strided<8>(source, source_stride, count, 8, destination, destination_stride);
  } else {
    for (size_t i = 0; i < count; ++i)
      std::memcpy(destination + (i * destination_stride), source + (i * source_stride), kBytes);
  }
}

// Writes the rows of a job's destination from filtered samples.
class ResultRowWriter {
 public:
  ResultRowWriter(const ProcessJob& job, ArenaScope& arena)
      : job_(job),
        sample_count_(size_t{job.width} * job.channel_count),
        bytes_(allocate_sample_rows<uint8_t>(arena, sample_count_ + kRowMargin, 2)),
        values_(allocate_sample_rows<float>(arena, sample_count_, 1).data),
        planes_(allocate_sample_rows<float>(arena, job.width, 3)) {}

  // Takes samples of the source's type that were not filtered.
  void write_stored_row(const std::byte* samples, uint32_t y) const {
    const PixelView& view = job_.destination;
    const size_t pixel_bytes = size_t{job_.channel_count} * job_.source_sample_bytes;
    if (job_.arithmetic == pixels::Arithmetic::fixed_point) {
      write_row(reinterpret_cast<const uint8_t*>(samples), y);
    } else if (job_.arithmetic == pixels::Arithmetic::floating_point) {
      load_values(job_, samples, sample_count_, values_);
      write_row(values_, y);
    } else if (view.pixel_stride == pixel_bytes && view.sample_bytes == job_.source_sample_bytes) {
      std::memcpy(view.get_address(0, y, 0), samples, job_.width * pixel_bytes);
    } else {
      for (uint32_t c = 0; c < job_.channel_count; ++c) {
        copy_strided(samples + (size_t{c} * job_.source_sample_bytes), pixel_bytes, job_.width, view.sample_bytes,
                     view.get_address(0, y, c), view.pixel_stride);
      }
    }
  }

  HWY_NOINLINE void write_row(const uint8_t* samples, uint32_t y) const {
    const uint32_t channel_count = job_.channel_count;
    if (job_.premultiplies_alpha) {
      scale_by_alpha<true>(samples, sample_count_, channel_count, bytes_.get_row(0));
      samples = bytes_.get_row(0);
    }
    if (job_.srgb.is_enabled() && channel_count == 3) {
      convert_rgb_row(samples, job_.width, job_.srgb, planes_, bytes_.get_row(1));
      samples = bytes_.get_row(1);
    }
    const bool is_copy = job_.destination.pixel_stride == channel_count && job_.destination.sample_bytes == 1;
    if (channel_count == 1 || channel_count == 3 || (is_copy && !job_.srgb.is_enabled()))
      return pixels::store_uint8_row(samples, channel_count, job_.destination, {0, job_.width}, y);
    widen_samples<uint8_t>(reinterpret_cast<const std::byte*>(samples), sample_count_, values_);
    write_row(values_, y);
  }

  HWY_NOINLINE void write_row(const float* values, uint32_t y) const {
    const uint32_t color_count = job_.srgb.is_enabled() ? 3 : 0;
    for (uint32_t c = 0; c < color_count; ++c) quantize_channel(values, c, planes_.get_row(c));
    if (color_count != 0) convert_planes();
    for (uint32_t c = 0; c < job_.channel_count; ++c) {
      float* const plane = planes_.get_row(c < color_count ? c : 0);
      if (c >= color_count) quantize_channel(values, c, plane);
      write_channel(plane, y, c);
    }
  }

 private:
  using Int = Lanes<int32_t>;
  using Real = Lanes<float>;

  HWY_NOINLINE void quantize_channel(const float* values, uint32_t channel, float* plane) const {
    const size_t width = job_.width;
    if (job_.channel_count > 1) {
      // The lanes after the last pixel also index the sRGB curves, so they must not be NaN.
      store(Real(0.0F), plane + round_up<size_t>(width, kLaneCount<Real>) - kLaneCount<Real>);
      for (size_t x = 0; x < width; ++x) plane[x] = values[(x * job_.channel_count) + channel];
      values = plane;
    }
    for (size_t x = 0; x < width; x += kLaneCount<Real>)
      store(quantize_value(load<Real>(values + x), job_, channel), plane + x);
  }

  HWY_NOINLINE void convert_planes() const {
    for (size_t x = 0; x < job_.width; x += kLaneCount<Real>) {
      Real colors[3];
      SUBBAND_UNROLL
      for (int c = 0; c < 3; ++c)
        colors[c] = apply_color_curve(round_to_int(load<Real>(planes_.get_row(c) + x)), c, job_.srgb);
      Int samples[3];
      convert_to_srgb(colors, job_.srgb, samples);
      SUBBAND_UNROLL
      for (int c = 0; c < 3; ++c) store(to_float(samples[c]), planes_.get_row(c) + x);
    }
  }

  // Overwrites `plane`.
  HWY_NOINLINE void write_channel(float* plane, uint32_t y, uint32_t channel) const {
    const PixelView view = job_.destination;
    const ChannelConversion conversion = view.conversions[channel];
    const size_t width = job_.width;
    std::byte* const destination = view.get_address(0, y, channel);
    if (is_wide_type(job_.result_type)) {
      for (size_t x = 0; x < width; ++x) {
        const int64_t sample = encode_wide_value(plane[x], job_.result_type);
        copy_strided(reinterpret_cast<const std::byte*>(&sample), 0, 1, view.sample_bytes,
                     destination + (x * view.pixel_stride), 0);
      }
      return;
    }
    const bool is_contiguous = view.pixel_stride == view.sample_bytes && view.sample_bytes > 1;
    for (size_t x = 0; x < width; x += kLaneCount<Real>) {
      auto words = as_unsigned(encode_value(load<Real>(plane + x), conversion));
      if (is_contiguous) {
#if SUBBAND_VECTORS
        if (view.sample_bytes == 2) words = compact_bytes<2, 4>(words);
#endif
        store_partial(words, destination + (x * view.sample_bytes), (width - x) * view.sample_bytes);
      } else {
        store(words, reinterpret_cast<uint32_t*>(plane + x));
      }
    }
    if (!is_contiguous)
      copy_strided(reinterpret_cast<std::byte*>(plane), 4, width, view.sample_bytes, destination, view.pixel_stride);
  }

  const ProcessJob& job_;
  size_t sample_count_;
  SampleRows<uint8_t> bytes_;
  float* values_;
  SampleRows<float> planes_;
};

// Copies the pixel at each of `offsets`. If kCopiedBytes is not 0, it copies that many bytes for each.
template <size_t kCopiedBytes>
HWY_NOINLINE void gather_pixels(const std::byte* source, std::span<const size_t> offsets, size_t pixel_bytes,
                                std::byte* destination) {
#pragma GCC unroll 4
  for (const size_t offset : offsets) {
    std::memcpy(destination, source + offset, kCopiedBytes != 0 ? kCopiedBytes : pixel_bytes);
    destination += pixel_bytes;
  }
}

// For a job that keeps its size, or takes the nearest pixels.
void process_unfiltered_rows(const ProcessJob& job, Range rows) {
  ArenaScope arena;
  const ResultRowWriter writer(job, arena);
  const size_t pixel_bytes = size_t{job.channel_count} * job.source_sample_bytes;
  std::byte* const gathered = allocate_sample_rows<std::byte>(arena, job.width * pixel_bytes, 1).data;
  const std::span<size_t> offsets = arena.allocate<size_t>(job.horizontal.is_enabled() ? job.width : 0);
  for (size_t x = 0; x < offsets.size(); ++x) offsets[x] = job.horizontal.get_taps(x).begin * pixel_bytes;
  for (uint32_t y = rows.begin; y < rows.end; ++y) {
    if (y % 64 == 0) Interrupt::check();
    const std::byte* row = job.source + (job.vertical.get_nearest(y) * job.get_source_stride());
    if (job.horizontal.is_enabled()) {
      pixel_bytes <= 8 ? gather_pixels<8>(row, offsets, pixel_bytes, gathered)
                       : gather_pixels<0>(row, offsets, pixel_bytes, gathered);
      row = gathered;
    }
    writer.write_stored_row(row, y);
  }
}

// Filters a band of the destination's rows. The vertical pass reads a sliding window of its input rows, which are
// those of the source after its conversion and after a horizontal first pass.
template <class Sample>
class BandResampler {
 public:
  BandResampler(const ProcessJob& job, Range rows)
      : job_(job),
        rows_(rows),
        is_horizontal_first_(job.horizontal.is_enabled() && !job.is_vertical_first),
        converts_source_(std::is_same_v<Sample, float> || job.premultiplies_alpha),
        source_samples_(size_t{job.source_width} * job.channel_count),
        window_samples_(size_t{job.get_intermediate_width()} * job.channel_count),
        input_rows_{get_taps(rows.begin).begin, get_taps(rows.end - 1).end},
        window_rows_{input_rows_.begin, input_rows_.begin},
        writer_(job, arena_),
        horizontal_(job, arena_) {
    // With twice the taps, sliding the window moves each row less than once.
    const uint32_t max_tap_count = job.vertical.is_enabled() ? job.vertical.record_size - 2 : 0;
    window_capacity_ = std::min<uint64_t>(input_rows_.size(), (uint64_t{2} * max_tap_count) + kStrip);
    if (is_horizontal_first_ || converts_source_)
      window_ = allocate_sample_rows<Sample>(arena_, window_samples_, window_capacity_);
    if (is_horizontal_first_ && converts_source_)
      converted_ = allocate_sample_rows<Sample>(arena_, source_samples_, std::min(kStrip, input_rows_.size()));
  }

  HWY_NOINLINE void run() {
    const bool is_horizontal_last = job_.horizontal.is_enabled() && !is_horizontal_first_;
    const uint32_t strip_rows = is_horizontal_last ? std::min(kStrip, rows_.size()) : 1;
    const auto strip = allocate_sample_rows<Sample>(arena_, window_samples_, strip_rows);
    const auto result = allocate_sample_rows<Sample>(arena_, size_t{job_.width} * job_.channel_count, strip_rows);
    for (uint32_t first = rows_.begin; first < rows_.end; first += strip_rows) {
      if ((first - rows_.begin) % 64 == 0) Interrupt::check();
      if (!job_.vertical.is_enabled()) {
        writer_.write_row(get_input_rows(get_taps(first)).data, first);
        continue;
      }
      const uint32_t row_count = std::min(strip_rows, rows_.end - first);
      for (uint32_t y = first; y < first + row_count; ++y) {
        const Range taps = get_taps(y);
        const SampleRows<const Sample> input = get_input_rows(taps);
        filter_lines(input.data, input.stride, taps.size(), job_.vertical.get_weights(y), window_samples_,
                     strip.get_row(y - first));
      }
      if (is_horizontal_last) horizontal_.filter_strip({strip.data, strip.stride}, row_count, result);
      for (uint32_t i = 0; i < row_count; ++i)
        writer_.write_row((is_horizontal_last ? result : strip).get_row(i), first + i);
    }
  }

 private:
  static constexpr uint32_t kStrip = kStripRows<Sample>;

  [[nodiscard]] Range get_taps(uint32_t y) const {
    return job_.vertical.is_enabled() ? job_.vertical.get_taps(y) : Range{y, y + 1};
  }

  // Returns the source's rows from `first` on. If they need converting, it stores `row_count` of them in `buffer`.
  [[nodiscard]] SampleRows<const Sample> load_source_rows(uint32_t first, uint32_t row_count,
                                                          SampleRows<Sample> buffer) const {
    const SampleRows<const std::byte> source{job_.source + (first * job_.get_source_stride()),
                                             job_.get_source_stride()};
    if (!converts_source_) return {reinterpret_cast<const Sample*>(source.data), source.stride};
    for (uint32_t i = 0; i < row_count; ++i) {
      if constexpr (std::is_same_v<Sample, float>) {
        load_values(job_, source.get_row(i), source_samples_, buffer.get_row(i));
      } else {
        scale_by_alpha<false>(reinterpret_cast<const uint8_t*>(source.get_row(i)), source_samples_, job_.channel_count,
                              buffer.get_row(i));
      }
    }
    return {buffer.data, buffer.stride};
  }

  HWY_NOINLINE SampleRows<const Sample> get_input_rows(Range taps) {
    if (window_.data == nullptr) return load_source_rows(taps.begin, 0, {});
    while (window_rows_.end < taps.end) {
      // Only the horizontal pass needs whole strips. Other rows are converted just before they are read.
      const uint32_t row_count = is_horizontal_first_ ? std::min(kStrip, input_rows_.end - window_rows_.end) : 1;
      if (window_rows_.size() + row_count > window_capacity_) {
        const Range kept{std::min(taps.begin, window_rows_.end), window_rows_.end};
        std::memmove(window_.data, window_.get_row(kept.begin - window_rows_.begin),
                     kept.size() * window_.stride * sizeof(Sample));
        window_rows_ = kept;
      }
      const SampleRows<Sample> free_rows{window_.get_row(window_rows_.size()), window_.stride};
      const auto source = load_source_rows(window_rows_.end, row_count, is_horizontal_first_ ? converted_ : free_rows);
      if (is_horizontal_first_) horizontal_.filter_strip(source, row_count, free_rows);
      window_rows_.end += row_count;
    }
    return {window_.get_row(taps.begin - window_rows_.begin), window_.stride};
  }

  ArenaScope arena_;
  const ProcessJob& job_;
  Range rows_;
  bool is_horizontal_first_;
  bool converts_source_;
  size_t source_samples_;
  size_t window_samples_;
  // The input rows that the band needs, and those that are in the window.
  Range input_rows_;
  Range window_rows_;
  size_t window_capacity_ = 0;
  SampleRows<Sample> window_;
  SampleRows<Sample> converted_;
  ResultRowWriter writer_;
  HorizontalPass<Sample> horizontal_;
};

}  // namespace

void process_rows_for_target(const ProcessJob& job, Range rows) {
  if (job.is_nearest || (!job.horizontal.is_enabled() && !job.vertical.is_enabled())) {
    process_unfiltered_rows(job, rows);
  } else if (job.arithmetic == pixels::Arithmetic::fixed_point) {
    BandResampler<uint8_t>(job, rows).run();
  } else {
    BandResampler<float>(job, rows).run();
  }
}

}  // namespace subband::HWY_NAMESPACE
SUBBAND_END_TARGET

#if HWY_ONCE
namespace subband {

HWY_EXPORT(process_rows_for_target);

void pixels::process_rows(const ProcessJob& job, Range rows) {
  HWY_DYNAMIC_DISPATCH(process_rows_for_target)(job, rows);
}

}  // namespace subband
#endif
