// The CUDA driver of a codec that has no kernels for some or all of its streams.
#pragma once

#include "core/codec.h"

namespace subband {

// Runs `codec.decode_on_cpu` with outputs in pinned memory, and copies the samples to the tasks' device outputs.
void decode_on_host_and_upload(const Codec& codec, DecodeTasks tasks, cuda::SubBatchQueue& queue);

}  // namespace subband
