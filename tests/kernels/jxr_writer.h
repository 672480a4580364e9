// Generates JPEG XR codestreams with random headers and random tile data. Almost any bit string is a valid tile, so
// they cover the entire syntax, including values that no encoder writes. A few are corrupt.
#pragma once

#include <algorithm>
#include <cstdint>
#include <random>
#include <string_view>
#include <vector>

namespace subband::test {

class JxrWriter {
 public:
  explicit JxrWriter(uint64_t seed) : random_(seed) {}

  uint32_t draw_below(uint32_t end) { return static_cast<uint32_t>(random_() % end); }

  std::vector<uint8_t> make_stream(uint32_t max_tiles, uint32_t max_macroblocks) {
    // OUTPUT_CLR_FMT and INTERNAL_CLR_FMT.
    constexpr std::pair<uint32_t, uint32_t> kColors[] = {{0, 0}, {1, 1}, {2, 2}, {3, 1}, {3, 3}, {4, 4}, {5, 4},
                                                         {6, 6}, {7, 0}, {7, 1}, {7, 2}, {7, 3}, {8, 3}};
    constexpr uint32_t kDepths[] = {0, 1, 1, 2, 3, 4, 6, 7, 8, 9, 15};
    const auto [colors, sampling] = kColors[draw_below(std::size(kColors))];
    const uint32_t depth = colors == 8 ? 1 : kDepths[draw_below(std::size(kDepths))];
    const bool by_frequency = draw_below(2) != 0;
    const bool has_alpha = draw_below(4) == 0;
    const uint32_t bands = std::min(1 + draw_below(8), 4U);
    bits_.clear();
    for (const char letter : std::string_view("WMPHOTO\0", 8)) put_bits(letter, 8);
    put_bits(1, 4);
    put_bits(draw_below(2), 1);  // hard tiles
    put_bits(draw_below(2), 3);  // the legacy or the standard overlap filters
    put_bits(by_frequency ? 3 : 2, 2);
    put_bits(1, 4);
    put_bits(draw_below(3), 2);  // overlap
    put_bits(7, 3);
    put_bits(draw_below(2), 1);  // trimmed flexbits
    put_bits(has_alpha ? 1 : 0, 4);
    put_bits(colors, 4);
    put_bits(depth, 4);
    const uint32_t tiles = put_geometry(max_tiles, max_macroblocks);
    put_plane(sampling, depth, bands);
    if (has_alpha) put_plane(0, depth, 1 + draw_below(bands));
    return append_packets(tiles * (by_frequency ? bands : 1), max_macroblocks * max_macroblocks * 1000);
  }

 private:
  void put_bits(uint32_t value, uint32_t length) {
    while (length-- > 0) bits_.push_back(((value >> length) & 1) != 0);
  }

  uint32_t put_geometry(uint32_t max_tiles, uint32_t max_macroblocks) {
    std::vector<uint32_t> sizes[2];
    uint32_t margins[2][2];
    for (int axis = 0; axis < 2; ++axis) {
      uint32_t pixels = 0;
      sizes[axis].resize(1 + draw_below(max_tiles));
      for (uint32_t& size : sizes[axis]) pixels += 16 * (size = 1 + draw_below(max_macroblocks));
      for (uint32_t& margin : margins[axis]) pixels -= margin = draw_below(2) * 2 * draw_below(4);
      put_bits(pixels - 1, 16);
    }
    for (const auto& axis : sizes) put_bits(static_cast<uint32_t>(axis.size() - 1), 12);
    for (const auto& axis : sizes)
      std::for_each(axis.begin(), axis.end() - 1, [&](uint32_t size) { put_bits(size, 8); });
    for (int side = 0; side < 4; ++side) put_bits(margins[1 - (side % 2)][side / 2], 6);
    return static_cast<uint32_t>(sizes[0].size() * sizes[1].size());
  }

  void put_plane(uint32_t sampling, uint32_t depth, uint32_t bands) {
    const uint32_t components = sampling == 6 ? 2 + draw_below(8) : 1;
    put_bits(sampling, 3);
    put_bits(draw_below(2), 1);
    put_bits(4 - bands, 4);
    if (sampling >= 1 && sampling <= 3) put_bits((16 * draw_below(5)) + draw_below(5), 8);
    if (sampling == 6) put_bits(16 * (components - 1), 8);
    if (depth == 2 || depth == 3 || depth == 6) put_bits(draw_below(4), 8);
    if (depth == 7) put_bits((256 * draw_below(24)) + draw_below(256), 16);
    for (uint32_t band = 0; band < std::min(bands, 3U); ++band) {
      // With several components, random per-tile quantizers would usually select the reserved COMPONENT_MODE.
      const bool uniform = sampling != 0 || draw_below(2) != 0;
      put_bits(uniform ? 1 : 0, band == 0 ? 1 : 2);
      if (uniform) put_bits(draw_below(40), sampling == 0 ? 8 : 10);
    }
    while (bits_.size() % 8 != 0) put_bits(0, 1);
  }

  // The data is biased toward one bits, so that decoded runs rarely overflow their blocks.
  std::vector<uint8_t> append_packets(uint32_t packets, uint32_t bytes) {
    put_bits(1, 16);
    for (uint32_t packet = 0; packet < packets; ++packet) {
      put_bits(0xFB, 8);
      put_bits(packet * bytes, 32);
    }
    put_bits(0, 16);
    std::vector<uint8_t> stream(bits_.size() / 8);
    for (size_t i = 0; i < bits_.size(); ++i) stream[i / 8] |= bits_[i] ? 0x80 >> (i % 8) : 0;
    const uint32_t bias = 2 + draw_below(4);
    for (uint32_t offset = 0; offset < packets * bytes; ++offset) {
      uint64_t bits = 0;
      for (uint64_t word = random_(), i = 0; i < bias; ++i, word >>= 8) bits |= word;
      stream.push_back(static_cast<uint8_t>(offset % bytes < 3 ? offset % bytes / 2 : bits));
    }
    return stream;
  }

  std::mt19937_64 random_;
  std::vector<bool> bits_;
};

}  // namespace subband::test
