// The state that a Decoder's copies and pending batches share: options, threads, memory pools and the CUDA device. An
// Encoder owns one too.
#pragma once

#include <atomic>
#include <cstddef>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "base/async_task_queue.h"
#include "base/host_pool.h"
#include "core/decode_task.h"
#include "device/cuda/device.h"
#include "runtime/backend_selection.h"
#include "subband/decoder.h"

namespace subband {

struct Prepared::Entry {
  // Exactly one of these two is set.
  DecodePlanPtr plan;
  std::optional<Error> error;
};

using Entries = std::vector<std::shared_ptr<Prepared::Entry>>;

// The options of one call. Writes to `options.out` on the device must wait for `ready_event`.
struct CallContext {
  BatchOptions options;
  cuda::Event ready_event;
};

class Decoder::Context {
 public:
  explicit Context(const DecoderOptions& options);

  [[nodiscard]] const DecoderOptions& get_options() const { return options_; }
  [[nodiscard]] size_t get_thread_count() const;
  [[nodiscard]] AsyncTaskQueue& get_task_queue() { return task_queue_; }
  [[nodiscard]] HostPool& get_host_pool() const { return *host_pool_; }

  // Validates the options of a call with `item_count` items. It must run on the calling thread, because it records an
  // event on the caller's stream.
  [[nodiscard]] CallContext begin_call(const BatchOptions& options, size_t item_count);

  // Returns the plan of the item with this index. The second argument is null or a cleared plan to reuse.
  using Planner = std::function<DecodePlanPtr(size_t, DecodePlanPtr)>;

  [[nodiscard]] Entries prepare(size_t count, const Planner& planner, Entries recycled = {}) const;

  // Plans are recycled for later batches, because malloc would return their memory to the system, and the page faults
  // of reallocating it take as long as parsing.
  [[nodiscard]] Entries acquire_entries();
  void release_entries(Entries entries);

  // Plans `count` items in recycled entries, and decodes them.
  [[nodiscard]] Batch decode(size_t count, const Planner& planner, const CallContext& call);

  // Returns the CUDA device if work of this `cost` should run on it, and otherwise null. `pixel_location` is where the
  // outputs of decoding, or the inputs of encoding, reside.
  [[nodiscard]] cuda::Device* select_device(const CostEstimate& cost, Device::Kind pixel_location);
  [[nodiscard]] cuda::Device* select_device(const CostEstimate& cost) {
    return select_device(cost, options_.device.kind);
  }

 private:
  static constexpr int kBatchesInFlight = 4;

  // Returns the thread count, limited to the cores that the process may use.
  [[nodiscard]] size_t get_concurrent_thread_count() const;

  DecoderOptions options_;
  AsyncTaskQueue task_queue_{kBatchesInFlight};
  // This mutex is only try-locked, because a forked child may inherit it in the locked state.
  std::mutex recycled_mutex_;
  std::vector<Entries> recycled_entries_;
  std::shared_ptr<HostPool> host_pool_ = std::make_shared<HostPool>();
  ProcessLocal<std::mutex> start_mutex_;
  std::shared_ptr<cuda::Device> cuda_device_;
  std::atomic<CudaState> cuda_state_ = CudaState::not_started;
  // The estimated time that CUDA would have saved so far. CUDA is started once this pays for its initialization.
  std::atomic<double> missed_cuda_savings_seconds_ = 0;
};

}  // namespace subband
