// Readers for the inputs of `subband encode`, which deliver one strip of rows at a time.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/input.h"
#include "inputs.h"
#include "subband/encoder.h"

namespace subband::cli {

extern const InputKind kEncoderInputs;

// A sequential file reader. Reading past the end throws the `truncated` error.
class InputFile {
 public:
  explicit InputFile(const std::filesystem::path& path) : input_(path) {}

  // Returns the next byte without consuming it, or -1 at the end of the file.
  int peek_byte() { return position < input_.size ? range_reader_.peek(position, 1).front() : -1; }
  // The result is valid until the next call.
  std::span<const uint8_t> read_bytes(size_t count);
  void read_into(std::span<uint8_t> destination);
  void require_bytes(uint64_t count) const;
  [[nodiscard]] uint64_t size() const { return input_.size; }

  uint64_t position = 0;

 private:
  Input input_;
  RangeReader range_reader_{input_};
};

struct Strip {
  std::unique_ptr<uint8_t[]> memory;
  Samples samples;
};

class RowReader {
 public:
  explicit RowReader(const Limits& limits) : limits_(limits) {}
  RowReader(const RowReader&) = delete;
  RowReader& operator=(const RowReader&) = delete;
  virtual ~RowReader() = default;

  // Reads the next `row_count` rows, and reuses the memory of `recycled_strip` if it is large enough.
  Strip read_strip(int64_t row_count, Strip recycled_strip = {});
  [[nodiscard]] const Samples& get_shape() const { return picture.planes.front(); }

  // It has one plane, whose `data` is null.
  Picture picture;
  // The list is complete only after the last row has been read.
  std::vector<std::string> warnings;

 protected:
  // Describes the plane as contiguous rows of the smallest word type that holds `bits`. The values in 64-bit words must
  // fit in 32 bits.
  void set_shape(int64_t width, int64_t height, int64_t channels, int bits, bool is_signed = false);
  // Sets `picture.uuids`, and warns if they hold an orientation.
  void set_metadata(std::vector<UuidBox> boxes);
  [[nodiscard]] std::unique_ptr<uint8_t[]> allocate_rows(uint64_t row_count, uint64_t size) const;
  // Fills `memory` with `strip.height` rows starting at row `y`. It may change the strides of `strip`.
  virtual void fill_strip(int64_t y, uint8_t* memory, Samples& strip) = 0;

 private:
  Limits limits_;
  int64_t next_row_ = 0;
};

// Detects the format by its signature, and reads the header. Throws `unsupported` for an image that JPEG 2000 cannot
// represent.
std::unique_ptr<RowReader> open_row_reader(const std::filesystem::path& path, const Limits& limits);

std::unique_ptr<RowReader> open_png(const std::filesystem::path& path, const Limits& limits);
std::unique_ptr<RowReader> open_tiff(const std::filesystem::path& path, const Limits& limits);
std::unique_ptr<RowReader> open_pnm(const std::filesystem::path& path, const Limits& limits);
std::unique_ptr<RowReader> open_npy(const std::filesystem::path& path, const Limits& limits);

void swap_from_big_endian(std::span<uint8_t> words, int word_bytes);

[[noreturn]] void reject_floats();
[[noreturn]] void reject_multiple_images(std::string_view kind);

}  // namespace subband::cli
