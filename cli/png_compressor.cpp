#include "png_compressor.h"

#include <unistd.h>
#include <zlib.h>

#include <algorithm>
#include <memory>
#include <new>
#include <utility>

#include "base/byte_writer.h"
#include "base/fail.h"
#include "base/geometry.h"
#include "base/thread_pool.h"

namespace subband::cli {
namespace {

constexpr size_t kPngSegmentBytes = 256 << 10;
// A segment has at least one row, and must fit in a chunk.
constexpr size_t kMaxPngRowBytes = size_t{1} << 30;
constexpr uint8_t kPaethFilterType = 4;

struct DeflatedSegment {
  std::vector<uint8_t> bytes;
  uint32_t checksum = 0;
  size_t input_size = 0;
};

// PNG 9.4. The arithmetic has 16 bits and no branches, so that the compiler vectorizes it.
void apply_paeth_filter(const uint8_t* __restrict above, const uint8_t* __restrict row, size_t row_bytes,
                        size_t pixel_bytes, uint8_t* __restrict filtered) {
  const auto get_magnitude = [](int value) {
    return std::max(static_cast<int16_t>(value), static_cast<int16_t>(-value));
  };
  for (size_t index = 0; index < pixel_bytes; ++index) filtered[index] = row[index] - above[index];
  for (size_t index = pixel_bytes; index < row_bytes; ++index) {
    const uint8_t left = row[index - pixel_bytes];
    const uint8_t top = above[index];
    const uint8_t corner = above[index - pixel_bytes];
    const int16_t left_error = get_magnitude(top - corner);
    const int16_t top_error = get_magnitude(left - corner);
    const int16_t corner_error = get_magnitude(left + top - (2 * corner));
    const uint8_t other = top_error <= corner_error ? top : corner;
    filtered[index] = row[index] - (left_error <= std::min(top_error, corner_error) ? left : other);
  }
}

// Returns raw Deflate blocks that end on a byte boundary, so that segments can be concatenated.
DeflatedSegment deflate_segment(std::span<uint8_t> input, bool is_last) {
  // `deflateBound` does not count the empty block of Z_SYNC_FLUSH.
  constexpr size_t kFlushBytes = 16;
  constexpr int kMemoryLevel = 8;
  z_stream stream{};
  // Z_RLE skips the LZ77 match search, which takes most of deflate's time and gains little on photographs.
  if (deflateInit2(&stream, Z_DEFAULT_COMPRESSION, Z_DEFLATED, -MAX_WBITS, kMemoryLevel, Z_RLE) != Z_OK)
    throw std::bad_alloc();
  const std::unique_ptr<z_stream, decltype(&deflateEnd)> owner(&stream, deflateEnd);
  DeflatedSegment segment{std::vector<uint8_t>(deflateBound(&stream, input.size()) + kFlushBytes),
                          static_cast<uint32_t>(adler32_z(1, input.data(), input.size())), input.size()};
  stream.next_in = input.data();
  stream.avail_in = static_cast<uInt>(input.size());
  stream.next_out = segment.bytes.data();
  stream.avail_out = static_cast<uInt>(segment.bytes.size());
  const int status = deflate(&stream, is_last ? Z_FINISH : Z_SYNC_FLUSH);
  if (status != (is_last ? Z_STREAM_END : Z_OK) || stream.avail_out == 0)
    fail(ErrorCode::io, "cannot write PNG: deflate returned {} with {} bytes free", status, stream.avail_out);
  segment.bytes.resize(stream.total_out);
  return segment;
}

}  // namespace

PngCompressor::PngCompressor(const Raster& raster, size_t thread_count, Sink sink)
    : row_bytes_(raster.get_row_bytes()),
      pixel_bytes_(raster.channels.size() * size_of(raster.type)),
      swaps_bytes_(size_of(raster.type) == 2),
      segment_row_count_(ceil_div(kPngSegmentBytes, row_bytes_)),
      thread_count_(thread_count),
      sink_(std::move(sink)) {
  if (row_bytes_ > kMaxPngRowBytes)
    fail(ErrorCode::unsupported, "a PNG row would have {} bytes, and the limit is {}", row_bytes_, kMaxPngRowBytes);
  rows_.resize(row_bytes_);
}

void PngCompressor::add_row(const uint8_t* row) {
  if (rows_.size() > thread_count_ * segment_row_count_ * row_bytes_) compress_rows(false);
  rows_.resize(rows_.size() + row_bytes_);
  uint8_t* const copy = &rows_[rows_.size() - row_bytes_];
  if (swaps_bytes_) {
    swab(row, copy, static_cast<ssize_t>(row_bytes_));
  } else {
    std::copy_n(row, row_bytes_, copy);
  }
}

void PngCompressor::compress_rows(bool is_last) {
  const size_t row_count = (rows_.size() / row_bytes_) - 1;
  std::vector<DeflatedSegment> segments(ceil_div(row_count, segment_row_count_));
  parallel_for(segments.size(), thread_count_, [&](size_t index) {
    const size_t first_row = index * segment_row_count_;
    std::vector<uint8_t> filtered(std::min(segment_row_count_, row_count - first_row) * (1 + row_bytes_));
    const uint8_t* above = &rows_[first_row * row_bytes_];
    for (size_t offset = 0; offset < filtered.size(); offset += 1 + row_bytes_, above += row_bytes_) {
      filtered[offset] = kPaethFilterType;
      apply_paeth_filter(above, above + row_bytes_, row_bytes_, pixel_bytes_, &filtered[offset + 1]);
    }
    segments[index] = deflate_segment(filtered, is_last && index + 1 == segments.size());
  });
  rows_.erase(rows_.begin(), rows_.end() - static_cast<ptrdiff_t>(row_bytes_));
  for (DeflatedSegment& segment : segments) {
    // The header and the trailer of RFC 1950.
    if (!std::exchange(has_started_, true)) segment.bytes.insert(segment.bytes.begin(), {0x78, 0x01});
    checksum_ = adler32_combine(checksum_, segment.checksum, static_cast<z_off_t>(segment.input_size));
    if (is_last && &segment == &segments.back()) ByteWriter(segment.bytes).write_u32(checksum_);
    sink_(segment.bytes);
  }
}

}  // namespace subband::cli
