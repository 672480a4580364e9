// The mapping from a source code-block to the job that encodes it with the other block coder (T.814 8.8).
#pragma once

#include <algorithm>

#include "codecs/j2k/plan/coded_block.h"

namespace subband {

// The source's last cleanup pass becomes the HT cleanup pass, and the passes after it become SigProp and MagRef.
inline BlockJob make_ht_job(BlockJob job) {
  job.bit_planes = std::max<uint8_t>(job.bit_planes, 1);
  if (job.pass_count == 0) job.zero_bit_planes = job.bit_planes - 1;
  const int later_pass_count = std::max(job.pass_count - 1, 0);
  job.zero_bit_planes += later_pass_count / 3;
  job.pass_count = 1 + (later_pass_count % 3);
  job.coder = BlockCoder::ht;
  job.style &= block_style::kVerticallyCausal;
  return job;
}

// Returns the job that encodes the quantization indices that decoding `source` produces. An HT target has exactly the
// source's passes. A classic target has whole bit-planes, and needs truncation points to drop the additional passes.
inline BlockJob make_target_job(const BlockJob& source, BlockCoder coder) {
  BlockJob job = make_ht_job(source);
  if (coder == BlockCoder::ht) return job;
  // The bit-planes below the source's last pass hold only the decoder's midpoint, so they become fraction bits.
  const int coded_planes = std::min<int>(job.zero_bit_planes + (job.pass_count > 1 ? 2 : 1), job.bit_planes);
  job.fraction_bits = static_cast<uint8_t>(job.bit_planes - coded_planes);
  job.bit_planes = static_cast<uint8_t>(coded_planes);
  job.zero_bit_planes = 0;
  job.coder = BlockCoder::classic;
  job.pass_count = static_cast<uint8_t>(get_max_pass_count(job));
  // Without vertical causality SigProp visits a superset of the samples, and the additional ones decode to zero.
  job.style = 0;
  return job;
}

}  // namespace subband
