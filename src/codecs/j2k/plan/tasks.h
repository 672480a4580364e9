// The encoding and recoding plans with their inputs and results.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "codecs/j2k/plan/coded_block.h"
#include "codecs/j2k/plan/plans.h"
#include "core/decode_task.h"

namespace subband::j2k {

struct PacketSequence;

// The part that encoding and recoding share. The result is either `blocks` or `packetized_spans`.
struct CodingTask : TaskStatus {
  // If not null, the CUDA driver also runs Tier-2 for this single layer. All tasks of a call must agree in that.
  const PacketSequence* packet_sequence = nullptr;
  // The writable bytes that the caller needs before the first tile and after the last one.
  size_t headroom = 0;
  size_t tailroom = 0;

  // One for each of the plan's code-blocks, in host memory.
  std::vector<CodedBlock> blocks;
  // The bytes of the tiles, in one span for each sub-batch and element of `owners`.
  std::vector<std::span<uint8_t>> packetized_spans;
  std::vector<std::shared_ptr<const void>> owners;
  // Whether a code-block of `packetized_spans` had the error `too_many_bit_planes`.
  bool has_coefficient_overflow = false;
};

struct EncodeTask : CodingTask {
  const EncodePlan* plan = nullptr;
  // The pixels, in the memory of the backend that runs the task.
  std::vector<InputView> inputs;
  // On the CPU backend, this may replace `inputs`: input i is its output i, of uint8 samples. `plan` then has one tile.
  const DecodePlan* sample_source = nullptr;
  // Whether a sample exceeded its channel's `bits`, which invalidates the result.
  bool has_out_of_range_sample = false;
};

struct RecodeTask : CodingTask {
  const RecodePlan* plan = nullptr;
};

}  // namespace subband::j2k
