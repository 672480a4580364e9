// Runs the tasks of codestream plans, and assembles their results into files: boxes, headers and tile-parts.
#pragma once

#include <span>
#include <vector>

#include "encoder/encode_item.h"

namespace subband {

// Runs Tier-1 and Tier-2 for each item's plan, and sets its `output` or `exception`. All plans must agree in
// `is_recoding` and `packetizes_on_host`.
void run_codestream_plans(std::span<EncodeItem* const> items, const EncodeContext& context);

// Returns the JP2 boxes that precede the codestream, or none for a raw codestream.
std::vector<uint8_t> make_boxes(const Picture& picture, const j2k::ReferenceGrid& grid, const EncodeOptions& options);

}  // namespace subband
