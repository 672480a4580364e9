// The coding parameters in the marker segments of T.800 A.5 and A.6.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "base/geometry.h"

namespace subband::j2k {

inline constexpr int kMaxLevels = 32;
inline constexpr int kMaxBands = 3 * kMaxLevels + 1;
inline constexpr int kMaxSampleBits = 38;
inline constexpr uint32_t kMaxComponents = 16384;
inline constexpr uint32_t kMaxTiles = 65535;

struct Component {
  uint8_t bits = 0;
  bool is_signed = false;
  // XRsiz and YRsiz.
  uint8_t subsampling_x = 1;
  uint8_t subsampling_y = 1;
};

// The reference grid and its tiles along one axis (T.800 B.2 and B.3).
struct GridAxis {
  Range image;
  uint32_t tile_origin = 0;
  uint32_t tile_size = 0;
  uint32_t tile_count = 0;

  [[nodiscard]] Range get_tile_range(uint32_t index) const {
    const uint64_t begin = tile_origin + uint64_t{index} * tile_size;
    const uint64_t end = begin + tile_size;
    return {begin > image.begin ? static_cast<uint32_t>(begin) : image.begin,
            end < image.end ? static_cast<uint32_t>(end) : image.end};
  }
  [[nodiscard]] uint32_t get_tile_index(uint32_t position) const {
    return tile_count == 1 ? 0 : (position - tile_origin) / tile_size;
  }
};

// The SIZ marker segment (T.800 A.5.1).
struct ReferenceGrid {
  GridAxis x;
  GridAxis y;
  std::vector<Component> components;

  [[nodiscard]] uint32_t get_tile_count() const { return x.tile_count * y.tile_count; }
  [[nodiscard]] Box get_tile_bounds(uint32_t index) const {
    return {x.get_tile_range(index % x.tile_count), y.get_tile_range(index / x.tile_count)};
  }
};

// The progression order (T.800 B.12.1). The letters name the loops, outermost first: layer, resolution level,
// component, position.
enum class PacketOrder : uint8_t { lrcp, rlcp, rpcl, pcrl, cprl };

// The COD fields that apply to all components of a tile.
struct TileStyle {
  PacketOrder order = PacketOrder::lrcp;
  uint16_t layer_count = 1;
  bool uses_mct = false;
  bool uses_eph = false;
};

// The code-block style bits that T.814 A.4 adds to those in namespace `block_style`.
inline constexpr uint8_t kHtBlocks = 0x40;
inline constexpr uint8_t kMixedBlocks = 0x80;

// The base-2 logarithms of the width and height of a code-block (xcb, ycb) or a precinct (PPx, PPy).
struct Log2Size {
  uint8_t x = 0;
  uint8_t y = 0;
};

// The SPcod or SPcoc parameters of COD or COC.
struct CodingStyle {
  uint8_t level_count = 0;
  Log2Size block_size;
  uint8_t block_style = 0;
  bool is_reversible = false;
  std::array<Log2Size, kMaxLevels + 1> precinct_sizes;
};

// The QCD or QCC marker segment.
struct Quantization {
  uint8_t guard_bits = 0;
  // Whether all step sizes are derived from that of the LL subband (T.800 equation E-5).
  bool is_derived = false;
  uint8_t step_count = 0;
  // Each subband has a 5-bit exponent above an 11-bit mantissa. The LL subband is first.
  std::array<uint16_t, kMaxBands> steps{};
};

// A progression order volume (T.800 B.12.2), which is one entry of a POC marker segment.
struct ProgressionVolume {
  Range resolutions;
  Range components;
  uint16_t layer_end = 0;
  PacketOrder order = PacketOrder::lrcp;
};

// The effective coding parameters of one tile-component.
struct TileComponentCoding {
  const CodingStyle* style = nullptr;
  const Quantization* quantization = nullptr;
  uint8_t roi_shift = 0;
  // Whether the type 3 nonlinear point transform (NLT) of T.801 applies.
  bool sign_magnitude = false;
};

}  // namespace subband::j2k
