// Tier-2 decoding straight into block jobs, for a tile in memory that has one layer. Each code-block then occurs in
// one packet, so the tag trees need no memory between packets. It reports no errors: the caller passes any tile that
// it rejects to the general parser (codestream/tile.h).
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "base/input.h"
#include "codecs/j2k/codestream/layout.h"
#include "codecs/j2k/codestream/progression.h"
#include "codecs/j2k/plan/block_record.h"
#include "codecs/j2k/plan/plans.h"
#include "codecs/j2k/planner/block_jobs.h"

namespace subband::j2k {

// The packets of a tile, and what a request needs from them.
struct SingleLayerPackets {
  std::span<const Resolution> resolutions;
  // It has an element for each of `resolutions`.
  std::span<const RequestedBands> bands;
  // All packets in progression order. The request needs only the first `needed_count`.
  std::span<const PacketId> sequence;
  size_t needed_count;
  bool uses_eph;
};

// Returns whether the first packet of a code-block with this style has one codeword segment, or one HT set.
inline bool supports_single_layer(uint8_t style) {
  return (style & (kMixedBlocks | block_style::kBypass | block_style::kTerminateEachPass)) == 0;
}

// Appends the same block jobs to `plan` as BlockJobBuilder would. `bodies` are the ranges of `file` that contain the
// packets. Returns false, with some jobs appended, if anything calls for an error or a warning, or is unusual.
bool add_single_layer_blocks(std::span<const uint8_t> file, std::span<const ByteInterval> bodies,
                             const SingleLayerPackets& packets, DecodeJobs& plan);

// Appends a job without coding passes for each requested code-block, in the order of the packet headers.
void add_empty_blocks(const SingleLayerPackets& packets, DecodeJobs& plan);

// As `add_single_layer_blocks`, but fills in `records`, which are zero and correspond to the jobs of
// `add_empty_blocks`. Their `offset` is relative to the first of `bodies`, and must fit 32 bits. `rank` and
// `scratch_offset` stay zero.
bool read_single_layer_records(std::span<const uint8_t> file, std::span<const ByteInterval> bodies,
                               const SingleLayerPackets& packets, std::span<BlockRecord> records);

}  // namespace subband::j2k
