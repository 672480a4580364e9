#include "codecs/j2k/codestream/saved_index.h"

#include <algorithm>
#include <array>

#include "base/byte_reader.h"
#include "base/byte_writer.h"
#include "base/fail.h"

namespace subband::j2k {
namespace {

constexpr std::array<uint8_t, 8> kSavedIndexSignature{'s', 'u', 'b', 'b', 'a', 'n', 'd', 1};
constexpr size_t kSavedIndexHeaderBytes = 24;
constexpr size_t kSavedIndexEntryBytes = 10;

}  // namespace

std::vector<uint8_t> serialize_index(const TilePartIndex& index, const MainHeader& main_header) {
  if (index.error || !index.has_eoc) return {};
  std::vector<uint8_t> bytes(kSavedIndexSignature.begin(), kSavedIndexSignature.end());
  ByteWriter writer(bytes);
  writer.write_uint(main_header.tile_parts.begin, 8);
  writer.write_uint(main_header.tile_parts.end, 8);
  for (const TilePart& part : index.list_in_file_order()) {
    writer.write_u16(part.tile_index);
    writer.write_uint(part.bytes.size(), 8);
  }
  return bytes;
}

std::optional<TilePartIndex> deserialize_index(std::span<const uint8_t> bytes, RangeReader& range_reader,
                                               const MainHeader& main_header) {
  if (bytes.empty()) return std::nullopt;
  ByteReader reader(bytes, "index", 0);
  if (bytes.size() < kSavedIndexHeaderBytes || (bytes.size() - kSavedIndexHeaderBytes) % kSavedIndexEntryBytes != 0 ||
      !std::ranges::equal(reader.read_bytes(kSavedIndexSignature.size()), kSavedIndexSignature)) {
    fail(ErrorCode::invalid_argument, "the {} bytes of index are not a result of build_index", bytes.size());
  }
  // PPM identifies tile-parts by their position in the file, which their SOT marker segments cannot confirm.
  if (reader.read_uint(8) != main_header.tile_parts.begin || reader.read_uint(8) != main_header.tile_parts.end ||
      main_header.packed_headers) {
    return std::nullopt;
  }
  std::vector<TilePartLength> lengths;
  while (reader.get_remaining_size() != 0) lengths.push_back({reader.read_u16(), reader.read_uint(8)});
  std::optional<TilePartIndex> index = make_unverified_index(lengths, range_reader, main_header);
  if (index) index->may_omit_tile_parts = true;
  return index;
}

}  // namespace subband::j2k
