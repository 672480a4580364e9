#include "device/cuda/device.h"

#include <algorithm>
#include <atomic>

#include "base/fail.h"
#include "base/thread_pool.h"
#include "base/trace.h"
#include "device/cuda/memory.h"
#include "device/cuda/runtime.h"
#include "device/cuda/sub_batch.h"
#include "simd/non_temporal_copy.h"

namespace subband::cuda {
namespace {

size_t get_total_memory() {
  size_t free_bytes = 0;
  size_t total_bytes = 0;
  check_status(cudaMemGetInfo(&free_bytes, &total_bytes));
  return total_bytes;
}

class CudaDevice final : public Device {
 public:
  CudaDevice(int index, size_t scratch_bytes) : CudaDevice(index, scratch_bytes, get_total_memory() / 16) {}

  [[nodiscard]] int get_index() const override { return scheduler_.device_index; }

  std::shared_ptr<void> allocate_result(size_t byte_count) override {
    const DeviceScope scope(get_usable_index());
    return result_pool_->allocate(byte_count);
  }

  std::shared_ptr<void> allocate_scratch(size_t byte_count) override {
    const DeviceScope scope(get_usable_index());
    return scratch_pool_->allocate(byte_count);
  }

  std::shared_ptr<void> allocate_unpooled(size_t byte_count) override {
    const DeviceScope scope(get_usable_index());
    return allocate_device(byte_count);
  }

  std::shared_ptr<void> allocate_pinned(size_t byte_count) override {
    const DeviceScope scope(get_usable_index());
    return scheduler_.pinned_pool->acquire(byte_count);
  }

  // cudaMemGetInfo is slow, and the pools retain what earlier calls needed, so call it only when `required_bytes`
  // exceeds the largest earlier request.
  bool has_free_memory(uint64_t result_bytes, uint64_t scratch_bytes) override {
    const uint64_t required_bytes = result_bytes + std::min<uint64_t>(scratch_bytes, scheduler_.get_scratch_limit());
    if (required_bytes <= max_granted_bytes_) return true;
    const DeviceScope scope(get_usable_index());
    size_t free_bytes = 0;
    size_t total_bytes = 0;
    // The pools round allocations up by as much as a third.
    if (cudaMemGetInfo(&free_bytes, &total_bytes) != cudaSuccess || required_bytes + (required_bytes / 3) > free_bytes)
      return false;
    max_granted_bytes_ = required_bytes;
    return true;
  }

  Event record_event(std::optional<void*> stream) override {
    const DeviceScope scope(get_usable_index());
    UniqueEvent event = make_event();
    if (stream) {
      check_status(cudaEventRecord(event.get(), static_cast<cudaStream_t>(*stream)));
    } else {
      record_all_work(event.get());
    }
    return event;
  }

  void run_sub_batches(size_t thread_count, const Event& ready_event,
                       const std::function<void(SubBatchQueue&)>& submit) override {
    const DeviceScope scope(get_usable_index());
    SubBatchQueue queue(scheduler_, thread_count, static_cast<cudaEvent_t>(ready_event.get()));
    submit(queue);
    queue.finish();
  }

  void zero(void* destination, size_t byte_count, const Event& ready_event) override {
    run_synchronously([&](cudaStream_t stream) {
      if (ready_event) check_status(cudaStreamWaitEvent(stream, static_cast<cudaEvent_t>(ready_event.get()), 0));
      check_status(cudaMemsetAsync(destination, 0, byte_count, stream));
    });
  }

  void copy(void* destination, const void* source, size_t byte_count) override {
    run_synchronously([&](cudaStream_t stream) {
      check_status(cudaMemcpyAsync(destination, source, byte_count, cudaMemcpyDeviceToDevice, stream));
    });
  }

  void download(void* destination, const void* source, size_t byte_count, size_t thread_count) override {
    const TraceRange range("subband download");
    transfer(byte_count, thread_count, [&](size_t offset, std::span<std::byte> pinned, const auto& copy_slice) {
      copy_slice(pinned.data(), static_cast<const std::byte*>(source) + offset, cudaMemcpyDeviceToHost);
      copy_non_temporal(static_cast<std::byte*>(destination) + offset, pinned.data(), pinned.size());
      store_fence();
    });
  }

