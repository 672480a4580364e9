#include "codecs/j2k/codestream/progression.h"

#include <algorithm>

namespace subband::j2k {
namespace {

constexpr int kIndexBits = 20;
static_assert(kMaxComponents * (kMaxLevels + 1) <= 1U << kIndexBits);

// Returns the reference grid coordinate at which the loops of T.800 B.12.1.3 reach a precinct: its top left corner,
// clamped to the tile.
uint64_t get_precinct_position(uint32_t precinct_index, int shift, uint32_t subsampling, uint32_t tile_begin) {
  return std::max<uint64_t>((uint64_t{precinct_index} << shift) * subsampling, tile_begin);
}

}  // namespace

ProgressionIterator::ProgressionIterator(Box tile, std::span<const Component> components,
                                         std::span<const Resolution> resolutions,
                                         std::span<const ProgressionVolume> volumes, uint16_t layer_count,
                                         ObjectPool& pool)
    : tile_(tile),
      components_(components),
      resolutions_(resolutions),
      volumes_(volumes),
      layer_count_(layer_count),
      cursors_(pool.create_array<ResolutionCursor>(resolutions.size())),
      heap_(pool.create_array<HeapEntry>(resolutions.size())) {}

// Resolutions are ordered by component and then by level, so `index` breaks ties in that order.
inline ProgressionIterator::SortKey ProgressionIterator::make_sort_key(uint32_t index) const {
  const Resolution& resolution = resolutions_[index];
  const ResolutionCursor& cursor = cursors_[index];
  const auto get_position = [&] {
    const Component& component = components_[resolution.component];
    return get_precinct_position(cursor.y, resolution.precinct_size.y + resolution.reduction, component.subsampling_y,
                                 tile_.y.begin)
               << 32 |
           get_precinct_position(cursor.x, resolution.precinct_size.x + resolution.reduction, component.subsampling_x,
                                 tile_.x.begin);
  };
  SortKey key = 0;
  switch (order_) {
    case PacketOrder::lrcp: key = uint32_t{cursor.layer} << 8 | resolution.level; break;
    case PacketOrder::rlcp: key = uint32_t{resolution.level} << 16 | cursor.layer; break;
    case PacketOrder::rpcl: key = SortKey{resolution.level} << 64 | get_position(); break;
    case PacketOrder::pcrl: key = get_position(); break;
    case PacketOrder::cprl: key = SortKey{resolution.component} << 64 | get_position(); break;
  }
  return key << kIndexBits | index;
}

void ProgressionIterator::open_volume(const ProgressionVolume& volume) {
  order_ = volume.order;
  const uint16_t layer_end = std::min(volume.layer_end, layer_count_);
  for (uint32_t index = 0; index < resolutions_.size(); ++index) {
    const Resolution& resolution = resolutions_[index];
    ResolutionCursor& cursor = cursors_[index];
    if (resolution.level < volume.resolutions.begin || resolution.level >= volume.resolutions.end ||
        resolution.component < volume.components.begin || resolution.component >= volume.components.end ||
        resolution.precincts.empty() || cursor.layer_end >= layer_end) {
      continue;
    }
    cursor = {resolution.precincts.x.begin, resolution.precincts.y.begin, cursor.layer_end, cursor.layer_end,
              layer_end};
    const SortKey key = make_sort_key(index);
    size_t node = heap_size_++;
    for (; node != 0 && key < heap_[(node - 1) / 2].key; node = (node - 1) / 2) heap_[node] = heap_[(node - 1) / 2];
    heap_[node].key = key;
  }
}

inline bool ProgressionIterator::advance_cursor(ResolutionCursor& cursor, const Resolution& resolution) const {
  const auto advance_precinct = [&] {
    if (++cursor.x != resolution.precincts.x.end) return true;
    cursor.x = resolution.precincts.x.begin;
    if (++cursor.y != resolution.precincts.y.end) return true;
    cursor.y = resolution.precincts.y.begin;
    return false;
  };
  const auto advance_layer = [&] {
    if (++cursor.layer != cursor.layer_end) return true;
    cursor.layer = cursor.layer_begin;
    return false;
  };
  return order_ <= PacketOrder::rlcp ? advance_precinct() || advance_layer() : advance_layer() || advance_precinct();
}

inline void ProgressionIterator::replace_heap_top(SortKey key) {
  size_t node = 0;
  for (size_t child = 1; child < heap_size_; node = child, child = 2 * child + 1) {
    if (child + 1 < heap_size_ && heap_[child + 1].key < heap_[child].key) ++child;
    if (key < heap_[child].key) break;
    heap_[node] = heap_[child];
  }
  heap_[node].key = key;
}

bool ProgressionIterator::get_next_packet(PacketId& packet) {
  for (; heap_size_ == 0; volumes_ = volumes_.subspan(1)) {
    if (volumes_.empty()) return false;
    open_volume(volumes_.front());
  }
  const uint32_t index = static_cast<uint32_t>(heap_[0].key) & ((1U << kIndexBits) - 1);
  ResolutionCursor& cursor = cursors_[index];
  packet = {index, cursor.x, cursor.y, cursor.layer};
  replace_heap_top(advance_cursor(cursor, resolutions_[index]) ? make_sort_key(index) : heap_[--heap_size_].key);
  return true;
}

}  // namespace subband::j2k
