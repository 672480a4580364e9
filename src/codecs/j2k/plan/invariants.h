// Debug assertions of the rules in jobs.h and pixels/jobs.h. Kernels index memory by those fields without checking.
#pragma once

#include <span>

#include "codecs/j2k/plan/work_item.h"

namespace subband::j2k {

// These do nothing if assertions are disabled.
void assert_invariants(std::span<const DecodeWorkItem> items);
void assert_invariants(std::span<const EncodeWorkItem> items);
void assert_invariants(std::span<const RecodeWorkItem> items);

}  // namespace subband::j2k
