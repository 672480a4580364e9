#include <algorithm>
#include <cctype>
#include <charconv>
#include <cstring>

#include "base/fail.h"
#include "base/text.h"
#include "readers.h"

namespace subband::cli {
namespace {

class NpyReader : public RowReader {
 public:
  NpyReader(const std::filesystem::path& path, const Limits& limits) : RowReader(limits), file_(path) {
    const int version = file_.read_bytes(8)[6];
    uint32_t length = 0;
    file_.read_into({reinterpret_cast<uint8_t*>(&length), version == 1 ? 2U : 4U});
    const std::span<const uint8_t> text = file_.read_bytes(length);
    for (const uint8_t character : text) {
      if (std::isspace(character) == 0) header_ += static_cast<char>(character == '"' ? '\'' : character);
    }
    data_offset_ = file_.position;
    is_fortran_order_ = find_header_value("fortran_order").starts_with("True");

    const std::string_view type = find_header_value("descr").substr(0, 5);
    const bool is_scalar_type = type.size() == 5 && type[0] == '\'';
    if (is_scalar_type && (type[2] == 'f' || type[2] == 'c')) reject_floats();
    if (!is_scalar_type || type[4] != '\'' || std::strchr("biu", type[2]) == nullptr ||
        std::strchr("1248", type[3]) == nullptr) {
      fail(ErrorCode::unsupported, "the NPY descr is {}, which is neither integers nor booleans", type);
    }
    is_big_endian_ = type[1] == '>';
    const std::vector<int64_t> sizes = read_shape();
    if (sizes.size() > 3) reject_multiple_images(format_text("an array of {} dimensions", sizes.size()));
    if (sizes.size() < 2)
      fail(ErrorCode::unsupported, "the NPY array has {} dimensions, expected 2 or 3", sizes.size());
    set_shape(sizes[1], sizes[0], sizes.size() == 3 ? sizes[2] : 1, type[2] == 'b' ? 1 : 8 * (type[3] - '0'),
              type[2] == 'i');
    const uint64_t bytes = get_shape().height * get_shape().row_stride;
    file_.require_bytes(bytes);
    if (file_.size() - data_offset_ > bytes + 6) {
      file_.position += bytes;
      if (std::memcmp(file_.read_bytes(6).data(), "\x93NUMPY", 6) == 0)
        reject_multiple_images("a file of several arrays");
    }
  }

 private:
  // The header is a Python dictionary literal. Returns its remainder, starting at the value of the key `name`.
  [[nodiscard]] std::string_view find_header_value(std::string_view name) const {
    const std::string key = format_text("'{}':", name);
    const size_t offset = header_.find(key);
    if (offset == std::string::npos)
      fail(ErrorCode::invalid_data, "the NPY header before byte {} has no {}", data_offset_, name);
    return std::string_view(header_).substr(offset + key.size());
  }

  [[nodiscard]] std::vector<int64_t> read_shape() const {
    std::vector<int64_t> sizes;
    for (const char* cursor = find_header_value("shape").data();
         (*cursor == '(' || *cursor == ',') && std::isdigit(cursor[1] & 0xFF) != 0;) {
      cursor = std::from_chars(cursor + 1, header_.data() + header_.size(), sizes.emplace_back()).ptr;
      if (*cursor == 'L') ++cursor;  // Python 2 wrote this suffix.
    }
    return sizes;
  }

  void fill_strip(int64_t y, uint8_t* memory, Samples& strip) override {
    const std::span<uint8_t> buffer(memory, strip.height * strip.row_stride);
    // In Fortran order, the strip is one contiguous run for each column of each channel.
    const bool is_contiguous = !is_fortran_order_ || strip.height == get_shape().height;
    if (is_fortran_order_) {
      strip.row_stride = strip.sample_bytes;
      strip.pixel_stride = strip.height * strip.row_stride;
      strip.channel_stride = strip.width * strip.pixel_stride;
    }
    const size_t run_bytes = is_contiguous ? buffer.size() : strip.pixel_stride;
    for (size_t run = 0; run < buffer.size() / run_bytes; ++run) {
      file_.position = data_offset_ + (((run * get_shape().height) + y) * strip.row_stride);
      file_.read_into(buffer.subspan(run * run_bytes, run_bytes));
    }
    if (is_big_endian_) swap_from_big_endian(buffer, strip.sample_bytes);
    // Pillow stores True as 255.
    if (strip.bits == 1) std::ranges::transform(buffer, buffer.begin(), [](uint8_t byte) { return byte != 0; });
  }

  InputFile file_;
  // Whitespace is removed.
  std::string header_;
  uint64_t data_offset_ = 0;
  bool is_fortran_order_ = false;
  bool is_big_endian_ = false;
};

}  // namespace

std::unique_ptr<RowReader> open_npy(const std::filesystem::path& path, const Limits& limits) {
  return std::make_unique<NpyReader>(path, limits);
}

}  // namespace subband::cli
