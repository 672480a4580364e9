#include "codecs/jxr/output_format.h"

#include <algorithm>

namespace subband::jxr {
namespace {

struct SampleFormat {
  SampleType type;
  uint8_t bits;
  bool is_signed = false;
};

SampleFormat get_sample_format(OutputBitDepth depth, uint32_t channel) {
  switch (depth) {
    case OutputBitDepth::uint8: return {SampleType::uint8, 8};
    case OutputBitDepth::uint16: return {SampleType::uint16, 16};
    case OutputBitDepth::int16: return {SampleType::int16, 16, true};
    case OutputBitDepth::float16: return {SampleType::float16, 16, true};
    case OutputBitDepth::int32: return {SampleType::int32, 32, true};
    case OutputBitDepth::float32: return {SampleType::float32, 32, true};
    case OutputBitDepth::uint5: return {SampleType::uint8, 5};
    case OutputBitDepth::uint10: return {SampleType::uint16, 10};
    case OutputBitDepth::uint565: return {SampleType::uint8, static_cast<uint8_t>(channel == 1 ? 6 : 5)};
    default: return {SampleType::uint8, 1};
  }
}

ColorSpace get_color_space(OutputColorFormat color_format) {
  switch (color_format) {
    case OutputColorFormat::y_only: return ColorSpace::gray;
    case OutputColorFormat::rgb: return ColorSpace::rgb;
    case OutputColorFormat::cmyk:
    case OutputColorFormat::cmyk_direct: return ColorSpace::cmyk;
    // RGBE has a shared exponent channel, so callers must not treat it as RGB.
    case OutputColorFormat::rgbe:
    case OutputColorFormat::n_components: return ColorSpace::unknown;
    default: return ColorSpace::ycbcr;
  }
}

uint8_t get_log2_subsampling_x(OutputColorFormat color_format, uint32_t channel) {
  return channel > 0 && (color_format == OutputColorFormat::yuv420 || color_format == OutputColorFormat::yuv422) ? 1
                                                                                                                 : 0;
}

uint8_t get_log2_subsampling_y(OutputColorFormat color_format, uint32_t channel) {
  return channel > 0 && color_format == OutputColorFormat::yuv420 ? 1 : 0;
}

void add_channel(Info& info, SampleFormat sample_format, Alpha alpha, int subsampling_x = 1, int subsampling_y = 1) {
  info.channel_info.push_back({sample_format.bits, sample_format.is_signed, alpha});
  info.components.push_back({ceil_div<int64_t>(info.width, subsampling_x),
                             ceil_div<int64_t>(info.height, subsampling_y), sample_format.bits, sample_format.is_signed,
                             subsampling_x, subsampling_y});
  ++info.channels;
}

int64_t get_max_tile_size(const std::vector<uint32_t>& boundaries) {
  uint32_t macroblocks = 0;
  for (size_t i = 1; i < boundaries.size(); ++i) macroblocks = std::max(macroblocks, boundaries[i] - boundaries[i - 1]);
  return int64_t{16} * macroblocks;
}

// This checks only the image plane headers. A plane with per-tile QPs counts as lossy.
bool is_lossless(const Codestream& stream) {
  const Coding& coding = stream.coding;
  const auto is_plane_lossless = [](const PlaneCoding& plane) {
    const auto has_unit_steps = [](const auto& quantizers) { return std::ranges::max(quantizers) <= 1; };
    return plane.band_count == kBandCount && std::ranges::min(plane.is_uniform) &&
           std::ranges::all_of(plane.quantizers, has_unit_steps);
  };
  const bool is_color_lossless =
      stream.color_format != OutputColorFormat::rgb || coding.planes[0].color_format == InternalColorFormat::yuv444;
  return is_color_lossless && !coding.trims_flexbits &&
         std::all_of(coding.planes, coding.planes + coding.plane_count, is_plane_lossless);
}

// Returns a job with the fields that all channels of an image plane share.
OutputFormatJob make_common_format(const Codestream& stream, OutputColorFormat color_format,
                                   const SampleCoding& sample_coding) {
  const OutputBitDepth depth = stream.depth;
  OutputFormatJob format{};
  if (color_format == OutputColorFormat::rgb) format.transform = ColorTransform::rgb;
  if (color_format == OutputColorFormat::rgbe) format.transform = ColorTransform::rgbe;
  if (color_format == OutputColorFormat::cmyk) format.transform = ColorTransform::cmyk;
  format.swaps_red_and_blue =
      !stream.is_red_first &&
      (depth == OutputBitDepth::uint5 || depth == OutputBitDepth::uint565 || depth == OutputBitDepth::uint10);
  if (depth == OutputBitDepth::float16) format.encoding = SampleEncoding::half;
  if (depth == OutputBitDepth::float32) format.encoding = SampleEncoding::single;
  format.shift = sample_coding.shift;
  format.mantissa_bits = sample_coding.mantissa_bits;
  format.exponent_bias = sample_coding.exponent_bias;
  return format;
}

// Returns the bias of AddBias plus the rounding offset of ComputeScaling (T.832 Tables 188 and 189).
int32_t compute_bias(OutputBitDepth depth, OutputColorFormat color_format, uint32_t channel, bool scaled,
                     uint32_t shift) {
  const SampleFormat sample_format = get_sample_format(depth, 1);
  int32_t bias = sample_format.is_signed || sample_format.bits == 1 || color_format == OutputColorFormat::rgbe
                     ? 0
                     : 1 << (sample_format.bits - 1) >> shift;
  if (color_format == OutputColorFormat::cmyk) bias = channel == 3 ? -(bias / 2) : bias / 2;
  return !scaled ? bias : (8 * bias) + (depth == OutputBitDepth::uint16 || sample_format.bits == 1 ? 4 : 3);
}

}  // namespace

Info make_info(const Codestream& stream) {
  Info info;
  info.format = Format::jxr;
  info.coder = Coder::jxr;
  info.width = stream.width;
  info.height = stream.height;
  info.type = get_sample_format(stream.depth, 0).type;
  for (uint32_t channel = 0; channel < stream.get_color_channel_count(); ++channel) {
    add_channel(info, get_sample_format(stream.depth, channel), Alpha::none,
                1 << get_log2_subsampling_x(stream.color_format, channel),
                1 << get_log2_subsampling_y(stream.color_format, channel));
  }
  info.tile_width = std::min(get_max_tile_size(stream.tile_boundaries_x), info.width);
  info.tile_height = std::min(get_max_tile_size(stream.tile_boundaries_y), info.height);
  info.tiles = static_cast<int64_t>((stream.tile_boundaries_x.size() - 1) * (stream.tile_boundaries_y.size() - 1));
  info.levels = 4;
  info.layers = 1;
  info.reversible = is_lossless(stream);
  info.color = get_color_space(stream.color_format);
  return info;
}

void add_alpha_channel(Info& info, OutputBitDepth depth, bool is_premultiplied) {
  add_channel(info, get_sample_format(depth, 0), is_premultiplied ? Alpha::premultiplied : Alpha::straight);
}

void add_output_format_jobs(const Codestream& stream, uint32_t plane_index, uint32_t first_channel, OutputKind kind,
                            std::vector<OutputFormatJob>& formats) {
  const PlaneCoding& plane = stream.coding.planes[plane_index];
  const OutputColorFormat color_format = plane_index == 0 ? stream.color_format : OutputColorFormat::y_only;
  const bool is_image = kind == OutputKind::image;
  for (uint32_t channel = 0; channel < (plane_index == 0 ? stream.get_color_channel_count() : 1); ++channel) {
    const uint8_t log2_subsampling = is_image ? 0 : get_log2_subsampling_x(color_format, channel);
    if (channel % kMaxJobChannels == 0 || log2_subsampling != formats.back().log2_subsampling_x) {
      formats.push_back(make_common_format(stream, color_format, stream.sample_codings[plane_index]));
      formats.back().log2_subsampling_x = log2_subsampling;
      formats.back().log2_subsampling_y = is_image ? 0 : get_log2_subsampling_y(color_format, channel);
    }
    OutputFormatJob& format = formats.back();
    const uint32_t job_channel = format.output_job.channel_count++;
    const uint32_t source = color_format == OutputColorFormat::cmyk_direct ? (channel + 1) % 4 : channel;
    const SampleFormat sample_format = get_sample_format(stream.depth, channel);
    format.sources[job_channel] = source < plane.component_count ? plane.first_component + source : kNoComponent;
    format.offsets[job_channel] = compute_bias(stream.depth, color_format, channel, plane.is_scaled, format.shift);
    format.scales[job_channel] =
        (plane.is_scaled ? 3 : 0) + get_sample_format(stream.depth, 1).bits - sample_format.bits;
    format.output_job.channels[job_channel] = {
        .plane = 0,
        .scale = 1,
        .palette = kNone,
        .palette_size = 0,
        .subsampling_x = 1,
        .subsampling_y = 1,
        .output = is_image ? 0 : first_channel + channel,
        .output_channel = static_cast<uint16_t>(is_image ? first_channel + channel : 0),
        .bits = sample_format.bits,
        .is_signed = sample_format.is_signed,
        .sign_magnitude = false};
  }
}

}  // namespace subband::jxr
