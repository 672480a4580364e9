// Rate control for `bpp`.
#pragma once

#include <span>

#include "encoder/encode_item.h"

namespace subband {

// Like `run_codestream_plans`, for items whose last layer has a byte budget. It replaces their plans until the budget
// is met.
void run_rate_control(std::span<EncodeItem* const> items, const EncodeContext& context);

}  // namespace subband
