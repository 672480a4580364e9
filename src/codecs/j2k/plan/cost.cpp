// The JPEG 2000 terms of the cost model, fitted to an H100 and its 16 host cores.
#include <algorithm>

#include "codecs/j2k/plan/block_totals.h"
#include "codecs/j2k/plan/plans.h"

namespace subband::j2k {

CostEstimate BlockTotals::make_estimate(double coefficient_time, double classic_byte_time) const {
  const auto bytes = static_cast<double>(classic_bytes);
  CostEstimate cost;
  cost.coded_bytes = ht_bytes + classic_bytes;
  cost.coefficient_count = coefficient_count;
  cost.cpu_time = (coefficient_time * static_cast<double>(coefficient_count)) + (classic_byte_time * bytes);
  // The MQ coder is serial within a code-block. The HT kernels are faster than PCIe.
  cost.kernel_time = {0.049 * bytes, 850 * static_cast<double>(max_classic_block_bytes)};
  return cost;
}

CostEstimate estimate_decode_cost(const BlockTotals& totals) {
  CostEstimate cost = totals.make_estimate(2.2, 20);
  // A vector of code-blocks takes as long as its longest one, however few lanes are filled.
  cost.cpu_latency = 400 * static_cast<double>(totals.max_classic_block_bytes);
  return cost;
}

CostEstimate estimate_decode_cost(const JobArrays& jobs) {
  BlockTotals totals;
  for (const BlockJob& job : jobs.blocks) totals.add_decoded_block(job);
  return estimate_decode_cost(totals);
}

CostEstimate estimate_encode_cost(const EncodePlan& plan) {
  BlockTotals totals;
  for (const BlockJob& job : plan.blocks) {
    const uint64_t sample_count = uint64_t{job.width} * job.height;
    // A codeword is assumed to be a third of the size of its bit-planes.
    const uint64_t byte_count = sample_count * job.bit_planes / 24;
    totals.coefficient_count += sample_count;
    if (job.coder == BlockCoder::ht) {
      totals.ht_bytes += byte_count;
    } else {
      totals.classic_bytes += byte_count;
      totals.max_classic_block_bytes = std::max(totals.max_classic_block_bytes, byte_count);
    }
  }
  CostEstimate cost = totals.make_estimate(2.0, 19);
  cost.includes_encoding = true;
  for (const InputJob& job : plan.pixel_jobs)
    cost.sample_bytes += job.box.area() * job.channel_count * ceil_div(uint32_t{job.channels[0].bits}, 8U);
  return cost;
}

}  // namespace subband::j2k
