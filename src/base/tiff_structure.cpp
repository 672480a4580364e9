#include "base/tiff_structure.h"

#include <array>
#include <set>
#include <utility>

namespace subband {
namespace {

// Pairs of an offsets tag and its byte counts tag: strips, tiles, and JPEG XR's image and alpha planes.
constexpr std::array<std::pair<uint16_t, uint16_t>, 4> kSegmentTags{
    {{273, 279}, {324, 325}, {0xBCC0, 0xBCC1}, {0xBCC2, 0xBCC3}}};
// SubIFDs, global parameters, EXIF, GPS and interoperability.
constexpr std::array<uint16_t, 5> kIfdPointerTags{330, 400, 34665, 34853, 40965};
constexpr uint16_t kIfdType = 13;
constexpr uint16_t kIfd8Type = 18;
constexpr uint64_t kBigTiffVersion = 43;
// Indexed by field type.
constexpr std::array<uint8_t, 19> kValueBytes{0, 1, 1, 2, 4, 8, 1, 1, 2, 4, 8, 4, 8, 4, 0, 0, 8, 8, 8};

}  // namespace

bool TiffField::is_ifd_pointer() const {
  return type == kIfdType || type == kIfd8Type || std::ranges::count(kIfdPointerTags, tag) != 0;
}

TiffField TiffIfd::find_field(uint16_t tag) const {
  const auto field = std::ranges::find(fields, tag, &TiffField::tag);
  return field != fields.end() ? *field : TiffField{};
}

TiffStructure::TiffStructure(FileView& file)
    : file_(file),
      byte_order_(file.read(0, 1) == "M" ? std::endian::big : std::endian::little),
      offset_bytes_(read_uint(2, 2) == kBigTiffVersion ? 8 : 4),
      remaining_reads_(static_cast<int64_t>(file.size())) {}

TiffIfd TiffStructure::read_ifd(uint64_t offset) {
  const size_t count_bytes = offset_bytes_ == 8 ? 8 : 2;
  const uint64_t entry_count = read_uint(offset, count_bytes);
  TiffIfd ifd;
  ifd.range = {offset, offset};
  offset += count_bytes;
  for (uint64_t index = 0; index < entry_count; ++index, offset += 4 + (2 * offset_bytes_)) {
    if (--remaining_reads_ <= 0) return ifd;
    const auto tag = static_cast<uint16_t>(read_uint(offset, 2));
    const auto type = static_cast<uint16_t>(read_uint(offset + 2, 2));
    const uint64_t count = read_uint(offset + 4, offset_bytes_);
    if (type >= kValueBytes.size() || kValueBytes[type] == 0) continue;
    file_.require_range(0, count);  // The product below cannot overflow.
    const uint64_t size = count * kValueBytes[type];
    uint64_t value_offset = offset + 4 + offset_bytes_;
    if (size > offset_bytes_) value_offset = read_uint(value_offset, offset_bytes_);
    file_.require_range(value_offset, size);
    ifd.fields.push_back({tag, type, count, {value_offset, value_offset + size}});
  }
  ifd.next_offset = read_uint(offset, offset_bytes_);
  ifd.range.end = offset + offset_bytes_;
  return ifd;
}

std::vector<uint64_t> TiffStructure::read_integers(const TiffField& field) {
  const size_t value_bytes = kValueBytes[field.type];
  std::vector<uint64_t> values;
  for (uint64_t index = 0; index < field.count && remaining_reads_ > 0; ++index, --remaining_reads_) {
    values.push_back(read_uint(field.range.begin + (index * value_bytes), value_bytes));
  }
  return values;
}

std::vector<ByteInterval> TiffStructure::find_referenced_ranges() {
  // A cloud-optimized GeoTIFF describes its layout before the first IFD, and surrounds each tile with two 4-byte words.
  const bool has_gdal_layout = file_.read_up_to(2 * offset_bytes_, 32).starts_with("GDAL_STRUCTURAL_METADATA_SIZE=");
  const uint64_t margin = has_gdal_layout ? 4 : 0;
  std::vector<uint64_t> ifd_offsets{read_first_ifd_offset()};
  std::vector<ByteInterval> ranges{{0, has_gdal_layout ? ifd_offsets.front() : 2 * offset_bytes_}};
  std::set<uint64_t> visited_offsets{0};
  for (size_t index = 0; index < ifd_offsets.size() && remaining_reads_ > 0; ++index) {
    if (!visited_offsets.insert(ifd_offsets[index]).second) continue;
    const TiffIfd ifd = read_ifd(ifd_offsets[index]);
    ranges.push_back(ifd.range);
    ifd_offsets.push_back(ifd.next_offset);
    for (const TiffField& field : ifd.fields) {
      ranges.push_back(field.range);
      if (field.is_ifd_pointer()) std::ranges::copy(read_integers(field), std::back_inserter(ifd_offsets));
    }
    for (const auto& [offsets_tag, sizes_tag] : kSegmentTags) {
      const std::vector<uint64_t> offsets = read_integers(ifd.find_field(offsets_tag));
      const std::vector<uint64_t> sizes = read_integers(ifd.find_field(sizes_tag));
      for (size_t segment = 0; segment < std::min(offsets.size(), sizes.size()); ++segment) {
        const uint64_t offset = offsets[segment];
        if (sizes[segment] == 0) continue;
        file_.require_range(offset, sizes[segment]);
        ranges.push_back({offset - std::min(margin, offset), offset + sizes[segment] + margin});
      }
    }
  }
  return ranges;
}

std::vector<ByteInterval> TiffStructure::find_unreferenced_ranges() {
  std::vector<ByteInterval> referenced_ranges = find_referenced_ranges();
  referenced_ranges.push_back({file_.size(), file_.size()});
  std::ranges::sort(referenced_ranges, {}, &ByteInterval::begin);
  std::vector<ByteInterval> gaps;
  uint64_t end = 0;
  for (const ByteInterval range : referenced_ranges) {
    if (range.begin > end && !file_.is_zero_filled({end, range.begin})) gaps.push_back({end, range.begin});
    end = std::max(end, range.end);
  }
  return gaps;
}

}  // namespace subband
