// The JPEG XR CUDA kernels: entropy decoding, the three reconstruction stages and output formatting.
#include <algorithm>
#include <cstdint>
#include <cstring>

#include "codecs/jxr/blocks-inl.h"
#include "codecs/jxr/decode.h"
#include "codecs/jxr/lane_operations-inl.h"
#include "codecs/jxr/lifting-inl.h"
#include "codecs/jxr/macroblock-inl.h"
#include "codecs/jxr/output_format-inl.h"
#include "codecs/jxr/overlap-inl.h"
#include "codecs/jxr/tile-inl.h"
#include "codecs/jxr/vlc_tables.h"
#include "pixels/write_samples.cuh"
#include "simd/cuda.cuh"

namespace subband::scalar {
namespace {

SUBBAND_INLINE void store_block(const int32_t (&values)[16], int32_t* destination) {
  SUBBAND_UNROLL
  for (int i = 0; i < 16; i += 4) {
    *reinterpret_cast<uint4*>(destination + i) = {as_unsigned(values[i]), as_unsigned(values[i + 1]),
                                                  as_unsigned(values[i + 2]), as_unsigned(values[i + 3])};
  }
}

}  // namespace
}  // namespace subband::scalar

namespace subband::cuda {
namespace {

using namespace jxr;

constexpr uint32_t kTileWarps = 4;
constexpr uint32_t kTileBlocksPerMultiprocessor = 4;
// Tiles in one warp diverge and serialize, so each tile gets its own warp until the device is fully occupied.
constexpr uint32_t kMaxTilesPerWarp = 2;
constexpr uint32_t kThreadsPerBlock = kCornersPerBlock;

__device__ const VlcTables kDeviceVlcTables = kVlcTables;

SUBBAND_INLINE void load_block(const int32_t* source, int32_t (&values)[16]) {
  SUBBAND_UNROLL
  for (int i = 0; i < 16; i += 4) {
    const uint4 words = *reinterpret_cast<const uint4*>(source + i);
    values[i] = as_signed(words.x);
    values[i + 1] = as_signed(words.y);
    values[i + 2] = as_signed(words.z);
    values[i + 3] = as_signed(words.w);
  }
}

struct TileSharedMemory {
  TileState state;
  JobView job;
  Tile tile;
};
static_assert(sizeof(VlcTables) + (sizeof(TileSharedMemory) * kTileWarps * kMaxTilesPerWarp) <= 48 << 10);

// Entropy decoding is serial within a tile, so one thread decodes each tile. The VLC tables and the tile state are in
// shared memory, which shortens the chain of dependent loads. Only the first `tiles_per_warp` lanes of a warp are
// active.
__global__ void __launch_bounds__(kTileWarps* kWarpSize, kTileBlocksPerMultiprocessor)
    decode_jxr_tiles(const DeviceTile* tiles, uint32_t count, uint32_t tiles_per_warp, TileError* statuses) {
  __shared__ VlcTables tables;
  for (uint32_t i = threadIdx.x; i < sizeof(VlcTables) / 4; i += blockDim.x) {
    reinterpret_cast<uint32_t*>(&tables)[i] = reinterpret_cast<const uint32_t*>(&kDeviceVlcTables)[i];
  }
  __syncthreads();
  const uint32_t index = (get_global_thread_index() / kWarpSize * tiles_per_warp) + get_lane_index();
  if (get_lane_index() >= tiles_per_warp || index >= count) return;
  TileSharedMemory& memory =
      get_dynamic_shared_memory<TileSharedMemory>()[(threadIdx.x / kWarpSize * tiles_per_warp) + get_lane_index()];
  memory.job = *tiles[index].job;
  memory.tile = tiles[index].tile;
  TileDecoder<int32_t> decoder{tables, memory.job, memory.tile, memory.state,
                               *reinterpret_cast<TileScratch*>(tiles[index].scratch)};
  decoder.initialize();
  decoder.decode_until(memory.job.macroblocks.y.end);
  statuses[index] = memory.state.status;
}

// Finds the job of this thread block by binary search, and sets `block_index` to the block's index within that job.
template <class Job>
__device__ __forceinline__ const Job& find_job(const DeviceJobList<Job>& list, uint64_t& block_index) {
  uint32_t index = 0;
  for (uint32_t stride = 1U << bit_width(list.job_count); stride /= 2;) {
    if (index + stride < list.job_count && list.first_blocks[index + stride] <= blockIdx.x) index += stride;
  }
  block_index = blockIdx.x - list.first_blocks[index];
  return list.jobs[index];
}

// One thread filters one corner or transforms one 4x4 block, in place. Threads share no samples within a stage, and
// each stage is a separate launch, so the kernel needs no synchronization.
template <Stage kStage>
__global__ void __launch_bounds__(kThreadsPerBlock) reconstruct_jxr(const DeviceJobList<DeviceComponent> list) {
  uint64_t block_index = 0;
  const DeviceComponent item = find_job(list, block_index);
  const JobView& job = *item.job;
  const ComponentView component = *item.view;
  const Box corners = get_stage_grid(job, component, kStage);
  const uint64_t index = (block_index * kThreadsPerBlock) + threadIdx.x;
  if (index >= corners.area()) return;
  const auto x = static_cast<uint32_t>(index % corners.x.end);
  const auto y = static_cast<uint32_t>(index / corners.x.end);
  if constexpr (kStage == Stage::first_overlap) {
    filter_first_level_corner(job, component, x, y);
  } else if constexpr (kStage == Stage::transform) {
    int32_t coefficients[16];
    load_block(component.get_highpass(x, y), coefficients);
    coefficients[0] = *component.get_lowpass(x, y);
    int32_t block[16];
    invert_core_transform(coefficients, block);
    store_block(block, component.get_highpass(x, y));
  } else {
    const CornerRow row(job, component, y);
    if (row.y.is_edge || row.get_column_boundary(x).is_edge) return row.filter_on_edge(x);
    row.filter_corners<int32_t>(x, 1);
  }
}

template <bool kMayReduce>
__device__ __forceinline__ int32_t compute_sample(const JobView& job, const OutputFormatJob& format,
                                                  const ComponentView& component, PixelPosition x, PixelPosition y) {
  if (kMayReduce && job.coding.reduce > 0) return compute_reduced_sample(job.coding, component, x, y);
  if (component.log2_subsampling_x == format.log2_subsampling_x) {
    return get_sample(component, x.offset >> format.log2_subsampling_x, y.offset >> format.log2_subsampling_y);
  }
  const auto interpolate_column = [&](uint32_t column) {
    const int32_t near_sample = get_sample(component, column, y.offset >> component.log2_subsampling_y);
    if (component.log2_subsampling_y == 0) return near_sample;
    return interpolate_chroma(near_sample,
                              get_sample(component, column, get_far_sample_index(y.offset, 8 * y.macroblock_count)),
                              get_far_weight(job.coding.centering_y, y.offset));
  };
  return interpolate_chroma(interpolate_column(x.offset / 2),
                            interpolate_column(get_far_sample_index(x.offset, 8 * x.macroblock_count)),
                            get_far_weight(job.coding.centering_x, x.offset));
}

// Each thread upsamples, formats and writes one pixel at a time, and a thread block covers kPixelsPerBlock consecutive
// pixels. `kMayReduce` is a template parameter because the reduction code needs so many registers that it would lower
// the occupancy for all images.
template <bool kMayReduce>
__global__ void __launch_bounds__(kThreadsPerBlock) store_jxr(const DeviceJobList<DeviceFormat> list) {
  uint64_t block_index = 0;
  const DeviceFormat& item = find_job(list, block_index);
  const JobView& job = *item.job;
  const OutputFormatJob& format = item.format;
  const Box box = format.output_job.box;
  const uint64_t end = min((block_index + 1) * kPixelsPerBlock, box.area());
  for (uint64_t index = (block_index * kPixelsPerBlock) + threadIdx.x; index < end; index += kThreadsPerBlock) {
    const auto x = static_cast<uint32_t>(index % box.x.size());
    const auto y = static_cast<uint32_t>(index / box.x.size());
    const PixelPosition column = get_column_position(job, format, box.x.begin + x);
    const PixelPosition row = get_row_position(job, format, box.y.begin + y);
    PixelVector<int32_t, kMaxJobChannels> pixel{};
    SUBBAND_UNROLL
    for (int c = 0; c < kMaxJobChannels; ++c) {
      if (c >= format.output_job.channel_count || format.sources[c] == kNoComponent) continue;
      pixel.samples[c] = compute_sample<kMayReduce>(job, format, job.components[format.sources[c]], column, row);
    }
    format_samples(pixel.samples, format);
    pixel.apply_inverse_transforms(item.store.job, 0);
    if (!item.store.is_passthrough) pixel.map_to_output(item.store);
    SUBBAND_UNROLL
    for (int c = 0; c < kMaxJobChannels; ++c) {
      if (c >= item.store.view_count) break;
      const pixels::ChannelView& destination = item.store.channel_views[c];
      write_sample(
          item.store.has_conversion ? convert_sample(pixel.samples[c], destination.conversion) : pixel.samples[c],
          destination.origin + (y * destination.row_stride) + (x * destination.pixel_stride), destination.sample_bytes);
    }
  }
}

}  // namespace
}  // namespace subband::cuda

