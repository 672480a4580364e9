// Tier-2 encoding of single-layer codestreams on the device, directly from the output of the block coders.
#pragma once

#include <cstdint>

#include "codecs/j2k/writer/packets.h"
#include "simd/cuda.cuh"

namespace subband::j2k {

struct DeviceTile {
  TileJob job;
  const PacketJob* packets;
  const uint8_t* header_segments;
  // These are indices into the arrays that all tiles share.
  uint32_t first_block;
  uint32_t first_packet;
  uint64_t first_node;
};

struct TileSize {
  uint64_t bytes;
  bool has_error;
};

struct DeviceTiles {
  const DeviceTile* tiles;
  const CodedBlock* blocks;
  uint32_t tile_count;
  uint32_t packet_count;
  uint32_t block_count;
  // Scratch memory, with one entry for each packet, node and code-block. `headers` has kMaxHeaderBytesPerNode bytes for
  // each node.
  PacketSize* packet_sizes;
  EncoderTagTreeNode* nodes;
  uint8_t** block_destinations;
  uint8_t* headers;
};

// Writes the packet headers to scratch memory and the tile sizes to `sizes`, which must be zeroed.
void measure_tiles(const DeviceTiles& tiles, TileSize* sizes, const cuda::LaunchContext& context);
// Writes tile i to `destinations[i]`. It must follow `measure_tiles` on the same stream.
void write_tiles(const DeviceTiles& tiles, uint8_t* const* destinations, const cuda::LaunchContext& context);
void load_packet_kernels();

}  // namespace subband::j2k
