#include <tiffio.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cmath>
#include <cstring>
#include <system_error>

#include "base/fail.h"
#include "base/geometry.h"
#include "base/icc.h"
#include "base/text.h"
#include "input_metadata.h"
#include "readers.h"

namespace subband::cli {
namespace {

// A larger strip is decoded scanline by scanline.
constexpr uint64_t kMaxBufferedStripBytes = 16 << 20;
constexpr uint32_t kMetaMorphPlanesTag = 33629;
// Any one of these can georeference an image: ModelPixelScale, IntergraphMatrix, ModelTiepoint, ModelTransformation,
// GeoKeyDirectory, GeoDoubleParams, GeoAsciiParams, and RPC coefficients.
constexpr std::array<uint32_t, 8> kGeoTiffTags{33550, 33920, 33922, 34264, 34735, 34736, 34737, 50844};
constexpr uint32_t kNoDataTag = 42113;

// Widens `count` samples to words that are `stride` words apart. libtiff has converted byte-aligned samples to native
// byte order; the others are packed MSB first.
template <class Word>
void unpack_samples(const uint8_t* source, int bits, bool is_signed, size_t count, uint8_t* destination,
                    size_t stride) {
  Word* words = reinterpret_cast<Word*>(destination);
  if (bits == 8 * sizeof(Word)) {
    if (stride == 1) return static_cast<void>(std::memcpy(destination, source, count * sizeof(Word)));
    for (size_t index = 0; index < count; ++index)
      std::memcpy(words + (index * stride), source + (index * sizeof(Word)), sizeof(Word));
    return;
  }
  const uint64_t sign = is_signed ? uint64_t{1} << (bits - 1) : 0;
  uint64_t bit_buffer = 0;
  for (size_t index = 0, bit_count = 0; index < count; ++index) {
    for (; std::cmp_less(bit_count, bits); bit_count += 8) bit_buffer = (bit_buffer << 8) | *source++;
    bit_count -= bits;
    uint64_t value = (bit_buffer >> bit_count) & ((uint64_t{1} << bits) - 1);
    if (bits == 24) value = __builtin_bswap32(value) >> 8;
    words[index * stride] = static_cast<Word>((value ^ sign) - sign);
  }
}

// Calls `function` with a zero of the unsigned type of size `bytes`.
void dispatch_word_type(int bytes, const auto& function) {
  if (bytes == 1) function(uint8_t{});
  if (bytes == 2) function(uint16_t{});
  if (bytes == 4) function(uint32_t{});
  if (bytes == 8) function(uint64_t{});
}

// A chunk is a tile, a strip or a row, of all samples or of one plane. One row of chunks is in memory at a time.
class TiffReader : public RowReader {
 public:
  TiffReader(const std::filesystem::path& path, const Limits& limits) : RowReader(limits) {
    const std::unique_ptr<TIFFOpenOptions, decltype(&TIFFOpenOptionsFree)> options(TIFFOpenOptionsAlloc(),
                                                                                   TIFFOpenOptionsFree);
    TIFFOpenOptionsSetErrorHandlerExtR(options.get(), on_error, this);
    TIFFOpenOptionsSetWarningHandlerExtR(options.get(), on_warning, this);
    errno = 0;
    tiff_.reset(
        TIFFOpenExt(path.c_str(), "rm", options.get()));  // "m" disables mmap, which would crash if the file shrank.
    check_result(tiff_ != nullptr);
    reject_further_pages();
    read_sample_format();
    read_auxiliary_tags();
    compute_chunk_layout();
    // With libdeflate, libtiff reports success but leaves the end of a chunk unwritten if the chunk has excess data.
    if (const auto compression = get_field<uint16_t>(TIFFTAG_COMPRESSION);
        compression == COMPRESSION_ADOBE_DEFLATE || compression == COMPRESSION_DEFLATE)
      TIFFSetField(tiff_.get(), TIFFTAG_DEFLATE_SUBCODEC, DEFLATE_SUBCODEC_ZLIB);
    check_result(system_error_ == 0);
    if (is_truncated_) fail(ErrorCode::truncated, "TIFF: the value of a tag lies past the end of the file");
    // The remaining messages concern tags that libtiff skipped or repaired, and do not affect the samples.
    error_ = {};
    warning_ = {};
    FileView file(path);
    set_metadata(read_tiff_metadata(file, limits, contradicts_profile(picture.icc, picture.color), warnings));
    if (std::ranges::any_of(kGeoTiffTags, [&](uint32_t tag) { return has_tag(tag); }))
      add_geojp2_box(path, picture.uuids, warnings);
  }

