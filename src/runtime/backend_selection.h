// Selects the backend of a call by comparing estimated times.
#pragma once

#include <cstddef>
#include <cstdint>
#include <expected>

#include "core/cost_estimate.h"
#include "subband/batch.h"
#include "subband/error.h"
#include "subband/tensor.h"

namespace subband {

struct DecodePlan;

enum class CudaState : uint8_t { unusable, not_started, started };

// Returns the seconds that an initialized CUDA backend would save, or 0 if the work is too small to count toward
// initializing it.
double estimate_cuda_savings_seconds(const CostEstimate& cost, size_t thread_count);

// Returns `cpu` or `cuda`, or the error if neither can serve the request. It is a pure function. `pixel_memory` is the
// location of the decoder's output or the encoder's input. `accumulated_savings_seconds` is the sum of
// `estimate_cuda_savings_seconds` over earlier calls, which offsets the time to create a CUDA context.
std::expected<Backend, ErrorCode> select_backend(Backend requested_backend, Device::Kind pixel_memory,
                                                 CudaState cuda_state, const CostEstimate& cost, size_t thread_count,
                                                 double accumulated_savings_seconds = 0);

// Whether one host thread and an H2D copy fill the plan's device outputs in less than the latency of its kernels.
bool is_host_faster_than_kernels(const DecodePlan& plan);

}  // namespace subband
