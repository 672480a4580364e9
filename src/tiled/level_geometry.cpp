#include "tiled/level_geometry.h"

#include <algorithm>
#include <cmath>

#include "base/fail.h"
#include "core/request.h"

namespace subband {
namespace {

// Maps `pixels` of level 0 to a level, and rounds up as a JPEG 2000 resolution reduction does. If the writer rounded
// `level_size` down, a range that would end beyond it is shifted back inside.
Range scale_range(Range pixels, int64_t full_size, int64_t level_size, double downsample) {
  const bool is_padded = static_cast<double>(level_size) > (static_cast<double>(full_size) / downsample) + 1;
  if (pixels.size() == full_size && !is_padded) return {0, static_cast<uint32_t>(level_size)};
  const double begin = std::ceil(pixels.begin / downsample);
  const double scaled_size = downsample == std::floor(downsample) ? std::ceil(pixels.end / downsample) - begin
                                                                  : std::round(pixels.size() / downsample);
  const double size = std::min(scaled_size, static_cast<double>(level_size));
  const double first = std::min(begin, static_cast<double>(level_size) - size);
  return {static_cast<uint32_t>(first), static_cast<uint32_t>(first + size)};
}

}  // namespace

const TileLevel& get_level(const TileMap& map, int level) {
  if (level < 0 || level >= std::ssize(map.levels))
    fail(ErrorCode::invalid_argument, "level is {}, but the image has 0 to {}", level, map.levels.size() - 1);
  return map.levels[level];
}

Box validate_region(const std::optional<Rect>& region, const TileLevel& level) {
  Info size;
  size.width = level.width;
  size.height = level.height;
  return compute_requested_box(size, {.region = region, .layers = {}});
}

Box compute_level_box(const TileMap& map, const std::optional<Rect>& region, int level_index) {
  const TileLevel& full = map.levels.front();
  const TileLevel& level = get_level(map, level_index);
  if (!region) return validate_region(region, level);
  const Box box = validate_region(region, full);
  const Box pixels{scale_range(box.x, full.width, level.width, level.downsample),
                   scale_range(box.y, full.height, level.height, level.downsample)};
  if (pixels.empty())
    fail(ErrorCode::invalid_argument, "region ({}, {}, {}, {}) is empty at level={}", region->x, region->y,
         region->width, region->height, level_index);
  return pixels;
}

}  // namespace subband
