// Merging of nearby byte ranges into fewer requests.
#pragma once

#include <span>
#include <vector>

#include "base/input.h"

namespace subband {

// Returns sorted, disjoint ranges that cover `ranges`. For a remote source, the gaps that they include add at most half
// of the requested bytes.
std::vector<ByteInterval> merge_ranges(std::vector<ByteInterval> ranges, bool is_remote);

// Reads `ranges`, which may be unsorted and may overlap, as merged requests in one vectored read. If a request fails,
// its ranges are read again separately, so that a range fails only if its own bytes cannot be read.
void read_merged_ranges(const Reader& reader, std::span<RangeRead> ranges);

}  // namespace subband
