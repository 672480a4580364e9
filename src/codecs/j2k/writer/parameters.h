// The parameters of a codestream to be written, and the tile layouts that follow from them.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "codecs/j2k/codestream/header.h"
#include "codecs/j2k/codestream/layout.h"
#include "subband/encoder.h"

namespace subband::j2k {

struct CodestreamParameters {
  // The writer uses only the `tile_style`, `defaults` and `by_component` fields of each Header.
  MainHeader main_header;
  // The tiles that override the main header, by tile index.
  std::map<uint32_t, Header> tile_headers;
  // Marker segments to append verbatim to a tile's header, such as the COM segments of a transcoded source.
  std::map<uint32_t, std::vector<uint8_t>> passthrough_segments;
  TileParts tile_parts = TileParts::none;
  bool writes_tlm = false;
  bool writes_plt = false;
  // Whether a tile with too many packets for PLT is an error. Otherwise it is written without PLT.
  bool requires_plt = false;
  bool writes_sop = false;
  // As in EncodeOptions.
  uint16_t profile = 0;
  std::string comment;
  // The progression order changes (POC) of all tiles. If there are any, they must cover every packet.
  std::vector<ProgressionVolume> progression_changes;
};

struct TileLayout {
  TileLayout(const CodestreamParameters& parameters, uint32_t tile_index);

  // Calls `visit(band, block_indices)` for each subband of each precinct. Within a resolution, the tile's block jobs
  // follow this order, and raster order within `block_indices`.
  template <class Visitor>
  static void for_each_precinct_band(const Resolution& resolution, Visitor&& visit) {
    for (uint32_t y = resolution.precincts.y.begin; y < resolution.precincts.y.end; ++y) {
      for (uint32_t x = resolution.precincts.x.begin; x < resolution.precincts.x.end; ++x) {
        for (uint32_t band = 0; band < resolution.get_band_count(); ++band)
          visit(band, resolution.get_precinct_blocks(x, y, band));
      }
    }
  }

  Box bounds;
  // This is null unless the tile overrides the main header.
  const Header* header = nullptr;
  TileStyle style;
  std::vector<TileComponentCoding> codings;
  // The entries are ordered by component, and then by increasing resolution level.
  std::vector<Resolution> resolutions;
};

// Returns the sign and bit depth byte of SIZ (Ssiz), `ihdr` and `bpcc`.
inline uint8_t make_depth_field(const Component& component) {
  return (component.is_signed ? 0x80 : 0) | (component.bits - 1);
}

}  // namespace subband::j2k
