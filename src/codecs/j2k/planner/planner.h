// Drives Tier-2 decoding and job creation over the tiles of a request, and reports truncated or corrupt data.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>

#include "base/input.h"
#include "base/object_pool.h"
#include "codecs/j2k/codestream/tile.h"
#include "codecs/j2k/codestream/tile_part_index.h"
#include "codecs/j2k/container/file_headers.h"
#include "codecs/j2k/plan/plans.h"
#include "codecs/j2k/planner/decode_window.h"

namespace subband::j2k {

// The tile-part index and the parsed tiles of a codestream. All requests on one reader share and extend it.
struct ParseCache {
  struct CachedTile {
    std::mutex mutex;
    ObjectPool pool;
    std::optional<Tile> tile;
  };

  ParseCache(TilePartIndex index, bool should_cache_tiles)
      : tile_part_index(std::move(index)), caches_tiles(should_cache_tiles) {}

  CachedTile& get_cached_tile(uint32_t index) {
    const std::lock_guard lock(mutex);
    return tiles[index];
  }

  const TilePartIndex tile_part_index;
  // This is false for a one-shot decode without `prefetch_window`, where nothing could reuse `tiles`.
  const bool caches_tiles;

  // This mutex guards `tiles` and `min_complete_reduction`. Each CachedTile has its own mutex.
  std::mutex mutex;
  std::map<uint32_t, CachedTile> tiles;
  // The smallest `reduce` at which no tile lacks a packet. It is computed only for a possibly truncated codestream.
  std::optional<int> min_complete_reduction;
};

class BlockJobBuilder;

// A replacement for the decode planner of a tile, used for recoding. It is called once the packet headers are parsed,
// and adds the tile's jobs and its tile plan.
using TileVisitor = std::function<void(const Tile&, BlockJobBuilder&, J2kDecodePlan&)>;

// Fills the empty `plan`. Throws IndexMismatch if the tile-parts contradict the index of `cache`.
void plan_window(const DecodeWindow& window, bool allow_partial, ParseCache& cache, RangeReader& range_reader,
                 const Limits& limits, J2kDecodePlan& plan, const TileVisitor& visitor = nullptr);

}  // namespace subband::j2k
