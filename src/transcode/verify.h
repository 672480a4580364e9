// Verifies a transcoded image against its source. `options.coder` must be set, and `options.format` must be final.
#pragma once

#include "runtime/context.h"
#include "subband/encoder.h"

namespace subband {

// Reads headers only. Throws unless `copy` is a complete JPEG 2000 file whose components match the source's.
void verify_structure(const Item& source, const Source& copy, const TranscodeOptions& options);

// Decodes both. Throws if an exact copy differs, or if a lossy one has more error than its quality allows. Otherwise
// it sets `verified`, and for a lossy copy `psnr`.
void verify_samples(Decoder::Context& context, const Source& source, const Source& copy, Request request,
                    const TranscodeOptions& options, TranscodeReport& report);

// Implements Encoder::verify_copy: checks the structure and metadata of `copy` and, with `options.verify`, its samples.
TranscodeReport verify_copy(Decoder::Context& context, const Item& source, const Source& copy,
                            const TranscodeOptions& options);

}  // namespace subband
