// Planes and pixel arrays with their memory.
#pragma once

#include <cstddef>
#include <cstdint>

#include "base/geometry.h"
#include "base/portable.h"
#include "pixels/jobs.h"

namespace subband {

// CPU kernels may read this many bytes before and after a plane. A plane that a DWT job writes also has this much
// padding between its rows, because the job writes whole vectors.
inline constexpr size_t kRowMargin = 192;

struct PlaneView {
  // The address of the sample at the top left of `box`.
  std::byte* data;
  size_t stride;
  Box box;
  // The number of rows in memory. On the CPU it may be less than the height of `box`; the rows are then a ring buffer.
  uint32_t row_count;
  CoefficientType coefficient_type;

  // For a plane that has all its rows in memory, as on the device.
  [[nodiscard]] SUBBAND_INLINE std::byte* get_address(uint32_t x, uint32_t y) const {
    return data + ((y - box.y.begin) * stride) + (size_t{x - box.x.begin} * size_of(coefficient_type));
  }

  [[nodiscard]] std::byte* get_ring_address(uint32_t x, uint32_t y) const {
    const uint32_t row = y - box.y.begin;
    return get_address(x, box.y.begin + (row < row_count ? row : row % row_count));
  }
};

// A negative stride is stored modulo 2^64, so `offset` may have wrapped. The cast is needed because compilers assume
// that adding an unsigned offset increases an address.
template <class Byte>
SUBBAND_INLINE Byte* add_offset(Byte* base, size_t offset) {
  return base + static_cast<ptrdiff_t>(offset);
}

struct ChannelConversion;

// The memory of a decoder's output. Strides are in bytes.
struct PixelView {
  // The address of the first channel of the pixel at (x, y).
  std::byte* data;
  size_t row_stride;
  size_t pixel_stride;
  size_t channel_stride;
  uint32_t x;
  uint32_t y;
  uint32_t sample_bytes;
  // One for each channel, in host memory, or null if samples are written in their stored type.
  const ChannelConversion* conversions = nullptr;

  [[nodiscard]] SUBBAND_INLINE std::byte* get_address(uint32_t column, uint32_t row, uint32_t channel) const {
    return add_offset(data, ((row - y) * row_stride) + ((column - x) * pixel_stride) + (channel * channel_stride));
  }
};

// The memory of an encoder's input. The fields are as in PixelView.
struct InputView {
  const std::byte* data;
  size_t row_stride;
  size_t pixel_stride;
  size_t channel_stride;
  uint32_t x;
  uint32_t y;
  uint32_t sample_bytes;

  [[nodiscard]] const std::byte* get_address(uint32_t column, uint32_t row, uint32_t channel) const {
    return add_offset(data, ((row - y) * row_stride) + ((column - x) * pixel_stride) + (channel * channel_stride));
  }
};

}  // namespace subband
