// Parses the marker segments before the first scan (T.81 Annex B) into `Info` and the frame geometry.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <string_view>

#include "base/input.h"
#include "codecs/jpeg/decode_job.h"
#include "subband/info.h"
#include "subband/request.h"

namespace subband::jpeg {

// The UUIDs of the boxes in which JPEG 2000 files store EXIF and XMP.
inline constexpr std::array<uint8_t, 16> kExifId{'J', 'p', 'g', 'T', 'i', 'f', 'f', 'E',
                                                 'x', 'i', 'f', '-', '>', 'J', 'P', '2'};
inline constexpr std::array<uint8_t, 16> kXmpId{0xBE, 0x7A, 0xCF, 0xCB, 0x97, 0xA9, 0x42, 0xE8,
                                                0x9C, 0x71, 0x99, 0x94, 0x91, 0xE3, 0xAF, 0xAC};

struct Headers {
  Headers(const Input& input, const Limits& limits);

  std::shared_ptr<Info> info;
  // Only the frame geometry is set; `JpegReader::make_plan` adds the bytes and the request.
  DecodeJob job;
  // A lower bound on the size of a complete stream with this frame header.
  uint64_t min_stream_size = 0;
  // Whether a CMYK image is stored as YCCK.
  bool is_ycck = false;
};

}  // namespace subband::jpeg
