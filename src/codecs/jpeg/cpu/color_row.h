// The CPU's fused kernel for 8-bit pixels of three components: chroma upsampling, color conversion and the store.
#pragma once

#include <cstddef>
#include <cstdint>

namespace subband::jpeg {

enum class ChromaUpsampling : uint8_t { none, horizontal, horizontal_and_vertical };

// The source rows may be read from 1 byte before their first needed sample to 64 bytes after their last. At the
// image's edges, the sample beyond the edge must repeat the one at the edge.
struct ColorRow {
  // At the first pixel.
  const uint8_t* luma;
  // For Cb and Cr, at the sample that is nearest to the first pixel: the nearest row, and the next nearest one.
  const uint8_t* chroma[2];
  const uint8_t* far_chroma[2];
  uint8_t* destination;
  // In bytes. 1 means interleaved pixels, and anything else adjacent samples in three planes.
  ptrdiff_t channel_stride;
  uint32_t width;
  // Of the first pixel's x coordinate.
  uint32_t parity;
  ChromaUpsampling upsampling;
  // Must be set if `upsampling` is not `none`.
  bool converts_to_rgb;
};

void write_color_row(const ColorRow& row);

}  // namespace subband::jpeg
