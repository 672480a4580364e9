// Times the block coders (Tier-1) on 64 x 64 code-blocks with the coefficient range of a lossless 8-bit image.
#include <gtest/gtest.h>

#include <cstring>
#include <string>

#include "kernels/coded_blocks.h"
#include "kernels/random_plan.h"

namespace subband::test {
namespace {

constexpr uint16_t kSide = 64;
constexpr size_t kBlockSamples = size_t{kSide} * kSide;

void time_block_coder(BlockCoder coder, const std::string& name) {
  BlockJob job{};
  job.coder = coder;
  job.width = job.height = kSide;
  job.bit_planes = 9;
  if (coder == BlockCoder::ht) {
    job.zero_bit_planes = job.bit_planes - 1;
    job.pass_count = 1;
  }
  Random random(1);
  std::vector<int16_t> coefficients(16 * KernelTimer::get_tile_count() * kBlockSamples);
  for (int16_t& value : coefficients) {
    const auto magnitude = static_cast<int16_t>(random.draw_bits(random.draw_in_range(0, 6)));
    value = static_cast<int16_t>(random.draw_one_in(2) ? magnitude : -magnitude);
  }
  std::vector<BlockInput> blocks;
  for (size_t offset = 0; offset < coefficients.size(); offset += kBlockSamples) {
    const auto plane = std::as_bytes(std::span(coefficients).subspan(offset, kBlockSamples));
    blocks.push_back({job, CoefficientType::int16, {plane.begin(), plane.end()}, false});
  }

  std::vector<J2kDecodePlan> plans;
  for (KernelTimer timer(name + " block encoder", coefficients.size());
       const BlockOutput& block : encode_on_all_variants(blocks)) {
    job.cleanup_length = block.cleanup_length;
    job.pass_count = block.pass_count;
    job.zero_bit_planes = block.zero_bit_planes;
    plans.push_back(make_block_plan(job, block.bytes));
  }

  std::vector<int64_t> decoded(coefficients.size());
  for (size_t index = 0; const DecodeResult& result : time_decoding(name + " block decoder + output", plans))
    std::memcpy(&decoded[kBlockSamples * index++], result.bytes.data(), result.bytes.size());
  EXPECT_TRUE(decoded == std::vector<int64_t>(coefficients.begin(), coefficients.end()));
}

TEST(KernelTiming, HtBlockCoder) { time_block_coder(BlockCoder::ht, "HT"); }
TEST(KernelTiming, ClassicBlockCoder) { time_block_coder(BlockCoder::classic, "classic"); }

}  // namespace
}  // namespace subband::test
