#include "base/thread_pool.h"

#include <hwy/cache_control.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "base/fork.h"
#include "base/platform.h"
#include "base/pool_worker.h"
#include "base/spin_lock.h"

namespace subband {
namespace {

thread_local constinit bool is_worker_thread = false;

// A condition variable for predicates on atomics. `wait` spins before it sleeps, because the stages of a decode follow
// each other faster than a thread can wake up.
class SpinCondition {
 public:
  template <class Condition>
  void wait(const Condition& condition) {
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::microseconds(200);
    while (!condition()) {
      hwy::Pause();
      if (std::chrono::steady_clock::now() < deadline) continue;
      std::unique_lock lock(mutex_);
      ++sleeper_count_;
      while (Interrupt::get_current() != nullptr && !changed_.wait_for(lock, Interrupt::kPollInterval, condition)) {
        lock.unlock();
        Interrupt::poll();  // This only raises the flag; the threads that run the loop throw.
        lock.lock();
      }
      changed_.wait(lock, condition);
      --sleeper_count_;
      return;
    }
  }

  void wake(size_t count) {
    const size_t sleeper_count = sleeper_count_;
    if (sleeper_count == 0) return;
    // Taking the mutex prevents a lost wake-up: each sleeper has then either seen the change or begun to wait.
    mutex_.lock();
    mutex_.unlock();
    if (count >= sleeper_count) return changed_.notify_all();
    for (; count > 0; --count) changed_.notify_one();
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::atomic<size_t> sleeper_count_ = 0;
};

struct Loop {
  const std::function<size_t(size_t)>& body;
  std::atomic<size_t> count;
  // The maximum number of pool threads in this loop, besides the calling thread.
  size_t max_workers;
  std::atomic<size_t> next = 0;
  std::atomic<size_t> workers = 0;
  std::atomic<bool> failed = false;
  std::exception_ptr error = nullptr;
  Interrupt* interrupt = Interrupt::get_current();

  [[nodiscard]] bool has_iterations() const { return next < count && !failed; }
};

class Pool {
 public:
  [[nodiscard]] size_t get_thread_count() const { return thread_count_; }

  void wake_workers() {
    ++wake_count_;
    work_available_.wake(1);
  }

  void run(Loop& loop) {
    std::call_once(started_, [this] { start_workers(); });
    publish_loop(loop);
    for (;;) {
      run_iterations(loop);
      loop_changed_.wait([&] { return loop.workers == 0 || loop.has_iterations(); });
      const std::lock_guard lock(lock_);
      if (loop.workers == 0 && !loop.has_iterations()) return retire_loop(loop);
    }
  }

 private:
  void start_workers() try {
    for (size_t i = 1; i < thread_count_; ++i) std::thread([this] { run_worker(); }).detach();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): calling threads run the loops without workers
  }

  void publish_loop(Loop& loop) {
    {
      const std::lock_guard lock(lock_);
      if (loop.workers == loop.max_workers) return;
      if (std::ranges::find(open_loops_, &loop) == open_loops_.end()) open_loops_.push_back(&loop);
      open_count_ = open_loops_.size();
    }
    work_available_.wake(1);
  }

  void retire_loop(const Loop& loop) {
    std::erase(open_loops_, &loop);
    open_count_ = open_loops_.size();
  }

  void run_iterations(Loop& loop) noexcept {
    const Interrupt::Scope scope(loop.interrupt);
    try {
      for (size_t index = loop.next; index < loop.count && !loop.failed;) {
        if (!loop.next.compare_exchange_weak(index, index + 1)) continue;
        Interrupt::check();
        if (const size_t added = loop.body(index); added > 0 && (loop.count += added) > loop.next + 1) {
          publish_loop(loop);
          loop_changed_.wake(SIZE_MAX);
        }
        index = loop.next;
      }
    } catch (...) {
      if (!loop.failed.exchange(true)) loop.error = std::current_exception();
    }
  }

  // Workers join the oldest loop first, so that batches finish in submission order.
  Loop* join_loop() {
    const std::lock_guard lock(lock_);
    if (open_loops_.empty()) return nullptr;
    Loop& loop = *open_loops_.front();
    const bool has_iterations = loop.has_iterations();
    if (!has_iterations || ++loop.workers == loop.max_workers) retire_loop(loop);
    return has_iterations ? &loop : nullptr;
  }

  [[noreturn]] void run_worker() {
    platform::set_thread_name("subband");
    is_worker_thread = true;
    for (size_t wake_count = wake_count_;;) {
      work_available_.wait([&] { return open_count_ > 0 || wake_count != wake_count_; });
      const size_t previous_wake_count = std::exchange(wake_count, wake_count_);
      Loop* const loop = open_count_ > 0 ? join_loop() : nullptr;
      // Waking a thread takes microseconds, so each worker wakes up to four more.
      if (open_count_ > 0 || previous_wake_count != wake_count) work_available_.wake(4);
      if (loop == nullptr) continue;
      run_iterations(*loop);
      if (--loop->workers == 0) loop_changed_.wake(SIZE_MAX);
    }
  }

  const size_t thread_count_ = platform::count_available_cores();
  std::once_flag started_;
  SpinLock lock_;
  std::vector<Loop*> open_loops_;
  std::atomic<size_t> open_count_ = 0;
  std::atomic<size_t> wake_count_ = 0;
  SpinCondition work_available_;
  SpinCondition loop_changed_;
};

// The pool is never destroyed, because its detached threads run until the process exits.
constinit union NeverDestroyed {
  ProcessLocal<Pool> pool{};
  ~NeverDestroyed() {}
} never_destroyed;

}  // namespace

size_t get_available_threads() { return never_destroyed.pool.get().get_thread_count(); }

bool is_pool_worker() { return is_worker_thread; }

void wake_workers() { never_destroyed.pool.get().wake_workers(); }

void dynamic_parallel_for(size_t count, size_t threads, const std::function<size_t(size_t)>& body) {
  Loop loop{.body = body, .count = count, .max_workers = threads - 1};
  never_destroyed.pool.get().run(loop);
  if (loop.error) std::rethrow_exception(loop.error);
}

}  // namespace subband
