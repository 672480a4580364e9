#include "input_metadata.h"

#include "base/fail.h"
#include "codecs/jpeg/headers.h"
#include "geo/geojp2.h"
#include "transcode/source_bytes.h"

namespace subband::cli {
namespace {

// An upper bound for the header of a box, and for that of a record in the source bytes box.
constexpr uint64_t kMaxHeaderBytes = 32;

std::string_view get_text(const UuidBox& box) {
  return {reinterpret_cast<const char*>(box.data.data()), box.data.size()};
}

}  // namespace

void MetadataBuilder::check_capacity(uint64_t size) const {
  if (size > max_bytes_ - used_bytes_) {
    fail(ErrorCode::limit_exceeded, "at least {} bytes of metadata exceed the limit metadata_bytes={}",
         used_bytes_ + size, max_bytes_);
  }
}

void MetadataBuilder::reserve_bytes(uint64_t size) {
  check_capacity(size + kMaxHeaderBytes);
  used_bytes_ += size + kMaxHeaderBytes;
}

std::vector<uint8_t> MetadataBuilder::read_range(ByteInterval range) {
  check_capacity(range.size());
  const std::string_view bytes = file_.read(range.begin, range.size());
  return {bytes.begin(), bytes.end()};
}

void MetadataBuilder::add_box(const std::array<uint8_t, 16>& id, std::vector<uint8_t> data) {
  if (data.empty()) return;
  reserve_bytes(data.size());
  boxes_.push_back({id, std::move(data)});
}

void MetadataBuilder::add_source_range(ByteInterval range) {
  reserve_bytes(range.size());
  source_ranges_.push_back(range);
}

std::vector<UuidBox> MetadataBuilder::release_boxes() {
  if (source_ranges_.empty()) return std::move(boxes_);
  std::ranges::sort(source_ranges_, {}, &ByteInterval::begin);
  UuidBox& box = boxes_.emplace_back(kSourceBytesId);
  for (const ByteInterval range : source_ranges_) {
    const std::string_view bytes = file_.read(range.begin, range.size());
    const SourceRange record{range.begin, {reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size()}};
    std::ranges::copy(make_source_bytes_box({&record, 1}, {}, {}).data, std::back_inserter(box.data));
  }
  return std::move(boxes_);
}

int find_orientation(const std::vector<UuidBox>& boxes) {
  using std::literals::operator""sv;
  int orientation = 1;
  for (const UuidBox& box : boxes) {
    const std::string_view text = get_text(box);
    if (box.id == jpeg::kExifId) {
      // Tag 274 with one SHORT, in either byte order.
      const std::string_view entry = text.starts_with("MM") ? "\1\x12\0\3\0\0\0\1\0"sv : "\x12\1\3\0\1\0\0\0"sv;
      const size_t offset = text.find(entry);
      if (offset != std::string_view::npos && offset + entry.size() < text.size())
        return box.data[offset + entry.size()];
    } else if (box.id == jpeg::kXmpId) {
      // The property is an attribute or an element.
      const size_t offset = text.find_first_of("0123456789", text.find("tiff:Orientation"));
      if (offset != std::string_view::npos) orientation = text[offset] - '0';
    }
  }
  return orientation;
}

std::string_view get_metadata_name(const UuidBox& box) {
  if (box.id == jpeg::kExifId) return "EXIF and TIFF tags";
  if (box.id == jpeg::kXmpId) return "XMP";
  if (box.id == geo::kGeoJp2Id) return "the georeferencing";
  return box.id == kIptcId ? "IPTC" : "text and private data";
}

}  // namespace subband::cli
