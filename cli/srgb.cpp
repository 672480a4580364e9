// The --srgb writer. It scales each channel from its own range, and converts colors through the ICC profile.
#include <lcms2.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <optional>

#include "base/fail.h"
#include "writers.h"

namespace subband::cli {
namespace {

using Profile = std::unique_ptr<void, decltype(&cmsCloseProfile)>;
using Transform = std::unique_ptr<void, decltype(&cmsDeleteTransform)>;

constexpr uint32_t kFullScale = 65535;

uint8_t to_8_bits(uint32_t value) { return static_cast<uint8_t>((value + 128) / 257); }

// Returns sRGB, or a gray profile with the sRGB tone curve.
Profile make_srgb_profile(bool is_gray) {
  Profile srgb(cmsCreate_sRGBProfile(), cmsCloseProfile);
  if (!is_gray || !srgb) return srgb;
  const auto* curve = static_cast<const cmsToneCurve*>(cmsReadTag(srgb.get(), cmsSigGreenTRCTag));
  return {cmsCreateGrayProfile(cmsD50_xyY(), curve), cmsCloseProfile};
}

// Applies the sRGB transfer function (IEC 61966-2-1).
uint8_t encode_linear(uint16_t value) {
  static const std::vector<uint8_t> table = [] {
    std::vector<uint8_t> levels(kFullScale + 1);
    for (uint32_t index = 0; uint8_t& level : levels) {
      const double intensity = static_cast<double>(index++) / kFullScale;
      level = static_cast<uint8_t>(std::lround(
          255 * (intensity <= 0.0031308 ? 12.92 * intensity : 1.055 * std::pow(intensity, 1 / 2.4) - 0.055)));
    }
    return levels;
  }();
  return table[value];
}

// An unoptimized lcms2 transform takes about 300 ns for a pixel, and images repeat their colors. So this keeps its
// results in a direct-mapped cache.
class CachedTransform {
 public:
  // A pixel has `input_count` 16-bit samples, and `output_count` 8-bit ones. Both are at most 4.
  CachedTransform(Transform transform, size_t input_count, size_t output_count, uint64_t pixel_count)
      : transform_(std::move(transform)),
        input_count_(input_count),
        output_count_(output_count),
        index_bits_(std::clamp<int>(std::bit_width(pixel_count), 1, kMaxIndexBits)) {
    // Every entry starts with the color 0, so none needs a flag for being valid.
    Entry zero{};
    cmsDoTransform(transform_.get(), zero.input.data(), zero.output.data(), 1);
    entries_.assign(size_t{1} << index_bits_, zero);
  }

  void convert_pixels(std::span<const uint16_t> input, uint8_t* output) {
    for (size_t first = 0; first < input.size(); first += input_count_, output += output_count_) {
      uint64_t key = 0;
      for (size_t c = 0; c < input_count_; ++c) key |= uint64_t{input[first + c]} << (16 * c);
      Entry& entry = entries_[(key * 0x9E3779B97F4A7C15) >> (64 - index_bits_)];
      if (std::bit_cast<uint64_t>(entry.input) != key) {
        entry.input = std::bit_cast<PixelSamples>(key);
        cmsDoTransform(transform_.get(), entry.input.data(), entry.output.data(), 1);
      }
      for (size_t c = 0; c < output_count_; ++c) output[c] = entry.output[c];
    }
  }

 private:
  static constexpr int kMaxIndexBits = 20;
  using PixelSamples = std::array<uint16_t, 4>;

  struct Entry {
    PixelSamples input;
    std::array<uint8_t, 4> output;
  };

