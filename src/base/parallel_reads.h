#pragma once

#include <algorithm>
#include <cstddef>
#include <utility>

namespace subband {

// While it exists, `FileReader` spreads each large read of this thread over up to `thread_count` threads. One thread
// copies a cached file more slowly than many decode it.
class ParallelReadScope {
 public:
  explicit ParallelReadScope(size_t thread_count)
      : previous_count_(std::exchange(current_count, std::max<size_t>(thread_count, 1))) {}
  ~ParallelReadScope() { current_count = previous_count_; }
  ParallelReadScope(const ParallelReadScope&) = delete;
  ParallelReadScope& operator=(const ParallelReadScope&) = delete;

  static size_t get_thread_count() { return current_count; }

 private:
  static inline thread_local constinit size_t current_count = 1;
  size_t previous_count_;
};

}  // namespace subband
