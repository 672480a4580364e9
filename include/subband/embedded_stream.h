#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "subband/export.h"
#include "subband/request.h"

namespace subband {

/// The color space that a container, such as DICOM or TIFF, declares for its frames or tiles.
enum class ContainerColor : uint8_t {
  bands,         ///< Gray, or channels that are neither RGB nor YCbCr.
  rgb,           ///< RGB, after the inverse of any JPEG 2000 component transform.
  ycbcr,         ///< Full-range YCbCr.
  always_rgb,    ///< RGB, whatever the stream indicates.
  always_ycbcr,  ///< YCbCr, whatever the stream indicates.
};

struct ColorDecision {
  /// The `Request::color` with which to decode the stream.
  Color color = Color::stored;
  /// A warning, which is empty unless the stream overrides the container.
  std::string conflict;
};

/// Resolves the color space of a frame or tile from its headers and from `declared` (see docs/formats.md). `stream` may
/// be a prefix of the data. If its headers cannot be parsed, `declared` decides.
SUBBAND_API ColorDecision resolve_color(std::span<const uint8_t> stream, ContainerColor declared);

/// Returns the kinds of metadata in a JPEG, JPEG-LS or JPEG 2000 `stream` that a raw codestream cannot hold. `tables`
/// is as in `Request`. Extraneous bytes in JPEG scans are found only with `parse_scans`, which is as slow as decoding.
SUBBAND_API std::vector<std::string_view> find_stream_metadata(std::span<const uint8_t> stream,
                                                               std::span<const uint8_t> tables = {},
                                                               bool parse_scans = false);

}  // namespace subband
