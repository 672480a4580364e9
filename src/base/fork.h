// Fork safety. A child process has only the thread that called fork(), so the mutexes that other threads held stay
// locked there, and the data that they guard may be inconsistent.
#pragma once

#include <pthread.h>

#include <atomic>
#include <memory>

namespace subband {

// The number of forks between the process that loaded the library and this one. It is cheaper to read than getpid().
inline std::atomic<unsigned> fork_depth = 0;
// The handler is registered at load time, because a fork could leave the guard of a function-local static locked.
inline const bool kCountsForks = pthread_atfork(nullptr, nullptr, [] { ++fork_depth; }) == 0;

// A lazily constructed `T` for each process, for types that contain a mutex. A forked child constructs a new instance,
// and neither uses nor destroys its parent's.
template <class T>
class ProcessLocal {
 public:
  ProcessLocal() = default;
  ~ProcessLocal() {
    if (const Instance* instance = instance_; belongs_to_this_process(instance)) delete instance;
  }
  ProcessLocal(const ProcessLocal&) = delete;
  ProcessLocal& operator=(const ProcessLocal&) = delete;

  T& get() {
    Instance* instance = instance_;
    if (belongs_to_this_process(instance)) return instance->object;
    auto created = std::make_unique<Instance>();
    return (instance_.compare_exchange_strong(instance, created.get()) ? created.release() : instance)->object;
  }

 private:
  struct Instance {
    unsigned depth = fork_depth;
    T object;
  };

  static bool belongs_to_this_process(const Instance* instance) {
    return instance != nullptr && instance->depth == fork_depth;
  }

  std::atomic<Instance*> instance_ = nullptr;
};

}  // namespace subband
