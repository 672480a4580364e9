#include "pixels/box_filter.h"

#include <algorithm>
#include <cmath>
#include <concepts>
#include <cstring>
#include <limits>

#include "pixels/blit.h"
#include "pixels/channel_conversion-inl.h"
#include "simd/scalar.h"

namespace subband::pixels {
namespace {

struct Half {
  uint16_t bits;
};

Range scale_range(Range range, double scale, uint32_t size) {
  const auto scale_index = [&](uint32_t index, uint32_t max) {
    return static_cast<uint32_t>(std::fmin(index * scale, max));
  };
  return {scale_index(range.begin, size - 1),
          std::max(scale_index(range.end, size), scale_index(range.end - 1, size - 1) + 1)};
}

template <class Sample>
double load_sample(const std::byte* source) {
  Sample sample;
  std::memcpy(&sample, source, sizeof sample);
  if constexpr (std::same_as<Sample, Half>) {
    return scalar::half_bits_to_float(int32_t{sample.bits});
  } else {
    return static_cast<double>(sample);
  }
}

template <class Sample>
Sample round_sample(double value) {
  if constexpr (std::same_as<Sample, Half>) {
    return {static_cast<uint16_t>(encode_float_sample(value, SampleType::float16))};
  } else if constexpr (std::integral<Sample>) {
    // INT64_MAX rounds up to a double that is out of range, so the comparison must precede the conversion.
    constexpr Sample kMax = std::numeric_limits<Sample>::max();
    return value >= static_cast<double>(kMax) ? kMax : static_cast<Sample>(std::floor(value + 0.5));
  } else {
    return static_cast<Sample>(value);
  }
}

template <class Sample>
Sample compute_mean(const PixelView& source, Box box, uint32_t channel) {
  double sum = 0;
  for (uint32_t y = box.y.begin; y < box.y.end; ++y) {
    for (uint32_t x = box.x.begin; x < box.x.end; ++x) sum += load_sample<Sample>(source.get_address(x, y, channel));
  }
  return round_sample<Sample>(sum / static_cast<double>(box.area()));
}

}  // namespace

Box BoxFilter::get_source_box(Box box) const {
  return {scale_range(box.x, scale, source_width), scale_range(box.y, scale, source_height)};
}

void BoxFilter::apply(const PixelView& source, const PixelView& output, Box box, uint32_t channel_count,
                      SampleType type) const {
  const auto filter = [&]<class Sample>(Sample) {
    for (uint32_t y = box.y.begin; y < box.y.end; ++y) {
      for (uint32_t x = box.x.begin; x < box.x.end; ++x) {
        const Box support = get_source_box({{x, x + 1}, {y, y + 1}});
        for (uint32_t channel = 0; channel < channel_count; ++channel) {
          const auto mean = compute_mean<Sample>(source, support, channel);
          std::memcpy(output.get_address(x, y, channel), &mean, sizeof mean);
        }
      }
    }
  };
  switch (type) {
    case SampleType::uint8: return filter(uint8_t{});
    case SampleType::int16: return filter(int16_t{});
    case SampleType::uint32: return filter(uint32_t{});
    case SampleType::int32: return filter(int32_t{});
    case SampleType::int64: return filter(int64_t{});
    case SampleType::float16: return filter(Half{});
    case SampleType::float32: return filter(float{});
    case SampleType::float64: return filter(double{});
    default: return filter(uint16_t{});
  }
}

}  // namespace subband::pixels
