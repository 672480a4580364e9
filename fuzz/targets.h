// Fuzz targets: properties that must hold for arbitrary input. They require the CUDA emulator.
#pragma once

#include <ctime>
#include <string_view>
#include <vector>

#include "call_result.h"
#include "core/codec.h"
#include "inputs.h"

namespace subband::fuzz {

struct Target {
  std::string_view name;
  // Throws if its property does not hold.
  void (*check)(ByteSpan);
  // The subdirectories of the seed corpus that it uses.
  std::vector<std::string_view> seed_directories;
};

// In memory and through a `Reader`, the DICOM scanner gives the same result, which satisfies its invariants.
void check_dicom_scan(ByteSpan data);

// `script` determines a `RawLayout`, its samples and a request. All variants must match a reference.
void check_raw_decode(ByteSpan script);

extern const std::vector<Target> kTargets;

// The target for the drop-in libopenjp2, which exists only with SUBBAND_BUILD_OPENJPEG.
// It decodes `data` if that starts like JPEG 2000. Otherwise its bytes determine an image and encoding parameters.
void check_openjpeg(ByteSpan data);

// These apply the fuzzer's limits, and return nothing on an `Error`.
std::optional<Info> try_read_info(const Source& source);
DecodePlanPtr try_make_plan(const Source& source, const Request& request, OutputKind kind);

// Requires that each SIMD target and the CUDA emulator match the scalar variant, and returns its result.
CallResult decode_on_all_variants(const DecodePlan& plan, const BatchOptions& format, DataProvider& provider);

// The CPU time spent in the CUDA emulator so far, which the timeout excludes.
inline std::clock_t cuda_emulator_time = 0;

}  // namespace subband::fuzz
