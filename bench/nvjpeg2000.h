#pragma once

#include <string>

#include "benchmarks.h"
#include "reference.h"
#include "workloads.h"

namespace subband::bench {

std::string get_nvjpeg2000_version();

/// Tunes nvJPEG2000 with short probes, and stores its rate as the baseline of `result`. A failure is recorded in
/// `result.notes`.
void time_nvjpeg2000(const Workload& workload, const Reference& reference, double seconds, Result& result);

/// Does the same for encoding. `pixels` are the workload's images in device memory, and `psnr` is the target of lossy
/// classic files.
void time_nvjpeg2000_encoder(const Workload& workload, std::span<void* const> pixels, double psnr, double seconds,
                             Result& result);

void check_nvjpeg2000(int status, std::string_view action);
/// Runs `measurement`, and records any failure in `result.notes`.
void try_nvjpeg2000(const std::function<void()>& measurement, Result& result);

}  // namespace subband::bench
