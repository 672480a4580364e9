// Writes tile-part headers (T.800 A.4), on the host and the device.
#pragma once

#include <cstdint>

#include "codecs/j2k/codestream/markers.h"
#include "codecs/j2k/writer/packets.h"

namespace subband::j2k {

// A big-endian byte writer. With a null destination it only counts bytes.
class MarkerWriter {
 public:
  SUBBAND_INLINE explicit MarkerWriter(uint8_t* destination) : destination_(destination) {}

  SUBBAND_INLINE void put(uint64_t value, int count) {
    put_at(size_, value, count);
    size_ += count;
  }
  SUBBAND_INLINE void put_at(uint64_t offset, uint64_t value, int count) const {
    for (; destination_ != nullptr && count-- > 0; value >>= 8)
      destination_[offset + count] = static_cast<uint8_t>(value);
  }
  SUBBAND_INLINE void skip(uint64_t count) { size_ += count; }
  [[nodiscard]] SUBBAND_INLINE uint64_t size() const { return size_; }

 private:
  uint8_t* destination_;
  uint64_t size_ = 0;
};

// Writes the packet lengths as PLT marker segments (T.800 A.7.3).
SUBBAND_INLINE void write_plt(const PacketSize* sizes, Range packets, MarkerWriter& writer) {
  for (uint32_t packet = packets.begin, index = 0; packet < packets.end; ++index) {
    const uint64_t start = writer.size() + 2;
    writer.put(uint64_t{marker::kPlt} << 24 | index, 5);
    for (; packet < packets.end && writer.size() - start <= 0xFFFF - 10; ++packet) {
      const uint64_t length = sizes[packet].header_bytes + sizes[packet].body_bytes;
      int shift = 0;
      while (length >> shift > 0x7F) shift += 7;
      for (; shift >= 0; shift -= 7) writer.put((length >> shift & 0x7F) | (shift != 0 ? 0x80 : 0), 1);
    }
    writer.put_at(start, writer.size() - start, 2);
  }
}

// Sets the offset of each packet in `sizes` and returns the size of the tile. It also writes the tile-part headers
// unless `destination` is null.
SUBBAND_INLINE uint64_t write_tile_parts(const TileJob& tile, const PacketJob* packets, const uint8_t* header_segments,
                                         PacketSize* sizes, uint8_t* destination) {
  MarkerWriter writer(destination);
  Range part_packets;
  for (uint32_t part = 0; part < tile.tile_part_count; ++part, part_packets.begin = part_packets.end) {
    while (part_packets.end < tile.packets.size() && !packets[part_packets.end++].ends_tile_part) continue;
    const uint64_t start = writer.size();
    writer.put(uint64_t{marker::kSot} << 32 | (marker::kSotSize - 2) << 16 | tile.index, 6);
    writer.put(part << 8 | tile.tile_part_count, 6);
    for (uint32_t offset = 0; part == 0 && offset < tile.header_segments.size(); ++offset)
      writer.put(header_segments[offset], 1);
    if (tile.writes_plt) write_plt(sizes, part_packets, writer);
    writer.put(marker::kSod, 2);
    for (uint32_t packet = part_packets.begin; packet < part_packets.end; ++packet) {
      sizes[packet].offset = writer.size();
      writer.skip(sizes[packet].header_bytes + sizes[packet].body_bytes);
    }
    writer.put_at(start + 6, writer.size() - start, 4);
  }
  return writer.size();
}

}  // namespace subband::j2k
