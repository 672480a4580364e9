#include "tiled/tile_index.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <utility>

#include "base/fail.h"

namespace subband {
namespace {

// Writers round a level's size up or down, so the ratio of the sizes is seldom exactly the intended integer.
double infer_downsample(const TileLevel& full, const TileLevel& level) {
  const double ratio = static_cast<double>(std::max(full.width, full.height)) / std::max(level.width, level.height);
  for (const double integer_ratio : {std::exp2(std::round(std::log2(ratio))), std::round(ratio)}) {
    if (std::abs((full.width / integer_ratio) - level.width) <= 1 &&
        std::abs((full.height / integer_ratio) - level.height) <= 1)
      return integer_ratio;
  }
  return ratio;
}

Range clamp_range(int64_t begin, int64_t size, Range bounds) {
  return {static_cast<uint32_t>(std::clamp<int64_t>(begin, bounds.begin, bounds.end)),
          static_cast<uint32_t>(std::clamp<int64_t>(begin + size, bounds.begin, bounds.end))};
}

void validate_mask(std::span<const Rect> mask, size_t coding_index) {
  Rect previous;
  for (const Rect& rect : mask) {
    const bool is_in_range = std::min({rect.x, rect.y}) >= 0 && std::min(rect.width, rect.height) > 0 &&
                             std::max({rect.x, rect.y, rect.width, rect.height}) <= INT32_MAX;
    const bool is_same_band = rect.y == previous.y && rect.height == previous.height;
    if (!is_in_range || (is_same_band ? rect.x < previous.x + previous.width : rect.y < previous.y + previous.height))
      fail(ErrorCode::invalid_argument, "codings[{}].mask is not a sorted list of disjoint rectangles", coding_index);
    previous = rect;
  }
}

// Partitions `box`, which lies within `tile`. Rectangles in `mask` go to `add_valid`, and the others to `remainder`.
void split_by_mask(Box box, const Tile& tile, std::span<const Rect> mask, const auto& add_valid,
                   std::vector<Box>& remainder) {
  const auto add_invalid = [&](Box fragment) {
    if (!fragment.empty()) remainder.push_back(fragment);
  };
  // The unprocessed columns of the current band of rows.
  Box band{{}, {box.y.begin, box.y.begin}};
  const auto is_above = [&](const Rect& rect) { return tile.y + rect.y + rect.height <= box.y.begin; };
  for (auto rect = std::ranges::partition_point(mask, is_above); rect != mask.end() && tile.y + rect->y < box.y.end;
       ++rect) {
    const Box valid{clamp_range(tile.x + rect->x, rect->width, box.x),
                    clamp_range(tile.y + rect->y, rect->height, box.y)};
    if (valid.empty()) continue;
    if (valid.y != band.y) {
      add_invalid(band);
      add_invalid({box.x, {band.y.end, valid.y.begin}});
      band = {box.x, valid.y};
    }
    add_invalid({{band.x.begin, valid.x.begin}, band.y});
    add_valid(valid);
    band.x.begin = valid.x.end;
  }
  add_invalid(band);
  add_invalid({box.x, {band.y.end, box.y.end}});
}

Range get_bucket_range(Range pixels, uint32_t bucket_size) {
  return {pixels.begin / bucket_size, ceil_div(pixels.end, bucket_size)};
}
Range get_bucket_pixels(uint32_t index, uint32_t bucket_size) {
  return {index * bucket_size, (index + 1) * bucket_size};
}

uint32_t get_grid_columns(const TileLevel& level) { return ceil_div<uint32_t>(level.width, level.tiles.front().width); }
uint32_t get_grid_rows(const TileLevel& level) { return ceil_div<uint32_t>(level.height, level.tiles.front().height); }

void validate_tile_indices(const TileMap& map, const TileLevel& level, const Tile& tile) {
  const auto require_below = [&](std::string_view field, uint64_t value, uint64_t limit) {
    if (value < limit) return;
    fail(ErrorCode::invalid_argument, "levels[{}].tiles[{}].{} is {}, but must be less than {}",
         &level - map.levels.data(), &tile - level.tiles.data(), field, value, limit);
  };
  require_below("frame", tile.frame, map.frames);
  require_below("channel", tile.channel, map.planar ? map.channels : 1);
  require_below("source", tile.source, map.sources.size());
  require_below("coding", tile.coding, map.codings.size());
  const uint64_t range_count = level.is_grid ? get_grid_size(level) : tile.range_count;
  const uint64_t available_count = level.stored_ranges.empty() ? level.ranges.size() : UINT32_MAX;
  if (tile.first_range + range_count > available_count) {
    fail(ErrorCode::invalid_argument,
         "levels[{}].tiles[{}].first_range is {} and range_count is {}, but the level has {} ranges",
         &level - map.levels.data(), &tile - level.tiles.data(), tile.first_range, range_count, available_count);
  }
}

void validate_grids(const TileMap& map, const TileLevel& level) {
  const ptrdiff_t level_index = &level - map.levels.data();
  const Tile& first = level.tiles.front();
  for (const Tile& tile : level.tiles) {
    if (tile.x != 0 || tile.y != 0 || tile.width != first.width || tile.height != first.height ||
        map.codings[tile.coding].is_derived) {
      fail(ErrorCode::invalid_argument,
           "levels[{}].is_grid is set, but its tiles differ in size, are derived, or are not at (0, 0)", level_index);
    }
  }
  if (get_grid_size(level) > (VisibleRect::kBackground - 1) / level.tiles.size())
    fail(ErrorCode::limit_exceeded, "levels[{}] has 2^32 - 1 or more tiles", level_index);
  for (const StoredRanges& stored : level.stored_ranges) {
    if (std::min(stored.offset_bytes, stored.size_bytes) < 1 || std::max(stored.offset_bytes, stored.size_bytes) > 8 ||
        std::max(stored.offsets_position, stored.sizes_position) > INT64_MAX) {
      fail(ErrorCode::invalid_argument,
           "levels[{}].stored_ranges needs entries of 1 to 8 bytes, at positions below 2^63", level_index);
    }
  }
}

void validate_reduced_level(const TileMap& map, const TileLevel& level) {
  const ptrdiff_t level_index = &level - map.levels.data();
  if (level.reduce < 0 || level.reduce > kMaxTileReduce || level.base_level < 0 || level.base_level >= level_index ||
      map.levels[level.base_level].reduce != 0 || !level.tiles.empty()) {
    fail(ErrorCode::invalid_argument,
         "levels[{}].reduce is {}, which requires a value of 1 to {}, no tiles, and an earlier base_level with tiles",
         level_index, level.reduce, kMaxTileReduce);
  }
  const TileLevel& base = map.levels[level.base_level];
  if (level.width > ceil_div(base.width, 1 << level.reduce) ||
      level.height > ceil_div(base.height, 1 << level.reduce)) {
    fail(ErrorCode::invalid_argument, "levels[{}] has {} x {} pixels, more than its base level of {} x {} at reduce={}",
         level_index, level.width, level.height, base.width, base.height, level.reduce);
  }
}

void validate_tile_level(const TileMap& map, const TileLevel& level) {
  if (level.width <= 0 || level.height <= 0)
    fail(ErrorCode::invalid_data, "the image has a level of {} x {} pixels", level.width, level.height);
  if (level.reduce != 0) validate_reduced_level(map, level);
  if (!level.stored_ranges.empty() && (!level.is_grid || level.stored_ranges.size() != level.tiles.size())) {
    fail(ErrorCode::invalid_argument, "levels[{}].stored_ranges requires is_grid, and one entry for each grid",
         &level - map.levels.data());
  }
  for (const Tile& tile : level.tiles) {
    if (tile.width <= 0 || tile.height <= 0)
      fail(ErrorCode::invalid_data, "the image has a tile of {} x {} pixels", tile.width, tile.height);
    validate_tile_indices(map, level, tile);
    if (map.codings[tile.coding].is_derived && &level == map.levels.data())
      fail(ErrorCode::invalid_argument, "tile {} of level 0 has a coding with is_derived", &tile - level.tiles.data());
  }
  if (level.is_grid && !level.tiles.empty()) validate_grids(map, level);
}

}  // namespace

uint64_t get_grid_size(const TileLevel& level) { return uint64_t{get_grid_columns(level)} * get_grid_rows(level); }

uint32_t get_tile_count(const TileLevel& level) {
  return static_cast<uint32_t>(level.tiles.size() * (level.is_grid && !level.tiles.empty() ? get_grid_size(level) : 1));
}

Tile get_tile(const TileLevel& level, uint32_t tile_id) {
  if (!level.is_grid) return level.tiles[tile_id];
  const uint32_t column_count = get_grid_columns(level);
  const uint32_t grid_size = column_count * get_grid_rows(level);
  const uint32_t index = tile_id % grid_size;
  Tile tile = level.tiles[tile_id / grid_size];
  tile.x = static_cast<int32_t>(index % column_count) * tile.width;
  tile.y = static_cast<int32_t>(index / column_count) * tile.height;
  tile.first_range += index;
  tile.range_count = 1;
  return tile;
}

Box get_tile_box(const Tile& tile, const TileLevel& level) {
  return {clamp_range(tile.x, tile.width, {0, static_cast<uint32_t>(level.width)}),
          clamp_range(tile.y, tile.height, {0, static_cast<uint32_t>(level.height)})};
}

void subtract_box(Box box, Box overlap, std::vector<Box>& remainder) {
  for (const Box fragment :
       {Box{box.x, {box.y.begin, overlap.y.begin}}, Box{box.x, {overlap.y.end, box.y.end}},
        Box{{box.x.begin, overlap.x.begin}, overlap.y}, Box{{overlap.x.end, box.x.end}, overlap.y}}) {
    if (!fragment.empty()) remainder.push_back(fragment);
  }
}

TileIndex::TileIndex(TileMap tile_map) : map(std::move(tile_map)), indices_(map.levels.size()) {
  constexpr uint32_t kMaxChannels = 16384;
  if (map.levels.empty() || map.frames == 0 || map.channels == 0 || map.channels > kMaxChannels) {
    fail(ErrorCode::invalid_argument,
         "the TileMap has {} levels, {} frames and {} channels, but needs at least 1 of each and at most {} channels",
         map.levels.size(), map.frames, map.channels, kMaxChannels);
  }
  if (!map.channel_backgrounds.empty() && map.channel_backgrounds.size() != map.channels) {
    fail(ErrorCode::invalid_argument, "the background has {} values, but the image has {} channels",
         map.channel_backgrounds.size(), map.channels);
  }
  for (size_t i = 0; i < map.codings.size(); ++i) {
    if (const auto& mask = map.codings[i].mask) validate_mask(*mask, i);
    if (map.codings[i].decompressor && !map.codings[i].raw)
      fail(ErrorCode::invalid_argument, "codings[{}] has a decompressor, but no raw layout", i);
  }
  for (TileLevel& level : map.levels) {
    validate_tile_level(map, level);
    if (!(level.downsample > 0)) level.downsample = infer_downsample(map.levels.front(), level);
  }
}

TileIndex::~TileIndex() {
  for (const auto& index : indices_) delete index.load();
}

// Threads that race each build an index. A lock would be unsafe in a forked child.
const TileIndex::SpatialIndex& TileIndex::get_spatial_index(int level) const {
  const SpatialIndex* index = indices_[level];
  if (index != nullptr) return *index;
  auto created = std::make_unique<const SpatialIndex>(make_index(map.levels[level]));
  return indices_[level].compare_exchange_strong(index, created.get()) ? *created.release() : *index;
}

TileIndex::SpatialIndex TileIndex::make_index(const TileLevel& level) const {
  SpatialIndex index;
  if (level.tiles.empty()) index.bucket_width = index.bucket_height = INT32_MAX;
  if (level.is_grid && !level.tiles.empty()) index.bucket_width = index.bucket_height = 1;
  for (const Tile& tile : level.tiles) {
    index.bucket_width = std::max<uint32_t>(index.bucket_width, tile.width);
    index.bucket_height = std::max<uint32_t>(index.bucket_height, tile.height);
  }
  index.tiles.reserve(level.tiles.size());
  for (uint32_t i = 0; i < level.tiles.size(); ++i) {
    const Tile& tile = level.tiles[i];
    const bool has_pixels = level.is_grid || tile.range_count != 0 || map.codings[tile.coding].is_derived;
    const Box box = get_tile_box(tile, level);
    if (!has_pixels || box.empty()) continue;
    index.tiles.push_back(i);
    if (Box{get_bucket_range(box.x, index.bucket_width), get_bucket_range(box.y, index.bucket_height)}.area() > 1)
      index.overhang = 1;
  }
  // Most containers already list their tiles in bucket order.
  const auto get_bucket = [&](uint32_t tile) { return get_first_bucket(index, level.tiles[tile]); };
  if (!std::ranges::is_sorted(index.tiles, {}, get_bucket)) std::ranges::stable_sort(index.tiles, {}, get_bucket);
  index.row_count = ceil_div<uint32_t>(level.height, index.bucket_height);
  index.column_count = ceil_div<uint32_t>(level.width, index.bucket_width);
  const uint64_t plane_count = uint64_t{map.frames} * (map.channels / get_tile_channel_count());
  index.is_dense = index.overhang == 0 &&
                   index.tiles.size() / plane_count == uint64_t{index.row_count} * index.column_count &&
                   std::ranges::adjacent_find(index.tiles, {}, get_bucket) == index.tiles.end();
  return index;
}

uint64_t TileIndex::get_plane(uint32_t frame, uint32_t channel) const {
  return map.planar ? (uint64_t{frame} * map.channels) + channel : frame;
}

TileIndex::Bucket TileIndex::get_first_bucket(const SpatialIndex& index, const Tile& tile) const {
  return {get_plane(tile.frame, tile.channel), std::max(tile.y, 0) / index.bucket_height,
          std::max(tile.x, 0) / index.bucket_width};
}

void TileIndex::find_candidates(int level, const SpatialIndex& index, Bucket bucket,
                                std::vector<uint32_t>& candidates) const {
  const auto get_bucket = [&](uint32_t tile) { return get_first_bucket(index, map.levels[level].tiles[tile]); };
  candidates.clear();
  if (const TileLevel& grids = map.levels[level]; grids.is_grid) {
    // The last grid of a plane hides the others.
    const auto end = std::ranges::upper_bound(index.tiles, Bucket{bucket.plane, 0, 0}, {}, get_bucket);
    if (end != index.tiles.begin() && get_bucket(end[-1]).plane == bucket.plane)
      candidates.push_back((((end[-1] * index.row_count) + bucket.row) * index.column_count) + bucket.column);
    return;
  }
  if (index.is_dense) {
    candidates.push_back(
        index.tiles[(((bucket.plane * index.row_count) + bucket.row) * index.column_count) + bucket.column]);
    return;
  }
  for (uint32_t row = bucket.row - std::min(bucket.row, index.overhang); row <= bucket.row; ++row) {
    const Bucket first{bucket.plane, row, bucket.column - std::min(bucket.column, index.overhang)};
    const Bucket last{bucket.plane, row, bucket.column};
    for (auto tile = std::ranges::lower_bound(index.tiles, first, {}, get_bucket);
         tile != index.tiles.end() && get_bucket(*tile) <= last; ++tile)
      candidates.push_back(*tile);
  }
  std::ranges::sort(candidates, std::greater{});
}

void TileIndex::find_visible_rects(int level, uint32_t frame, Box box, uint32_t patch,
                                   std::vector<VisibleRect>& visible_rects) const {
  const SpatialIndex& index = get_spatial_index(level);
  const Box buckets{get_bucket_range(box.x, index.bucket_width), get_bucket_range(box.y, index.bucket_height)};
  std::vector<Box> uncovered;
  std::vector<Box> remainder;
  std::vector<uint32_t> candidates;
  for (uint32_t channel = 0; channel < map.channels; channel += get_tile_channel_count()) {
    for (uint64_t i = 0; i < buckets.area(); ++i) {
      const Bucket bucket{get_plane(frame, channel), static_cast<uint32_t>(buckets.y.begin + (i / buckets.x.size())),
                          static_cast<uint32_t>(buckets.x.begin + (i % buckets.x.size()))};
      uncovered = {intersect(box, {get_bucket_pixels(bucket.column, index.bucket_width),
                                   get_bucket_pixels(bucket.row, index.bucket_height)})};
      find_candidates(level, index, bucket, candidates);
      // From the topmost tile down, each tile takes the pixels that are still uncovered.
      for (auto candidate = candidates.begin(); !uncovered.empty() && candidate != candidates.end(); ++candidate) {
        const Tile tile = get_tile(map.levels[level], *candidate);
        const Box covered = get_tile_box(tile, map.levels[level]);
        const auto add_visible = [&](Box visible) { visible_rects.push_back({*candidate, patch, channel, visible}); };
        remainder.clear();
        for (const Box& fragment : uncovered) {
          const Box overlap = intersect(fragment, covered);
          if (overlap.empty()) {
            remainder.push_back(fragment);
            continue;
          }
          subtract_box(fragment, overlap, remainder);
          if (const auto& mask = map.codings[tile.coding].mask) {
            split_by_mask(overlap, tile, *mask, add_visible, remainder);
          } else {
            add_visible(overlap);
          }
        }
        std::swap(uncovered, remainder);
      }
      for (const Box& fragment : uncovered)
        visible_rects.push_back({VisibleRect::kBackground, patch, channel, fragment});
    }
  }
}

}  // namespace subband
