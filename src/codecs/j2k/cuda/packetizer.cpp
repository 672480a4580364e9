#include "codecs/j2k/cuda/packetizer.h"

#include <algorithm>
#include <map>
#include <utility>

#include "base/host_memory.h"
#include "base/thread_pool.h"
#include "codecs/j2k/writer/tier2_encoder.h"

namespace subband::j2k {
namespace {

const TileJob& get_tile_job(const Packetizer::TileEntry& entry) {
  return entry.task->packet_sequence->tiles[entry.tile_index];
}

// Images of one shape share a TileJob, whose arrays are uploaded once.
struct SharedTileArrays {
  const PacketSequence* sequence;
  cuda::Section<PacketJob> packets;
  cuda::Section<uint8_t> header_segments;
};

}  // namespace

Packetizer::Packetizer(std::vector<TileEntry> entries, const CodedBlock* blocks, const cuda::SubBatchContext& context)
    : entries_(std::move(entries)) {
  cuda::BufferLayout layout(16, 0);
  const auto device_tiles = layout.add<DeviceTile>(entries_.size());
  std::map<const TileJob*, SharedTileArrays> shared_arrays;
  size_t packet_count = 0;
  size_t node_count = 0;
  size_t block_count = 0;
  for (const TileEntry& entry : entries_) {
    const TileJob& job = get_tile_job(entry);
    if (const auto [position, is_new] = shared_arrays.try_emplace(&job); is_new) {
      position->second = {entry.task->packet_sequence, layout.add<PacketJob>(job.packets.size()),
                          layout.add<uint8_t>(job.header_segments.size())};
    }
    packet_count += job.packets.size();
    node_count += job.node_count;
    block_count += entry.block_count;
  }
  tile_sizes_ = layout.add<TileSize>(entries_.size());
  tile_addresses_ = layout.add<uint8_t*>(entries_.size());
  const auto packet_sizes = layout.add<PacketSize>(packet_count);
  const auto tag_trees = layout.add<EncoderTagTreeNode>(node_count);
  const auto block_addresses = layout.add<uint8_t*>(block_count);
  const auto packet_headers = layout.add<uint8_t>(node_count * kMaxHeaderBytesPerNode);
  buffer_ = {context.resources.stage_buffers, context.get_stream(), packet_sizes.offset, layout.size()};

  for (const auto& [job, arrays] : shared_arrays) {
    std::copy_n(arrays.sequence->packets.data() + job->packets.begin, job->packets.size(),
                buffer_.get_host(arrays.packets));
    std::copy_n(arrays.sequence->header_segments.data() + job->header_segments.begin, job->header_segments.size(),
                buffer_.get_host(arrays.header_segments));
  }
  tiles_ = {buffer_.get_device(device_tiles),
            blocks,
            0,
            0,
            0,
            buffer_.get_device(packet_sizes),
            buffer_.get_device(tag_trees),
            buffer_.get_device(block_addresses),
            buffer_.get_device(packet_headers)};
  for (uint64_t first_node = 0; const TileEntry& entry : entries_) {
    const TileJob& job = get_tile_job(entry);
    const SharedTileArrays& arrays = shared_arrays[&job];
    buffer_.get_host(tile_sizes_)[tiles_.tile_count] = {};
    buffer_.get_host(device_tiles)[tiles_.tile_count++] = {job,
                                                           buffer_.get_device(arrays.packets),
                                                           buffer_.get_device(arrays.header_segments),
                                                           tiles_.block_count,
                                                           tiles_.packet_count,
                                                           first_node};
    tiles_.block_count += entry.block_count;
    tiles_.packet_count += job.packets.size();
    first_node += job.node_count;
  }
  buffer_.upload(0, tile_sizes_.offset);
}

void Packetizer::launch(const cuda::SubBatchContext& context) const {
  measure_tiles(tiles_, buffer_.get_host(tile_sizes_), context.get_launch_context());
}

void Packetizer::collect(const cuda::SubBatchContext& context) const {
  const TileSize* const sizes = buffer_.get_host(tile_sizes_);
  std::vector<size_t> offsets(entries_.size());
  size_t byte_count = 0;
  for (size_t index = 0; index < entries_.size(); ++index) {
    const TileEntry& entry = entries_[index];
    offsets[index] = byte_count += entry.tile_index == 0 ? entry.task->headroom : 0;
    byte_count += sizes[index].bytes + (entry.is_last ? entry.task->tailroom : 0);
  }
  const std::shared_ptr<void> memory = write_to_host(offsets, byte_count, context);

  for (size_t index = 0; index < entries_.size(); ++index) {
    CodingTask& task = *entries_[index].task;
    if (index == 0 || entries_[index - 1].task != &task) {
      task.packetized_spans.emplace_back(static_cast<uint8_t*>(memory.get()) + offsets[index], 0);
      task.owners.push_back(memory);
    }
    std::span<uint8_t>& bytes = task.packetized_spans.back();
    bytes = {bytes.data(), bytes.size() + sizes[index].bytes};
    task.has_coefficient_overflow |= sizes[index].has_error;
    try {
      check_tile_size(sizes[index].bytes);
    } catch (const std::exception&) {
      task.exception = std::current_exception();
    }
  }
}

// If the pinned pool has memory, the tiles are downloaded directly into the buffer that the caller receives.
std::shared_ptr<void> Packetizer::write_to_host(std::span<const size_t> offsets, size_t byte_count,
                                                const cuda::SubBatchContext& context) const {
  // Up to this size, kernels that write across PCIe finish sooner than a copy would start.
  constexpr size_t kMaxZeroCopyBytes = 256 << 10;
  const bool is_zero_copy = byte_count <= kMaxZeroCopyBytes;
  cuda::BufferPair& buffers = context.resources.output_buffers;
  std::shared_ptr<void> memory = context.scheduler.pinned_pool->acquire(byte_count);
  void* const pinned = memory ? memory.get() : buffers.pinned.reserve(byte_count);
  auto* const destination = static_cast<uint8_t*>(is_zero_copy ? pinned : buffers.device.reserve(byte_count));
  std::ranges::transform(offsets, buffer_.get_host(tile_addresses_),
                         [&](size_t offset) { return destination + offset; });
  if (is_zero_copy) {
    write_tiles(tiles_, buffer_.get_host(tile_addresses_), context.get_launch_context());
  } else {
    buffer_.upload(tile_addresses_.offset, tile_addresses_.get_end());
    write_tiles(tiles_, buffer_.get_device(tile_addresses_), context.get_launch_context());
    cuda::check_status(cudaMemcpyAsync(pinned, destination, byte_count, cudaMemcpyDeviceToHost, context.get_stream()));
  }
  cuda::check_status(cudaStreamSynchronize(context.get_stream()));
  if (memory) return memory;
  constexpr size_t kSliceBytes = 2 << 20;
  memory = allocate_host(byte_count);
  parallel_for(ceil_div(byte_count, kSliceBytes), context.thread_count, [&](size_t slice) {
    const size_t offset = slice * kSliceBytes;
    std::copy_n(static_cast<const std::byte*>(pinned) + offset, std::min(kSliceBytes, byte_count - offset),
                static_cast<std::byte*>(memory.get()) + offset);
  });
  return memory;
}

}  // namespace subband::j2k
