#include "codecs/j2k/wavelet/support_region.h"

#include <algorithm>
#include <ranges>
#include <vector>

#include "codecs/j2k/wavelet/geometry.h"
#include "pixels/store.h"

namespace subband::j2k {

void compute_support_region(const DecodeWorkItem& work_item, Range Box::* axis, Range pixels,
                            std::span<Range> support) {
  const bool is_horizontal = axis == &Box::x;
  std::ranges::fill(support, Range{});
  for (const OutputJob& job : work_item.get_pixel_jobs()) {
    for (const Channel& channel : std::span(job.channels, job.channel_count)) {
      const Range samples = pixels::get_subsampled_range(intersect(job.box.*axis, pixels),
                                                         is_horizontal ? channel.subsampling_x : channel.subsampling_y,
                                                         work_item.plan->planes[channel.plane].box.*axis);
      support[work_item.get_local_index(channel.plane)] =
          get_bounding_union(support[work_item.get_local_index(channel.plane)], samples);
    }
  }
  for (const WaveletJob& job : work_item.get_wavelets() | std::views::reverse) {
    const int filter_radius = get_filter_radius(work_item.plan->planes[job.output].coefficient_type);
    for (const Orientation band : {Orientation::ll, Orientation::hl, Orientation::lh, Orientation::hh}) {
      support[work_item.get_local_index(job.bands[static_cast<int>(band)])] =
          get_subband_support(support[work_item.get_local_index(job.output)], job.bounds.*axis,
                              is_horizontal ? is_high_in_x(band) : is_high_in_y(band), filter_radius);
    }
  }
}

Box compute_pixel_bounds(const DecodeWorkItem& work_item) {
  Box bounds;
  for (const OutputJob& job : work_item.get_pixel_jobs()) bounds = get_bounding_union(bounds, job.box);
  return bounds;
}

DecodeJobs make_cropped_jobs(const DecodeWorkItem& work_item, Box pixels) {
  const size_t plane_count = work_item.get_planes().size();
  std::vector<Range> columns(plane_count);
  std::vector<Range> rows(plane_count);
  compute_support_region(work_item, &Box::x, pixels.x, columns);
  compute_support_region(work_item, &Box::y, pixels.y, rows);

  DecodeJobs plan;
  plan.palettes = work_item.plan->palettes;

  for (size_t index = 0; index < plane_count; ++index) {
    const Box box{columns[index], rows[index]};
    plan.planes.push_back({box.empty() ? Box{} : box, work_item.get_planes()[index].coefficient_type});
  }
  for (uint32_t index = work_item.tile->blocks.begin; index < work_item.tile->blocks.end; ++index) {
    BlockJob job = work_item.plan->blocks[index];
    job.plane = work_item.get_local_index(job.plane);
    const Box box{{job.x, job.x + job.width}, {job.y, job.y + job.height}};
    if (intersect(box, {columns[job.plane], rows[job.plane]}).empty()) continue;
    plan.planes[job.plane].box = get_bounding_union(plan.planes[job.plane].box, box);
    plan.blocks.push_back(job);
    plan.block_offsets.push_back(work_item.plan->block_offsets[index]);
  }
  for (WaveletJob job : work_item.get_wavelets()) {
    for (uint32_t& band : job.bands) band = work_item.get_local_index(band);
    job.output = work_item.get_local_index(job.output);
    if (!plan.planes[job.output].box.empty()) plan.wavelets.push_back(job);
  }
  for (OutputJob job : work_item.get_pixel_jobs()) {
    for (Channel& channel : std::span(job.channels, job.channel_count))
      channel.plane = work_item.get_local_index(channel.plane);
    job.box = intersect(job.box, pixels);
    if (!job.box.empty()) plan.pixel_jobs.push_back(job);
  }
  const auto get_index_range = [](const auto& jobs) { return Range{0, static_cast<uint32_t>(jobs.size())}; };
  plan.tiles.push_back({get_index_range(plan.planes), get_index_range(plan.blocks), get_index_range(plan.wavelets),
                        get_index_range(plan.pixel_jobs)});
  return plan;
}

}  // namespace subband::j2k
