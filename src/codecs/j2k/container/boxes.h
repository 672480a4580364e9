// Parses the boxes of JP2, JPH and JPX files (T.800 Annex I, T.814 Annex D).
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/input.h"
#include "codecs/j2k/container/box_lengths.h"
#include "subband/error.h"
#include "subband/info.h"
#include "subband/request.h"

namespace subband::j2k {

// The palette box, `pclr` (T.800 I.5.3.4).
struct Palette {
  uint16_t entry_count = 0;
  std::vector<ChannelInfo> columns;
  // The entries in column-major order.
  std::vector<int64_t> values;
};

// An entry of the component mapping box, `cmap` (T.800 I.5.3.5).
struct ChannelSource {
  uint16_t component = 0;
  // This is empty if the channel uses the component directly.
  std::optional<uint8_t> palette_column;
};

// An entry of the channel definition box, `cdef` (T.800 I.5.3.6).
struct ChannelDefinition {
  uint16_t channel;
  // The type is 0 for color, 1 for opacity and 2 for premultiplied opacity.
  uint16_t type;
  // The 1-based index of the color in its color space.
  uint16_t association;
};

// The box contents that decoding needs. A raw codestream sets only `codestream` and `boxes_end`.
struct Container {
  [[nodiscard]] ChannelSource get_channel_source(size_t channel) const {
    return mapping.empty() ? ChannelSource{static_cast<uint16_t>(channel), {}} : mapping[channel];
  }

  ByteInterval codestream;
  // This is set if the codestream box extends past the end of the file.
  std::optional<Error> truncation_error;
  // The boxes with wrong length fields, with their actual ranges, sorted by offset.
  std::vector<BoxHeader> corrected_boxes;
  // The offset after the last complete box, or the size of a raw codestream.
  uint64_t boxes_end = 0;
  // Whether the file has a color specification box, even an unrecognized one.
  bool has_color_box = false;
  // The contents of the first one whose method a JP2 reader must support: 1 (enumerated) or 2 (restricted ICC).
  ByteInterval jp2_color_box;
  // The width and height from the image header box.
  std::optional<std::array<uint32_t, 2>> ihdr_size;
  Palette palette;
  std::vector<ChannelSource> mapping;
  std::vector<ChannelDefinition> definitions;
  std::vector<std::string> warnings;
};

// Also sets the format, color space and metadata fields of `info`.
Container read_container(RangeReader& range_reader, uint64_t file_size, const Limits& limits, Info& info);

}  // namespace subband::j2k
