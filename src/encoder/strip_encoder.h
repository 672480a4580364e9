// Encodes a picture whose rows come from a callback, in bounded memory.
#pragma once

#include "encoder/state.h"

namespace subband {

Route encode_in_strips(const Picture& picture, const StripSource& source, const StripSink& sink,
                       const EncodeOptions& options, Encoder::State& state);

}  // namespace subband
