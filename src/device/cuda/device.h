// The CUDA device as code without CUDA headers sees it. In a build without CUDA, absent.cpp implements this header.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "subband/decoder.h"

namespace subband::cuda {

class SubBatchQueue;

// Returns why the device cannot be used, or nothing if it can. This loads the driver.
std::optional<std::string> get_unavailable_reason(int device_index);
// Whether this process has created a Device, after which another one is cheap.
bool is_initialized();
// Whether this process was forked after the driver was loaded. It must then not touch its parent's CUDA objects.
bool is_forked_child();
// Whether this is a forked child, or the context has a sticky error that only a new process clears.
bool is_context_lost();
uint64_t get_allocation_count();
std::optional<int> find_pointer_device(const void* pointer);

// A recorded cudaEvent_t, or null.
using Event = std::shared_ptr<void>;

// The streams and memory pools of one GPU. It is thread-safe. Each call returns after its device work has finished.
class Device {
 public:
  // `scratch_bytes` is DecoderOptions::scratch_bytes. `preload_kernels` runs with the device current.
  static std::shared_ptr<Device> create(int device_index, size_t scratch_bytes, void (*preload_kernels)());

  Device() = default;
  virtual ~Device() = default;
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;

  [[nodiscard]] virtual int get_index() const = 0;

  // Returns pooled memory for a result, which may outlive the Device. Work of its previous user may still be queued,
  // so write it only after an event that is recorded later.
  virtual std::shared_ptr<void> allocate_result(size_t byte_count) = 0;
  // Returns pooled memory that no user sees, so that writing it needs no event.
  virtual std::shared_ptr<void> allocate_scratch(size_t byte_count) = 0;
  // Returns memory that goes back to the driver when it is released.
  virtual std::shared_ptr<void> allocate_unpooled(size_t byte_count) = 0;
  // Returns pooled pinned host memory, which uploads need not stage, or null if `byte_count` is too small to be worth
  // pinning or pinning fails.
  virtual std::shared_ptr<void> allocate_pinned(size_t byte_count) = 0;

  // Whether free memory suffices for `result_bytes` plus the smaller of `scratch_bytes` and the scratch limit.
  virtual bool has_free_memory(uint64_t result_bytes, uint64_t scratch_bytes) = 0;

  // Records an event after the work that is now queued on `stream`, or on all streams if `stream` is empty.
  virtual Event record_event(std::optional<void*> stream) = 0;

  // Calls `submit` with the device current, and waits for all sub-batches that it submits. They access the caller's
  // pixels only after `ready_event`. `submit` must not call the transfer functions below, which wait for a stream.
  virtual void run_sub_batches(size_t thread_count, const Event& ready_event,
                               const std::function<void(SubBatchQueue&)>& submit) = 0;

  virtual void zero(void* destination, size_t byte_count, const Event& ready_event) = 0;
  virtual void copy(void* destination, const void* source, size_t byte_count) = 0;
  virtual void download(void* destination, const void* source, size_t byte_count, size_t thread_count) = 0;
  // A Stager fills a slice of pinned memory with the bytes from an offset on. Several threads call it at once.
  using Stager = std::function<void(size_t, std::span<std::byte>)>;
  virtual void upload(void* destination, size_t byte_count, size_t thread_count, const Stager& stage) = 0;
};

}  // namespace subband::cuda

namespace subband {

// The resources of one call.
struct ExecutionContext {
  // Null selects the CPU backend.
  cuda::Device* device = nullptr;
  size_t thread_count = 1;
  // The device accesses the caller's pixels only after this event, if it is not null.
  cuda::Event ready_event = nullptr;
  // The decoder that makes the call, for Codec::decode_composite. It is null when encoding or transcoding.
  Decoder::Context* decoder = nullptr;
};

}  // namespace subband
