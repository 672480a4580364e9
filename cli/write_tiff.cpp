#include <tiffio.h>

#include <algorithm>
#include <array>
#include <cerrno>

#include "base/fail.h"
#include "writers.h"

namespace subband::cli {
namespace {

constexpr size_t kStripBytes = size_t{256} << 10;
// Classic TIFF has 32-bit offsets. The margin is for the tags.
constexpr uint64_t kMaxClassicTiffBytes = (uint64_t{1} << 32) - (uint64_t{1} << 20);

int get_photometric(ColorSpace color) {
  switch (color) {
    case ColorSpace::rgb: return PHOTOMETRIC_RGB;
    case ColorSpace::ycbcr: return PHOTOMETRIC_YCBCR;
    case ColorSpace::cmyk: return PHOTOMETRIC_SEPARATED;
    default: return PHOTOMETRIC_MINISBLACK;
  }
}

// TIFF scales CIELab differently from JPEG 2000 and has no YCbCr with extra channels, so both are written as
// unspecified bands.
Raster restrict_to_tiff_colors(Raster raster) {
  if (raster.color == ColorSpace::lab || (raster.color == ColorSpace::ycbcr && raster.channels.size() > 3)) {
    raster.color = ColorSpace::unknown;
  }
  return raster;
}

// Writes uncompressed strips.
class TiffWriter : public RowWriter {
 public:
  TiffWriter(OutputFile& file, const Raster& raster)
      : file_(file),
        row_bytes_(raster.get_row_bytes()),
        strip_rows_(std::clamp<int64_t>(static_cast<int64_t>(kStripBytes / row_bytes_), 1, raster.height)) {
    const std::unique_ptr<TIFFOpenOptions, decltype(&TIFFOpenOptionsFree)> options(TIFFOpenOptionsAlloc(),
                                                                                   TIFFOpenOptionsFree);
    TIFFOpenOptionsSetErrorHandlerExtR(options.get(), on_error, this);
    const bool is_bigtiff = row_bytes_ * raster.height + raster.icc.size() > kMaxClassicTiffBytes;
    tiff_.reset(TIFFFdOpenExt(file.descriptor(), "TIFF", is_bigtiff ? "w8" : "w", options.get()));
    check_result(tiff_ != nullptr);
    write_tags(restrict_to_tiff_colors(raster));
  }

  void write_rows(const uint8_t* rows, int64_t count) override {
    while (count > 0) {
      // A repeated TIFFWriteRawStrip call appends to the strip.
      const int64_t row_count = std::min(count, strip_rows_ - next_row_ % strip_rows_);
      const auto size = static_cast<tmsize_t>(row_bytes_ * row_count);
      check_result(TIFFWriteRawStrip(tiff_.get(), next_row_ / strip_rows_, const_cast<uint8_t*>(rows), size) == size);
      rows += size;
      next_row_ += row_count;
      count -= row_count;
    }
  }

  std::vector<std::string> finish() override {
    check_result(TIFFWriteDirectory(tiff_.get()) == 1);
    tiff_.reset();
    return {};
  }

