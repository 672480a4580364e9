// Code-blocks whose codeword is scattered over several packets, as with several quality layers. Joining all codewords
// of a large image during planning would take as much memory as the file, so the drivers join them on demand.
#pragma once

#include <cstdint>
#include <span>

#include "codecs/j2k/plan/jobs.h"

namespace subband {

using Fragment = std::span<const uint8_t>;

// A bit of `BlockJob::style` that no kernel sees: `data` points to an array of Fragment whose sizes sum to `length`.
inline constexpr uint8_t kFragmented = 0x80;

inline bool is_fragmented(const BlockJob& job) { return (job.style & kFragmented) != 0; }

// Calls `visit` with each contiguous part of the job's codeword, in order.
template <class Visit>
void for_each_fragment(const BlockJob& job, const Visit& visit) {
  if (!is_fragmented(job)) return visit(Fragment(job.data, job.length));
  const auto* fragment = reinterpret_cast<const Fragment*>(job.data);
  for (size_t remaining_bytes = job.length; remaining_bytes != 0; remaining_bytes -= (fragment++)->size())
    visit(*fragment);
}

// Returns the job for a kernel, given a contiguous copy of the codeword at `data`.
inline BlockJob make_contiguous_job(BlockJob job, const uint8_t* data) {
  job.data = data;
  job.style &= ~kFragmented;
  return job;
}

}  // namespace subband
