// Writers for the outputs of `subband decode`, which accept one strip of rows at a time.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/output_file.h"
#include "geo/georeference.h"
#include "subband/info.h"
#include "subband/request.h"
#include "subband/tensor.h"

namespace subband::cli {

enum class FileFormat : uint8_t { png, tif, pnm, npy };

struct WriterOptions {
  FileFormat format = FileFormat::png;
  // The maximum number of threads that compress this file.
  size_t thread_count = 1;
};

// The description that a writer needs before the first row.
struct Raster {
  int64_t width = 0;
  int64_t height = 0;
  SampleType type = SampleType::uint8;
  std::vector<ChannelInfo> channels;
  // `unknown` for bands that are not colors.
  ColorSpace color = ColorSpace::unknown;
  std::span<const uint8_t> icc;
  std::span<const LabAxis> lab_axes{};
  // The value of white for floating-point and fixed-point samples, which are linear in light. Otherwise 0.
  double linear_white = 0;
  // Only TIFF stores it.
  std::optional<geo::Georeference> georeference{};

  [[nodiscard]] size_t get_row_samples() const { return static_cast<size_t>(width) * channels.size(); }
  [[nodiscard]] size_t get_row_bytes() const { return get_row_samples() * size_of(type); }
  // The color channels come first.
  [[nodiscard]] size_t get_color_channel_count() const;
};

// Describes the result of decoding with `color`, at the given size.
Raster make_image_raster(const Info& info, Color color, int64_t width, int64_t height);
Raster make_component_raster(const ComponentInfo& component, const Tensor& plane);

// Returns the georeference of a JPEG 2000 file that is decoded with `request`: that of the image, or of `component`.
// Appends a warning for whatever cannot be converted.
std::optional<geo::Georeference> find_decoded_georeference(const Info& info, const Request& request,
                                                           const ComponentInfo& component,
                                                           std::vector<std::string>& warnings);

class RowWriter {
 public:
  RowWriter() = default;
  RowWriter(const RowWriter&) = delete;
  RowWriter& operator=(const RowWriter&) = delete;
  virtual ~RowWriter() = default;

  // `rows` is contiguous and interleaved.
  virtual void write_rows(const uint8_t* rows, int64_t row_count) = 0;
  // Completes the file after the last row, and returns warnings.
  virtual std::vector<std::string> finish() { return {}; }
};

// Each throws `unsupported` if its format cannot represent `raster` exactly.
std::unique_ptr<RowWriter> make_png_writer(OutputFile& file, const Raster& raster, size_t thread_count);
std::unique_ptr<RowWriter> make_tiff_writer(OutputFile& file, const Raster& raster);
std::unique_ptr<RowWriter> make_pnm_writer(OutputFile& file, const Raster& raster);
std::unique_ptr<RowWriter> make_npy_writer(OutputFile& file, const Raster& raster);
std::unique_ptr<RowWriter> make_writer(WriterOptions options, OutputFile& file, const Raster& raster);

bool can_render_srgb(const Raster& raster);
// Returns a writer that converts the rows of `raster` to 8-bit sRGB.
std::unique_ptr<RowWriter> make_srgb_writer(WriterOptions options, OutputFile& file, const Raster& raster);

// Throws `unsupported` unless `raster` is 8- or 16-bit gray or RGB, with an optional alpha channel if `allows_alpha`.
void require_gray_or_rgb(const Raster& raster, std::string_view format, bool allows_alpha);

}  // namespace subband::cli
