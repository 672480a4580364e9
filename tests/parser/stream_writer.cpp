#include "stream_writer.h"

#include <algorithm>
#include <bit>
#include <map>
#include <span>
#include <tuple>
#include <utility>

namespace subband::test {

ByteString operator+(ByteString left, const ByteString& right) {
  left.insert(left.end(), right.begin(), right.end());
  return left;
}

ByteString encode_big_endian(uint64_t value, int bytes) {
  ByteString out;
  while (bytes-- != 0) out.push_back(static_cast<uint8_t>(value >> (8 * bytes)));
  return out;
}

ByteString make_segment(uint16_t marker, const ByteString& body) {
  return encode_big_endian(marker, 2) + encode_big_endian(body.size() + 2, 2) + body;
}

ByteString make_box(std::string_view type, const ByteString& contents) {
  return encode_big_endian(contents.size() + 8, 4) + ByteString(type.begin(), type.end()) + contents;
}

namespace {

using Pair = std::array<int64_t, 2>;
constexpr int kGuardBits = 2;

void append(ByteString& destination, const ByteString& suffix) {
  destination.insert(destination.end(), suffix.begin(), suffix.end());
}
int64_t divide_rounding_up(int64_t a, int64_t b) { return a > 0 ? (a + b - 1) / b : a / b; }
int get_bit_width(uint64_t value) { return static_cast<int>(std::bit_width(value)); }

class BitWriter {
 public:
  void put(uint64_t value, int count) {
    while (count-- != 0) {
      if (free_bits_ == 0) {
        free_bits_ = !bytes_.empty() && bytes_.back() == 0xFF ? 7 : 8;
        bytes_.push_back(0);
      }
      bytes_.back() |= (value >> count & 1) << --free_bits_;
    }
  }
  ByteString finish() {
    if (bytes_.back() == 0xFF) bytes_.push_back(0);
    return bytes_;
  }

 private:
  ByteString bytes_;
  int free_bits_ = 0;
};

class TagTree {
 public:
  void set(int64_t x, int64_t y, int value) {
    depth_ = std::max(depth_, get_bit_width(static_cast<uint64_t>(x | y)));
    for (int level = 0; level < 16; ++level) {
      Node& node = nodes_[{level, x >> level, y >> level}];
      node.value = std::min(node.value, value);
    }
  }
  // Encodes whether the value at (x, y) is below `threshold` and, if so, the value (T.800 B.10.2).
  void write(BitWriter& bits, int64_t x, int64_t y, int threshold) {
    int low = 0;
    for (int level = depth_; level >= 0; --level) {
      Node& node = nodes_[{level, x >> level, y >> level}];
      for (low = std::max(low, node.low); low < threshold && low < node.value; ++low) bits.put(0, 1);
      if (low < threshold && !std::exchange(node.is_known, true)) bits.put(1, 1);
      node.low = low;
    }
  }

 private:
  struct Node {
    int value = 1 << 20;
    int low = 0;
    bool is_known = false;
  };
  std::map<std::tuple<int, int64_t, int64_t>, Node> nodes_;
  int depth_ = 0;
};

struct Block {
  Pair grid_index;
  std::array<int64_t, 5> geometry;
  bool is_classic = false;
  int zero_bit_planes = 0;
  int placeholders = 0;
  // The bytes of each coding pass, and the cumulative pass count after each layer.
  std::vector<ByteString> passes;
  std::vector<int> layer_ends;
  int lblock = 3;

  [[nodiscard]] bool ends_segment(int pass, uint8_t style) const {
    if (!is_classic) return pass >= placeholders && pass % 3 != 1;
    if ((style & 4) != 0) return true;
    return (style & 1) != 0 && pass >= 9 && pass % 3 != 1;
  }
  [[nodiscard]] ByteString concatenate_passes(int begin, int end) const {
    ByteString bytes;
    for (int pass = begin; pass < end; ++pass) append(bytes, passes[pass]);
    return bytes;
  }
};

struct Band {
  std::vector<Block> blocks;
  TagTree inclusion;
  TagTree zero_bit_planes;
};

struct Precinct {
  std::vector<Band> bands;
  int component;
  int resolution;
  // The (y, x) position on the reference grid.
  Pair position;
  int next_layer = 0;
};

struct Packet {
  ByteString header;
  ByteString body;
};

class Writer {
 public:
  explicit Writer(const StreamSpec& spec) : spec_(spec), random_(spec.seed) { stream_.blocks.resize(spec.layers); }

