#include "device/cuda/runtime.h"

#include <cudaTypedefs.h>
#include <pthread.h>
#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <atomic>

#include "base/fail.h"
#include "base/text.h"
#include "device/cuda/device.h"

namespace subband::cuda {
namespace {

std::atomic<bool> is_driver_in_use = false;
std::atomic<bool> is_forked = false;
std::atomic<bool> is_started = false;
std::atomic<uint64_t> allocation_count = 0;
std::atomic<uint64_t> fork_count = 0;
std::atomic<cudaError_t> fatal_status = cudaSuccess;

// The handlers are registered at load time, so that they see a fork even while another thread initializes the driver.
[[maybe_unused]] const int kWatchesForks =
    pthread_atfork(nullptr, [] { ++fork_count; }, [] { is_forked = is_driver_in_use.load(); });

// The sticky errors, after which driver_types.h requires the process to be relaunched, and the uncorrectable ECC error.
constexpr std::array kFatalStatuses = {214, 226, 700, 702, 710, 714, 715, 716, 717, 718, 719, 721, 810, 911};

std::string format_fatal_status() {
  return format_text("CUDA: {}; the device cannot be used again until the process is restarted",
                     cudaGetErrorString(fatal_status));
}

// Driver API entry points. The runtime resolves them, so the library does not link to libcuda.
struct Driver {
  decltype(&cuCtxGetCurrent) get_context = find_entry_point<decltype(get_context)>("cuCtxGetCurrent");
  decltype(&cuCtxSetCurrent) set_context = find_entry_point<decltype(set_context)>("cuCtxSetCurrent");
  decltype(&cuCtxRecordEvent) record_event = find_entry_point<decltype(record_event)>("cuCtxRecordEvent");
  decltype(&cuPointerGetAttributes) get_attributes =
      find_entry_point<decltype(get_attributes)>("cuPointerGetAttributes");
  decltype(&cuPointerGetAttribute) get_attribute = find_entry_point<decltype(get_attribute)>("cuPointerGetAttribute");
  PFN_cuMemcpyBatchAsync_v12080 copy_batch = find_entry_point<decltype(copy_batch)>("cuMemcpyBatchAsync");

