// Decodes into the device's scratch memory, so that transcoding keeps the samples on the GPU.
#pragma once

#include <expected>
#include <span>
#include <vector>

#include "core/codec.h"
#include "subband/decoder.h"

namespace subband {

// Decodes all `plans` in one batch on the context's device. Each Image has one tensor for each output of its plan.
std::vector<std::expected<Image, Error>> decode_to_device_scratch(std::span<const DecodePlan* const> plans,
                                                                  const ExecutionContext& context);

}  // namespace subband
