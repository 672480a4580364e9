#include "codecs/j2k/codestream/packet.h"

#include <algorithm>
#include <string_view>

#include "codecs/j2k/codestream/packet_bits.h"

namespace subband::j2k {
namespace {

// Both limits fit a byte and exceed anything that kMaxBitPlanes allows.
constexpr uint32_t kMaxPasses = 255;
constexpr uint32_t kMaxZeroBitPlanes = 255;

// The tag tree nodes from the current leaf (index 0) to the root.
using TagTreePath = std::array<TagTreeNode*, kMaxTagTreeDepth + 1>;

// A working copy of the state in the code-block's last SegmentContribution.
struct BlockState {
  uint32_t pass_end;
  int lblock;
  SegmentContribution::Kind kind;
};

class PacketHeaderReader {
 public:
  PacketHeaderReader(PacketByteReader& bytes, TagTreePath& path, uint8_t style, const Packet& packet, ObjectPool& pool)
      : bits_(bytes), path_(path), packet_(packet), pool_(pool), style_(style) {}

  // Reads the zero-length packet bit (T.800 B.10.3).
  bool read_empty_flag() { return bits_.read(1) == 0; }

  // Visits the code-blocks in raster order, and skips each subtree that the inclusion tag tree excludes.
  void read_band(TagTreeNode& root, Box blocks) {
    depth_ = get_tag_tree_depth(blocks);
    path_[depth_] = &root;
    for (uint32_t y = 0, next_y = 0; y < blocks.y.size(); y = next_y) {
      next_y = UINT32_MAX;
      for (uint32_t x = 0; x < blocks.x.size();) {
        const int level = descend_inclusion_tree(x, y);
        if (level == 0) read_block(*path_[0]);
        x += 1U << level;
        next_y = std::min(next_y, ((y >> level) + 1) << level);
      }
    }
  }

  [[nodiscard]] PacketHeader finish() const { return {bits_.get_end_offset(), body_size_}; }

 private:
  [[noreturn, gnu::always_inline]] void fail_invalid(std::string_view field, uint64_t value, uint64_t limit) const {
    // This throws `truncated` instead if the invalid value was read past the end of the data.
    static_cast<void>(bits_.get_end_offset());
    fail(ErrorCode::invalid_data, "the packet header at byte {} signals {} of {}; the limit is {}", packet_.bytes.begin,
         field, value, limit);
  }

  bool read_inclusion(TagTreeNode& node) {
    for (; node.first_layer <= packet_.layer; ++node.first_layer) {
      if (bits_.read(1) != 0) return true;
    }
    return false;
  }

  // Updates `path_` toward the code-block at (`x`, `y`). Returns the level of the first excluded node, or 0 on reaching
  // the leaf.
  int descend_inclusion_tree(uint32_t x, uint32_t y) {
    // The ancestors shared with the left neighbor are already in `path_`, and are included.
    for (int level = x == 0 ? depth_ : std::countr_zero(x);; --level) {
      if (level != depth_) path_[level] = &path_[level + 1]->children[get_child_index(x, y, level)];
      if (level == 0) return 0;
      TagTreeNode& node = *path_[level];
      if (node.children != nullptr) continue;
      if (!read_inclusion(node)) return level;
      const auto children = pool_.create_array<TagTreeNode>(4);
      for (TagTreeNode& child : children) child.first_layer = node.first_layer;
      node.children = children.data();
    }
  }

  // Decodes the zero bit-plane tag tree along `path_` (T.800 B.10.5).
  void read_zero_bit_planes() {
    int level = 1;
    while (level <= depth_ && !path_[level]->has_zero_bit_planes) ++level;
    uint32_t zero_bit_planes = level <= depth_ ? path_[level]->zero_bit_planes : 0;
    while (level-- != 0) {
      zero_bit_planes += bits_.read_zero_run(kMaxZeroBitPlanes);
      if (zero_bit_planes >= kMaxZeroBitPlanes)
        fail_invalid("a zero bit-plane count", zero_bit_planes, kMaxZeroBitPlanes - 1);
      path_[level]->zero_bit_planes = static_cast<uint8_t>(zero_bit_planes);
      path_[level]->has_zero_bit_planes = true;
    }
  }

  uint32_t read_pass_count() {
    const auto [pass_count, bit_count] = decode_pass_count(static_cast<uint32_t>(bits_.peek() >> 48));
    bits_.skip(bit_count);
    return pass_count;
  }

  uint32_t read_length(int bits) {
    if (bits <= PacketBitReader::kMaxBitCount) [[likely]]
      return bits_.read(bits);
    const uint32_t high = bits_.read(bits - 16);
    if (high > UINT16_MAX) fail_invalid("a minimum segment length", uint64_t{high} << 16, UINT32_MAX);
    return high << 16 | bits_.read(16);
  }

