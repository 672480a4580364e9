// Tests each variant of the classic (EBCOT Tier-1) block decoder against the encoded samples, and against the scalar
// variant on corrupt code-blocks.
#include <gtest/gtest.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "kernels/classic_writer.h"
#include "kernels/random_plan.h"
#include "kernels/variants.h"

namespace subband::test {
namespace {

struct TestBlock {
  BlockJob job;
  std::vector<uint8_t> data;
  size_t codeword_length;
  std::vector<int64_t> expected;
};

BlockJob make_random_job(Random& random, uint32_t area_bits) {
  const uint32_t width_bits = random.draw_in_range(2, area_bits - 2);
  const auto draw_side = [&](uint32_t bits) {
    return random.draw_one_in(2) ? 1U << bits : random.draw_in_range(1, 1U << bits);
  };
  BlockJob job{};
  job.coder = BlockCoder::classic;
  job.width = draw_side(width_bits);
  job.height = draw_side(area_bits - width_bits);
  job.orientation = static_cast<Orientation>(random.draw_in_range(0, 3));
  job.style = random.draw_one_in(3) ? 0 : random.draw_bits(6);
  job.fraction_bits = random.draw_bits(1);
  const uint32_t planes = random.draw_in_range(1, random.draw_one_in(8) ? 36 : 10);
  job.roi_shift = random.draw_one_in(4) ? std::min(random.draw_in_range(1, planes + 4), kMaxBitPlanes - planes) : 0;
  job.bit_planes = planes + job.roi_shift;
  job.zero_bit_planes = random.draw_in_range(0, std::min(planes - 1, 2U));
  const uint32_t passes = (3 * (job.bit_planes - job.zero_bit_planes)) - 2;
  job.pass_count = random.draw_one_in(2) ? passes : random.draw_in_range(1, passes);
  return job;
}

TestBlock encode_block(const BlockJob& job, const std::vector<int64_t>& samples) {
  const ClassicWriter writer(job, samples);
  return {job, writer.data(), writer.get_codeword_length(), writer.compute_midpoints()};
}

TestBlock encode_block(Random& random, const BlockJob& job) {
  const uint32_t planes = job.bit_planes - job.roi_shift - job.zero_bit_planes;
  std::vector<int64_t> samples = make_random_samples(random, size_t{job.width} * job.height, planes);
  const int64_t scale = int64_t{1} << job.roi_shift;
  for (int64_t& sample : samples)
    sample = job.roi_shift == 0 || random.draw_one_in(2) ? sample * scale : sample % scale;
  return encode_block(job, samples);
}

std::vector<TestBlock> make_random_blocks(Random& random, size_t count, uint32_t area_bits) {
  std::vector<TestBlock> blocks(count);
  for (TestBlock& block : blocks) block = encode_block(random, make_random_job(random, area_bits));
  return blocks;
}

// Decodes on every variant, and expects identical results.
std::vector<DecodeResult> decode(const std::vector<TestBlock>& blocks) {
  std::vector<J2kDecodePlan> plans(blocks.size());
  for (size_t i = 0; i < blocks.size(); ++i) plans[i] = make_block_plan(blocks[i].job, blocks[i].data);
  const std::vector<Variant> variants = get_variants();
  return expect_agreement(plans, std::span(variants).subspan(1));
}

std::vector<int64_t> get_samples(const DecodeResult& result) {
  std::vector<int64_t> samples(result.bytes.size() / sizeof(int64_t));
  std::memcpy(samples.data(), result.bytes.data(), result.bytes.size());
  return samples;
}

void expect_decoded_samples(const std::vector<TestBlock>& blocks) {
  const std::vector<DecodeResult> results = decode(blocks);
  for (size_t i = 0; i < blocks.size(); ++i) {
    ASSERT_EQ(results[i].get_error(), BlockError::none) << "block " << i;
    ASSERT_EQ(get_samples(results[i]), blocks[i].expected) << "block " << i;
  }
}

BlockJob make_lossless_job(uint16_t width, uint16_t height, uint8_t planes, Orientation orientation) {
  BlockJob job{};
  job.coder = BlockCoder::classic;
  job.width = width;
  job.height = height;
  job.bit_planes = planes;
  job.pass_count = (3 * planes) - 2;
  job.orientation = orientation;
  return job;
}

// T.800 J.10.4.
TEST(ClassicDecoder, DecodesT800Example) {
  expect_decoded_samples({
      {make_lossless_job(1, 5, 6, Orientation::ll), {0x01, 0x8F, 0x0D, 0xC8, 0x75, 0x5D}, 6, {-26, -22, -30, -32, -19}},
      {make_lossless_job(1, 4, 3, Orientation::lh), {0x0F, 0xB1, 0x76}, 3, {1, 5, 1, 0}},
  });
}

TEST(ClassicDecoder, DecodesFullSizeBlocksOfEveryShapeAndStyle) {
  Random random(1);
  expect_decoded_samples(make_random_blocks(random, 150, 12));
}

// The block count is large enough to fill warps.
TEST(ClassicDecoder, DecodesSmallBlocksOfEveryShapeAndStyle) {
  Random random(2);
  expect_decoded_samples(make_random_blocks(random, 2000, 7));
}

// Blocks of similar size in a full warp share scratch memory.
TEST(ClassicDecoder, DecodesBlocksOfSimilarSize) {
  Random random(7);
  std::vector<TestBlock> blocks(200);
  for (TestBlock& block : blocks) {
    const uint32_t draw_side = random.draw_one_in(2) ? 32 : 64;
    const uint32_t width = draw_side - random.draw_in_range(0, 10);
    block = encode_block(random, make_lossless_job(width, draw_side - random.draw_in_range(0, 6), 3, Orientation::lh));
  }
  expect_decoded_samples(blocks);
}

// The decoders skip runs of empty columns in one operation.
TEST(ClassicDecoder, DecodesSparseBlocks) {
  Random random(8);
  std::vector<TestBlock> blocks(64);
  for (TestBlock& block : blocks) {
    BlockJob job =
        make_lossless_job(64 - random.draw_in_range(0, 9), 64 - random.draw_in_range(0, 5), 4, Orientation::hl);
    job.style = random.draw_bits(6);
    std::vector<int64_t> samples(size_t{job.width} * job.height);
    for (uint32_t remaining = random.draw_in_range(0, 6); remaining > 0; --remaining)
      samples[random.draw_in_range(0, samples.size() - 1)] = int64_t{random.draw_in_range(0, 30)} - 15;
    block = encode_block(job, samples);
  }
  expect_decoded_samples(blocks);
}

TEST(ClassicDecoder, DecodesMaximumBitPlaneCount) {
  Random random(3);
  BlockJob job = make_lossless_job(21, 10, kMaxBitPlanes, Orientation::hh);
  job.roi_shift = kMaxBitPlanes / 2;
  std::vector<TestBlock> blocks;
  for (job.style = 0; job.style < 64; ++job.style) blocks.push_back(encode_block(random, job));
  expect_decoded_samples(blocks);
}

// Inserts noise, marker codes and carries that no encoder emits. Segment lengths stay intact, because the planner
// validates them.
void corrupt_block(Random& random, TestBlock& block) {
  constexpr uint8_t kBoundaryBytes[] = {0xFF, 0xFF, 0xFF, 0x7F, 0x80, 0x8F, 0x90, 0x00};
  const uint32_t period = 1U << random.draw_in_range(0, 5);
  const bool noise = random.draw_one_in(3);
  for (uint8_t& byte : std::span(block.data).last(block.codeword_length)) {
    if (random.draw_one_in(period)) byte = noise ? random.draw_bits(8) : kBoundaryBytes[random.draw_bits(3)];
  }
  if (block.codeword_length == block.data.size() && random.draw_one_in(3))
    block.data.resize(random.draw_in_range(0, block.data.size()));
}

TEST(ClassicDecoder, VariantsAgreeOnCorruptBlocks) {
  Random random(4);
  std::vector<TestBlock> blocks = make_random_blocks(random, 800, 8);
  for (TestBlock& block : blocks) corrupt_block(random, block);
  const std::vector<DecodeResult> results = decode(blocks);
  size_t detected_count = 0;
  for (size_t i = 0; i < blocks.size(); ++i) {
    if (results[i].get_error() == BlockError::none) continue;
    ++detected_count;
    EXPECT_EQ(results[i].get_error(), BlockError::segmentation_symbol);
    EXPECT_NE(blocks[i].job.style & block_style::kSegmentationSymbols, 0);
    EXPECT_EQ(get_samples(results[i]), std::vector<int64_t>(blocks[i].expected.size()));
  }
  EXPECT_GT(detected_count, 100U);
}

// Newly significant samples spread across cells that had no work at the start of the pass. The CPU decoders track that
// differently from a width of 117 on. The first and last shapes have the most cells and the longest stripe.
TEST(ClassicDecoder, DecodesSignificanceThatSpreadsAcrossCells) {
  Random random(10);
  std::vector<TestBlock> blocks;
  for (const auto& [width, height] :
       {std::pair(4, 1024), {13, 64}, {64, 64}, {116, 32}, {117, 32}, {256, 16}, {1024, 4}}) {
    for (uint32_t i = 0; i < 8; ++i) {
      BlockJob job = make_lossless_job(width, height, 3, static_cast<Orientation>(i % 4));
      job.style = i < 4 ? 0 : block_style::kVerticallyCausal;
      std::vector<int64_t> samples(static_cast<size_t>(width) * height);
      int x = static_cast<int>(random.draw_in_range(0, width - 1));
      for (int step = 0, y = 0; y < height && step < 300; ++step, y += static_cast<int>(random.draw_bits(1))) {
        const int64_t magnitude = step == 0 ? 4 : 2;
        samples[(y * width) + x] = random.draw_one_in(2) ? magnitude : -magnitude;
        x = std::clamp(x + static_cast<int>(random.draw_in_range(0, 2)) - 1, 0, width - 1);
      }
      samples.front() = 4;
      blocks.push_back(encode_block(job, samples));
    }
  }
  expect_decoded_samples(blocks);
  // A single code-block is decoded serially.
  for (size_t i = 0; i < blocks.size(); i += 8) expect_decoded_samples({blocks[i]});
}

// These are more code-blocks than the CPU decoder has in flight, so its lanes are suspended, reused and drained.
TEST(ClassicDecoder, DecodesEveryStyleInVectorLanes) {
  Random random(9);
  std::vector<TestBlock> blocks;
  for (uint32_t i = 0; i < 192; ++i) {
    BlockJob job = make_lossless_job(random.draw_in_range(17, 24), random.draw_in_range(9, 12), 7,
                                     static_cast<Orientation>(random.draw_bits(2)));
    job.style = i % 64;
    job.fraction_bits = random.draw_bits(1);
    job.pass_count -= random.draw_bits(2);
    std::vector<int64_t> samples(size_t{job.width} * job.height);
    for (int64_t& sample : samples)
      sample = static_cast<int64_t>(random.draw_bits(random.draw_in_range(0, 7))) * (random.draw_one_in(2) ? 1 : -1);
    blocks.push_back(encode_block(job, samples));
  }
  expect_decoded_samples(blocks);
  for (TestBlock& block : blocks) corrupt_block(random, block);
  const std::vector<DecodeResult> results = decode(blocks);
  EXPECT_GT(std::ranges::count(results, BlockError::segmentation_symbol, &DecodeResult::get_error<>), 20);
}

TEST(ClassicDecoder, ChecksSegmentationSymbolsPastTheEndOnlyInTerminatedCodewords) {
  Random random(6);
  BlockJob job = make_lossless_job(16, 16, 4, Orientation::ll);
  job.style = block_style::kSegmentationSymbols;
  std::vector<TestBlock> blocks;
  for (int i = 0; i < 40; ++i) {
    TestBlock block = encode_block(random, job);
    block.data.resize(block.data.size() - std::min<size_t>(block.data.size(), 2));
    blocks.push_back(block);
    // The same passes in a block with one more bit-plane, so that the codeword is truncated, not terminated.
    ++block.job.bit_planes;
    blocks.push_back(block);
  }
  const std::vector<DecodeResult> results = decode(blocks);
  size_t detected_count = 0;
  for (size_t i = 0; i < blocks.size(); i += 2) {
    detected_count += results[i].get_error() == BlockError::segmentation_symbol ? 1 : 0;
    EXPECT_EQ(results[i + 1].get_error(), BlockError::none);
  }
  EXPECT_GT(detected_count, 20U);
}

// T.800 C.3.4: the decoder reads ones from a marker on, as it does past the end of a codeword. An empty codeword
// has a null `data`, as in a plan from a Reader.
TEST(ClassicDecoder, DecodesAnEmptyCodewordLikeAMarker) {
  const BlockJob job = make_lossless_job(9, 5, 3, Orientation::hl);
  const std::vector<DecodeResult> results = decode({{job, {}, 0, {}}, {job, {0xFF, 0xFF}, 2, {}}});
  EXPECT_EQ(results[0].get_error(), BlockError::none);
  EXPECT_EQ(get_samples(results[0]), get_samples(results[1]));
}

// The decoder buffers only as many bytes of a codeword as its passes can consume.
TEST(ClassicDecoder, IgnoresTrailingCodewordBytes) {
  Random random(5);
  std::vector<TestBlock> blocks(3);
  for (TestBlock& block : blocks) {
    block = encode_block(random, make_lossless_job(64, 64, 1, Orientation::hl));
    block.data.insert(block.data.end(), {0xFF, 0x7F, 0xFF, 0x7F});
    block.data.resize(size_t{1} << 20, 0x55);
  }
  expect_decoded_samples(blocks);
}

}  // namespace
}  // namespace subband::test
