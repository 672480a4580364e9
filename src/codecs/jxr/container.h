// The TIFF-like tag-based file format of T.832 Annex A.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "base/input.h"
#include "codecs/jxr/codestream.h"
#include "subband/error.h"
#include "subband/info.h"

namespace subband::jxr {

inline constexpr std::string_view kFileSignature = "II\xBC";

// The contents of the first image file directory (IFD). A raw codestream sets only `image` and `is_raw_codestream`.
struct Container {
  Container(RangeReader& range_reader, uint64_t file_size, const Limits& limits);

  // The codestream ranges, clipped to the file.
  ByteInterval image;
  std::optional<ByteInterval> alpha;
  // This is set if a declared codestream range extends past the end of the file.
  std::optional<Error> truncation_error;
  bool is_raw_codestream = false;
  bool is_premultiplied = false;
  // SPATIAL_XFRM_PRIMARY.
  std::optional<uint32_t> orientation;
  std::optional<PixelDensity> resolution;
  std::vector<uint8_t> icc;
};

// The data of a file that Container does not represent.
struct UnreadData {
  // Non-empty ranges in ascending order. If the IFD has tags such as XMP, EXIF or a description, whose values may be
  // anywhere, they cover everything but the codestreams. Otherwise they cover what follows the IFD, its arrays and the
  // codestreams.
  std::vector<ByteInterval> ranges;
  bool has_next_directory = false;
};

UnreadData find_unread_data(RangeReader& range_reader, uint64_t file_size, const Limits& limits);

// Returns the file header and IFD that precede `stream` in a file with no other contents.
std::vector<uint8_t> make_file_header(const Codestream& stream);

}  // namespace subband::jxr
