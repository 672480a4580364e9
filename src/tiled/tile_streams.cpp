#include "tiled/tile_streams.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/blocking_loop.h"
#include "base/fail.h"
#include "base/interrupt.h"
#include "tiled/tile_index.h"

namespace subband {
namespace {

uint64_t load_stored_integer(const uint8_t* bytes, int size, std::endian byte_order) {
  uint64_t value = 0;
  for (int i = 0; i < size; ++i) value = (value << 8) | bytes[byte_order == std::endian::big ? i : size - 1 - i];
  return value;
}

// Presents ranges of one input, and spans of memory, as a contiguous stream.
class JoinedReader final : public Reader {
 public:
  JoinedReader(Input input, Prefetcher* prefetcher) : input_(std::move(input)), prefetcher_(prefetcher) {}

  void append(std::span<const uint8_t> bytes) {
    if (!bytes.empty()) segments_.push_back({bytes.data(), 0, size() + bytes.size()});
  }

  // `range` must lie within the input.
  void append(ByteRange range) {
    if (!input_.reader) return append(input_.bytes.data.subspan(range.offset, range.size));
    if (range.size != 0) segments_.push_back({nullptr, range.offset, size() + range.size});
  }

  [[nodiscard]] uint64_t size() const override { return segments_.empty() ? 0 : segments_.back().end; }
  [[nodiscard]] bool is_remote() const override { return input_.is_remote; }

  void read(uint64_t offset, std::span<uint8_t> destination) const override {
    if (input_.is_remote) expand_blocking_loop();
    read_fragments(offset, destination, [&](uint64_t input_offset, std::span<uint8_t> fragment) {
      prefetcher_ != nullptr ? prefetcher_->read(input_, input_offset, fragment)
                             : input_.reader->read(input_offset, fragment);
    });
  }

  void read_ranges(std::span<RangeRead> ranges) const override {
    std::vector<RangeRead> fragments;
    std::vector<RangeRead*> owners;
    for (RangeRead& range : ranges) {
      read_fragments(range.offset, range.destination, [&](uint64_t input_offset, std::span<uint8_t> fragment) {
        fragments.push_back({input_offset, fragment});
        owners.push_back(&range);
      });
    }
    if (!fragments.empty()) input_.reader->read_ranges(fragments);
    for (size_t i = 0; i < fragments.size(); ++i) {
      if (fragments[i].error) owners[i]->error = fragments[i].error;
    }
  }

  // Returns the stream as `open_tile_stream` does. `buffer` may overlap the segments if no byte moves toward its end.
  Source into_source(std::span<uint8_t> buffer) && {
    if (segments_.size() == 1 && segments_.front().bytes != nullptr)
      return Bytes{{segments_.front().bytes, size()}, nullptr};
    if (buffer.size() < size()) return std::make_shared<JoinedReader>(std::move(*this));
    read(0, buffer.first(size()));
    return Bytes{buffer.first(size()), nullptr};
  }

 private:
  struct Segment {
    // If it is null, the segment starts at `input_offset`.
    const uint8_t* bytes;
    uint64_t input_offset;
    // The segment's end in the stream.
    uint64_t end;
  };

  // Copies the fragments that are in memory, and passes the others to `read_input`.
  void read_fragments(uint64_t offset, std::span<uint8_t> destination, const auto& read_input) const {
    for (auto segment = std::ranges::upper_bound(segments_, offset, {}, &Segment::end); !destination.empty();
         ++segment) {
      const uint64_t skipped = offset - (segment == segments_.begin() ? 0 : segment[-1].end);
      const std::span fragment = destination.first(std::min<uint64_t>(destination.size(), segment->end - offset));
      if (segment->bytes != nullptr) {
        std::memmove(fragment.data(), segment->bytes + skipped, fragment.size());
      } else {
        read_input(segment->input_offset + skipped, fragment);
      }
      offset += fragment.size();
      destination = destination.subspan(fragment.size());
    }
  }

