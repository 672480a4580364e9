// Locates rows of samples in a bit stream, and copies them without the gaps between them.
#pragma once

#include <cstdint>

#include "base/geometry.h"

namespace subband::raw {

// Equally spaced rows. All positions and sizes are in bits.
struct RowLayout {
  uint64_t offset;
  uint64_t stride;
  uint64_t row_size;
  uint32_t row_count;

  [[nodiscard]] uint64_t get_row_offset(uint32_t row) const { return offset + (row * stride); }
  [[nodiscard]] uint64_t get_end_byte() const {
    return ceil_div<uint64_t>(get_row_offset(row_count - 1) + row_size, 8);
  }

  // Returns the rows of `box`, whose coordinates count pixels of `pixel_bits` bits from the start of the first row.
  [[nodiscard]] RowLayout crop(Box box, uint64_t pixel_bits) const {
    return {get_row_offset(box.y.begin) + (box.x.begin * pixel_bits), stride, box.x.size() * pixel_bits, box.y.size()};
  }

  // Returns the layout of a copy that starts at the first byte of the rows, and omits gaps above `max_gap_bytes`. Each
  // row keeps its position within a byte, so that copying needs no shifts.
  [[nodiscard]] RowLayout compact(uint64_t max_gap_bytes) const {
    const uint64_t min_stride = stride % 8 == 0 ? round_up<uint64_t>((offset % 8) + row_size, 8)
                                                : round_up<uint64_t>(row_size, 8) + 8 + (stride % 8);
    return {offset % 8, stride > min_stride + (8 * max_gap_bytes) ? min_stride : stride, row_size, row_count};
  }
};

// Calls `visit(source_offset, byte_count)` for the runs of bytes whose concatenation has the layout `copy`, which is a
// result of `source.compact`.
void for_each_run(const RowLayout& source, const RowLayout& copy, const auto& visit) {
  if (copy.stride == source.stride) return visit(source.offset / 8, copy.get_end_byte());
  for (uint32_t row = 0; row < source.row_count; ++row) {
    const uint64_t end = row + 1 < source.row_count ? copy.get_row_offset(row + 1) / 8 : copy.get_end_byte();
    visit(source.get_row_offset(row) / 8, end - (copy.get_row_offset(row) / 8));
  }
}

}  // namespace subband::raw
