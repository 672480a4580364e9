#include "interrupts.h"

#include <atomic>
#include <csignal>
#include <initializer_list>

namespace subband::cli {
namespace {

std::atomic<int> deferred_signal = 0;

}  // namespace

void defer_interrupts() {
  // With SIGXFSZ ignored, exceeding RLIMIT_FSIZE is an ordinary write error.
  std::signal(SIGXFSZ, SIG_IGN);
  for (const int signal_number : {SIGINT, SIGTERM, SIGHUP}) {
    const auto previous = std::signal(signal_number, [](int received) {
      deferred_signal = received;
      std::signal(received, SIG_DFL);  // A second signal terminates the process immediately.
    });
    if (previous == SIG_IGN) std::signal(signal_number, SIG_IGN);  // nohup ignores SIGHUP.
  }
}

bool is_interrupted() { return deferred_signal != 0; }

void deliver_interrupt() {
  if (is_interrupted()) std::raise(deferred_signal);
}

}  // namespace subband::cli
