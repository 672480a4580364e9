#include "core/strips.h"

#include <algorithm>

#include "base/geometry.h"

namespace subband {

std::vector<Request> split_into_strips(const ImageReader& reader, const Request& request, size_t strip_bytes) {
  const std::shared_ptr<const Info> info = reader.get_info();
  const Info& image = *info;
  const Rect region = request.region.value_or(Rect{0, 0, image.width, image.height});
  const bool is_valid = request.reduce >= 0 && request.reduce <= image.levels && region.y >= 0 && region.height > 0 &&
                        region.height <= image.height - region.y && region.width > 0 && region.width <= image.width;
  // The request is returned unchanged, so that reading it reports the error.
  if (!is_valid) return {request};
  // A resized image is one strip, because the filter reads across the boundaries of strips.
  if (request.processing.size) return {request};

  // Code-blocks and tiles that cross a strip boundary are decoded twice, so align the boundaries to them where
  // possible.
  const int64_t scale = int64_t{1} << request.reduce;
  const int64_t row_bytes = ceil_div(region.width, scale) * image.channels * static_cast<int64_t>(size_of(image.type));
  int64_t strip_height =
      std::clamp<int64_t>(static_cast<int64_t>(strip_bytes / row_bytes), 1, ceil_div(image.height, scale)) * scale;
  if (reader.decodes_tiles_from_top()) strip_height = std::max(strip_height, round_up(image.tile_height, scale));
  if (strip_height >= region.height) return {request};
  if (const int64_t alignment = strip_height >= image.tile_height ? image.tile_height : 128 * scale;
      strip_height >= alignment) {
    strip_height = round_up(strip_height / alignment * alignment, scale);
  }

  std::vector<Request> strips;
  const int64_t end = image.origin_y + region.y + region.height;
  for (int64_t y = image.origin_y + region.y; y < end;) {
    const int64_t next = std::min(end, round_up(round_up(y, scale) + 1, strip_height));
    strips.push_back(request);
    strips.back().region = Rect{region.x, y - image.origin_y, region.width, next - y};
    y = next;
  }
  return strips;
}

}  // namespace subband
