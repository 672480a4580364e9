// CUDA streams with their reusable buffers.
#pragma once

#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <memory>
#include <mutex>
#include <vector>

#include "device/cuda/memory.h"
#include "device/cuda/runtime.h"

namespace subband::cuda {

// The memory of an UploadBuffer.
struct BufferPair {
  GrowableBuffer<PinnedMemory, allocate_pinned> pinned;
  GrowableBuffer<DeviceMemory, allocate_device> device;
};

// The resources of one sub-batch in flight. The buffers keep their capacity for the next sub-batch.
struct StreamContext {
  Stream stream = make_stream();
  UniqueEvent spinning_event = make_event();
  UniqueEvent blocking_event = make_event(true);
  BufferPair main_buffers;
  // For a second stage whose descriptors are laid out separately.
  BufferPair stage_buffers;
  // For output whose size is known only after the kernels have run, such as compressed bytes.
  BufferPair output_buffers;
};

// One sub-batch is staged while one is uploaded and two hide each other's kernel latency.
inline constexpr size_t kStreamCount = 4;

class StreamPool {
 public:
  struct Releaser {
    StreamPool* pool;
    void operator()(StreamContext* context) const {
      // A failed call may have left operations queued, which would write to the buffers after their reuse.
      if (std::uncaught_exceptions() > 0) cudaStreamSynchronize(context->stream.get());
      const std::lock_guard lock(pool->mutex_);
      pool->idle_contexts_.push_back(context);
      pool->released_.notify_one();
    }
  };
  using Lease = std::unique_ptr<StreamContext, Releaser>;

  StreamPool() {
    for (StreamContext& context : contexts_) idle_contexts_.push_back(&context);
  }

  // Blocks until a context is idle.
  Lease acquire() {
    std::unique_lock lock(mutex_);
    exclusive_call_count_ = idle_contexts_.size() == kStreamCount ? exclusive_call_count_ + 1 : 0;
    released_.wait(lock, [&] { return !idle_contexts_.empty(); });
    return pop_idle_context();
  }

  // Returns null if no context is idle.
  Lease try_acquire() {
    const std::lock_guard lock(mutex_);
    return idle_contexts_.empty() ? Lease(nullptr, {this}) : pop_idle_context();
  }

  // Returns whether calls use the device one at a time. An idle pool alone does not show that, because concurrent calls
  // may all be planning.
  bool has_single_caller() {
    const std::lock_guard lock(mutex_);
    return idle_contexts_.size() == kStreamCount && exclusive_call_count_ >= kMinExclusiveCalls;
  }

 private:
  static constexpr uint64_t kMinExclusiveCalls = 8;

  // The order is LIFO, so that a caller with one batch in flight allocates the buffers of only one context.
  Lease pop_idle_context() {
    StreamContext* const context = idle_contexts_.back();
    idle_contexts_.pop_back();
    return {context, {this}};
  }

  StreamContext contexts_[kStreamCount];
  std::mutex mutex_;
  std::condition_variable released_;
  std::vector<StreamContext*> idle_contexts_;
  // The number of consecutive calls of `acquire` that found all contexts idle.
  uint64_t exclusive_call_count_ = kMinExclusiveCalls;
};

}  // namespace subband::cuda
