// Parses the marker segments of the main header and of tile-part headers (T.800 Annex A).
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "base/byte_reader.h"
#include "base/input.h"
#include "codecs/j2k/codestream/parameters.h"
#include "subband/request.h"

namespace subband::j2k {

inline bool has_marker(RangeReader& range_reader, ByteInterval range, uint16_t code) {
  return range.size() >= 2 && load_big_endian<uint16_t>(range_reader.peek(range.begin, 2).data()) == code;
}

// The coding parameters that one header sets for one component (COC, QCC, RGN, NLT) or as defaults (COD, QCD, NLT).
struct ComponentSettings {
  std::optional<CodingStyle> style;
  std::optional<Quantization> quantization;
  std::optional<uint8_t> roi_shift;
  std::optional<bool> sign_magnitude;
};

// The main header, or the union of the tile-part headers of one tile.
struct Header {
  std::optional<TileStyle> tile_style;
  ComponentSettings defaults;
  std::map<uint32_t, ComponentSettings> by_component;
  // The progression order changes (POC).
  std::vector<ProgressionVolume> progression_volumes;
  // The concatenated packed packet headers (PPM or PPT), if the header has any.
  std::optional<std::vector<uint8_t>> packed_headers;
  // The byte ranges of the TLM or PLT marker segments, after their Ztlm or Zplt index. They are parsed only on demand.
  std::vector<ByteInterval> length_segments;
  // The Scod field of COD.
  uint8_t scod = 0;
};

struct MainHeader : Header {
  ReferenceGrid grid;
  // The range from the first SOT marker to the end of the codestream box or file.
  ByteInterval tile_parts;
};

MainHeader read_main_header(RangeReader& range_reader, ByteInterval codestream, const Limits& limits);

// Parses the marker segments between SOT and SOD into `header`, and returns the byte range of the packets. If it
// throws, `header` has no values from the invalid marker segment.
ByteInterval read_tile_part_header(RangeReader& range_reader, ByteInterval tile_part, const ReferenceGrid& grid,
                                   Header& header);

// Applies the precedence of T.800 A.6.1 to A.6.5: the tile's setting for `component`, the tile's default, the main
// header's setting for `component`, the main header's default.
TileComponentCoding resolve_coding(const MainHeader& main_header, const Header& tile_header, uint32_t component);

}  // namespace subband::j2k
