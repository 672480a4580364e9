#include "base/blocking_loop.h"

#include <algorithm>
#include <atomic>
#include <exception>
#include <future>
#include <utility>
#include <vector>

#include "base/interrupt.h"
#include "base/thread_pool.h"

namespace subband {
namespace {

class BlockingLoop {
 public:
  static inline thread_local constinit BlockingLoop* current = nullptr;

  BlockingLoop(size_t count, const std::function<void(size_t)>& body) : count_(count), body_(body) {}

  void run(size_t threads) {
    try {
      parallel_for(std::min(count_, threads), threads, [&](size_t) { run_iterations(); });
    } catch (...) {
      record_exception();
    }
    for (const std::future<void>& io_thread : io_threads_) {
      while (io_thread.wait_for(Interrupt::kPollInterval) != std::future_status::ready) Interrupt::poll();
    }
    if (exception_) std::rethrow_exception(exception_);
  }

  // The first caller is always inside `parallel_for`, so `io_threads_` is complete when that returns.
  void expand() {
    if (is_expanded_.exchange(true)) return;
    if (enclosing_ != nullptr) enclosing_->expand();
    try {
      io_threads_.reserve(kMaxIoThreads);
      for (size_t index = next_; index < count_ && io_threads_.size() < kMaxIoThreads; ++index)
        io_threads_.push_back(std::async(std::launch::async, [this] { run_iterations(); }));
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the existing threads complete the loop
    }
  }

 private:
  void run_iterations() noexcept {
    const Interrupt::Scope scope(interrupt_);
    BlockingLoop* const previous = std::exchange(current, this);
    try {
      for (size_t index = next_++; index < count_ && !has_failed_; index = next_++) {
        Interrupt::check();
        body_(index);
      }
    } catch (...) {
      record_exception();
    }
    current = previous;
  }

  void record_exception() {
    if (!has_failed_.exchange(true)) exception_ = std::current_exception();
  }

  const size_t count_;
  const std::function<void(size_t)>& body_;
  BlockingLoop* const enclosing_ = current;
  Interrupt* const interrupt_ = Interrupt::get_current();
  std::atomic<size_t> next_ = 0;
  std::atomic<bool> is_expanded_ = false;
  std::atomic<bool> has_failed_ = false;
  std::exception_ptr exception_;
  std::vector<std::future<void>> io_threads_;
};

}  // namespace

void blocking_parallel_for(size_t count, size_t threads, const std::function<void(size_t)>& body) {
  BlockingLoop(count, body).run(std::max<size_t>(threads, 1));
}

void expand_blocking_loop() {
  if (BlockingLoop::current != nullptr) BlockingLoop::current->expand();
}

}  // namespace subband
