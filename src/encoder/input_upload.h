// Copies the encoder's inputs to the device (H2D).
#pragma once

#include <memory>
#include <span>

#include "encoder/encode_item.h"

namespace subband {

// Uploads the planes that are on the host and points them at the copies. Returns the owner of that device memory.
std::shared_ptr<void> upload_planes(std::span<EncodeItem* const> items, const EncodeContext& context);

}  // namespace subband