  Transform transform_;
  size_t input_count_;
  size_t output_count_;
  int index_bits_;
  std::vector<Entry> entries_;
};

class SrgbWriter : public RowWriter {
 public:
  SrgbWriter(WriterOptions options, OutputFile& file, Raster raster) : source_(std::move(raster)) {
    if (!can_render_srgb(source_)) {
      fail(ErrorCode::unsupported, "--srgb cannot render {} channels whose color space is {}", source_.channels.size(),
           to_string(source_.color));
    }
    input_color_count_ = source_.get_color_channel_count();
    output_color_count_ = std::min<size_t>(input_color_count_, 3);
    for (size_t channel = input_color_count_; channel < source_.channels.size() && !alpha_channel_; ++channel) {
      if (source_.channels[channel].alpha != Alpha::none) alpha_channel_ = channel;
    }
    if (!source_.icc.empty() || source_.color == ColorSpace::lab) make_transform();

    Raster rendered{source_.width, source_.height, SampleType::uint8, {}, ColorSpace::rgb, {}};
    if (output_color_count_ == 1) rendered.color = ColorSpace::gray;
    rendered.channels.assign(output_color_count_, {.bits = 8});
    if (alpha_channel_) rendered.channels.push_back({.bits = 8, .alpha = Alpha::straight});
    scaled_.resize(source_.get_row_samples());
    rendered_.resize(rendered.get_row_samples());
    output_writer_ = make_writer(options, file, rendered);
  }

  void write_rows(const uint8_t* rows, int64_t count) override {
    for (int64_t row = 0; row < count; ++row, rows += source_.get_row_bytes()) {
      switch (source_.type) {
        case SampleType::uint8: scale_row(rows); break;
        case SampleType::uint16: scale_row(reinterpret_cast<const uint16_t*>(rows)); break;
        case SampleType::int16: scale_row(reinterpret_cast<const int16_t*>(rows)); break;
        case SampleType::uint32: scale_row(reinterpret_cast<const uint32_t*>(rows)); break;
        case SampleType::int32: scale_row(reinterpret_cast<const int32_t*>(rows)); break;
        case SampleType::int64: scale_row(reinterpret_cast<const int64_t*>(rows)); break;
        case SampleType::float16: scale_row(reinterpret_cast<const _Float16*>(rows)); break;
        case SampleType::float32: scale_row(reinterpret_cast<const float*>(rows)); break;
        case SampleType::float64: scale_row(reinterpret_cast<const double*>(rows)); break;
        case SampleType::bfloat16: break;  // No file format stores this type.
      }
      render_row();
      output_writer_->write_rows(rendered_.data(), 1);
    }
  }

  std::vector<std::string> finish() override { return output_writer_->finish(); }

 private:
  void make_transform() {
    const std::span<const uint8_t> icc = source_.icc;
    const Profile source_profile(
        icc.empty() ? cmsCreateLab4Profile(nullptr) : cmsOpenProfileFromMem(icc.data(), icc.size()), cmsCloseProfile);
    const Profile srgb_profile = make_srgb_profile(output_color_count_ == 1);
    Transform transform(nullptr, cmsDeleteTransform);
    if (source_profile && srgb_profile) {
      const int three_channel_space = source_.color == ColorSpace::lab ? PT_Lab : PT_RGB;
      const int space = input_color_count_ == 1 ? PT_GRAY : (input_color_count_ == 3 ? three_channel_space : PT_CMYK);
      const uint32_t input_format = COLORSPACE_SH(space) | CHANNELS_SH(input_color_count_) | BYTES_SH(2);
      // By default lcms2 resamples the transform into a lookup table, whose error is several levels in dark tones.
      transform.reset(cmsCreateTransform(source_profile.get(), input_format, srgb_profile.get(),
                                         output_color_count_ == 1 ? TYPE_GRAY_8 : TYPE_RGB_8, INTENT_PERCEPTUAL,
                                         cmsFLAGS_NOOPTIMIZE));
    }
    if (!transform)
      fail(ErrorCode::invalid_data, "the ICC profile is corrupt or does not describe {} color channels",
           input_color_count_);
    transform_.emplace(std::move(transform), input_color_count_, output_color_count_, source_.width * source_.height);
  }

