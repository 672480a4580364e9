#include "codecs/j2k/codestream/tile_part_index.h"

#include <algorithm>
#include <array>
#include <bitset>
#include <utility>

#include "base/byte_reader.h"
#include "base/text.h"
#include "codecs/j2k/codestream/layout.h"
#include "codecs/j2k/codestream/markers.h"
#include "codecs/j2k/codestream/tile_part_search.h"

namespace subband::j2k {
namespace {

// Returns the offset of the EOC marker at the end of `range`. Only 00 and FF padding bytes may follow it.
std::optional<uint64_t> find_eoc(RangeReader& range_reader, ByteInterval range) {
  constexpr uint64_t kChunkSize = 4096;
  while (range.size() >= 2) {
    const uint64_t begin = range.end - std::min(range.size(), kChunkSize);
    const auto bytes = range_reader.peek(begin, range.end - begin);
    for (; range.end != begin; --range.end) {
      const uint8_t last_byte = bytes[range.end - 1 - begin];
      if (last_byte == 0x00 || last_byte == 0xFF) continue;
      if (range.size() < 2 || !has_marker(range_reader, {range.end - 2, range.end}, marker::kEoc)) return std::nullopt;
      return range.end - 2;
    }
  }
  return std::nullopt;
}

// Splits the PPM data among the tile-parts: each has a length (Nppm) followed by its packet headers (T.800 A.7.4).
void assign_packed_headers(std::span<const uint8_t> packed, std::span<TilePart> parts) {
  uint64_t offset = 0;
  for (TilePart& part : parts) {
    if (packed.size() - offset < 4) return;
    const uint64_t end = offset + 4 + load_big_endian<uint32_t>(&packed[offset]);
    part.packed_headers = {offset + 4, std::min<uint64_t>(end, packed.size())};
    offset = part.packed_headers.end;
  }
}

// The set of subsampling factors of a grid's components. The time of a query does not depend on the component count.
class SubsamplingSet {
 public:
  explicit SubsamplingSet(const ReferenceGrid& grid) {
    for (const Component& component : grid.components)
      x_factors_by_y_factor_[component.subsampling_y].set(component.subsampling_x);
  }

  [[nodiscard]] bool has_samples_in(Box tile) const {
    std::bitset<kFactorCount> x_factors;
    for (uint32_t factor = 1; factor < kFactorCount; ++factor) {
      if (x_factors_by_y_factor_[factor].any() && !subsample(tile.y, factor).empty())
        x_factors |= x_factors_by_y_factor_[factor];
    }
    for (uint32_t factor = 1; factor < kFactorCount; ++factor) {
      if (x_factors[factor] && !subsample(tile.x, factor).empty()) return true;
    }
    return false;
  }

 private:
  static constexpr size_t kFactorCount = 256;
  std::array<std::bitset<kFactorCount>, kFactorCount> x_factors_by_y_factor_;
};

void finalize_index(const MainHeader& main_header, TilePartIndex& index) {
  if (main_header.packed_headers) assign_packed_headers(*main_header.packed_headers, index.tile_parts);
  std::ranges::sort(index.tile_parts, {},
                    [](const TilePart& part) { return std::pair(part.tile_index, part.bytes.begin); });
  if (index.is_partial) return;
  uint32_t tile_index = 0;
  for (const TilePart& part : index.tile_parts) tile_index += part.tile_index == tile_index ? 1 : 0;
  if (tile_index == main_header.grid.get_tile_count()) return;
  const SubsamplingSet factors(main_header.grid);
  for (; tile_index < main_header.grid.get_tile_count() && !index.error; ++tile_index) {
    if (!index.get_tile_parts(tile_index).empty()) continue;
    if (factors.has_samples_in(main_header.grid.get_tile_bounds(tile_index))) {
      index.error.emplace(ErrorCode::truncated,
                          format_text("the tile-parts end at byte {} without tile {} of {}", index.end_offset,
                                      tile_index, main_header.grid.get_tile_count()));
    } else {
      ++index.omitted_tile_count;
    }
  }
}

class TilePartScanner {
 public:
  TilePartScanner(RangeReader& range_reader, const MainHeader& main_header)
      : range_reader_(range_reader), main_header_(main_header), remaining_(main_header.tile_parts) {}

  TilePartIndex scan() {
    while (read_tile_part() || resynchronize()) continue;
    index_.has_eoc = has_marker(range_reader_, remaining_, marker::kEoc);
    return finish_index();
  }

