#include "transcode/stream_header.h"

#include <algorithm>
#include <array>
#include <set>
#include <string_view>

#include "base/byte_reader.h"
#include "base/fail.h"
#include "base/signatures.h"
#include "codecs/j2k/codestream/markers.h"
#include "codecs/j2k/codestream/tile_part_index.h"
#include "codecs/j2k/container/file_headers.h"
#include "codecs/j2k/writer/source_segments.h"
#include "codecs/jpeg/reader.h"
#include "codecs/jpeg/segments.h"

namespace subband {
namespace {

using std::literals::operator""sv;

constexpr auto kJpegImageStart = "\xFF\xD8\xFF"sv;
constexpr auto kJp2SignatureBoxHeader = "\0\0\0\x0CjP  "sv;
constexpr auto kEocMarker = "\xFF\xD9"sv;
constexpr auto kComMarker = "\xFF\x64"sv;

std::string_view to_string_view(std::span<const uint8_t> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

void add_comments(std::string_view data, Comments& comments) {
  // Lcom is 16 bits, and counts itself and Rcom, which is 0 for binary data.
  constexpr size_t kMaxChunkSize = UINT16_MAX - 4;
  for (size_t offset = 0; offset < data.size(); offset += kMaxChunkSize) {
    const std::string_view chunk = data.substr(offset, kMaxChunkSize);
    const size_t length = chunk.size() + 4;
    const std::array<char, 4> fields{static_cast<char>(length >> 8), static_cast<char>(length), 0, 0};
    comments.emplace_back(kComMarker).append(fields.data(), fields.size()).append(chunk);
  }
}

// For bytes outside any marker segment.
void add_comments_unless_padding(std::string_view data, Comments& comments) {
  if (data.find_first_not_of("\0\xFF"sv) != std::string_view::npos) add_comments(data, comments);
}

[[noreturn]] void throw_second_image(size_t offset) {
  fail(ErrorCode::unsupported, "it holds more than one image: the second starts at byte {}", offset);
}

void add_trailer(std::string_view stream, size_t offset, std::string_view signature, Comments& comments) {
  if (const size_t second = stream.find(signature, offset); second != std::string_view::npos)
    throw_second_image(second);
  add_comments_unless_padding(stream.substr(offset), comments);
}

// JFIF without a thumbnail, Adobe, and SPIFF's header and end of directory only describe the source's coding.
bool describes_jpeg_coding(const jpeg::Segment& segment) {
  struct Signature {
    int application_index;
    size_t body_size;
    std::string_view prefix;
  };
  constexpr auto kSignatures = std::to_array<Signature>(
      {{0, 14, "JFIF\0"sv}, {14, 12, "Adobe"sv}, {8, 30, "SPIFF\0"sv}, {8, 6, "\0\0\0\1\xFF\xD8"sv}});
  const std::string_view body = to_string_view(segment.get_body());
  return std::ranges::any_of(kSignatures, [&](const Signature& signature) {
    return segment.marker == jpeg::marker::kApp0 + signature.application_index && body.size() == signature.body_size &&
           body.starts_with(signature.prefix);
  });
}

struct JpegContents {
  // The first frame header of each process.
  std::vector<jpeg::Segment> frame_headers;
  bool has_dnl = false;
  // These exclude the bytes after EOI.
  Comments comments;
  // The offset after EOI.
  std::optional<size_t> end_offset;
  // The offset of a marker that no JPEG process defines, at which parsing stopped.
  std::optional<size_t> invalid_marker_offset;
};

// `trailer` is the part of a JPEG stream that `SegmentReader` did not parse. It can also start at a valid marker whose
// segment is truncated, so this checks for a reserved marker code.
bool starts_with_invalid_marker(std::span<const uint8_t> trailer) {
  constexpr uint8_t kLse = 0xF8;
  if (jpeg::find_marker(trailer, 0) != 0) return false;
  const uint8_t code = trailer[1];
  return code < 0xC0 ||
         (code >= 0xF0 && code != jpeg::marker::kSofJpegLs && code != kLse && code != jpeg::marker::kCom);
}

JpegContents read_jpeg_contents(std::span<const uint8_t> stream) {
  constexpr uint8_t kDnl = 0xDC;
  JpegContents contents;
  size_t parsed_size = std::min<size_t>(2, stream.size());
  const auto add_stray_bytes = [&](size_t end) {
    add_comments_unless_padding(to_string_view(stream).substr(parsed_size, end - parsed_size), contents.comments);
  };
  jpeg::SegmentReader reader(stream);
  while (const auto segment = reader.read_next()) {
    const uint8_t code = segment->marker;
    if (segment->kind == jpeg::SegmentKind::trailer && jpeg::has_signature(segment->bytes))
      throw_second_image(segment->offset);
    if (segment->kind == jpeg::SegmentKind::trailer && starts_with_invalid_marker(segment->bytes))
      contents.invalid_marker_offset = segment->offset;
    // TEM and RSTm have no meaning outside a scan, so they count as stray bytes.
    const bool has_marker = code >= 0xC0 && !jpeg::marker::is_restart(code);
    if (!has_marker && segment->kind != jpeg::SegmentKind::entropy_data) continue;
    add_stray_bytes(segment->offset);
    parsed_size = segment->offset + segment->bytes.size();
    if (code == jpeg::marker::kEoi) {
      contents.end_offset = parsed_size;
      return contents;
    }
    contents.has_dnl |= code == kDnl;
    if (jpeg::marker::is_frame_header(code) &&
        std::ranges::count(contents.frame_headers, code, &jpeg::Segment::marker) == 0) {
      contents.frame_headers.push_back(*segment);
    }
    if (segment->kind == jpeg::SegmentKind::application && !describes_jpeg_coding(*segment))
      add_comments(to_string_view(segment->bytes), contents.comments);
  }
  add_stray_bytes(stream.size());
  return contents;
}

// T.81 Table B.1 and T.87 Table C.1.
CodingProcess get_coding_process(uint8_t frame_marker) {
  constexpr auto kDctMarkers = std::to_array<uint8_t>({0xC0, 0xC1, 0xC2, 0xC9, 0xCA});
  if (frame_marker == jpeg::marker::kSofJpegLs) return CodingProcess::jpeg_ls;
  if (frame_marker == 0xC3) return CodingProcess::lossless;
  if (std::ranges::count(kDctMarkers, frame_marker) != 0) return CodingProcess::dct;
  fail(ErrorCode::unsupported, "its JPEG process SOF{} is hierarchical, or lossless with arithmetic coding",
       frame_marker & 15);
}

// A JPEG 2000 stream in memory. Its size bounds its metadata, and the caller checks its dimensions.
struct Jpeg2000Stream {
  explicit Jpeg2000Stream(std::span<const uint8_t> stream)
      : bytes(to_string_view(stream)),
        input(Bytes{stream, nullptr}),
        range_reader(input),
        headers(range_reader, input.size, {.samples = UINT64_MAX, .metadata_bytes = UINT64_MAX}),
        listing(j2k::list_source_segments(range_reader, headers)) {}

  [[nodiscard]] std::string_view get_bytes(ByteInterval range) const { return bytes.substr(range.begin, range.size()); }

  std::string_view bytes;
  Input input;
  RangeReader range_reader;
  j2k::FileHeaders headers;
  j2k::SourceSegments listing;
};

// Returns whether the JP2 header box has more than the image's size, depth and an enumerated color space.
bool has_header_metadata(Jpeg2000Stream& stream, ByteInterval children) {
  bool has_metadata = false;
  while (const auto box = j2k::read_box_header(stream.range_reader, children)) {
    if (box->type == j2k::make_fourcc("pclr"))
      fail(ErrorCode::unsupported, "it has a JP2 palette at byte {}", box->offset);
    const bool is_enumerated_color =
        box->type == j2k::make_fourcc("colr") && stream.get_bytes(box->contents).starts_with('\1');
    has_metadata |=
        !is_enumerated_color && box->type != j2k::make_fourcc("ihdr") && box->type != j2k::make_fourcc("bpcc");
  }
  return has_metadata;
}

// Adds the metadata boxes before the codestream. Those after it are part of the trailer.
void add_box_comments(Jpeg2000Stream& stream, Comments& comments) {
  const uint64_t codestream_offset = stream.headers.container.codestream.begin;
  ByteInterval remaining{0, stream.input.size};
  while (const auto box = j2k::read_box_header(stream.range_reader, remaining)) {
    if (box->type == j2k::make_fourcc("jp2c") && box->contents.begin == codestream_offset) return;
    const bool is_metadata = box->type == j2k::make_fourcc("jp2h")
                                 ? has_header_metadata(stream, box->contents)
                                 : box->type != j2k::make_fourcc("jP  ") && box->type != j2k::make_fourcc("ftyp");
    if (is_metadata) add_comments(stream.get_bytes({box->offset, box->contents.end}), comments);
  }
  fail(ErrorCode::unsupported, "its JP2 box lengths do not lead to the codestream at byte {}", codestream_offset);
}

// A last tile-part with Psot = 0 ends at the first EOC after its header, since packet data cannot contain that marker.
size_t find_trailer_offset(Jpeg2000Stream& stream) {
  uint64_t last_sot_offset = 0;
  for (const j2k::TilePart& tile_part :
       j2k::scan_tile_parts(stream.range_reader, stream.headers.main_header).tile_parts)
    last_sot_offset = std::max(last_sot_offset, tile_part.bytes.begin);
  if (last_sot_offset == 0 || j2k::read_sot_segment(stream.range_reader, last_sot_offset).value().length != 0)
    return stream.listing.trailer.begin;
  uint64_t header_end = last_sot_offset + j2k::marker::kSotSize;
  for (const auto* segments : {&stream.listing.segments, &stream.listing.coding_segments}) {
    for (const j2k::SourceSegment& segment : *segments) header_end = std::max(header_end, segment.range.end);
  }
  const size_t eoc_offset = stream.bytes.find(kEocMarker, header_end);
  return eoc_offset == std::string_view::npos ? stream.bytes.size() : eoc_offset + kEocMarker.size();
}

void remove_duplicates(Comments& comments) {
  std::set<std::string> seen;
  std::erase_if(comments, [&](const std::string& comment) { return !seen.insert(comment).second; });
}

std::vector<std::string_view> find_missing_comments(const Jpeg2000Stream& stream, const Comments& comments) {
  std::set<std::string_view> present;
  for (const j2k::SourceSegment& segment : stream.listing.segments) {
    if (!segment.tile_index) present.insert(stream.get_bytes(segment.range));
  }
  std::vector<std::string_view> missing(comments.begin(), comments.end());
  std::erase_if(missing, [&](std::string_view comment) { return present.contains(comment); });
  return missing;
}

}  // namespace

StreamHeader read_jpeg_header(std::span<const uint8_t> stream) {
  if (!jpeg::has_signature(stream)) fail(ErrorCode::invalid_data, "the JPEG stream has no SOI marker at byte 0");
  JpegContents contents = read_jpeg_contents(stream);
  if (contents.has_dnl) fail(ErrorCode::unsupported, "its JPEG stream defines its height in a DNL marker segment");
  StreamHeader header;
  for (const jpeg::Segment& segment : contents.frame_headers) header.process = get_coding_process(segment.marker);
  const auto reject_invalid_marker = [&] {
    if (const auto offset = contents.invalid_marker_offset) {
      fail(ErrorCode::invalid_data, "the JPEG stream has the invalid marker 0xFF{:02X} at byte {}", stream[*offset + 1],
           *offset);
    }
  };
  if (contents.frame_headers.empty()) reject_invalid_marker();
  if (contents.frame_headers.size() != 1 || contents.frame_headers.front().get_body().size() < 6) {
    fail(contents.end_offset ? ErrorCode::invalid_data : ErrorCode::truncated,
         "the JPEG stream of {} bytes does not have exactly one frame header", stream.size());
  }
  // T.81 B.2.2: P, Y, X and Nf, then Ci, Hi and Vi, and Tqi for each component.
  const std::span<const uint8_t> fields = contents.frame_headers.front().get_body();
  header.precision = fields[0];
  header.height = load_big_endian<uint16_t>(&fields[1]);
  header.width = load_big_endian<uint16_t>(&fields[3]);
  header.component_count = fields[5];
  if (header.width == 0 || header.height == 0 || header.component_count == 0) {
    fail(ErrorCode::invalid_data, "the JPEG frame header has width={}, height={} and component_count={}", header.width,
         header.height, header.component_count);
  }
  for (size_t offset = 10; offset < fields.size(); offset += 3) header.is_subsampled |= fields[offset] != fields[7];
  // subband's decoder accepts arbitrary bytes in place of EOI, and imagecodecs does not.
  if (!header.is_decodable()) reject_invalid_marker();
  header.comments = std::move(contents.comments);
  header.has_end_marker = contents.end_offset.has_value();
  if (contents.end_offset) add_trailer(to_string_view(stream), *contents.end_offset, kJpegImageStart, header.comments);
  return header;
}

StreamHeader read_jpeg2000_header(std::span<const uint8_t> bytes) {
  StreamHeader header;
  header.has_boxes = to_string_view(bytes).starts_with(kJp2SignatureBoxHeader);
  if (!header.has_boxes && !to_string_view(bytes).starts_with(kJ2kSignature))
    fail(ErrorCode::invalid_data, "the JPEG 2000 stream has no SOC and SIZ marker segment at byte 0");
  Jpeg2000Stream stream(bytes);
  const Info& info = *stream.headers.info;
  header.process = CodingProcess::jpeg2000;
  header.width = info.width;
  header.height = info.height;
  header.component_count = static_cast<int>(info.components.size());
  for (const ComponentInfo& component : info.components) {
    header.precision = std::max(header.precision, component.bits);
    header.is_subsampled |= component.subsampling_x != info.components.front().subsampling_x ||
                            component.subsampling_y != info.components.front().subsampling_y;
  }
  header.has_color_transform = stream.headers.main_header.tile_style->uses_mct;
  // `Info::reversible` covers only the main header. Byte 13 of COD is the wavelet (T.800 Table A.20).
  header.is_irreversible = std::ranges::any_of(stream.listing.coding_segments, [&](const j2k::SourceSegment& segment) {
    return segment.code == j2k::marker::kCod && segment.range.size() > 13 && stream.get_bytes(segment.range)[13] == 0;
  });
  if (header.has_boxes) add_box_comments(stream, header.comments);
  std::ranges::sort(stream.listing.segments, {}, [](const auto& segment) { return segment.range.begin; });
  for (const j2k::SourceSegment& segment : stream.listing.segments) {
    if (const auto data = stream.get_bytes(segment.range); data.starts_with(kComMarker))
      header.comments.emplace_back(data);
  }
  add_trailer(stream.bytes, find_trailer_offset(stream), kJ2kSignature, header.comments);
  remove_duplicates(header.comments);
  return header;
}

bool has_only_jpeg_tables(std::span<const uint8_t> tables) {
  const JpegContents contents = read_jpeg_contents(tables);
  return contents.comments.empty() &&
         to_string_view(tables).find_first_not_of('\0', contents.end_offset.value_or(0)) == std::string_view::npos;
}

bool has_region_of_interest(std::span<const uint8_t> codestream) {
  const Jpeg2000Stream stream(codestream);
  // The last byte of RGN is the shift (T.800 A.6.3).
  return std::ranges::any_of(stream.listing.coding_segments, [&](const j2k::SourceSegment& segment) {
    return segment.code == j2k::marker::kRgn && stream.get_bytes(segment.range).back() != 0;
  });
}

std::string insert_comments(std::span<const uint8_t> codestream, const Comments& comments) {
  if (comments.empty()) return std::string(to_string_view(codestream));
  const Jpeg2000Stream stream(codestream);
  const size_t main_header_size = stream.headers.main_header.tile_parts.begin;
  std::string result(stream.bytes.substr(0, main_header_size));
  for (const std::string_view comment : find_missing_comments(stream, comments)) result += comment;
  result += stream.bytes.substr(main_header_size);
  return result;
}

bool has_comments(std::span<const uint8_t> codestream, const Comments& comments) try {
  return comments.empty() || find_missing_comments(Jpeg2000Stream(codestream), comments).empty();
} catch (const Error&) {
  return false;
}

std::optional<Coder> read_frame_coder(std::span<const uint8_t> frame) try {
  const std::string_view bytes = to_string_view(frame);
  if (!bytes.starts_with(kJ2kSignature) || !(bytes.ends_with(kEocMarker) || bytes.ends_with("\xFF\xD9\0"sv)))
    return std::nullopt;
  return Jpeg2000Stream(frame).headers.info->coder;
} catch (const Error&) {
  return std::nullopt;
}

}  // namespace subband