  Stream write() {
    const Pair tiles{divide_rounding_up(spec_.origin[0] + spec_.size[0] - spec_.tile_origin[0], spec_.tile_size[0]),
                     divide_rounding_up(spec_.origin[1] + spec_.size[1] - spec_.tile_origin[1], spec_.tile_size[1])};
    std::vector<std::vector<Packet>> packets;
    packets.reserve(tiles[0] * tiles[1]);
    for (int64_t tile = 0; tile < tiles[0] * tiles[1]; ++tile)
      packets.push_back(write_tile({tile % tiles[0], tile / tiles[0]}));
    ByteString body;
    for (int part = 0; part < spec_.parts_per_tile; ++part) {
      for (size_t tile = 0; tile < packets.size(); ++tile) {
        stream_.tile_parts.push_back(body.size());
        append(body, write_tile_part(tile, part, packets[tile]));
      }
    }
    ByteString header = encode_big_endian(0xFF4F, 2) + make_siz() +
                        make_parameter_segments(spec_.overrides_in_tiles ? make_overridden_spec() : spec_);
    append(header,
           split_into_segments(0xFF55, {0x60}, tlm_, 6000) + split_into_segments(0xFF60, {}, ppm_, 5000) + spec_.extra);
    for (size_t& offset : stream_.tile_parts) offset += header.size();
    stream_.bytes = header + body + encode_big_endian(0xFFD9, 2);
    for (auto& blocks : stream_.blocks) std::ranges::sort(blocks);
    return std::move(stream_);
  }

 private:
  int draw_in_range(int64_t min_value, int64_t max_value) { return test::draw_in_range(random_, min_value, max_value); }

  static ByteString split_into_segments(uint16_t marker, const ByteString& prefix, const ByteString& bytes,
                                        size_t max_value) {
    ByteString out;
    for (size_t offset = 0; offset < bytes.size(); offset += max_value) {
      const ByteString chunk(bytes.begin() + offset, bytes.begin() + std::min(offset + max_value, bytes.size()));
      append(out, make_segment(marker, encode_big_endian(offset / max_value, 1) + prefix + chunk));
    }
    return out;
  }

  [[nodiscard]] ByteString make_siz() const {
    ByteString body = encode_big_endian(0, 2);
    const Pair end{spec_.origin[0] + spec_.size[0], spec_.origin[1] + spec_.size[1]};
    for (const Pair& pair : {end, spec_.origin, spec_.tile_size, spec_.tile_origin}) {
      append(body, encode_big_endian(pair[0], 4) + encode_big_endian(pair[1], 4));
    }
    append(body, encode_big_endian(spec_.components.size(), 2));
    for (const ComponentSpec& c : spec_.components) {
      append(body, encode_big_endian(c.bits - 1 + (c.is_signed ? 128 : 0), 1) +
                       encode_big_endian(c.subsampling[0] << 8 | c.subsampling[1], 2));
    }
    return make_segment(0xFF51, body);
  }

  [[nodiscard]] StreamSpec make_overridden_spec() const {
    StreamSpec other = spec_;
    other.order = (spec_.order + 1) % 5;
    other.volumes.clear();
    for (ComponentSpec& component : other.components) {
      component.block = {2, 3};
      component.exponent = 1;
    }
    other.components.back().block = {5, 2};
    return other;
  }

  // COD and QCD describe the first component, and COC and QCC those that differ from it.
  static ByteString make_parameter_segments(const StreamSpec& spec) {
    const auto style = [](const ComponentSpec& c) {
      ByteString out;
      for (const int field : {c.levels, c.block[0] - 2, c.block[1] - 2, int{c.style}, c.reversible ? 1 : 0})
        out.push_back(field);
      return out + ByteString(c.levels + 1, c.precinct[1] << 4 | c.precinct[0]);
    };
    const auto make_step_sizes = [](const ComponentSpec& c) {
      return encode_big_endian(kGuardBits << 5, 1) + ByteString(3 * c.levels + 1, c.exponent << 3);
    };
    const int index_size = spec.components.size() > 256 ? 2 : 1;
    const ComponentSpec& first = spec.components[0];
    ByteString out;
    for (size_t index = 1; index < spec.components.size(); ++index) {
      const ComponentSpec& c = spec.components[index];
      if (style(c) != style(first))
        append(out, make_segment(0xFF53, encode_big_endian(index, index_size) + ByteString{1} + style(c)));
      if (make_step_sizes(c) != make_step_sizes(first))
        append(out, make_segment(0xFF5D, encode_big_endian(index, index_size) + make_step_sizes(c)));
    }
    append(out, make_segment(0xFF52, encode_big_endian(1 + (spec.sop ? 2 : 0) + (spec.eph ? 4 : 0), 1) +
                                         encode_big_endian(spec.order, 1) + encode_big_endian(spec.layers, 2) +
                                         encode_big_endian(spec.transforms_components ? 1 : 0, 1) + style(first)));
    append(out, make_segment(0xFF5C, make_step_sizes(first)));
    if (spec.volumes.empty()) return out;
    ByteString poc;
    for (const VolumeSpec& v : get_all_volumes(spec)) {
      append(poc, encode_big_endian(v.first_resolution, 1) + encode_big_endian(v.first_component, index_size) +
                      encode_big_endian(v.layer_end, 2) + encode_big_endian(v.resolution_end, 1) +
                      encode_big_endian(v.component_end, index_size) + encode_big_endian(v.order, 1));
    }
    return out + make_segment(0xFF5F, poc);
  }