  // The codestream must end with EOC. After any irregularity, the scan covers all tile-parts.
  TilePartIndex scan_until_tiles(Box tiles, const TilePartIndex& previous) {
    const uint32_t column_count = main_header_.grid.x.tile_count;
    std::vector<uint32_t> part_counts(main_header_.grid.get_tile_count());
    std::vector<bool> is_complete(part_counts.size());
    uint64_t missing_tile_count = tiles.area();
    const auto count_tile_part = [&](const TilePart& part) {
      const uint32_t x = part.tile_index % column_count;
      const uint32_t y = part.tile_index / column_count;
      if (++part_counts[part.tile_index] != part.part_count || is_complete[part.tile_index]) return;
      is_complete[part.tile_index] = true;
      if (!intersect(tiles, Box{{x, x + 1}, {y, y + 1}}).empty()) --missing_tile_count;
    };
    if (previous.is_partial) {
      index_.tile_parts = previous.list_in_file_order();
      remaining_.begin = previous.end_offset;
      std::ranges::for_each(index_.tile_parts, count_tile_part);
    }
    while (missing_tile_count != 0 && read_tile_part()) count_tile_part(index_.tile_parts.back());
    if (missing_tile_count != 0 || index_.error || remaining_.size() <= 2) return scan();
    index_.is_partial = index_.may_omit_tile_parts = index_.has_eoc = true;
    return finish_index();
  }

 private:
  TilePartIndex finish_index() {
    index_.end_offset = remaining_.begin;
    finalize_index(main_header_, index_);
    return std::move(index_);
  }

  // Returns false if `remaining_` does not start with a valid SOT marker segment.
  bool read_tile_part() {
    if (!has_marker(range_reader_, remaining_, marker::kSot)) return false;
    const uint64_t begin = remaining_.begin;
    if (remaining_.size() < marker::kSotSize) {
      record_error(ErrorCode::truncated,
                   format_text("the codestream is truncated at byte {}, in the SOT marker segment at byte {}",
                               remaining_.end, begin));
      return false;
    }
    const auto sot = read_sot_segment(range_reader_, begin);
    if (!sot || sot->tile_index >= main_header_.grid.get_tile_count() ||
        (sot->length != 0 && sot->length < marker::kSotSize)) {
      record_error(ErrorCode::invalid_data, format_sot_error(sot, begin));
      return false;
    }
    remaining_.begin = find_tile_part_end(begin, sot->length);
    index_.tile_parts.push_back({{begin, remaining_.begin}, {}, sot->tile_index, sot->part_count});
    return true;
  }

  [[nodiscard]] std::string format_sot_error(const std::optional<SotSegment>& sot, uint64_t offset) const {
    if (!sot) return format_text("the SOT marker segment at byte {} has a wrong Lsot; expected 10", offset);
    return format_text(
        "the SOT marker segment at byte {} has Isot {} and Psot {}; expected Isot below {}, and Psot 0 or at least {}",
        offset, sot->tile_index, sot->length, main_header_.grid.get_tile_count(), marker::kSotSize);
  }

  uint64_t find_tile_part_end(uint64_t begin, uint32_t length) {
    if (length != 0 && length <= remaining_.end - begin) return begin + length;
    if (!eoc_offset_) eoc_offset_ = find_eoc(range_reader_, {begin + marker::kSotSize, remaining_.end});
    // Only the last tile-part may have a Psot of 0, and a truncated codestream has no EOC. Otherwise Psot is corrupt.
    if (length == 0 ? index_.tile_parts.size() + 1 < main_header_.grid.get_tile_count() : eoc_offset_->has_value()) {
      if (const auto next = find_next_tile_part(begin + marker::kSotSize)) {
        record_error(
            ErrorCode::invalid_data,
            format_text("the tile-part at byte {} has a wrong length: Psot is {}, but the next tile-part is at byte {}",
                        begin, length, *next));
        return *next;
      }
    }
    if (length == 0) return std::max(eoc_offset_->value_or(remaining_.end), begin + marker::kSotSize);
    record_error(ErrorCode::truncated,
                 format_text("the codestream is truncated at byte {}: the tile-part at byte {} lacks {} bytes",
                             remaining_.end, begin, begin + length - remaining_.end));
    return remaining_.end;
  }

  // Advances to the next valid SOT marker segment. The search includes the previous tile-part, whose Psot may be the
  // corrupt field. Each search starts after the previous match, so the total time is linear.
  bool resynchronize() {
    if (remaining_.size() < marker::kSotSize || has_marker(range_reader_, remaining_, marker::kEoc)) return false;
    ByteInterval* const previous = index_.tile_parts.empty() ? nullptr : &index_.tile_parts.back().bytes;
    const auto next = find_next_tile_part(previous != nullptr ? previous->begin + marker::kSotSize : remaining_.begin);
    if (!next) return false;
    record_error(ErrorCode::invalid_data,
                 format_text("the codestream has no SOT marker segment at byte {}, and resumes at byte {}",
                             remaining_.begin, *next));
    if (previous != nullptr) previous->end = std::min(previous->end, *next);
    remaining_.begin = *next;
    return true;
  }

