// Tier-2 encoding of one packet header (T.800 B.10, T.814 Annex B), shared by the host and the device.
#pragma once

#include <cstdint>

#include "codecs/j2k/writer/packets.h"
#include "codecs/j2k/writer/tile_parts.h"
#include "simd/scalar.h"

namespace subband::j2k {

// A bit writer with bit stuffing: a byte after FF carries seven bits (T.800 B.10.1).
class PacketBitWriter {
 public:
  SUBBAND_INLINE explicit PacketBitWriter(MarkerWriter& bytes) : bytes_(bytes) {}

  static constexpr uint32_t kMaxBitCount = 56;

  SUBBAND_INLINE void put(uint64_t value, uint32_t count) {
    buffer_ = buffer_ << count | value;
    for (bit_count_ += count; bit_count_ >= bits_per_byte_;) {
      bit_count_ -= bits_per_byte_;
      const uint32_t byte = static_cast<uint32_t>(buffer_ >> bit_count_) & ((1U << bits_per_byte_) - 1);
      bytes_.put(byte, 1);
      bits_per_byte_ = byte == 0xFF ? 7 : 8;
    }
  }

  // Writes `zero_count` zeros, followed by a one if `is_terminated` is set.
  SUBBAND_INLINE void put_zero_run(uint32_t zero_count, bool is_terminated) {
    for (; zero_count > 32; zero_count -= 32) put(0, 32);
    put(is_terminated ? 1 : 0, zero_count + (is_terminated ? 1 : 0));
  }

  SUBBAND_INLINE void flush() {
    if (bit_count_ != 0 || bits_per_byte_ == 7) put(0, bits_per_byte_ - bit_count_);
  }

 private:
  MarkerWriter& bytes_;
  uint64_t buffer_ = 0;
  uint32_t bit_count_ = 0;
  uint32_t bits_per_byte_ = 8;
};

// The policy for the threads that write one header together, each with an identical PacketBitWriter. The host uses this
// single thread, and the device uses WarpGroup.
struct SingleThreadGroup {
  static constexpr uint32_t kSize = 1;
  SUBBAND_INLINE static uint32_t get_rank() { return 0; }
  SUBBAND_INLINE static void synchronize() {}
  SUBBAND_INLINE static bool any(bool mask) { return mask; }

  // Returns the number of bytes that `band` adds to the packet body.
  template <class Band>
  SUBBAND_INLINE static uint64_t write_band(const Band& band, PacketBitWriter& bits) {
    uint64_t body_size = 0;
    for (uint32_t y = 0; y < band.get_row_count(); ++y) {
      for (uint32_t x = 0; x < band.get_column_count(); ++x)
        body_size += band.write_block(x, y, band.get_node(0, x, y), bits);
    }
    return body_size;
  }
};

// Encodes the header fields of one subband of a packet. The tag tree is stored level by level, leaves first.
class BandWriter {
 public:
  // Earlier packets have signaled the code-block inclusion for the first `signaled_layer_count` layers.
  SUBBAND_INLINE BandWriter(const LayeredBlocks& source, const PacketJob& packet, int band, uint32_t first_block,
                            EncoderTagTreeNode* nodes, uint32_t signaled_layer_count)
      : source_(source),
        first_block_(first_block),
        nodes_(nodes),
        columns_(packet.columns[band]),
        rows_(packet.rows[band]),
        layer_(packet.layer),
        signaled_layer_count_(signaled_layer_count),
        is_ht_(packet.is_ht) {
    for (; ((columns_ - 1) | (rows_ - 1)) >> depth_ != 0; ++depth_)
      level_offsets_[depth_ + 1] =
          level_offsets_[depth_] + (get_level_node_count(columns_, depth_) * get_level_node_count(rows_, depth_));
  }

  [[nodiscard]] SUBBAND_INLINE uint32_t get_column_count() const { return columns_; }
  [[nodiscard]] SUBBAND_INLINE uint32_t get_row_count() const { return rows_; }

  [[nodiscard]] SUBBAND_INLINE EncoderTagTreeNode& get_node(uint32_t level, uint32_t x, uint32_t y) const {
    return nodes_[level_offsets_[level] + ((y >> level) * get_level_node_count(columns_, level)) + (x >> level)];
  }

