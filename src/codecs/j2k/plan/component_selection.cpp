#include "codecs/j2k/plan/component_selection.h"

#include <ranges>
#include <utility>
#include <vector>

#include "codecs/j2k/plan/work_item.h"
#include "codecs/j2k/planner/jobs.h"

namespace subband::j2k {

void select_components(J2kDecodePlan& plan, std::span<const uint32_t> components) {
  std::vector<bool> is_selected(plan.outputs.size());
  for (const uint32_t component : components) is_selected.at(component) = true;
  const DecodeJobs source = std::exchange(static_cast<DecodeJobs&>(plan), {});
  // The index in `plan` of each plane of `source` that is kept.
  std::vector<uint32_t> plane_indices(source.planes.size(), kNone);
  const auto keep_plane = [&](uint32_t& plane) {
    if (plane_indices[plane] == kNone)
      plane_indices[plane] = add_plane(plan, source.planes[plane].box, source.planes[plane].coefficient_type);
    plane = plane_indices[plane];
  };
  for (const TilePlan& tile : source.tiles) {
    const size_t plane_count = plan.planes.size();
    for (const OutputJob& job : TileView::slice(source.pixel_jobs, tile.pixel_jobs)) {
      for (Channel channel : std::span(job.channels, job.channel_count)) {
        if (channel.output == kNone || !is_selected[channel.output]) continue;
        keep_plane(channel.plane);
        OutputJob& selected_job = plan.pixel_jobs.emplace_back();
        selected_job.box = job.box;
        selected_job.channels[selected_job.channel_count++] = channel;
      }
    }
    if (plan.planes.size() == plane_count) continue;
    // A level is needed if the next higher one is, so the levels are visited from the highest down.
    std::vector<WaveletJob> wavelets;
    for (WaveletJob job : TileView::slice(source.wavelets, tile.wavelets) | std::views::reverse) {
      if (plane_indices[job.output] == kNone) continue;
      keep_plane(job.output);
      for (uint32_t& band : job.bands) keep_plane(band);
      wavelets.push_back(job);
    }
    plan.wavelets.insert(plan.wavelets.end(), wavelets.rbegin(), wavelets.rend());
    for (uint32_t index = tile.blocks.begin; index < tile.blocks.end; ++index) {
      if (plane_indices[source.blocks[index].plane] == kNone) continue;
      keep_plane(plan.blocks.emplace_back(source.blocks[index]).plane);
      plan.block_offsets.push_back(source.block_offsets[index]);
    }
    finish_tile_plan(plan);
  }
}

}  // namespace subband::j2k