  std::optional<uint64_t> find_next_tile_part(uint64_t offset) {
    // PPM marker segments identify tile-parts by their position in the sequence, which is unknown after a gap.
    if (main_header_.packed_headers) return std::nullopt;
    return find_tile_part(range_reader_, {offset, remaining_.end}, main_header_.grid.get_tile_count());
  }

  // Only the first error is retained.
  void record_error(ErrorCode code, const std::string& message) {
    if (!index_.error) index_.error.emplace(code, message);
  }

  RangeReader& range_reader_;
  const MainHeader& main_header_;
  ByteInterval remaining_;
  TilePartIndex index_;
  // The cached result of `find_eoc`.
  std::optional<std::optional<uint64_t>> eoc_offset_;
};

}  // namespace

std::optional<SotSegment> read_sot_segment(RangeReader& range_reader, uint64_t offset) {
  ByteReader reader(range_reader.peek(offset, marker::kSotSize), "SOT marker segment", offset);
  if (reader.read_u16() != marker::kSot || reader.read_u16() != marker::kSotSize - 2) return std::nullopt;
  return SotSegment{reader.read_u16(), reader.read_u32(), reader.read_u8(), reader.read_u8()};
}

std::span<const TilePart> TilePartIndex::get_tile_parts(uint32_t tile_index) const {
  return std::ranges::equal_range(tile_parts, tile_index, {},
                                  [](const TilePart& part) { return uint32_t{part.tile_index}; });
}

std::vector<TilePart> TilePartIndex::list_in_file_order() const {
  std::vector<TilePart> parts = tile_parts;
  std::ranges::sort(parts, {}, [](const TilePart& part) { return part.bytes.begin; });
  return parts;
}

bool TilePartIndex::has_tiles(Box tiles, const ReferenceGrid& grid) const {
  for (uint32_t y = tiles.y.begin; is_partial && y < tiles.y.end; ++y) {
    for (uint32_t x = tiles.x.begin; x < tiles.x.end; ++x) {
      const auto parts = get_tile_parts(y * grid.x.tile_count + x);
      if (parts.empty() || parts.back().part_count != parts.size()) return false;
    }
  }
  return true;
}

bool ends_with_eoc(RangeReader& range_reader, const MainHeader& main_header) {
  return has_marker(range_reader, {main_header.tile_parts.end - 2, main_header.tile_parts.end}, marker::kEoc);
}

TilePartIndex scan_tile_parts(RangeReader& range_reader, const MainHeader& main_header) {
  return TilePartScanner(range_reader, main_header).scan();
}

TilePartIndex scan_until_tiles(RangeReader& range_reader, const MainHeader& main_header, Box tiles,
                               const TilePartIndex& previous) {
  TilePartScanner scanner(range_reader, main_header);
  const bool may_stop_early =
      tiles.area() < main_header.grid.get_tile_count() && ends_with_eoc(range_reader, main_header);
  return may_stop_early ? scanner.scan_until_tiles(tiles, previous) : scanner.scan();
}

std::optional<TilePartIndex> make_unverified_index(std::span<const TilePartLength> lengths, RangeReader& range_reader,
                                                   const MainHeader& main_header) {
  TilePartIndex index;
  ByteInterval remaining = main_header.tile_parts;
  for (const auto [tile_index, length] : lengths) {
    if (tile_index >= main_header.grid.get_tile_count() || length < marker::kSotSize || length > remaining.size())
      return std::nullopt;
    index.tile_parts.push_back({{remaining.begin, remaining.begin + length}, {}, static_cast<uint16_t>(tile_index)});
    remaining.begin += length;
  }
  index.is_unverified = true;
  index.end_offset = remaining.begin;
  index.has_eoc = has_marker(range_reader, remaining, marker::kEoc);
  finalize_index(main_header, index);
  if (!index.has_eoc || index.error) return std::nullopt;
  return index;
}

std::optional<TilePartIndex> read_tlm_index(RangeReader& range_reader, const MainHeader& main_header) {
  if (main_header.length_segments.empty()) return std::nullopt;
  std::vector<TilePartLength> lengths;
  for (const ByteInterval segment : main_header.length_segments) {
    ByteReader reader(range_reader.peek(segment.begin, segment.size()).first(segment.size()), "TLM marker segment",
                      segment.begin);
    const uint8_t stlm = reader.read_u8();
    const size_t index_size = stlm >> 4 & 3;
    const size_t length_size = (stlm & 0x40) != 0 ? 4 : 2;
    while (reader.get_remaining_size() >= index_size + length_size) {
      const uint64_t tile_index = index_size != 0 ? reader.read_uint(index_size) : lengths.size();
      lengths.push_back({tile_index, reader.read_uint(length_size)});
    }
  }
  return make_unverified_index(lengths, range_reader, main_header);
}

}  // namespace subband::j2k
