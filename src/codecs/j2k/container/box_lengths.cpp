#include "codecs/j2k/container/box_lengths.h"

#include <algorithm>
#include <array>
#include <span>

#include "base/byte_reader.h"
#include "codecs/j2k/codestream/header.h"
#include "codecs/j2k/codestream/markers.h"
#include "codecs/j2k/codestream/tile_part_index.h"

namespace subband::j2k {
namespace {

constexpr uint64_t kHeaderSize = 8;
// The SOC and SIZ markers.
constexpr uint32_t kCodestreamStartWord = 0xFF4FFF51;
constexpr std::array kTopLevelTypes{make_fourcc("jp2c"), make_fourcc("jpch"), make_fourcc("jplh"),
                                    make_fourcc("ftbl"), make_fourcc("xml "), make_fourcc("uuid"),
                                    make_fourcc("uinf"), make_fourcc("asoc"), make_fourcc("jp2i")};
// These types confirm the length of the preceding box, but are not search targets.
constexpr std::array kOtherKnownTypes{make_fourcc("ftyp"), make_fourcc("rreq"), make_fourcc("jp2h"),
                                      make_fourcc("free")};
constexpr std::array kHeaderTypes{make_fourcc("ihdr"), make_fourcc("bpcc"), make_fourcc("colr"), make_fourcc("pclr"),
                                  make_fourcc("cmap"), make_fourcc("cdef"), make_fourcc("cgrp"), make_fourcc("res ")};
constexpr std::array kResolutionTypes{make_fourcc("resc"), make_fourcc("resd")};

uint32_t read_u32(RangeReader& range_reader, uint64_t offset) {
  return load_big_endian<uint32_t>(range_reader.peek(offset, 4).data());
}

uint32_t read_type(RangeReader& range_reader, ByteInterval remaining) {
  return load_big_endian<uint32_t>(&range_reader.peek(remaining.begin, kHeaderSize)[4]);
}

bool is_printable(uint32_t type) {
  return std::ranges::all_of(std::array{type >> 24, type >> 16, type >> 8, type},
                             [](uint32_t byte) { return (byte & 0xFF) >= 0x20 && (byte & 0xFF) < 0x7F; });
}

std::optional<BoxHeader> peek_complete_box(RangeReader& range_reader, ByteInterval remaining) {
  const auto box = read_box_header(range_reader, remaining);
  return box && box->missing_bytes == 0 ? box : std::nullopt;
}

// Returns the box at the start of `range`, with its length replaced by the size of `range`.
BoxHeader make_box(RangeReader& range_reader, ByteInterval range) {
  const uint64_t header_size = range.size() >= 16 && read_u32(range_reader, range.begin) == 1 ? 16 : kHeaderSize;
  return {read_type(range_reader, range), range.begin, {range.begin + header_size, range.end}, 0};
}

// Returns the offset of the first box of one of `types` in the first `max_distance` bytes of `remaining`. The search
// stops at a signature box or a codestream, since the following data belongs to another image, such as a thumbnail in a
// UUID box.
std::optional<uint64_t> find_box(RangeReader& range_reader, ByteInterval remaining, std::span<const uint32_t> types,
                                 uint64_t max_distance) {
  constexpr uint64_t kChunkSize = 1 << 16;
  constexpr uint64_t kLookahead = kHeaderSize + 4;
  const uint64_t end = remaining.begin + std::min(remaining.size(), max_distance);
  while (remaining.begin < end && remaining.size() >= kLookahead) {
    const uint64_t size = std::min({remaining.size(), kChunkSize, end - remaining.begin + kLookahead});
    const uint8_t* bytes = range_reader.peek(remaining.begin, size).data();
    for (uint64_t bytes_left = size; bytes_left >= kLookahead && remaining.begin < end;
         --bytes_left, ++bytes, ++remaining.begin) {
      const auto length = load_big_endian<uint32_t>(bytes);
      const auto type = load_big_endian<uint32_t>(bytes + 4);
      if (length == kCodestreamStartWord || (length == 12 && type == make_fourcc("jP  "))) return std::nullopt;
      if (std::ranges::find(types, type) == types.end()) continue;
      // A codestream box is accepted by its contents, because its own length may also be wrong.
      if (length <= remaining.size() || load_big_endian<uint32_t>(bytes + kHeaderSize) == kCodestreamStartWord)
        return remaining.begin;
    }
  }
  return std::nullopt;
}

// Shortens a JP2 header box that was extended to the codestream box, so that it ends after its last child of a type in
// kHeaderTypes.
BoxHeader trim_header_box(RangeReader& range_reader, BoxHeader header) {
  ByteInterval remaining = header.contents;
  uint64_t end = remaining.end;
  for (auto child = read_box_header(range_reader, remaining); child && child->missing_bytes == 0;
       child = read_box_header(range_reader, remaining)) {
    if (std::ranges::count(kHeaderTypes, child->type) != 0) end = remaining.begin;
    if (remaining.size() == 0) header.contents.end = end;
  }
  return header;
}

// Returns the offset after EOC, if the tile-part lengths lead to it and account for every tile.
std::optional<uint64_t> find_codestream_end(RangeReader& range_reader, ByteInterval codestream,
                                            const Limits& limits) try {
  const TilePartIndex tile_part_index =
      scan_tile_parts(range_reader, read_main_header(range_reader, codestream, limits));
  return tile_part_index.has_eoc && !tile_part_index.error ? std::optional(tile_part_index.end_offset + 2)
                                                           : std::nullopt;
} catch (const Error& error) {
  if (error.code() != ErrorCode::invalid_data && error.code() != ErrorCode::truncated) throw;
  return std::nullopt;
}

std::optional<BoxHeader> correct_codestream_box(RangeReader& range_reader, ByteInterval remaining,
                                                const Limits& limits) {
  const auto box = peek_complete_box(range_reader, remaining);
  if (box && (box->contents.end == remaining.end ||
              has_marker(range_reader, {box->contents.end - 2, remaining.end}, marker::kEoc)))
    return std::nullopt;
  const auto end = find_codestream_end(range_reader, make_box(range_reader, remaining).contents, limits);
  if (!end) return std::nullopt;
  if (box && *end < box->contents.end) {
    // Padding after EOC is legal, but a length that includes the start of the next box is wrong.
    const auto next = peek_complete_box(range_reader, {*end, remaining.end});
    if (!next || !is_printable(next->type)) return std::nullopt;
  }
  return make_box(range_reader, {remaining.begin, *end});
}

// Returns whether `remaining` starts with a box of unknown type. Misaligned bytes can form a length that fits, but
// rarely also a printable type.
bool is_plausible_box(RangeReader& range_reader, ByteInterval remaining) {
  const auto box = peek_complete_box(range_reader, remaining);
  if (!box || read_u32(range_reader, remaining.begin) == 0) return false;
  if (is_printable(box->type)) return true;
  const auto next = peek_complete_box(range_reader, {box->contents.end, remaining.end});
  return next && is_printable(next->type);
}

// Returns the size that the contents of an `ihdr` or `colr` box imply (T.800 I.5.3.1 and I.5.3.3, T.814 D.4).
std::optional<uint64_t> get_implied_size(RangeReader& range_reader, ByteInterval remaining, uint32_t type) {
  constexpr uint64_t kImageHeaderSize = kHeaderSize + 14;
  // The METH, PREC and APPROX fields precede the color space.
  constexpr uint64_t kColorOffset = kHeaderSize + 3;
  if (type == make_fourcc("ihdr")) return kImageHeaderSize;
  if (remaining.size() < kColorOffset + 4) return std::nullopt;
  switch (range_reader.peek(remaining.begin + kHeaderSize, 1).front()) {
    case 1: return kColorOffset + 4;
    case 2:
    case 3:
      return kColorOffset +
             read_u32(range_reader, remaining.begin + kColorOffset);  // An ICC profile starts with its size.
    case 5: return kColorOffset + 7;
    default: return std::nullopt;
  }
}

// The implied size overrides the length field only if it leads to a known box or to the end of the parent.
std::optional<BoxHeader> correct_to_implied_size(RangeReader& range_reader, ByteInterval remaining, uint32_t type) {
  const auto size = get_implied_size(range_reader, remaining, type);
  if (!size || *size > remaining.size()) return std::nullopt;
  const ByteInterval following{remaining.begin + *size, remaining.end};
  const auto box = peek_complete_box(range_reader, remaining);
  if (box && (box->contents.end == following.begin || box->contents.begin != remaining.begin + kHeaderSize))
    return std::nullopt;
  if (following.size() != 0) {
    if (following.size() < kHeaderSize) return std::nullopt;
    const uint32_t next_type = read_type(range_reader, following);
    if (std::ranges::count(kHeaderTypes, next_type) + std::ranges::count(kTopLevelTypes, next_type) == 0)
      return std::nullopt;
  }
  return BoxHeader{type, remaining.begin, {remaining.begin + kHeaderSize, following.begin}, 0};
}

}  // namespace

std::optional<BoxHeader> read_box_header(RangeReader& range_reader, ByteInterval& remaining) {
  if (remaining.size() < 8) return std::nullopt;
  const uint8_t* bytes = range_reader.peek(remaining.begin, std::min<uint64_t>(remaining.size(), 16)).data();
  uint64_t length = load_big_endian<uint32_t>(bytes);
  const uint64_t header_size = length == 1 ? 16 : 8;
  if (remaining.size() < header_size) return std::nullopt;
  if (length == 1) length = load_big_endian<uint64_t>(bytes + 8);
  if (length == 0) length = remaining.size();
  if (length < header_size) return std::nullopt;
  const uint64_t available = std::min(length, remaining.size());
  const BoxHeader box{load_big_endian<uint32_t>(bytes + 4),
                      remaining.begin,
                      {remaining.begin + header_size, remaining.begin + available},
                      length - available};
  remaining.begin += available;
  return box;
}

std::optional<BoxHeader> correct_top_level_box(RangeReader& range_reader, ByteInterval remaining, bool has_header,
                                               const Limits& limits) {
  const uint32_t type = read_type(range_reader, remaining);
  if (type == make_fourcc("jp2c")) return correct_codestream_box(range_reader, remaining, limits);
  if (!is_printable(type)) return std::nullopt;
  // A length is correct if it leads to another box. It cannot lead to the end of the file, because a codestream must
  // follow.
  const bool is_header = type == make_fourcc("jp2h");
  if (const auto box = peek_complete_box(range_reader, remaining);
      box && remaining.end - box->contents.end >= kHeaderSize) {
    const ByteInterval following{box->contents.end, remaining.end};
    const uint32_t next_type = read_type(range_reader, following);
    const bool is_known =
        std::ranges::count(kOtherKnownTypes, next_type) != 0 || std::ranges::count(kTopLevelTypes, next_type) != 0;
    const bool is_misplaced = (is_header || !has_header) && std::ranges::count(kHeaderTypes, next_type) != 0;
    // A wrong `ftyp` length can still lead to another box if it spans the JP2 header box.
    const bool covers_header =
        type == make_fourcc("ftyp") &&
        find_box(range_reader, {box->contents.begin, remaining.end}, std::array{make_fourcc("jp2h")},
                 std::min(box->contents.size(), limits.metadata_bytes));
    if (!covers_header && (is_known || (!is_misplaced && is_plausible_box(range_reader, following))))
      return std::nullopt;
  }
  // The JP2 header box may contain metadata boxes, so a correction must not skip its start.
  const std::array required_type{is_header ? make_fourcc("jp2c") : make_fourcc("jp2h")};
  const auto types = has_header && !is_header ? std::span<const uint32_t>(kTopLevelTypes) : required_type;
  const auto end = find_box(range_reader, {remaining.begin + kHeaderSize, remaining.end}, types, limits.metadata_bytes);
  if (!end) return std::nullopt;
  const BoxHeader box = make_box(range_reader, {remaining.begin, *end});
  return is_header ? trim_header_box(range_reader, box) : box;
}

std::optional<BoxHeader> correct_header_box(RangeReader& range_reader, ByteInterval remaining, uint32_t parent_type) {
  // A resolution box contains one or two boxes of this size (T.800 I.5.3.7).
  constexpr uint64_t kDensityBoxSize = 18;
  const auto is_resolution_size = [](uint64_t size) { return size == kDensityBoxSize || size == 2 * kDensityBoxSize; };
  const uint32_t type = read_type(range_reader, remaining);
  const auto box = peek_complete_box(range_reader, remaining);
  const ByteInterval contents{remaining.begin + kHeaderSize, remaining.end};
  if (parent_type == make_fourcc("res ")) {
    const bool is_density = std::ranges::count(kResolutionTypes, type) != 0 && remaining.size() >= kDensityBoxSize;
    const uint64_t end = is_density ? remaining.begin + kDensityBoxSize : remaining.end;
    if (box && (!is_density || box->contents.end == end)) return std::nullopt;
    return BoxHeader{type, remaining.begin, {contents.begin, end}, 0};
  }
  if (type == make_fourcc("ihdr") || type == make_fourcc("colr"))
    return correct_to_implied_size(range_reader, remaining, type);
  if (type == make_fourcc("res ")) {
    if (box && is_resolution_size(box->contents.size())) return std::nullopt;
    uint64_t end = contents.begin;
    while (end - contents.begin < 2 * kDensityBoxSize && remaining.end - end >= kDensityBoxSize &&
           std::ranges::count(kResolutionTypes, read_type(range_reader, {end, remaining.end})) != 0) {
      end += kDensityBoxSize;
    }
    // A box that fits its parent and is larger than its `resc` and `resd` children may have private children.
    if (end != contents.begin &&
        (!box || box->contents.end < end ||
         (end != remaining.end && remaining.end - end >= kHeaderSize &&
          std::ranges::count(kHeaderTypes, read_type(range_reader, {end, remaining.end})) != 0))) {
      return BoxHeader{type, remaining.begin, {contents.begin, end}, 0};
    }
  } else if (!is_printable(type) || std::ranges::count(kHeaderTypes, type) != 0) {
    return std::nullopt;
  }
  if (box) return std::nullopt;
  return make_box(range_reader, {remaining.begin,
                                 find_box(range_reader, contents, kHeaderTypes, UINT64_MAX).value_or(remaining.end)});
}

}  // namespace subband::j2k