  static std::vector<VolumeSpec> get_all_volumes(const StreamSpec& spec) {
    std::vector<VolumeSpec> volumes = spec.volumes;
    volumes.push_back({0, 0, spec.layers, 33, static_cast<int>(spec.components.size()), spec.order});
    return volumes;
  }

  ByteString make_random_bytes(int min_value) {
    ByteString bytes(draw_in_range(min_value, spec_.max_segment_length));
    for (uint8_t& byte : bytes) byte = static_cast<uint8_t>(random_() % 255);
    return bytes;
  }

  void generate_passes(Block& block, const ComponentSpec& component) {
    const int bit_planes = kGuardBits + component.exponent - 1;
    block.is_classic = (component.style & 0x40) == 0 || ((component.style & 0x80) != 0 && draw_in_range(0, 1) == 0);
    block.zero_bit_planes = draw_in_range(0, bit_planes - 1);
    int count = spec_.is_sparse && draw_in_range(0, 3) == 0
                    ? 0
                    : draw_in_range(1, 3 * (bit_planes - block.zero_bit_planes) - 2);
    if (!spec_.is_sparse) count = 1;
    if (!block.is_classic && count != 0) block.placeholders = 3 * draw_in_range(0, (count - 1) / 3);
    if (!block.is_classic && spec_.layers == 1) count = std::min(count, block.placeholders + 3);
    for (int pass = 0; pass < count; ++pass) {
      const bool is_first = pass == block.placeholders;
      const bool is_in_empty_set = pass % 3 != 0 && block.passes[pass - pass % 3].empty();
      const bool is_empty =
          block.is_classic ? pass != 0 && draw_in_range(0, 4) == 0
                           : pass < block.placeholders || is_in_empty_set || (!is_first && draw_in_range(0, 2) == 0);
      block.passes.push_back(is_empty ? ByteString{}
                                      : make_random_bytes(spec_.is_sparse ? 2 : spec_.max_segment_length / 2));
    }
    for (int layer = 0, end = 0; layer < spec_.layers; ++layer) {
      // The packet with the first cleanup pass holds no other (T.814 B.3).
      const int max_value =
          !block.is_classic && end <= block.placeholders ? std::min(count, block.placeholders + 3) : count;
      end = layer + 1 == spec_.layers ? max_value : draw_in_range(end, max_value);
      block.layer_ends.push_back(end);
      record_expected_block(block, component, layer);
    }
  }

  void record_expected_block(const Block& block, const ComponentSpec& component, int layer) {
    const int end = block.layer_ends[layer];
    const auto [x, y, width, height, orientation] = block.geometry;
    if (block.is_classic && end != 0) {
      ByteString lengths;
      for (int pass = 0, begin = 0; pass < end && (component.style & 5) != 0; ++pass) {
        if (pass + 1 != end && !block.ends_segment(pass, component.style)) continue;
        const ByteString word =
            encode_big_endian(block.concatenate_passes(std::exchange(begin, pass + 1), pass + 1).size(), 4);
        lengths.insert(lengths.end(), word.rbegin(), word.rend());
      }
      stream_.blocks[layer].push_back({{x, y, width, height, orientation, 1, end, block.zero_bit_planes, 0},
                                       lengths + block.concatenate_passes(0, end)});
    }
    for (int cleanup = (end - 1) / 3 * 3; !block.is_classic && end != 0 && cleanup >= 0; cleanup -= 3) {
      if (block.passes[cleanup].empty()) continue;
      const int set_end = block.concatenate_passes(cleanup + 1, std::min(end, cleanup + 3)).empty()
                              ? cleanup + 1
                              : std::min(end, cleanup + 3);
      stream_.blocks[layer].push_back(
          {{x, y, width, height, orientation, 0, set_end - cleanup, block.zero_bit_planes + cleanup / 3,
            static_cast<int64_t>(block.passes[cleanup].size())},
           block.concatenate_passes(cleanup, set_end)});
      break;
    }
  }

