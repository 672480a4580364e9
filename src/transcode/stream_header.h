// The headers of a DICOM frame or TIFF tile: its dimensions, and the bytes in it that are not pixel data.
//
// A raw codestream has no boxes, so such bytes move into COM marker segments (T.800 A.9.2) of the copy's main header.
// The error `unsupported` means that a valid stream cannot be converted without loss.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "subband/info.h"

namespace subband {

enum class CodingProcess : uint8_t { dct, lossless, jpeg_ls, jpeg2000 };

// Complete COM marker segments.
using Comments = std::vector<std::string>;

struct StreamHeader {
  CodingProcess process = CodingProcess::dct;
  int64_t width = 0;
  int64_t height = 0;
  int component_count = 0;
  // Of the deepest component.
  int precision = 0;
  bool is_subsampled = false;
  // These hold all bytes of the stream that are neither coding data nor padding.
  Comments comments;
  // JPEG only: whether the stream has an EOI marker.
  bool has_end_marker = true;
  // JPEG 2000 only: whether it is a JP2 file, uses the 9/7 DWT, and uses the RCT or ICT.
  bool has_boxes = false;
  bool is_irreversible = false;
  bool has_color_transform = false;

  // Whether subband's decoder reads this process and precision.
  [[nodiscard]] bool is_decodable() const {
    return process == CodingProcess::jpeg2000 || (process == CodingProcess::dct && precision == 8);
  }
};

// Accepts JPEG of any process, and JPEG-LS.
StreamHeader read_jpeg_header(std::span<const uint8_t> stream);
// Accepts a raw codestream or a JP2 file.
StreamHeader read_jpeg2000_header(std::span<const uint8_t> bytes);

// Returns whether an abbreviated JPEG stream, such as TIFF's JPEGTables, has only coding tables and zero padding.
bool has_only_jpeg_tables(std::span<const uint8_t> tables);

bool has_region_of_interest(std::span<const uint8_t> codestream);

// Returns `codestream` with those of `comments` that its main header lacks appended to that header.
std::string insert_comments(std::span<const uint8_t> codestream, const Comments& comments);

// Returns whether the main header of `codestream` is valid and has all of `comments`.
bool has_comments(std::span<const uint8_t> codestream, const Comments& comments);

// Returns nothing unless `frame` is a raw codestream that ends with EOC and at most one byte of zero padding.
std::optional<Coder> read_frame_coder(std::span<const uint8_t> frame);

}  // namespace subband