 private:
  using Message = std::array<char, 256>;

  template <class Value>
  Value get_field(uint32_t tag, Value fallback = {}) const {
    TIFFGetFieldDefaulted(tiff_.get(), tag, &fallback);
    return fallback;
  }

  // ImageJ, tifffile and MetaMorph may store a stack with a single IFD.
  [[nodiscard]] bool is_stack() const {
    const char* text = "";
    TIFFGetField(tiff_.get(), TIFFTAG_IMAGEDESCRIPTION, &text);
    const char* images = std::strncmp(text, "ImageJ=", 7) == 0 ? std::strstr(text, "\nimages=") : nullptr;
    uint32_t planes = 0;
    const void* entries = nullptr;
    if (TIFFFindField(tiff_.get(), kMetaMorphPlanesTag, TIFF_ANY) != nullptr)
      TIFFGetField(tiff_.get(), kMetaMorphPlanesTag, &planes, &entries);
    return (images != nullptr && std::strtol(images + 8, nullptr, 10) > 1) ||
           std::strstr(text, R"("truncated": true)") != nullptr || planes > 1 ||
           get_field<uint32_t>(TIFFTAG_IMAGEDEPTH) > 1;
  }

  // Overviews of the first page are redundant and accepted, but the first page may itself be a thumbnail, as in DNG.
  void reject_further_pages() {
    TIFF* tiff = tiff_.get();
    const auto get_pixel_count = [&] {
      return uint64_t{get_field<uint32_t>(TIFFTAG_IMAGEWIDTH)} * get_field<uint32_t>(TIFFTAG_IMAGELENGTH);
    };
    const uint64_t first_pixel_count = get_pixel_count();
    uint16_t count = 0;
    const uint64_t* offsets = nullptr;
    TIFFGetField(tiff, TIFFTAG_SUBIFD, &count, &offsets);
    const std::vector<uint64_t> children(offsets, offsets + count);
    const bool is_only_ifd = TIFFLastDirectory(tiff) != 0 && children.empty();
    bool has_further_page = is_stack();
    while (!has_further_page && TIFFLastDirectory(tiff) == 0) {
      check_result(TIFFReadDirectory(tiff) == 1);
      has_further_page = (get_field<uint32_t>(TIFFTAG_SUBFILETYPE) & FILETYPE_REDUCEDIMAGE) == 0 ||
                         get_pixel_count() >= first_pixel_count;
    }
    for (const uint64_t child : children) {
      check_result(TIFFSetSubDirectory(tiff, child) == 1);
      has_further_page = has_further_page || get_pixel_count() >= first_pixel_count;
    }
    if (has_further_page) reject_multiple_images("a multi-page TIFF");
    check_result(is_only_ifd || TIFFSetDirectory(tiff, 0) == 1);
  }

  void read_sample_format() {
    const auto format = get_field<uint16_t>(TIFFTAG_SAMPLEFORMAT);
    if (format == SAMPLEFORMAT_IEEEFP || format == SAMPLEFORMAT_COMPLEXIEEEFP) reject_floats();
    if (format == SAMPLEFORMAT_COMPLEXINT)
      fail(ErrorCode::unsupported, "complex samples (SampleFormat {}) cannot be encoded", format);
    bits_ = get_field<uint16_t>(TIFFTAG_BITSPERSAMPLE);
    if (bits_ < 1 || (bits_ > 32 && bits_ != 64))
      fail(ErrorCode::unsupported, "samples of {} bits cannot be encoded", bits_);
    samples_per_pixel_ = get_field<uint16_t>(TIFFTAG_SAMPLESPERPIXEL);
    photometric_ =
        get_field<uint16_t>(TIFFTAG_PHOTOMETRIC, samples_per_pixel_ < 3 ? PHOTOMETRIC_MINISBLACK : PHOTOMETRIC_RGB);
    picture.color = choose_color();
    const bool has_palette = photometric_ == PHOTOMETRIC_PALETTE;
    set_shape(get_field<uint32_t>(TIFFTAG_IMAGEWIDTH), get_field<uint32_t>(TIFFTAG_IMAGELENGTH),
              samples_per_pixel_ + (has_palette ? 2 : 0), has_palette ? read_palette() : bits_,
              format == SAMPLEFORMAT_INT && !has_palette);
  }

