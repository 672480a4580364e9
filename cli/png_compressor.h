// Produces the zlib stream of a PNG file's IDAT chunks. Deflate is 30 times slower than decoding, and libpng runs it on
// one thread, so this compresses independent segments of rows on several.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "writers.h"

namespace subband::cli {

class PngCompressor {
 public:
  using Sink = std::function<void(std::span<const uint8_t>)>;

  // `sink` receives the stream in parts of under 2 GiB, which do not depend on `thread_count`.
  PngCompressor(const Raster& raster, size_t thread_count, Sink sink);

  // 16-bit samples are little-endian.
  void add_row(const uint8_t* row);
  // Ends the stream, after at least one row.
  void finish() { compress_rows(true); }

 private:
  void compress_rows(bool is_last);

  size_t row_bytes_;
  size_t pixel_bytes_;
  bool swaps_bytes_;
  size_t segment_row_count_;
  size_t thread_count_;
  Sink sink_;
  // The last compressed row, which is zeros at first, and then the rows that are not compressed yet.
  std::vector<uint8_t> rows_;
  uint32_t checksum_ = 1;
  bool has_started_ = false;
};

}  // namespace subband::cli
