// Cooperative cancellation, for Ctrl-C and for abandoned batches. `parallel_for` checks before each iteration.
#pragma once

#include <atomic>
#include <chrono>
#include <functional>
#include <thread>
#include <utility>

namespace subband {

// It does not derive from std::exception, so that the handlers for item errors do not catch it.
struct Interrupted {};

class Interrupt {
 public:
  static constexpr std::chrono::milliseconds kPollInterval{50};

  // Installs `interrupt`, which may be null, for this thread and for the pool threads that run its loops.
  class Scope {
   public:
    explicit Scope(Interrupt* interrupt) : previous_(std::exchange(current_, interrupt)) {}
    ~Scope() { current_ = previous_; }
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;

   private:
    Interrupt* previous_;
  };

  // `is_requested` is polled only on the constructing thread, at most once per kPollInterval. It must not throw.
  explicit Interrupt(std::function<bool()> is_requested = nullptr) : is_requested_(std::move(is_requested)) {}

  void raise() { raised_ = true; }

  static Interrupt* get_current() { return current_; }
  static bool poll() { return current_ != nullptr && current_->is_raised(); }
  static void check() {
    if (poll()) throw Interrupted();
  }

 private:
  using Clock = std::chrono::steady_clock;

  bool is_raised() {
    if (!raised_ && is_requested_ && owner_ == std::this_thread::get_id() && Clock::now() >= next_poll_time_) {
      if (is_requested_()) raise();
      next_poll_time_ = Clock::now() + kPollInterval;
    }
    return raised_;
  }

  static inline thread_local constinit Interrupt* current_ = nullptr;

  std::function<bool()> is_requested_;
  std::thread::id owner_ = std::this_thread::get_id();
  Clock::time_point next_poll_time_ = Clock::now() + kPollInterval;
  std::atomic<bool> raised_ = false;
};

}  // namespace subband
