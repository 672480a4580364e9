// The sums over code-blocks from which the cost model computes an estimate.
#pragma once

#include <algorithm>
#include <cstdint>

#include "codecs/j2k/plan/jobs.h"
#include "core/cost_estimate.h"

namespace subband::j2k {

struct BlockTotals {
  uint64_t coefficient_count = 0;
  uint64_t ht_bytes = 0;
  uint64_t classic_bytes = 0;
  uint64_t max_classic_block_bytes = 0;

  void add_decoded_block(const BlockJob& job) {
    const uint32_t sample_count = uint32_t{job.width} * job.height;
    coefficient_count += sample_count;
    if (job.coder == BlockCoder::ht) {
      ht_bytes += job.length;
    } else {
      // Scanning eight samples costs as much as decoding one byte.
      classic_bytes += job.length + (sample_count / 8);
      max_classic_block_bytes = std::max<uint64_t>(max_classic_block_bytes, job.length);
    }
  }

  // The arguments are the CPU's nanoseconds for each coefficient, and for each byte of a classic codeword.
  [[nodiscard]] CostEstimate make_estimate(double coefficient_time, double classic_byte_time) const;
};

CostEstimate estimate_decode_cost(const BlockTotals& totals);

}  // namespace subband::j2k
