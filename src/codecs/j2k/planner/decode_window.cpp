#include "codecs/j2k/planner/decode_window.h"

#include <algorithm>

#include "codecs/j2k/codestream/layout.h"
#include "codecs/j2k/codestream/work_budget.h"
#include "core/request.h"

namespace subband::j2k {
namespace {

// A single tile of up to this many pixels reaches its limits quickly, so it needs no `check_work_budget`.
constexpr uint64_t kSmallImagePixels = uint64_t{1} << 20;

// Returns the samples that replication maps to `pixels`, clamped to `component_samples`.
Range get_source_samples(Range pixels, uint32_t subsampling, Range component_samples) {
  if (pixels.empty() || component_samples.empty()) return {};
  return {std::clamp(pixels.begin / subsampling, component_samples.begin, component_samples.end - 1),
          std::clamp((pixels.end - 1) / subsampling, component_samples.begin, component_samples.end - 1) + 1};
}

}  // namespace

DecodeWindow::DecodeWindow(const FileHeaders& headers, const Request& request, OutputKind kind, const Limits& limits)
    : headers(headers),
      kind(kind),
      reduce(request.reduce),
      layer_count(static_cast<uint32_t>(request.layers.value_or(INT32_MAX))) {
  select_region(compute_requested_box(*headers.info, request));
  if (kind == OutputKind::image) resolve_color(request.color);
  check_output_size(limits);
  if (tiles.area() > 1 || pixels.area() > kSmallImagePixels) check_work_budget(limits);
}

void DecodeWindow::select_region(Box region) {
  const ReferenceGrid& grid = headers.main_header.grid;
  pixels = region;
  tiles = {};
  for (const Component& component : grid.components)
    tiles = get_bounding_union(tiles, {get_tile_range(grid.x, pixels.x, component.subsampling_x),
                                       get_tile_range(grid.y, pixels.y, component.subsampling_y)});
}

void DecodeWindow::resolve_color(Color requested_color) {
  const Info& info = *headers.info;
  is_color_ambiguous_ = requested_color == Color::automatic && info.color == ColorSpace::rgb &&
                        has_subsampled_chroma(headers.main_header.grid);
  const OutputColor resolved = subband::resolve_output_color(info, requested_color);
  color = resolved.space;
  ycbcr_bits = resolved.ycbcr_bits;
}

Output DecodeWindow::make_component_output(const Component& component) const {
  const ChannelInfo channel{component.bits, component.is_signed};
  return {subsample(pixels, component), 1, get_smallest_sample_type({&channel, 1})};
}

void DecodeWindow::check_output_size(const Limits& limits) const {
  double bytes = 0;
  if (kind == OutputKind::image) {
    bytes = compute_output_bytes({pixels, static_cast<uint32_t>(headers.info->channels), headers.info->type});
  } else {
    for (const Component& component : headers.main_header.grid.components)
      bytes += compute_output_bytes(make_component_output(component));
  }
  check_output_bytes(bytes, limits);
}

// Rejects an oversized request before any tile is planned, with an estimate from the main header. Each tile is also
// charged exactly when it is planned.
void DecodeWindow::check_work_budget(const Limits& limits) const {
  const MainHeader& main_header = headers.main_header;
  WorkBudget budget(limits, headers.container.codestream.size());
  // Each mapped channel costs as much per tile as a resolution does, and a palette can add many.
  budget.charge_resolutions(tiles.area() * headers.container.mapping.size());
  for (uint32_t component = 0; component < main_header.grid.components.size(); ++component) {
    const CodingStyle& style = *resolve_coding(main_header, main_header, component).style;
    budget.charge_resolutions(tiles.area() * (style.level_count + 1U) *
                              std::max<size_t>(main_header.progression_volumes.size(), 1));
    const Log2Size block_size = Resolution({}, component, style, style.level_count - reduce).block_size;
    budget.charge_blocks(subsample(pixels, main_header.grid.components[component]).area() >>
                         (block_size.x + block_size.y));
  }
}

void DecodeWindow::fill_plan_metadata(J2kDecodePlan& plan) const {
  const ReferenceGrid& grid = headers.main_header.grid;
  const Box image = apply_reduction(Box{grid.x.image, grid.y.image}, reduce);
  plan.info = headers.info;
  plan.rect = {pixels.x.begin - image.x.begin, pixels.y.begin - image.y.begin, pixels.x.size(), pixels.y.size()};
  plan.color = color;
  plan.warnings = headers.container.warnings;
  if (is_color_ambiguous_) {
    plan.warnings.emplace_back(
        "the file declares RGB, but components 1 and 2 are subsampled like YCbCr; if the colors are wrong, set color "
        "to ycbcr");
  }
  if (kind == OutputKind::image) {
    plan.outputs = {{pixels, static_cast<uint32_t>(headers.info->channels), headers.info->type}};
    plan.palettes = headers.container.palette.values;
  } else {
    for (const Component& component : grid.components) plan.outputs.push_back(make_component_output(component));
  }
}

Range DecodeWindow::get_tile_range(const GridAxis& axis, Range requested, uint32_t subsampling) const {
  if (axis.tile_count == 1) return {0, 1};
  Range samples = subsample(requested, subsampling);
  if (kind == OutputKind::image) {
    samples = get_source_samples(requested, subsampling, subsample(apply_reduction(axis.image, reduce), subsampling));
    if (samples.empty()) return get_tile_range(axis, requested, 1);
  }
  if (samples.empty()) return {};
  const auto get_sample_tile = [&](uint64_t sample) {
    return axis.get_tile_index(static_cast<uint32_t>(sample * subsampling << reduce));
  };
  return {get_sample_tile(samples.begin), get_sample_tile(samples.end - 1) + 1};
}

TileSpan DecodeWindow::get_tile_span(const GridAxis& axis, Range requested, uint32_t subsampling,
                                     uint32_t tile_index) const {
  const Range tile_pixels = apply_reduction(axis.get_tile_range(tile_index), reduce);
  const Range tile_samples = subsample(tile_pixels, subsampling);
  if (subsampling == 1 || kind == OutputKind::components) {
    const Range overlap = intersect(tile_samples, subsample(requested, subsampling));
    return {overlap, overlap};
  }
  const Range component_samples = subsample(apply_reduction(axis.image, reduce), subsampling);
  if (component_samples.empty()) return {intersect(tile_pixels, requested), {}};
  if (tile_samples.empty()) return {};
  const Range covered{tile_samples.begin == component_samples.begin ? 0 : tile_samples.begin * subsampling,
                      tile_samples.end == component_samples.end ? UINT32_MAX : tile_samples.end * subsampling};
  const Range output_pixels = intersect(covered, requested);
  return {output_pixels, get_source_samples(output_pixels, subsampling, component_samples)};
}

bool DecodeWindow::needs_all_packets(Box tile) const {
  return reduce == 0 && layer_count >= headers.main_header.tile_style->layer_count && intersect(tile, pixels) == tile;
}

}  // namespace subband::j2k
