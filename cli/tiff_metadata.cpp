#include <set>

#include "base/byte_writer.h"
#include "base/fail.h"
#include "base/text.h"
#include "base/tiff_structure.h"
#include "codecs/jpeg/headers.h"
#include "geo/geo_keys.h"
#include "geo/geojp2.h"
#include "input_metadata.h"
#include "transcode/source_bytes.h"

namespace subband::cli {
namespace {

constexpr uint16_t kOrientationTag = 274;
constexpr uint16_t kXResolutionTag = 282;
constexpr uint16_t kYResolutionTag = 283;
constexpr uint16_t kResolutionUnitTag = 296;
constexpr uint16_t kXmpTag = 700;
constexpr uint16_t kIptcTag = 33723;
constexpr uint16_t kIccProfileTag = 34675;
constexpr uint16_t kMakerNoteTag = 37500;
// Inclusive ranges of the tags that describe how the samples are stored, or that have a box of their own.
constexpr auto kStorageTags = std::to_array<std::pair<uint16_t, uint16_t>>({
    {254, 259},      // NewSubfileType to Compression
    {262, 266},      // PhotometricInterpretation to FillOrder
    {273, 273},      // StripOffsets
    {277, 279},      // SamplesPerPixel to StripByteCounts
    {284, 284},      // PlanarConfiguration
    {288, 289},      // FreeOffsets, FreeByteCounts
    {292, 293},      // T4Options, T6Options
    {317, 317},      // Predictor
    {320, 320},      // ColorMap
    {322, 332},      // TileWidth to InkSet
    {338, 339},      // ExtraSamples, SampleFormat
    {347, 347},      // JPEGTables
    {512, 532},      // Old-style JPEG and YCbCr
    {700, 700},      // XMP
    {32995, 32998},  // SGI's Matteing to TileDepth
    {33723, 33723},  // IPTC
    {34675, 34675},  // ICC profile
    {50674, 50674},  // LercParameters
});

// Writes fields of the source as an EXIF payload, which is a classic TIFF file without an image. The payload has the
// source's byte order, so that values are copied unchanged.
class ExifWriter {
 public:
  ExifWriter(FileView& file, TiffStructure& tiff, MetadataBuilder& builder, std::vector<std::string>& warnings)
      : file_(file), tiff_(tiff), builder_(builder), warnings_(warnings) {}

  std::vector<uint8_t> write_payload(const std::vector<TiffField>& fields) {
    bytes_.assign(kHeaderBytes, is_big_endian() ? 'M' : 'I');
    patch_uint(2, 42, 2);
    patch_uint(4, write_ifd(fields, 0), 4);
    return std::move(bytes_);
  }

  // The values of the copied LONG fields, any of which may be a file offset.
  std::set<uint64_t> possible_offsets;

 private:
  static constexpr size_t kHeaderBytes = 8;
  static constexpr size_t kEntryBytes = 12;
  static constexpr int kMaxDepth = 4;

  [[nodiscard]] bool is_big_endian() const { return tiff_.get_byte_order() == std::endian::big; }

  void patch_uint(size_t offset, uint64_t value, size_t length) {
    ByteWriter(bytes_).patch_uint(offset, value, length);
    if (!is_big_endian()) std::ranges::reverse(std::span(bytes_).subspan(offset, length));
  }

  // Returns the offset of `size` new bytes, which TIFF requires to be even.
  size_t allocate_bytes(uint64_t size) {
    const size_t offset = bytes_.size() + (bytes_.size() % 2);
    builder_.check_capacity(offset + size);
    bytes_.resize(offset + size);
    return offset;
  }

  // Returns the offset of the copy, or 0 if `pointer` does not lead to one valid IFD.
  size_t write_child_ifd(const TiffField& pointer, int depth) {
    try {
      const std::vector<uint64_t> offsets = tiff_.read_integers(pointer);
      if (offsets.size() == 1 && offsets.front() == 0) return 0;
      if (offsets.size() == 1 && depth < kMaxDepth) return write_ifd(tiff_.read_ifd(offsets.front()).fields, depth + 1);
    } catch (const Truncation&) {  // NOLINT(bugprone-empty-catch): reported below.
    }
    std::string warning = format_text("TIFF tag {} does not point to one valid IFD, and is not kept", pointer.tag);
    if (std::ranges::count(warnings_, warning) == 0) warnings_.push_back(std::move(warning));
    return 0;
  }

  size_t write_ifd(const std::vector<TiffField>& fields, int depth) {
    const size_t ifd_offset = allocate_bytes(2 + (fields.size() * kEntryBytes) + 4);
    size_t entry_count = 0;
    for (const TiffField& field : fields) {
      const size_t entry_offset = ifd_offset + 2 + (entry_count * kEntryBytes);
      if (field.is_ifd_pointer()) {
        const size_t child_offset = write_child_ifd(field, depth);
        if (child_offset == 0) continue;
        patch_uint(entry_offset + 8, child_offset, 4);
      } else {
        write_value(field, entry_offset + 8);
      }
      patch_uint(entry_offset, field.tag, 2);
      patch_uint(entry_offset + 2, field.is_ifd_pointer() ? TiffField::kLong : field.type, 2);
      patch_uint(entry_offset + 4, field.count, 4);
      ++entry_count;
    }
    patch_uint(ifd_offset, entry_count, 2);
    return ifd_offset;
  }

