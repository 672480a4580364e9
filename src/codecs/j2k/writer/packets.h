// The jobs and state of Tier-2 encoding, shared by the host and the device.
#pragma once

#include <cstdint>

#include "base/geometry.h"
#include "base/portable.h"
#include "codecs/j2k/plan/coded_block.h"

namespace subband::j2k {

// One packet. Block and node indices are relative to the tile, and the subbands are consecutive. Each precinct starts
// with an extra node, whose `first_layer` is the layer after the precinct's last non-empty packet.
struct PacketJob {
  uint32_t first_block;
  uint32_t first_node;
  // The size of each subband's code-block grid.
  uint16_t columns[3];
  uint16_t rows[3];
  uint16_t layer;
  bool is_ht;
  bool ends_tile_part;

  [[nodiscard]] SUBBAND_INLINE uint32_t get_block_count(int band) const { return uint32_t{columns[band]} * rows[band]; }
  [[nodiscard]] SUBBAND_INLINE uint32_t get_block_count() const {
    return get_block_count(0) + get_block_count(1) + get_block_count(2);
  }
};

struct TileJob {
  // Both ranges index the arrays of PacketSequence. `header_segments` go into the first tile-part header.
  Range packets;
  Range header_segments;
  uint32_t node_count;
  uint16_t index;
  uint16_t layer_count;
  uint8_t tile_part_count;
  bool writes_plt;
  bool writes_sop;
  bool writes_eph;
};

// A node shared by the inclusion and zero bit-plane tag trees. `first_leaf` identifies the code-block that emits it, so
// encoding a code-block does not depend on the preceding ones.
struct EncoderTagTreeNode {
  // The first leaf under this node to be included, and the layer that includes it.
  uint32_t first_leaf;
  uint16_t first_layer;
  uint8_t zero_bit_planes;
  // Only leaves use these fields: the passes signaled so far, and Lblock.
  uint8_t passes;
  uint8_t lblock;
};

struct PacketSize {
  // The size includes SOP and EPH.
  uint32_t header_bytes;
  uint64_t body_bytes;
  // The offset from the start of the tile.
  uint64_t offset;
};

SUBBAND_INLINE constexpr uint32_t get_level_node_count(uint32_t block_count, uint32_t level) {
  return ((block_count - 1) >> level) + 1;
}

SUBBAND_INLINE constexpr uint32_t count_tag_tree_nodes(uint32_t columns, uint32_t rows) {
  if (columns == 0 || rows == 0) return 0;
  uint32_t node_count = 1;
  for (uint32_t level = 0; ((columns - 1) | (rows - 1)) >> level != 0; ++level)
    node_count += get_level_node_count(columns, level) * get_level_node_count(rows, level);
  return node_count;
}

// An upper bound of the packet header size for each tag tree node of the precinct, in a single-layer codestream.
inline constexpr uint32_t kMaxHeaderBytesPerNode = 32;

// The code-blocks of a tile, and the assignment of their coding passes to layers.
struct LayeredBlocks {
  const CodedBlock* blocks;
  // The cumulative pass count, indexed by code-block and then layer. If it is null, a single layer has all passes.
  const uint8_t* passes;
  uint32_t total_layer_count;

  [[nodiscard]] SUBBAND_INLINE uint32_t get_pass_count(uint32_t block, uint32_t layer_count) const {
    if (layer_count == 0) return 0;
    return passes == nullptr ? blocks[block].pass_count : passes[(size_t{block} * total_layer_count) + layer_count - 1];
  }

  [[nodiscard]] SUBBAND_INLINE uint32_t get_truncation_length(uint32_t block, uint32_t pass_count) const {
    const CodedBlock& coded = blocks[block];
    if (pass_count == 0) return 0;
    return coded.truncation_points == nullptr ? coded.length : coded.truncation_points[pass_count - 1].end;
  }

  [[nodiscard]] SUBBAND_INLINE Range get_layer_bytes(uint32_t block, uint32_t layer) const {
    return {get_truncation_length(block, get_pass_count(block, layer)),
            get_truncation_length(block, get_pass_count(block, layer + 1))};
  }
};

}  // namespace subband::j2k
