// Reduces a decode plan to some of its components.
#pragma once

#include <cstdint>
#include <span>

#include "codecs/j2k/plan/plans.h"

namespace subband::j2k {

// Removes all jobs that the outputs in `components` do not need, and the inverse MCT, from a plan of
// OutputKind::components. The other outputs are not written.
void select_components(J2kDecodePlan& plan, std::span<const uint32_t> components);

}  // namespace subband::j2k
