#include <png.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "base/fail.h"
#include "base/text.h"
#include "input_metadata.h"
#include "readers.h"

namespace subband::cli {
namespace {

// libpng's error handler must not return, so `on_error` throws where a C program would longjmp.
class PngReader : public RowReader {
 public:
  PngReader(const std::filesystem::path& path, const Limits& limits)
      : RowReader(limits),
        file_(path),
        png_(png_create_read_struct(PNG_LIBPNG_VER_STRING, this, on_error, on_warning)) {
    info_ = png_create_info_struct(png_);
    if (info_ != nullptr) return;
    png_destroy_read_struct(&png_, nullptr, nullptr);
    throw std::bad_alloc();
  }
  ~PngReader() override { png_destroy_read_struct(&png_, &info_, nullptr); }

  void read_header(const std::filesystem::path& path, const Limits& limits) {
    png_set_read_fn(png_, &file_, on_read);
    png_set_user_limits(png_, kMaxWidth, PNG_UINT_31_MAX);
    png_set_chunk_malloc_max(png_, limits.metadata_bytes);
    png_set_crc_action(png_, PNG_CRC_ERROR_QUIT, PNG_CRC_ERROR_QUIT);
    png_set_option(png_, PNG_SKIP_sRGB_CHECK_PROFILE, PNG_OPTION_ON);
    png_set_keep_unknown_chunks(png_, PNG_HANDLE_CHUNK_ALWAYS, reinterpret_cast<png_const_bytep>("acTL\0cICP"), 2);
    // read_png_metadata handles these.
    png_set_keep_unknown_chunks(png_, PNG_HANDLE_CHUNK_NEVER,
                                reinterpret_cast<png_const_bytep>("eXIf\0iTXt\0tEXt\0zTXt"), 4);
    png_read_info(png_, info_);
    png_unknown_chunkp chunks = nullptr;
    for (const int count = png_get_unknown_chunks(png_, info_, &chunks); const auto& chunk : std::span(chunks, count)) {
      if (chunk.name[0] == 'a') reject_multiple_images("an animated PNG");
      constexpr std::array<uint8_t, 4> kSrgb{1, 13, 0, 1};
      if (!std::ranges::equal(std::span(chunk.data, chunk.size), kSrgb))
        warnings.emplace_back("the color space in the cICP chunk is not applied, so viewers will assume sRGB");
    }

    // Gray samples of fewer than 8 bits keep their depth, unless tRNS requires an alpha channel.
    int bits = png_get_bit_depth(png_, info_);
    if (png_get_color_type(png_, info_) == PNG_COLOR_TYPE_PALETTE || png_get_valid(png_, info_, PNG_INFO_tRNS) != 0) {
      png_set_expand(png_);
      bits = std::max(bits, 8);
    }
    png_set_packing(png_);
    png_set_swap(png_);
    pass_count_ = png_set_interlace_handling(png_);
    png_read_update_info(png_, info_);
    set_shape(png_get_image_width(png_, info_), png_get_image_height(png_, info_), png_get_channels(png_, info_), bits);
    read_color_and_resolution();
    FileView file(path);
    // Each warning so far may concern a chunk that the output's header does not represent.
    set_metadata(read_png_metadata(file, limits, !warnings.empty()));
  }

 private:
  // libpng zeroes its row buffers before reading any data, so a larger width would cost memory and time.
  static constexpr uint32_t kMaxWidth = 1 << 24;

  // Compares the cHRM white point and primaries with those of sRGB.
  [[nodiscard]] bool has_other_primaries() const {
    std::array<double, 8> xy{};
    return png_get_cHRM(png_, info_, xy.data(), &xy[1], &xy[2], &xy[3], &xy[4], &xy[5], &xy[6], &xy[7]) != 0 &&
           !std::ranges::equal(xy, std::array{0.3127, 0.329, 0.64, 0.33, 0.3, 0.6, 0.15, 0.06},
                               [](double actual, double srgb) { return std::abs(actual - srgb) < 0.01; });
  }

