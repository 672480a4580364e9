// Makes Bytes that keep their memory alive.
#pragma once

#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "base/input.h"

namespace subband {

inline Bytes make_owned_bytes(std::vector<uint8_t> bytes) {
  const auto owner = std::make_shared<const std::vector<uint8_t>>(std::move(bytes));
  return {*owner, owner};
}

// Returns the contents of `source`, without a copy if it is already in memory.
inline Bytes read_all(const Source& source) {
  const Input input(source);
  if (!input.reader) return input.bytes;
  std::vector<uint8_t> bytes(input.size);
  if (!bytes.empty()) input.reader->read(0, bytes);
  return make_owned_bytes(std::move(bytes));
}

}  // namespace subband
