// Parses box headers (T.800 I.4) and corrects the wrong LBox values that some writers produce.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "base/input.h"
#include "subband/request.h"

namespace subband::j2k {

constexpr uint32_t make_fourcc(std::string_view name) {
  uint32_t value = 0;
  for (const char character : name) value = value << 8 | static_cast<uint8_t>(character);
  return value;
}

struct BoxHeader {
  uint32_t type;
  uint64_t offset;
  // The payload (DBox), clipped to the parent box or the file.
  ByteInterval contents;
  // The number of bytes by which the declared length exceeds the parent box or the file.
  uint64_t missing_bytes;
};

// Parses the box header at the start of `remaining` and advances past the box. Returns nothing if there is no valid
// header.
std::optional<BoxHeader> read_box_header(RangeReader& range_reader, ByteInterval& remaining);

// If the box at the start of `remaining` has a wrong length, the functions below return it with its actual range. They
// return nothing if the length is correct or the actual range cannot be determined.

// Corrects a top-level box, up to and including the first codestream box. `has_header` is whether the JP2 header box
// has been read.
std::optional<BoxHeader> correct_top_level_box(RangeReader& range_reader, ByteInterval remaining, bool has_header,
                                               const Limits& limits);
// Corrects a child of a box of `parent_type`. Palette, component mapping and channel definition boxes are never
// corrected.
std::optional<BoxHeader> correct_header_box(RangeReader& range_reader, ByteInterval remaining, uint32_t parent_type);

}  // namespace subband::j2k
