#include <gtest/gtest.h>

#include <algorithm>

#include "codecs/j2k/plan/plans.h"
#include "runtime/backend_selection.h"

namespace subband {
namespace {

using Selection = std::expected<Backend, ErrorCode>;
using enum CudaState;

constexpr Device::Kind kHost = Device::Kind::cpu;
constexpr Device::Kind kDevice = Device::Kind::cuda;

// Returns the cost of decoding `count` lossless 256 x 256 RGB tiles.
CostEstimate estimate_tile_cost(uint64_t count, BlockCoder coder) {
  constexpr uint32_t kSampleCount = 256 * 256 * 3;
  // The cost model counts 110,000 bytes with either coder, since it adds a byte for eight samples of a classic block.
  uint32_t remaining_bytes = 110'000 - (coder == BlockCoder::classic ? kSampleCount / 8 : 0);
  j2k::JobArrays jobs;
  jobs.blocks.resize(kSampleCount / (64 * 64));
  for (BlockJob& job : jobs.blocks) {
    job.coder = coder;
    job.width = job.height = 64;
    job.length = std::min(remaining_bytes, 3000U);
    remaining_bytes -= job.length;
  }
  CostEstimate tile_cost = j2k::estimate_decode_cost(jobs);
  tile_cost.sample_bytes = kSampleCount;
  CostEstimate cost;
  for (uint64_t tile = 0; tile < count; ++tile) cost += tile_cost;
  return cost;
}

TEST(Routing, ExplicitBackendIsIndependentOfWorkload) {
  for (const CostEstimate& cost :
       {estimate_tile_cost(1, BlockCoder::ht), estimate_tile_cost(100'000, BlockCoder::classic)}) {
    for (const CudaState cuda : {unusable, not_started, started}) {
      const Selection cuda_or_error =
          cuda == unusable ? Selection(std::unexpect, ErrorCode::backend_unavailable) : Selection(Backend::cuda);
      EXPECT_EQ(select_backend(Backend::cpu, kHost, cuda, cost, 16), Selection(Backend::cpu));
      EXPECT_EQ(select_backend(Backend::cpu, kDevice, cuda, cost, 16),
                Selection(std::unexpect, ErrorCode::resident_output_requires_cuda));
      EXPECT_EQ(select_backend(Backend::cuda, kHost, cuda, cost, 16), cuda_or_error);
      EXPECT_EQ(select_backend(Backend::cuda, kDevice, cuda, cost, 16), cuda_or_error);
      EXPECT_EQ(select_backend(Backend::automatic, kDevice, cuda, cost, 16), cuda_or_error);
      EXPECT_EQ(select_backend(Backend::metal, kHost, cuda, cost, 16),
                Selection(std::unexpect, ErrorCode::unsupported_backend));
      EXPECT_EQ(select_backend(Backend::metal, kDevice, cuda, cost, 16),
                Selection(std::unexpect, ErrorCode::unsupported_backend));
    }
  }
}

TEST(Routing, AutoSelectsCudaOnlyWhenFaster) {
  const auto select_automatically = [](CudaState cuda, const CostEstimate& cost, size_t threads) {
    return select_backend(Backend::automatic, kHost, cuda, cost, threads).value();
  };
  EXPECT_EQ(select_automatically(unusable, estimate_tile_cost(100'000, BlockCoder::classic), 1), Backend::cpu);
  EXPECT_EQ(select_automatically(started, {}, 1), Backend::cpu);
  EXPECT_EQ(select_automatically(started, estimate_tile_cost(1, BlockCoder::classic), 16), Backend::cpu);
  EXPECT_EQ(select_automatically(started, estimate_tile_cost(2, BlockCoder::ht), 16), Backend::cpu);
  EXPECT_EQ(select_automatically(started, estimate_tile_cost(256, BlockCoder::ht), 16), Backend::cuda);
  EXPECT_EQ(select_automatically(started, estimate_tile_cost(16, BlockCoder::ht), 1), Backend::cuda);
  EXPECT_EQ(select_automatically(started, estimate_tile_cost(512, BlockCoder::classic), 16), Backend::cuda);
  // CUDA initialization takes longer than decoding 512 tiles on the CPU, but not longer than 8192.
  EXPECT_EQ(select_automatically(not_started, estimate_tile_cost(512, BlockCoder::classic), 16), Backend::cpu);
  EXPECT_EQ(select_automatically(not_started, estimate_tile_cost(8192, BlockCoder::classic), 16), Backend::cuda);
}

TEST(Routing, AccumulatedSavingsTriggerCudaInitialization) {
  const auto count_cpu_calls = [](const CostEstimate& cost, size_t threads) {
    int calls = 0;
    for (double savings_seconds = 0; calls < 10'000;
         ++calls, savings_seconds += estimate_cuda_savings_seconds(cost, threads)) {
      if (select_backend(Backend::automatic, kHost, not_started, cost, threads, savings_seconds) ==
          Selection(Backend::cuda))
        break;
    }
    return calls;
  };
  const int calls = count_cpu_calls(estimate_tile_cost(512, BlockCoder::classic), 16);
  EXPECT_TRUE(calls >= 1 && calls <= 6) << calls;
  EXPECT_EQ(count_cpu_calls(estimate_tile_cost(1, BlockCoder::classic), 1), 10'000);
  EXPECT_EQ(select_backend(Backend::automatic, kHost, not_started, estimate_tile_cost(1, BlockCoder::ht), 1, 60),
            Selection(Backend::cpu));
}

}  // namespace
}  // namespace subband
