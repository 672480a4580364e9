// Parses a JPEG 2000 file (boxes, headers and Tier-2) into a plan of Tier-1, inverse DWT and output jobs.
#pragma once

#include <memory>

#include "core/codec.h"

namespace subband::j2k {

// The reader caches the offsets of tile-parts, packets and code-blocks, so later requests read and parse less.
std::unique_ptr<ImageReader> open_reader(const Source& source, const Limits& limits);

// Implements Codec::make_plan without that cache.
DecodePlanPtr make_uncached_plan(const Source& source, const Request& request, OutputKind kind, const Limits& limits,
                                 DecodePlanPtr recycled);

}  // namespace subband::j2k
