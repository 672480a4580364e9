// Builds the descriptors of compact plans (plan/compact_plan.h) on the device. The host writes the descriptors of one
// prototype for all tiles with the same jobs and output layout, and a kernel copies them for each tile.
#pragma once

#include <cstddef>
#include <cstdint>

#include "codecs/j2k/plan/block_record.h"
#include "codecs/j2k/plan/block_views.h"
#include "pixels/store.h"
#include "pixels/warp_task.h"

namespace subband::j2k {

// The arrays that the decoding kernels read. A tile's DWT jobs start at the same index as its planes, which are more
// numerous. One offset therefore relocates a channel, whether that refers to a plane or to a DWT job.
struct DecodeDescriptors {
  PlaneView* planes;
  WaveletJob* wavelets;
  DeviceBlock* blocks;
  pixels::OutputDescriptor* output_descriptors;
  pixels::WarpTask* warp_tasks;
};

// The warp tasks that a prototype has in one list.
struct WarpTaskRun {
  Range source;
  // The index of the copy for the prototype's first tile. Those for its other tiles follow.
  uint32_t destination;
  // Whether the tasks' `job_index` refers to an output descriptor, and not to a DWT job.
  bool is_output;
};

// The ranges are indices into `Expansion::prototype_descriptors` and `Expansion::runs`.
struct PrototypeRanges {
  Range planes;
  uint32_t wavelet_count;
  Range blocks;
  Range output_descriptors;
  Range runs;
};

struct ExpandedTile {
  const uint8_t* codewords;
  // The address of the tile's output minus that of its prototype's, modulo 2^64.
  size_t output_offset;
  uint32_t prototype_index;
  // The number of earlier tiles with the same prototype.
  uint32_t instance_index;
  // The row of `Expansion::key_starts`.
  uint32_t chunk_index;
  uint32_t first_plane;
  uint32_t first_block;
  uint32_t first_output_descriptor;
  // These two are in units of kScratchUnit.
  uint32_t plane_scratch_offset;
  uint32_t block_scratch_offset;
};

// All pointers are to device memory.
struct Expansion {
  const ExpandedTile* tiles;
  uint32_t tile_count;
  uint32_t max_block_count;
  const PrototypeRanges* prototypes;
  const WarpTaskRun* runs;
  // The planes of each prototype are at the start of the scratch memory.
  DecodeDescriptors prototype_descriptors;
  // These two have an element for each code-block. The second is the number of earlier code-blocks with the same sort
  // key in the tile's chunk.
  const BlockRecord* records;
  const uint32_t* key_positions;
  // For each chunk and then each of the `key_count` sort keys, the index in `block_order` of the first such code-block.
  const uint32_t* key_starts;
  uint32_t key_count;

  DecodeDescriptors descriptors;
  uint32_t* block_order;
};

void launch_expansion(const Expansion& expansion, const cuda::LaunchContext& launch_context);
void preload_expansion_kernel();

}  // namespace subband::j2k
