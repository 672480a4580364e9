// Tier-2 encoding on the host: orders the packets, writes their headers and assembles the tile-parts.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "codecs/j2k/plan/plans.h"
#include "codecs/j2k/writer/packets.h"

namespace subband::j2k {

struct CodestreamParameters;

// The packets and tile-parts of a range of tiles in codestream order (T.800 B.12). It does not depend on the coded
// data. `tiles[i]` corresponds to tile plan i of `plan_tiles` for the same range.
struct PacketSequence {
  std::vector<TileJob> tiles;
  std::vector<PacketJob> packets;
  std::vector<uint8_t> header_segments;
};

PacketSequence make_packet_sequence(const CodestreamParameters& parameters, Range tiles);

// Writes the tiles and returns their total size. `source` holds the code-blocks of all `tile_plans`. `allocate_output`
// receives the size and returns the destination. If it is null, only the size is computed.
uint64_t packetize_tiles(const PacketSequence& sequence, std::span<const TilePlan> tile_plans,
                         const LayeredBlocks& source,
                         const std::function<uint8_t*(uint64_t)>& allocate_output = nullptr, size_t thread_count = 1);

// Throws `limit_exceeded` if a tile of `bytes` bytes overflows the 32-bit Psot field.
void check_tile_size(uint64_t bytes);

}  // namespace subband::j2k
