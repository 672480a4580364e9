#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>

#include "subband/export.h"

namespace subband {

enum class ErrorCode : uint8_t {
  invalid_data,                   ///< The input violates its format.
  truncated,                      ///< The input ends prematurely.
  unsupported,                    ///< The input needs a feature that is not implemented.
  limit_exceeded,                 ///< A field of `Limits`, or an internal limit, is exceeded.
  invalid_argument,               ///< An option, request or buffer of the caller is invalid.
  io,                             ///< A file or `Reader` failed.
  out_of_memory,                  ///< A host or device allocation failed.
  backend_unavailable,            ///< CUDA is required, but cannot be used in this process.
  unsupported_backend,            ///< The requested backend does not exist.
  resident_output_requires_cuda,  ///< The CPU backend was requested for samples in device memory.
  device_failure,                 ///< A CUDA call failed.
};

/// Returns the enumerator's name, such as "invalid_data".
SUBBAND_API std::string_view to_string(ErrorCode code);

/// The only exception type that the library throws. The message names the cause and, for corrupt data, the byte offset.
class SUBBAND_API Error : public std::runtime_error {
 public:
  Error(ErrorCode code, const std::string& message) : std::runtime_error(message), code_(code) {}
  [[nodiscard]] ErrorCode code() const noexcept { return code_; }

 private:
  ErrorCode code_;
};

}  // namespace subband