  void read_color_and_resolution() {
    picture.color = get_shape().channels < 3 ? ColorSpace::gray : ColorSpace::rgb;
    picture.alpha = get_shape().channels % 2 == 0 ? Alpha::straight : Alpha::none;
    png_charp name = nullptr;
    png_bytep profile = nullptr;
    png_uint_32 size = 0;
    int method = 0;
    double gamma = 0;
    if (png_get_iCCP(png_, info_, &name, &method, &profile, &size) != 0) {
      picture.icc.assign(profile, profile + size);
    } else if (png_get_gAMA(png_, info_, &gamma) != 0 && std::abs(gamma - (1 / 2.2)) > 0.01) {
      warnings.push_back(
          format_text("the gamma of {:.3} in the gAMA chunk is not applied, so viewers will assume sRGB", gamma));
    } else if (has_other_primaries()) {
      warnings.emplace_back("the primaries in the cHRM chunk are not applied, so viewers will assume sRGB");
    }
    const PixelDensity density{static_cast<double>(png_get_x_pixels_per_meter(png_, info_)),
                               static_cast<double>(png_get_y_pixels_per_meter(png_, info_))};
    png_uint_32 x_ratio = 0;
    png_uint_32 y_ratio = 0;
    if (density.x > 0 && density.y > 0) {
      picture.capture_resolution = density;
    } else if (png_get_pHYs(png_, info_, &x_ratio, &y_ratio, nullptr) != 0 && x_ratio != y_ratio) {
      warnings.push_back(format_text("the aspect ratio {}:{} in the pHYs chunk is not applied", x_ratio, y_ratio));
    }
  }

  void fill_strip(int64_t y, uint8_t* memory, Samples& strip) override {
    if (pass_count_ == 1 || strip.height == get_shape().height) {
      read_rows(memory, strip.height);
    } else {
      // The last pass of an interlaced image begins only after half its data.
      if (y == 0)
        read_rows((deinterlaced_image_ = allocate_rows(get_shape().height, strip.row_stride)).get(),
                  get_shape().height);
      std::memcpy(memory, &deinterlaced_image_[y * strip.row_stride], strip.height * strip.row_stride);
    }
    if (y + strip.height < get_shape().height) return;
    png_read_end(png_, info_);
  }

  void read_rows(uint8_t* memory, int64_t row_count) {
    for (int pass = 0; pass < pass_count_; ++pass) {
      for (int64_t row = 0; row < row_count; ++row)
        png_read_row(png_, memory + (row * get_shape().row_stride), nullptr);
    }
  }

  static PngReader& get_reader(png_structp png) { return *static_cast<PngReader*>(png_get_error_ptr(png)); }
  static void on_error(png_structp png, png_const_charp message) {
    fail(ErrorCode::invalid_data, "PNG: {}, before byte {}", message, get_reader(png).file_.position);
  }
  static void on_warning(png_structp png, png_const_charp message) {
    // libpng reports a wrong Adler-32 checksum after the last row as only a warning.
    if (std::string_view(message) == "IDAT: incorrect data check") on_error(png, message);
    get_reader(png).warnings.push_back(format_text("PNG: {}", message));
  }
  static void on_read(png_structp png, png_bytep data, size_t size) {
    if (size != 0) std::ranges::copy(static_cast<InputFile*>(png_get_io_ptr(png))->read_bytes(size), data);
  }

  InputFile file_;
  png_structp png_;
  png_infop info_ = nullptr;
  int pass_count_ = 1;
  std::unique_ptr<uint8_t[]> deinterlaced_image_;
};

}  // namespace

std::unique_ptr<RowReader> open_png(const std::filesystem::path& path, const Limits& limits) {
  auto reader = std::make_unique<PngReader>(path, limits);
  reader->read_header(path, limits);
  return reader;
}

}  // namespace subband::cli
