// The rule for color when a container and its stream disagree. docs/formats.md states it.
#include <optional>

#include "base/text.h"
#include "codecs/j2k/container/file_headers.h"
#include "codecs/j2k/planner/plan_cache.h"
#include "codecs/jpeg/reader.h"
#include "codecs/jpeg/segments.h"
#include "codecs/jxr/reader.h"
#include "core/request.h"
#include "subband/embedded_stream.h"

namespace subband {
namespace {

// A stream's own indication of its color space: `ycbcr`, `rgb`, or `gray` for components that are never converted.
struct StreamColor {
  ColorSpace space = ColorSpace::unknown;
  std::string_view evidence;
};

StreamColor read_jpeg_color(std::span<const uint8_t> stream, ContainerColor declared) {
  const jpeg::ColorIndicators indicators = jpeg::read_color_indicators(stream);
  const bool declares_ycbcr = declared == ContainerColor::ycbcr;
  if (indicators.component_count == 4 && indicators.adobe_transform.value_or(0) != 0)
    fail(ErrorCode::unsupported, "JPEG tiles that hold CMYK as YCCK are not supported");
  // JFIF and the transform to YCbCr are defined for three components only.
  if (indicators.component_count == 0 || (indicators.component_count > 3 && declares_ycbcr)) return {};
  if (indicators.component_count != 3) return {ColorSpace::gray, {}};
  if (indicators.adobe_transform.value_or(0) != 0) return {ColorSpace::ycbcr, "Adobe segment"};
  if (indicators.has_rgb_identifiers) return {ColorSpace::rgb, "component identifiers"};
  // Editors copy the Adobe segment into streams that they have recompressed, and encoders write JFIF by default.
  const int ycbcr_votes = int{indicators.has_jfif} + int{indicators.has_subsampled_chroma} + int{declares_ycbcr};
  if (indicators.adobe_transform && ycbcr_votes < 2) return {ColorSpace::rgb, "Adobe segment"};
  if (indicators.has_subsampled_chroma) return {ColorSpace::ycbcr, "chroma subsampling"};
  if (indicators.has_jfif) return {ColorSpace::ycbcr, "JFIF segment"};
  return {};
}

// An sRGB box is no evidence: encoders write it for any three components.
StreamColor get_jpeg2000_color(const j2k::FileHeaders& headers, ContainerColor declared) {
  const Info& info = *headers.info;
  if (info.channels < 3) return {ColorSpace::gray, {}};
  const bool has_transform = headers.main_header.tile_style->uses_mct;
  // Some writers name sYCC for RGB that they code with the transform.
  const bool contradicts_sycc = has_transform && declared == ContainerColor::rgb;
  if (headers.container.has_color_box && info.color == ColorSpace::ycbcr && !contradicts_sycc)
    return {ColorSpace::ycbcr, "sYCC color box"};
  if (has_transform) return {ColorSpace::rgb, "multiple-component transform"};
  const bool may_be_color = declared != ContainerColor::bands || info.color == ColorSpace::ycbcr;
  if (may_be_color && j2k::has_subsampled_chroma(headers.main_header.grid) && can_convert_ycbcr(info.channel_info))
    return {ColorSpace::ycbcr, "chroma subsampling"};
  return {};
}

StreamColor read_jpeg2000_color(std::span<const uint8_t> stream, ContainerColor declared) try {
  if (const j2k::FileHeaders* const cached = j2k::find_cached_headers(stream))
    return get_jpeg2000_color(*cached, declared);
  const Input input(Bytes{stream, nullptr});
  RangeReader reader(input);
  return get_jpeg2000_color(j2k::FileHeaders(reader, input.size, Limits{}), declared);
} catch (const Error&) {
  // Decoding reports the error.
  return {};
}

}  // namespace

ColorDecision resolve_color(std::span<const uint8_t> stream, ContainerColor declared) {
  if (declared == ContainerColor::always_rgb) return {Color::rgb, {}};
  if (declared == ContainerColor::always_ycbcr) return {Color::ycbcr, {}};
  // JPEG XR's pixel format is never ambiguous.
  if (jxr::has_signature(stream)) return {Color::automatic, {}};
  const auto [space, evidence] =
      jpeg::has_signature(stream) ? read_jpeg_color(stream, declared) : read_jpeg2000_color(stream, declared);
  const bool declares_ycbcr = declared == ContainerColor::ycbcr;
  const bool is_ycbcr = space == ColorSpace::unknown ? declares_ycbcr : space == ColorSpace::ycbcr;
  if (space == ColorSpace::gray || declared == ContainerColor::bands)
    return {is_ycbcr ? Color::ycbcr : Color::stored, {}};
  ColorDecision decision{is_ycbcr ? Color::ycbcr : Color::rgb, {}};
  if (is_ycbcr != declares_ycbcr) {
    decision.conflict =
        format_text("the container declares {}, but the stream is read as {} because of its {}: set color to override",
                    declares_ycbcr ? "YCbCr" : "RGB", is_ycbcr ? "YCbCr" : "RGB", evidence);
  }
  return decision;
}

}  // namespace subband
