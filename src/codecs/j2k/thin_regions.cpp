#include "codecs/j2k/thin_regions.h"

#include <algorithm>
#include <utility>

#include "codecs/j2k/wavelet/support_region.h"

namespace subband::j2k {

uint64_t count_excess_coefficients(const DecodeWorkItem& item) {
  const uint32_t row_count = compute_pixel_bounds(item).y.size();
  uint64_t count = 0;
  for (const Plane& plane : item.get_planes())
    count += uint64_t{plane.box.x.size()} * (std::max(plane.box.y.size(), row_count) - row_count);
  return count;
}

std::vector<DecodeWorkItem> split_thin_regions(std::vector<DecodeWorkItem> items, std::list<DecodeJobs>& cropped_jobs,
                                               uint64_t max_excess_count) {
  // Neighboring columns decode the code-blocks along their border twice.
  constexpr uint32_t kMinSplitWidth = 1024;
  constexpr uint64_t kExcessCoefficientsPerSample = 8;
  for (size_t index = 0; index < items.size();) {
    const uint64_t excess_count = count_excess_coefficients(items[index]);
    const Box bounds = compute_pixel_bounds(items[index]);
    if (excess_count <= max_excess_count || bounds.x.size() < kMinSplitWidth) {
      items[index].sample_count = std::max(items[index].sample_count, excess_count / kExcessCoefficientsPerSample);
      ++index;
      continue;
    }
    const DecodeWorkItem item = items[index];
    const auto crop = [&](Range columns) {
      const DecodeJobs& jobs = cropped_jobs.emplace_back(make_cropped_jobs(item, {columns, bounds.y}));
      return DecodeWorkItem(*item.task, jobs, jobs.tiles.front());
    };
    const uint32_t middle = bounds.x.begin + (bounds.x.size() / 2);
    items[index] = crop({bounds.x.begin, middle});
    items.push_back(crop({middle, bounds.x.end}));
    // The halves replace an item that was itself cropped.
    cropped_jobs.remove_if([&](const DecodeJobs& jobs) { return &jobs == item.plan; });
  }
  return items;
}

}  // namespace subband::j2k
