#include "geo/geojp2.h"

#include <algorithm>
#include <bit>
#include <map>
#include <utility>

#include "base/byte_writer.h"
#include "base/fail.h"
#include "base/signatures.h"
#include "base/tiff_structure.h"
#include "geo/geo_keys.h"

namespace subband::geo {
namespace {

constexpr uint16_t kTiffShortType = 3;
constexpr uint16_t kTiffFloatType = 11;
// GeoTIFF's own offsets into its tags have 16 bits. Only a list of control points can be longer.
constexpr uint64_t kMaxGeoTiffValueCount = uint64_t{1} << 20;

TiffField find_geotiff_field(const TiffIfd& ifd, uint16_t tag) {
  const TiffField field = ifd.find_field(tag);
  if (field.count > kMaxGeoTiffValueCount)
    fail(ErrorCode::invalid_data, "GeoTIFF tag {} has {} values; the limit is {}", tag, field.count,
         kMaxGeoTiffValueCount);
  return field;
}

std::vector<double> read_geotiff_doubles(TiffStructure& tiff, const TiffField& field) {
  if (field.count != 0 && field.type != TiffField::kDouble && field.type != kTiffFloatType)
    fail(ErrorCode::invalid_data, "GeoTIFF tag {} has field type {}; expected DOUBLE (12)", field.tag, field.type);
  std::vector<double> values;
  for (const uint64_t bits : tiff.read_integers(field)) {
    values.push_back(field.type == TiffField::kDouble ? std::bit_cast<double>(bits)
                                                      : std::bit_cast<float>(static_cast<uint32_t>(bits)));
  }
  return values;
}

// GDAL ignores PixelIsPoint when it reads a matrix from a GeoJP2 box, though not from a TIFF file.
bool has_matrix_transform(const Georeference& georeference) {
  return !georeference.transformation.empty() && georeference.pixel_scale.empty();
}

// Builds a big-endian TIFF file with one IFD.
class TiffBuilder {
 public:
  template <class Values>
  void add_field(uint16_t tag, uint16_t type, const Values& values) {
    if (values.empty()) return;
    Field& field = fields_[tag] = {type, values.size(), {}};
    for (const auto value : values) {
      if constexpr (std::is_floating_point_v<decltype(value)>) {
        ByteWriter(field.bytes).write_uint(std::bit_cast<uint64_t>(value), sizeof value);
      } else {
        ByteWriter(field.bytes).write_uint(value, sizeof value);
      }
    }
  }

  [[nodiscard]] std::vector<uint8_t> build() const {
    std::vector<uint8_t> bytes{'M', 'M', 0, 42, 0, 0, 0, kIfdOffset, 0, 0};
    ByteWriter writer(bytes);
    writer.write_u16(fields_.size());
    const size_t values_offset = bytes.size() + (12 * fields_.size()) + 4;
    std::vector<uint8_t> values;
    for (const auto& [tag, field] : fields_) {
      writer.write_u16(tag);
      writer.write_u16(field.type);
      writer.write_u32(field.count);
      if (field.bytes.size() <= 4) {
        writer.append(field.bytes);
        writer.write_uint(0, 4 - field.bytes.size());
      } else {
        writer.write_u32(values_offset + values.size());
        ByteWriter(values).append(field.bytes);
        values.resize(values.size() + (values.size() % 2));
      }
    }
    writer.write_u32(0);
    writer.append(values);
    return bytes;
  }

  // Two zero bytes lie between the header and the IFD.
  static constexpr uint16_t kPixelOffset = 8;

 private:
  static constexpr uint8_t kIfdOffset = 10;

  struct Field {
    uint16_t type;
    size_t count;
    std::vector<uint8_t> bytes;
  };

  std::map<uint16_t, Field> fields_;
};

}  // namespace

std::string normalize_ascii_tag(std::string_view stored) {
  std::string text(stored.substr(0, stored.find_last_not_of('\0') + 1));
  // Some writers separate strings with NUL instead of '|', at which libtiff would truncate a copy of the tag.
  std::ranges::replace(text, '\0', '|');
  return text;
}

Georeference read_geotiff(const Source& source) try {
  FileView file(source);
  if (!is_tiff(file.read_up_to(0, kSignatureBytes)))
    fail(ErrorCode::invalid_data, "the GeoTIFF tags are corrupt: there is no TIFF header");
  TiffStructure tiff(file);
  const TiffIfd ifd = tiff.read_ifd(tiff.read_first_ifd_offset());
  Georeference georeference;
  for (const uint64_t value : tiff.read_integers(find_geotiff_field(ifd, kKeyDirectoryTag)))
    georeference.key_directory.push_back(static_cast<uint16_t>(value));
  for (const auto& [tag, member] : kAsciiTags) {
    const TiffField field = find_geotiff_field(ifd, tag);
    georeference.*member = normalize_ascii_tag(file.read(field.range.begin, field.count));
  }
  for (const auto& [tag, member] : kDoubleTags)
    georeference.*member = read_geotiff_doubles(tiff, find_geotiff_field(ifd, tag));
  return georeference;
} catch (const Truncation&) {
  fail(ErrorCode::invalid_data, "the GeoTIFF tags are corrupt: an offset exceeds the size of their TIFF structure");
}

Georeference read_geojp2(std::span<const uint8_t> data) {
  Georeference georeference = read_geotiff(Bytes{data, nullptr});
  if (has_matrix_transform(georeference)) clear_pixel_is_point(georeference);
  enable_vertical_crs(georeference);
  return georeference;
}

UuidBox make_geojp2_box(Georeference georeference) {
  if (const auto transform = get_transform(georeference); transform && !georeference.transformation.empty()) {
    // See `has_matrix_transform`. GDAL would also prefer any tie point to the matrix.
    clear_pixel_is_point(georeference);
    set_transform(georeference, *transform);
  }
  TiffBuilder builder;
  // ImageWidth, ImageLength, BitsPerSample, Compression, PhotometricInterpretation, StripOffsets, SamplesPerPixel,
  // RowsPerStrip and StripByteCounts.
  constexpr auto kImageFields = std::to_array<std::pair<uint16_t, uint16_t>>({{256, 1},
                                                                              {257, 1},
                                                                              {258, 8},
                                                                              {259, 1},
                                                                              {262, 1},
                                                                              {273, TiffBuilder::kPixelOffset},
                                                                              {277, 1},
                                                                              {278, 1},
                                                                              {279, 1}});
  for (const auto& [tag, value] : kImageFields) builder.add_field(tag, kTiffShortType, std::array{value});
  builder.add_field(kKeyDirectoryTag, kTiffShortType, georeference.key_directory);
  for (const auto& [tag, member] : kAsciiTags) {
    if (!(georeference.*member).empty()) builder.add_field(tag, TiffField::kAscii, georeference.*member + '\0');
  }
  for (const auto& [tag, member] : kDoubleTags) builder.add_field(tag, TiffField::kDouble, georeference.*member);
  return {kGeoJp2Id, builder.build()};
}

}  // namespace subband::geo
