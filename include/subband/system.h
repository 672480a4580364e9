#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "subband/export.h"

namespace subband {

/// Returns the library's version as "major.minor.patch".
SUBBAND_API std::string_view version();

/// Returns the instruction set that the CPU kernels use, such as "AVX2".
SUBBAND_API std::string_view simd_target();

/// Returns the reason why CUDA device 0 cannot be used, or nullopt if it can. Loads the driver.
SUBBAND_API std::optional<std::string> cuda_unavailable_reason();

/// Returns the index of the CUDA device for which `pointer` was allocated or pinned, or nullopt if CUDA does not know
/// the address. Loads the driver, and throws `backend_unavailable` if CUDA cannot be used.
SUBBAND_API std::optional<int> find_cuda_device(const void* pointer);

/// Returns the library's count of device and pinned allocations in this process. It is constant in steady state.
SUBBAND_API uint64_t cuda_allocation_count();

}  // namespace subband
