// Uniform access to the bytes of a Source: memory, a file or a Reader.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <vector>

#include "subband/source.h"

namespace subband {

// The half-open interval [begin, end) of byte offsets in a source.
struct ByteInterval {
  uint64_t begin = 0;
  uint64_t end = 0;

  [[nodiscard]] uint64_t size() const { return end - begin; }
};

// An open source. Threads may share it if each uses its own RangeReader.
struct Input {
  explicit Input(const Source& source);

  // Null for an in-memory source, which is in `bytes`.
  std::shared_ptr<const Reader> reader;
  Bytes bytes;
  uint64_t size = 0;
  // The result of Reader::is_remote.
  bool is_remote = false;
};

// The read cache of one request, which coalesces nearby ranges. It never copies an in-memory source.
class RangeReader {
 public:
  explicit RangeReader(const Input& input) : input_(input) {}

  [[nodiscard]] bool is_in_memory() const { return !input_.reader; }
  [[nodiscard]] bool is_remote() const { return input_.is_remote; }
  [[nodiscard]] bool is_loaded(ByteInterval range) { return is_in_memory() || find_chunk(range) != nullptr; }

  // Returns at least `length` bytes from `offset`, which must exist. They are valid until the next call.
  std::span<const uint8_t> peek(uint64_t offset, size_t length) {
    return is_in_memory() ? input_.bytes.data.subspan(offset) : peek_through_reader(offset, length);
  }

  // Reads the `ranges` that are not cached yet with one vectored read, for later calls of `peek` and `retain`.
  void load(std::vector<ByteInterval> ranges);

  // Returns the bytes of a loaded `range`, which stay valid as long as the owners from `release_buffers`. `load` must
  // not be called afterwards, since it may free chunks.
  const uint8_t* retain(ByteInterval range) {
    return is_in_memory() ? input_.bytes.data.data() + range.begin : retain_loaded(range);
  }
  // Appends the owners of all retained bytes to `owners`, and empties the cache.
  void release_buffers(std::vector<std::shared_ptr<const void>>& owners);

 private:
  struct Chunk {
    ByteInterval range;
    std::unique_ptr<uint8_t[]> bytes;
    bool is_retained = false;

    [[nodiscard]] bool contains(ByteInterval other) const {
      return range.begin <= other.begin && other.end <= range.end;
    }
    [[nodiscard]] std::span<const uint8_t> get_bytes_from(uint64_t offset) const {
      return {bytes.get() + (offset - range.begin), range.end - offset};
    }
  };

  std::span<const uint8_t> peek_through_reader(uint64_t offset, size_t length);
  const uint8_t* retain_loaded(ByteInterval range);
  ByteInterval copy_cached_ends(Chunk& chunk);
  Chunk* find_chunk(ByteInterval range);

  const Input& input_;
  // Chunks by their start offset. They may overlap, but none contains another.
  std::map<uint64_t, Chunk> loaded_;
  Chunk peeked_;
  size_t read_ahead_ = 0;
};

}  // namespace subband
