// A parallel loop whose iterations may wait for a network, and which then uses more threads than there are cores.
#pragma once

#include <cstddef>
#include <functional>

namespace subband {

// The maximum number of threads that one call adds to wait for remote sources.
inline constexpr size_t kMaxIoThreads = 64;

// As `parallel_for`. It adds threads only if an iteration calls `expand_blocking_loop`.
void blocking_parallel_for(size_t count, size_t threads, const std::function<void(size_t)>& body);

// Declares that this thread is about to wait for a remote source. Each enclosing `blocking_parallel_for`
// starts a thread for each remaining iteration, up to kMaxIoThreads.
void expand_blocking_loop();

}  // namespace subband
