// Encodes and recodes JPEG 2000 on the GPU.
#include <algorithm>
#include <mutex>
#include <optional>

#include "codecs/j2k/cuda/pack.h"
#include "codecs/j2k/cuda/packetizer.h"
#include "codecs/j2k/cuda/tile_sub_batch.h"
#include "codecs/j2k/drivers.h"

namespace subband::j2k {
namespace {

// Returns the coded code-blocks to the tasks: as finished tiles if Tier-2 runs on the device, and otherwise singly.
template <class Item>
class CodingSubBatch : public TileSubBatch<Item> {
 public:
  using TileSubBatch<Item>::TileSubBatch;

 protected:
  using TileSubBatch<Item>::buffer_;
  using TileSubBatch<Item>::chunks_;
  using TileSubBatch<Item>::sections_;

  // Queues the kernels up to and including Tier-1 encoding.
  virtual void launch_coders(const cuda::SubBatchContext& context) = 0;

  void collect_codewords(const cuda::SubBatchContext& context) {
    packetizer_ ? packetizer_->collect(context) : collect_blocks(context);
  }

 private:
  void launch(const cuda::SubBatchContext& context) final {
    CodedBlock* const coded_blocks = buffer_.get_device(sections_.coded_blocks);
    // The packetizer uploads first, because a copy between two kernels delays the second one.
    if (chunks_.front().items.front().task->packet_sequence != nullptr)
      packetizer_.emplace(list_tiles(), coded_blocks, context);
    launch_coders(context);
    if (packetizer_) return packetizer_->launch(context);
    uint64_t* const packed_size = buffer_.get_device(sections_.packed_size);
    cuda::check_status(cudaMemsetAsync(packed_size, 0, sizeof *packed_size, context.get_stream()));
    cuda::launch_pack_blocks(coded_blocks, this->sizes_.coded_blocks, buffer_.get_device(sections_.packed), packed_size,
                             context.get_launch_context());
    buffer_.download(sections_.coded_blocks);
    buffer_.download(sections_.packed_size);
  }

  [[nodiscard]] std::vector<Packetizer::TileEntry> list_tiles() const {
    std::vector<Packetizer::TileEntry> tiles;
    for (const auto& chunk : chunks_) {
      for (const Item& item : chunk.items) {
        const size_t tile_index = item.tile - item.plan->tiles.data();
        tiles.push_back({item.task, tile_index, tile_index + 1 == item.plan->tiles.size(), item.tile->blocks.size()});
      }
    }
    return tiles;
  }

  void collect_blocks(const cuda::SubBatchContext& context) const {
    const std::byte* const packed = buffer_.get_device(sections_.packed);
    const size_t byte_count = *buffer_.get_host(sections_.packed_size);
    std::byte* const downloaded = context.resources.output_buffers.pinned.reserve(byte_count + 1);
    cuda::check_status(cudaMemcpyAsync(downloaded, packed, byte_count, cudaMemcpyDeviceToHost, context.get_stream()));
    cuda::check_status(cudaStreamSynchronize(context.get_stream()));
    const auto rebase_to_host = [&]<class T>(T*& address) {
      if (address != nullptr)
        address = reinterpret_cast<T*>(downloaded + (reinterpret_cast<std::byte*>(address) - packed));
    };
    std::mutex task_mutex;
    parallel_for(chunks_.size(), context.thread_count, [&](size_t index) {
      const CodedBlock* coded = buffer_.get_host(sections_.coded_blocks) + this->starts_[index].coded_blocks;
      std::vector<CodedBlock*> blocks;
      for (const Item& item : chunks_[index].items) {
        blocks.clear();
        for (uint32_t block = item.tile->blocks.begin; block < item.tile->blocks.end; ++block) {
          blocks.push_back(&(item.task->blocks[block] = *coded++));
          rebase_to_host(blocks.back()->data);
          rebase_to_host(blocks.back()->truncation_points);
        }
        std::shared_ptr<const void> owner = compact_coded_blocks(blocks);
        const std::lock_guard lock(task_mutex);
        item.task->owners.push_back(std::move(owner));
      }
    });
  }

