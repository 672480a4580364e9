// The parts of the CUDA drivers that decoding, encoding and recoding share: partitioning and uploading tiles.
#pragma once

#include <algorithm>
#include <memory>
#include <numeric>
#include <span>
#include <utility>
#include <vector>

#include "base/assert.h"
#include "base/thread_pool.h"
#include "codecs/j2k/cuda/descriptor_sub_batch.h"
#include "codecs/j2k/plan/invariants.h"
#include "device/cuda/partitioner.h"

namespace subband::j2k {

template <class WorkItemType>
class TileSubBatch : public DescriptorSubBatch {
 public:
  using Item = WorkItemType;
  using Chunk = UploadChunk<Item>;

  TileSubBatch(std::span<const Chunk> chunks, uint32_t max_strip_pairs, bool is_part_of_large_batch)
      : DescriptorSubBatch(max_strip_pairs, is_part_of_large_batch), chunks_(chunks) {
    sizes_ = cuda::sum_sizes(chunks);
    sections_ = Sections(sizes_);
    ArraySizes start;
    std::exclusive_scan(sizes_.blocks_by_key.begin(), sizes_.blocks_by_key.end(), start.blocks_by_key.begin(), 0U);
    std::exclusive_scan(sizes_.warp_tasks_by_list.begin(), sizes_.warp_tasks_by_list.end(),
                        start.warp_tasks_by_list.begin(), 0U);
    list_starts_ = start.warp_tasks_by_list;
    starts_.reserve(chunks.size() + 1);
    starts_.push_back(start);
    for (const Chunk& chunk : chunks) {
      starts_.push_back(start += chunk.size);
      for (size_t coder = 0; coder < kBlockCoderCount; ++coder) {
        const DeviceBlocks& maxima = chunk.blocks_by_coder[coder];
        maxima_by_coder_[coder].update_maxima(maxima.max_width, maxima.max_bit_planes, maxima.max_passes,
                                              maxima.max_roi_shift);
      }
    }
  }

  void enqueue(const cuda::SubBatchContext& context) final {
    SUBBAND_ASSERT(sizes_.scratch_bytes / kScratchUnit <= UINT32_MAX);
    buffer_ = context.make_upload_buffer(sections_.scratch.offset, sections_.size);
    std::vector<const cuda::StagedPayload*> payloads(chunks_.size());
    std::ranges::transform(chunks_, payloads.begin(), [](const Chunk& chunk) { return &chunk.staged; });
    cuda::upload_with_payloads(context, buffer_, sections_.staged, payloads, [&](size_t index) {
      write_chunk(chunks_[index], starts_[index], max_strip_pairs_, buffer_, sections_);
    });
    cuda::PinnedRanges pinned;
    for (const Chunk& chunk : chunks_) {
      for (const TileUpload& tile : chunk.tiles) {
        if (tile.path == UploadPath::pinned_range) pinned.push_back(tile.range);
      }
    }
    cuda::upload_pinned_ranges(pinned, buffer_.get_device(sections_.pinned), context.get_stream());
    launch(context);
  }

 protected:
  // Queues all work that follows the upload.
  virtual void launch(const cuda::SubBatchContext& context) = 0;

  // Call this after `block_errors` has been downloaded.
  void record_block_errors() const {
    const BlockError* errors = find_block_errors();
    if (errors == nullptr) return;
    for (const Chunk& chunk : chunks_) {
      for (const Item& item : chunk.items) {
        for (uint32_t block = 0; block < item.tile->blocks.size(); ++block, ++errors) {
          if (*errors != BlockError::none) item.record_block_error(block, *errors);
        }
      }
    }
  }

  std::span<const Chunk> chunks_;
  // The start of each chunk in each array, followed by the end of the last chunk.
  std::vector<ArraySizes> starts_;
};

// The Driver of cuda::Partitioner for a class that derives from TileSubBatch.
template <class SubBatchType>
struct TileDriver {
  using Item = typename SubBatchType::Item;
  using Chunk = UploadChunk<Item>;

  explicit TileDriver(std::vector<Item> work_items) : items(std::move(work_items)) {
    assert_invariants(items);
    for (const Item& item : items) sample_count += item.sample_count;
    max_strip_pairs = wavelet::choose_max_strip_pairs(sample_count);
  }

  [[nodiscard]] Chunk measure(std::span<const Item> run) const { return measure_chunk(run, max_strip_pairs); }

  [[nodiscard]] std::unique_ptr<cuda::SubBatch> make_sub_batch(std::span<const Chunk> chunks) const {
    return std::make_unique<SubBatchType>(chunks, max_strip_pairs, is_part_of_large_batch);
  }

  std::vector<Item> items;
  uint64_t sample_count = 0;
  uint32_t max_strip_pairs;
  // If it is set, even small sub-batches count as long-running.
  bool is_part_of_large_batch = false;
};

// Groups `items` into about three chunks for each thread, measures those in parallel, and submits their sub-batches.
template <class Driver>
void submit_tiles(std::vector<typename Driver::Item> work_items, cuda::SubBatchQueue& queue, auto... driver_arguments) {
  constexpr uint64_t kMinChunkBlocks = 1024;
  if (work_items.empty()) return;
  Driver& driver = queue.make_retained<Driver>(std::move(work_items), driver_arguments...);
  const std::span items = std::as_const(driver.items);
  uint64_t block_count = 0;
  for (const auto& item : items) block_count += item.tile->blocks.size();
  const uint64_t chunk_blocks = std::max(kMinChunkBlocks, block_count / (3 * queue.get_thread_count()));
  std::vector<size_t> chunk_starts{0};
  for (size_t end = 0; end < items.size(); chunk_starts.push_back(end)) {
    for (block_count = 0; end < items.size() && block_count < chunk_blocks; ++end)
      block_count += items[end].tile->blocks.size();
  }
  std::vector<typename Driver::Chunk> chunks(chunk_starts.size() - 1);
  parallel_for(chunks.size(), queue.get_thread_count(), [&](size_t i) {
    // Measuring asks the driver whether codewords are in pinned memory.
    const cuda::DeviceScope scope(queue.get_scheduler().device_index);
    chunks[i] = driver.measure(items.subspan(chunk_starts[i], chunk_starts[i + 1] - chunk_starts[i]));
  });
  cuda::submit_chunks(driver, std::move(chunks), driver.sample_count, queue);
}

}  // namespace subband::j2k
