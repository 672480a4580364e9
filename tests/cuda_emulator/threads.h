// Runs a kernel's threads as fibers. Both functions require the mutex of `get_device_mutex`.
#pragma once

#include <cuda_runtime.h>

#include <functional>

namespace cuda_emulator {

// Allocates all that `run_grid` needs for `config`, so that running out of memory fails the launch.
void reserve_grid(const cudaLaunchConfig_t& config);
void run_grid(const cudaLaunchConfig_t& config, const std::function<void()>& kernel);

}  // namespace cuda_emulator
