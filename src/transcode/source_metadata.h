// Finds the bytes of a source that are not image coding data, and checks that a copy has them.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "codecs/j2k/container/file_headers.h"
#include "codecs/jpeg/segments.h"
#include "subband/request.h"
#include "transcode/source_bytes.h"

namespace subband {

// Returns the APPn and COM segments, stray bytes and trailer, in order. Padding (0x00 and 0xFF) is omitted.
std::vector<SourceRange> get_metadata_ranges(std::span<const jpeg::Segment> segments);

// Returns each kind once. JFIF and Adobe segments that only describe the coding do not count.
std::vector<std::string_view> get_metadata_kinds(std::span<const jpeg::Segment> segments);

// Returns the IPTC-IIM data of the Photoshop segments, in the UUID box that Exiv2 reads.
std::optional<UuidBox> make_iptc_box(std::span<const jpeg::Segment> segments);

// Returns the bytes of a JPEG 2000 file that follow its EOC marker and are not in a box, except for padding.
std::vector<SourceRange> find_trailing_ranges(const Bytes& file, const j2k::FileHeaders& headers);

// Returns whether the JPEG `stream` has stray bytes that only entropy decoding finds, which takes a Huffman pass.
bool has_stray_bytes_in_scans(const Bytes& stream, const Bytes& tables, const Limits& limits);

// Returns whether every byte of the JPEG `source` that is not coding data can be recovered from the boxes in `copy`.
// A raw codestream need not have JFIF and Adobe segments. `tables` and `parse_scans` are as in `find_stream_metadata`.
bool preserves_jpeg_metadata(const Source& source, const Info& copy, const Bytes& tables, const Limits& limits,
                             bool parse_scans);

}  // namespace subband
