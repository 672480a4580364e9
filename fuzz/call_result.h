#pragma once

#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "inputs.h"

namespace subband::fuzz {

// Thrown if a property is violated.
using PropertyViolation = std::logic_error;

inline void require(bool condition, std::string_view message) {
  if (!condition) throw PropertyViolation(std::string(message));
}

// The result of an API call: either an error, or warnings and output arrays.
struct CallResult {
  std::string error;
  std::vector<std::string> warnings;
  std::vector<ByteVector> arrays;

  bool operator==(const CallResult&) const = default;
  // This is the only error that the CUDA backend may report where the CPU backend does not.
  [[nodiscard]] bool is_out_of_scratch_memory() const { return error.find("scratch memory") != std::string::npos; }
};

std::string format_error_text(ErrorCode code, std::string_view message);
void expect_equal(const CallResult& expected, const CallResult& actual, std::string_view label);
std::vector<CallResult> get_call_results(const EncodedBatch& batch);

}  // namespace subband::fuzz
