// Functions for tests to inspect the emulator and to inject failures.
#pragma once

#include <cstddef>
#include <cstdint>

namespace cuda_emulator {

// Makes one CUDA call fail after `calls` more fallible calls have succeeded. A negative value cancels the failure. If
// `is_fatal`, every later fallible call fails too. SUBBAND_CUDA_EMULATOR_FAIL_AFTER sets the initial value of `calls`.
void fail_after(int64_t calls, bool is_fatal = false);
bool is_failure_pending();
// Whether a fatal failure has occurred. Queued operations are then discarded.
bool is_device_lost();

// Seeds the order in which the operations of different streams interleave. The first seed is
// SUBBAND_CUDA_EMULATOR_SEED from the environment, or 1.
void set_schedule_seed(uint64_t seed);
// The operations that are queued on any stream and have not run.
size_t get_pending_operation_count();

// The device's memory size. `set_available_bytes` lowers the allocation limit, as if other processes used the rest.
inline constexpr size_t kDeviceBytes = size_t{4} << 30;
void set_available_bytes(size_t bytes);

uint64_t get_launch_count();
// The number of H2D copies made directly from memory registered with cudaHostRegister.
uint64_t get_direct_copy_count();
size_t get_allocated_bytes();

}  // namespace cuda_emulator
