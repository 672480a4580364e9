#include "base/input.h"

#include <algorithm>
#include <utility>

#include "base/blocking_loop.h"
#include "base/fail.h"
#include "base/file_reader.h"
#include "base/host_memory.h"
#include "base/merged_reads.h"
#include "base/slide_files.h"

namespace subband {
namespace {

// `peek` doubles its read-ahead whenever it starts within `max_gap` bytes after the previous read.
struct ReadAheadPolicy {
  uint64_t max_gap;
  size_t min_bytes;
  size_t max_bytes;
};
constexpr ReadAheadPolicy kLocalReadAhead{4096, 512, 256 << 10};
constexpr ReadAheadPolicy kRemoteReadAhead{32 << 10, 1024, 4 << 20};

// The page faults of small pages would take longer than the read that fills them.
std::unique_ptr<uint8_t[]> allocate_read_buffer(size_t bytes) {
  auto buffer = std::make_unique_for_overwrite<uint8_t[]>(bytes);
  void* aligned = buffer.get();
  if (bytes >= 2 * kHugePage && std::align(kHugePage, kHugePage, aligned, bytes) != nullptr)
    platform::advise_huge_pages(aligned, bytes / kHugePage * kHugePage);
  return buffer;
}

}  // namespace

Input::Input(const Source& source) {
  if (const auto* memory = std::get_if<Bytes>(&source)) {
    bytes = *memory;
    size = bytes.data.size();
    return;
  }
  if (const auto* path = std::get_if<std::filesystem::path>(&source)) {
    SlideFileDetector::reject_index_file(*path);
    reader = std::make_shared<FileReader>(*path);
  } else {
    reader = std::get<std::shared_ptr<Reader>>(source);
    if (!reader) fail(ErrorCode::invalid_argument, "source is a null Reader pointer");
    is_remote = reader->is_remote();
    if (is_remote) expand_blocking_loop();
  }
  size = reader->size();
}

RangeReader::Chunk* RangeReader::find_chunk(ByteInterval range) {
  const auto after = loaded_.upper_bound(range.begin);
  if (after == loaded_.begin()) return nullptr;
  Chunk& chunk = std::prev(after)->second;
  return chunk.contains(range) ? &chunk : nullptr;
}

std::span<const uint8_t> RangeReader::peek_through_reader(uint64_t offset, size_t length) {
  const ByteInterval requested{offset, offset + length};
  if (const Chunk* chunk = find_chunk(requested)) return chunk->get_bytes_from(offset);
  if (!peeked_.contains(requested)) {
    const ReadAheadPolicy& policy = is_remote() ? kRemoteReadAhead : kLocalReadAhead;
    const bool is_sequential = offset >= peeked_.range.begin && offset <= peeked_.range.end + policy.max_gap;
    read_ahead_ = std::clamp(is_sequential ? 2 * read_ahead_ : 0, policy.min_bytes, policy.max_bytes);
    const ByteInterval range{offset, std::min<uint64_t>(offset + std::max(length, read_ahead_), input_.size)};
    Chunk chunk{range, std::make_unique_for_overwrite<uint8_t[]>(range.size())};
    if (is_remote()) expand_blocking_loop();
    if (range.size() != 0) input_.reader->read(offset, {chunk.bytes.get(), range.size()});
    peeked_ = std::move(chunk);
  }
  return peeked_.get_bytes_from(offset);
}

// Copies the start and the end of `chunk` from loaded chunks, and returns the range between them that must be read.
ByteInterval RangeReader::copy_cached_ends(Chunk& chunk) {
  ByteInterval missing = chunk.range;
  const auto copy_range = [&](const Chunk& cached, ByteInterval range) {
    std::copy_n(cached.get_bytes_from(range.begin).data(), range.size(), &chunk.bytes[range.begin - chunk.range.begin]);
  };
  while (const Chunk* cached = missing.size() != 0 ? find_chunk({missing.begin, missing.begin + 1}) : nullptr) {
    const uint64_t end = std::min(cached->range.end, missing.end);
    copy_range(*cached, {std::exchange(missing.begin, end), end});
  }
  while (const Chunk* cached = missing.size() != 0 ? find_chunk({missing.end - 1, missing.end}) : nullptr) {
    const uint64_t begin = std::max(cached->range.begin, missing.begin);
    copy_range(*cached, {begin, std::exchange(missing.end, begin)});
  }
  return missing;
}

void RangeReader::load(std::vector<ByteInterval> ranges) {
  if (is_in_memory()) return;
  std::erase_if(ranges, [&](ByteInterval range) { return find_chunk(range) != nullptr; });
  std::vector<Chunk> chunks;
  std::vector<RangeRead> reads;
  for (const ByteInterval range : merge_ranges(std::move(ranges), is_remote())) {
    Chunk& chunk = chunks.emplace_back(range, allocate_read_buffer(range.size()));
    const ByteInterval missing = copy_cached_ends(chunk);
    if (missing.size() != 0)
      reads.push_back({missing.begin, {&chunk.bytes[missing.begin - range.begin], missing.size()}});
  }
  if (!reads.empty()) {
    if (is_remote()) expand_blocking_loop();
    input_.reader->read_ranges(reads);
  }
  for (const RangeRead& read : reads) {
    if (read.error) std::rethrow_exception(read.error);
  }
  for (Chunk& chunk : chunks) {
    auto next = loaded_.lower_bound(chunk.range.begin);
    while (next != loaded_.end() && chunk.contains(next->second.range)) next = loaded_.erase(next);
    const uint64_t begin = chunk.range.begin;
    loaded_.emplace_hint(next, begin, std::move(chunk));
  }
}

const uint8_t* RangeReader::retain_loaded(ByteInterval range) {
  Chunk& chunk = *find_chunk(range);
  chunk.is_retained = true;
  return chunk.get_bytes_from(range.begin).data();
}

void RangeReader::release_buffers(std::vector<std::shared_ptr<const void>>& owners) {
  if (input_.bytes.owner) owners.push_back(input_.bytes.owner);
  for (auto& [begin, chunk] : loaded_) {
    if (chunk.is_retained) owners.emplace_back(std::shared_ptr<uint8_t[]>(std::move(chunk.bytes)));
  }
  loaded_.clear();
}

}  // namespace subband
