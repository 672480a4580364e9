// Parses the image header, image plane headers and index table of a JPEG XR codestream (T.832 8.2 to 8.6).
#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "base/input.h"
#include "codecs/jxr/decode_job.h"
#include "subband/request.h"

namespace subband::jxr {

inline constexpr std::string_view kCodestreamSignature{"WMPHOTO\0", 8};

// OUTPUT_CLR_FMT.
enum class OutputColorFormat : uint8_t { y_only, yuv420, yuv422, yuv444, cmyk, cmyk_direct, n_components, rgb, rgbe };

// OUTPUT_BITDEPTH.
enum class OutputBitDepth : uint8_t {
  white_is_1,
  uint8,
  uint16,
  int16,
  float16,
  int32 = 6,
  float32,
  uint5,
  uint10,
  uint565,
  black_is_1 = 15,
};

// SHIFT_BITS, LEN_MANTISSA and EXP_BIAS, which map the decoded integers of an image plane to output samples.
struct SampleCoding {
  uint8_t shift;
  uint8_t mantissa_bits;
  int8_t exponent_bias;
};

struct Codestream {
  // Parses the headers, but not the index table.
  Codestream(RangeReader& range_reader, ByteInterval range, const Limits& limits);

  // The count excludes alpha.
  [[nodiscard]] uint32_t get_color_channel_count() const;
  [[nodiscard]] uint32_t get_packets_per_tile() const {
    return coding.is_frequency_mode ? coding.planes[0].band_count : 1;
  }

  // Returns the byte range of each tile packet, by tile and then band. A packet ends where the next one starts. A
  // packet past the end of the codestream is empty and keeps its declared offset. An omitted flexbits packet has offset
  // 0.
  [[nodiscard]] std::vector<ByteInterval> read_index_table(RangeReader& range_reader) const;

  ByteInterval range;
  Coding coding{};
  SampleCoding sample_codings[2] = {};
  OutputColorFormat color_format;
  OutputBitDepth depth;
  uint32_t width;
  uint32_t height;
  // The first macroblock of each tile, followed by the end of the last tile.
  std::vector<uint32_t> tile_boundaries_x;
  std::vector<uint32_t> tile_boundaries_y;
  // SPATIAL_XFRM_SUBORDINATE.
  uint32_t orientation;
  bool has_hard_tiles;
  bool has_index_table;
  // Later editions of T.832 define these two flags in bits that were reserved.
  bool is_red_first;
  bool is_premultiplied;
  uint64_t index_offset;
};

}  // namespace subband::jxr
