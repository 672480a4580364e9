// Selects the codec of a source by its content.
#pragma once

#include <memory>
#include <span>

#include "core/codec.h"

namespace subband {

// Returns all codecs, in the order in which they are probed.
std::span<const Codec* const> get_codecs();

const Codec& find_codec(ProbedSource& source);

std::unique_ptr<ImageReader> open_image(const Source& source, const Limits& limits);

// Plans an image that is read only once. `recycled` is as in ImageReader::make_plan.
DecodePlanPtr make_plan(const Source& source, const Request& request, OutputKind kind, const Limits& limits,
                        DecodePlanPtr recycled = nullptr);

// The same for an image that the CUDA backend is certain to decode. It prefers the plan of `try_make_compact_plan`.
DecodePlanPtr make_cuda_plan(const Source& source, const Request& request, const Limits& limits,
                             DecodePlanPtr recycled);

// Returns a plan of kind `image` that leaves most of the descriptors to a CUDA kernel, or null if `source` and
// `request` have no such plan. Its warnings are only about the headers. It may take `recycled`.
DecodePlanPtr try_make_compact_plan(const Source& source, const Request& request, const Limits& limits,
                                    DecodePlanPtr& recycled);

}  // namespace subband
