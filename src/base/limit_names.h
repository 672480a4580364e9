#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include "base/fail.h"
#include "base/text.h"
#include "subband/request.h"

namespace subband {

using LimitField = std::pair<std::string_view, uint64_t Limits::*>;
constexpr std::array kLimitFields = {
    LimitField{"output_bytes", &Limits::output_bytes},
    LimitField{"samples", &Limits::samples},
    LimitField{"tiles", &Limits::tiles},
    LimitField{"packets", &Limits::packets},
    LimitField{"blocks", &Limits::blocks},
    LimitField{"resolutions", &Limits::resolutions},
    LimitField{"metadata_bytes", &Limits::metadata_bytes},
    LimitField{"box_depth", &Limits::box_depth},
};
static_assert(sizeof(Limits) == kLimitFields.size() * sizeof(uint64_t), "each limit needs a name");

// Sets the field of `limits` called `name`, for the CLI and the Python package. Throws if there is no such field.
inline void set_limit(Limits& limits, std::string_view name, uint64_t value) {
  const auto found = std::ranges::find(kLimitFields, name, &LimitField::first);
  if (found == kLimitFields.end()) {
    std::string names;
    for (const LimitField& field : kLimitFields) names += format_text(" {}", field.first);
    fail(ErrorCode::invalid_argument, "unknown limit '{}'; the limits are:{}", name, names);
  }
  limits.*found->second = value;
}

}  // namespace subband
