// Box-filter downsampling of an image in host memory.
#pragma once

#include <cstdint>

#include "base/geometry.h"
#include "pixels/channel_conversion.h"
#include "pixels/views.h"

namespace subband::pixels {

// On each axis, output pixel i is the mean of the source pixels in [floor(i * scale), floor((i + 1) * scale)). That
// range is clamped to the source and is never empty.
struct BoxFilter {
  double scale;
  uint32_t source_width;
  uint32_t source_height;

  // Returns the source pixels on which the output pixels in `box` depend.
  [[nodiscard]] Box get_source_box(Box box) const;
  // `source` must cover `get_source_box(box)`. Both views have `channel_count` channels of `type`.
  void apply(const PixelView& source, const PixelView& output, Box box, uint32_t channel_count, SampleType type) const;
};

}  // namespace subband::pixels
