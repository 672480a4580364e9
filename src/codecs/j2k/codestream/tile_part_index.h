// The byte ranges of a codestream's tile-parts, from SOT (T.800 A.4.2) or TLM (A.7.1) marker segments.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/input.h"
#include "codecs/j2k/codestream/header.h"
#include "subband/error.h"

namespace subband::j2k {

struct TilePart {
  // The range starts at the SOT marker and is clipped to the end of the codestream.
  ByteInterval bytes;
  // The range of this tile-part's packet headers within the concatenated PPM data.
  ByteInterval packed_headers;
  uint16_t tile_index = 0;
  // TNsot, if a scan has read it.
  uint8_t part_count = 0;
};

// An entry of TLM or of a saved index.
struct TilePartLength {
  uint64_t tile_index;
  uint64_t length;
};

// The fields of an SOT marker segment: Isot, Psot, TPsot and TNsot.
struct SotSegment {
  uint16_t tile_index;
  // A length of 0 means that the tile-part extends to EOC.
  uint32_t length;
  uint8_t part_index;
  // A count of 0 means that the number of tile-parts is not signaled.
  uint8_t part_count;
};

// Returns nothing if the marker or Lsot at `offset` is wrong. The input must contain kSotSize bytes from `offset`.
std::optional<SotSegment> read_sot_segment(RangeReader& range_reader, uint64_t offset);

struct TilePartIndex {
  // The entries are sorted by tile index, and then by offset.
  std::vector<TilePart> tile_parts;
  // Whether the entries come from TLM or a saved index, and have not been verified against the SOT marker segments.
  bool is_unverified = false;
  // Whether the scan stopped at `end_offset`, before the last tile-part.
  bool is_partial = false;
  // This is set for a partial or a saved index. A tile that lacks packets may then have further tile-parts.
  bool may_omit_tile_parts = false;
  bool has_eoc = false;
  // The offset after the last tile-part.
  uint64_t end_offset = 0;
  // The number of tiles that have no tile-part and no sample in any component.
  uint32_t omitted_tile_count = 0;
  // This is set if the codestream is certainly truncated or has a gap.
  std::optional<Error> error;

  [[nodiscard]] std::span<const TilePart> get_tile_parts(uint32_t tile_index) const;
  [[nodiscard]] std::vector<TilePart> list_in_file_order() const;
  // Returns false if a partial index lacks a tile-part of `tiles`, which are column and row indices.
  [[nodiscard]] bool has_tiles(Box tiles, const ReferenceGrid& grid) const;
};

// Returns whether the last two bytes of the codestream box or file are EOC.
bool ends_with_eoc(RangeReader& range_reader, const MainHeader& main_header);

// Builds the index by following Psot from one SOT marker to the next.
TilePartIndex scan_tile_parts(RangeReader& range_reader, const MainHeader& main_header);

// As `scan_tile_parts`, but stops once `tiles` have as many tile-parts as their TNsot, if the codestream ends with EOC.
// If `previous` is a partial index, the scan continues it.
TilePartIndex scan_until_tiles(RangeReader& range_reader, const MainHeader& main_header, Box tiles,
                               const TilePartIndex& previous);

// Returns nothing unless the consecutive tile-parts with these `lengths` include every tile and end exactly at EOC.
std::optional<TilePartIndex> make_unverified_index(std::span<const TilePartLength> lengths, RangeReader& range_reader,
                                                   const MainHeader& main_header);

// Builds the index from TLM marker segments, as `make_unverified_index` does.
std::optional<TilePartIndex> read_tlm_index(RangeReader& range_reader, const MainHeader& main_header);

}  // namespace subband::j2k
