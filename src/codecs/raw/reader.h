#pragma once

#include <memory>
#include <span>

#include "base/input.h"
#include "codecs/raw/layout.h"
#include "core/codec.h"
#include "subband/raw.h"

namespace subband::raw {

// Validates `layout` and opens `bytes`, but reads nothing. Throws Error.
std::unique_ptr<ImageReader> make_image_reader(const Source& bytes, const RawLayout& layout, const Limits& limits);

// As ImageReader::make_plan. Rows that must be read go to `buffer` if they fit, which must then outlive the plan.
DecodePlanPtr make_raw_plan(const ResolvedLayout& layout, const Input& input, const Request& request, OutputKind kind,
                            const Limits& limits, std::span<uint8_t> buffer, DecodePlanPtr recycled);

// Throws `truncated` if `size` is less than `required_size`.
void check_source_size(uint64_t size, uint64_t required_size);

// Returns the layout in memory of `rows`, which are in one plane, after they are read from a Reader.
RowLayout get_read_layout(const ResolvedLayout& layout, const RowLayout& rows, const Limits& limits);

// Calls `visit(offset, byte_count)` for each read that a plan of `box` makes from its normalized input.
void for_each_read(const ResolvedLayout& layout, Box box, const Limits& limits, const auto& visit) {
  RowLayout rows = layout.rows.crop(box, layout.get_pixel_bits());
  for (uint32_t plane = 0; plane < layout.plane_count; ++plane, rows.offset += layout.plane_stride_bits)
    for_each_run(rows, get_read_layout(layout, rows, limits), visit);
}

}  // namespace subband::raw
