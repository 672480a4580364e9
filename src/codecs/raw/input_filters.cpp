#include "codecs/raw/input_filters.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <memory>
#include <utility>

#include "base/arena.h"

namespace subband::raw {
namespace {

// The result is valid until `arena` ends.
const uint8_t* load_input_bytes(const Input& input, uint64_t offset, size_t size, ArenaScope& arena) {
  if (!input.reader) return input.bytes.data.data() + offset;
  const std::span<uint8_t> bytes = arena.allocate<uint8_t>(size);
  input.reader->read(offset, bytes);
  return bytes.data();
}

class ByteSwappingReader final : public Reader {
 public:
  explicit ByteSwappingReader(Input input) : input_(std::move(input)) {}

  [[nodiscard]] uint64_t size() const override { return input_.size / 2 * 2; }

  void read(uint64_t offset, std::span<uint8_t> destination) const override {
    const size_t skipped = offset % 2;
    ArenaScope arena;
    const uint8_t* const words =
        load_input_bytes(input_, offset - skipped, round_up<size_t>(skipped + destination.size(), 2), arena);
    for (size_t i = 0; i < destination.size(); ++i) destination[i] = words[(skipped + i) ^ 1];
  }

 private:
  Input input_;
};

// Presents blocks with shared chroma as rows of interleaved pixels.
class ChromaUpsamplingReader final : public Reader {
 public:
  ChromaUpsamplingReader(Input input, const ChromaBlocks& blocks, const ResolvedLayout& layout)
      : input_(std::move(input)),
        blocks_(blocks),
        sample_bytes_(layout.coding.bits_allocated / 8),
        row_bytes_(layout.rows.row_size / 8),
        height_(layout.rows.row_count),
        width_(row_bytes_ / (3 * sample_bytes_)),
        block_samples_((blocks.width * blocks.height) + 2),
        block_row_bytes_(ceil_div<size_t>(width_, blocks.width) * block_samples_ * sample_bytes_) {}

  // A truncated source ends after its last complete row of blocks.
  [[nodiscard]] uint64_t size() const override {
    const uint64_t first_end = blocks_.offset + block_row_bytes_;
    const uint64_t block_rows = input_.size < first_end ? 0 : ((input_.size - first_end) / blocks_.row_stride) + 1;
    return std::min<uint64_t>(std::min<uint64_t>(block_rows, height_) * blocks_.height, height_) * row_bytes_;
  }

  void read(uint64_t offset, std::span<uint8_t> destination) const override {
    if (destination.empty()) return;
    const uint64_t first = offset / row_bytes_ / blocks_.height;
    const uint64_t last = (offset + destination.size() - 1) / row_bytes_ / blocks_.height;
    ArenaScope arena;
    const uint8_t* const block_rows = load_input_bytes(input_, blocks_.offset + (first * blocks_.row_stride),
                                                       ((last - first) * blocks_.row_stride) + block_row_bytes_, arena);
    const std::span<uint8_t> row = arena.allocate<uint8_t>(row_bytes_);
    size_t skipped = offset % row_bytes_;
    for (uint64_t y = offset / row_bytes_; !destination.empty(); ++y, skipped = 0) {
      const uint8_t* const block_row = block_rows + (((y / blocks_.height) - first) * blocks_.row_stride);
      // The constant turns the copies of the common case into moves.
      if (sample_bytes_ == 1) {
        upsample_row(block_row, y % blocks_.height, std::integral_constant<size_t, 1>(), row.data());
      } else {
        upsample_row(block_row, y % blocks_.height, sample_bytes_, row.data());
      }
      const size_t count = std::min(destination.size(), row_bytes_ - skipped);
      std::memcpy(destination.data(), row.data() + skipped, count);
      destination = destination.subspan(count);
    }
  }

 private:
  void upsample_row(const uint8_t* block_row, size_t row_in_block, auto sample_bytes, uint8_t* pixel) const {
    const int shift = std::countr_zero(blocks_.width);
    const size_t block_bytes = block_samples_ * sample_bytes;
    for (size_t x = 0, width = width_, mask = blocks_.width - 1; x < width; ++x, pixel += 3 * sample_bytes) {
      const uint8_t* const block = block_row + ((x >> shift) * block_bytes);
      std::memcpy(pixel, block + (((row_in_block << shift) + (x & mask)) * sample_bytes), sample_bytes);
      std::memcpy(pixel + sample_bytes, block + block_bytes - (2 * sample_bytes), 2 * sample_bytes);
    }
  }

  Input input_;
  ChromaBlocks blocks_;
  size_t sample_bytes_;
  size_t row_bytes_;
  uint32_t height_;
  size_t width_;
  size_t block_samples_;
  size_t block_row_bytes_;
};

}  // namespace

Input normalize_input(Input input, const ResolvedLayout& layout) {
  if (layout.has_swapped_bytes) input = Input(std::make_shared<ByteSwappingReader>(std::move(input)));
  if (layout.chroma_blocks)
    input = Input(std::make_shared<ChromaUpsamplingReader>(std::move(input), *layout.chroma_blocks, layout));
  return input;
}

}  // namespace subband::raw
