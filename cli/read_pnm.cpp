#include <bit>
#include <cctype>
#include <cstring>

#include "base/fail.h"
#include "base/text.h"
#include "input_metadata.h"
#include "readers.h"

namespace subband::cli {
namespace {

// P1 to P3 are bilevel, gray and RGB images in ASCII, P4 to P6 are their binary forms, and P7 is PAM.
class PnmReader : public RowReader {
 public:
  PnmReader(const std::filesystem::path& path, const Limits& limits) : RowReader(limits), file_(path) {
    magic_digit_ = static_cast<char>(file_.read_bytes(2)[1]);
    if (magic_digit_ == 'F' || magic_digit_ == 'f') reject_floats();
    Size size;
    int64_t channels = magic_digit_ == '3' || magic_digit_ == '6' ? 3 : 1;
    if (magic_digit_ == '7') {
      read_pam_header(size, channels);
    } else {
      size = {read_integer(), read_integer()};
      if (magic_digit_ != '1' && magic_digit_ != '4') maxval_ = read_integer();
    }
    if (maxval_ < 1 || maxval_ > UINT16_MAX)
      fail(ErrorCode::invalid_data, "the PNM maxval is {}, expected 1 to 65535", maxval_);
    const int bits = std::bit_width(static_cast<uint32_t>(maxval_));
    set_shape(size.width, size.height, channels, bits);
    const bool is_full_range = maxval_ == (1 << bits) - 1;
    if (!is_full_range) {
      warnings.push_back(
          format_text("the maxval of {} is not applied: the samples are stored unscaled in {} bits", maxval_, bits));
    }
    const ByteInterval trailer = magic_digit_ > '3' ? seek_binary_raster() : ByteInterval{};
    const bool keeps_header = has_comment_ || !is_full_range;
    if (!keeps_header && trailer.size() == 0) return;
    FileView file(path);
    MetadataBuilder builder(file, limits);
    if (keeps_header) builder.add_source_range({0, file_.position});
    if (trailer.size() != 0) builder.add_source_range(trailer);
    set_metadata(builder.release_boxes());
  }

 private:
  void read_pam_header(Size& size, int64_t& channels) {
    for (std::string key = read_token(); key != "ENDHDR"; key = read_token()) {
      if (key == "WIDTH") size.width = read_integer();
      if (key == "HEIGHT") size.height = read_integer();
      if (key == "DEPTH") channels = read_integer();
      if (key == "MAXVAL") maxval_ = read_integer();
      if (key != "TUPLTYPE") continue;
      const std::string type = read_token();
      if (type.starts_with("CMYK")) picture.color = ColorSpace::cmyk;
      if (type.ends_with("_ALPHA")) picture.alpha = Alpha::straight;
    }
  }

  // One whitespace character ends the header. The file size decides whether the LF of a CR LF is the first sample.
  // Returns the range after the raster, which is empty if that is only padding.
  ByteInterval seek_binary_raster() {
    const uint64_t bytes =
        get_shape().height * (magic_digit_ == '4' ? (get_shape().width + 7) / 8 : get_shape().row_stride);
    skip_comment();
    if (file_.read_bytes(1)[0] == '\r' && file_.peek_byte() == '\n' && file_.size() - file_.position > bytes)
      ++file_.position;
    file_.require_bytes(bytes);
    const uint64_t start_offset = std::exchange(file_.position, file_.position + bytes);
    while (file_.peek_byte() == 0 || std::isspace(file_.peek_byte()) != 0) ++file_.position;
    const ByteInterval trailer{file_.peek_byte() >= 0 ? start_offset + bytes : file_.size(), file_.size()};
    if (trailer.size() != 0) {
      warnings.push_back(format_text(
          "the file has {} bytes more than its header declares, so the samples may be misread", trailer.size()));
    }
    reject_further_image();
    file_.position = start_offset;
    return trailer;
  }

  void reject_further_image() {
    skip_spaces();
    if (file_.peek_byte() == 'P') reject_multiple_images("a PNM file with multiple images");
  }

  void skip_comment() {
    if (file_.peek_byte() != '#') return;
    has_comment_ = true;
    while (file_.peek_byte() >= 0 && file_.peek_byte() != '\n' && file_.peek_byte() != '\r') ++file_.position;
  }

  void skip_spaces() {
    for (skip_comment(); std::isspace(file_.peek_byte()) != 0; skip_comment()) ++file_.position;
  }

  std::string read_token() {
    skip_spaces();
    std::string token;
    do {
      token += static_cast<char>(file_.read_bytes(1)[0]);
    } while (std::isgraph(file_.peek_byte()) != 0 && token.size() < 64);
    return token;
  }

  int64_t read_integer(int max_digits = 18) {
    skip_spaces();
    file_.require_bytes(1);
    const uint64_t start_offset = file_.position;
    int64_t value = 0;
    for (; std::isdigit(file_.peek_byte()) != 0 && max_digits-- > 0; ++file_.position)
      value = (10 * value) + file_.peek_byte() - '0';
    if (file_.position == start_offset)
      fail(ErrorCode::invalid_data, "PNM: a number is missing at byte {}", start_offset);
    return value;
  }

  void fill_strip(int64_t y, uint8_t* memory, Samples& strip) override {
    const std::span<uint8_t> buffer(memory, strip.height * strip.row_stride);
    if (magic_digit_ > '4') {
      file_.read_into(buffer);
      swap_from_big_endian(buffer, strip.sample_bytes);
    } else if (magic_digit_ == '4') {
      for (int64_t row = 0; row < strip.height; ++row) {
        const std::span<const uint8_t> packed_row = file_.read_bytes((strip.width + 7) / 8);
        for (int64_t x = 0; x < strip.width; ++x) *memory++ = (~packed_row[x / 8] >> (7 - (x % 8))) & 1;
      }
    } else {
      for (size_t offset = 0; offset < buffer.size(); offset += strip.sample_bytes) {
        const int64_t value = magic_digit_ == '1' ? 1 - read_integer(1) : read_integer();
        if (value < 0 || value > maxval_)
          fail(ErrorCode::invalid_data, "PNM: the sample before byte {} exceeds maxval {}", file_.position, maxval_);
        std::memcpy(&buffer[offset], &value, strip.sample_bytes);
      }
      if (y + strip.height == get_shape().height) reject_further_image();
    }
  }

  InputFile file_;
  char magic_digit_ = 0;
  int64_t maxval_ = 1;
  bool has_comment_ = false;
};

}  // namespace

std::unique_ptr<RowReader> open_pnm(const std::filesystem::path& path, const Limits& limits) {
  return std::make_unique<PnmReader>(path, limits);
}

}  // namespace subband::cli
