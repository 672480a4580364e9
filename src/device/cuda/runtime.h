// The process-wide state of the CUDA runtime, and RAII owners for its handles.
#pragma once

#include <cuda.h>
#include <cuda_runtime.h>

#include <cstddef>
#include <memory>
#include <span>
#include <type_traits>
#include <vector>

#include "device/cuda/device.h"
#include "simd/cuda.cuh"

namespace subband::cuda {

// Makes a device or context current for the calling thread, and restores the previous context on destruction, because
// callers such as PyTorch depend on their current device.
class DeviceScope {
 public:
  explicit DeviceScope(int device);
  explicit DeviceScope(CUcontext context);
  ~DeviceScope();
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;

 private:
  decltype(&cuCtxSetCurrent) set_context_;
  CUcontext previous_;
};

CUcontext get_current_context();

// Throws `backend_unavailable`, with the reason, unless `device` can be used.
void require_device(int device);

// Records `event` after all work that is queued in the current context, on any stream.
void record_all_work(cudaEvent_t event);

// Returns the pinned host allocation that contains `byte`, or an empty span if that memory is not pinned.
std::span<const uint8_t> find_pinned_allocation(const uint8_t* byte);

struct CopyBatch {
  std::vector<CUdeviceptr> destinations;
  std::vector<CUdeviceptr> sources;
  std::vector<size_t> bytes;
};

// Enqueues `copies` with one cuMemcpyBatchAsync, which costs far less than one call per copy.
void enqueue_copy_batch(CopyBatch& copies, cudaStream_t stream);

// Destroys a handle in its own context. Any thread may do so, and without a current context the runtime would
// initialize device 0.
template <class Handle, cudaError_t (*kDestroy)(Handle)>
struct HandleDeleter {
  CUcontext context = nullptr;

  void operator()(Handle handle) const {
    if (is_forked_child()) return;
    const DeviceScope scope(context);
    kDestroy(handle);
  }
};

template <class Handle, cudaError_t (*kDestroy)(Handle)>
using UniqueHandle = std::unique_ptr<std::remove_pointer_t<Handle>, HandleDeleter<Handle, kDestroy>>;

using Stream = UniqueHandle<cudaStream_t, cudaStreamDestroy>;
using UniqueEvent = UniqueHandle<cudaEvent_t, cudaEventDestroy>;
using DeviceMemory = UniqueHandle<void*, cudaFree>;
using PinnedMemory = UniqueHandle<void*, cudaFreeHost>;

struct RegisteredMemoryDeleter {
  size_t bytes;
  HandleDeleter<void*, cudaHostUnregister> unregister;
  void operator()(void* memory) const;
};
// Memory from mmap that cudaHostRegister has pinned. Unlike that of cudaHostAlloc, a forked child inherits it.
using RegisteredMemory = std::unique_ptr<void, RegisteredMemoryDeleter>;

// Returns the number of times that this process has forked.
uint64_t get_fork_count();

Stream make_stream();
// Waiting for a blocking event yields the core. Waiting for any other spins, which has lower latency.
UniqueEvent make_event(bool is_blocking = false);
DeviceMemory allocate_device(size_t bytes);
PinnedMemory allocate_pinned(size_t bytes);
// Returns null if mapping or pinning fails.
RegisteredMemory allocate_registered(size_t bytes);

}  // namespace subband::cuda
