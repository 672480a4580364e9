#pragma once

#include <functional>
#include <memory>

#include "base/fork.h"

namespace subband {

// A FIFO task queue with up to `max_threads` threads, which start on demand and exit after a second of idleness. Its
// tasks may block, unlike those of the thread pool.
class AsyncTaskQueue {
 public:
  explicit AsyncTaskQueue(int max_threads) : max_threads_(max_threads) {}

  // `task` must not throw. If the queue has no thread and cannot start one, `task` runs on the calling thread.
  void post(std::function<void()> task);

 private:
  struct Queue;
  // Destroying the handle closes the queue, so that idle threads exit.
  struct Handle {
    Handle();
    ~Handle();
    std::shared_ptr<Queue> queue;
  };

  int max_threads_;
  ProcessLocal<Handle> handle_;
};

}  // namespace subband
