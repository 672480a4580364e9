#pragma once

#include <cstdint>
#include <optional>

#include "subband/processing.h"
#include "subband/source.h"

namespace subband {

struct Rect {
  int64_t x = 0;
  int64_t y = 0;
  int64_t width = 0;
  int64_t height = 0;
  bool operator==(const Rect&) const = default;
};

enum class Color : uint8_t {
  automatic,  ///< Convert YCbCr to RGB if the file declares YCbCr.
  stored,     ///< Keep the stored color space.
  ycbcr,      ///< Treat the samples as YCbCr, whatever the file declares, and convert them to RGB.
  rgb,        ///< Treat the samples as RGB, whatever the file declares.
};

/// The decoding parameters of one image.
struct Request {
  /// The rectangle to decode, in full-resolution pixels from the image's top left corner. By default the whole image.
  std::optional<Rect> region;
  /// The number of resolution levels to discard, 0 to `Info::levels`. Each halves the width and height.
  int reduce = 0;
  /// The maximum number of quality layers to decode, at least 1. By default all.
  std::optional<int> layers;
  Color color = Color::automatic;
  /// Whether a truncated or corrupt file yields its decodable data and a warning, instead of an error.
  bool partial = false;
  /// The tables of an abbreviated JPEG stream, such as TIFF's JPEGTables. Other formats ignore them.
  Bytes tables = {};
  /// `Decoder::decode_planes`, `ImageFile::read_planes` and transcoding reject any.
  Processing processing = {};
};

struct Item {
  Source source;
  Request request;
};

/// Resource limits. Input that exceeds one fails with `limit_exceeded`, before any large allocation.
struct Limits {
  /// The output size of one call.
  uint64_t output_bytes = uint64_t{8} << 30;
  /// The samples of one image, over all its components.
  uint64_t samples = uint64_t{1} << 40;
  /// The tiles of one image. The default is also the maximum that JPEG 2000 allows.
  uint64_t tiles = 65535;
  /// The packets that the headers declare for one tile.
  uint64_t packets = uint64_t{1} << 28;
  /// The code blocks that one request intersects.
  uint64_t blocks = uint64_t{1} << 24;
  /// The resolutions of tile-components that one request visits, beyond eight for each byte of the codestream. Each
  /// progression order change visits those of its tile again.
  uint64_t resolutions = uint64_t{1} << 20;
  /// The total size of the ICC, XML and UUID boxes of one file.
  uint64_t metadata_bytes = uint64_t{256} << 20;
  /// The nesting depth of boxes.
  uint64_t box_depth = 32;
};

}  // namespace subband
