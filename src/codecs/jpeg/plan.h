// The JPEG decode plan and the drivers that run it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "codecs/jpeg/codec.h"
#include "codecs/jpeg/decode_job.h"
#include "core/decode_task.h"

namespace subband::jpeg {

struct JpegDecodePlan final : DecodePlan {
  JpegDecodePlan() : DecodePlan(&get_codec()) {}

  [[nodiscard]] size_t get_retained_bytes() const override { return sizeof *this; }

  DecodeJob job;
  // With `source_device`: the stream in device memory. `job.bytes` then ends where the last scan's data starts.
  std::span<const uint8_t> device_bytes;
  // Whether the CPU decoder with the image's index is faster than the kernels, which read the entire stream.
  bool is_indexed_window = false;
};

void decode_on_cpu(DecodeTasks tasks, size_t thread_count);

// These exist only in a build with CUDA.
Route decode_on_cuda(DecodeTasks tasks, cuda::SubBatchQueue& queue);
void upload_streams(std::span<DecodePlan* const> plans, const ExecutionContext& context);
void preload_kernels();

}  // namespace subband::jpeg