 private:
  void write_tags(const Raster& raster) {
    set_field(TIFFTAG_IMAGEWIDTH, static_cast<uint32_t>(raster.width));
    set_field(TIFFTAG_IMAGELENGTH, static_cast<uint32_t>(raster.height));
    set_field(TIFFTAG_ROWSPERSTRIP, static_cast<uint32_t>(strip_rows_));
    set_field(TIFFTAG_SAMPLESPERPIXEL, static_cast<int>(raster.channels.size()));
    set_field(TIFFTAG_BITSPERSAMPLE, static_cast<int>(8 * size_of(raster.type)));
    const char kind = to_string(raster.type).front();
    set_field(TIFFTAG_SAMPLEFORMAT,
              kind == 'f' ? SAMPLEFORMAT_IEEEFP : (kind == 'u' ? SAMPLEFORMAT_UINT : SAMPLEFORMAT_INT));
    set_field(TIFFTAG_PLANARCONFIG, PLANARCONFIG_CONTIG);
    set_field(TIFFTAG_PHOTOMETRIC, get_photometric(raster.color));
    if (raster.color == ColorSpace::ycbcr) set_field(TIFFTAG_YCBCRSUBSAMPLING, 1, 1);
    std::vector<uint16_t> extras;
    for (const ChannelInfo& channel : std::span(raster.channels).subspan(raster.get_color_channel_count())) {
      const uint16_t alpha = channel.alpha == Alpha::straight ? EXTRASAMPLE_UNASSALPHA : EXTRASAMPLE_ASSOCALPHA;
      extras.push_back(channel.alpha == Alpha::none ? EXTRASAMPLE_UNSPECIFIED : alpha);
    }
    if (!extras.empty()) set_field(TIFFTAG_EXTRASAMPLES, static_cast<int>(extras.size()), extras.data());
    if (!raster.icc.empty()) set_field(TIFFTAG_ICCPROFILE, static_cast<uint32_t>(raster.icc.size()), raster.icc.data());
    if (raster.georeference) write_geotiff_tags(*raster.georeference);
  }

  void write_geotiff_tags(const geo::Georeference& georeference) {
    set_geotiff_field(geo::kKeyDirectoryTag, TIFF_SHORT, georeference.key_directory);
    for (const auto& [tag, member] : geo::kDoubleTags) set_geotiff_field(tag, TIFF_DOUBLE, georeference.*member);
    for (const auto& [tag, member] : geo::kAsciiTags) set_geotiff_field(tag, TIFF_ASCII, georeference.*member);
  }

  // libtiff writes only tags that are registered. Some versions predefine these, and keep their own definition.
  template <class Values>
  void set_geotiff_field(uint32_t tag, TIFFDataType type, const Values& values) {
    if (values.empty()) return;
    const TIFFFieldInfo definition{
        tag, TIFF_VARIABLE2, TIFF_VARIABLE2, type, FIELD_CUSTOM, 1, 1, const_cast<char*>("GeoTIFF")};
    check_result(TIFFMergeFieldInfo(tiff_.get(), &definition, 1) == 0);
    if (TIFFFieldPassCount(TIFFFieldWithTag(tiff_.get(), tag)) == 0) return set_field(tag, values.data());
    // The count of a string includes its NUL.
    set_field(tag, static_cast<uint32_t>(values.size() + (type == TIFF_ASCII ? 1 : 0)), values.data());
  }

  template <class... Values>
  void set_field(uint32_t tag, Values... values) {
    check_result(TIFFSetField(tiff_.get(), tag, values...) == 1);
  }

  void check_result(bool succeeded) const {
    if (succeeded) return;
    // libtiff's message for a failed write omits errno.
    if (errno == ENOSPC || errno == EDQUOT || errno == EFBIG || errno == EIO) file_.fail_with_errno();
    fail(ErrorCode::io, "cannot write TIFF: {}", message_.data());
  }

  static int on_error(TIFF*, void* context, const char*, const char* format, va_list arguments) {
    auto& message = static_cast<TiffWriter*>(context)->message_;
    std::vsnprintf(message.data(), message.size(), format, arguments);
    return 1;
  }

  OutputFile& file_;
  size_t row_bytes_;
  int64_t strip_rows_;
  int64_t next_row_ = 0;
  std::array<char, 256> message_{};
  // Unlike TIFFClose, TIFFCleanup leaves the descriptor to its owner.
  std::unique_ptr<TIFF, decltype(&TIFFCleanup)> tiff_{nullptr, TIFFCleanup};
};

}  // namespace

std::unique_ptr<RowWriter> make_tiff_writer(OutputFile& file, const Raster& raster) {
  return std::make_unique<TiffWriter>(file, raster);
}

}  // namespace subband::cli
