#pragma once

#include <format>
#include <utility>

#include "base/text.h"
#include "subband/error.h"

namespace subband {

template <class... Args>
[[noreturn, gnu::cold, gnu::noinline]] void fail(ErrorCode code, std::format_string<Args...> format, Args&&... args) {
  throw Error(code, format_text(format, std::forward<Args>(args)...));
}

}  // namespace subband
