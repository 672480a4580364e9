// A validated TileMap, with a spatial index that finds the tiles that are visible in a patch.
#pragma once

#include <atomic>
#include <cstdint>
#include <vector>

#include "base/geometry.h"
#include "subband/tiled_image.h"

namespace subband {

// The largest `reduce` of a tile, for which 2^reduce fits an int32_t.
inline constexpr int kMaxTileReduce = 30;

// A rectangle of a level in which `tile`, an ID for `get_tile`, is the topmost tile of patch number `patch`. It is
// kBackground if there is none.
struct VisibleRect {
  static constexpr uint32_t kBackground = UINT32_MAX;

  uint32_t tile;
  uint32_t patch;
  uint32_t channel;
  Box box;
};

class TileIndex {
 public:
  // Validates `tile_map`. Each level is indexed at its first use.
  explicit TileIndex(TileMap tile_map);
  ~TileIndex();
  TileIndex(const TileIndex&) = delete;
  TileIndex& operator=(const TileIndex&) = delete;

  // Appends rectangles that cover each sample of `box` exactly once, so that they can be composited in any order.
  // `level` must have a `reduce` of 0. The tiles of a grid may be empty.
  void find_visible_rects(int level, uint32_t frame, Box box, uint32_t patch,
                          std::vector<VisibleRect>& visible_rects) const;

  [[nodiscard]] uint32_t get_tile_channel_count() const { return map.planar ? 1 : map.channels; }

  TileMap map;

 private:
  // A level is divided into a grid of buckets as large as its largest tile, so a tile intersects at most 2 x 2 buckets.
  struct Bucket {
    uint64_t plane;
    uint32_t row;
    uint32_t column;
    auto operator<=>(const Bucket&) const = default;
  };
  struct SpatialIndex {
    uint32_t bucket_width = 32;
    uint32_t bucket_height = 32;
    // The indices of the non-empty tiles, or of the grids, sorted by the bucket of their top left corner.
    std::vector<uint32_t> tiles;
    // 1 if any tile extends beyond that bucket, else 0.
    uint32_t overhang = 0;
    // Whether each bucket has exactly one tile, so that a lookup needs no search.
    bool is_dense = false;
    uint32_t row_count = 0;
    uint32_t column_count = 0;
  };

  [[nodiscard]] uint64_t get_plane(uint32_t frame, uint32_t channel) const;
  [[nodiscard]] Bucket get_first_bucket(const SpatialIndex& index, const Tile& tile) const;
  // Sets `candidates` to the tiles that may intersect `bucket`, topmost first.
  void find_candidates(int level, const SpatialIndex& index, Bucket bucket, std::vector<uint32_t>& candidates) const;
  [[nodiscard]] SpatialIndex make_index(const TileLevel& level) const;
  [[nodiscard]] const SpatialIndex& get_spatial_index(int level) const;

  // One owning pointer for each level.
  mutable std::vector<std::atomic<const SpatialIndex*>> indices_;
};

// Returns the number of tiles in each grid of `level`, which must have one.
uint64_t get_grid_size(const TileLevel& level);

// A tile's ID is its index in `level.tiles` or, for grids, in the concatenation of the grids.
uint32_t get_tile_count(const TileLevel& level);
Tile get_tile(const TileLevel& level, uint32_t tile_id);

// Returns the tile's rectangle, clipped to `level`.
Box get_tile_box(const Tile& tile, const TileLevel& level);

// Appends up to four boxes that make up `box` minus `overlap`, which must lie within `box`.
void subtract_box(Box box, Box overlap, std::vector<Box>& remainder);

}  // namespace subband