  // Partitions one subband of precinct `grid_index` into code-blocks (T.800 B.7). The tile-component spans [begin,
  // end).
  Band make_band(const ComponentSpec& component, Pair begin, Pair end, int resolution, int orientation,
                 Pair grid_index) {
    const int split = resolution == 0 ? 0 : 1;
    const int level = component.levels - resolution + split;
    Pair size;
    for (const int axis : {0, 1}) {
      const int64_t offset = int64_t{orientation >> axis & 1} << level >> 1;
      const int shift = component.precinct[axis] - split;
      begin[axis] = std::max(divide_rounding_up(begin[axis] - offset, int64_t{1} << level), grid_index[axis] << shift);
      end[axis] =
          std::min(divide_rounding_up(end[axis] - offset, int64_t{1} << level), (grid_index[axis] + 1) << shift);
      size[axis] = int64_t{1} << std::min(component.block[axis], shift);
    }
    Band band;
    for (int64_t y = begin[1], next_y = 0; y < end[1]; y = next_y) {
      next_y = std::min((y / size[1] + 1) * size[1], end[1]);
      for (int64_t x = begin[0], next_x = 0; x < end[0]; x = next_x) {
        next_x = std::min((x / size[0] + 1) * size[0], end[0]);
        Block& block = band.blocks.emplace_back();
        block.grid_index = {x / size[0] - begin[0] / size[0], y / size[1] - begin[1] / size[1]};
        block.geometry = {x, y, next_x - x, next_y - y, orientation};
        generate_passes(block, component);
        band.inclusion.set(block.grid_index[0], block.grid_index[1],
                           static_cast<int>(std::ranges::count(block.layer_ends, 0)));
        band.zero_bit_planes.set(block.grid_index[0], block.grid_index[1], block.zero_bit_planes);
      }
    }
    return band;
  }

  void add_precincts(Pair tile, int index, int resolution, std::vector<Precinct>& precincts) {
    const ComponentSpec& component = spec_.components[index];
    const int reduction_levels = component.levels - resolution;
    Pair corner, begin, end, first, last;
    for (const int axis : {0, 1}) {
      const int64_t edge = spec_.tile_origin[axis] + tile[axis] * spec_.tile_size[axis];
      corner[axis] = std::max(edge, spec_.origin[axis]);
      begin[axis] = divide_rounding_up(corner[axis], component.subsampling[axis]);
      end[axis] = divide_rounding_up(std::min(edge + spec_.tile_size[axis], spec_.origin[axis] + spec_.size[axis]),
                                     component.subsampling[axis]);
      const int64_t low = divide_rounding_up(begin[axis], int64_t{1} << reduction_levels);
      const int64_t high = divide_rounding_up(end[axis], int64_t{1} << reduction_levels);
      if (low == high) return;
      first[axis] = low >> component.precinct[axis];
      last[axis] = (high - 1) >> component.precinct[axis];
    }
    for (int64_t y = first[1]; y <= last[1]; ++y) {
      for (int64_t x = first[0]; x <= last[0]; ++x) {
        const Pair position{
            std::max(corner[1], y * component.subsampling[1] << (component.precinct[1] + reduction_levels)),
            std::max(corner[0], x * component.subsampling[0] << (component.precinct[0] + reduction_levels))};
        precincts.push_back({{}, index, resolution, position});
        for (int orientation = resolution == 0 ? 0 : 1; orientation < (resolution == 0 ? 1 : 4); ++orientation) {
          precincts.back().bands.push_back(make_band(component, begin, end, resolution, orientation, {x, y}));
        }
      }
    }
  }

