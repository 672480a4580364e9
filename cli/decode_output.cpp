#include "decode_output.h"

#include <algorithm>
#include <vector>

#include "interrupts.h"

namespace subband::cli {
namespace {

// The number of bytes written between two checks for an interrupt.
constexpr size_t kInterruptCheckBytes = size_t{1} << 20;

std::unique_ptr<RowWriter> open_color_writer(const DecodeCommand& options, WriterOptions writer_options,
                                             OutputFile& file, const Raster& raster) {
  return (options.srgb ? make_srgb_writer : make_writer)(writer_options, file, raster);
}

// Rounds the float32 values of a window, from 0 to 1, to 8 bits.
class WindowQuantizer : public RowWriter {
 public:
  WindowQuantizer(const DecodeCommand& options, WriterOptions writer_options, OutputFile& file, Raster raster)
      : quantized_row_(raster.get_row_samples()) {
    raster.type = SampleType::uint8;
    for (ChannelInfo& channel : raster.channels) channel = {.bits = 8, .alpha = channel.alpha};
    output_writer_ = open_color_writer(options, writer_options, file, raster);
  }

  void write_rows(const uint8_t* rows, int64_t row_count) override {
    const auto* values = reinterpret_cast<const float*>(rows);
    for (int64_t row = 0; row < row_count; ++row) {
      for (uint8_t& sample : quantized_row_) {
        const float value = *values++;
        // A NaN fails the comparison, and becomes 0.
        sample = static_cast<uint8_t>(value > 0 ? std::min(value, 1.0F) * 255 + 0.5F : 0);
      }
      output_writer_->write_rows(quantized_row_.data(), 1);
    }
  }

  std::vector<std::string> finish() override { return output_writer_->finish(); }

 private:
  std::vector<uint8_t> quantized_row_;
  std::unique_ptr<RowWriter> output_writer_;
};

}  // namespace

Raster make_result_raster(const Info& info, const DecodeCommand& options, int64_t width, int64_t height,
                          SampleType type) {
  Raster raster = make_image_raster(info, options.request.color, width, height);
  raster.type = type;
  if (options.has_window()) raster.linear_white = 0;
  return raster;
}

std::unique_ptr<RowWriter> open_result_writer(const DecodeCommand& options, WriterOptions writer_options,
                                              OutputFile& file, const Raster& raster) {
  const FileFormat format = writer_options.format;
  if (options.has_window() && (options.srgb || format == FileFormat::png || format == FileFormat::pnm))
    return std::make_unique<WindowQuantizer>(options, writer_options, file, raster);
  return open_color_writer(options, writer_options, file, raster);
}

bool write_rows(RowWriter& writer, std::span<const uint8_t> rows, size_t row_bytes) {
  while (!rows.empty()) {
    if (is_interrupted()) return false;
    const size_t row_count = std::min(kInterruptCheckBytes / row_bytes + 1, rows.size() / row_bytes);
    writer.write_rows(rows.data(), static_cast<int64_t>(row_count));
    rows = rows.subspan(row_count * row_bytes);
  }
  return true;
}

}  // namespace subband::cli
