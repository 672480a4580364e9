// Readers that undo the rare arrangements of samples on the host, so that kernels see only rows of whole pixels.
#pragma once

#include "base/input.h"
#include "codecs/raw/layout.h"

namespace subband::raw {

// Returns `input` with its byte pairs swapped and its chroma upsampled, as far as `layout` requires.
Input normalize_input(Input input, const ResolvedLayout& layout);

}  // namespace subband::raw
