// The NPY and PNM writers. Both formats are a text header followed by uncompressed samples.
#include <unistd.h>

#include <algorithm>
#include <bit>

#include "base/fail.h"
#include "base/text.h"
#include "writers.h"

namespace subband::cli {
namespace {

static_assert(std::endian::native == std::endian::little);

class RawWriter : public RowWriter {
 public:
  RawWriter(OutputFile& file, std::string_view header, size_t row_bytes, bool swaps_bytes)
      : file_(file), row_bytes_(row_bytes), swaps_bytes_(swaps_bytes) {
    file.write(header.data(), header.size());
  }

  void write_rows(const uint8_t* rows, int64_t count) override {
    const size_t size = row_bytes_ * static_cast<size_t>(count);
    if (swaps_bytes_) {
      swapped_.resize(size);
      swab(rows, swapped_.data(), static_cast<ssize_t>(size));
      rows = swapped_.data();
    }
    file_.write(rows, size);
  }

 private:
  OutputFile& file_;
  size_t row_bytes_;
  bool swaps_bytes_;
  std::vector<uint8_t> swapped_;
};

}  // namespace

std::unique_ptr<RowWriter> make_npy_writer(OutputFile& file, const Raster& raster) {
  // Version 1.0: the magic, the length of a Python dictionary, and that dictionary, padded to align the samples.
  constexpr std::string_view kPrefix("\x93NUMPY\x01\x00\x76\x00", 10);
  constexpr size_t kDictionaryBytes = 0x76;
  const size_t channels = raster.channels.size();
  const std::string dictionary = format_text("{{'descr': '<{}{}', 'fortran_order': False, 'shape': ({}, {}{})}}",
                                             to_string(raster.type).front(), size_of(raster.type), raster.height,
                                             raster.width, channels == 1 ? "" : format_text(", {}", channels));
  const std::string header = format_text("{}{:<{}}\n", kPrefix, dictionary, kDictionaryBytes - 1);
  return std::make_unique<RawWriter>(file, header, raster.get_row_bytes(), false);
}

std::unique_ptr<RowWriter> make_pnm_writer(OutputFile& file, const Raster& raster) {
  require_gray_or_rgb(raster, "PNM", false);
  // Readers infer the sample size from maxval, so 16-bit samples need one above 255.
  const bool is_16_bit = raster.type == SampleType::uint16;
  const int bits = std::max(std::ranges::max(raster.channels, {}, &ChannelInfo::bits).bits, is_16_bit ? 9 : 1);
  const std::string header = format_text("P{}\n{} {}\n{}\n", raster.channels.size() == 1 ? 5 : 6, raster.width,
                                         raster.height, (1 << bits) - 1);
  return std::make_unique<RawWriter>(file, header, raster.get_row_bytes(), is_16_bit);
}

}  // namespace subband::cli
