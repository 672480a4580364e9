// Generates seeded random plans that satisfy the invariants of jobs.h, with geometry and options that are rare in real
// files.
#pragma once

#include <cstdint>
#include <random>
#include <vector>

#include "codecs/j2k/plan/plans.h"

namespace subband::test {

using j2k::J2kDecodePlan;

class Random {
 public:
  explicit Random(uint64_t seed) : engine_(seed) {}

  uint64_t draw_bits(uint32_t count) { return count == 0 ? 0 : engine_() >> (64 - count); }
  // Returns a uniform value in [low, high].
  uint32_t draw_in_range(uint32_t low, uint32_t high) {
    return low + static_cast<uint32_t>(engine_() % (uint64_t{high} - low + 1));
  }
  bool draw_one_in(uint32_t count) { return engine_() % count == 0; }

 private:
  std::mt19937_64 engine_;
};

struct PlanShape {
  uint32_t min_side = 1;
  uint32_t max_side = 100;
  // Whether some code-blocks are corrupted or truncated.
  bool has_corrupt_blocks = false;
  // Whether the plan is a whole gray or RGB image with at least two DWT levels and bounds that are multiples of 8.
  bool is_aligned = false;
  // If not 0, it replaces `min_side` and `max_side` for the height.
  uint32_t max_height = 0;
  // The classic code-blocks have random codewords.
  BlockCoder coder = BlockCoder::ht;
  // Whether the plan resembles a gray or RGB image of 8 bits: small `int16` coefficients, and many empty code-blocks.
  bool is_8_bit_image = false;
};

// Puts all jobs of a J2kDecodePlan or an EncodePlan in one tile.
void set_single_tile(auto& plan) {
  const auto get_full_range = [](const auto& jobs) { return Range{0, static_cast<uint32_t>(jobs.size())}; };
  plan.tiles = {{get_full_range(plan.planes), get_full_range(plan.blocks), get_full_range(plan.wavelets),
                 get_full_range(plan.pixel_jobs)}};
}

// Returns the intervals of a partition with period `size` and origin 0 that intersect `requested`, clipped to `bounds`.
std::vector<Range> partition_range(Range bounds, Range requested, uint64_t size);

void set_block_box(BlockJob& job, Box box);

J2kDecodePlan make_random_plan(Random& random, const PlanShape& shape);

// The samples range from almost all zero to full-range noise.
std::vector<int64_t> make_random_samples(Random& random, size_t count, uint32_t bit_planes);

// Returns a plan that decodes one code-block and outputs its coefficients unchanged, as int64.
J2kDecodePlan make_block_plan(const BlockJob& job, std::vector<uint8_t> bytes);

// Returns such a plan for a random HT code-block, and writes its coefficients to `samples`.
J2kDecodePlan make_random_block_plan(Random& random, std::vector<int64_t>& samples);

}  // namespace subband::test