  template <class ThreadGroup>
  SUBBAND_INLINE void build_tag_trees() const {
    for (uint32_t leaf = ThreadGroup::get_rank(); leaf < columns_ * rows_; leaf += ThreadGroup::kSize) {
      uint16_t layer = 0;
      while (layer < source_.total_layer_count && source_.get_pass_count(first_block_ + leaf, layer + 1) == 0) ++layer;
      const uint8_t zero_bit_planes =
          layer < source_.total_layer_count ? source_.blocks[first_block_ + leaf].zero_bit_planes : 0xFF;
      nodes_[leaf] = {leaf, layer, zero_bit_planes, 0, 3};
    }
    ThreadGroup::synchronize();
    for (uint32_t level = 0; level < depth_; ++level, ThreadGroup::synchronize()) {
      const uint32_t columns = get_level_node_count(columns_, level);
      const uint32_t rows = get_level_node_count(rows_, level);
      for (uint32_t y = 0; y < rows; y += 2) {
        for (uint32_t x = 2 * ThreadGroup::get_rank(); x < columns; x += 2 * ThreadGroup::kSize) {
          const EncoderTagTreeNode* const child = nodes_ + level_offsets_[level] + (size_t{y} * columns) + x;
          const uint32_t right = x + 1 < columns ? 1 : 0;
          const uint32_t below = y + 1 < rows ? columns : 0;
          get_node(level + 1, x << level, y << level) =
              merge_nodes(merge_nodes(child[0], child[right]), merge_nodes(child[below], child[below + right]));
        }
      }
    }
  }

  // Returns the number of bytes that the code-block adds to the packet body. It modifies only `leaf`, so code-blocks
  // can be encoded in parallel.
  template <class BitWriter>
  SUBBAND_INLINE uint32_t write_block(uint32_t x, uint32_t y, EncoderTagTreeNode& leaf, BitWriter& bits) const {
    const uint32_t block = first_block_ + leaf.first_leaf;
    const uint32_t passes = source_.get_pass_count(block, layer_ + 1);
    if (leaf.passes != 0) {
      bits.put(passes != leaf.passes ? 1 : 0, 1);
    } else {
      write_inclusion(x, y, bits);
      if (passes != 0) write_zero_bit_planes(x, y, leaf.first_leaf, bits);
    }
    return passes != leaf.passes ? write_passes(block, passes, leaf, bits) : 0;
  }

 private:
  SUBBAND_INLINE static EncoderTagTreeNode merge_nodes(EncoderTagTreeNode a, EncoderTagTreeNode b) {
    const bool is_earlier =
        b.first_layer == a.first_layer ? b.first_leaf < a.first_leaf : b.first_layer < a.first_layer;
    EncoderTagTreeNode first = is_earlier ? b : a;
    first.zero_bit_planes = min(a.zero_bit_planes, b.zero_bit_planes);
    return first;
  }

  // Encodes the inclusion tag tree (T.800 B.10.2 and B.10.4). Each node codes its difference from its parent, up to the
  // current layer, and is emitted with its top left leaf.
  template <class BitWriter>
  SUBBAND_INLINE void write_inclusion(uint32_t x, uint32_t y, BitWriter& bits) const {
    uint32_t level = 0;
    while (level < depth_ && (((x | y) >> level) & 1) == 0) ++level;
    for (uint32_t parent_value = level < depth_ ? get_node(level + 1, x, y).first_layer : 0; parent_value <= layer_;
         --level) {
      const uint32_t first = get_node(level, x, y).first_layer;
      if (first >= layer_)
        bits.put_zero_run(min(first, layer_ + 1) - max(parent_value, signaled_layer_count_), first == layer_);
      if (level == 0) return;
      parent_value = first;
    }
  }

  // Encodes the zero bit-plane tag tree (T.800 B.10.5). Each node is emitted with its first included leaf.
  template <class BitWriter>
  SUBBAND_INLINE void write_zero_bit_planes(uint32_t x, uint32_t y, uint32_t leaf, BitWriter& bits) const {
    uint32_t level = 1;
    while (level <= depth_ && get_node(level, x, y).first_leaf == leaf) ++level;
    uint32_t parent_value = level <= depth_ ? get_node(level, x, y).zero_bit_planes : 0;
    while (level-- != 0) {
      const uint32_t zero_bit_planes = get_node(level, x, y).zero_bit_planes;
      bits.put_zero_run(zero_bit_planes - parent_value, true);
      parent_value = zero_bit_planes;
    }
  }

  // Encodes the number of new coding passes (T.800 Table B.4).
  template <class BitWriter>
  SUBBAND_INLINE static void write_pass_count(uint32_t count, BitWriter& bits) {
    if (count <= 2) return bits.put(count == 1 ? 0 : 2, count);
    if (count <= 5) return bits.put(0xC + count - 3, 4);
    count <= 36 ? bits.put(0x1E0 + count - 6, 9) : bits.put(0xFF80 + count - 37, 16);
  }

