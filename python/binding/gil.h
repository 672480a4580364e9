// Releases the GIL during library calls, while still handling Ctrl-C and interpreter shutdown.
#pragma once

#include <cxxabi.h>
#include <nanobind/nanobind.h>
#include <unistd.h>

#include <optional>
#include <type_traits>
#include <utility>

#include "base/interrupt.h"
#include "base/pool_worker.h"
#include "subband/error.h"

namespace subband::python {

namespace nb = nanobind;

// During shutdown, Python before 3.14 terminates any other thread that acquires the GIL by unwinding its stack, which
// aborts the process inside a destructor. Such a thread blocks here until the process exits.
template <class Work>
void run_unless_exiting(const Work& work) {
  try {
    work();
  } catch (const abi::__forced_unwind&) {
    for (;;) pause();
  }
}

// Calls a Python method that may release and reacquire the GIL. `format` is as for Py_BuildValue.
template <class... Arguments>
nb::object call_method(nb::handle object, const char* name, const char* format = nullptr, Arguments... arguments) {
  PyObject* result = nullptr;
  run_unless_exiting([&] { result = PyObject_CallMethod(object.ptr(), name, format, arguments...); });
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

// Holds the GIL on one of the library's worker threads.
class AcquiredGil {
 public:
  AcquiredGil() {
    if (Py_IsInitialized() == 0) throw Error(ErrorCode::io, "Python is exiting");
    run_unless_exiting([&] { state_ = PyGILState_Ensure(); });
    // Each new thread state maps and unmaps its stack while it holds the GIL. One extra reference retains it.
    static thread_local bool retains_thread_state = false;
    if (is_pool_worker() && !std::exchange(retains_thread_state, true)) PyGILState_Ensure();
  }
  ~AcquiredGil() { PyGILState_Release(state_); }
  AcquiredGil(const AcquiredGil&) = delete;
  AcquiredGil& operator=(const AcquiredGil&) = delete;

 private:
  PyGILState_STATE state_ = PyGILState_UNLOCKED;
};

// Releases the GIL, and runs Python's signal handlers whenever the library polls for interrupts.
class ReleasedGil {
 public:
  // An exception from a signal handler is stored in `signal_error`, and interrupts the library call.
  explicit ReleasedGil(std::optional<nb::python_error>& signal_error) : signal_error_(signal_error) {}
  ~ReleasedGil() {
    run_unless_exiting([&] { PyEval_RestoreThread(thread_); });
  }
  ReleasedGil(const ReleasedGil&) = delete;
  ReleasedGil& operator=(const ReleasedGil&) = delete;

 private:
  bool run_signal_handlers() {
    if (gettid() != getpid()) return false;  // Signal handlers run only on the main thread.
    PyEval_RestoreThread(thread_);
    if (PyErr_CheckSignals() != 0) signal_error_.emplace();
    thread_ = PyEval_SaveThread();
    return signal_error_.has_value();
  }

  std::optional<nb::python_error>& signal_error_;
  Interrupt interrupt_{[this] { return run_signal_handlers(); }};
  Interrupt::Scope scope_{&interrupt_};
  PyThreadState* thread_ = PyEval_SaveThread();
};

// Returns the result of `work`. An exception from a signal handler takes precedence over its result or exception.
template <class Work>
auto call_without_gil(const Work& work) {
  std::optional<nb::python_error> signal_error;
  const auto run_released = [&] {
    const ReleasedGil gil(signal_error);
    return work();
  };
  try {
    if constexpr (std::is_void_v<decltype(work())>) {
      run_released();
      if (!signal_error) return;
    } else if (auto result = run_released(); !signal_error) {
      return result;
    }
  } catch (...) {
    if (!signal_error) throw;
  }
  throw std::move(*signal_error);
}

}  // namespace subband::python
