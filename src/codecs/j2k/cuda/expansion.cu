#include <algorithm>

#include "codecs/j2k/cuda/expansion.h"
#include "simd/cuda.cuh"

namespace subband::cuda {
namespace {

constexpr uint32_t kExpansionThreads = 128;

// `slice_count` thread blocks write the descriptors of one tile, with one element of each array for a thread.
__global__ void __launch_bounds__(kExpansionThreads)
    expand_descriptors_kernel(j2k::Expansion expansion, uint32_t slice_count) {
  const j2k::ExpandedTile tile = expansion.tiles[blockIdx.x / slice_count];
  const j2k::PrototypeRanges prototype = expansion.prototypes[tile.prototype_index];
  const j2k::DecodeDescriptors& source = expansion.prototype_descriptors;
  const j2k::DecodeDescriptors& destination = expansion.descriptors;
  const uint32_t first_index = (blockIdx.x % slice_count * kExpansionThreads) + threadIdx.x;
  const uint32_t step = slice_count * kExpansionThreads;
  // These two are modulo 2^32.
  const uint32_t plane_offset = tile.first_plane - prototype.planes.begin;
  const uint32_t output_descriptor_offset = tile.first_output_descriptor - prototype.output_descriptors.begin;

  const uint32_t* const key_starts = expansion.key_starts + (size_t{tile.chunk_index} * expansion.key_count);
  for (uint32_t i = first_index; i < prototype.blocks.size(); i += step) {
    const uint32_t index = tile.first_block + i;
    const j2k::BlockRecord record = expansion.records[index];
    DeviceBlock block{j2k::apply_block_record(source.blocks[prototype.blocks.begin + i].job, record, tile.codewords),
                      tile.block_scratch_offset + record.scratch_offset, record.rank};
    block.job.plane += plane_offset;
    destination.blocks[index] = block;
    const uint32_t key = (static_cast<uint32_t>(record.coder) * kBlockRanks) + record.rank;
    expansion.block_order[key_starts[key] + expansion.key_positions[index]] = index;
  }

  for (uint32_t i = first_index; i < prototype.planes.size(); i += step) {
    PlaneView plane = source.planes[prototype.planes.begin + i];
    plane.data += tile.plane_scratch_offset * kScratchUnit;
    destination.planes[tile.first_plane + i] = plane;
  }

  for (uint32_t i = first_index; i < prototype.wavelet_count; i += step) {
    WaveletJob job = source.wavelets[prototype.planes.begin + i];
    SUBBAND_UNROLL
    for (uint32_t& band : job.bands) band += plane_offset;
    job.output += plane_offset;
    destination.wavelets[tile.first_plane + i] = job;
  }

  for (uint32_t i = first_index; i < prototype.output_descriptors.size(); i += step) {
    pixels::OutputDescriptor descriptor = source.output_descriptors[prototype.output_descriptors.begin + i];
    SUBBAND_UNROLL
    for (uint32_t channel = 0; channel < kMaxJobChannels; ++channel) {
      if (channel < descriptor.job.channel_count) descriptor.job.channels[channel].plane += plane_offset;
      std::byte*& origin = descriptor.channel_views[channel].origin;
      if (channel < descriptor.view_count) origin = add_offset(origin, tile.output_offset);
    }
    destination.output_descriptors[tile.first_output_descriptor + i] = descriptor;
  }

  for (uint32_t run_index = prototype.runs.begin; run_index < prototype.runs.end; ++run_index) {
    const j2k::WarpTaskRun run = expansion.runs[run_index];
    for (uint32_t i = first_index; i < run.source.size(); i += step) {
      pixels::WarpTask task = source.warp_tasks[run.source.begin + i];
      task.job_index += run.is_output ? output_descriptor_offset : plane_offset;
      destination.warp_tasks[run.destination + (tile.instance_index * run.source.size()) + i] = task;
    }
  }
}

}  // namespace
}  // namespace subband::cuda

namespace subband::j2k {

void launch_expansion(const Expansion& expansion, const cuda::LaunchContext& launch_context) {
  // A large tile gets several thread blocks only as far as there are too few tiles to fill the device.
  const uint32_t slice_count = std::min(ceil_div(expansion.max_block_count, cuda::kExpansionThreads),
                                        ceil_div(8 * launch_context.sm_count, expansion.tile_count));
  cuda::launch_kernel(cuda::expand_descriptors_kernel, {expansion.tile_count * slice_count, cuda::kExpansionThreads},
                      launch_context, expansion, slice_count);
}

void preload_expansion_kernel() { cuda::preload_kernels(cuda::expand_descriptors_kernel); }

}  // namespace subband::j2k
