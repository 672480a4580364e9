#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace subband {

// Appends big-endian fields to a vector.
class ByteWriter {
 public:
  explicit ByteWriter(std::vector<uint8_t>& bytes) : bytes_(bytes) {}

  [[nodiscard]] size_t size() const { return bytes_.size(); }

  void write_uint(uint64_t value, size_t byte_count) {
    bytes_.resize(size() + byte_count);
    patch_uint(size() - byte_count, value, byte_count);
  }
  void write_u8(uint64_t value) { write_uint(value, 1); }
  void write_u16(uint64_t value) { write_uint(value, 2); }
  void write_u32(uint64_t value) { write_uint(value, 4); }
  void append(const auto& range) { bytes_.insert(bytes_.end(), range.begin(), range.end()); }

  // Overwrites an earlier field, such as a length that was unknown when it was written.
  void patch_uint(size_t offset, uint64_t value, size_t byte_count) {
    for (; byte_count-- > 0; value >>= 8) bytes_[offset + byte_count] = static_cast<uint8_t>(value);
  }

 private:
  std::vector<uint8_t>& bytes_;
};

}  // namespace subband
