// A sub-batch is the work that is uploaded and launched together on one CUDA stream. A batch is one sub-batch for each
// codec unless it exceeds the scratch memory limit, or its driver splits it to overlap kernels with staging.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "device/cuda/stream_pool.h"
#include "device/cuda/upload_buffer.h"

namespace subband::cuda {

struct MemoryLimits {
  size_t sub_batch_bytes;
  // An item that cannot be split and exceeds `sub_batch_bytes` gets a sub-batch of its own, up to this size.
  size_t item_bytes;
};

// The state that all calls on one Device share.
class Scheduler {
 public:
  // With `scratch_bytes` 0, the limits follow the device's free memory.
  Scheduler(int device_index, size_t scratch_bytes);

  // Returns the limits for a batch of `sample_count` samples.
  MemoryLimits update_memory_limits(uint64_t sample_count);
  [[nodiscard]] size_t get_scratch_limit() const { return kStreamCount * sub_batch_bytes_; }

  const int device_index;
  const uint32_t sm_count;
  StreamPool streams;
  const std::shared_ptr<PinnedMemoryPool> pinned_pool = std::make_shared<PinnedMemoryPool>();

 private:
  bool follows_free_memory_;
  std::atomic<size_t> sub_batch_bytes_;
  size_t item_bytes_;
  std::atomic<uint64_t> max_sample_count_ = 0;
};

// What a sub-batch receives from its queue.
struct SubBatchContext {
  Scheduler& scheduler;
  StreamContext& resources;
  size_t thread_count;
  cudaEvent_t ready_event;

  [[nodiscard]] cudaStream_t get_stream() const { return resources.stream.get(); }
  [[nodiscard]] LaunchContext get_launch_context() const { return {get_stream(), scheduler.sm_count}; }

  [[nodiscard]] UploadBuffer make_upload_buffer(size_t host_bytes, size_t device_bytes) const {
    return {resources.main_buffers, get_stream(), host_bytes, device_bytes,
            scheduler.get_scratch_limit() / kStreamCount};
  }

  // A sub-batch must call this before the first kernel or copy that accesses the caller's pixels.
  void wait_for_ready_event() const {
    if (ready_event != nullptr) check_status(cudaStreamWaitEvent(get_stream(), ready_event, 0));
  }
};

// Drivers treat a sub-batch with this much scratch memory as long-running.
inline constexpr uint64_t kLongRunningScratchBytes = 256 << 20;

class SubBatch {
 public:
  SubBatch() = default;
  virtual ~SubBatch() = default;
  SubBatch(const SubBatch&) = delete;
  SubBatch& operator=(const SubBatch&) = delete;

  // Queues the uploads, kernels and downloads on the context's stream.
  virtual void enqueue(const SubBatchContext& context) = 0;
  // Passes the results to the tasks. It is called after the queued work has finished.
  virtual void collect(const SubBatchContext& /*context*/) {}
  // Whether the host blocks instead of spinning while it waits. That frees the core, but adds wake-up latency.
  [[nodiscard]] virtual bool is_long_running() const { return false; }
};

// The sub-batches of one call. Up to kStreamCount are in flight, also across codecs.
class SubBatchQueue {
 public:
  SubBatchQueue(Scheduler& scheduler, size_t thread_count, cudaEvent_t ready_event)
      : scheduler_(scheduler), thread_count_(thread_count), ready_event_(ready_event) {}
  // After an exception, waits for the sub-batches in flight, which may access the caller's memory.
  ~SubBatchQueue();
  SubBatchQueue(const SubBatchQueue&) = delete;
  SubBatchQueue& operator=(const SubBatchQueue&) = delete;

  [[nodiscard]] Scheduler& get_scheduler() const { return scheduler_; }
  [[nodiscard]] size_t get_thread_count() const { return thread_count_; }

  // Constructs an object that lives as long as the queue, so that sub-batches in flight may refer to it.
  template <class T, class... Arguments>
  T& make_retained(Arguments&&... arguments) {
    const auto object = std::make_shared<T>(std::forward<Arguments>(arguments)...);
    retained_objects_.push_back(object);
    return *object;
  }

  // Enqueues `sub_batch` on an idle stream, or on the stream of the oldest sub-batch after that has finished.
  void submit(std::unique_ptr<SubBatch> sub_batch);
  void finish();

 private:
  struct InFlightSubBatch {
    StreamPool::Lease resources;
    std::unique_ptr<SubBatch> sub_batch;
    cudaEvent_t done_event = nullptr;
  };

  [[nodiscard]] SubBatchContext make_context(const InFlightSubBatch& entry) const;
  StreamPool::Lease finish_oldest();

  Scheduler& scheduler_;
  size_t thread_count_;
  cudaEvent_t ready_event_;
  std::vector<std::shared_ptr<void>> retained_objects_;
  std::vector<InFlightSubBatch> in_flight_;
};

}  // namespace subband::cuda