  void upload(void* destination, size_t byte_count, size_t thread_count, const Stager& stage) override {
    const TraceRange range("subband upload");
    transfer(byte_count, thread_count, [&](size_t offset, std::span<std::byte> pinned, const auto& copy_slice) {
      stage(offset, pinned);
      copy_slice(static_cast<std::byte*>(destination) + offset, pinned.data(), cudaMemcpyHostToDevice);
    });
  }

 private:
  // Scratch memory returns to its pool before the call ends, so that pool may serve a request with any idle block.
  // Small calls then allocate nothing after a large one.
  CudaDevice(int index, size_t scratch_bytes, size_t max_idle_bytes)
      : scheduler_(index, scratch_bytes),
        result_pool_(std::make_shared<DeviceMemoryPool>(max_idle_bytes, 0)),
        scratch_pool_(std::make_shared<DeviceMemoryPool>(max_idle_bytes, max_idle_bytes)) {}

  [[nodiscard]] int get_usable_index() const {
    if (is_forked_child()) require_device(get_index());
    return get_index();
  }

  // Moves bytes over PCIe through pinned memory on all threads, because the driver's own staging uses only one.
  template <class TransferSlice>
  void transfer(size_t byte_count, size_t thread_count, const TransferSlice& transfer_slice) {
    const size_t slice_bytes =
        round_up<size_t>(std::clamp<size_t>(byte_count / thread_count, 512 << 10, 2 << 20), 4096);
    const size_t worker_count = std::min(thread_count, ceil_div(byte_count, slice_bytes));
    const DeviceScope scope(get_usable_index());
    const StreamPool::Lease context = scheduler_.streams.acquire();
    const cudaStream_t stream = context->stream.get();
    std::byte* const pinned = context->main_buffers.pinned.reserve(std::min(byte_count, worker_count * slice_bytes));
    parallel_for(worker_count, worker_count, [&](size_t worker) {
      const DeviceScope worker_scope(get_index());
      const UniqueEvent copy_done = make_event();
      for (size_t offset = worker * slice_bytes; offset < byte_count; offset += worker_count * slice_bytes) {
        const size_t size = std::min(slice_bytes, byte_count - offset);
        const auto copy_slice = [&](void* destination, const void* source, cudaMemcpyKind kind) {
          check_status(cudaMemcpyAsync(destination, source, size, kind, stream));
          check_status(cudaEventRecord(copy_done.get(), stream));
          check_status(cudaEventSynchronize(copy_done.get()));
        };
        transfer_slice(offset, {pinned + (worker * slice_bytes), size}, copy_slice);
      }
    });
  }

  template <class Enqueue>
  void run_synchronously(const Enqueue& enqueue) {
    const DeviceScope scope(get_usable_index());
    const StreamPool::Lease context = scheduler_.streams.acquire();
    enqueue(context->stream.get());
    check_status(cudaStreamSynchronize(context->stream.get()));
  }

  Scheduler scheduler_;
  std::shared_ptr<DeviceMemoryPool> result_pool_;
  std::shared_ptr<DeviceMemoryPool> scratch_pool_;
  std::atomic<uint64_t> max_granted_bytes_ = 0;
};

}  // namespace

std::shared_ptr<Device> Device::create(int device_index, size_t scratch_bytes, void (*preload_kernels)()) {
  require_device(device_index);
  try {
    const DeviceScope scope(device_index);
    // A forked child leaks the Device, because threads that exist only in the parent may hold its locks.
    const auto destroy = [](const Device* device) {
      if (!is_forked_child()) delete device;
    };
    std::shared_ptr<Device> device(new CudaDevice(device_index, scratch_bytes), destroy);
    preload_kernels();
    return device;
  } catch (const Error& error) {
    fail(ErrorCode::backend_unavailable, "CUDA device {} cannot be started: {}", device_index, error.what());
  }
}

}  // namespace subband::cuda
