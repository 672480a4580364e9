// Validates and resolves a Request, independently of the codec.
#pragma once

#include <cstdint>
#include <span>

#include "base/geometry.h"
#include "core/decode_plan.h"
#include "subband/info.h"
#include "subband/request.h"

namespace subband {

// Validates `region`, `reduce` and `layers`, and returns the requested pixels on the reduced reference grid.
Box compute_requested_box(const Info& info, const Request& request);

// Returns the samples of a subsampled component that lie within `pixels` (T.800 B.2).
constexpr Box subsample_box(Box pixels, uint32_t subsampling_x, uint32_t subsampling_y) {
  return {{ceil_div(pixels.x.begin, subsampling_x), ceil_div(pixels.x.end, subsampling_x)},
          {ceil_div(pixels.y.begin, subsampling_y), ceil_div(pixels.y.end, subsampling_y)}};
}

// Returns whether the first three channels are unsigned and have the same depth of at most 16 bits, as the YCbCr
// conversion requires.
bool can_convert_ycbcr(std::span<const ChannelInfo> channels);

struct OutputColor {
  ColorSpace space;
  // The bit depth of the YCbCr samples to convert to RGB, or 0 for no conversion.
  uint8_t ycbcr_bits;
};

OutputColor resolve_output_color(const Info& info, Color requested_color);

// Throws `limit_exceeded` if the image exceeds `limits.samples` or `limits.tiles`.
void check_image_size(uint32_t width, uint32_t height, double samples_per_pixel, uint64_t tiles, const Limits& limits);

// Returns `plan` with `request.processing`. Throws `invalid_argument` if that is not empty and `kind` is `components`.
DecodePlanPtr attach_processing(DecodePlanPtr plan, const Request& request, OutputKind kind);

// The size is a double, so that it cannot overflow.
double compute_output_bytes(const Output& output);
void check_output_bytes(double bytes, const Limits& limits);

}  // namespace subband