  template <class Function>
  static Function find_entry_point(const char* name) {
    void* function = nullptr;
    check_status(cudaGetDriverEntryPointByVersion(name, &function, 12080, cudaEnableDefault, nullptr));
    if (function == nullptr) fail(ErrorCode::backend_unavailable, "the NVIDIA driver is too old: it lacks {}", name);
    return reinterpret_cast<Function>(function);
  }
};

const Driver& get_driver() {
  static const Driver functions;
  return functions;
}

}  // namespace

void check_status(cudaError_t status) {
  if (status == cudaSuccess) return;
  cudaGetLastError();
  if (std::ranges::count(kFatalStatuses, static_cast<int>(status)) != 0) {
    fatal_status = status;
    throw Error(ErrorCode::device_failure, format_fatal_status());
  }
  fail(status == cudaErrorMemoryAllocation ? ErrorCode::out_of_memory : ErrorCode::device_failure, "CUDA: {}",
       cudaGetErrorString(status));
}

// The scope restores the context instead of the device, because cudaSetDevice would create a context on a device that
// the caller never used.
DeviceScope::DeviceScope(int device) : set_context_(get_driver().set_context), previous_(get_current_context()) {
  check_status(cudaSetDevice(device));
}

DeviceScope::DeviceScope(CUcontext context) : set_context_(get_driver().set_context), previous_(get_current_context()) {
  set_context_(context);
}

// A null context is restored too. Otherwise other CUDA runtimes in the process would adopt this library's device.
DeviceScope::~DeviceScope() { set_context_(previous_); }

CUcontext get_current_context() {
  CUcontext context = nullptr;
  get_driver().get_context(&context);
  return context;
}

bool is_forked_child() { return is_forked; }
bool is_context_lost() { return is_forked || fatal_status != cudaSuccess; }
uint64_t get_fork_count() { return fork_count; }
bool is_initialized() { return is_started; }
uint64_t get_allocation_count() { return allocation_count; }

std::optional<std::string> get_unavailable_reason(int device) {
  constexpr std::string_view kForked =
      "CUDA cannot be used in a process forked after it started; use the spawn start method";
  if (is_forked) return std::string(kForked);
  if (is_context_lost()) return format_fatal_status();
  is_driver_in_use = true;
  if (int version = 0; cudaDriverGetVersion(&version) != cudaSuccess || version == 0) {
    is_driver_in_use = false;
    return "no NVIDIA driver is installed";
  }
  int count = 0;
  if (const cudaError_t status = cudaGetDeviceCount(&count); status != cudaSuccess) {
    // The driver returns this status in a forked child if another library initialized it in the parent.
    return status == cudaErrorInitializationError ? std::string(kForked)
                                                  : format_text("CUDA: {}", cudaGetErrorString(status));
  }
  if (device < 0 || device >= count)
    return format_text("there is no CUDA device {}; this process sees {}", device, count);
  return std::nullopt;
}

void require_device(int device) {
  if (const auto reason = get_unavailable_reason(device)) throw Error(ErrorCode::backend_unavailable, *reason);
  is_started = true;
}

std::optional<int> find_pointer_device(const void* pointer) {
  if (const auto reason = get_unavailable_reason(0)) throw Error(ErrorCode::backend_unavailable, *reason);
  int device = 0;
  const auto address = reinterpret_cast<CUdeviceptr>(pointer);
  const auto status = get_driver().get_attribute(&device, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, address);
  return static_cast<cudaError_t>(status) == cudaSuccess ? std::optional(device) : std::nullopt;
}

void record_all_work(cudaEvent_t event) {
  // CUresult and cudaError_t use the same values.
  check_status(static_cast<cudaError_t>(get_driver().record_event(get_current_context(), event)));
}

std::span<const uint8_t> find_pinned_allocation(const uint8_t* byte) {
  unsigned type = 0;
  const uint8_t* start = nullptr;
  size_t bytes = 0;
  CUpointer_attribute attributes[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
                                      CU_POINTER_ATTRIBUTE_RANGE_SIZE};
  void* values[] = {&type, static_cast<void*>(&start), &bytes};
  get_driver().get_attributes(std::size(attributes), attributes, values, reinterpret_cast<CUdeviceptr>(byte));
  return {start, type == CU_MEMORYTYPE_HOST ? bytes : 0};
}

void enqueue_copy_batch(CopyBatch& copies, cudaStream_t stream) {
  CUmemcpyAttributes attributes{};
  attributes.srcAccessOrder = CU_MEMCPY_SRC_ACCESS_ORDER_STREAM;
  size_t first = 0;
  size_t failed = 0;
  check_status(static_cast<cudaError_t>(get_driver().copy_batch(copies.destinations.data(), copies.sources.data(),
                                                                copies.bytes.data(), copies.bytes.size(), &attributes,
                                                                &first, 1, &failed, stream)));
}

Stream make_stream() {
  cudaStream_t stream = nullptr;
  check_status(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  return {stream, {get_current_context()}};
}

UniqueEvent make_event(bool is_blocking) {
  cudaEvent_t event = nullptr;
  check_status(cudaEventCreateWithFlags(&event, cudaEventDisableTiming | (is_blocking ? cudaEventBlockingSync : 0)));
  return {event, {get_current_context()}};
}

DeviceMemory allocate_device(size_t bytes) {
  void* memory = nullptr;
  check_status(cudaMalloc(&memory, bytes));
  ++allocation_count;
  return {memory, {get_current_context()}};
}

PinnedMemory allocate_pinned(size_t bytes) {
  void* memory = nullptr;
  check_status(cudaHostAlloc(&memory, bytes, cudaHostAllocDefault));
  ++allocation_count;
  return {memory, {get_current_context()}};
}

void RegisteredMemoryDeleter::operator()(void* memory) const {
  unregister(memory);
  munmap(memory, bytes);
}

RegisteredMemory allocate_registered(size_t bytes) {
  void* const memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) return nullptr;
  madvise(memory, bytes, MADV_HUGEPAGE);
  if (cudaHostRegister(memory, bytes, cudaHostRegisterDefault) != cudaSuccess) {
    cudaGetLastError();
    munmap(memory, bytes);
    return nullptr;
  }
  madvise(memory, bytes, MADV_DOFORK);
  ++allocation_count;
  return {memory, {bytes, {get_current_context()}}};
}

}  // namespace subband::cuda