  void read_block(TagTreeNode& leaf) {
    BlockState state{0, 3, SegmentContribution::Kind::classic};
    if (leaf.last_contribution != nullptr) {
      if (bits_.read(1) == 0) return;
      state = {leaf.last_contribution->pass_end, leaf.last_contribution->lblock, leaf.last_contribution->kind};
    } else {
      if (!read_inclusion(leaf)) return;
      read_zero_bit_planes();
      if ((style_ & kHtBlocks) != 0) state.kind = SegmentContribution::Kind::placeholder;
    }
    const uint32_t pass_end = state.pass_end + read_pass_count();
    if (pass_end > kMaxPasses) fail_invalid("a coding pass count", pass_end, kMaxPasses);
    const int lblock_increment = std::countl_zero(~bits_.peek() | 1);
    if (state.lblock + lblock_increment > 32) fail_invalid("an Lblock", state.lblock + lblock_increment, 32);
    bits_.skip(lblock_increment + 1);
    state.lblock += lblock_increment;

    if (state.kind == SegmentContribution::Kind::placeholder && pass_end == 1 && (style_ & kMixedBlocks) == 0) {
      // This is the fast path for an HT code-block with a single cleanup pass.
      const uint32_t length = read_length(state.lblock);
      if (length != 0) state.kind = SegmentContribution::Kind::ht;
      return add_contribution(leaf, state, 1, length);
    }
    if (state.kind == SegmentContribution::Kind::placeholder) read_first_contribution(leaf, state, pass_end);
    while (state.pass_end != pass_end) {
      const uint32_t pass = state.pass_end;
      // An HT set consists of a cleanup segment of one pass and a refinement segment of two passes (T.814 B.2).
      const uint32_t ht_end = pass % 3 == 1 ? pass + 2 : pass + 1;
      const uint32_t end = std::min(
          pass_end, state.kind == SegmentContribution::Kind::ht ? ht_end : get_classic_segment_end(pass, style_));
      add_contribution(leaf, state, end, read_length(state.lblock + floor_log2(end - pass)));
    }
  }

  // Reads the length for a code-block that has no data yet. There are three cases: the last new cleanup pass starts the
  // first HT set, all new passes are placeholders, or the code-block uses the Part 1 coder. The width of the length
  // field depends on the case. It is smallest for an HT set, so that case is tried first.
  void read_first_contribution(TagTreeNode& leaf, BlockState& state, uint32_t pass_end) {
    const bool may_be_classic = (style_ & kMixedBlocks) != 0;
    const uint32_t cleanup_end = pass_end - (pass_end - 1) % 3;
    const int total_bits = state.lblock + floor_log2(pass_end - state.pass_end);
    int bits = 0;
    uint64_t length = 0;
    if (cleanup_end > state.pass_end) {
      bits = state.lblock + floor_log2(cleanup_end - state.pass_end);
      length = read_length(bits);
      if (may_be_classic ? length > 1 && state.lblock > 3 && length >> (bits - 1) == 0 : length != 0) {
        state.kind = SegmentContribution::Kind::ht;
        return add_contribution(leaf, state, cleanup_end, static_cast<uint32_t>(length));
      }
    }
    if (total_bits != bits) length = length << (total_bits - bits) | read_length(total_bits - bits);
    if (length != 0) {
      if (!may_be_classic) fail_invalid("an HT placeholder pass length", length, 0);
      if (length > UINT32_MAX) fail_invalid("a segment length", length, UINT32_MAX);
      state.kind = SegmentContribution::Kind::classic;
    }
    add_contribution(leaf, state, pass_end, static_cast<uint32_t>(length));
  }

  void add_contribution(TagTreeNode& leaf, BlockState& state, uint32_t pass_end, uint32_t length) {
    state.pass_end = pass_end;
    leaf.last_contribution = pool_.create<SegmentContribution>(leaf.last_contribution, &packet_, body_size_, length,
                                                               static_cast<uint8_t>(pass_end),
                                                               static_cast<uint8_t>(state.lblock), state.kind);
    body_size_ += length;
  }

  PacketBitReader bits_;
  TagTreePath& path_;
  const Packet& packet_;
  ObjectPool& pool_;
  uint8_t style_;
  uint64_t body_size_ = 0;
  int depth_ = 0;
};

}  // namespace

[[gnu::flatten]] PacketHeader read_packet_header(RangeReader& range_reader, ByteInterval range,
                                                 const Resolution& resolution, uint32_t x, uint32_t y,
                                                 Precinct& precinct, const Packet& packet, ObjectPool& pool) {
  PacketByteReader bytes(range_reader, range);
  TagTreePath path;
  PacketHeaderReader reader(bytes, path, resolution.block_style, packet, pool);
  if (reader.read_empty_flag()) return reader.finish();
  for (uint32_t band = 0; band < resolution.get_band_count(); ++band) {
    const Box blocks = resolution.get_precinct_blocks(x, y, band);
    if (!blocks.empty()) reader.read_band(precinct.tag_trees[band], blocks);
  }
  return reader.finish();
}

}  // namespace subband::j2k