  [[nodiscard]] ColorSpace choose_color() const {
    switch (photometric_) {
      case PHOTOMETRIC_MINISWHITE:
      case PHOTOMETRIC_MINISBLACK: return ColorSpace::gray;
      case PHOTOMETRIC_PALETTE:
      case PHOTOMETRIC_RGB: return ColorSpace::rgb;
      case PHOTOMETRIC_SEPARATED:
        if (samples_per_pixel_ >= 4 && get_field<uint16_t>(TIFFTAG_INKSET, INKSET_CMYK) == INKSET_CMYK)
          return ColorSpace::cmyk;
        fail(ErrorCode::unsupported, "TIFF with InkSet {} and {} samples per pixel is not CMYK, and cannot be encoded",
             get_field<uint16_t>(TIFFTAG_INKSET, INKSET_CMYK), samples_per_pixel_);
      case PHOTOMETRIC_YCBCR: break;
      default:
        fail(ErrorCode::unsupported, "TIFF with the photometric interpretation {} cannot be encoded", photometric_);
    }
    if (get_field<uint16_t>(TIFFTAG_COMPRESSION) == COMPRESSION_JPEG &&
        get_field<uint16_t>(TIFFTAG_PLANARCONFIG) == PLANARCONFIG_CONTIG) {
      TIFFSetField(tiff_.get(), TIFFTAG_JPEGCOLORMODE, JPEGCOLORMODE_RGB);
      return ColorSpace::rgb;
    }
    uint16_t subsampling_x = 0;
    uint16_t subsampling_y = 0;
    TIFFGetFieldDefaulted(tiff_.get(), TIFFTAG_YCBCRSUBSAMPLING, &subsampling_x, &subsampling_y);
    if (subsampling_x != 1 || subsampling_y != 1)
      fail(ErrorCode::unsupported, "TIFF with YCbCrSubSampling ({}, {}) cannot be encoded", subsampling_x,
           subsampling_y);
    return ColorSpace::ycbcr;
  }

  // Returns the bit depth of the palette entries. Writers scale 8-bit entries to TIFF's 16 bits by 257, by 256 or,
  // wrongly, by 1.
  int read_palette() {
    uint16_t* red = nullptr;
    uint16_t* green = nullptr;
    uint16_t* blue = nullptr;
    check_result(bits_ <= 16 && TIFFGetField(tiff_.get(), TIFFTAG_COLORMAP, &red, &green, &blue) == 1);
    for (int index = 0; index < 1 << bits_; ++index)
      palette_.insert(palette_.end(), {red[index], green[index], blue[index]});
    int depth = 16;
    for (const int factor : {257, 256, 1}) {
      if (bits_ > 8 || depth == 8 ||
          !std::ranges::all_of(palette_, [&](int v) { return v % factor == 0 && v / factor < 256; }))
        continue;
      for (uint16_t& value : palette_) value /= factor;
      depth = 8;
    }
    if (samples_per_pixel_ > 1 && depth != bits_)
      fail(ErrorCode::unsupported, "the palette has {} bits, but the extra sample has {}", depth, bits_);
    return depth;
  }

  void read_auxiliary_tags() {
    uint16_t count = 0;
    const uint16_t* extras = nullptr;
    TIFFGetField(tiff_.get(), TIFFTAG_EXTRASAMPLES, &count, &extras);
    for (int index = 0; index < count; ++index) {
      if (extras[index] == EXTRASAMPLE_UNSPECIFIED) continue;
      if (index + 1 == count) {
        picture.alpha = extras[index] == EXTRASAMPLE_ASSOCALPHA ? Alpha::premultiplied : Alpha::straight;
      } else {
        warnings.emplace_back("an alpha channel that is not the last is kept, but not marked as alpha");
      }
    }
    uint32_t size = 0;
    const uint8_t* bytes = nullptr;
    if (TIFFGetField(tiff_.get(), TIFFTAG_ICCPROFILE, &size, &bytes) == 1) picture.icc.assign(bytes, bytes + size);
    const auto unit = get_field<uint16_t>(TIFFTAG_RESOLUTIONUNIT);
    const double unit_meters = unit == RESUNIT_INCH ? 0.0254 : 0.01;
    const PixelDensity density{get_field<float>(TIFFTAG_XRESOLUTION) / unit_meters,
                               get_field<float>(TIFFTAG_YRESOLUTION) / unit_meters};
    if (unit != RESUNIT_NONE && density.x > 0 && density.y > 0 && std::isfinite(density.x + density.y)) {
      picture.capture_resolution = density;
    }
    if (has_tag(kNoDataTag))
      warnings.emplace_back("the no-data value (GDAL_NODATA) is kept only in the EXIF box, where GDAL ignores it");
  }

