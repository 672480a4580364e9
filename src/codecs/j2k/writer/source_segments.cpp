#include "codecs/j2k/writer/source_segments.h"

#include <algorithm>
#include <array>

#include "codecs/j2k/codestream/markers.h"
#include "codecs/j2k/codestream/tile_part_index.h"

namespace subband::j2k {
namespace {

// Returns whether the marker segment describes the coding, in which case the writer regenerates it.
bool is_coding_segment(uint16_t code) {
  using namespace marker;
  constexpr uint16_t kPrf = 0xFF56;
  constexpr uint16_t kPlm = 0xFF57;
  constexpr uint16_t kCpf = 0xFF59;
  constexpr std::array kCodes{kCap, kSiz, kCod, kCoc, kTlm, kPrf, kPlm, kPlt,
                              kCpf, kQcd, kQcc, kRgn, kPoc, kPpm, kPpt, kNlt};
  return std::ranges::find(kCodes, code) != kCodes.end();
}

void add_header_segments(RangeReader& range_reader, ByteInterval header, std::optional<uint32_t> tile_index,
                         SourceSegments& result) {
  while (header.size() >= 4) {
    const uint8_t* const bytes = range_reader.peek(header.begin, 4).data();
    const auto code = load_big_endian<uint16_t>(bytes);
    if (code == marker::kSod) return;
    // The markers FF30 to FF3F have no marker segment (T.800 A.1.3).
    const bool has_body = code < 0xFF30 || code > 0xFF3F;
    const uint64_t size = std::min<uint64_t>(has_body ? 2 + load_big_endian<uint16_t>(bytes + 2) : 2, header.size());
    auto& segments = is_coding_segment(code) ? result.coding_segments : result.segments;
    if (has_body) segments.push_back({code, {header.begin, header.begin + size}, tile_index});
    header.begin += size;
  }
}

}  // namespace

SourceSegments list_source_segments(RangeReader& range_reader, const FileHeaders& headers) {
  SourceSegments result;
  const ByteInterval tile_parts = headers.main_header.tile_parts;
  add_header_segments(range_reader, {headers.container.codestream.begin + 2, tile_parts.begin}, {}, result);
  const TilePartIndex tile_part_index = scan_tile_parts(range_reader, headers.main_header);
  for (const TilePart& part : tile_part_index.tile_parts) {
    if (part.bytes.size() > marker::kSotSize)
      add_header_segments(range_reader, {part.bytes.begin + marker::kSotSize, part.bytes.end}, part.tile_index, result);
  }
  result.trailer = {tile_part_index.end_offset + (tile_part_index.has_eoc ? 2 : 0), headers.container.codestream.end};
  return result;
}

}  // namespace subband::j2k
