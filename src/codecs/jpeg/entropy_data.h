// Byte unstuffing on the CPU (T.81 B.1.1.5), which also finds the restart intervals and the end of a scan.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <vector>

#include "codecs/jpeg/scan_layout.h"

namespace subband::jpeg {

// Readers may pass the end of the last restart interval by this many bytes, which are zeros.
inline constexpr size_t kReadPadding = 32;

// The next 57 to 64 bits from `bit_offset` on, with the first one as the most significant bit.
inline uint64_t peek_bits(const uint8_t* bytes, uint64_t bit_offset) {
  uint64_t word = 0;
  std::memcpy(&word, bytes + (bit_offset / 8), sizeof word);
  return std::byteswap(word) << (bit_offset % 8);
}

// The restart intervals of a scan, unstuffed and concatenated.
struct EntropyData {
  struct Interval {
    // In `bytes`, and in the stream.
    size_t offset;
    size_t stream_offset;
  };

  // Intervals that the stream lacks are empty.
  [[nodiscard]] const Interval& get_interval(uint64_t index) const {
    return intervals[std::min<uint64_t>(index, intervals.size() - 1)];
  }
  [[nodiscard]] uint64_t get_begin_bit(uint64_t interval) const { return uint64_t{8} * get_interval(interval).offset; }
  [[nodiscard]] size_t size() const { return intervals.back().offset; }

  const uint8_t* bytes = nullptr;
  // The last entry only marks the end: its `stream_offset` is that of the marker after the scan, or the stream's size.
  std::vector<Interval> intervals;
  // The first wrong restart marker, or the first data after surplus restart markers.
  ScanError error = ScanError::none;
  size_t error_offset = 0;
};

// Copies the data from `offset` up to the next marker into `destination`, without stuffed zeros and fill bytes, and
// advances `destination`, which needs space for the rest of `stream`. Returns the offset of the marker's last 0xFF
// byte, or the size of `stream`.
size_t unstuff_segment(std::span<const uint8_t> stream, size_t offset, uint8_t*& destination);

// The inverse for offsets: where the data that starts at `offset` continues after `unstuffed_size` bytes.
size_t get_stuffed_offset(std::span<const uint8_t> stream, size_t offset, size_t unstuffed_size);

// `buffer` must hold the rest of `stream` and kReadPadding. After a wrong restart marker, the intervals are assigned
// by their marker numbers, as in libjpeg.
EntropyData unstuff_scan(std::span<const uint8_t> stream, const Scan& scan, uint8_t* buffer, size_t thread_count = 1);

}  // namespace subband::jpeg
