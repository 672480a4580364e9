// The emulator's streams and events. Each stream queues its operations and runs them as late as CUDA allows: only when
// the host waits for them, or for an operation that depends on them. A missing wait therefore yields a wrong result.
// If a wait needs operations of several streams, a seeded generator interleaves them.
// With SUBBAND_CUDA_EMULATOR_EAGER in the environment, each operation runs as soon as it is queued instead.
// The legacy and the per-thread default streams of a device share one queue.
#pragma once

#include <cuda_runtime.h>

#include <functional>
#include <mutex>

namespace cuda_emulator {

// Held while an operation runs, so that only one runs at a time.
std::mutex& get_device_mutex();

// `operation` must not allocate or throw: it may run inside a destructor's cudaStreamSynchronize.
void enqueue(cudaStream_t stream, std::function<void()> operation);

cudaStream_t create_stream();
// Operations that are still queued run at a later wait.
void destroy_stream(cudaStream_t stream);
cudaEvent_t create_event();
void destroy_event(cudaEvent_t event);

void record_stream(cudaEvent_t event, cudaStream_t stream);
// Records all streams of the current device.
void record_device(cudaEvent_t event);
void enqueue_wait(cudaStream_t stream, cudaEvent_t event);

void synchronize_stream(cudaStream_t stream);
void synchronize_event(cudaEvent_t event);
void synchronize_device();

}  // namespace cuda_emulator
