// The JPEG XR terms of the cost model, fitted to an H100 and its 16 host cores.
#include <algorithm>

#include "codecs/jxr/plan.h"

namespace subband::jxr {

CostEstimate estimate_cost(const DecodeJob& job) {
  CostEstimate cost;
  cost.coefficient_count = job.count_samples() / (job.coding.is_lowpass_only() ? 16 : 1);
  MovableEntropyCost& entropy = cost.movable_entropy;
  entropy.cpu_reconstruction_time = 0.82 * static_cast<double>(cost.coefficient_count);
  entropy.coefficient_upload_time = 0.37 * static_cast<double>(cost.coefficient_count);
  for (const Tile& tile : job.tiles) {
    // A tile is decoded from its top to the last row that the request needs.
    const Range rows = tile.macroblocks.y;
    const double fraction = static_cast<double>(std::min(rows.end, job.y.macroblocks.end) - rows.begin) / rows.size();
    const double sample_count = fraction * static_cast<double>(job.count_samples_in(tile.macroblocks)) /
                                (job.coding.planes[0].band_count > kHighpass ? 1 : 4);
    double byte_count = 0;
    for (const Packet& packet : tile.packets) byte_count += fraction * static_cast<double>(packet.length);
    const double host_time = (3.6 * sample_count) + (9.6 * byte_count);
    const double device_time = (80 * sample_count) + (125 * byte_count);
    entropy.on_host += {host_time, host_time};
    entropy.on_device += {device_time, device_time};
  }
  return cost;
}

}  // namespace subband::jxr
