// Helpers that the decoding, encoding and recoding planners share to append planes and jobs.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "codecs/j2k/codestream/layout.h"
#include "codecs/j2k/plan/plans.h"

namespace subband::j2k {

inline uint32_t add_plane(JobArrays& plan, Box box, CoefficientType storage) {
  plan.planes.push_back({box.empty() ? Box{} : box, storage});
  return static_cast<uint32_t>(plan.planes.size() - 1);
}

// Returns a job with the fields that all code-blocks of the subband share.
inline BlockJob make_block_template(const Resolution& resolution, uint32_t band, uint32_t plane, int bit_planes) {
  BlockJob job{};
  job.plane = plane;
  job.bit_planes = static_cast<uint8_t>(bit_planes);
  job.style = resolution.block_style & ~(kHtBlocks | kMixedBlocks);
  job.orientation = resolution.get_orientation(band);
  return job;
}

inline void set_block_box(BlockJob& job, Box box) {
  job.x = box.x.begin;
  job.y = box.y.begin;
  job.width = static_cast<uint16_t>(box.x.size());
  job.height = static_cast<uint16_t>(box.y.size());
}

inline BlockJob& add_block(JobArrays& plan, const BlockJob& band_template, Box box) {
  BlockJob& job = plan.blocks.emplace_back(band_template);
  set_block_box(job, box);
  return job;
}

// Adds jobs without coding passes that zero the coefficients in `box`, each up to the maximum code-block size.
inline void add_zero_blocks(DecodeJobs& plan, const BlockJob& band_template, Box box) {
  if (box.empty()) return;
  // Each job has the maximum nominal size of 4096 samples: 64x64, or wider if `box` has few rows.
  const uint32_t height = std::bit_ceil(std::clamp(box.y.size(), 4U, 64U));
  const uint32_t width = 4096 / height;
  for (uint32_t y = box.y.begin; y != box.y.end;) {
    const Range rows{y, y + std::min(height, box.y.end - y)};
    for (uint32_t x = box.x.begin; x != box.x.end;) {
      const Range columns{x, x + std::min(width, box.x.end - x)};
      add_block(plan, band_template, {columns, rows});
      plan.block_offsets.push_back(0);
      x = columns.end;
    }
    y = rows.end;
  }
}

// Merges the last job, which has no coding passes, into its left neighbor if that has none either and the result fits
// the maximum code-block size.
inline bool try_merge_zero_blocks(std::vector<BlockJob>& jobs) {
  BlockJob& left = jobs[jobs.size() - 2];
  const uint32_t width = left.width + jobs.back().width;
  if (left.pass_count != 0 || std::bit_ceil(width) * std::bit_ceil(std::max<uint32_t>(left.height, 4)) > 4096)
    return false;
  left.width = static_cast<uint16_t>(width);
  jobs.pop_back();
  return true;
}

// Groups the planes and jobs added since the previous call into one independently executable tile plan.
template <class AnyPlan>
void finish_tile_plan(AnyPlan& plan) {
  const TilePlan last = plan.tiles.empty() ? TilePlan{} : plan.tiles.back();
  const auto get_range_after = [](Range previous, size_t size) {
    return Range{previous.end, static_cast<uint32_t>(size)};
  };
  plan.tiles.push_back(
      {get_range_after(last.planes, plan.planes.size()), get_range_after(last.blocks, plan.blocks.size()),
       get_range_after(last.wavelets, plan.wavelets.size()), get_range_after(last.pixel_jobs, plan.pixel_jobs.size())});
}

}  // namespace subband::j2k
