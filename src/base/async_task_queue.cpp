#include "base/async_task_queue.h"

#include <chrono>
#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <system_error>
#include <thread>
#include <utility>

namespace subband {

struct AsyncTaskQueue::Queue {
  std::mutex mutex;
  std::condition_variable task_posted;
  std::deque<std::function<void()>> tasks;
  int thread_count = 0;
  size_t idle_count = 0;
  bool is_closed = false;

  void run_worker() {
    std::unique_lock lock(mutex);
    while (task_posted.wait_for(lock, std::chrono::seconds(1), [&] { return is_closed || !tasks.empty(); }) &&
           !tasks.empty()) {
      std::function<void()> task = std::move(tasks.front());
      tasks.pop_front();
      --idle_count;
      lock.unlock();
      std::exchange(task, nullptr)();
      lock.lock();
      ++idle_count;
    }
    --idle_count;
    --thread_count;
  }
};

AsyncTaskQueue::Handle::Handle() : queue(std::make_shared<Queue>()) {}

AsyncTaskQueue::Handle::~Handle() {
  const std::lock_guard lock(queue->mutex);
  queue->is_closed = true;
  queue->task_posted.notify_all();
}

void AsyncTaskQueue::post(std::function<void()> task) {
  const std::shared_ptr<Queue>& queue = handle_.get().queue;
  std::unique_lock lock(queue->mutex);
  try {
    if (queue->idle_count <= queue->tasks.size() && queue->thread_count < max_threads_) {
      std::thread([queue] { queue->run_worker(); }).detach();
      ++queue->thread_count;
      ++queue->idle_count;
    }
  } catch (const std::system_error&) {
    if (queue->thread_count == 0) {
      lock.unlock();
      return task();
    }
  }
  queue->tasks.push_back(std::move(task));
  queue->task_posted.notify_one();
}

}  // namespace subband
