#include "tiled/tile_cache.h"

#include <utility>

namespace subband {
namespace {

constexpr size_t kSharedCacheBytes = size_t{64} << 20;
// The approximate memory of an entry without its samples.
constexpr size_t kCacheEntryBytes = 512;

// It is never destroyed, because other threads may still be running at exit.
const auto& shared_tile_cache = *new std::shared_ptr<TileCache>(std::make_shared<TileCache>(kSharedCacheBytes));

}  // namespace

std::shared_ptr<TileCache> TileCache::get_shared() { return shared_tile_cache; }

TileCache::Index::iterator TileCache::State::erase(Index::iterator position) {
  byte_count -= position->second->byte_count;
  entries.erase(position->second);
  return index.erase(position);
}

std::optional<std::shared_ptr<const CachedTile>> TileCache::find(const TileCacheKey& key) {
  State& state = state_.get();
  const std::lock_guard lock(state.mutex);
  const auto position = state.index.find(key);
  if (position == state.index.end()) return std::nullopt;
  state.entries.splice(state.entries.begin(), state.entries, position->second);
  return position->second->tile;
}

void TileCache::insert(const TileCacheKey& key, std::shared_ptr<const CachedTile> tile, size_t byte_count) {
  std::list<Entry> entry{{key, std::move(tile), byte_count + kCacheEntryBytes}};
  State& state = state_.get();
  const std::lock_guard lock(state.mutex);
  if (const auto position = state.index.find(key); position != state.index.end()) state.erase(position);
  state.index.emplace(key, entry.begin());
  state.byte_count += entry.front().byte_count;
  state.entries.splice(state.entries.begin(), entry);
  while (state.byte_count > capacity_bytes_) state.erase(state.index.find(state.entries.back().key));
}

void TileCache::erase_image(uint64_t image_id) {
  State& state = state_.get();
  const std::lock_guard lock(state.mutex);
  auto position = state.index.lower_bound({image_id, 0, 0, 0, std::nullopt, Color::automatic});
  while (position != state.index.end() && position->first.image_id == image_id) position = state.erase(position);
}

}  // namespace subband
