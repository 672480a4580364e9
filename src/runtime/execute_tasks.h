// The one function through which every DecodeTask reaches a backend.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "core/codec.h"

namespace subband {

// Returns the route of work that runs entirely on the context's backend, except for parsing.
inline Route get_default_route(const ExecutionContext& context) {
  return context.device != nullptr ? kCudaRoute : Route{};
}

// Returns the route of two parts of a call: a stage counts as `cpu` if it ran there in either.
Route merge_routes(Route first, Route second);

// Writes the outputs of `tasks`, which may belong to different codecs, and returns where each stage ran. The outputs
// are in device memory if the context has a device.
Route execute_tasks(std::span<DecodeTask> tasks, const ExecutionContext& context);

// Calls Codec::upload_sources for `plans`, which may belong to different codecs.
void upload_sources(std::vector<DecodePlan*> plans, const ExecutionContext& context);

// Creates a device with the kernels of all codecs loaded.
std::shared_ptr<cuda::Device> create_cuda_device(int device_index, size_t scratch_bytes);

}  // namespace subband
