#pragma once

#include <cstdint>

#include "base/fail.h"
#include "subband/request.h"

namespace subband {

// Applies `limits.output_bytes` to an image of `bytes` that is processed in strips and never fully in memory. The limit
// grows with `file_bytes`, so that large files pass and decompression bombs do not.
inline void check_streamed_bytes(double bytes, uint64_t file_bytes, const Limits& limits) {
  constexpr double kMaxExpansion = 4096;
  if (bytes <= static_cast<double>(limits.output_bytes) + (kMaxExpansion * static_cast<double>(file_bytes))) return;
  fail(ErrorCode::limit_exceeded,
       "a file of {} bytes declares an image of {:.0f} bytes, and the limit `output_bytes` is {}", file_bytes, bytes,
       limits.output_bytes);
}

}  // namespace subband
