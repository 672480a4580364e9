// Named ranges for profilers such as Nsight Systems.
#pragma once

namespace subband {

// An NVTX range on the calling thread, from construction to destruction. It costs a few nanoseconds unless a profiler
// is attached, and does nothing in a build without CUDA.
class TraceRange {
 public:
  explicit TraceRange(const char* name);
  ~TraceRange();  // NOLINT(performance-trivially-destructible): it ends the range in a build with NVTX
  TraceRange(const TraceRange&) = delete;
  TraceRange& operator=(const TraceRange&) = delete;
};

}  // namespace subband
