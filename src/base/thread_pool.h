// The process-wide thread pool. It starts on first use, and restarts in a forked child.
#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>

#include "base/interrupt.h"

namespace subband {

// Returns the number of threads that the affinity mask and the cgroup CPU quota allow.
size_t get_available_threads();

// Wakes the pool's threads ahead of a loop, so that their wake-up latency overlaps with its preparation.
void wake_workers();

// As `parallel_for`, but `body` returns the number of iterations to append to the loop. While no iteration is
// available, workers leave for other loops, and they return when more are appended.
void dynamic_parallel_for(size_t count, size_t threads, const std::function<size_t(size_t)>& body);

// Calls `body` with each index in [0, count), on the calling thread and up to `threads` - 1 idle workers. The first
// exception skips the remaining iterations and is rethrown. Loops may nest.
template <class Body>
void parallel_for(size_t count, size_t threads, const Body& body) {
  if (count > 1 && threads > 1) {
    return dynamic_parallel_for(count, std::min(count, threads), [&](size_t index) {
      body(index);
      return size_t{0};
    });
  }
  for (size_t index = 0; index < count; ++index) {
    Interrupt::check();
    body(index);
  }
}

}  // namespace subband
