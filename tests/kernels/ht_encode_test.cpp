// Tests that all variants of the HT block encoder write identical segments, which conform to T.814 7.1.1 and decode as
// clause 7 specifies.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstring>

#include "codecs/j2k/ht/encode.h"
#include "kernels/coded_blocks.h"
#include "kernels/ht_writer.h"
#include "kernels/random_plan.h"

namespace subband::test {
namespace {

struct Block : BlockInput {
  // The quantization indices.
  std::vector<int64_t> samples;
  // The fractional part of each magnitude, at the precision of the distortion estimate.
  std::vector<double> fractions;
};

void set_coefficient(BlockInput& block, size_t index, int64_t value) {
  const BlockJob& job = block.job;
  const size_t plane_index = ((job.y + (index / job.width)) * (job.x + job.width)) + job.x + (index % job.width);
  // A fraction of 0.75 checks that the encoder truncates instead of rounding.
  const float real = static_cast<float>(value) + (std::abs(value) >> 20 != 0 ? 0 : std::copysign(0.75F, value));
  std::memcpy(&block.plane[plane_index * size_of(block.coefficient_type)],
              block.coefficient_type == CoefficientType::float32 ? static_cast<const void*>(&real) : &value,
              size_of(block.coefficient_type));
}

// Returns a block whose plane holds noise outside the block.
Block make_random_block(Random& random, uint32_t max_bit_planes, uint32_t max_side) {
  Block block{};
  BlockJob& job = block.job;
  const uint32_t width_bits = random.draw_one_in(2) ? 6 : random.draw_in_range(2, 10);
  const auto draw_side = [&](uint32_t max_value) {
    return random.draw_one_in(3) ? max_value : random.draw_in_range(1, random.draw_one_in(3) ? 4 : max_value);
  };
  job.width = static_cast<uint16_t>(draw_side(std::min(1U << width_bits, max_side)));
  job.height = static_cast<uint16_t>(draw_side(std::min(4096U >> width_bits, max_side)));
  job.x = random.draw_in_range(0, 3);
  job.y = random.draw_in_range(0, 1);
  block.coefficient_type =
      static_cast<CoefficientType>(random.draw_in_range(0, max_side > 16 || random.draw_one_in(10) ? 3 : 2));
  block.needs_truncation_points = random.draw_one_in(2);
  job.fraction_bits = static_cast<uint8_t>(random.draw_one_in(2) ? 0 : random.draw_in_range(1, 4));
  job.bit_planes =
      static_cast<uint8_t>(random.draw_one_in(8) ? max_bit_planes : random.draw_in_range(1, max_bit_planes));
  job.roi_shift = static_cast<uint8_t>(
      random.draw_one_in(max_side > 16 ? 5 : 50) ? random.draw_in_range(0, job.bit_planes - 1) : 0);
  const uint32_t plane =
      random.draw_one_in(2)
          ? 0
          : random.draw_in_range(0, random.draw_one_in(4) ? job.bit_planes - 1 : std::min(job.bit_planes - 1, 2));
  job.zero_bit_planes = static_cast<uint8_t>(job.bit_planes - 1 - plane);
  job.pass_count = static_cast<uint8_t>(plane == 0 ? 1 : random.draw_in_range(1, 3));
  job.style = random.draw_one_in(2) ? block_style::kVerticallyCausal : 0;

  block.plane.resize(size_t{job.x + job.width} * (job.y + job.height) * size_of(block.coefficient_type));
  for (std::byte& byte : block.plane) byte = static_cast<std::byte>(random.draw_bits(8));
  const uint32_t available_bits =
      (block.coefficient_type == CoefficientType::float32 ? 24 : (8 * size_of(block.coefficient_type)) - 1) -
      job.fraction_bits;
  const uint32_t bits = std::min<uint32_t>(job.bit_planes - job.roi_shift, available_bits);
  block.samples = make_random_samples(random, size_t{job.width} * job.height,
                                      random.draw_one_in(2) ? bits : random.draw_in_range(0, bits));
  for (size_t i = 0; const int64_t sample : block.samples) {
    const auto fraction = static_cast<int64_t>(random.draw_bits(job.fraction_bits));
    const auto retained_bits = static_cast<int>(ht::get_distortion_fraction_bits(job));
    block.fractions.push_back(std::ldexp((fraction >> (job.fraction_bits - retained_bits)) + 0.5, -retained_bits));
    set_coefficient(block, i++, (sample * (int64_t{1} << job.fraction_bits)) + (sample < 0 ? -fraction : fraction));
  }
  return block;
}

// A batch uses the widest word type that any of its blocks needs, so the seed selects the bit-plane limit. Half of the
// blocks are small, and most of those share a SIMD vector with others.
std::vector<Block> make_random_blocks(uint64_t seed, size_t count) {
  Random random(seed);
  std::vector<Block> blocks(count);
  const uint32_t bit_planes = seed % 3 == 0 ? kMaxBitPlanes : (seed % 3 == 1 ? 30 : 9);
  for (size_t i = 0; i < count; ++i)
    blocks[i] = make_random_block(random, bit_planes, i < count / 2 ? 1024 : (4 * i < 3 * count ? 4 : 8));
  return blocks;
}

std::vector<BlockOutput> encode_cases(const std::vector<Block>& blocks) {
  return encode_on_all_variants(std::vector<BlockInput>(blocks.begin(), blocks.end()));
}

// Returns the decoded samples, which are doubled if the job has fractional bits.
std::vector<int64_t> decode(BlockJob job, const BlockOutput& coded, uint8_t passes, uint32_t length) {
  const std::vector<uint8_t> bytes(coded.bytes.begin(), coded.bytes.begin() + length);
  job.data = bytes.data();
  job.length = length;
  job.cleanup_length = coded.cleanup_length;
  job.pass_count = passes;
  job.fraction_bits = std::min<uint8_t>(job.fraction_bits, 1);
  job.x = job.y = 0;
  std::vector<int64_t> samples(size_t{job.width} * job.height);
  const PlaneView plane{reinterpret_cast<std::byte*>(samples.data()),
                        job.width * sizeof(int64_t),
                        {{0, job.width}, {0, job.height}},
                        job.height,
                        CoefficientType::int64};
  BlockTask task{&job, &plane, BlockError::none};
  ht::decode_blocks({&task, 1});
  EXPECT_EQ(task.error, BlockError::none);
  return samples;
}

// Computes the expected result of `decode` sample by sample, in the scan order of T.814 7.4.
std::vector<int64_t> compute_expected_samples(const Block& block, int passes) {
  const BlockJob& job = block.job;
  const int plane = static_cast<int>(ht::get_cleanup_plane(job));
  const auto magnitude = [&](int index) { return std::abs(block.samples[index]) << job.roi_shift; };
  std::vector<int64_t> expected(block.samples.size());
  const auto has_significant_neighbor = [&](int x, int y) {
    const bool causal = job.style != 0 && y % 4 == 3;
    bool any = false;
    for (int j = std::max(y - 1, 0); j <= std::min(causal ? y : y + 1, job.height - 1); ++j) {
      for (int i = std::max(x - 1, 0); i <= std::min(x + 1, job.width - 1); ++i)
        any |= magnitude((j * job.width) + i) >> plane != 0 || expected[(j * job.width) + i] != 0;
    }
    return any;
  };
  for (int stripe = 0; stripe < job.height; stripe += 4) {
    for (int x = 0; x < job.width; ++x) {
      for (int y = stripe; y < std::min<int>(stripe + 4, job.height); ++y) {
        const int index = (y * job.width) + x;
        const bool refined = magnitude(index) >> plane != 0 ? passes > 2 : passes > 1 && has_significant_neighbor(x, y);
        const int lowest = std::max(plane - (refined ? 1 : 0) - job.roi_shift, 0);
        const int64_t known = std::abs(block.samples[index]) >> lowest;
        const int64_t value = known == 0 ? 0 : (((2 * known) + 1) << lowest) >> (job.fraction_bits == 0 ? 1 : 0);
        expected[index] = block.samples[index] < 0 ? -value : value;
      }
    }
  }
  return expected;
}

void expect_valid_segment(std::span<const uint8_t> segment) {
  ASSERT_FALSE(segment.empty());
  EXPECT_NE(segment.back(), 0xFF);
  const auto is_marker = [](uint8_t first, uint8_t second) { return first == 0xFF && second > 0x8F; };
  EXPECT_TRUE(std::ranges::adjacent_find(segment, is_marker) == segment.end());
}

void expect_valid_segments(const BlockOutput& coded, uint32_t length) {
  const std::span cleanup = std::span(coded.bytes).first(coded.cleanup_length);
  expect_valid_segment(cleanup);
  const size_t suffix = (16 * cleanup.back()) + (cleanup.end()[-2] & 15);
  ASSERT_TRUE(suffix >= 2 && suffix <= std::min<size_t>(cleanup.size(), 4079));
  EXPECT_TRUE(suffix == cleanup.size() || cleanup[cleanup.size() - suffix - 1] != 0xFF);
  if (length > cleanup.size()) expect_valid_segment(std::span(coded.bytes).first(length).subspan(cleanup.size()));
  EXPECT_LT(length - cleanup.size(), 2047);
}

// The unit is the squared quantization step size.
long double compute_squared_error(const Block& block, const std::vector<int64_t>& decoded) {
  const int doubling = block.job.fraction_bits == 0 ? 0 : 1;
  long double sum = 0;
  for (size_t i = 0; i < decoded.size(); ++i) {
    const int64_t integer_error = (std::abs(block.samples[i]) << doubling) - std::abs(decoded[i]);
    const long double error =
        std::ldexp(static_cast<long double>(integer_error), -doubling) + (doubling != 0 ? block.fractions[i] : 0);
    sum += error * error;
  }
  return sum;
}

void expect_valid_block(const Block& block, const BlockOutput& coded) {
  const std::vector<int64_t> zeros(block.samples.size());
  ASSERT_EQ(coded.status, BlockError::none);
  ASSERT_EQ(coded.pass_count, compute_expected_samples(block, 1) == zeros ? 0 : block.job.pass_count);
  ASSERT_EQ(coded.bytes.empty(), coded.pass_count == 0);
  ASSERT_EQ(coded.zero_bit_planes, block.job.zero_bit_planes);
  ASSERT_TRUE(coded.pass_ends.empty() || coded.pass_ends.back() == coded.bytes.size());
  long double error = compute_squared_error(block, zeros);
  for (uint8_t passes = 1; passes <= coded.pass_count; ++passes) {
    if (coded.pass_ends.empty() && passes < coded.pass_count) continue;
    const uint32_t length = coded.pass_ends.empty() ? coded.bytes.size() : coded.pass_ends[passes - 1];
    expect_valid_segments(coded, length);
    const std::vector<int64_t> decoded = decode(block.job, coded, passes, length);
    ASSERT_EQ(decoded, compute_expected_samples(block, passes));
    if (coded.pass_ends.empty()) continue;
    const long double distortion_reduction = error - compute_squared_error(block, decoded);
    EXPECT_NEAR(coded.distortion_reductions[passes - 1], std::clamp(distortion_reduction, -1e38L, 1e38L), error * 1e-4);
    error = compute_squared_error(block, decoded);
  }
}

TEST(HtEncoder, EachPassDecodesToExpectedSamples) {
  for (uint64_t seed = 0; seed < 3; ++seed) {
    const std::vector<Block> blocks = make_random_blocks(seed, 600);
    const std::vector<BlockOutput> coded = encode_cases(blocks);
    for (size_t i = 0; i < blocks.size() && !HasFailure(); ++i) {
      SCOPED_TRACE(testing::Message() << "seed " << seed << ", block " << i);
      expect_valid_block(blocks[i], coded[i]);
    }
  }
}

// Tiny blocks whose bit streams are mostly ones reach every case of terminating MagSgn and of fusing MEL with VLC.
TEST(HtEncoder, TerminatesStreamsOfTinyBlocksCorrectly) {
  Random random(4);
  std::vector<Block> blocks(4000);
  for (Block& block : blocks) {
    block.job.width = static_cast<uint16_t>(random.draw_in_range(1, 12));
    block.job.height = static_cast<uint16_t>(random.draw_in_range(1, 8));
    block.job.bit_planes = 14;
    block.job.pass_count = static_cast<uint8_t>(random.draw_in_range(1, 3));
    block.job.zero_bit_planes = block.job.pass_count > 1 ? 12 : 13;
    block.needs_truncation_points = true;
    block.samples =
        make_random_samples(random, size_t{block.job.width} * block.job.height, random.draw_in_range(1, 13));
    block.plane.resize(block.samples.size() * size_of(block.coefficient_type));
    const bool ones = random.draw_one_in(2);
    for (size_t i = 0; int64_t& sample : block.samples)
      set_coefficient(block, i++, sample -= ones && sample < 0 ? 1 : 0);
  }
  const std::vector<BlockOutput> coded = encode_cases(blocks);
  for (size_t i = 0; i < blocks.size() && !HasFailure(); ++i) {
    SCOPED_TRACE(i);
    expect_valid_block(blocks[i], coded[i]);
  }
}

TEST(HtEncoder, SegmentsAreNoLongerThanTheReferenceWriters) {
  const std::vector<Block> blocks = make_random_blocks(5, 100);
  const std::vector<BlockOutput> coded =
      encode_test_blocks(std::vector<BlockInput>(blocks.begin(), blocks.end()), get_variants()[0]);
  size_t encoder_bytes = 0;
  size_t reference = 0;
  for (size_t i = 0; i < blocks.size(); ++i) {
    const BlockJob& job = blocks[i].job;
    if (coded[i].pass_count == 0 || job.roi_shift != 0 || ht::get_cleanup_plane(job) != 0) continue;
    encoder_bytes += coded[i].cleanup_length;
    reference += HtWriter(blocks[i].samples, job.width, job.height).make_segment().size();
  }
  EXPECT_GT(encoder_bytes, 0);
  EXPECT_LE(encoder_bytes, reference);
}

TEST(HtEncoder, RejectsMagnitudeThatExceedsTheBitPlanes) {
  for (uint64_t seed = 6; seed < 9; ++seed) {
    Random random(seed);
    std::vector<Block> blocks = make_random_blocks(seed, 160);
    const auto bits = [](const Block& block) -> uint32_t {
      return block.job.bit_planes - block.job.roi_shift + block.job.fraction_bits;
    };
    std::erase_if(blocks, [&](const Block& block) {
      return bits(block) >= (block.coefficient_type == CoefficientType::float32
                                 ? 63
                                 : std::min(8 * size_of(block.coefficient_type), 63U));
    });
    for (Block& block : blocks)
      set_coefficient(block, random.draw_in_range(1, block.samples.size()) - 1, -(int64_t{1} << bits(block)));
    for (const BlockOutput& coded : encode_cases(blocks)) {
      EXPECT_EQ(coded.status, BlockError::too_many_bit_planes);
      EXPECT_TRUE(coded.pass_count == 0 && coded.bytes.empty());
    }
  }
}

// The random floats include NaNs and infinities.
TEST(HtEncoder, VariantsAgreeOnArbitraryCoefficients) {
  for (uint64_t seed = 9; seed < 12; ++seed) {
    Random random(seed);
    std::vector<Block> blocks = make_random_blocks(seed, 160);
    for (Block& block : blocks) {
      const uint32_t period = 1U << random.draw_in_range(0, 12);
      if (random.draw_one_in(3)) block.job.fraction_bits = static_cast<uint8_t>(random.draw_in_range(0, 70));
      for (std::byte& byte : block.plane) {
        if (random.draw_one_in(period))
          byte = static_cast<std::byte>(random.draw_one_in(2) ? 0xFF : random.draw_bits(8));
      }
    }
    encode_cases(blocks);
  }
}

}  // namespace
}  // namespace subband::test