  void write_value(const TiffField& field, size_t inline_offset) {
    size_t offset = inline_offset;
    if (field.range.size() > 4) {
      offset = allocate_bytes(field.range.size());
      patch_uint(inline_offset, offset, 4);
    }
    std::ranges::copy(file_.read(field.range.begin, field.range.size()), std::span(bytes_).subspan(offset).begin());
    // Offsets inside a MakerNote refer to its position in the source, which only the source bytes box records.
    if (field.tag == kMakerNoteTag) builder_.add_source_range(field.range);
    if (field.type == TiffField::kLong || field.type == TiffField::kLong8) {
      for (const uint64_t value : tiff_.read_integers(field)) possible_offsets.insert(value);
    }
  }

  FileView& file_;
  TiffStructure& tiff_;
  MetadataBuilder& builder_;
  std::vector<std::string>& warnings_;
  std::vector<uint8_t> bytes_;
};

// The resolution box needs a unit. Without one the tags give an aspect ratio, or a scale in ImageJ's own unit.
bool has_unitless_scale(FileView& file, TiffStructure& tiff, const TiffIfd& ifd) {
  constexpr uint64_t kNoUnit = 1;
  if (tiff.read_integers(ifd.find_field(kResolutionUnitTag)) != std::vector{kNoUnit}) return false;
  return std::ranges::any_of(std::array{kXResolutionTag, kYResolutionTag}, [&](uint16_t tag) {
    const ByteInterval range = ifd.find_field(tag).range;
    const std::string_view rational = file.read(range.begin, range.size());
    return rational.size() == 8 && rational.substr(0, 4) != rational.substr(4);
  });
}

bool is_descriptive_field(TiffStructure& tiff, const TiffField& field, bool keeps_resolution) {
  if (field.tag == kXResolutionTag || field.tag == kYResolutionTag || field.tag == kResolutionUnitTag)
    return keeps_resolution;
  if (field.tag == kOrientationTag) return tiff.read_integers(field) != std::vector<uint64_t>{1};
  return std::ranges::none_of(kStorageTags,
                              [&](auto tags) { return tags.first <= field.tag && field.tag <= tags.second; });
}

// Keeps each unreferenced range that one of `offsets` points into, follows the header or ends the file. The other
// ranges are free space, which may be as large as the image if the file was updated in place.
void add_private_ranges(FileView& file, const std::set<uint64_t>& offsets, MetadataBuilder& builder) {
  constexpr uint64_t kBigTiffHeaderBytes = 16;
  for (const ByteInterval gap : TiffStructure(file).find_unreferenced_ranges()) {
    const auto offset = offsets.lower_bound(gap.begin);
    const bool is_target = offset != offsets.end() && *offset < gap.end;
    if (is_target || gap.begin <= kBigTiffHeaderBytes || gap.end == file.size()) builder.add_source_range(gap);
  }
}

}  // namespace

std::vector<UuidBox> read_tiff_metadata(FileView& file, const Limits& limits, bool keeps_profile,
                                        std::vector<std::string>& warnings) {
  MetadataBuilder builder(file, limits);
  try {
    TiffStructure tiff(file);
    TiffIfd ifd = tiff.read_ifd(tiff.read_first_ifd_offset());
    builder.add_box(jpeg::kXmpId, ifd.find_field(kXmpTag).range);
    builder.add_box(kIptcId, ifd.find_field(kIptcTag).range);
    if (keeps_profile) builder.add_source_range(ifd.find_field(kIccProfileTag).range);
    const bool keeps_resolution = has_unitless_scale(file, tiff, ifd);
    std::erase_if(ifd.fields,
                  [&](const TiffField& field) { return !is_descriptive_field(tiff, field, keeps_resolution); });
    ExifWriter writer(file, tiff, builder, warnings);
    if (!ifd.fields.empty()) builder.add_box(jpeg::kExifId, writer.write_payload(ifd.fields));
    add_private_ranges(file, writer.possible_offsets, builder);
  } catch (const Truncation&) {
    warnings.push_back(
        format_text("a TIFF offset exceeds the file size {}, so some metadata may be lost", file.size()));
  }
  return builder.release_boxes();
}

void add_geojp2_box(const Source& tiff, std::vector<UuidBox>& boxes, std::vector<std::string>& warnings) {
  try {
    geo::Georeference georeference = geo::read_geotiff(tiff);
    if (!geo::has_coordinates(georeference)) fail(ErrorCode::invalid_data, "they define no CRS and no coordinates");
    // An RPC model implies WGS 84.
    if (!geo::has_crs(georeference) && georeference.rpc_coefficients.empty())
      warnings.emplace_back("the GeoTIFF tags define no CRS, so the GeoJP2 box has coordinates without one");
    // Lossy coding changes the samples that have this value.
    georeference.nodata.clear();
    boxes.push_back(geo::make_geojp2_box(std::move(georeference)));
  } catch (const Error& error) {
    if (error.code() != ErrorCode::invalid_data) throw;
    warnings.push_back(format_text("the GeoTIFF tags are kept only in the EXIF box: {}", error.what()));
  }
}

}  // namespace subband::cli
