#include "codecs/j2k/writer/gdal_layout.h"

#include <algorithm>
#include <bit>

namespace subband::j2k {

bool adapt_single_tile(ReferenceGrid& grid, Coder coder) {
  const uint32_t longer_side = std::max(grid.x.image.size(), grid.y.image.size());
  if (grid.get_tile_count() != 1 || longer_side <= kGdalBlockSize) return false;
  const auto is_padded = [](const GridAxis& axis) { return axis.tile_size > axis.image.size(); };
  const int padded_axis_count = (is_padded(grid.x) ? 1 : 0) + (is_padded(grid.y) ? 1 : 0);
  const bool decodes_windows = padded_axis_count == 0 || (padded_axis_count == 2 && longer_side > 2 * kGdalBlockSize);
  if (coder == Coder::ht ? !decodes_windows : padded_axis_count != 1) return false;
  for (GridAxis* axis : {&grid.x, &grid.y}) {
    axis->tile_origin = axis->image.begin;
    axis->tile_size = axis->image.size();
  }
  if (coder != Coder::ht) return true;
  // GDAL exposes one overview for each factor of two that both tile dimensions share, so the dimension with fewer
  // factors is padded.
  constexpr uint64_t kOverviewAlignment = 64;
  GridAxis& padded = std::countr_zero(grid.x.tile_size) < std::countr_zero(grid.y.tile_size) ? grid.x : grid.y;
  padded.tile_size = static_cast<uint32_t>(
      std::min<uint64_t>(round_up(padded.tile_size + uint64_t{1}, kOverviewAlignment), UINT32_MAX));
  return true;
}

std::string_view get_single_tile_note(const ReferenceGrid& grid) {
  // GDAL rejects a block of 2 GiB or more.
  const uint32_t sample_bytes = std::bit_ceil(ceil_div<uint32_t>(grid.components.front().bits, 8));
  if (uint64_t{grid.x.tile_size} * grid.y.tile_size > INT32_MAX / sample_bytes)
    return "GDAL cannot read the copy, because it retains the source's single tile, which exceeds 2 GiB as HTJ2K";
  return "the copy retains the source's single tile: GDAL decodes all of it for any window, and other programs that "
         "request a window from OpenJPEG 2.5.3 or 2.5.4 get a constant";
}

std::string_view get_gdal_color_note(std::span<const ComponentInfo> components, ColorSpace color) {
  const auto has_subsampling = [&](size_t index, int factor) {
    return components[index].subsampling_x == factor && components[index].subsampling_y == factor;
  };
  const auto is_subsampled = [](const ComponentInfo& info) { return info.subsampling_x * info.subsampling_y != 1; };
  if (std::ranges::none_of(components, is_subsampled))
    return color == ColorSpace::ycbcr ? "GDAL returns the copy's YCbCr samples as if they were RGB" : "";
  const bool is_even_420 = color == ColorSpace::ycbcr && components.size() >= 3 && has_subsampling(0, 1) &&
                           has_subsampling(1, 2) && has_subsampling(2, 2) &&
                           (components[0].width | components[0].height) % 2 == 0;
  return is_even_420 ? ""
                     : "GDAL cannot open the copy: the only subsampling that it reads is 4:2:0 with even dimensions";
}

void patch_tile_grid(const ReferenceGrid& grid, size_t codestream_offset, ByteWriter& writer) {
  // XTsiz follows SOC, the marker, Lsiz, Rsiz and the four fields of the image area (T.800 A.5.1).
  size_t offset = codestream_offset + 24;
  for (const uint32_t field : {grid.x.tile_size, grid.y.tile_size, grid.x.tile_origin, grid.y.tile_origin}) {
    writer.patch_uint(offset, field, 4);
    offset += 4;
  }
}

}  // namespace subband::j2k
