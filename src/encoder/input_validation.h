// Validates the memory of the encoder's inputs.
#pragma once

#include <vector>

#include "encoder/encode_item.h"
#include "encoder/state.h"

namespace subband {

// Validates the addresses and the device of `planes`, and stores them in `item`. Their shapes must be valid.
void attach_planes(EncodeItem& item, std::vector<Samples> planes, Device device, const Encoder::State& state);

}  // namespace subband
