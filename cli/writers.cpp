#include "writers.h"

#include "base/fail.h"
#include "base/text.h"

namespace subband::cli {

size_t Raster::get_color_channel_count() const {
  if (color == ColorSpace::unknown || color == ColorSpace::gray) return 1;
  return color == ColorSpace::cmyk ? 4 : 3;
}

Raster make_image_raster(const Info& info, Color color, int64_t width, int64_t height) {
  Raster raster{width, height, info.type, info.channel_info, info.color, info.icc, info.lab_axes};
  if (info.format == Format::jxr && info.channel_info.front().is_signed) {
    // Fixed-point samples have 13 or 24 fractional bits (T.832 Annex A).
    raster.linear_white = info.type == SampleType::int16 ? 1 << 13 : (info.type == SampleType::int32 ? 1 << 24 : 1);
  }
  const size_t count = raster.channels.size();
  if (color == Color::ycbcr || color == Color::rgb || (color == Color::automatic && info.color == ColorSpace::ycbcr)) {
    raster.color = ColorSpace::rgb;
  }
  if (count < raster.get_color_channel_count()) raster.color = ColorSpace::unknown;
  // A raw codestream has no color space, so it follows from the channel count, as in viewers. RGBE is exempt, because
  // its fourth channel is an exponent.
  const bool may_be_rgbe = info.format == Format::jxr && count == 4 && raster.channels.back().alpha == Alpha::none;
  if (raster.color == ColorSpace::unknown && count <= 4 && !may_be_rgbe)
    raster.color = count < 3 ? ColorSpace::gray : ColorSpace::rgb;
  return raster;
}

Raster make_component_raster(const ComponentInfo& component, const Tensor& plane) {
  const ChannelInfo channel{.bits = component.bits, .is_signed = component.is_signed};
  return {plane.width(), plane.height(), plane.type, {channel}, ColorSpace::gray, {}};
}

std::optional<geo::Georeference> find_decoded_georeference(const Info& info, const Request& request,
                                                           const ComponentInfo& component,
                                                           std::vector<std::string>& warnings) try {
  const std::optional<geo::Georeference> georeference = geo::find_georeference(info.uuids, info.xml);
  if (!georeference) return std::nullopt;
  if (!georeference->unresolved_srs_name.empty()) {
    warnings.push_back(format_text("GMLJP2's srsName {} is not an EPSG code, so the output has a transform but no CRS",
                                   georeference->unresolved_srs_name));
  }
  return geo::apply_grid(*georeference,
                         geo::get_decoded_grid(info, request, component.subsampling_x, component.subsampling_y));
} catch (const Error& error) {
  warnings.push_back(format_text("the output is not georeferenced: {}", error.what()));
  return std::nullopt;
}

bool can_render_srgb(const Raster& raster) {
  return raster.color != ColorSpace::unknown && raster.color != ColorSpace::ycbcr;
}

std::unique_ptr<RowWriter> make_writer(WriterOptions options, OutputFile& file, const Raster& raster) {
  if (options.format != FileFormat::npy && (raster.width == 0 || raster.height == 0)) {
    fail(ErrorCode::unsupported, "only NPY can hold an empty component of {}x{} samples", raster.width, raster.height);
  }
  switch (options.format) {
    case FileFormat::png: return make_png_writer(file, raster, options.thread_count);
    case FileFormat::tif: return make_tiff_writer(file, raster);
    case FileFormat::pnm: return make_pnm_writer(file, raster);
    case FileFormat::npy: break;
  }
  return make_npy_writer(file, raster);
}

void require_gray_or_rgb(const Raster& raster, std::string_view format, bool allows_alpha) {
  const size_t count = raster.channels.size();
  std::string unsupported_feature;
  if (raster.type != SampleType::uint8 && raster.type != SampleType::uint16) {
    unsupported_feature = format_text("{} samples", to_string(raster.type));
  } else if (raster.color == ColorSpace::cmyk || raster.color == ColorSpace::lab) {
    unsupported_feature = format_text("{} colors", to_string(raster.color));
  } else if (count > 4 || (count % 2 == 0 && !allows_alpha)) {
    unsupported_feature = format_text("{} channels", count);
  } else if (raster.channels.back().alpha == Alpha::premultiplied) {
    unsupported_feature = "premultiplied colors";
  } else {
    return;
  }
  fail(ErrorCode::unsupported, "{} cannot hold {}; write tif or npy{}", format, unsupported_feature,
       can_render_srgb(raster) ? ", or render with --srgb" : "");
}

}  // namespace subband::cli
