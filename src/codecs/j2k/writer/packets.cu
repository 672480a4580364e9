#include "codecs/j2k/writer/packet_header.h"
#include "codecs/j2k/writer/packets_cuda.h"
#include "codecs/j2k/writer/tile_parts.h"
#include "simd/bits.h"

namespace subband::j2k {
namespace {

using cuda::get_global_thread_index;
using cuda::get_lane_index;
using cuda::kWarpSize;

constexpr uint32_t kThreadsPerBlock = 128;

cuda::LaunchConfig make_warp_grid(uint32_t count) {
  return {ceil_div(count, kThreadsPerBlock / kWarpSize), kThreadsPerBlock};
}

// Resolves a batch-wide packet index to its tile by binary search.
struct DevicePacket {
  __device__ DevicePacket(const DeviceTiles& batch, uint32_t index) {
    for (uint32_t end = batch.tile_count; end - tile_index > 1;) {
      const uint32_t middle = (tile_index + end) / 2;
      (batch.tiles[middle].first_packet <= index ? tile_index : end) = middle;
    }
    tile = batch.tiles[tile_index];
    packet_index = index - tile.first_packet;
    job = tile.packets[packet_index];
    header = batch.headers + ((tile.first_node + job.first_node) * kMaxHeaderBytesPerNode);
  }

  uint32_t tile_index = 0;
  DeviceTile tile;
  uint32_t packet_index;
  PacketJob job;
  uint8_t* header;
};

// Accumulates the header bits of one code-block. `value` is valid only if `count` is at most
// PacketBitWriter::kMaxBitCount.
struct BlockBits {
  __device__ __forceinline__ void put(uint64_t new_bits, uint32_t new_bit_count) {
    value = (value << (new_bit_count % 64)) | new_bits;
    count += new_bit_count;
  }
  __device__ __forceinline__ void put_zero_run(uint32_t zero_count, bool is_terminated) {
    put(is_terminated ? 1 : 0, zero_count + (is_terminated ? 1 : 0));
  }

  uint64_t value = 0;
  uint32_t count = 0;
};

// The device counterpart of SingleThreadGroup, for a single layer. Each lane encodes one code-block, and only bit
// stuffing is serial.
struct WarpGroup {
  static constexpr uint32_t kSize = kWarpSize;
  __device__ __forceinline__ static uint32_t get_rank() { return get_lane_index(); }
  __device__ __forceinline__ static void synchronize() { __syncwarp(); }
  __device__ __forceinline__ static bool any(bool mask) { return cuda::warp_any(mask); }

