// Bounds-checked random access to a file, for parsing its structure.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <string_view>

#include "base/input.h"

namespace subband {

// Thrown when a structure refers to bytes past the end of its file.
struct Truncation {};

class FileView {
 public:
  static constexpr size_t kBlockBytes = 4096;
  static constexpr size_t kCompareBytes = size_t{1} << 20;

  explicit FileView(const Source& source) : input_(source) {}

  [[nodiscard]] uint64_t size() const { return input_.size; }

  void require_range(uint64_t offset, uint64_t length) const {
    if (offset > size() || length > size() - offset) throw Truncation();
  }

  // The result is valid until the next call.
  std::string_view read(uint64_t offset, size_t length) {
    require_range(offset, length);
    if (length == 0) return {};
    return {reinterpret_cast<const char*>(reader_.peek(offset, length).data()), length};
  }

  std::string_view read_up_to(uint64_t offset, size_t length) {
    return read(offset, std::min<uint64_t>(length, size() - offset));
  }

  uint64_t read_uint(uint64_t offset, size_t length, std::endian order) {
    const std::string_view bytes = read(offset, length);
    uint64_t value = 0;
    for (size_t index = 0; index < length; ++index) {
      value = value << 8 | static_cast<uint8_t>(bytes[order == std::endian::big ? index : length - 1 - index]);
    }
    return value;
  }

  // Whether the bytes from `offset` on start with `other_range` of `other`.
  bool matches_range(uint64_t offset, FileView& other, ByteInterval other_range) {
    if (offset > size() || other_range.size() > size() - offset) return false;
    // Most files differ early, so the first read is small.
    for (uint64_t done = 0; done < other_range.size();) {
      const size_t length = std::min<uint64_t>(done == 0 ? kBlockBytes : kCompareBytes, other_range.size() - done);
      if (read(offset + done, length) != other.read(other_range.begin + done, length)) return false;
      done += length;
    }
    return true;
  }

  bool is_zero_filled(ByteInterval range) {
    for (uint64_t offset = range.begin; offset < range.end; offset += kBlockBytes) {
      const std::string_view bytes = read(offset, std::min<uint64_t>(kBlockBytes, range.end - offset));
      if (bytes.find_first_not_of('\0') != std::string_view::npos) return false;
    }
    return true;
  }

 private:
  Input input_;
  RangeReader reader_{input_};
};

}  // namespace subband
