// Text formatting on top of <format>.
#pragma once

#include <cstdio>
#include <format>
#include <ranges>
#include <string>
#include <string_view>
#include <utility>

namespace subband {

std::string vformat_text(std::string_view format, std::format_args args);

// std::format, with the same compile-time check. Call this instead: in C++23 libstdc++ instantiates the whole formatter
// in each file that calls std::format, which takes GCC 16 about ten seconds.
template <class... Args>
std::string format_text(std::format_string<Args...> format, Args&&... args) {
  return vformat_text(format.get(), std::make_format_args(args...));
}

// std::print, which libstdc++ 13 lacks. A write error stays in `stdout`, for the caller to check with std::ferror.
template <class... Args>
void print_text(std::format_string<Args...> format, Args&&... args) {
  std::fputs(vformat_text(format.get(), std::make_format_args(args...)).c_str(), stdout);
}

// Concatenates a range of strings, with `separator` between them.
template <std::ranges::input_range Strings>
std::string join_strings(const Strings& strings, std::string_view separator) {
  std::string joined;
  // std::views::join_with would add most of a second to the compilation of each caller.
  for (bool is_first = true; const auto& string : strings) {
    if (!std::exchange(is_first, false)) joined += separator;
    joined += string;
  }
  return joined;
}

}  // namespace subband
