// The plans for decoding, encoding and recoding JPEG 2000. Each is a set of flat job arrays, divided into tiles.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "codecs/j2k/codec.h"
#include "codecs/j2k/plan/jobs.h"
#include "core/decode_plan.h"

namespace subband::j2k {

// Jobs that use only each other's planes, normally those of one tile. Each range indexes the array of the same name.
struct TilePlan {
  Range planes;
  // Any order is valid, but code-blocks whose codewords are adjacent should be too, so that one copy uploads them.
  Range blocks;
  // Each tile-component's jobs are in order of increasing resolution.
  Range wavelets;
  Range pixel_jobs;
};

// The geometry that all plan types share.
struct JobArrays {
  std::vector<TilePlan> tiles;
  std::vector<Plane> planes;
  std::vector<BlockJob> blocks;
  std::vector<WaveletJob> wavelets;
};

// Tier-1 decoding, the inverse DWT, and the output stage.
struct DecodeJobs : JobArrays {
  std::vector<OutputJob> pixel_jobs;
  std::vector<int64_t> palettes;
  // The byte offset of each code-block in the source, for error messages.
  std::vector<uint64_t> block_offsets;
  // If not empty, the plan has one tile, and this part of its source contains all codewords. They have
  // `codeword_bytes` in total. Drivers can then upload the range without examining each code-block.
  std::span<const uint8_t> codeword_range;
  uint64_t codeword_bytes = 0;
};

struct J2kDecodePlan final : DecodePlan, DecodeJobs {
  J2kDecodePlan() : DecodePlan(&get_codec()) {}

  void clear() override {
    DecodePlan::clear();
    [](auto&... arrays) { (arrays.clear(), ...); }(tiles, planes, blocks, wavelets, pixel_jobs, palettes,
                                                   block_offsets);
    codeword_range = {};
    codeword_bytes = 0;
  }

  [[nodiscard]] size_t get_retained_bytes() const override {
    return sizeof *this + (blocks.capacity() * sizeof(BlockJob)) + (planes.capacity() * sizeof(Plane));
  }
};

// The input stage, the forward DWT, and Tier-1 encoding. Each plane covers its whole subband or resolution.
struct EncodePlan : JobArrays {
  std::vector<InputJob> pixel_jobs;
  // Whether the Tier-1 encoders report truncation points, for PCRD optimization.
  bool needs_truncation_points = false;
};

// Tier-1 decoding of each code-block, followed by Tier-1 encoding as `make_target_job` specifies. It has no DWT jobs.
struct RecodePlan : JobArrays {
  // The byte offset of each code-block in the source, for error messages.
  std::vector<uint64_t> block_offsets;
  BlockCoder target_coder = BlockCoder::ht;
  // These keep alive the codewords that `blocks` point to.
  std::vector<std::shared_ptr<const void>> owners;
};

// These estimate the cost on either backend. The estimate for decoding leaves out the bytes of the outputs.
CostEstimate estimate_decode_cost(const JobArrays& jobs);
CostEstimate estimate_encode_cost(const EncodePlan& plan);

}  // namespace subband::j2k