  // Detects a tag that libtiff does not interpret. TIFFFindField cannot, because some libtiff versions predefine these
  // tags.
  [[nodiscard]] bool has_tag(uint32_t tag) const {
    for (int index = 0; index < TIFFGetTagListCount(tiff_.get()); ++index) {
      if (TIFFGetTagListEntry(tiff_.get(), index) == tag) return true;
    }
    return false;
  }

  void compute_chunk_layout() {
    TIFF* tiff = tiff_.get();
    plane_count_ = get_field<uint16_t>(TIFFTAG_PLANARCONFIG) == PLANARCONFIG_SEPARATE ? samples_per_pixel_ : 1;
    if (TIFFIsTiled(tiff) != 0) {
      chunk_size_ = {get_field<uint32_t>(TIFFTAG_TILEWIDTH), get_field<uint32_t>(TIFFTAG_TILELENGTH)};
      chunk_row_bytes_ = TIFFTileRowSize64(tiff);
    } else {
      reads_scanlines_ = plane_count_ == 1 && TIFFStripSize64(tiff) > kMaxBufferedStripBytes;
      chunk_size_ = {
          get_shape().width,
          reads_scanlines_ ? 1 : std::min<int64_t>(get_field<uint32_t>(TIFFTAG_ROWSPERSTRIP), get_shape().height)};
      chunk_row_bytes_ = TIFFScanlineSize64(tiff);
    }
    check_result(
        chunk_size_.width > 0 && chunk_size_.height > 0 &&
        std::cmp_equal(chunk_row_bytes_, (chunk_size_.width * (samples_per_pixel_ / plane_count_) * bits_ + 7) / 8));
    chunks_across_ = ceil_div(get_shape().width, chunk_size_.width);
  }

  [[nodiscard]] uint8_t* get_chunk_row(int64_t chunk, int64_t row) const {
    return &chunks_[((chunk * chunk_size_.height) + row) * chunk_row_bytes_];
  }

  void load_chunks(uint32_t y) {
    TIFF* tiff = tiff_.get();
    if (!chunks_) chunks_ = allocate_rows(chunk_size_.height, plane_count_ * chunks_across_ * chunk_row_bytes_);
    const auto size = static_cast<tmsize_t>(std::min(chunk_size_.height, get_shape().height - y) * chunk_row_bytes_);
    for (int64_t chunk = 0; chunk < plane_count_ * chunks_across_; ++chunk) {
      uint8_t* destination = get_chunk_row(chunk, 0);
      const auto plane = static_cast<uint16_t>(chunk / chunks_across_);
      const bool is_tiled = TIFFIsTiled(tiff) != 0;
      const uint32_t index = is_tiled ? TIFFComputeTile(tiff, chunk % chunks_across_ * chunk_size_.width, y, 0, plane)
                                      : TIFFComputeStrip(tiff, y, plane);
      // For an absent uncompressed chunk, libtiff would return the first bytes of the file.
      if (TIFFGetStrileOffset(tiff, index) == 0 || TIFFGetStrileByteCount(tiff, index) == 0) {
        fail(ErrorCode::invalid_data, "TIFF: {} {} has no data: the file is corrupt or sparse",
             is_tiled ? "tile" : "strip", index);
      }
      check_result(reads_scanlines_ ? TIFFReadScanline(tiff, destination, y, 0) == 1
                                    : (is_tiled ? TIFFReadEncodedTile : TIFFReadEncodedStrip)(tiff, index, destination,
                                                                                              size) == size);
    }
    check_result(error_.front() == 0);
  }

