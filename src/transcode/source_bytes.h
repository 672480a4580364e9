// The UUID box that holds a transcoded source's bytes which are not coding data. docs/transcoding.md has its format.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "subband/info.h"

namespace subband {

inline constexpr std::array<uint8_t, 16> kSourceBytesId{0x3D, 0x37, 0x5A, 0x3C, 0xEB, 0xE4, 0x4F, 0x6F,
                                                        0xB0, 0x93, 0xB2, 0x0C, 0xAA, 0x0B, 0x06, 0xA5};
inline constexpr std::array<uint8_t, 16> kIptcId{0x33, 0xC7, 0xA4, 0xD2, 0xB8, 0x1D, 0x47, 0x23,
                                                 0xA0, 0xBA, 0xF1, 0xA3, 0xE0, 0x97, 0xAD, 0x38};

// The box that holds the end of a record, so that it is not stored twice. The values are part of the format.
enum class PayloadBox : uint8_t { none, exif, xmp, icc };

struct SourceRange {
  uint64_t offset = 0;
  std::span<const uint8_t> bytes;
  // The last `payload_size` bytes are left out of the record if they are the next bytes of `payload_box`.
  PayloadBox payload_box = PayloadBox::none;
  size_t payload_size = 0;
};

struct RecoveredRange {
  uint64_t offset = 0;
  std::vector<uint8_t> bytes;
};

// `uuids` and `icc` are those of the file that the box is for.
UuidBox make_source_bytes_box(std::span<const SourceRange> ranges, std::span<const UuidBox> uuids,
                              std::span<const uint8_t> icc);

// Reads the records of every such box, each up to the first that is malformed.
std::vector<RecoveredRange> recover_source_bytes(const Info& info);

}  // namespace subband
