// Enumerates the packets of a tile in progression order (T.800 B.12).
#pragma once

#include <cstdint>
#include <span>

#include "base/object_pool.h"
#include "codecs/j2k/codestream/layout.h"
#include "codecs/j2k/codestream/parameters.h"

namespace subband::j2k {

struct PacketId {
  // An index into the tile's array of resolutions.
  uint32_t resolution;
  // The partition indices of the precinct.
  uint32_t x;
  uint32_t y;
  uint32_t layer;
};

// Every progression order visits the precincts of one resolution in raster order. Each resolution is therefore a sorted
// sequence of packets, and this class merges the sequences with a heap. The five orders differ only in the sort key.
// Positions, layers and components without packets cost no time.
class ProgressionIterator {
 public:
  ProgressionIterator() = default;
  // The spans and `pool` must outlive the iterator.
  ProgressionIterator(Box tile, std::span<const Component> components, std::span<const Resolution> resolutions,
                      std::span<const ProgressionVolume> volumes, uint16_t layer_count, ObjectPool& pool);

  // Sets `packet` and returns true, or returns false after the last packet.
  bool get_next_packet(PacketId& packet);

 private:
  // The next packet of one resolution.
  struct ResolutionCursor {
    uint32_t x;
    uint32_t y;
    uint16_t layer;
    // The layer range of the current progression volume. The next volume resumes at `layer_end`.
    uint16_t layer_begin;
    uint16_t layer_end = 0;
  };
  // The high bits order the packets, and the low 20 bits are the index of the resolution.
  __extension__ using SortKey = unsigned __int128;
  struct [[gnu::packed, gnu::aligned(8)]] HeapEntry {
    SortKey key;
  };

  void open_volume(const ProgressionVolume& volume);
  [[nodiscard]] SortKey make_sort_key(uint32_t index) const;
  // Advances `cursor` by one packet. Returns false if the volume has no more packets of `resolution`.
  bool advance_cursor(ResolutionCursor& cursor, const Resolution& resolution) const;
  void replace_heap_top(SortKey key);

  Box tile_;
  std::span<const Component> components_;
  std::span<const Resolution> resolutions_;
  std::span<const ProgressionVolume> volumes_;
  uint16_t layer_count_ = 0;
  PacketOrder order_ = PacketOrder::lrcp;
  std::span<ResolutionCursor> cursors_;
  // A binary min-heap with `heap_size_` entries.
  std::span<HeapEntry> heap_;
  size_t heap_size_ = 0;
};

}  // namespace subband::j2k
