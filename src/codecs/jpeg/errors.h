// The errors and warnings that subband's Huffman decoder and the libjpeg-turbo path have in common.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "base/fail.h"
#include "base/text.h"
#include "subband/error.h"

namespace subband::jpeg {

// Whether `partial` turns the error into a warning.
inline bool is_corruption(const Error& error) {
  return error.code() == ErrorCode::invalid_data || error.code() == ErrorCode::truncated;
}

inline Error make_corruption_error(ErrorCode code, size_t offset, std::string_view reason) {
  return {code, format_text("the JPEG stream is corrupt near byte {}: {}", offset, reason)};
}

[[noreturn]] inline void throw_corrupt(size_t offset, std::string_view reason) {
  throw make_corruption_error(ErrorCode::invalid_data, offset, reason);
}

inline Error make_truncation_error(size_t stream_size) {
  return {ErrorCode::truncated, format_text("the JPEG stream is truncated at byte {}", stream_size)};
}

inline Error make_missing_quantization_table_error(size_t offset) {
  return {ErrorCode::invalid_data,
          format_text("the JPEG scan at byte {} has no quantization table: pass its container's tables as `tables`",
                      offset)};
}

[[noreturn]] inline void throw_invalid_tables(const Error& cause) {
  fail(ErrorCode::invalid_argument, "`tables` is not a tables-only JPEG stream: {}", cause.what());
}

inline std::string format_stray_warning(size_t offset, size_t size) {
  return format_text("the JPEG stream has {} stray bytes at byte {}, which are not image data", size, offset);
}

inline std::string format_missing_end_warning(size_t offset) {
  return format_text("the JPEG stream is complete, but has no end marker at byte {}", offset);
}

inline std::string format_partial_warning(const Error& error) {
  return format_text("the result is partial: {}", error.what());
}

}  // namespace subband::jpeg
