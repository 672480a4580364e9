// Predicts the windows that a client decodes next. GDAL and libvips read a large tile as a raster of windows, and
// adjacent windows share most code-blocks of the lower resolutions, so decoding them together takes half the time.
#pragma once

#include <algorithm>
#include <cstdint>

#include "base/geometry.h"

namespace subband::openjpeg {

class WindowPredictor {
 public:
  // Records `window`, and returns it extended within `image` by at most as many pixels as the client has read in
  // raster order, or twice that at the start of a row. The extension stops at `max_pixels`.
  Box extend_window(Box window, Box image, uint64_t max_pixels) {
    uint64_t end_x = window.x.end;
    uint64_t end_y = window.y.end;
    if (window.y == row_.y && window.x.begin == row_.x.end) {
      end_x += row_.x.size();
    } else if (window.y.begin == row_.y.end && row_.x.contains(window.x.begin) && window.x.end < row_.x.end) {
      end_x = row_.x.end;
      if (uint64_t{row_.x.size()} * window.y.size() <= max_pixels / 2) end_y += window.y.size();
    }
    row_ = window.y == row_.y ? get_bounding_union(row_, window) : window;
    end_x = std::min({end_x, window.x.begin + (max_pixels / window.y.size()), uint64_t{image.x.end}});
    return {{window.x.begin, std::max(window.x.end, static_cast<uint32_t>(end_x))},
            {window.y.begin, static_cast<uint32_t>(std::min<uint64_t>(end_y, image.y.end))}};
  }

 private:
  // The bounds of the latest windows that have the same rows.
  Box row_;
};

}  // namespace subband::openjpeg
