// Tier-2 encoding on the GPU: a sub-batch's coded code-blocks become finished tiles, and only those cross PCIe.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "codecs/j2k/plan/tasks.h"
#include "codecs/j2k/writer/packets_cuda.h"
#include "device/cuda/sub_batch.h"

namespace subband::j2k {

class Packetizer {
 public:
  struct TileEntry {
    // It has a `packet_sequence`.
    CodingTask* task;
    // The index among the tiles of the task's plan.
    size_t tile_index;
    bool is_last;
    uint32_t block_count;
  };

  // Queues the upload of the tiles' packet lists. `blocks` is the device array of all their code-blocks, in order.
  Packetizer(std::vector<TileEntry> entries, const CodedBlock* blocks, const cuda::SubBatchContext& context);

  // Queues the kernels that measure the tiles. They write the sizes directly to pinned memory.
  void launch(const cuda::SubBatchContext& context) const;
  // After those kernels have finished, writes the tiles and passes them to the tasks.
  void collect(const cuda::SubBatchContext& context) const;

 private:
  [[nodiscard]] std::shared_ptr<void> write_to_host(std::span<const size_t> offsets, size_t byte_count,
                                                    const cuda::SubBatchContext& context) const;

  std::vector<TileEntry> entries_;
  cuda::UploadBuffer buffer_;
  cuda::Section<TileSize> tile_sizes_;
  cuda::Section<uint8_t*> tile_addresses_;
  DeviceTiles tiles_{};
};

}  // namespace subband::j2k
