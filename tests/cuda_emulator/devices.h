// The emulator has two devices, and aborts if an allocation, stream or event of one is used while the other is current.
// With SUBBAND_CUDA_EMULATOR_SECOND_DEVICE_ONLY set, it also aborts if device 0 is used or if a thread exits with a
// current context.
#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>

namespace cuda_emulator {

// Aborts with `message` unless `condition` is true.
void require(bool condition, const char* message);

// The handles of the default streams are small integers.
inline bool is_default_stream(const void* handle) { return reinterpret_cast<uintptr_t>(handle) < 4096; }

// Returns the current device. As in CUDA, device 0 becomes current if the thread has none.
int ensure_current_device();

struct DeviceResource {
  int device = ensure_current_device();
};

void register_allocation(const void* memory, size_t bytes);
void unregister_allocation(const void* memory);
// Aborts unless `handle` and `addresses` belong to the current device. Ignores host memory and the default streams.
void require_current_device(const DeviceResource* handle, std::initializer_list<const void*> addresses = {});

}  // namespace cuda_emulator

struct CUstream_st : cuda_emulator::DeviceResource {};
struct CUevent_st : cuda_emulator::DeviceResource {};