  std::optional<Packetizer> packetizer_;
};

class EncodeSubBatch final : public CodingSubBatch<EncodeWorkItem> {
 public:
  using CodingSubBatch::CodingSubBatch;

  void collect(const cuda::SubBatchContext& context) override {
    const uint8_t* flag = buffer_.get_host(sections_.out_of_range_flags);
    for (const Chunk& chunk : chunks_) {
      for (const EncodeWorkItem& item : chunk.items) {
        for (size_t i = 0; i < item.get_pixel_jobs().size(); ++i) item.task->has_out_of_range_sample |= *flag++ != 0;
      }
    }
    collect_codewords(context);
  }

 private:
  void launch_coders(const cuda::SubBatchContext& context) override {
    const cuda::LaunchContext launch_context = context.get_launch_context();
    const wavelet::DeviceJobs jobs = get_dwt_jobs();
    // Kernels rarely set these flags, so they write them to pinned memory directly, which saves a copy.
    uint8_t* const flags = buffer_.get_host(sections_.out_of_range_flags);
    std::fill_n(flags, sections_.out_of_range_flags.count, 0);
    context.wait_for_ready_event();
    for (uint32_t list = kFirstFusedList; list < kFirstTwoLevelList; ++list)
      wavelet::launch_fused_forward_dwt(list - kFirstFusedList, get_warp_tasks(list), jobs, flags, launch_context);
    pixels::launch_load(get_warp_tasks(kUnfusedList), jobs.input_descriptors, jobs.planes, flags, launch_context);
    for (uint32_t list = 0; list < kFirstFusedList; ++list)
      wavelet::launch_forward_dwt(list % wavelet::kVariantCount, get_warp_tasks(list), jobs, launch_context);
    for (const BlockCoder coder : {BlockCoder::ht, BlockCoder::classic}) {
      if (const DeviceBlocks blocks = get_blocks(coder); blocks.count > 0)
        encode_blocks(coder, blocks, buffer_.get_device(sections_.coded_blocks), launch_context);
    }
  }
};

class RecodeSubBatch final : public CodingSubBatch<RecodeWorkItem> {
 public:
  using CodingSubBatch::CodingSubBatch;

  void collect(const cuda::SubBatchContext& context) override {
    record_block_errors();
    collect_codewords(context);
  }

 private:
  void launch_coders(const cuda::SubBatchContext& context) override {
    if (sizes_.blocks == 0) return;
    launch_block_decoders(context.get_launch_context());
    buffer_.download(sections_.block_errors);
    // The HT and classic parts of `block_order` are adjacent, and the encoders accept any order.
    DeviceBlocks targets = get_blocks(BlockCoder::ht);
    targets.blocks = buffer_.get_device(sections_.target_blocks);
    targets.count = sizes_.blocks;
    for (const Chunk& chunk : chunks_) {
      const DeviceBlocks& maxima = chunk.target_blocks;
      targets.update_maxima(maxima.max_width, maxima.max_bit_planes, maxima.max_passes, 0);
    }
    encode_blocks(chunks_.front().items.front().plan->target_coder, targets, buffer_.get_device(sections_.coded_blocks),
                  context.get_launch_context());
  }
};

}  // namespace

void encode_on_cuda(std::span<EncodeTask> tasks, cuda::SubBatchQueue& queue) {
  submit_tiles<TileDriver<EncodeSubBatch>>(make_coding_work_items<EncodeWorkItem>(tasks), queue);
}

void encode_on_cuda(std::span<RecodeTask> tasks, cuda::SubBatchQueue& queue) {
  submit_tiles<TileDriver<RecodeSubBatch>>(make_coding_work_items<RecodeWorkItem>(tasks), queue);
}

void preload_encode_kernels() {
  wavelet::preload_forward_dwt_kernels();
  preload_block_encode_kernels();
  cuda::preload_pack_kernel();
  load_packet_kernels();
}

}  // namespace subband::j2k
