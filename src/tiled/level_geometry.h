// Maps regions between the levels of a pyramid.
#pragma once

#include <optional>

#include "base/geometry.h"
#include "subband/tiled_image.h"

namespace subband {

// Throws unless `level` exists.
const TileLevel& get_level(const TileMap& map, int level);

// Returns `region`, which is in the level's coordinates, or the entire level. Throws unless it lies inside the level.
Box validate_region(const std::optional<Rect>& region, const TileLevel& level);

// Maps `region` from the coordinates of level 0 to those of level `level_index`.
Box compute_level_box(const TileMap& map, const std::optional<Rect>& region, int level_index);

inline Rect to_rect(Box box) { return {box.x.begin, box.y.begin, box.x.size(), box.y.size()}; }

}  // namespace subband
