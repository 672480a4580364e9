// Post-compression rate-distortion optimization (PCRD-opt, T.800 J.13): assigns coding passes to quality layers.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "codecs/j2k/writer/planner.h"
#include "codecs/j2k/writer/tier2_encoder.h"

namespace subband::j2k {

inline constexpr uint64_t kUnlimited = UINT64_MAX;

// Returns the contents of `LayeredBlocks::passes` for `blocks`, which must have truncation points. `byte_limits` has
// the maximum cumulative size of the tiles for each layer. An unlimited last layer includes all passes, and any other
// unlimited layer ends at about half the size of the next. A limit below the size of empty tiles leaves its layer
// empty.
//
// `distortion_limits` is empty, or has for each layer the weighted squared error that the excluded passes may cause. A
// layer then ends at the first of its two limits, and includes all passes if they are kUnlimited and 0.
std::vector<uint8_t> assign_layers(const PacketSequence& sequence, std::span<const TilePlan> tile_plans,
                                   std::span<const CodedBlock> blocks, std::span<const BlockWeight> weights,
                                   std::span<const uint64_t> byte_limits,
                                   std::span<const double> distortion_limits = {});

}  // namespace subband::j2k
