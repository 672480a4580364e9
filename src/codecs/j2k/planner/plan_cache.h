// The fast path for many small images with equal headers, such as the tiles of a slide. Each thread caches the parsed
// headers, the packet sequence, and the planes, DWT jobs and output jobs of the last request. Planning another image
// then only parses its packet headers.
#pragma once

#include "codecs/j2k/plan/plans.h"
#include "subband/request.h"
#include "subband/source.h"

namespace subband::j2k {

// Fills the empty `plan` exactly as `plan_window` would, if `file` is a valid image of one tile and one layer (see
// `read_outline`). Otherwise, or if the request is invalid, it returns false and leaves `plan` empty.
bool try_plan_from_cache(const Bytes& file, const Request& request, OutputKind kind, const Limits& limits,
                         J2kDecodePlan& plan);

// Returns a CompactPlan (plan/compact_plan.h) for the image, if the function above accepts `file`, `request` has no
// region, and the image has few enough code-blocks. Otherwise it returns null. It may take `recycled`.
DecodePlanPtr try_make_compact_plan(const Bytes& file, const Request& request, const Limits& limits,
                                    DecodePlanPtr& recycled);

struct FileHeaders;

// Returns the headers of `file` for the default Limits without their byte ranges, or null if the cache cannot hold
// them. They are valid until this thread uses the cache again.
const FileHeaders* find_cached_headers(std::span<const uint8_t> file);

}  // namespace subband::j2k
