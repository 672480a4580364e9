#include "call_result.h"

#include <algorithm>

#include "base/text.h"

namespace subband::fuzz {

std::string format_error_text(ErrorCode code, std::string_view message) {
  return format_text("{}: {}", to_string(code), message);
}

void expect_equal(const CallResult& expected, const CallResult& actual, std::string_view label) {
  if (actual == expected) return;
  const auto format_status = [](const CallResult& call_result) {
    std::string text = call_result.error.empty() ? "success" : call_result.error;
    for (const std::string& warning : call_result.warnings) text += "; " + warning;
    return text;
  };
  require(format_status(actual) == format_status(expected),
          format_text("{} returned '{}', expected '{}'", label, format_status(actual), format_status(expected)));
  const auto [actual_array, expected_array] = std::ranges::mismatch(actual.arrays, expected.arrays);
  require(actual_array != actual.arrays.end() && expected_array != expected.arrays.end(),
          format_text("{} returned a different number of arrays", label));
  throw PropertyViolation(format_text("{} differs at byte {} of {} in array {}", label,
                                      std::ranges::mismatch(*actual_array, *expected_array).in1 - actual_array->begin(),
                                      actual_array->size(), actual_array - actual.arrays.begin()));
}

std::vector<CallResult> get_call_results(const EncodedBatch& batch) {
  std::vector<CallResult> results;
  for (const Bytes& output : batch.outputs) results.push_back({{}, {}, {{output.data.begin(), output.data.end()}}});
  for (const ItemError& error : batch.errors)
    results[error.index] = {format_error_text(error.code, error.message), {}, {}};
  return results;
}

}  // namespace subband::fuzz