  Input input_;
  Prefetcher* prefetcher_;
  std::vector<Segment> segments_;
};

// With `allows_truncation`, the stream ends where the file does. Returns whether it reaches the end of the file.
bool append_tile_ranges(JoinedReader& stream, std::span<const ByteRange> ranges, uint64_t file_size,
                        bool allows_truncation) {
  for (const ByteRange& range : ranges) {
    if (range.offset <= file_size && range.size <= file_size - range.offset) {
      stream.append(range);
    } else if (allows_truncation && range.offset < file_size) {
      stream.append(ByteRange{range.offset, file_size - range.offset});
      return true;
    } else {
      fail(ErrorCode::truncated, "the file is truncated at byte {}, but the tile has {} bytes at byte {}", file_size,
           range.size, range.offset);
    }
  }
  return !ranges.empty() && ranges.back().offset + ranges.back().size == file_size;
}

// Appends the values of the items in `items` (PS3.5 A.4).
void append_item_values(JoinedReader& stream, const Input& items, bool ends_with_file) {
  constexpr uint64_t kItemTag = 0xE000FFFE;
  constexpr uint64_t kSequenceDelimitationTag = 0xE0DDFFFE;
  const ErrorCode overrun_code = ends_with_file ? ErrorCode::truncated : ErrorCode::invalid_data;
  RangeReader reader(items);
  for (uint64_t offset = 0; offset != items.size;) {
    Interrupt::check();
    if (items.size - offset < 8) {
      // The file may end within the delimiter after a complete frame.
      if (ends_with_file && stream.size() != 0) return;
      fail(overrun_code, "its DICOM item header at offset {} is incomplete", offset);
    }
    const uint8_t* const header = reader.peek(offset, 8).data();
    const uint64_t tag = load_stored_integer(header, 4, std::endian::little);
    const uint64_t size = load_stored_integer(header + 4, 4, std::endian::little);
    if (tag == kSequenceDelimitationTag) return;
    if (tag != kItemTag) {
      fail(ErrorCode::invalid_data, "it has the tag ({:04X},{:04X}) at offset {}, where a DICOM item must start",
           tag & 0xFFFF, tag >> 16, offset);
    }
    if (size > items.size - offset - 8) {
      fail(overrun_code, "its DICOM item at offset {} has {} bytes, but only {} remain", offset, size,
           items.size - offset - 8);
    }
    stream.append(ByteRange{offset + 8, size});
    offset += 8 + size;
  }
}

}  // namespace

uint64_t get_stream_buffer_size(const Source& source, std::span<const ByteRange> ranges, const TileCoding& coding) {
  // This bound keeps the sum from overflowing.
  constexpr uint64_t kMaxRangeBytes = uint64_t{1} << 62;
  uint64_t size = coding.prefix.data.size() + coding.suffix.data.size();
  if (size == 0 && ranges.size() == 1 && !coding.has_item_headers && std::holds_alternative<Bytes>(source)) return 0;
  for (const ByteRange& range : ranges) size = std::min(size + std::min(range.size, kMaxRangeBytes), kMaxRangeBytes);
  return size;
}

Source open_tile_stream(const Input& input, std::span<const ByteRange> ranges, const TileCoding& coding,
                        std::span<uint8_t> buffer, Prefetcher* prefetcher) {
  // The usual tile of a local file is one read, which needs no allocation.
  const bool is_plain = !coding.has_item_headers && coding.prefix.data.empty() && coding.suffix.data.empty();
  if (is_plain && ranges.size() == 1 && prefetcher != nullptr && input.reader && !input.is_remote) {
    if (const auto [offset, size] = ranges.front();
        size <= std::min<uint64_t>(buffer.size(), input.size) && offset <= input.size - size) {
      prefetcher->read(input, offset, buffer.first(size));
      return Bytes{buffer.first(size), nullptr};
    }
  }
  JoinedReader stream(input, prefetcher);
  if (coding.has_item_headers) {
    const bool ends_with_file = append_tile_ranges(stream, ranges, input.size, true);
    // The items leave room for the prefix, so that their values can be joined in place.
    const Input items(
        std::move(stream).into_source(buffer.subspan(std::min(buffer.size(), coding.prefix.data.size()))));
    stream = JoinedReader(items, nullptr);
    stream.append(coding.prefix.data);
    append_item_values(stream, items, ends_with_file);
  } else {
    stream.append(coding.prefix.data);
    // The rows of uncompressed data that precede the end of the file are intact.
    append_tile_ranges(stream, ranges, input.size, coding.raw && !coding.decompressor);
  }
  stream.append(coding.suffix.data);
  return std::move(stream).into_source(buffer);
}

ColorDecision resolve_tile_color(const TileCoding& coding, const Source& stream) {
  // A raw JPEG 2000 codestream starts with its main header. JPEG and JP2 may start with large metadata.
  constexpr uint64_t kMainHeaderBytes = uint64_t{16} << 10;
  constexpr uint64_t kMetadataBytes = uint64_t{1} << 20;
  if (!coding.container_color) return {coding.color, {}};
  if (const auto* bytes = std::get_if<Bytes>(&stream)) return resolve_color(bytes->data, *coding.container_color);
  const Reader& reader = *std::get<std::shared_ptr<Reader>>(stream);
  std::vector<uint8_t> prefix(std::min(reader.size(), kMainHeaderBytes));
  reader.read(0, prefix);
  if (reader.size() > prefix.size() && !(prefix[0] == 0xFF && prefix[1] == 0x4F)) {
    prefix.resize(std::min(reader.size(), kMetadataBytes));
    reader.read(kMainHeaderBytes, std::span(prefix).subspan(kMainHeaderBytes));
  }
  return resolve_color(prefix, *coding.container_color);
}

std::vector<ByteRange> read_stored_ranges(const TileLevel& level, std::span<const uint32_t> tile_ids,
                                          const Input& input) {
  const StoredRanges& stored = level.stored_ranges[tile_ids.front() / get_grid_size(level)];
  // The entries of the offsets, followed by those of the sizes.
  std::vector<ByteInterval> entries;
  entries.reserve(2 * tile_ids.size());
  for (const auto& [position, size] :
       {std::pair(stored.offsets_position, stored.offset_bytes), std::pair(stored.sizes_position, stored.size_bytes)}) {
    for (const uint32_t tile_id : tile_ids) {
      const uint64_t begin = position + (uint64_t{get_tile(level, tile_id).first_range} * size);
      entries.push_back({begin, begin + size});
    }
    if (entries.back().end > input.size)
      fail(ErrorCode::truncated, "the file is truncated at byte {}, within its list of tiles", input.size);
  }
  RangeReader reader(input);
  reader.load(entries);
  const auto load_entry = [&](ByteInterval entry) {
    return load_stored_integer(reader.peek(entry.begin, entry.size()).data(), static_cast<int>(entry.size()),
                               stored.byte_order);
  };
  std::vector<ByteRange> ranges(tile_ids.size());
  for (size_t i = 0; i < ranges.size(); ++i) {
    if (const uint64_t offset = load_entry(entries[i]); offset != 0)
      ranges[i] = {offset, load_entry(entries[ranges.size() + i])};
  }
  return ranges;
}

}  // namespace subband
