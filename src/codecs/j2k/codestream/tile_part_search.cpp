#include "codecs/j2k/codestream/tile_part_search.h"

#include <algorithm>

#include "base/byte_reader.h"
#include "codecs/j2k/codestream/markers.h"

namespace subband::j2k {

// The search is reliable because packet data never contains the SOT marker code (T.800 A.1.1).
std::optional<uint64_t> find_tile_part(RangeReader& range_reader, ByteInterval range, uint32_t tile_count) {
  constexpr uint32_t kTilePartStart = uint32_t{marker::kSot} << 16 | (marker::kSotSize - 2);
  constexpr uint32_t kCodestreamStart = uint32_t{marker::kSoc} << 16 | marker::kSiz;
  // A match needs the marker segment and the first byte of the following marker.
  constexpr uint64_t kLookahead = marker::kSotSize + 1;
  while (range.size() >= kLookahead) {
    const auto bytes = range_reader.peek(range.begin, kLookahead);
    const uint64_t offset_count = std::min<uint64_t>(bytes.size(), range.size()) - kLookahead + 1;
    for (uint64_t offset = 0; offset < offset_count; ++offset) {
      const auto codes = load_big_endian<uint32_t>(&bytes[offset]);
      if (codes == kCodestreamStart) return std::nullopt;
      if (codes != kTilePartStart) continue;
      const auto length = load_big_endian<uint32_t>(&bytes[offset + 6]);
      if (load_big_endian<uint16_t>(&bytes[offset + 4]) < tile_count && (length == 0 || length >= marker::kSotSize) &&
          bytes[offset + marker::kSotSize] == 0xFF) {
        return range.begin + offset;
      }
    }
    range.begin += offset_count;
  }
  return std::nullopt;
}

}  // namespace subband::j2k