  // Encodes the pass count, the Lblock increment and the segment lengths (T.800 B.10.7). An HT cleanup pass ends a
  // codeword segment, and a Part 1 code-block has a single segment.
  template <class BitWriter>
  SUBBAND_INLINE uint32_t write_passes(uint32_t block, uint32_t passes, EncoderTagTreeNode& leaf,
                                       BitWriter& bits) const {
    const uint32_t count = passes - leaf.passes;
    const uint32_t length =
        source_.get_truncation_length(block, passes) - source_.get_truncation_length(block, leaf.passes);
    const bool is_split = is_ht_ && leaf.passes == 0 && count > 1;
    const uint32_t cleanup_length = is_split ? source_.blocks[block].cleanup_length : 0;
    const uint32_t extra_bits = bit_width(is_split ? count - 1 : count) - 1;
    uint32_t lblock = leaf.lblock;
    if (bit_width(cleanup_length) > lblock) lblock = bit_width(cleanup_length);
    if (bit_width(length - cleanup_length) > lblock + extra_bits)
      lblock = bit_width(length - cleanup_length) - extra_bits;
    const uint32_t lblock_increment = lblock - leaf.lblock;
    write_pass_count(count, bits);
    bits.put((uint64_t{2} << lblock_increment) - 2, lblock_increment + 1);
    if (is_split) bits.put(cleanup_length, lblock);
    bits.put(length - cleanup_length, lblock + extra_bits);
    leaf.passes = static_cast<uint8_t>(passes);
    leaf.lblock = static_cast<uint8_t>(lblock);
    return length;
  }

  const LayeredBlocks& source_;
  uint32_t first_block_;
  EncoderTagTreeNode* nodes_;
  uint32_t columns_;
  uint32_t rows_;
  uint32_t layer_;
  uint32_t signaled_layer_count_;
  bool is_ht_;
  uint32_t depth_ = 0;
  // A precinct has at most 2^13 code-blocks along each axis.
  uint32_t level_offsets_[14] = {};
};

// Writes the header of the tile's packet `packet_index` to `destination`, or only measures it if that is null. The
// packets of a precinct must be written in layer order.
template <class ThreadGroup = SingleThreadGroup>
SUBBAND_INLINE PacketSize write_packet_header(const TileJob& tile, const PacketJob& packet, uint32_t packet_index,
                                              const LayeredBlocks& source, EncoderTagTreeNode* nodes,
                                              uint8_t* destination) {
  MarkerWriter bytes(destination);
  if (tile.writes_sop) bytes.put(uint64_t{marker::kSop} << 32 | 4U << 16 | (packet_index & 0xFFFF), marker::kSopSize);
  bool has_passes = false;
  for (uint32_t block_offset = 0; block_offset < packet.get_block_count() && !has_passes;
       block_offset += ThreadGroup::kSize) {
    const uint32_t block =
        packet.first_block + min(block_offset + ThreadGroup::get_rank(), packet.get_block_count() - 1);
    has_passes =
        ThreadGroup::any(source.get_pass_count(block, packet.layer + 1) != source.get_pass_count(block, packet.layer));
  }
  PacketBitWriter bits(bytes);
  bits.put(has_passes ? 1 : 0, 1);
  uint64_t body_size = 0;
  nodes += packet.first_node;
  uint16_t& signaled_layer_count = nodes++->first_layer;
  const uint16_t previous_layer_count = packet.layer == 0 ? 0 : signaled_layer_count;
  if (ThreadGroup::get_rank() == 0) signaled_layer_count = has_passes ? packet.layer + 1 : previous_layer_count;
  uint32_t block = packet.first_block;
  for (int band = 0; band < 3; block += packet.get_block_count(band++)) {
    if (packet.get_block_count(band) == 0) continue;
    const BandWriter writer(source, packet, band, block, nodes, previous_layer_count);
    if (packet.layer == 0) writer.build_tag_trees<ThreadGroup>();
    if (has_passes) body_size += ThreadGroup::write_band(writer, bits);
    nodes += count_tag_tree_nodes(packet.columns[band], packet.rows[band]);
  }
  bits.flush();
  if (tile.writes_eph) bytes.put(marker::kEph, 2);
  return {static_cast<uint32_t>(bytes.size()), body_size, 0};
}

}  // namespace subband::j2k
