// How CUDA kernels that process rectangles divide their jobs among warps.
#pragma once

#include <cstdint>

#include "base/geometry.h"

namespace subband::cuda {
struct LaunchContext;
}

namespace subband::pixels {

// The work of one warp: the `warp_index`th of the regions into which a kernel divides a job.
struct WarpTask {
  uint32_t job_index;
  uint32_t warp_index;
};

// The region of a warp in the load and store kernels.
inline constexpr uint32_t kWarpColumns = 32;
inline constexpr uint32_t kWarpRows = 16;

inline uint32_t get_warp_count(Box box) {
  return ceil_div(box.x.size(), kWarpColumns) * ceil_div(box.y.size(), kWarpRows);
}

}  // namespace subband::pixels