  __device__ __forceinline__ static uint64_t write_band(const BandWriter& band, PacketBitWriter& bits) {
    const auto write_block = [&](uint32_t block_index, auto& writer) {
      const uint32_t x = block_index % band.get_column_count();
      const uint32_t y = block_index / band.get_column_count();
      EncoderTagTreeNode leaf = band.get_node(0, x, y);
      return band.write_block(x, y, leaf, writer);
    };
    const uint32_t block_count = band.get_column_count() * band.get_row_count();
    uint64_t body_size = 0;
    for (uint32_t block_offset = 0; block_offset < block_count; block_offset += kWarpSize) {
      BlockBits lane_bits;
      const uint32_t length =
          block_offset + get_lane_index() < block_count ? write_block(block_offset + get_lane_index(), lane_bits) : 0;
      body_size += cuda::warp_broadcast_last(cuda::warp_inclusive_scan(length));
      for (uint32_t lanes = __ballot_sync(cuda::kFullWarpMask, lane_bits.count != 0); lanes != 0; lanes &= lanes - 1) {
        const uint32_t lane = count_trailing_zeros(lanes);
        const uint32_t count = __shfl_sync(cuda::kFullWarpMask, lane_bits.count, lane);
        const uint64_t value = __shfl_sync(cuda::kFullWarpMask, lane_bits.value, lane);
        count <= PacketBitWriter::kMaxBitCount ? bits.put(value, count) : void(write_block(block_offset + lane, bits));
      }
    }
    return body_size;
  }
};

// One warp writes each packet header to scratch memory, so a large packet does not delay the others. It also flags
// tiles in which a code-block failed to encode.
__global__ void __launch_bounds__(kThreadsPerBlock) write_packet_headers(DeviceTiles batch, TileSize* sizes) {
  const uint32_t index = cuda::get_global_warp_index();
  if (index >= batch.packet_count) return;
  const DevicePacket packet(batch, index);
  const CodedBlock* const blocks = batch.blocks + packet.tile.first_block;
  for (uint32_t block = get_lane_index(); block < packet.job.get_block_count(); block += kWarpSize) {
    if (blocks[packet.job.first_block + block].error != BlockError::none) sizes[packet.tile_index].has_error = true;
  }
  const PacketSize size = write_packet_header<WarpGroup>(packet.tile.job, packet.job, packet.packet_index,
                                                         {blocks, nullptr, 1}, batch.nodes + packet.tile.first_node,
                                                         get_lane_index() == 0 ? packet.header : nullptr);
  if (get_lane_index() == 0) batch.packet_sizes[index] = size;
}

// One thread for each tile computes the packet offsets and writes SOT, PLT and SOD. If `destinations` is null, it only
// stores the tile size.
__global__ void __launch_bounds__(kThreadsPerBlock)
    write_tile_part_headers(DeviceTiles batch, TileSize* sizes, uint8_t* const* destinations) {
  const uint32_t index = get_global_thread_index();
  if (index >= batch.tile_count) return;
  const DeviceTile tile = batch.tiles[index];
  const uint64_t bytes =
      write_tile_parts(tile.job, tile.packets, tile.header_segments, batch.packet_sizes + tile.first_packet,
                       destinations != nullptr ? destinations[index] : nullptr);
  if (destinations == nullptr) sizes[index].bytes = bytes;
}

// One warp for each packet copies the packet header and computes the destinations of the code-blocks with a prefix sum
// of their lengths.
__global__ void __launch_bounds__(kThreadsPerBlock)
    locate_packet_bodies(DeviceTiles batch, uint8_t* const* destinations) {
  const uint32_t index = get_global_thread_index() / kWarpSize;
  if (index >= batch.packet_count) return;
  const DevicePacket packet(batch, index);
  const PacketSize size = batch.packet_sizes[index];
  uint8_t* destination = destinations[packet.tile_index] + size.offset;
  for (uint32_t offset = get_lane_index(); offset < size.header_bytes; offset += kWarpSize)
    destination[offset] = packet.header[offset];
  destination += size.header_bytes;
  for (uint32_t block_offset = 0; block_offset < packet.job.get_block_count(); block_offset += kWarpSize) {
    const bool is_block = block_offset + get_lane_index() < packet.job.get_block_count();
    const uint32_t block = packet.tile.first_block + packet.job.first_block + block_offset + get_lane_index();
    const uint32_t length = is_block && batch.blocks[block].pass_count != 0 ? batch.blocks[block].length : 0;
    const uint32_t end = cuda::warp_inclusive_scan(length);
    if (is_block) batch.block_destinations[block] = destination + end - length;
    destination += cuda::warp_broadcast_last(end);
  }
}

// One warp copies each code-block. The source is 8-byte aligned and the destination is not, so each aligned destination
// word is shifted together from two source words. The bytes at both ends are copied singly.
__global__ void __launch_bounds__(kThreadsPerBlock) copy_blocks(DeviceTiles batch) {
  const uint32_t index = get_global_thread_index() / kWarpSize;
  if (index >= batch.block_count || batch.blocks[index].pass_count == 0) return;
  const uint8_t* const block_data = batch.blocks[index].data;
  const uint32_t length = batch.blocks[index].length;
  uint8_t* const destination = batch.block_destinations[index];
  const uint32_t head_bytes = 8 - (reinterpret_cast<uintptr_t>(destination) % 8);
  const uint32_t word_count = length > head_bytes ? (length - head_bytes - 1) / 8 : 0;
  const auto* const source = reinterpret_cast<const uint64_t*>(block_data);
  auto* const target = reinterpret_cast<uint64_t*>(destination + head_bytes);
  for (uint32_t word = get_lane_index(); word < word_count; word += kWarpSize)
    target[word] = __ldg(source + word) >> 1 >> ((8 * head_bytes) - 1) | __ldg(source + word + 1)
                                                                             << (64 - (8 * head_bytes));
  const uint32_t edge_byte = get_lane_index() + (get_lane_index() < head_bytes ? 0 : 8 * word_count);
  if (edge_byte < length) destination[edge_byte] = block_data[edge_byte];
}

}  // namespace

void measure_tiles(const DeviceTiles& tiles, TileSize* sizes, const cuda::LaunchContext& context) {
  launch_kernel(write_packet_headers, make_warp_grid(tiles.packet_count), context, tiles, sizes);
  launch_kernel(write_tile_part_headers, {ceil_div(tiles.tile_count, kWarpSize), kWarpSize}, context, tiles, sizes,
                nullptr);
}

void write_tiles(const DeviceTiles& tiles, uint8_t* const* destinations, const cuda::LaunchContext& context) {
  launch_kernel(write_tile_part_headers, {ceil_div(tiles.tile_count, kWarpSize), kWarpSize}, context, tiles, nullptr,
                destinations);
  launch_kernel(locate_packet_bodies, make_warp_grid(tiles.packet_count), context, tiles, destinations);
  launch_kernel(copy_blocks, make_warp_grid(tiles.block_count), context, tiles);
}

void load_packet_kernels() {
  cuda::preload_kernels(write_packet_headers, write_tile_part_headers, locate_packet_bodies, copy_blocks);
}

}  // namespace subband::j2k
