#include <cuda.h>
#include <cuda_runtime.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <cstring>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <string_view>

#include "control.h"
#include "devices.h"
#include "streams.h"
#include "threads.h"

namespace {

const char* const kFirstFailure = std::getenv("SUBBAND_CUDA_EMULATOR_FAIL_AFTER");  // NOLINT(concurrency-mt-unsafe)
std::atomic<int64_t> calls_until_failure = kFirstFailure != nullptr ? std::stol(kFirstFailure) : -1;
std::atomic<bool> is_failure_fatal = false;
std::atomic<uint64_t> launches = 0;
std::atomic<uint64_t> direct_copies = 0;
std::atomic<size_t> available_bytes = cuda_emulator::kDeviceBytes;

size_t get_free_bytes() {
  return available_bytes - std::min<size_t>(cuda_emulator::get_allocated_bytes(), available_bytes);
}

cudaError_t inject_failure(cudaError_t status = cudaErrorUnknown) {
  cuda_emulator::ensure_current_device();
  const bool should_fail = calls_until_failure >= 0 && calls_until_failure-- == 0;
  if (cuda_emulator::is_device_lost()) return cudaErrorLaunchFailure;
  return should_fail ? status : cudaSuccess;
}

struct Allocations {
  std::mutex mutex;
  std::map<void*, size_t> sizes;
};

// Never destroyed, as the runtime outlives static decoders.
Allocations& get_device_allocations() {
  static auto* const allocations = new Allocations;
  return *allocations;
}

Allocations& get_host_registrations() {
  static auto* const allocations = new Allocations;
  return *allocations;
}

std::span<std::byte> find_registered_range(CUdeviceptr address) {
  const std::lock_guard lock(get_host_registrations().mutex);
  const auto after = get_host_registrations().sizes.upper_bound(std::bit_cast<void*>(address));
  if (after == get_host_registrations().sizes.begin()) return {};
  const auto [start, bytes] = *std::prev(after);
  return {static_cast<std::byte*>(start), address - std::bit_cast<CUdeviceptr>(start) < bytes ? bytes : 0};
}

cudaError_t allocate(void** memory, size_t bytes) {
  if (const cudaError_t status = inject_failure(cudaErrorMemoryAllocation)) return status;
  if (posix_memalign(memory, 256, bytes) != 0) return cudaErrorMemoryAllocation;
  // Poison the memory, because CUDA does not initialize it.
  std::memset(*memory, 0xA5, bytes);
  return cudaSuccess;
}

void enqueue_copy(void* destination, const void* source, size_t bytes, cudaStream_t stream) {
  cuda_emulator::enqueue(stream, [=] { std::memcpy(destination, source, bytes); });
}

// Calls `function` unless this is the call that must fail.
template <class Function, class... Arguments>
cudaError_t call_unless_failing(Function function, Arguments... arguments) {
  const cudaError_t status = inject_failure();
  if (status == cudaSuccess) function(arguments...);
  return status;
}

template <class T>
cudaError_t return_value(T* output, T value) {
  *output = value;
  return cudaSuccess;
}

}  // namespace

namespace cuda_emulator {

void fail_after(int64_t calls, bool is_fatal) {
  is_failure_fatal = is_fatal;
  calls_until_failure = calls;
}

bool is_failure_pending() { return calls_until_failure >= 0; }
bool is_device_lost() { return is_failure_fatal && calls_until_failure < 0; }
void set_available_bytes(size_t bytes) { available_bytes = bytes; }
uint64_t get_launch_count() { return launches; }
uint64_t get_direct_copy_count() { return direct_copies; }

size_t get_allocated_bytes() {
  const std::lock_guard lock(get_device_allocations().mutex);
  size_t total = 0;
  for (const auto& [memory, bytes] : get_device_allocations().sizes) total += bytes;
  return total;
}

cudaError_t launch(const cudaLaunchConfig_t& config, std::function<void()> kernel) {
  if (config.blockDim.x > 1024 || config.dynamicSmemBytes > (48U << 10)) return cudaErrorInvalidValue;
  cuda_emulator::require_current_device(config.stream);
  if (const cudaError_t status = inject_failure()) return status;
  {
    const std::lock_guard lock(get_device_mutex());
    reserve_grid(config);
  }
  enqueue(config.stream, [config, kernel = std::move(kernel)] { run_grid(config, kernel); });
  ++launches;
  return cudaSuccess;
}

}  // namespace cuda_emulator

const char* cudaGetErrorString(cudaError_t status) {
  return status == cudaErrorMemoryAllocation ? "out of memory" : "error injected or detected by the emulator";
}

cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned, unsigned, void*) {
  const std::map<std::string_view, void*> functions = {
      {"cuCtxGetCurrent", reinterpret_cast<void*>(cuCtxGetCurrent)},
      {"cuCtxSetCurrent", reinterpret_cast<void*>(cuCtxSetCurrent)},
      {"cuPointerGetAttribute", reinterpret_cast<void*>(cuPointerGetAttribute)},
      {"cuPointerGetAttributes", reinterpret_cast<void*>(cuPointerGetAttributes)},
      {"cuMemcpyBatchAsync", reinterpret_cast<void*>(cuMemcpyBatchAsync)},
      {"cuCtxRecordEvent", reinterpret_cast<void*>(cuCtxRecordEvent)}};
  return return_value(function, functions.at(name));
}

