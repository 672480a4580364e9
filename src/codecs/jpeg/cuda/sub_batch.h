// Uploads JPEG streams, launches their kernels and collects their statuses.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "codecs/jpeg/cuda/job_list.h"
#include "core/decode_task.h"
#include "device/cuda/payload.h"
#include "device/cuda/sub_batch.h"

namespace subband::jpeg::gpu {

struct StreamItem {
  DecodeTask* task;
};

struct ChunkSize {
  JobCounts jobs;
  // The entropy-coded bytes in host memory.
  uint64_t payload_bytes = 0;
  // The coefficients that libjpeg-turbo decodes.
  uint64_t coefficient_count = 0;

  ChunkSize& operator+=(const ChunkSize& other);
  [[nodiscard]] bool fits(size_t byte_count) const;
};

// The jobs of consecutive streams, which one host thread builds.
struct StreamChunk {
  explicit StreamChunk(std::span<const StreamItem> stream_items);

  struct HuffmanStream {
    DecodeTask* task;
    // Indices into the scans of `jobs`.
    Range scans;
    // From the first scan's data to the end of the stream. It is empty if the stream is on the device already.
    std::span<const uint8_t> payload;
    // The offset in the stream of the last scan's data.
    size_t last_scan_offset;
    std::string warning;
  };

  struct CoefficientStream {
    DecodeTask* task;
    uint64_t scratch_offset;
  };

  std::span<const StreamItem> items;
  ChunkSize size;
  JobList jobs;
  std::vector<HuffmanStream> huffman_streams;
  std::vector<CoefficientStream> coefficient_streams;
  // The tasks whose headers already show that the kernels cannot decode them.
  std::vector<DecodeTask*> irregular_tasks;
  cuda::StagedPayload payload;
};

// When it has finished, the sub-batch appends the tasks whose outputs it has not written to `irregular_tasks`.
std::unique_ptr<cuda::SubBatch> make_sub_batch(std::span<const StreamChunk> chunks,
                                               std::vector<DecodeTask*>& irregular_tasks);

}  // namespace subband::jpeg::gpu
