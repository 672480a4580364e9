#include "transcode/metadata_check.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <memory>
#include <set>
#include <string>
#include <string_view>

#include "codecs/j2k/container/file_headers.h"
#include "codecs/j2k/writer/source_segments.h"
#include "codecs/jpeg/codec.h"
#include "codecs/jxr/container.h"
#include "codecs/jxr/reader.h"
#include "codecs/registry.h"
#include "transcode/source_metadata.h"

namespace subband {
namespace {

// Items are compared by their bytes, in any order.
using Inventory = std::multiset<std::string>;

bool includes_all(const Inventory& actual, const Inventory& expected) {
  return std::ranges::includes(actual, expected);
}

std::string read_bytes(RangeReader& range_reader, ByteInterval extent) {
  if (extent.size() == 0) return {};
  return {reinterpret_cast<const char*>(range_reader.peek(extent.begin, extent.size()).data()), extent.size()};
}

// Returns nothing for padding, which is a run of 0x00 and 0xFF bytes.
std::string read_trailer(RangeReader& range_reader, ByteInterval extent) {
  std::string bytes = read_bytes(range_reader, extent);
  if (bytes.find_first_not_of(std::string_view("\0\xFF", 2)) == std::string::npos) bytes.clear();
  return bytes;
}

void add_trailer(RangeReader& range_reader, ByteInterval extent, Inventory& trailers) {
  if (std::string bytes = read_trailer(range_reader, extent); !bytes.empty()) trailers.insert(std::move(bytes));
}

// The contents of a JPEG 2000 file other than coding parameters and packets.
struct Contents {
  std::shared_ptr<const Info> info;
  // Each is a box's type and contents. The header box and the resolution box are replaced by their children.
  Inventory boxes;
  Inventory segments;
  Inventory trailers;
};

// This does not share the writer's list of boxes, since it must detect a box that the writer drops.
// NOLINTNEXTLINE(misc-no-recursion): two levels deep
void add_boxes(RangeReader& range_reader, const j2k::Container& container, ByteInterval remaining, int depth,
               Contents& contents) {
  // These describe the file's own coding: its brand, the reader features that it needs, and byte offsets.
  constexpr auto kStructuralTypes = std::to_array<std::string_view>({"jP  ", "ftyp", "rreq", "iptr", "fidx", "cidx"});
  const std::vector<j2k::BoxHeader>& corrected_boxes = container.corrected_boxes;
  while (remaining.begin < remaining.end) {
    const auto corrected = std::ranges::lower_bound(corrected_boxes, remaining.begin, {}, &j2k::BoxHeader::offset);
    ByteInterval unread = remaining;
    const bool is_corrected = corrected != corrected_boxes.end() && corrected->offset == remaining.begin;
    const std::optional<j2k::BoxHeader> box = is_corrected ? *corrected : j2k::read_box_header(range_reader, unread);
    if (!box) return add_trailer(range_reader, remaining, contents.trailers);
    if (box->contents.begin == container.codestream.begin) {
      remaining.begin = container.codestream.end;
      continue;
    }
    const std::string type = read_bytes(range_reader, {box->offset + 4, box->offset + 8});
    if ((depth == 0 && type == "jp2h") || (depth == 1 && type == "res ")) {
      add_boxes(range_reader, container, box->contents, depth + 1, contents);
    } else if (std::ranges::count(kStructuralTypes, type) == 0) {
      contents.boxes.insert(type + read_bytes(range_reader, box->contents));
    }
    remaining.begin = box->contents.end;
  }
}

Contents read_contents(const Source& source, const Limits& limits) {
  const Input input(source);
  RangeReader range_reader(input);
  const j2k::FileHeaders headers(range_reader, input.size, limits);
  Contents contents{headers.info, {}, {}, {}};
  const j2k::SourceSegments listing = j2k::list_source_segments(range_reader, headers);
  for (const j2k::SourceSegment& segment : listing.segments)
    contents.segments.insert(read_bytes(range_reader, segment.range));
  add_trailer(range_reader, listing.trailer, contents.trailers);
  add_trailer(range_reader, {headers.container.boxes_end, input.size}, contents.trailers);
  if (headers.info->format != Format::j2k)
    add_boxes(range_reader, headers.container, {0, headers.container.boxes_end}, 0, contents);
  return contents;
}

// The comparison has a tolerance, because the JP2 resolution box stores a density as a ratio of 16-bit integers.
bool preserves_density(const std::optional<PixelDensity>& actual, const std::optional<PixelDensity>& expected) {
  const auto is_close = [](double first, double second) { return std::abs(first - second) <= 1e-3 * second; };
  return !expected || (actual && is_close(actual->x, expected->x) && is_close(actual->y, expected->y));
}

Inventory list_metadata(const Info& info) {
  Inventory items;
  if (!info.icc.empty()) items.emplace(info.icc.begin(), info.icc.end());
  for (const XmlBox& box : info.xml) items.insert(box.text);
  for (const UuidBox& box : info.uuids)
    items.insert(std::string(box.id.begin(), box.id.end()).append(box.data.begin(), box.data.end()));
  return items;
}

// With `container_has_color`, the container also defines the opacity channel and the resolution.
bool preserves_presentation(const Info& actual, const Info& expected, const TranscodeOptions& options) {
  return options.container_has_color || (actual.channel_info.back().alpha == expected.channel_info.back().alpha &&
                                         preserves_density(actual.capture_resolution, expected.capture_resolution) &&
                                         preserves_density(actual.display_resolution, expected.display_resolution));
}

bool preserves_metadata(const Info& actual, const Info& expected, const TranscodeOptions& options) {
  return includes_all(list_metadata(actual), list_metadata(expected)) &&
         preserves_presentation(actual, expected, options);
}

void compare_jpeg2000(const Item& source, Contents actual, const TranscodeOptions& options, std::vector<Loss>& lost) {
  Contents expected = read_contents(source.source, options.limits);
  // A raw codestream implies these boxes, and `color` replaces the color specification. `preserves_metadata` compares
  // the profile, the opacity and the resolution.
  const bool is_raw = options.format == Format::j2k;
  const Color color = source.request.color;
  std::erase_if(expected.boxes, [&](std::string_view box) {
    const std::string_view type = box.substr(0, 4);
    if (type == "colr") return is_raw || color == Color::rgb || color == Color::ycbcr;
    return is_raw && (type == "ihdr" || type == "bpcc" || type == "cdef" || type == "resc" || type == "resd");
  });
  for (const RecoveredRange& range : recover_source_bytes(*actual.info))
    actual.trailers.emplace(range.bytes.begin(), range.bytes.end());
  if (!includes_all(actual.boxes, expected.boxes) || !preserves_metadata(*actual.info, *expected.info, options))
    lost.push_back(Loss::metadata);
  if (!includes_all(actual.segments, expected.segments)) lost.push_back(Loss::marker_segments);
  if (!includes_all(actual.trailers, expected.trailers)) lost.push_back(Loss::trailing_data);
}

void compare_jpeg(const Item& source, const Info& actual, const TranscodeOptions& options, bool parse_scans,
                  std::vector<Loss>& lost) {
  if (!preserves_jpeg_metadata(source.source, actual, source.request.tables, options.limits, parse_scans) ||
      !preserves_presentation(actual, info(source.source, options.limits), options)) {
    lost.push_back(Loss::metadata);
  }
}

void compare_jxr(const Source& source, const Info& actual, const TranscodeOptions& options, std::vector<Loss>& lost) {
  const Info expected = info(source, options.limits);
  const Input input(source);
  RangeReader range_reader(input);
  const jxr::UnreadData unread = jxr::find_unread_data(range_reader, input.size, options.limits);
  Inventory recovered;
  for (const RecoveredRange& range : recover_source_bytes(actual))
    recovered.emplace(range.bytes.begin(), range.bytes.end());
  bool lacks_tags = false;
  bool lacks_trailer = false;
  for (const ByteInterval extent : unread.ranges) {
    const std::string bytes = read_trailer(range_reader, extent);
    // The extents start with the file header if they hold tags.
    (unread.ranges.front().begin == 0 ? lacks_tags : lacks_trailer) |= !bytes.empty() && !recovered.contains(bytes);
  }
  if (lacks_tags || unread.has_next_directory || expected.orientation != 1 ||
      !preserves_metadata(actual, expected, options))
    lost.push_back(Loss::metadata);
  if (lacks_trailer) lost.push_back(Loss::trailing_data);
}

}  // namespace

void report_losses(const Item& source, const Source& copy, const TranscodeOptions& options, bool parse_scans,
                   TranscodeReport& report) {
  Contents actual = read_contents(copy, options.limits);
  const Input input(source.source);
  RangeReader range_reader(input);
  const std::string prefix = read_bytes(range_reader, {0, std::min<uint64_t>(input.size, 8)});
  const std::span signature(reinterpret_cast<const uint8_t*>(prefix.data()), prefix.size());
  if (jpeg::has_signature(signature)) {
    compare_jpeg(source, *actual.info, options, parse_scans, report.lost);
  } else if (jxr::has_signature(signature)) {
    compare_jxr(source.source, *actual.info, options, report.lost);
  } else {
    compare_jpeg2000(source, std::move(actual), options, report.lost);
  }
  for (const Loss loss : report.lost) report.notes.emplace_back(describe_loss(loss));
}

}  // namespace subband
