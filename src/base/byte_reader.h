#pragma once

#include <cstdint>
#include <format>
#include <span>
#include <string_view>

#include "base/fail.h"
#include "base/text.h"

namespace subband {

template <class T>
T load_big_endian(const uint8_t* bytes, size_t count = sizeof(T)) {
  uint64_t value = 0;
  for (size_t i = 0; i < count; ++i) value = value << 8 | bytes[i];
  return static_cast<T>(value);
}

// A bounds-checked reader for the big-endian fields of one structure, such as a box or a marker segment.
class ByteReader {
 public:
  // `name` and `offset`, the structure's position in its file, appear in error messages.
  ByteReader(std::span<const uint8_t> bytes, std::string_view name, uint64_t offset)
      : bytes_(bytes), name_(name), offset_(offset) {}

  [[nodiscard]] size_t get_remaining_size() const { return bytes_.size(); }

  std::span<const uint8_t> read_bytes(size_t count) {
    if (count > get_remaining_size())
      fail_invalid("is too short: the next field has {} bytes, but {} remain", count, get_remaining_size());
    const auto result = bytes_.first(count);
    bytes_ = bytes_.subspan(count);
    return result;
  }
  std::span<const uint8_t> read_remaining() { return read_bytes(get_remaining_size()); }

  uint64_t read_uint(size_t bytes) { return load_big_endian<uint64_t>(read_bytes(bytes).data(), bytes); }
  uint8_t read_u8() { return static_cast<uint8_t>(read_uint(1)); }
  uint16_t read_u16() { return static_cast<uint16_t>(read_uint(2)); }
  uint32_t read_u32() { return static_cast<uint32_t>(read_uint(4)); }

  // Throws `invalid_data` with the message "the <name> at byte <offset> " followed by the formatted text.
  template <class... Args>
  [[noreturn, gnu::cold]] void fail_invalid(std::format_string<Args...> format, Args&&... args) const {
    fail(ErrorCode::invalid_data, "the {} at byte {} {}", name_, offset_,
         format_text(format, std::forward<Args>(args)...));
  }
  [[noreturn, gnu::cold]] void fail_unsupported(std::string_view feature) const {
    fail(ErrorCode::unsupported, "the {} at byte {} requires {}, which is not supported", name_, offset_, feature);
  }

 private:
  std::span<const uint8_t> bytes_;
  std::string_view name_;
  uint64_t offset_;
};

}  // namespace subband
