#pragma once

#include <utility>

#include "base/input.h"

namespace subband {

// The base of a Reader that has the same bytes as `input`, which must not be in memory.
struct ForwardingReader : Reader {
  explicit ForwardingReader(Input forwarded) : input(std::move(forwarded)) {}

  [[nodiscard]] uint64_t size() const override { return input.size; }
  [[nodiscard]] bool is_remote() const override { return input.is_remote; }

  Input input;
};

}  // namespace subband
