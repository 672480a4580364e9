// Converts the baselines' int32 planes to interleaved samples. It is vectorized so that it does not inflate subband's
// speed-up.

#include <algorithm>
#include <array>
#include <cmath>

#include "baselines.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "interleave.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace subband::bench::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

void store_rgb(const int32_t* red, const int32_t* green, const int32_t* blue, size_t pixels, uint8_t* out) {
  const hn::ScalableTag<int32_t> wide;
  const hn::Rebind<uint8_t, decltype(wide)> narrow;
  size_t x = 0;
  for (; x + hn::Lanes(wide) <= pixels; x += hn::Lanes(wide)) {
    hn::StoreInterleaved3(hn::DemoteTo(narrow, hn::LoadU(wide, red + x)),
                          hn::DemoteTo(narrow, hn::LoadU(wide, green + x)),
                          hn::DemoteTo(narrow, hn::LoadU(wide, blue + x)), narrow, out + (3 * x));
  }
  for (out += 3 * x; x < pixels; ++x) {
    for (const int32_t value : {red[x], green[x], blue[x]}) *out++ = static_cast<uint8_t>(std::clamp(value, 0, 255));
  }
}

// Full-range BT.601, with 16 bits of fraction.
void store_ycbcr422(const int32_t* luma, const int32_t* blue, const int32_t* red, size_t pixels, uint8_t* out) {
  constexpr size_t kChunkPixels = 256;
  const hn::ScalableTag<int32_t> wide;
  const auto set = [&](int32_t value) HWY_ATTR { return hn::Set(wide, value); };
  const auto load = [&](const int32_t* source)
                        HWY_ATTR { return hn::Clamp(hn::LoadU(wide, source), set(0), set(255)); };
  std::array<std::array<int32_t, kChunkPixels>, 3> chunk{};
  for (size_t first = 0; first < pixels; first += kChunkPixels) {
    const size_t count = std::min(kChunkPixels, pixels - first);
    std::copy_n(luma + first, count, chunk[0].begin());
    for (size_t x = 0; x < count; x += 2) {
      chunk[1][x] = chunk[1][x + 1] = blue[(first + x) / 2];
      chunk[2][x] = chunk[2][x + 1] = red[(first + x) / 2];
    }
    for (size_t x = 0; x < count; x += hn::Lanes(wide)) {
      const auto y = hn::ShiftLeft<16>(load(&chunk[0][x])) + set(1 << 15);
      const auto cb = load(&chunk[1][x]) - set(128);
      const auto cr = load(&chunk[2][x]) - set(128);
      hn::StoreU(hn::ShiftRight<16>(y + (cr * set(91881))), wide, &chunk[0][x]);
      hn::StoreU(hn::ShiftRight<16>(y - (cb * set(22554)) - (cr * set(46802))), wide, &chunk[1][x]);
      hn::StoreU(hn::ShiftRight<16>(y + (cb * set(116130))), wide, &chunk[2][x]);
    }
    store_rgb(chunk[0].data(), chunk[1].data(), chunk[2].data(), count, out + (3 * first));
  }
}

void store_uint16(std::span<const int32_t* const> planes, size_t pixels, uint16_t max_value, uint16_t* out) {
  const hn::ScalableTag<int32_t> wide;
  const hn::Rebind<uint16_t, decltype(wide)> narrow;
  const size_t channels = planes.size();
  size_t x = 0;
  const auto load = [&](size_t c) HWY_ATTR {
    return hn::Min(hn::DemoteTo(narrow, hn::LoadU(wide, planes[c] + x)), hn::Set(narrow, max_value));
  };
  for (; channels == 1 && x + hn::Lanes(wide) <= pixels; x += hn::Lanes(wide)) hn::StoreU(load(0), narrow, out + x);
  for (; channels == 3 && x + hn::Lanes(wide) <= pixels; x += hn::Lanes(wide))
    hn::StoreInterleaved3(load(0), load(1), load(2), narrow, out + (3 * x));
  for (out += channels * x; x < pixels; ++x) {
    for (const int32_t* plane : planes) *out++ = static_cast<uint16_t>(std::clamp<int32_t>(plane[x], 0, max_value));
  }
}

}  // namespace
}  // namespace subband::bench::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace subband::bench {

HWY_EXPORT(store_rgb);
HWY_EXPORT(store_uint16);
HWY_EXPORT(store_ycbcr422);

void read_coded_row(const HostImage& image, const CodingParameters& coding, size_t y, size_t channel, int32_t* row) {
  if (!coding.ycbcr422) return image.read_row(y, channel, row);
  constexpr std::array<std::array<double, 3>, 3> kWeights{
      {{0.299, 0.587, 0.114}, {-0.168736, -0.331264, 0.5}, {0.5, -0.418688, -0.081312}}};
  const size_t step = channel == 0 ? 1 : 2;
  const uint8_t* rgb = &image.bytes[y * image.get_row_bytes()];
  for (size_t x = 0; x < image.width / step; ++x) {
    double sum = 0;
    for (size_t i = 0; i < 3 * step; ++i) sum += kWeights[channel][i % 3] * *rgb++;
    row[x] = static_cast<int32_t>(std::min(std::lround(channel == 0 ? sum : 128 + (sum / 2)), 255L));
  }
}

void convert_ycbcr422(std::span<const int32_t* const> planes, size_t pixels, uint8_t* out) {
  HWY_DYNAMIC_DISPATCH(store_ycbcr422)(planes[0], planes[1], planes[2], pixels, out);
}

void interleave(std::span<const int32_t* const> planes, size_t pixels, const HostImage& layout, uint8_t* out) {
  if (layout.sample_bytes == 1) {
    HWY_DYNAMIC_DISPATCH(store_rgb)(planes[0], planes[1], planes[2], pixels, out);
  } else {
    const auto max_value = static_cast<uint16_t>((1U << layout.get_bit_depth()) - 1);
    HWY_DYNAMIC_DISPATCH(store_uint16)(planes, pixels, max_value, reinterpret_cast<uint16_t*>(out));
  }
}

}  // namespace subband::bench
#endif
