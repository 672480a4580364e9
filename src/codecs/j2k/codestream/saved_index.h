// The serialized form of a TilePartIndex. All fields are big-endian.
//
//   Bytes   Field
//   8       "subband" and the version, 1
//   8, 8    The offsets of the first SOT marker and of the end of the codestream box or file
//   2, 8    For each tile-part in file order, its tile index and its length
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "codecs/j2k/codestream/tile_part_index.h"

namespace subband::j2k {

// Returns no bytes for a truncated or corrupt codestream, whose diagnosis requires a scan.
std::vector<uint8_t> serialize_index(const TilePartIndex& index, const MainHeader& main_header);

// Returns nothing if `bytes` evidently describe another codestream. Throws `invalid_argument` if they are not a result
// of `serialize_index`.
std::optional<TilePartIndex> deserialize_index(std::span<const uint8_t> bytes, RangeReader& range_reader,
                                               const MainHeader& main_header);

}  // namespace subband::j2k
