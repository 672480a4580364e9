// Sequential access to a source with few reads, for parsing a DICOM file.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>

#include "base/input.h"

namespace subband::dicom {

// Unlike `RangeReader::peek`, a hit is inlined, and the read-ahead suits the latency of the source.
class SlidingWindow {
 public:
  explicit SlidingWindow(const Source& source);

  [[nodiscard]] uint64_t get_file_size() const { return input_.size; }
  [[nodiscard]] bool is_remote() const { return input_.is_remote; }

  // Returns `length` bytes at `offset`, which are valid until the next call. Throws `truncated` if they do not exist.
  std::string_view read(uint64_t offset, uint64_t length) {
    const uint64_t position = offset - begin_;
    if (position > bytes_.size() || length > bytes_.size() - position) [[unlikely]]
      return refill(offset, length);
    return {bytes_.data() + position, length};
  }

  // As `read`, but the result is shorter at the end of the file.
  std::string_view read_up_to(uint64_t offset, uint64_t length) {
    return offset < input_.size ? read(offset, std::min(length, input_.size - offset)) : std::string_view();
  }

  // Throws `truncated` unless the range is within the file.
  void require_range(uint64_t offset, uint64_t length) const {
    if (offset > input_.size || length > input_.size - offset) fail_truncated(offset, length);
  }

  // Keeps all bytes from `offset` on in the window, so that reading them again is free. Later reads must not precede
  // it.
  void set_retained_offset(std::optional<uint64_t> offset) { retained_offset_ = offset; }

 private:
  std::string_view refill(uint64_t offset, uint64_t length);
  [[noreturn]] void fail_truncated(uint64_t offset, uint64_t length) const;

  Input input_;
  std::unique_ptr<char[]> buffer_;
  uint64_t capacity_ = 0;
  // The window's offset in the file, and its contents.
  uint64_t begin_ = 0;
  std::string_view bytes_;
  uint64_t read_ahead_ = 0;
  std::optional<uint64_t> retained_offset_;
};

}  // namespace subband::dicom