  static void write_lengths(BitWriter& bits, Block& block, uint8_t style, int begin, int end) {
    std::vector<std::pair<size_t, int>> segments;
    int needed = block.lblock;
    for (int pass = begin, start = begin; pass < end; ++pass) {
      if (pass + 1 != end && !block.ends_segment(pass, style)) continue;
      segments.emplace_back(block.concatenate_passes(start, pass + 1).size(), get_bit_width(pass + 1 - start) - 1);
      needed = std::max(needed, get_bit_width(segments.back().first) - segments.back().second);
      start = pass + 1;
    }
    // In mixed mode, a first length field whose top bit is 0 identifies an HT code-block (T.814 A.4).
    if ((style & 0x80) != 0 && !block.is_classic) needed = std::max(needed + 1, 4);
    for (; block.lblock < needed; ++block.lblock) bits.put(1, 1);
    bits.put(0, 1);
    for (const auto& [length, extra_bits] : segments) bits.put(length, block.lblock + extra_bits);
  }

  [[nodiscard]] Packet write_packet(Precinct& precinct) const {
    const int layer = precinct.next_layer++;
    const auto passes_before = [&](const Block& block) { return layer == 0 ? 0 : block.layer_ends[layer - 1]; };
    const bool has_passes = std::ranges::any_of(precinct.bands, [&](const Band& band) {
      return std::ranges::any_of(band.blocks, [&](const Block& b) { return b.layer_ends[layer] != passes_before(b); });
    });
    Packet packet;
    BitWriter bits;
    bits.put(has_passes ? 1 : 0, 1);
    for (Band& band : std::span(precinct.bands).first(has_passes ? precinct.bands.size() : 0)) {
      for (Block& block : band.blocks) {
        const int begin = passes_before(block);
        const int count = block.layer_ends[layer] - begin;
        if (begin == 0) band.inclusion.write(bits, block.grid_index[0], block.grid_index[1], layer + 1);
        if (begin != 0) bits.put(count != 0 ? 1 : 0, 1);
        if (count == 0) continue;
        if (begin == 0)
          band.zero_bit_planes.write(bits, block.grid_index[0], block.grid_index[1], block.zero_bit_planes + 1);
        if (count <= 2) bits.put(2 * count - 2, count);
        if (count > 2 && count <= 5) bits.put(0b1100 + count - 3, 4);
        if (count > 5 && count <= 36) bits.put(0b111100000 + count - 6, 9);
        if (count > 36) bits.put(0xFF80 + count - 37, 16);
        write_lengths(bits, block, spec_.components[precinct.component].style, begin, begin + count);
        append(packet.body, block.concatenate_passes(begin, begin + count));
      }
    }
    packet.header = bits.finish() + (spec_.eph ? encode_big_endian(0xFF92, 2) : ByteString{});
    return packet;
  }

  std::vector<Packet> write_tile(Pair tile) {
    std::vector<Precinct> precincts;
    for (int index = 0; index < std::ssize(spec_.components); ++index) {
      for (int level = 0; level <= spec_.components[index].levels; ++level)
        add_precincts(tile, index, level, precincts);
    }
    std::vector<Packet> packets;
    for (const VolumeSpec& v : get_all_volumes(spec_)) {
      std::map<std::array<int64_t, 5>, Precinct*> ordered;
      for (Precinct& p : precincts) {
        const int64_t r = p.resolution;
        const int64_t c = p.component;
        const auto [y, x] = p.position;
        if (r < v.first_resolution || r >= v.resolution_end || c < v.first_component || c >= v.component_end) continue;
        for (int64_t l = p.next_layer; l < std::min(v.layer_end, spec_.layers); ++l) {
          const std::array<std::array<int64_t, 5>, 5> keys{
              {{l, r, c, y, x}, {r, l, c, y, x}, {r, y, x, c, l}, {y, x, c, r, l}, {c, y, x, r, l}}};
          ordered[keys[v.order]] = &p;
        }
      }
      for (const auto& [key, precinct] : ordered) packets.push_back(write_packet(*precinct));
    }
    return packets;
  }