  // Scales one channel of `row` to 16 bits, and stores the values `stride` apart.
  template <class Sample>
  void scale_channel(const Sample* row, size_t channel, uint16_t* out, size_t stride) const {
    const ChannelInfo& range = source_.channels[channel];
    const double white = source_.linear_white;
    double offset = range.is_signed && white == 0 ? std::ldexp(1.0, range.bits - 1) : 0;
    double factor = kFullScale / (white == 0 ? std::ldexp(1.0, range.bits) - 1 : white);
    if (source_.color == ColorSpace::lab && channel < source_.lab_axes.size()) {
      // ICC spreads L* from 0 to 100 over the full scale, and a* and b* from -128 to 127.
      const LabAxis& axis = source_.lab_axes[channel];
      factor *= std::max(axis.range, 1e-6) / (channel == 0 ? 100 : 255);
      offset = (channel == 0 ? 0 : 128 * 257 / factor) - axis.offset;
    }
    for (size_t index = channel; index < source_.get_row_samples(); index += source_.channels.size(), out += stride) {
      const double value = (static_cast<double>(row[index]) + offset) * factor;
      *out = static_cast<uint16_t>(value > 0 ? std::min<double>(value + 0.5, kFullScale) : 0);
    }
  }

  template <class Sample>
  void scale_row(const Sample* row) {
    for (size_t channel = 0; channel < input_color_count_; ++channel)
      scale_channel(row, channel, &scaled_[channel], input_color_count_);
    if (alpha_channel_) scale_channel(row, *alpha_channel_, &scaled_[input_color_count_ * source_.width], 1);
  }

  void render_row() {
    const auto width = static_cast<size_t>(source_.width);
    const std::span<uint16_t> colors = std::span(scaled_).first(input_color_count_ * width);
    const uint16_t* alpha = scaled_.data() + colors.size();
    if (alpha_channel_ && source_.channels[*alpha_channel_].alpha == Alpha::premultiplied) {
      for (size_t index = 0; index < colors.size(); ++index) {
        colors[index] =
            std::min(colors[index] * kFullScale / std::max<uint32_t>(alpha[index / input_color_count_], 1), kFullScale);
      }
    }
    if (transform_) {
      transform_->convert_pixels(colors, rendered_.data());
    } else if (source_.color == ColorSpace::cmyk) {
      for (size_t index = 0; index < 3 * width; ++index) {
        const uint16_t* inks = &colors[index / 3 * 4];
        rendered_[index] = to_8_bits((kFullScale - inks[index % 3]) * (kFullScale - inks[3]) / kFullScale);
      }
    } else if (source_.linear_white != 0) {
      std::ranges::transform(colors, rendered_.begin(), encode_linear);
    } else {
      std::ranges::transform(colors, rendered_.begin(), to_8_bits);
    }
    if (!alpha_channel_) return;
    // Interleaves alpha in place, so it proceeds from right to left.
    for (size_t x = width; x-- > 0;) {
      std::memmove(&rendered_[x * (output_color_count_ + 1)], &rendered_[x * output_color_count_], output_color_count_);
      rendered_[x * (output_color_count_ + 1) + output_color_count_] = to_8_bits(alpha[x]);
    }
  }

  Raster source_;
  size_t input_color_count_ = 0;
  size_t output_color_count_ = 0;
  std::optional<size_t> alpha_channel_;
  std::optional<CachedTransform> transform_;
  // One row: the interleaved color samples, followed by the alpha samples.
  std::vector<uint16_t> scaled_;
  std::vector<uint8_t> rendered_;
  std::unique_ptr<RowWriter> output_writer_;
};

}  // namespace

std::unique_ptr<RowWriter> make_srgb_writer(WriterOptions options, OutputFile& file, const Raster& raster) {
  return std::make_unique<SrgbWriter>(options, file, raster);
}

}  // namespace subband::cli