cudaError_t cudaMalloc(void** memory, size_t bytes) {
  if (bytes > get_free_bytes()) return cudaErrorMemoryAllocation;
  if (const cudaError_t status = allocate(memory, bytes)) return status;
  std::unique_ptr<void, decltype(&cudaFree)> guard(*memory, cudaFree);
  const std::lock_guard lock(get_device_allocations().mutex);
  cuda_emulator::register_allocation(*memory, bytes);
  get_device_allocations().sizes[*memory] = bytes;
  return return_value(memory, guard.release());
}

cudaError_t cudaFree(void* memory) {
  const std::lock_guard lock(get_device_allocations().mutex);
  get_device_allocations().sizes.erase(memory);
  cuda_emulator::unregister_allocation(memory);
  return cudaFreeHost(memory);
}

cudaError_t cudaHostAlloc(void** memory, size_t bytes, unsigned) { return allocate(memory, bytes); }

cudaError_t cudaFreeHost(void* memory) {
  // As in CUDA, freeing waits for the device.
  cuda_emulator::synchronize_device();
  std::free(memory);
  return cudaSuccess;
}

cudaError_t cudaHostRegister(void* memory, size_t bytes, unsigned) {
  const std::lock_guard lock(get_host_registrations().mutex);
  get_host_registrations().sizes[memory] = bytes;
  return cudaSuccess;
}

cudaError_t cudaHostUnregister(void* memory) {
  cuda_emulator::ensure_current_device();
  const std::lock_guard lock(get_host_registrations().mutex);
  get_host_registrations().sizes.erase(memory);
  return cudaSuccess;
}

cudaError_t cuPointerGetAttributes(unsigned count, CUpointer_attribute* attributes, void** values,
                                   CUdeviceptr address) {
  cuda_emulator::ensure_current_device();
  const std::span<std::byte> range = find_registered_range(address);
  for (unsigned i = 0; i < count; ++i) {
    if (attributes[i] == CU_POINTER_ATTRIBUTE_MEMORY_TYPE)
      return_value(static_cast<unsigned*>(values[i]), range.empty() ? 0 : CU_MEMORYTYPE_HOST);
    if (attributes[i] == CU_POINTER_ATTRIBUTE_RANGE_START_ADDR)
      return_value(static_cast<std::byte**>(values[i]), range.data());
    if (attributes[i] == CU_POINTER_ATTRIBUTE_RANGE_SIZE) return_value(static_cast<size_t*>(values[i]), range.size());
  }
  return cudaSuccess;
}

// The library uses this only for pinned memory. Each copy must lie within one registered range.
cudaError_t cuMemcpyBatchAsync(CUdeviceptr* destinations, CUdeviceptr* sources, size_t* bytes, size_t count,
                               CUmemcpyAttributes*, size_t*, size_t, size_t*, cudaStream_t stream) {
  for (size_t i = 0; i < count; ++i) {
    cuda_emulator::require_current_device(stream, {std::bit_cast<void*>(destinations[i])});
    const std::span<std::byte> range = find_registered_range(sources[i]);
    if (range.empty() || sources[i] + bytes[i] > std::bit_cast<CUdeviceptr>(range.data()) + range.size())
      return cudaErrorInvalidValue;
    enqueue_copy(std::bit_cast<void*>(destinations[i]), std::bit_cast<void*>(sources[i]), bytes[i], stream);
  }
  direct_copies += count;
  return inject_failure();
}

cudaError_t cudaMemcpyAsync(void* destination, const void* source, size_t bytes, cudaMemcpyKind, cudaStream_t stream) {
  cuda_emulator::require_current_device(stream, {destination, source});
  const cudaError_t status = inject_failure();
  enqueue_copy(destination, source, status == cudaSuccess ? bytes : bytes / 2, stream);
  return status;
}

cudaError_t cudaMemsetAsync(void* destination, int value, size_t bytes, cudaStream_t stream) {
  cuda_emulator::require_current_device(stream, {destination});
  const cudaError_t status = inject_failure();
  cuda_emulator::enqueue(stream, [=] { std::memset(destination, value, status == cudaSuccess ? bytes : bytes / 2); });
  return status;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  cuda_emulator::require_current_device(stream);
  cuda_emulator::destroy_stream(stream);
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  cuda_emulator::require_current_device(event);
  cuda_emulator::destroy_event(event);
  return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  cuda_emulator::ensure_current_device();
  *total = cuda_emulator::kDeviceBytes;
  return return_value(free, get_free_bytes());
}

cudaError_t cudaGetLastError() { return cudaSuccess; }
cudaError_t cudaDriverGetVersion(int* version) { return return_value(version, 13000); }
// Report only two SMs, so that small tests also fill entire warps.
cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr, int) { return return_value(value, 2); }
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes*, const void*) { return inject_failure(); }
cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned) {
  const cudaError_t status = inject_failure(cudaErrorMemoryAllocation);
  return status != cudaSuccess ? status : return_value(stream, cuda_emulator::create_stream());
}
cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return call_unless_failing(cuda_emulator::synchronize_stream, stream);
}
cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned) {
  return call_unless_failing(cuda_emulator::enqueue_wait, stream, event);
}
cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned) {
  const cudaError_t status = inject_failure(cudaErrorMemoryAllocation);
  return status != cudaSuccess ? status : return_value(event, cuda_emulator::create_event());
}
cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  cuda_emulator::require_current_device(event);
  cuda_emulator::require_current_device(stream);
  return call_unless_failing(cuda_emulator::record_stream, event, stream);
}
cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  return call_unless_failing(cuda_emulator::synchronize_event, event);
}
cudaError_t cuCtxRecordEvent(CUcontext, cudaEvent_t event) {
  cuda_emulator::require_current_device(event);
  return call_unless_failing(cuda_emulator::record_device, event);
}
