// Splits a JPEG or JPEG-LS stream at its markers (T.81 Annex B), without entropy decoding.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

namespace subband::jpeg {

// The second byte of each marker (T.81 Table B.1).
namespace marker {
inline constexpr uint8_t kTem = 0x01;
inline constexpr uint8_t kSof0 = 0xC0;
inline constexpr uint8_t kSof2 = 0xC2;
inline constexpr uint8_t kSof3 = 0xC3;
inline constexpr uint8_t kDht = 0xC4;
inline constexpr uint8_t kRst0 = 0xD0;
inline constexpr uint8_t kSoi = 0xD8;
inline constexpr uint8_t kEoi = 0xD9;
inline constexpr uint8_t kSos = 0xDA;
inline constexpr uint8_t kDqt = 0xDB;
inline constexpr uint8_t kDri = 0xDD;
inline constexpr uint8_t kApp0 = 0xE0;
inline constexpr uint8_t kSofJpegLs = 0xF7;
inline constexpr uint8_t kCom = 0xFE;

constexpr bool is_restart(uint8_t code) { return code >= kRst0 && code < kSoi; }
constexpr bool is_frame_header(uint8_t code) {
  return code == kSofJpegLs || ((code & 0xF0) == 0xC0 && code != kDht && code != 0xC8 && code != 0xCC);
}
}  // namespace marker

enum class SegmentKind : uint8_t {
  // A frame header, scan header, table or marker without a segment.
  coding,
  // Entropy-coded data, with its restart markers.
  entropy_data,
  // APPn or COM.
  application,
  // Bytes before a marker that belong to no segment.
  stray,
  // The bytes after EOI, or from the first that cannot be parsed.
  trailer,
};

struct Segment {
  SegmentKind kind;
  // 0 if the segment does not start with a marker.
  uint8_t marker;
  size_t offset;
  // Includes the marker and the length field.
  std::span<const uint8_t> bytes;

  [[nodiscard]] std::span<const uint8_t> get_body() const {
    return bytes.size() < 4 ? bytes.last(0) : bytes.subspan(4);
  }
  [[nodiscard]] bool is_coding_data() const { return kind <= SegmentKind::entropy_data; }
};

// Returns every byte after SOI in exactly one segment, whatever the stream holds.
class SegmentReader {
 public:
  explicit SegmentReader(std::span<const uint8_t> stream) : stream_(stream) {}

  std::optional<Segment> read_next();

 private:
  Segment read_segment_until(SegmentKind kind, uint8_t code, size_t end);

  std::span<const uint8_t> stream_;
  size_t offset_ = 2;
  uint8_t previous_marker_ = marker::kSoi;
  bool is_jpeg_ls_ = false;
};

std::vector<Segment> split_segments(std::span<const uint8_t> stream);

// Returns the offset of the 0xFF byte of the first marker from `offset` on, or the size of `bytes`.
size_t find_marker(std::span<const uint8_t> bytes, size_t offset);

// The same for the first marker that ends a scan, which RSTm does not.
size_t find_scan_end(std::span<const uint8_t> bytes, size_t offset, bool is_jpeg_ls = false);

enum class ApplicationType : uint8_t { other, comment, jfif, exif, xmp, extended_xmp, icc, mpf, photoshop, adobe };

struct ApplicationData {
  ApplicationType type;
  // The segment's body after its identifier string.
  std::span<const uint8_t> payload;
};

ApplicationData identify_application(uint8_t code, std::span<const uint8_t> body);

// What a stream's headers indicate about the color space of its components.
struct ColorIndicators {
  uint32_t component_count = 0;
  bool has_jfif = false;
  bool has_rgb_identifiers = false;
  bool has_subsampled_chroma = false;
  std::optional<uint8_t> adobe_transform;
};

// Accepts every coding process. `component_count` is 0 if there is no complete frame header.
ColorIndicators read_color_indicators(std::span<const uint8_t> stream);

}  // namespace subband::jpeg
