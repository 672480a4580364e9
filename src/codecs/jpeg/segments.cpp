#include "codecs/jpeg/segments.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

namespace subband::jpeg {
namespace {

using std::literals::operator""sv;

struct Signature {
  uint8_t marker;
  std::string_view identifier;
  size_t min_payload_size;
  ApplicationType type;
};

constexpr auto kSignatures = std::to_array<Signature>({
    {marker::kApp0, "JFIF\0"sv, 9, ApplicationType::jfif},
    {marker::kApp0 + 1, "Exif\0\0"sv, 0, ApplicationType::exif},
    {marker::kApp0 + 1, "http://ns.adobe.com/xap/1.0/\0"sv, 0, ApplicationType::xmp},
    {marker::kApp0 + 1, "http://ns.adobe.com/xmp/extension/\0"sv, 0, ApplicationType::extended_xmp},
    {marker::kApp0 + 2, "ICC_PROFILE\0"sv, 2, ApplicationType::icc},
    {marker::kApp0 + 2, "MPF\0"sv, 0, ApplicationType::mpf},
    {marker::kApp0 + 13, "Photoshop 3.0\0"sv, 0, ApplicationType::photoshop},
    {marker::kApp0 + 14, "Adobe"sv, 7, ApplicationType::adobe},
    {marker::kCom, ""sv, 0, ApplicationType::comment},
});

// Each component has an identifier, sampling factors and a table selector (T.81 B.2.2).
void read_frame_components(std::span<const uint8_t> body, ColorIndicators& indicators) {
  constexpr size_t kFirstComponent = 6;
  if (body.size() < kFirstComponent || body.size() < kFirstComponent + (3 * size_t{body[5]})) return;
  indicators.component_count = body[5];
  if (indicators.component_count < 3) return;
  const auto fields = body.subspan(kFirstComponent);
  const std::array identifiers{fields[0], fields[3], fields[6]};
  indicators.has_rgb_identifiers = std::ranges::equal(identifiers, "RGB"sv) || std::ranges::equal(identifiers, "rgb"sv);
  const auto is_subsampled = [luma = fields[1]](uint8_t chroma) {
    return chroma >> 4 < luma >> 4 || (chroma & 15) < (luma & 15);
  };
  indicators.has_subsampled_chroma = is_subsampled(fields[4]) && is_subsampled(fields[7]);
}

}  // namespace

size_t find_marker(std::span<const uint8_t> bytes, size_t offset) {
  while (offset + 1 < bytes.size()) {
    // Between segments the first byte is the marker's, which saves the call.
    const void* const found =
        bytes[offset] == 0xFF ? &bytes[offset] : std::memchr(&bytes[offset], 0xFF, bytes.size() - 1 - offset);
    if (found == nullptr) break;
    offset = static_cast<size_t>(static_cast<const uint8_t*>(found) - bytes.data()) + 1;
    if (bytes[offset] != 0 && bytes[offset] != 0xFF) return offset - 1;
  }
  return bytes.size();
}

Segment SegmentReader::read_segment_until(SegmentKind kind, uint8_t code, size_t end) {
  previous_marker_ = code;
  const size_t begin = std::exchange(offset_, end);
  return {kind, code, begin, stream_.subspan(begin, end - begin)};
}

// JPEG-LS stuffs one zero bit after 0xFF, not a zero byte (T.87 9.1).
size_t find_scan_end(std::span<const uint8_t> bytes, size_t offset, bool is_jpeg_ls) {
  size_t end = find_marker(bytes, offset);
  while (end != bytes.size() && (marker::is_restart(bytes[end + 1]) || (is_jpeg_ls && bytes[end + 1] < 0x80)))
    end = find_marker(bytes, end + 2);
  return end;
}

std::optional<Segment> SegmentReader::read_next() {
  constexpr uint8_t kJpegLsParameters = 0xF8;
  const size_t size = stream_.size();
  if (offset_ >= size) return std::nullopt;
  if (previous_marker_ == marker::kSos)
    return read_segment_until(SegmentKind::entropy_data, 0, find_scan_end(stream_, offset_, is_jpeg_ls_));
  const size_t start = previous_marker_ == marker::kEoi ? size : find_marker(stream_, offset_);
  if (start != offset_) return read_segment_until(start == size ? SegmentKind::trailer : SegmentKind::stray, 0, start);

  const uint8_t code = stream_[start + 1];
  if (code == marker::kTem || code == marker::kEoi || marker::is_restart(code))
    return read_segment_until(SegmentKind::coding, code, start + 2);
  const bool is_application = code == marker::kCom || (code & 0xF0) == marker::kApp0;
  const bool is_coding = (code >= 0xC0 && code < marker::kApp0 && code != marker::kSoi) || code == marker::kSofJpegLs ||
                         code == kJpegLsParameters;
  if ((!is_application && !is_coding) || size - start < 4) return read_segment_until(SegmentKind::trailer, 0, size);
  const size_t end = start + 2 + std::max<size_t>((size_t{stream_[start + 2]} << 8) | stream_[start + 3], 2);
  if (end > size) return read_segment_until(SegmentKind::trailer, 0, size);
  is_jpeg_ls_ |= code == marker::kSofJpegLs;
  return read_segment_until(is_application ? SegmentKind::application : SegmentKind::coding, code, end);
}

std::vector<Segment> split_segments(std::span<const uint8_t> stream) {
  std::vector<Segment> segments;
  SegmentReader reader(stream);
  while (const auto segment = reader.read_next()) segments.push_back(*segment);
  return segments;
}

ApplicationData identify_application(uint8_t code, std::span<const uint8_t> body) {
  for (const auto& [expected_code, identifier, min_payload_size, type] : kSignatures) {
    if (code == expected_code && body.size() >= identifier.size() + min_payload_size &&
        std::ranges::equal(body.first(identifier.size()), identifier)) {
      return {type, body.subspan(identifier.size())};
    }
  }
  return {ApplicationType::other, body};
}

ColorIndicators read_color_indicators(std::span<const uint8_t> stream) {
  ColorIndicators indicators;
  bool is_lossless = false;
  SegmentReader reader(stream);
  for (auto segment = reader.read_next(); segment && segment->marker != marker::kSos; segment = reader.read_next()) {
    if (marker::is_frame_header(segment->marker)) read_frame_components(segment->get_body(), indicators);
    is_lossless |= segment->marker == marker::kSof3;
    const auto [type, payload] = identify_application(segment->marker, segment->get_body());
    if (type == ApplicationType::jfif) indicators.has_jfif = true;
    if (type == ApplicationType::adobe) indicators.adobe_transform = payload[6];
  }
  // Converting to YCbCr would lose precision, so in a lossless stream a JFIF segment is only an encoder's default.
  indicators.has_jfif &= !is_lossless;
  return indicators;
}

}  // namespace subband::jpeg
