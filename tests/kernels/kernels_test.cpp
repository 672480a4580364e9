// Tests each variant of the JPEG 2000 decoding kernels against the scalar one, and that the partitioning of work does
// not affect the output.
#include <gtest/gtest.h>

#include <cstring>
#include <set>

#include "base/text.h"
#include "kernels/random_plan.h"
#include "kernels/variants.h"
#include "subband/system.h"

namespace subband::test {
namespace {

std::vector<J2kDecodePlan> make_random_plans(uint64_t seed, size_t count, const PlanShape& shape) {
  Random random(seed);
  std::vector<J2kDecodePlan> plans(count);
  for (J2kDecodePlan& plan : plans) plan = make_random_plan(random, shape);
  return plans;
}

std::vector<Variant> get_optimized_variants() {
  std::vector<Variant> variants = get_variants();
  variants.erase(variants.begin());
  return variants;
}

// This test is reported as skipped if the other tests can compare only the CPU variants.
TEST(Variants, IncludeCuda) {
  std::vector<std::string> names;
  for (const Variant& variant : get_variants()) names.push_back(variant.name);
  print_text("Comparing: {}\n", join_strings(names, ", "));
  if (const auto reason = cuda_unavailable_reason()) GTEST_SKIP() << *reason;
  EXPECT_EQ(names.back(), "CUDA");
}

TEST(Kernels, HtBlocksDecodeToEncodedSamples) {
  Random random(1);
  std::vector<std::vector<int64_t>> samples(400);
  std::vector<J2kDecodePlan> plans;
  plans.reserve(samples.size());
  for (std::vector<int64_t>& block : samples) plans.push_back(make_random_block_plan(random, block));
  const std::vector<DecodeResult> results = expect_agreement(plans, get_optimized_variants());
  for (size_t i = 0; i < plans.size(); ++i) {
    std::vector<int64_t> decoded(samples[i].size());
    std::memcpy(decoded.data(), results[i].bytes.data(), results[i].bytes.size());
    ASSERT_EQ(decoded, samples[i]) << "block " << i;
  }
}

// A batch runs the most general kernels that any of its plans needs, so small batches are needed to reach the
// specialized ones.
TEST(Kernels, AgreeOnValidPlans) {
  for (uint64_t seed = 0; seed < 100; ++seed) {
    SCOPED_TRACE(seed);
    for (const DecodeResult& result :
         expect_agreement(make_random_plans(seed, seed == 0 ? 100 : 2, {}), get_optimized_variants())) {
      EXPECT_EQ(result.get_error(), BlockError::none);
    }
  }
}

TEST(Kernels, AgreeOnCorruptBlocks) {
  std::set<BlockError> seen;
  for (uint64_t seed = 1000; seed < 1100; ++seed) {
    SCOPED_TRACE(seed);
    const auto plans = make_random_plans(seed, seed == 1000 ? 200 : 2, {.max_side = 40, .has_corrupt_blocks = true});
    for (const DecodeResult& result : expect_agreement(plans, get_optimized_variants()))
      seen.insert(result.get_error());
  }
  EXPECT_EQ(seen, std::set({BlockError::none, BlockError::suffix_length, BlockError::vlc_overrun,
                            BlockError::outside_block, BlockError::too_many_bit_planes, BlockError::magsgn_overrun}));
}

// In CUDA, such plans use the two-level DWT kernel, with one to three strips in each direction.
TEST(Kernels, AgreeOnAlignedImages) {
  const PlanShape shape{.min_side = 128, .max_side = 540, .is_aligned = true, .max_height = 64};
  expect_agreement(make_random_plans(4000, 30, shape), get_optimized_variants());
}

// In CUDA, `int16` planes have their own reconstruction, which the tests of single code-blocks do not reach.
TEST(Kernels, AgreeOnClassicBlocksInSubbands) {
  const PlanShape shape{.min_side = 16, .max_side = 48, .is_aligned = true, .coder = BlockCoder::classic};
  expect_agreement(make_random_plans(5000, 40, shape), get_optimized_variants());
}

// On the CPU, such blocks share a SIMD vector in both the VLC and the MagSgn phase.
TEST(Kernels, AgreeOnManySmallBlocks) {
  for (const uint32_t side : {4U, 8U, 16U}) {
    SCOPED_TRACE(side);
    expect_agreement(make_random_plans(side, 200, {.min_side = side - 1, .max_side = side, .has_corrupt_blocks = true}),
                     get_optimized_variants());
  }
}

// On the CPU, such plans take the paths for small magnitudes, zero runs, zero subband rows and 8-bit pixels.
TEST(Kernels, AgreeOn8BitImages) {
  for (const bool has_corrupt_blocks : {false, true}) {
    SCOPED_TRACE(has_corrupt_blocks);
    expect_agreement(make_random_plans(
                         4000, 60, {.max_side = 200, .has_corrupt_blocks = has_corrupt_blocks, .is_8_bit_image = true}),
                     get_optimized_variants());
  }
}

// With three threads, the ring buffers of these plans wrap around while several row bands are in progress.
TEST(Drivers, OutputIsIndependentOfRowBandsAndThreadCount) {
  for (uint64_t seed = 2000; seed < 2008; ++seed) {
    SCOPED_TRACE(seed);
    const Variant threaded[] = {{"3 threads", get_best_target(), 3}, {"16 threads", get_best_target(), 16}};
    expect_agreement(make_random_plans(seed, 1, {.min_side = 700, .max_side = 1100}), threaded);
  }
}

// On the CPU, the inverse DWT and the output stage of these plans are split into strips of columns. CUDA has other
// ones.
TEST(Drivers, OutputIsIndependentOfStrips) {
  const Variant threaded[] = {{"3 threads", get_best_target(), 3}};
  for (uint64_t seed = 2100; seed < 2116; ++seed) {
    SCOPED_TRACE(seed);
    expect_agreement(make_random_plans(seed, 1, {.min_side = 2100, .max_side = 4500, .max_height = 24}), threaded);
  }
  for (const bool is_8_bit_image : {false, true}) {
    SCOPED_TRACE(is_8_bit_image);
    const PlanShape shape{.min_side = 1025, .max_side = 2200, .max_height = 12, .is_8_bit_image = is_8_bit_image};
    expect_agreement(make_random_plans(2200, 6, shape), get_optimized_variants());
  }
}

TEST(Drivers, OutputIsIndependentOfSubBatchPartitioning) {
  if (get_variants().back().target != 0) GTEST_SKIP() << "CUDA is not usable";
  const Variant constrained[] = {{"24 MiB of scratch memory", 0, 2, size_t{24} << 20}};
  expect_agreement(make_random_plans(3000, 200, {.has_corrupt_blocks = true}), constrained);
  expect_agreement(make_random_plans(3001, 5, {.min_side = 600, .max_side = 900, .has_corrupt_blocks = true}),
                   constrained);
}

}  // namespace
}  // namespace subband::test
