// The functions that run JPEG 2000 plans. A failure of one task, such as a tile that exceeds the device's scratch
// memory, is recorded in that task.
#pragma once

#include <cstddef>
#include <span>

#include "codecs/j2k/plan/tasks.h"
#include "core/codec.h"

namespace subband::j2k {

// The encoder's entry points, which run on the context's backend.
void execute_tasks(std::span<EncodeTask> tasks, const ExecutionContext& context);
void execute_tasks(std::span<RecodeTask> tasks, const ExecutionContext& context);

// The drivers in cpu/.
void decode_on_cpu(DecodeTasks tasks, size_t thread_count);
void encode_on_cpu(std::span<EncodeTask> tasks, size_t thread_count);
void encode_on_cpu(std::span<RecodeTask> tasks, size_t thread_count);

// The drivers in cuda/, which exist only in a build with CUDA. The RecodeTasks of one call have the same target coder.
void decode_on_cuda(DecodeTasks tasks, cuda::SubBatchQueue& queue);
void encode_on_cuda(std::span<EncodeTask> tasks, cuda::SubBatchQueue& queue);
void encode_on_cuda(std::span<RecodeTask> tasks, cuda::SubBatchQueue& queue);
void upload_codewords(std::span<DecodePlan* const> plans, const ExecutionContext& context);
void preload_decode_kernels();
void preload_encode_kernels();

}  // namespace subband::j2k
