// Compares the non-pixel data of a source and its JPEG 2000 copy.
#pragma once

#include "subband/encoder.h"

namespace subband {

// Parses the headers of both, and adds the kinds of data that `copy` lacks to the report's `lost` and `notes`.
// `parse_scans` also looks for stray bytes within a JPEG's entropy-coded data, which takes a Huffman pass.
void report_losses(const Item& source, const Source& copy, const TranscodeOptions& options, bool parse_scans,
                   TranscodeReport& report);

}  // namespace subband
