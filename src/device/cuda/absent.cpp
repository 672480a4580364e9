// The device layer of a build without CUDA.
#include "device/cuda/device.h"
#include "subband/error.h"

namespace subband::cuda {

constexpr const char* kReason = "this build has no CUDA backend, which needs nvcc 12.8 or later on PATH when building";

std::optional<std::string> get_unavailable_reason(int /*device_index*/) { return kReason; }
bool is_initialized() { return false; }
bool is_forked_child() { return false; }
bool is_context_lost() { return false; }
uint64_t get_allocation_count() { return 0; }
std::optional<int> find_pointer_device(const void* /*pointer*/) {
  throw Error(ErrorCode::backend_unavailable, kReason);
}

std::shared_ptr<Device> Device::create(int /*device_index*/, size_t /*scratch_bytes*/, void (* /*preload_kernels*/)()) {
  throw Error(ErrorCode::backend_unavailable, kReason);
}

}  // namespace subband::cuda
