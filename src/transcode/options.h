// Validates and resolves the options of transcoding.
#pragma once

#include "subband/encoder.h"

namespace subband {

// Validates `options`, and returns the options with which samples are encoded.
EncodeOptions make_encode_options(const TranscodeOptions& options);

// Returns `options` with the coder and format that `encode_options` has resolved.
TranscodeOptions resolve_options(TranscodeOptions options, const EncodeOptions& encode_options);

// Throws unless `request` is for the complete image.
void validate_request(const Request& request);

}  // namespace subband
