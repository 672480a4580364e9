#include "transcode/source_metadata.h"

#include <algorithm>
#include <utility>

#include "base/byte_reader.h"
#include "base/byte_writer.h"
#include "codecs/j2k/codestream/tile_part_index.h"
#include "codecs/j2k/writer/boxes.h"
#include "codecs/jpeg/reader.h"
#include "codecs/jpeg/stray_bytes.h"
#include "subband/embedded_stream.h"

namespace subband {
namespace {

using jpeg::ApplicationType;
using jpeg::Segment;
using jpeg::SegmentKind;

constexpr std::string_view kTrailingData = "trailing data";

bool is_padding(std::span<const uint8_t> bytes) {
  return std::ranges::all_of(bytes, [](uint8_t byte) { return byte == 0 || byte == 0xFF; });
}

bool is_metadata(const Segment& segment) { return !segment.is_coding_data() && !is_padding(segment.bytes); }

jpeg::ApplicationData identify_segment(const Segment& segment) {
  return jpeg::identify_application(segment.marker, segment.get_body());
}

// Returns an empty name for a segment that only describes the coding.
std::string_view get_kind(const Segment& segment) {
  if (segment.kind != SegmentKind::application)
    return segment.kind == SegmentKind::stray ? "stray bytes" : kTrailingData;
  switch (const auto [type, payload] = identify_segment(segment); type) {
    case ApplicationType::jfif: return is_padding(payload.subspan(9)) ? "" : "a JFIF thumbnail";
    case ApplicationType::adobe: return is_padding(payload.subspan(7)) ? "" : "private segments";
    case ApplicationType::comment: return "comments";
    case ApplicationType::exif: return "EXIF";
    case ApplicationType::xmp: return "XMP";
    case ApplicationType::extended_xmp: return "extended XMP";
    case ApplicationType::icc: return "an ICC profile";
    case ApplicationType::mpf: return "further pictures (MPF)";
    case ApplicationType::photoshop: return "IPTC and Photoshop data";
    default: return "private segments";
  }
}

void add_kind(std::vector<std::string_view>& kinds, std::string_view kind) {
  if (!kind.empty() && std::ranges::find(kinds, kind) == kinds.end()) kinds.push_back(kind);
}

// The plan owns the bytes of its job.
std::unique_ptr<jpeg::JpegDecodePlan> make_jpeg_plan(const Source& source, const Bytes& tables, const Limits& limits) {
  Request request;
  request.color = Color::stored;
  request.tables = tables;
  return jpeg::JpegReader(source, limits).make_jpeg_plan(request, OutputKind::components);
}

std::vector<Segment> split_frame(const jpeg::DecodeJob& frame, bool parse_scans) {
  auto segments = parse_scans ? jpeg::split_segments_exactly(frame) : std::nullopt;
  return segments ? std::move(*segments) : jpeg::split_segments(frame.bytes);
}

std::vector<std::string_view> find_jpeg2000_metadata(const Bytes& file) {
  // These describe the samples, or are reported through `Info` below.
  constexpr std::array kCodingTypes{j2k::make_fourcc("jp2h"), j2k::make_fourcc("ihdr"), j2k::make_fourcc("bpcc"),
                                    j2k::make_fourcc("colr"), j2k::make_fourcc("pclr"), j2k::make_fourcc("cmap"),
                                    j2k::make_fourcc("cdef"), j2k::make_fourcc("free"), j2k::make_fourcc("res "),
                                    j2k::make_fourcc("resc"), j2k::make_fourcc("resd")};
  const Input input(file);
  RangeReader range_reader(input);
  const j2k::FileHeaders headers(range_reader, input.size, Limits{});
  std::vector<std::string_view> kinds;
  if (!headers.info->icc.empty()) kinds.emplace_back("an ICC profile");
  if (headers.info->capture_resolution || headers.info->display_resolution) kinds.emplace_back("resolution boxes");
  for (const j2k::BoxHeader& box : j2k::list_copied_boxes(file.data, headers.container)) {
    if (std::ranges::count(kCodingTypes, box.type) == 0) add_kind(kinds, "metadata boxes");
  }
  if (!find_trailing_ranges(file, headers).empty()) kinds.push_back(kTrailingData);
  return kinds;
}

size_t count_metadata_bytes(std::span<const Segment> segments) {
  size_t byte_count = 0;
  for (const Segment& segment : segments) byte_count += is_metadata(segment) ? segment.bytes.size() : 0;
  return byte_count;
}

// Returns the merged source ranges that `copy` stores, in order, or none if any of them differs from the source.
std::vector<ByteInterval> find_preserved_ranges(std::span<const uint8_t> source, const Info& copy) {
  std::vector<ByteInterval> ranges;
  for (const auto& [offset, bytes] : recover_source_bytes(copy)) {
    if (offset > source.size() || bytes.size() > source.size() - offset ||
        !std::ranges::equal(bytes, source.subspan(offset, bytes.size()))) {
      return {};
    }
    if (ranges.empty() || ranges.back().end != offset) ranges.push_back({offset, offset});
    ranges.back().end += bytes.size();
  }
  return ranges;
}

}  // namespace

std::vector<SourceRange> get_metadata_ranges(std::span<const Segment> segments) {
  std::vector<SourceRange> ranges;
  for (const Segment& segment : segments) {
    if (!is_metadata(segment)) continue;
    SourceRange& range = ranges.emplace_back(segment.offset, segment.bytes);
    const auto [type, payload] = identify_segment(segment);
    if (type == ApplicationType::exif) range.payload_box = PayloadBox::exif;
    if (type == ApplicationType::xmp) range.payload_box = PayloadBox::xmp;
    if (type == ApplicationType::icc) range.payload_box = PayloadBox::icc;
    // A part of a profile starts with its number and the number of parts.
    if (range.payload_box != PayloadBox::none)
      range.payload_size = payload.size() - (type == ApplicationType::icc ? 2 : 0);
  }
  return ranges;
}

std::vector<std::string_view> get_metadata_kinds(std::span<const Segment> segments) {
  std::vector<std::string_view> kinds;
  for (const Segment& segment : segments) {
    if (is_metadata(segment)) add_kind(kinds, get_kind(segment));
  }
  return kinds;
}

// An image resource block is "8BIM", an identifier, a Pascal string, a size and the data. The string and the data are
// each padded to an even size, and a block may span segments.
std::optional<UuidBox> make_iptc_box(std::span<const Segment> segments) {
  constexpr uint16_t kIptcResource = 0x0404;
  constexpr size_t kMinBlockSize = 12;
  std::vector<uint8_t> resources;
  for (const Segment& segment : segments) {
    if (const auto [type, payload] = identify_segment(segment); type == ApplicationType::photoshop)
      ByteWriter(resources).append(payload);
  }
  UuidBox box{kIptcId, {}};
  for (ByteReader reader(resources, "Photoshop segment", 0);
       reader.get_remaining_size() >= kMinBlockSize && reader.read_u32() == j2k::make_fourcc("8BIM");) {
    const uint16_t identifier = reader.read_u16();
    const size_t name_size = reader.read_u8() | 1U;
    if (reader.get_remaining_size() < name_size + 4) break;
    reader.read_bytes(name_size);
    const size_t size = reader.read_u32();
    if (reader.get_remaining_size() < size) break;
    const auto data = reader.read_bytes(size);
    if (identifier == kIptcResource) ByteWriter(box.data).append(data);
    reader.read_bytes(std::min(size % 2, reader.get_remaining_size()));
  }
  return box.data.empty() ? std::nullopt : std::optional(std::move(box));
}

std::vector<SourceRange> find_trailing_ranges(const Bytes& file, const j2k::FileHeaders& headers) {
  const Input input(file);
  RangeReader range_reader(input);
  const j2k::TilePartIndex directory = j2k::scan_tile_parts(range_reader, headers.main_header);
  const uint64_t image_end = directory.end_offset + (directory.has_eoc ? 2 : 0);
  std::vector<SourceRange> ranges;
  for (const ByteInterval extent : {ByteInterval{image_end, headers.container.codestream.end},
                                    ByteInterval{headers.container.boxes_end, input.size}}) {
    const auto bytes = file.data.subspan(extent.begin, extent.size());
    if (!is_padding(bytes)) ranges.push_back({extent.begin, bytes});
  }
  return ranges;
}

bool has_stray_bytes_in_scans(const Bytes& stream, const Bytes& tables, const Limits& limits) {
  const auto plan = make_jpeg_plan(stream, tables, limits);
  return count_metadata_bytes(split_frame(plan->job, true)) != count_metadata_bytes(split_frame(plan->job, false));
}

bool preserves_jpeg_metadata(const Source& source, const Info& copy, const Bytes& tables, const Limits& limits,
                             bool parse_scans) {
  // libjpeg detects stray bytes after entropy-coded data only beyond its bit buffer, whose 8 bytes may each be stuffed.
  // subband's own Huffman decoder detects every one.
  constexpr size_t kReadAheadBytes = 16;
  const auto plan = make_jpeg_plan(source, tables, limits);
  const jpeg::DecodeJob& frame = plan->job;
  const auto preserved_ranges = find_preserved_ranges(frame.bytes, copy);
  auto preserved = preserved_ranges.begin();
  bool follows_entropy_data = false;
  for (const Segment& segment : split_frame(frame, parse_scans)) {
    const bool is_read_ahead = std::exchange(follows_entropy_data, segment.kind == SegmentKind::entropy_data) &&
                               parse_scans && segment.marker == 0 && frame.needs_libjpeg();
    const auto detectable_bytes =
        segment.bytes.subspan(is_read_ahead ? std::min(kReadAheadBytes, segment.bytes.size()) : 0);
    if (segment.is_coding_data() || is_padding(detectable_bytes)) continue;
    if (copy.format == Format::j2k && get_kind(segment).empty()) continue;
    while (preserved != preserved_ranges.end() && preserved->end < segment.offset + segment.bytes.size()) ++preserved;
    if (preserved == preserved_ranges.end() || preserved->begin > segment.offset) return false;
  }
  return true;
}

std::vector<std::string_view> find_stream_metadata(std::span<const uint8_t> stream, std::span<const uint8_t> tables,
                                                   bool parse_scans) {
  const Bytes bytes{stream, nullptr};
  try {
    if (!jpeg::has_signature(stream)) return find_jpeg2000_metadata(bytes);
    if (parse_scans) return get_metadata_kinds(split_frame(make_jpeg_plan(bytes, {tables, nullptr}, {})->job, true));
  } catch (const Error&) {
    // Decoding reports the error. Markers can be found in any coding process.
    if (!jpeg::has_signature(stream)) return {};
  }
  return get_metadata_kinds(jpeg::split_segments(stream));
}

}  // namespace subband
