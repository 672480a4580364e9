// A sub-batch with the descriptor arrays of JPEG 2000, whether the host or a kernel writes them.
#pragma once

#include <array>
#include <cstring>
#include <numeric>
#include <span>

#include "codecs/j2k/cuda/descriptors.h"
#include "device/cuda/sub_batch.h"

namespace subband::j2k {

class DescriptorSubBatch : public cuda::SubBatch {
 public:
  [[nodiscard]] bool is_long_running() const final {
    return is_part_of_large_batch_ || sizes_.scratch_bytes >= cuda::kLongRunningScratchBytes;
  }

 protected:
  DescriptorSubBatch(uint32_t max_strip_pairs, bool is_part_of_large_batch)
      : max_strip_pairs_(max_strip_pairs), is_part_of_large_batch_(is_part_of_large_batch) {}

  [[nodiscard]] DeviceBlocks get_blocks(BlockCoder coder) const {
    const auto* const first_key = sizes_.blocks_by_key.data() + (static_cast<size_t>(coder) * kBlockRanks);
    DeviceBlocks blocks = maxima_by_coder_[static_cast<size_t>(coder)];
    blocks.blocks = buffer_.get_device(sections_.blocks);
    blocks.order = buffer_.get_device(sections_.block_order) + std::reduce(sizes_.blocks_by_key.data(), first_key);
    blocks.planes = buffer_.get_device(sections_.planes);
    blocks.scratch = buffer_.get_device(sections_.scratch);
    blocks.errors = buffer_.get_device(sections_.block_errors);
    blocks.count = std::reduce(first_key, first_key + kBlockRanks);
    return blocks;
  }

  [[nodiscard]] wavelet::DeviceJobs get_dwt_jobs() const {
    return {buffer_.get_device(sections_.wavelets), buffer_.get_device(sections_.output_descriptors),
            buffer_.get_device(sections_.input_descriptors), buffer_.get_device(sections_.planes), max_strip_pairs_};
  }

  [[nodiscard]] std::span<const pixels::WarpTask> get_warp_tasks(uint32_t list) const {
    return {buffer_.get_device(sections_.warp_tasks) + list_starts_[list], sizes_.warp_tasks_by_list[list]};
  }

  void launch_block_decoders(const cuda::LaunchContext& launch_context) const {
    for (const BlockCoder coder : {BlockCoder::ht, BlockCoder::classic}) {
      if (const DeviceBlocks blocks = get_blocks(coder); blocks.count > 0) decode_blocks(coder, blocks, launch_context);
    }
  }

  // Queues all stages of decoding, and the download of `block_errors`. It is defined in decode_driver.cpp.
  void launch_decoding(const cuda::SubBatchContext& context) const;

  // Returns the downloaded `block_errors`, or null if no code-block has an error.
  [[nodiscard]] const BlockError* find_block_errors() const {
    const BlockError* const errors = buffer_.get_host(sections_.block_errors);
    // All elements are zero if the first one is and each equals the next.
    const bool has_no_error = sizes_.blocks == 0 || (errors[0] == BlockError::none &&
                                                     std::memcmp(errors, errors + 1, sizes_.blocks - 1) == 0);
    return has_no_error ? nullptr : errors;
  }

  uint32_t max_strip_pairs_;
  // A derived class sets the following members before it launches kernels.
  ArraySizes sizes_;
  // The exclusive prefix sum of `sizes_.warp_tasks_by_list`.
  std::array<uint32_t, kListCount> list_starts_{};
  std::array<DeviceBlocks, kBlockCoderCount> maxima_by_coder_{};
  Sections sections_;
  cuda::UploadBuffer buffer_;

 private:
  bool is_part_of_large_batch_;
};

// Returns the number of code-blocks at which a sub-batch of a batch to decode ends, or UINT64_MAX for no limit.
uint64_t get_max_sub_batch_blocks(uint64_t sample_count, uint64_t block_count, cuda::SubBatchQueue& queue);

// Submits tiles whose descriptors the host writes. Their jobs must be retained by `queue`, or be their tasks' plans.
void submit_decode_items(std::vector<DecodeWorkItem> items, cuda::SubBatchQueue& queue);

// Copies `payload` to device memory that kernels may read as codewords, and returns its address with its owner.
std::shared_ptr<const uint8_t> upload_codeword_payload(const cuda::StagedPayload& payload,
                                                       const ExecutionContext& context);

}  // namespace subband::j2k
