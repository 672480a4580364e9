// The state that the copies of a TiledImage, its sources and their plans share.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>

#include "tiled/tile_cache.h"
#include "tiled/tile_index.h"
#include "tiled/tile_sources.h"

namespace subband {

class OpenTileMap : public TileIndex {
 public:
  // Validates `tile_map`, and reads the headers of at most one intact tile for `info`.
  OpenTileMap(TileMap tile_map, const Limits& limits);
  ~OpenTileMap();
  OpenTileMap(const OpenTileMap&) = delete;
  OpenTileMap& operator=(const OpenTileMap&) = delete;

  // Returns the layout of the uncompressed samples of `tile`, whose coding must have one.
  [[nodiscard]] RawLayout get_raw_layout(const Tile& tile) const;
  // Returns a phrase that identifies the tile in a message. `offset` is that of its first range, if it is known.
  [[nodiscard]] std::string format_tile_location(const Tile& tile, std::optional<uint64_t> offset) const;
  // Returns the largest `reduce` that the codec of a frame allows. In a stack of files, it parses the frame.
  [[nodiscard]] int find_codec_levels(int level, uint32_t frame, const Limits& limits) const;

  TileSources sources;
  std::shared_ptr<const Info> info;
  // The largest `reduce` that the probed tile allows.
  int tile_levels = 0;
  // Null if caching is disabled.
  std::shared_ptr<TileCache> cache;
  // It is unique within the process.
  uint64_t id;
  mutable std::atomic<bool> has_cache_entries = false;
  // Whether the last call that used the cache found one of its tiles there.
  mutable std::atomic<bool> has_locality = false;

 private:
  [[nodiscard]] Info read_tile_info(uint32_t tile_id, const Limits& limits) const;
  // Returns the IDs of the first `max_count` or more tiles of level 0 that have a stream and a visible pixel.
  [[nodiscard]] std::vector<uint32_t> find_stored_tiles(size_t max_count) const;
  [[nodiscard]] Info probe_tile_info(const Limits& limits) const;
  void initialize_info(const Limits& limits);
};

}  // namespace subband
