#pragma once

#include <cstdint>
#include <exception>
#include <optional>
#include <string>

#include "core/decode_plan.h"
#include "pixels/views.h"

namespace subband {

// Corrupt entropy-coded data, as a kernel reports it. Codec::format_error turns it into an Error.
struct StreamError {
  // A value of the codec's own enumeration.
  uint8_t code;
  // The byte offset in the source of the corrupt code-block, tile or segment.
  uint64_t offset;
};

// The outcome of running one plan. Threads that share a task must serialize their calls.
struct TaskStatus {
  // The outputs are complete despite this error: the samples of corrupt data are zero.
  std::optional<StreamError> stream_error;
  // Why the task failed, in which case its outputs are undefined.
  std::exception_ptr exception;
  // An irregularity that only decoding could find, or an empty string.
  std::string warning;

  // Keeps the error with the lowest offset, so that all backends and thread counts report the same one.
  template <class Code>
  void record_error(Code code, uint64_t offset) {
    if (!stream_error || offset < stream_error->offset) stream_error = {static_cast<uint8_t>(code), offset};
  }

  // Stores the warning that `step` returns, or the exception that it throws.
  void run_and_capture(const auto& step) {
    try {
      warning = step();
    } catch (const std::exception&) {
      exception = std::current_exception();
    }
  }
};

// A plan with the memory for its outputs.
struct DecodeTask : TaskStatus {
  DecodeTask(const DecodePlan& plan, const PixelView* outputs) : plan(&plan), outputs(outputs) {}

  // For the codec that made the plan.
  template <class Plan>
  [[nodiscard]] const Plan& get_plan() const {
    return static_cast<const Plan&>(*plan);
  }

  const DecodePlan* plan;
  // One view for each of `plan->outputs`, in the memory of the backend that runs the task. The samples of a view are
  // contiguous.
  const PixelView* outputs;
};

}  // namespace subband