namespace subband::jxr {

void launch_tile_decoding(std::span<const DeviceTile> tiles, TileError* statuses, const cuda::LaunchContext& context) {
  const auto count = static_cast<uint32_t>(tiles.size());
  const uint32_t warp_count = context.sm_count * cuda::kTileBlocksPerMultiprocessor * cuda::kTileWarps;
  const uint32_t tiles_per_warp = std::clamp(ceil_div(count, warp_count), 1U, cuda::kMaxTilesPerWarp);
  const uint32_t tiles_per_block = tiles_per_warp * cuda::kTileWarps;
  cuda::launch_kernel(cuda::decode_jxr_tiles,
                      {ceil_div(count, tiles_per_block), cuda::kTileWarps * cuda::kWarpSize,
                       tiles_per_block * sizeof(cuda::TileSharedMemory)},
                      context, tiles.data(), count, tiles_per_warp, statuses);
}

void launch_reconstruction(Stage stage, const DeviceJobList<DeviceComponent>& components,
                           const cuda::LaunchContext& context) {
  const auto kernel = std::array{cuda::reconstruct_jxr<Stage::first_overlap>, cuda::reconstruct_jxr<Stage::transform>,
                                 cuda::reconstruct_jxr<Stage::second_overlap>}[static_cast<size_t>(stage)];
  cuda::launch_kernel(kernel, {components.block_count, cuda::kThreadsPerBlock}, context, components);
}

void launch_output_formatting(const DeviceJobList<DeviceFormat>& formats, bool any_reduced,
                              const cuda::LaunchContext& context) {
  cuda::launch_kernel(any_reduced ? cuda::store_jxr<true> : cuda::store_jxr<false>,
                      {formats.block_count, cuda::kThreadsPerBlock}, context, formats);
}

void preload_kernels() {
  cuda::preload_kernels(cuda::decode_jxr_tiles, cuda::reconstruct_jxr<Stage::first_overlap>,
                        cuda::reconstruct_jxr<Stage::transform>, cuda::reconstruct_jxr<Stage::second_overlap>,
                        cuda::store_jxr<false>, cuda::store_jxr<true>);
}

}  // namespace subband::jxr
