// Plans and encodes pictures whose samples are entirely in memory.
#pragma once

#include <span>

#include "encoder/state.h"

namespace subband {

EncodedBatch encode_pictures(std::span<const Picture> pictures, const EncodeOptions& options, Encoder::State& state);

}  // namespace subband
