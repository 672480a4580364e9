#include <png.h>

#include <array>
#include <optional>

#include "base/fail.h"
#include "base/text.h"
#include "png_compressor.h"
#include "writers.h"

namespace subband::cli {
namespace {

// Indexed by the channel count minus one.
constexpr std::array kColorTypes = {PNG_COLOR_TYPE_GRAY, PNG_COLOR_TYPE_GRAY_ALPHA, PNG_COLOR_TYPE_RGB,
                                    PNG_COLOR_TYPE_RGB_ALPHA};

// libpng's error handler must not return, so `on_error` throws where a C program would longjmp.
class PngWriter : public RowWriter {
 public:
  PngWriter() : png_(png_create_write_struct(PNG_LIBPNG_VER_STRING, this, on_error, on_warning)) {
    info_ = png_create_info_struct(png_);
    if (info_ != nullptr) return;
    png_destroy_write_struct(&png_, nullptr);
    throw std::bad_alloc();
  }
  ~PngWriter() override { png_destroy_write_struct(&png_, &info_); }

  void write_header(OutputFile& file, const Raster& raster, size_t thread_count) {
    row_bytes_ = raster.get_row_bytes();
    png_set_write_fn(png_, &file, on_write, [](png_structp) {});
    png_set_user_limits(png_, PNG_UINT_31_MAX, PNG_UINT_31_MAX);
    png_set_IHDR(png_, info_, raster.width, raster.height, static_cast<int>(8 * size_of(raster.type)),
                 kColorTypes.at(raster.channels.size() - 1), PNG_INTERLACE_NONE, PNG_COMPRESSION_TYPE_DEFAULT,
                 PNG_FILTER_TYPE_DEFAULT);
    if (!raster.icc.empty()) {
      // With benign errors, libpng omits an invalid profile with a warning.
      png_set_benign_errors(png_, 1);
      png_set_option(png_, PNG_SKIP_sRGB_CHECK_PROFILE, PNG_OPTION_ON);
      png_set_iCCP(png_, info_, "ICC profile", PNG_COMPRESSION_TYPE_BASE, raster.icc.data(), raster.icc.size());
    }
    png_write_info(png_, info_);
    compressor_.emplace(raster, thread_count, [this](std::span<const uint8_t> data) { write_chunk("IDAT", data); });
  }

  void write_rows(const uint8_t* rows, int64_t count) override {
    for (int64_t row = 0; row < count; ++row, rows += row_bytes_) compressor_->add_row(rows);
  }

  std::vector<std::string> finish() override {
    compressor_->finish();
    write_chunk("IEND", {});
    return warnings_;
  }

 private:
  void write_chunk(const char* type, std::span<const uint8_t> data) {
    png_write_chunk(png_, reinterpret_cast<png_const_bytep>(type), data.data(), data.size());
  }

  static void on_error(png_structp, png_const_charp message) { fail(ErrorCode::io, "cannot write PNG: {}", message); }
  static void on_warning(png_structp png, png_const_charp message) {
    static_cast<PngWriter*>(png_get_error_ptr(png))->warnings_.push_back(format_text("PNG: {}", message));
  }
  static void on_write(png_structp png, png_bytep data, size_t size) {
    static_cast<OutputFile*>(png_get_io_ptr(png))->write(data, size);
  }

  std::vector<std::string> warnings_;
  png_structp png_;
  png_infop info_ = nullptr;
  size_t row_bytes_ = 0;
  std::optional<PngCompressor> compressor_;
};

}  // namespace

std::unique_ptr<RowWriter> make_png_writer(OutputFile& file, const Raster& raster, size_t thread_count) {
  require_gray_or_rgb(raster, "PNG", true);
  auto writer = std::make_unique<PngWriter>();
  writer->write_header(file, raster, thread_count);
  return writer;
}

}  // namespace subband::cli
