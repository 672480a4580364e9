#include "dicom/sliding_window.h"

#include <algorithm>
#include <cstring>

#include "base/fail.h"

namespace subband::dicom {
namespace {

struct ReadAheadPolicy {
  // The size of the first read, which covers most headers.
  uint64_t initial_bytes;
  uint64_t max_bytes;
  // A read that starts within this distance after the window is sequential, and quadruples the read-ahead.
  uint64_t max_sequential_gap;
};

constexpr ReadAheadPolicy kLocalReadAhead{8 << 10, 256 << 10, 2 << 10};
constexpr ReadAheadPolicy kRemoteReadAhead{16 << 10, 16 << 20, 64 << 10};
constexpr uint64_t kReadAheadAfterSeek = 512;

}  // namespace

SlidingWindow::SlidingWindow(const Source& source)
    : input_(source), bytes_(reinterpret_cast<const char*>(input_.bytes.data.data()), input_.bytes.data.size()) {}

void SlidingWindow::fail_truncated(uint64_t offset, uint64_t length) const {
  fail(ErrorCode::truncated, "the DICOM file ends at byte {}, but needs {} bytes at byte {}", input_.size, length,
       offset);
}

std::string_view SlidingWindow::refill(uint64_t offset, uint64_t length) {
  require_range(offset, length);
  const ReadAheadPolicy& policy = input_.is_remote ? kRemoteReadAhead : kLocalReadAhead;
  const uint64_t old_end = begin_ + bytes_.size();
  const bool is_sequential = offset >= begin_ && offset <= old_end + policy.max_sequential_gap;
  read_ahead_ = read_ahead_ == 0 ? policy.initial_bytes
                : is_sequential  ? std::min(4 * read_ahead_, policy.max_bytes)
                                 : kReadAheadAfterSeek;

  const uint64_t begin = std::min(retained_offset_.value_or(offset), offset);
  // A caller that reads a large value continues after it.
  const uint64_t end = std::min(input_.size, offset + length + read_ahead_);
  const std::string_view reused = begin >= begin_ && begin < old_end ? bytes_.substr(begin - begin_) : "";
  bytes_ = {};
  if (end - begin > capacity_) {
    const uint64_t capacity = std::max(end - begin, 2 * capacity_);
    auto buffer = std::make_unique_for_overwrite<char[]>(capacity);
    std::ranges::copy(reused, buffer.get());
    buffer_ = std::move(buffer);
    capacity_ = capacity;
  } else if (reused.data() != buffer_.get() && !reused.empty()) {
    std::memmove(buffer_.get(), reused.data(), reused.size());
  }
  if (const uint64_t missing_bytes = end - begin - reused.size(); missing_bytes != 0)
    input_.reader->read(end - missing_bytes,
                        {reinterpret_cast<uint8_t*>(buffer_.get()) + reused.size(), missing_bytes});
  begin_ = begin;
  bytes_ = {buffer_.get(), end - begin};
  return bytes_.substr(offset - begin, length);
}

}  // namespace subband::dicom
