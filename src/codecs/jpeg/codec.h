// JPEG (T.81).
#pragma once

#include <cstdint>
#include <span>

#include "core/codec.h"

namespace subband::jpeg {

const Codec& get_codec();

inline bool has_signature(std::span<const uint8_t> prefix) {
  return prefix.size() >= 2 && prefix[0] == 0xFF && prefix[1] == 0xD8;
}

}  // namespace subband::jpeg
