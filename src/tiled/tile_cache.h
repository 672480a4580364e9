// An LRU cache of decoded tiles in host memory, for loops that read one patch at a time.
#pragma once

#include <cstddef>
#include <cstdint>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "base/fork.h"
#include "base/geometry.h"
#include "subband/info.h"

namespace subband {

// Interleaved samples of a tile, without padding between the rows.
struct DecodedTile {
  const std::byte* samples = nullptr;
  // In the coordinates of the level. It is smaller than requested if the stream is smaller than its tile.
  Box box;
  SampleType type = SampleType::uint8;
  // As in pixels::BlitJob.
  uint8_t unused_bits = 0;
  // The largest bit depth that the stream declares.
  int bits = 0;
};

struct CachedTile {
  DecodedTile decoded;
  std::unique_ptr<std::byte[]> memory;
  std::string warning;
};

struct TileCacheKey {
  uint64_t image_id;
  int level;
  uint32_t tile_id;
  int reduce;
  std::optional<int> layers;
  Color color;
  // The modification time of the tile's file, so that overwriting it invalidates the entry. 0 for other sources.
  uint64_t modification_time = 0;
  auto operator<=>(const TileCacheKey&) const = default;
};

// It is thread-safe, and empty in a forked child.
class TileCache {
 public:
  explicit TileCache(size_t capacity_bytes) : capacity_bytes_(capacity_bytes) {}

  // Returns the cache of the images that have none of their own.
  static std::shared_ptr<TileCache> get_shared();

  [[nodiscard]] size_t get_capacity_bytes() const { return capacity_bytes_; }

  // Returns nothing if there is no entry, and null for a ghost entry.
  [[nodiscard]] std::optional<std::shared_ptr<const CachedTile>> find(const TileCacheKey& key);
  // A null `tile` inserts a ghost entry, which only records the access. It counts `byte_count` too, so that finding it
  // means that the samples would still be cached.
  void insert(const TileCacheKey& key, std::shared_ptr<const CachedTile> tile, size_t byte_count);
  void erase_image(uint64_t image_id);

 private:
  struct Entry {
    TileCacheKey key;
    std::shared_ptr<const CachedTile> tile;
    size_t byte_count;
  };
  using Index = std::map<TileCacheKey, std::list<Entry>::iterator>;
  struct State {
    Index::iterator erase(Index::iterator position);

    std::mutex mutex;
    // The most recently used entry is first.
    std::list<Entry> entries;
    Index index;
    size_t byte_count = 0;
  };

  size_t capacity_bytes_;
  ProcessLocal<State> state_;
};

}  // namespace subband