  void fill_strip(int64_t y, uint8_t* memory, Samples& strip) override {
    errno = 0;
    for (const int64_t end = y + strip.height; y < end; ++y, memory += strip.row_stride) {
      if (y % chunk_size_.height == 0) load_chunks(y);
      dispatch_word_type(strip.sample_bytes,
                         [&]<class Word>(Word) { assemble_row<Word>(y % chunk_size_.height, memory); });
    }
    if (y == get_shape().height && warning_.front() != 0) warnings.push_back(format_text("TIFF: {}", warning_.data()));
  }

  template <class Word>
  void assemble_row(int64_t row, uint8_t* memory) const {
    const int64_t width = get_shape().width;
    for (int64_t chunk = 0; chunk < plane_count_ * chunks_across_; ++chunk) {
      const int64_t x = chunk % chunks_across_ * chunk_size_.width;
      unpack_samples<Word>(get_chunk_row(chunk, row), bits_, get_shape().is_signed,
                           std::min(chunk_size_.width, width - x) * (samples_per_pixel_ / plane_count_),
                           memory + (((x * samples_per_pixel_) + (chunk / chunks_across_)) * sizeof(Word)),
                           plane_count_);
    }
    Word* words = reinterpret_cast<Word*>(memory);
    if (photometric_ == PHOTOMETRIC_MINISWHITE) {
      const auto white = static_cast<Word>(get_shape().is_signed ? UINT64_MAX : UINT64_MAX >> (64 - bits_));
      for (int64_t x = 0; x < width; ++x) words[x * samples_per_pixel_] ^= white;
    }
    // Palette expansion is in place, so it proceeds from right to left.
    for (int64_t x = width - 1; x >= 0 && !palette_.empty(); --x) {
      const Word* source = words + (x * samples_per_pixel_);
      const uint16_t* color = &palette_[3 * *source];
      Word* destination = words + (x * get_shape().channels);
      std::copy_backward(source + 1, source + samples_per_pixel_, destination + get_shape().channels);
      std::copy_n(color, 3, destination);
    }
  }

  void check_result(bool succeeded) const {
    if (system_error_ != 0)
      fail(ErrorCode::io, "cannot read the file: {}", std::generic_category().message(system_error_));
    if (!succeeded)
      fail(ErrorCode::invalid_data, "TIFF: {}", error_.front() != 0 ? error_.data() : "the tags are inconsistent");
  }

  int record_first_message(Message& message, const char* format, va_list arguments) {
    // libtiff omits errno from its messages, and skips a tag that it could not read or allocate.
    if (errno == EIO || errno == ESTALE || errno == ENOMEM) system_error_ = errno;
    if (message.front() == 0) std::vsnprintf(message.data(), message.size(), format, arguments);
    return 1;
  }
  static int on_error(TIFF*, void* context, const char*, const char* format, va_list arguments) {
    auto& reader = *static_cast<TiffReader*>(context);
    return reader.record_first_message(reader.error_, format, arguments);
  }
  static int on_warning(TIFF* tiff, void* context, const char* module, const char* format, va_list arguments) {
    auto& reader = *static_cast<TiffReader*>(context);
    reader.is_truncated_ |= std::string_view(format).starts_with("IO error");
    // libjpeg and the fax decoders report corrupt data as only a warning.
    const std::string_view origin = module != nullptr ? module : "";
    if (origin == "JPEGLib" || origin.starts_with("Fax")) return on_error(tiff, context, module, format, arguments);
    return reader.record_first_message(reader.warning_, format, arguments);
  }

  Message error_{};
  Message warning_{};
  bool is_truncated_ = false;
  int system_error_ = 0;
  std::unique_ptr<TIFF, decltype(&TIFFClose)> tiff_{nullptr, TIFFClose};
  int bits_ = 0;
  int samples_per_pixel_ = 0;
  int plane_count_ = 0;
  int photometric_ = 0;
  std::vector<uint16_t> palette_;
  Size chunk_size_;
  bool reads_scanlines_ = false;
  int64_t chunks_across_ = 0;
  uint64_t chunk_row_bytes_ = 0;
  std::unique_ptr<uint8_t[]> chunks_;
};

}  // namespace

std::unique_ptr<RowReader> open_tiff(const std::filesystem::path& path, const Limits& limits) {
  return std::make_unique<TiffReader>(path, limits);
}

}  // namespace subband::cli
