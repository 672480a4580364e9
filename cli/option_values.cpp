#include "option_values.h"

#include <charconv>
#include <fstream>
#include <sstream>

#include "base/limit_names.h"
#include "base/text.h"
#include "console.h"

namespace subband::cli {
namespace {

// Parses `count` nonnegative numbers, or any number of them if `count` is 0, separated by "," or "x".
template <class Number = int64_t>
std::vector<Number> parse_numbers(const std::string& text, size_t count, std::string_view expected_syntax) {
  std::vector<Number> numbers;
  const char* end = text.data() + text.size();
  for (const char* cursor = text.data();;) {
    const auto [stop, error] = std::from_chars(cursor, end, numbers.emplace_back());
    if (error != std::errc() || numbers.back() < 0) break;
    if (stop == end && (count == 0 || numbers.size() == count)) return numbers;
    if (*stop != ',' && *stop != 'x') break;
    cursor = stop + 1;
  }
  throw UsageError(format_text("the value is {}, expected {}", text, expected_syntax));
}

}  // namespace

Rect parse_region(const std::string& text) {
  constexpr std::string_view kExpectedSyntax = "X,Y,W,H with X, Y >= 0 and W, H >= 1";
  const auto numbers = parse_numbers(text, 4, kExpectedSyntax);
  if (numbers[2] < 1 || numbers[3] < 1)
    throw UsageError(format_text("the value is {}, expected {}", text, kExpectedSyntax));
  return {numbers[0], numbers[1], numbers[2], numbers[3]};
}

Size parse_size(const std::string& text) {
  const auto sides =
      parse_numbers(text, text.find_first_of("x,") == std::string::npos ? 1 : 2, "WxH or the side of a square");
  return {sides.front(), sides.back()};
}

std::vector<Size> parse_sizes(const std::string& text) {
  std::vector<Size> sizes;
  std::istringstream list(text + ',');
  for (std::string size; std::getline(list, size, ',');) sizes.push_back(parse_size(size));
  return sizes;
}

std::pair<int64_t, int64_t> parse_point(const std::string& text) {
  const auto numbers = parse_numbers(text, 2, "X,Y");
  return {numbers[0], numbers[1]};
}

Window parse_window(const std::string& text) {
  const bool is_negative = text.starts_with('-');
  const auto numbers = parse_numbers<double>(text.substr(is_negative ? 1 : 0), 2, "auto or CENTER,WIDTH");
  if (!(numbers[1] >= 1)) throw UsageError(format_text("the window width is {}, expected at least 1", numbers[1]));
  return {.center = is_negative ? -numbers[0] : numbers[0], .width = numbers[1]};
}

int parse_frame_index(const std::string& text) { return parse_numbers<int>(text, 1, "all or a frame index").front(); }

std::vector<double> parse_rates(const std::string& text) { return parse_numbers<double>(text, 0, "B,B,..."); }

void parse_limit(const std::string& text, Limits& limits) {
  const size_t separator_offset = text.find('=');
  uint64_t value = 0;
  const char* end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data() + (separator_offset + 1), end, value);
  if (separator_offset == std::string::npos || error != std::errc() || stop != end)
    throw UsageError(format_text("the value is {}, expected NAME=N", text));
  try {
    set_limit(limits, text.substr(0, separator_offset), value);
  } catch (const Error& limit_error) {
    throw UsageError(limit_error.what());
  }
}

Bytes read_tables(const std::string& name) {
  std::ifstream file(name, std::ios::binary);
  const auto bytes =
      std::make_shared<std::vector<uint8_t>>(std::istreambuf_iterator<char>(file), std::istreambuf_iterator<char>());
  if (bytes->empty()) throw UsageError(format_text("cannot read tables from {}", name));
  return {*bytes, bytes};
}

}  // namespace subband::cli
