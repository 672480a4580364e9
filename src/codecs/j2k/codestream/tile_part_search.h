// Resynchronization after a corrupt SOT marker segment. Valid codestreams never need it.
#pragma once

#include <cstdint>
#include <optional>

#include "base/input.h"

namespace subband::j2k {

// Returns the offset of the first valid SOT marker segment in `range`. The search stops at the SOC marker of another
// codestream, whose tile-parts belong to another image.
std::optional<uint64_t> find_tile_part(RangeReader& range_reader, ByteInterval range, uint32_t tile_count);

}  // namespace subband::j2k
