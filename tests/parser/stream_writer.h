// A reference Tier-2 writer for codestreams with random code-block data. It follows T.800 Annex B directly and shares
// no code with the parser.
#pragma once

#include <array>
#include <cstdint>
#include <random>
#include <string_view>
#include <vector>

namespace subband::test {

using ByteString = std::vector<uint8_t>;

ByteString operator+(ByteString left, const ByteString& right);
ByteString encode_big_endian(uint64_t value, int bytes);
ByteString make_segment(uint16_t marker, const ByteString& body);
ByteString make_box(std::string_view type, const ByteString& contents);

struct ComponentSpec {
  int bits = 8;
  bool is_signed = false;
  std::array<int64_t, 2> subsampling{1, 1};
  int levels = 2;
  // Base-2 logarithms of the sizes. The precinct size applies to all resolution levels.
  std::array<int, 2> block{4, 4};
  std::array<int, 2> precinct{15, 15};
  uint8_t style = 0x40;
  bool reversible = true;
  int exponent = 10;
};

struct VolumeSpec {
  int first_resolution;
  int first_component;
  int layer_end;
  int resolution_end;
  int component_end;
  int order;
};

enum class PacketHeaderLocation : uint8_t { none, ppt, ppm };

struct StreamSpec {
  uint32_t seed = 0;
  // Each pair is x, then y.
  std::array<int64_t, 2> origin{0, 0};
  std::array<int64_t, 2> size{64, 64};
  std::array<int64_t, 2> tile_origin{0, 0};
  std::array<int64_t, 2> tile_size{64, 64};
  std::vector<ComponentSpec> components = std::vector<ComponentSpec>(1);
  bool transforms_components = false;
  int layers = 1;
  int order = 0;
  // Progression volumes for a POC marker segment. A final volume for all remaining packets is appended.
  std::vector<VolumeSpec> volumes;
  // Writes the effective parameters to the tile-part headers, and different ones to the main header.
  bool overrides_in_tiles = false;
  int parts_per_tile = 1;
  bool sop = false;
  bool eph = false;
  bool tlm = false;
  bool plt = false;
  PacketHeaderLocation packet_header_location = PacketHeaderLocation::none;
  // Whether some code-blocks have no coding passes.
  bool is_sparse = true;
  int max_segment_length = 12;
  // Bytes to append to the main header.
  ByteString extra;
};

StreamSpec make_random_spec(uint32_t seed);

// The expected contents of a `BlockJob`.
struct ExpectedBlock {
  // x, y, width, height, orientation, whether it is classic, passes, missing bit planes and cleanup length.
  std::array<int64_t, 9> fields;
  ByteString bytes;
  auto operator<=>(const ExpectedBlock&) const = default;
};

struct Stream {
  ByteString bytes;
  // Element n holds the sorted code-blocks that have coding passes in the first n + 1 layers.
  std::vector<std::vector<ExpectedBlock>> blocks;
  // The offset of each SOT marker.
  std::vector<size_t> tile_parts;
};

Stream write_stream(const StreamSpec& spec);

inline int draw_in_range(std::mt19937& random, int64_t min_value, int64_t max_value) {
  return static_cast<int>(min_value + static_cast<int64_t>(random()) % (max_value - min_value + 1));
}

}  // namespace subband::test
