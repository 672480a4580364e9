// A reference for the uncompressed codec that reads one bit at a time, for its tests and its fuzz target.
#pragma once

#include <cstdint>
#include <span>

#include "subband/raw.h"

namespace subband::test {

inline bool has_chroma_blocks(const RawLayout& layout) {
  return layout.chroma_block_width * layout.chroma_block_height != 1;
}

// Returns the bit offset of a sample of the stored `channel`.
inline uint64_t get_sample_position(const RawLayout& layout, uint64_t x, uint64_t y, uint64_t channel) {
  const uint64_t bits = layout.bits_allocated;
  if (has_chroma_blocks(layout)) {
    const uint64_t width = layout.chroma_block_width;
    const uint64_t height = layout.chroma_block_height;
    const uint64_t block_bits = ((width * height) + 2) * bits;
    const uint64_t row_stride = layout.row_stride_bits.value_or((layout.width + width - 1) / width * block_bits);
    const uint64_t index = channel == 0 ? (y % height * width) + (x % width) : (width * height) + channel - 1;
    return layout.offset_bits + (y / height * row_stride) + (x / width * block_bits) + (index * bits);
  }
  const uint64_t pixel_bits = bits * (layout.is_planar ? 1 : layout.channels);
  const uint64_t row_stride = layout.row_stride_bits.value_or(layout.width * pixel_bits);
  const uint64_t channel_stride =
      layout.is_planar ? layout.plane_stride_bits.value_or(layout.height * row_stride) : bits;
  return layout.offset_bits + (y * row_stride) + (x * pixel_bits) + (channel * channel_stride);
}

// Returns the source size that a sample of the stored `channel` requires. Chroma blocks require their whole row.
inline uint64_t get_required_bytes(const RawLayout& layout, int64_t x, int64_t y, int channel) {
  const uint64_t position = has_chroma_blocks(layout) ? get_sample_position(layout, layout.width - 1, y, 2)
                                                      : get_sample_position(layout, x, y, channel);
  const uint64_t size = (position + layout.bits_allocated + 7) / 8;
  return layout.has_swapped_bytes ? size + (size % 2) : size;
}

// Returns an integer's value or a float's bits for the output `channel`, or 0 if `bytes` lacks the sample.
inline int64_t read_raw_sample(const RawLayout& layout, std::span<const uint8_t> bytes, int64_t x, int64_t y,
                               int channel) {
  if (layout.is_bgr && channel < 3) channel = 2 - channel;
  if (get_required_bytes(layout, x, y, channel) > bytes.size()) return 0;
  const uint64_t start = get_sample_position(layout, x, y, channel);
  const int size = layout.bits_allocated;
  const auto read_byte = [&](uint64_t offset) -> uint64_t {
    return bytes[offset ^ (layout.has_swapped_bytes ? 1 : 0)];
  };
  const auto read_bit = [&](int index) {
    if (size % 8 == 0) {
      const int byte = layout.byte_order == std::endian::little ? index / 8 : (size / 8) - 1 - (index / 8);
      return (read_byte((start / 8) + byte) >> (index % 8)) & 1;
    }
    if (layout.bit_order == BitOrder::lsb_first) return (read_byte((start + index) / 8) >> ((start + index) % 8)) & 1;
    const uint64_t position = start + size - 1 - index;
    return (read_byte(position / 8) >> (7 - (position % 8))) & 1;
  };
  const int bits_stored = layout.bits_stored.value_or(size);
  const int high_bit = layout.high_bit.value_or(bits_stored - 1);
  const bool is_negative = layout.sample_format == SampleFormat::signed_integer && read_bit(high_bit) != 0;
  uint64_t value = is_negative ? UINT64_MAX : 0;
  for (int index = high_bit; index > high_bit - bits_stored; --index) value = (value << 1) | read_bit(index);
  return static_cast<int64_t>(value);
}

}  // namespace subband::test
