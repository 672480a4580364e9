// Fetches what Tier-2 decoding of a window needs in a few vectored reads, each for all of the window's tiles.
#pragma once

#include "base/input.h"
#include "codecs/j2k/planner/decode_window.h"
#include "codecs/j2k/planner/planner.h"

namespace subband::j2k {

// Opens the window's tiles in `cache`, which must cache tiles, and loads their packet headers into `range_reader`.
// `plan_window` then needs at most one more read, for the code-blocks. Sizes are estimates: `plan_window` itself reads
// whatever is still missing. Throws as `plan_window` does.
void prefetch_window(const DecodeWindow& window, ParseCache& cache, RangeReader& range_reader, const Limits& limits);

// Opens all tiles of a remote codestream in `cache` in one round trip, which each later window then saves. It does so
// only if TLM or a saved index has located at most `max_part_count` tile-parts, since a scan reads the headers itself.
// A tile's errors are left to the windows that need it.
void prefetch_tile_headers(const FileHeaders& headers, ParseCache& cache, RangeReader& range_reader,
                           const Limits& limits, size_t max_part_count);

}  // namespace subband::j2k
