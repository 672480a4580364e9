#include "subband/system.h"

#include "device/cuda/device.h"
#include "simd/targets.h"

namespace subband {

std::string_view version() { return SUBBAND_VERSION; }

std::string_view simd_target() {
  // Highway assigns lower bits to better targets.
  const int64_t usable = hwy::SupportedTargets() & HWY_TARGETS;
  const int64_t best = usable & -usable;
  return best == HWY_SCALAR || best == HWY_EMU128 ? "scalar" : hwy::TargetName(best);
}

std::optional<std::string> cuda_unavailable_reason() { return cuda::get_unavailable_reason(0); }

std::optional<int> find_cuda_device(const void* pointer) { return cuda::find_pointer_device(pointer); }

uint64_t cuda_allocation_count() { return cuda::get_allocation_count(); }

}  // namespace subband
