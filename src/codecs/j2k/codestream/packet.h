// Tier-2 decoding of one packet header (T.800 B.10, T.814 Annex B): tag trees, coding pass counts and segment lengths.
#pragma once

#include <array>
#include <bit>
#include <cstdint>

#include "base/input.h"
#include "base/object_pool.h"
#include "codecs/j2k/codestream/layout.h"
#include "codecs/j2k/plan/jobs.h"

namespace subband::j2k {

struct Packet {
  // Before the header is parsed, this range starts with the packet. Afterward it is the available part of the packet
  // body.
  ByteInterval bytes;
  uint16_t layer = 0;
  // Whether the header was parsed without error.
  bool is_usable = false;
  // The packet of the precinct's next layer, if PLT marker segments have located it.
  Packet* next = nullptr;
};

// The bytes that one packet contributes to one codeword segment of one code-block (T.800 B.10.7).
struct SegmentContribution {
  // The block coder is known only after the first non-empty contribution (T.814 A.4). Until then the kind is
  // `placeholder`.
  enum class Kind : uint8_t { classic, ht, placeholder };

  // The preceding contribution to the same code-block.
  const SegmentContribution* previous;
  const Packet* packet;
  // The offset from the start of the packet body.
  uint64_t offset;
  uint32_t length;
  // The state of the code-block after this contribution: its cumulative pass count, Lblock and block coder.
  uint8_t pass_end;
  uint8_t lblock;
  Kind kind;

  [[nodiscard]] ByteInterval get_byte_range() const {
    return {packet->bytes.begin + offset, packet->bytes.begin + offset + length};
  }
};

// A node shared by the inclusion and zero bit-plane tag trees (T.800 B.10.2). Children are allocated only when a packet
// header includes the node, so memory is proportional to the bits read, not to the precinct's code-block count.
struct TagTreeNode {
  union {
    // An interior node has four children in raster order, or null until it is included.
    TagTreeNode* children = nullptr;
    // A leaf has the most recent contribution to its code-block.
    const SegmentContribution* last_contribution;
  };
  // A lower bound of the first layer that includes a code-block under this node.
  uint16_t first_layer = 0;
  uint8_t zero_bit_planes = 0;
  bool has_zero_bit_planes = false;
};

// A precinct has at most 2^15 samples, and so 2^13 code-blocks, along each axis.
inline constexpr int kMaxTagTreeDepth = 13;

// Returns the number of levels below the root of the tag tree over `blocks`.
inline int get_tag_tree_depth(Box blocks) {
  return static_cast<int>(std::bit_width((blocks.x.size() - 1) | (blocks.y.size() - 1)));
}

// Returns the index among its siblings of the ancestor at `level` of the leaf (`x`, `y`). The coordinates are relative
// to the precinct's first code-block.
inline uint32_t get_child_index(uint32_t x, uint32_t y, int level) { return (x >> level & 1) | (y >> level & 1) << 1; }

// Descends from `node`, which is at `from_level`, to the ancestor at `level` of the leaf (`x`, `y`). Returns null if no
// packet has included that subtree.
inline const TagTreeNode* find_node(const TagTreeNode* node, int from_level, int level, uint32_t x, uint32_t y) {
  while (node != nullptr && from_level > level) {
    node = node->children != nullptr ? &node->children[get_child_index(x, y, --from_level)] : nullptr;
  }
  return node;
}

struct Precinct {
  std::array<TagTreeNode, 3> tag_trees;
  // The offset of the precinct's first packet.
  uint64_t offset = 0;
  // The list of packets that PLT marker segments have located, and its suffix whose headers are not parsed yet.
  Packet* first_located = nullptr;
  Packet* first_unparsed = nullptr;
  Packet* last_located = nullptr;
  // The number of complete packets located so far.
  uint16_t layer_count = 0;
};

// Returns the exclusive end, as a pass index, of the Part 1 codeword segment that contains `pass` (T.800 Tables D.8 and
// D.9).
inline uint32_t get_classic_segment_end(uint32_t pass, uint8_t style) {
  constexpr uint32_t kPassesBeforeBypass = 10;
  if ((style & block_style::kTerminateEachPass) != 0) return pass + 1;
  if ((style & block_style::kBypass) == 0) return UINT32_MAX;
  if (pass < kPassesBeforeBypass) return kPassesBeforeBypass;
  return pass % 3 == 1 ? pass + 2 : pass + 1;
}

inline int floor_log2(uint32_t value) { return static_cast<int>(std::bit_width(value)) - 1; }

struct PassCountCode {
  uint32_t pass_count;
  int bit_count;
};

// Decodes the number of new coding passes (T.800 Table B.4) from the next 16 bits of a packet header.
inline PassCountCode decode_pass_count(uint32_t bits) {
  const auto make_code = [&](int length, int suffix_bits, uint32_t base_count) {
    return PassCountCode{base_count + (bits >> (16 - length) & ((1U << suffix_bits) - 1)), length};
  };
  if (bits < 0x8000) return make_code(1, 0, 1);
  if (bits < 0xC000) return make_code(2, 0, 2);
  if (bits < 0xF000) return make_code(4, 2, 3);
  return bits < 0xFF80 ? make_code(9, 5, 6) : make_code(16, 7, 37);
}

struct PacketHeader {
  // The offset of the first byte after the header.
  uint64_t end_offset;
  uint64_t body_size;
};

// Parses the packet header at the start of `range`, and appends the contributions of `packet` to the code-blocks of the
// precinct at (`x`, `y`). Throws `truncated` if the header extends past `range`.
PacketHeader read_packet_header(RangeReader& range_reader, ByteInterval range, const Resolution& resolution, uint32_t x,
                                uint32_t y, Precinct& precinct, const Packet& packet, ObjectPool& pool);

}  // namespace subband::j2k
