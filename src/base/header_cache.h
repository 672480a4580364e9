#pragma once

#include "base/input.h"

namespace subband {

// For a remote source, returns an input that retains the results of small single reads. Those are headers, for which
// each later request would otherwise spend another round trip. Any other source is returned unchanged.
Input open_with_header_cache(const Source& source);

}  // namespace subband
