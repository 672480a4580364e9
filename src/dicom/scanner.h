// Extracts attributes and frame locations from a DICOM file in one pass. Parsing a header with pydicom takes longer
// than decoding its image.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "dicom/fragments.h"
#include "dicom/query.h"
#include "subband/error.h"
#include "subband/source.h"

namespace subband::dicom {

struct ScanOptions {
  // Whether to find the frames of encapsulated pixel data. Otherwise nothing after its header is read.
  bool finds_frames = true;
  // Whether to fill `ScannedFile::header`.
  bool keeps_header = false;
  // Whether to continue to the end of the file, and fill `ScannedFile::trailer_element_ends`.
  bool scans_trailer = false;
};

// The Python package receives the members in this order.
struct FileStructure {
  // 0 if the file has no DICOM signature. All else is then empty.
  int64_t is_dicom = 0;
  int64_t file_size = 0;
  // The offset of the first element after the file meta information.
  int64_t data_set_offset = 0;
  // If set, the scan has stopped at `data_set_offset`.
  int64_t is_deflated = 0;
  int64_t is_big_endian = 0;
  int64_t top_level_element_count = 0;
  // Pixel Data, Float Pixel Data, Double Float Pixel Data, or 0 if the file has none.
  int64_t pixel_tag = 0;
  int64_t pixel_vr = 0;
  int64_t pixel_element_offset = 0;
  int64_t pixel_value_offset = 0;
  // The length of native pixel data, which may extend past the end of the file. -1 if it is encapsulated.
  int64_t pixel_value_length = 0;
  // NumberOfFrames, or 1 if it is absent or invalid.
  int64_t declared_frame_count = 1;

  bool operator==(const FileStructure&) const = default;
};

struct ScannedFile {
  FileStructure structure;
  // A row of `Query::get_column_count` values, from the shared functional groups or else the top level. An absent value
  // is NaN, and a malformed one is infinity. The value of an attribute that is not numeric is an index into `strings`.
  std::vector<double> values;
  // A row of `Query::get_frame_column_count` values for each item of the per-frame functional groups.
  std::vector<double> frame_values;
  std::vector<std::string> strings;
  EncapsulatedFrames frames;
  // The bytes before the pixel data, without the per-frame functional groups and the Extended Offset Table.
  std::string header;
  // The end offsets of the pixel data and of each complete top-level element after it.
  std::vector<uint64_t> trailer_element_ends;
  // If set, the other members hold what was read before the error.
  std::optional<Error> error;
};

// Reads any transfer syntax that is not deflated, with or without a preamble and file meta information. The time and
// memory are linear in the size of the file. Reports errors of the file in the result.
ScannedFile scan_file(const Source& source, const Query& query, const ScanOptions& options);

}  // namespace subband::dicom
