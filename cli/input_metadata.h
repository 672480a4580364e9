// The text, EXIF, XMP and IPTC metadata of encoder inputs, as the UUID boxes that transcoding writes for a JPEG.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "base/file_view.h"
#include "subband/info.h"
#include "subband/request.h"

namespace subband::cli {

// Collects UUID boxes within `Limits::metadata_bytes`, above which a decoder would reject the output.
class MetadataBuilder {
 public:
  MetadataBuilder(FileView& file, const Limits& limits) : file_(file), max_bytes_(limits.metadata_bytes) {}

  // Throws `limit_exceeded` unless `size` more bytes fit.
  void check_capacity(uint64_t size) const;
  // Omits an empty box, which would be invalid.
  void add_box(const std::array<uint8_t, 16>& id, std::vector<uint8_t> data);
  void add_box(const std::array<uint8_t, 16>& id, ByteInterval range) { add_box(id, read_range(range)); }
  // Adds a record to the source bytes box.
  void add_source_range(ByteInterval range);
  std::vector<UuidBox> release_boxes();

 private:
  std::vector<uint8_t> read_range(ByteInterval range);
  void reserve_bytes(uint64_t size);

  FileView& file_;
  uint64_t max_bytes_;
  uint64_t used_bytes_ = 0;
  std::vector<UuidBox> boxes_;
  std::vector<ByteInterval> source_ranges_;
};

// Scans the whole file, since chunks may follow the image data and boxes precede the codestream.
// `keeps_display_chunks` adds the chunks for color and pixel size, if the output's header cannot represent them.
std::vector<UuidBox> read_png_metadata(FileView& file, const Limits& limits, bool keeps_display_chunks);
// Appends a warning for each part that cannot be read. `keeps_profile` adds the ICC profile as source bytes.
std::vector<UuidBox> read_tiff_metadata(FileView& file, const Limits& limits, bool keeps_profile,
                                        std::vector<std::string>& warnings);

// Appends the GeoJP2 box of a TIFF file that has GeoTIFF tags, or else a warning that says why it has none.
void add_geojp2_box(const Source& tiff, std::vector<UuidBox>& boxes, std::vector<std::string>& warnings);

// Returns the orientation in the first EXIF box that has one, or else in an XMP box, or else 1.
int find_orientation(const std::vector<UuidBox>& boxes);
// Returns a name such as "EXIF" for one of the boxes above.
std::string_view get_metadata_name(const UuidBox& box);

}  // namespace subband::cli
