// The encoding of DICOM data elements and items (PS3.5 7.1, 7.5).
#pragma once

#include <bit>
#include <cstdint>
#include <cstring>
#include <string_view>

namespace subband::dicom {

// The group number in the high half, and the element number in the low half.
using Tag = uint32_t;

constexpr Tag kTransferSyntaxUidTag = 0x00020010;
constexpr Tag kSopInstanceUidTag = 0x00080018;
constexpr Tag kItemTag = 0xFFFEE000;
constexpr Tag kItemDelimiterTag = 0xFFFEE00D;
constexpr Tag kSequenceDelimiterTag = 0xFFFEE0DD;
constexpr Tag kSharedGroupsTag = 0x52009229;
constexpr Tag kPerFrameGroupsTag = 0x52009230;
constexpr uint32_t kUndefinedLength = 0xFFFFFFFF;
constexpr uint64_t kItemHeaderBytes = 8;

// A value representation's two characters, the first in the high byte. 0 is an implicit VR.
using Vr = uint16_t;

constexpr Vr make_vr(std::string_view name) {
  return static_cast<Vr>(static_cast<uint8_t>(name[0]) << 8 | static_cast<uint8_t>(name[1]));
}

// `bytes` has at least the size of the result.
template <class Unsigned>
Unsigned load_unsigned(std::string_view bytes, bool is_big_endian = false) {
  Unsigned value = 0;
  std::memcpy(&value, &bytes.front(), sizeof(value));
  return is_big_endian == (std::endian::native == std::endian::big) ? value : std::byteswap(value);
}

inline Tag load_tag(std::string_view bytes, bool is_big_endian = false) {
  return Tag{load_unsigned<uint16_t>(bytes, is_big_endian)} << 16 |
         load_unsigned<uint16_t>(bytes.substr(2), is_big_endian);
}

}  // namespace subband::dicom
