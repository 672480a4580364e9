#include "codecs/jpeg/entropy_data.h"

#include <utility>

#include "base/arena.h"
#include "base/thread_pool.h"
#include "codecs/jpeg/segments.h"

namespace subband::jpeg {

namespace {

// Copies the bytes before the first 0xFF, and returns their count. It may write up to `size` bytes.
size_t copy_until_ff(const uint8_t* source, size_t size, uint8_t* destination) {
  // For a short restart interval, two calls to the C library take longer than decoding it.
  constexpr size_t kInlineBytes = 24;
  constexpr uint64_t kLowBits = 0x0101010101010101;
  for (size_t offset = 0; offset < kInlineBytes && size >= kInlineBytes; offset += sizeof(uint64_t)) {
    uint64_t word = 0;
    std::memcpy(&word, source + offset, sizeof word);
    std::memcpy(destination + offset, &word, sizeof word);
    // The lowest set bit is in the first zero byte of ~word.
    const uint64_t flags = (~word - kLowBits) & word & (kLowBits << 7);
    if (flags != 0) return offset + (std::countr_zero(flags) / 8);
  }
  const auto* const found = static_cast<const uint8_t*>(std::memchr(source, 0xFF, size));
  if (found != nullptr) size = static_cast<size_t>(found - source);
  std::memcpy(destination, source, size);
  return size;
}

// Part of a stream, which starts neither within a marker nor within a stuffed byte.
struct UnstuffedChunk {
  size_t begin_offset = 0;
  size_t end_offset = 0;
  std::span<uint8_t> bytes;
  // The restart intervals that start in it, with offsets in `bytes`.
  std::vector<EntropyData::Interval> intervals;
  bool has_other_marker = false;
  uint8_t* destination = nullptr;
};

void unstuff_chunk(std::span<const uint8_t> stream, UnstuffedChunk& chunk) {
  stream = stream.first(chunk.end_offset);
  uint8_t* end = chunk.bytes.data();
  size_t offset = unstuff_segment(stream, chunk.begin_offset, end);
  for (; offset != stream.size() && marker::is_restart(stream[offset + 1]);
       offset = unstuff_segment(stream, offset + 2, end))
    chunk.intervals.push_back({static_cast<size_t>(end - chunk.bytes.data()), offset + 2});
  chunk.bytes = {chunk.bytes.data(), end};
  chunk.has_other_marker = offset != stream.size();
}

// Unstuffs the scan's chunks in parallel, up to the first that has any marker but the expected restart markers. Appends
// to `data.intervals`, advances `end`, and returns the offset in `stream` at which that chunk starts.
size_t unstuff_regular_chunks(std::span<const uint8_t> stream, const Scan& scan, size_t thread_count, EntropyData& data,
                              uint8_t*& end) {
  constexpr size_t kChunkBytes = 16 << 10;
  if (thread_count == 1 || stream.size() - scan.data_offset < 4 * kChunkBytes) return scan.data_offset;
  ArenaScope arena;
  std::vector<UnstuffedChunk> chunks;
  for (size_t offset = scan.data_offset; offset != stream.size();) {
    UnstuffedChunk& chunk = chunks.emplace_back();
    chunk.begin_offset = offset;
    offset = std::min(offset + kChunkBytes, stream.size());
    while (offset != stream.size() && stream[offset - 1] == 0xFF) ++offset;
    chunk.end_offset = offset;
    chunk.bytes = arena.allocate<uint8_t>(offset - chunk.begin_offset);
  }
  parallel_for(chunks.size(), thread_count, [&](size_t index) { unstuff_chunk(stream, chunks[index]); });
  const auto is_regular = [&](const UnstuffedChunk& chunk) {
    for (size_t number = data.intervals.size() - 1; const EntropyData::Interval& interval : chunk.intervals) {
      if (stream[interval.stream_offset - 1] != marker::kRst0 + (number++ % 8)) return false;
    }
    return !chunk.has_other_marker && data.intervals.size() + chunk.intervals.size() <= scan.get_interval_count();
  };
  size_t count = 0;
  for (; count != chunks.size() && is_regular(chunks[count]); ++count) {
    UnstuffedChunk& chunk = chunks[count];
    for (const auto [offset, stream_offset] : chunk.intervals)
      data.intervals.push_back({static_cast<size_t>(end - data.bytes) + offset, stream_offset});
    chunk.destination = std::exchange(end, end + chunk.bytes.size());
  }
  parallel_for(count, thread_count,
               [&](size_t index) { std::ranges::copy(chunks[index].bytes, chunks[index].destination); });
  return count == chunks.size() ? stream.size() : chunks[count].begin_offset;
}

}  // namespace

size_t unstuff_segment(std::span<const uint8_t> stream, size_t offset, uint8_t*& destination) {
  while (offset < stream.size()) {
    const uint8_t* const source = &stream[offset];
    const size_t size = copy_until_ff(source, stream.size() - offset, destination);
    destination += size;
    // Like libjpeg, this reads any run of 0xFF before the zero as one byte.
    for (offset += size; offset < stream.size() && stream[offset] == 0xFF;) ++offset;
    if (offset == stream.size()) break;
    if (stream[offset] != 0) return offset - 1;
    *destination++ = 0xFF;
    ++offset;
  }
  return stream.size();
}

size_t get_stuffed_offset(std::span<const uint8_t> stream, size_t offset, size_t unstuffed_size) {
  for (; unstuffed_size != 0 && offset < stream.size(); --unstuffed_size, ++offset) {
    while (offset + 1 < stream.size() && stream[offset] == 0xFF) ++offset;
  }
  return offset;
}

EntropyData unstuff_scan(std::span<const uint8_t> stream, const Scan& scan, uint8_t* buffer, size_t thread_count) {
  EntropyData data;
  data.bytes = buffer;
  const auto report = [&](ScanError error, size_t offset) {
    if (data.error != ScanError::none) return;
    data.error = error;
    data.error_offset = offset;
  };
  const uint64_t interval_count = scan.get_interval_count();
  data.intervals.reserve(std::min<uint64_t>(interval_count, stream.size() / 2) + 1);
  data.intervals.push_back({0, scan.data_offset});
  uint8_t* end = buffer;
  size_t offset = unstuff_regular_chunks(stream, scan, thread_count, data, end);
  offset = unstuff_segment(stream, offset, end);
  while (offset != stream.size()) {
    const uint8_t code = stream[offset + 1];
    const bool needs_interval = data.intervals.size() < interval_count;
    // A reserved marker is corrupt data, after which restart markers may still follow.
    if (!marker::is_restart(code) && (code >= marker::kSof0 || !needs_interval)) break;
    const size_t skipped_count = (code - marker::kRst0 - (data.intervals.size() - 1)) % 8;
    if (needs_interval && (skipped_count != 0 || code < marker::kSof0)) report(ScanError::wrong_restart_marker, offset);
    offset += 2;
    if (needs_interval && marker::is_restart(code) && skipped_count < 6) {
      // One or two markers were lost. If the number is further off, it is the marker that is corrupt.
      const size_t count =
          std::min<uint64_t>(skipped_count <= 2 ? skipped_count + 1 : 1, interval_count - data.intervals.size());
      for (size_t i = 0; i < count; ++i) data.intervals.push_back({static_cast<size_t>(end - buffer), offset});
      offset = unstuff_segment(stream, offset, end);
    } else {
      uint8_t* discarded_end = end;
      const size_t next_offset = unstuff_segment(stream, offset, discarded_end);
      if (std::any_of(end, discarded_end, [](uint8_t byte) { return byte != 0; }))
        report(ScanError::wrong_restart_marker, offset - 2);
      offset = next_offset;
    }
  }
  data.intervals.push_back({static_cast<size_t>(end - buffer), offset});
  std::memset(end, 0, kReadPadding);
  return data;
}

}  // namespace subband::jpeg
