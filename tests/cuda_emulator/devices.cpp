#include "devices.h"

#include <cuda.h>

#include <cstdio>
#include <cstdlib>
#include <map>
#include <mutex>

struct CUctx_st {
  int device;
};

namespace cuda_emulator {
namespace {

// NOLINTNEXTLINE(concurrency-mt-unsafe)
const bool kIsSecondDeviceOnly = std::getenv("SUBBAND_CUDA_EMULATOR_SECOND_DEVICE_ONLY") != nullptr;

CUctx_st contexts[] = {{0}, {1}};
thread_local CUcontext current_context = nullptr;

void make_current(CUcontext context) {
  struct ThreadExitCheck {
    ~ThreadExitCheck() {
      require(!kIsSecondDeviceOnly || current_context == nullptr, "a thread exited without restoring its CUDA context");
    }
  };
  thread_local const ThreadExitCheck check;
  require(!kIsSecondDeviceOnly || context != &contexts[0],
          "device 0 was used although SUBBAND_CUDA_EMULATOR_SECOND_DEVICE_ONLY is set");
  current_context = context;
}

struct Allocation : DeviceResource {
  size_t bytes;
};

std::mutex mutex;
// Never destroyed, as the runtime outlives static decoders.
auto& allocations = *new std::map<uintptr_t, Allocation, std::greater<>>;

const Allocation* find_allocation(uintptr_t address) {
  const auto found = allocations.lower_bound(address);
  return found != allocations.end() && address - found->first < found->second.bytes ? &found->second : nullptr;
}

}  // namespace

void require(bool condition, const char* message) {
  if (condition) return;
  std::fprintf(stderr, "CUDA emulator: %s\n", message);
  std::abort();
}

int ensure_current_device() {
  if (current_context == nullptr) make_current(&contexts[0]);
  return current_context->device;
}

void register_allocation(const void* memory, size_t bytes) {
  const std::lock_guard lock(mutex);
  allocations[reinterpret_cast<uintptr_t>(memory)] = {{}, bytes};
}

void unregister_allocation(const void* memory) {
  require_current_device(nullptr, {memory});
  const std::lock_guard lock(mutex);
  allocations.erase(reinterpret_cast<uintptr_t>(memory));
}

void require_current_device(const DeviceResource* handle, std::initializer_list<const void*> addresses) {
  const int device = ensure_current_device();
  require(is_default_stream(handle) || handle->device == device,
          "a stream or event does not belong to the current device");
  const std::lock_guard lock(mutex);
  for (const void* pointer : addresses) {
    const Allocation* const memory = find_allocation(reinterpret_cast<uintptr_t>(pointer));
    require(memory == nullptr || memory->device == device, "an allocation does not belong to the current device");
  }
}

}  // namespace cuda_emulator

cudaError_t cudaGetDeviceCount(int* count) {
  *count = std::size(cuda_emulator::contexts);
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) { return cuCtxSetCurrent(&cuda_emulator::contexts[device]); }

// Tests pass host memory as device memory, so attribute an unknown address to the first usable device.
cudaError_t cuPointerGetAttribute(void* ordinal, CUpointer_attribute attribute, CUdeviceptr address) {
  if (attribute != CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL) return cudaErrorInvalidValue;
  const std::lock_guard lock(cuda_emulator::mutex);
  const auto* const memory = cuda_emulator::find_allocation(address);
  *static_cast<int*>(ordinal) =
      memory != nullptr ? memory->device : static_cast<int>(cuda_emulator::kIsSecondDeviceOnly);
  return cudaSuccess;
}

cudaError_t cuCtxGetCurrent(CUcontext* context) {
  *context = cuda_emulator::current_context;
  return cudaSuccess;
}

cudaError_t cuCtxSetCurrent(CUcontext context) {
  cuda_emulator::make_current(context);
  return cudaSuccess;
}
