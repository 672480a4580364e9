#include "codecs/jpeg/decode_job.h"

#include <algorithm>

#include "core/request.h"

namespace subband::jpeg {

Box DecodeJob::get_component_region(uint32_t component) const {
  return subsample_box(region, components[component].subsampling_x, components[component].subsampling_y);
}

Sampling DecodeJob::compute_sampling(uint32_t component) const {
  uint32_t subsampling_x = components[component].subsampling_x;
  uint32_t subsampling_y = components[component].subsampling_y;
  Sampling sampling{};
  sampling.scale = static_cast<Scale>(reduce);
  sampling.subsampling_x = sampling.subsampling_y = 1;
  Box support_region = get_component_region(component);
  if (has_pixel_output()) {
    // Like libjpeg-turbo, this prefers a larger IDCT to upsampling, and does not interpolate at reduce=3.
    uint32_t reduction_levels = reduce;
    for (; reduction_levels > 0 && subsampling_x % 2 == 0 && subsampling_y % 2 == 0;
         --reduction_levels, subsampling_x /= 2)
      subsampling_y /= 2;
    sampling.width = ceil_div(width, subsampling_x << reduce);
    sampling.height = ceil_div(height, subsampling_y << reduce);
    sampling.scale = static_cast<Scale>(reduction_levels);
    sampling.subsampling_x = static_cast<uint8_t>(subsampling_x);
    sampling.subsampling_y = static_cast<uint8_t>(subsampling_y);
    sampling.is_interpolated =
        reduce < 3 && std::max(subsampling_x, subsampling_y) == 2 && (subsampling_x == 1 || sampling.width > 2);
    const auto compute_support_range = [](Range range, uint32_t subsampling, uint32_t size) {
      return Range{std::max(range.begin / subsampling, 1U) - 1, std::min(ceil_div(range.end, subsampling) + 1, size)};
    };
    support_region = {compute_support_range(region.x, subsampling_x, sampling.width),
                      compute_support_range(region.y, subsampling_y, sampling.height)};
  }
  if (is_lossless()) {
    sampling.scale = Scale::eighth;
    sampling.is_interpolated = false;
  }
  const uint32_t block_size = get_block_size(sampling.scale);
  if (!support_region.empty()) {
    sampling.blocks = {{support_region.x.begin / block_size, ceil_div(support_region.x.end, block_size)},
                       {support_region.y.begin / block_size, ceil_div(support_region.y.end, block_size)}};
  }
  return sampling;
}

}  // namespace subband::jpeg
