// Splits a request into horizontal strips, so that a large image can be decoded in bounded memory.
#pragma once

#include <cstddef>
#include <vector>

#include "core/codec.h"
#include "subband/request.h"

namespace subband {

// Returns requests that cover the region of `request` from the top down, each with an output of about `strip_bytes`.
std::vector<Request> split_into_strips(const ImageReader& reader, const Request& request, size_t strip_bytes);

}  // namespace subband