  ByteString write_tile_part(size_t tile, int part, const std::vector<Packet>& packets) {
    ByteString data, packed, lengths;
    for (size_t i = packets.size() * part / spec_.parts_per_tile;
         i < packets.size() * (part + 1) / spec_.parts_per_tile; ++i) {
      const size_t start = data.size();
      if (spec_.sop && draw_in_range(0, 3) != 0) append(data, make_segment(0xFF91, encode_big_endian(i, 2)));
      append(spec_.packet_header_location == PacketHeaderLocation::none ? data : packed, packets[i].header);
      append(data, packets[i].body);
      const size_t length = data.size() - start;
      for (int shift = (get_bit_width(length | 1) - 1) / 7 * 7; shift >= 0; shift -= 7) {
        lengths.push_back((length >> shift & 127) | (shift != 0 ? 128 : 0));
      }
    }
    ByteString header = part == 0 && spec_.overrides_in_tiles ? make_parameter_segments(spec_) : ByteString{};
    if (spec_.plt) append(header, split_into_segments(0xFF58, {}, lengths, 1000));
    if (spec_.packet_header_location == PacketHeaderLocation::ppt)
      append(header, split_into_segments(0xFF61, {}, packed, 1000));
    if (spec_.packet_header_location == PacketHeaderLocation::ppm)
      append(ppm_, encode_big_endian(packed.size(), 4) + packed);
    const ByteString entry = encode_big_endian(tile, 2) + encode_big_endian(14 + header.size() + data.size(), 4);
    if (spec_.tlm) append(tlm_, entry);
    return make_segment(0xFF90, entry + encode_big_endian(part << 8 | spec_.parts_per_tile, 2)) + header +
           encode_big_endian(0xFF93, 2) + data;
  }

  const StreamSpec& spec_;
  std::mt19937 random_;
  Stream stream_;
  ByteString tlm_;
  ByteString ppm_;
};

}  // namespace

Stream write_stream(const StreamSpec& spec) { return Writer(spec).write(); }

StreamSpec make_random_spec(uint32_t seed) {
  std::mt19937 random(seed);
  const auto draw = [&](int64_t min_value, int64_t max_value) { return draw_in_range(random, min_value, max_value); };
  const auto draw_one_in_three = [&] { return draw(0, 2) == 0; };
  StreamSpec spec;
  spec.seed = seed;
  for (const int axis : {0, 1}) {
    spec.size[axis] = draw(1, draw_one_in_three() ? 6 : 60);
    spec.origin[axis] = draw(0, 9) == 0 ? UINT32_MAX - spec.size[axis] - draw(0, 3) : draw(0, 40);
    spec.tile_size[axis] = draw_one_in_three() ? 128 : draw(spec.size[axis] / 4 + 1, 40);
    spec.tile_origin[axis] = spec.origin[axis] - draw(0, std::min(spec.origin[axis], spec.tile_size[axis] - 1));
  }
  spec.components.resize(draw_one_in_three() ? 3 : draw(1, 5));
  spec.transforms_components = spec.components.size() >= 3 && draw_one_in_three();
  spec.layers = draw(1, 4);
  for (size_t index = 0; index < spec.components.size(); ++index) {
    ComponentSpec& c = spec.components[index];
    c = spec.components[0];
    if (index == 0 || draw_one_in_three()) {
      c.bits = draw_one_in_three() ? draw(1, 38) : 8;
      c.is_signed = draw(0, 5) == 0;
      c.levels = draw(0, 4);
      c.block = {draw(2, 5), draw(2, 5)};
      c.precinct = draw_one_in_three() ? std::array{15, 15} : std::array{draw(1, 5), draw(2, 5)};
      c.style = draw_one_in_three() ? draw(0, 63) : (draw_one_in_three() ? 0xC0 : 0x40) + 8 * draw(0, 1);
      c.exponent = draw_one_in_three() ? draw(1, 31) : 10;
    }
    if (index == 0 || ((index >= 3 || !spec.transforms_components) && !draw_one_in_three())) {
      c.subsampling = index != 0 || draw_one_in_three() ? Pair{draw(1, 3), draw(1, 3)} : Pair{1, 1};
      c.reversible = !draw_one_in_three();
    }
  }
  spec.order = draw(0, 4);
  for (int count = draw_one_in_three() ? draw(1, 4) : 0; count != 0; --count) {
    spec.volumes.push_back({draw(0, 2), draw(0, 2), draw(1, 5), draw(1, 6), draw(1, 6), draw(0, 4)});
  }
  spec.overrides_in_tiles = draw_one_in_three();
  spec.parts_per_tile = draw(1, 3);
  spec.sop = draw_one_in_three();
  spec.eph = draw_one_in_three();
  spec.tlm = draw_one_in_three();
  spec.plt = !draw_one_in_three();
  spec.packet_header_location =
      draw_one_in_three() ? static_cast<PacketHeaderLocation>(draw(1, 2)) : PacketHeaderLocation::none;
  spec.max_segment_length = draw_one_in_three() ? 300 : 6;
  return spec;
}

}  // namespace subband::test
