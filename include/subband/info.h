#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "subband/export.h"
#include "subband/request.h"
#include "subband/source.h"
#include "subband/tensor.h"

namespace subband {

/// `j2k` is a raw JPEG 2000 codestream; `jp2` and `jph` are the Part 1 and HTJ2K file formats.
/// `raw` is uncompressed data, which `make_raw_source` describes.
enum class Format : uint8_t { j2k, jp2, jph, jxr, jpeg, raw };
/// The entropy coder. `classic` is Part 1 (EBCOT Tier-1), and `mixed` combines it with HT in one codestream.
enum class Coder : uint8_t { ht, classic, mixed, jxr, jpeg, raw };
enum class ColorSpace : uint8_t { unknown, gray, rgb, ycbcr, cmyk, lab };

/// Each returns the enumerator's name.
SUBBAND_API std::string_view to_string(Format format);
SUBBAND_API std::string_view to_string(Coder coder);
SUBBAND_API std::string_view to_string(ColorSpace space);

/// One component as it is coded.
struct ComponentInfo {
  int64_t width = 0;
  int64_t height = 0;
  int bits = 0;
  bool is_signed = false;
  int subsampling_x = 1;
  int subsampling_y = 1;
};

enum class Alpha : uint8_t { none, straight, premultiplied };

/// One channel of a decoded image: a component, or a column of its palette.
struct ChannelInfo {
  int bits = 0;
  bool is_signed = false;
  /// Whether the file declares this channel to be opacity.
  Alpha alpha = Alpha::none;
  bool operator==(const ChannelInfo&) const = default;
};

/// A resolution in pixels per meter.
struct PixelDensity {
  double x = 0;
  double y = 0;
};

/// A CIELab axis. A sample of n bits represents range * (sample - offset) / (2^n - 1).
struct LabAxis {
  double range = 0;
  double offset = 0;
};

struct XmlBox {
  /// The label of the nearest enclosing association box, such as GMLJP2's "gml.root-instance". It may be empty.
  std::string label;
  /// The stored bytes. Neither they nor `label` need be valid UTF-8.
  std::string text;
};

/// Vendor data, such as GeoJP2, XMP or EXIF.
struct UuidBox {
  std::array<uint8_t, 16> id{};
  std::vector<uint8_t> data;
};

/// The contents of an image's headers.
struct Info {
  Format format = Format::j2k;
  Coder coder = Coder::ht;
  /// The size, channels and type of a full decode with default settings.
  int64_t width = 0;
  int64_t height = 0;
  int channels = 0;
  SampleType type = SampleType::uint8;
  /// One entry per decoded channel: the color channels first, then the others.
  std::vector<ChannelInfo> channel_info;
  std::vector<ComponentInfo> components;
  /// The position of the top left pixel on the reference grid. `reduce` halves grid coordinates and rounds them up.
  int64_t origin_x = 0;
  int64_t origin_y = 0;
  int64_t tile_width = 0;
  int64_t tile_height = 0;
  int64_t tiles = 0;
  /// The largest `reduce` that the main header allows.
  int levels = 0;
  int layers = 0;
  /// Whether the transforms are reversible, which lossless coding requires.
  bool reversible = false;
  /// The color space of the stored samples.
  ColorSpace color = ColorSpace::unknown;
  /// The axes L*, a* and b* if the file declares CIELab, else empty.
  std::vector<LabAxis> lab_axes;
  bool has_palette = false;
  std::vector<uint8_t> icc;
  /// The display orientation as in TIFF and EXIF, from 1 (as stored) to 8. Decoding does not apply it.
  int orientation = 1;
  std::optional<PixelDensity> capture_resolution;
  std::optional<PixelDensity> display_resolution;
  std::vector<XmlBox> xml;
  std::vector<UuidBox> uuids;
};

/// Parses the headers of `source` and decodes no samples. It is thread-safe. Throws if `source` cannot be read, is
/// invalid or unsupported, or exceeds `limits`.
SUBBAND_API Info info(const Source& source, const Limits& limits = {});

}  // namespace subband
