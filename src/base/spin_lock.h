#pragma once

#include <hwy/cache_control.h>

#include <atomic>
#include <thread>

namespace subband {

// A lock for critical sections of a few instructions that all threads enter at once. A mutex would make them sleep.
class SpinLock {
 public:
  void lock() {
    for (unsigned iteration = 1;
         is_locked_.load(std::memory_order_relaxed) || is_locked_.exchange(true, std::memory_order_acquire);
         ++iteration) {
      iteration % 256 == 0 ? std::this_thread::yield() : hwy::Pause();
    }
  }
  void unlock() { is_locked_.store(false, std::memory_order_release); }

 private:
  std::atomic<bool> is_locked_ = false;
};

}  // namespace subband
