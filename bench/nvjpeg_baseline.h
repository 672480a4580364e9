#pragma once

#include <string>

#include "benchmarks.h"
#include "reference.h"
#include "workloads.h"

namespace subband::bench {

std::string get_nvjpeg_version();

/// Tunes each backend of nvJPEG with short probes, and stores the best rate as the baseline of `result`. The notes have
/// each backend's rate or failure. `workload` must consist of full images.
void time_nvjpeg(const Workload& workload, const Reference& reference, double seconds, Result& result);

}  // namespace subband::bench
