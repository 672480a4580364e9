#include "codecs/j2k/planner/tile_planner.h"

#include <algorithm>

#include "base/fail.h"
#include "codecs/j2k/planner/jobs.h"
#include "codecs/j2k/wavelet/geometry.h"

namespace subband::j2k {
namespace {

Box get_containing_precincts(Box blocks, const Resolution& resolution) {
  return get_partition_indices(blocks, resolution.log2_blocks_per_precinct);
}

}  // namespace

TilePlanner::TilePlanner(const DecodeWindow& decode_window, const Tile& tile, ObjectPool& scratch, WorkBudget& budget)
    : decode_window_(decode_window),
      tile_(tile),
      scratch_(scratch),
      requests_(scratch.create_array<ResolutionRequest>(tile.get_resolutions().size())),
      bands_(scratch.create_array<Bands>(tile.get_resolutions().size())),
      reconstructed_(scratch.create_array<ReconstructedComponent>(tile.get_components().size())) {
  select_mct();
  const uint32_t tile_columns = decode_window.headers.main_header.grid.x.tile_count;
  for (const auto& [coding, first_resolution] : tile.get_components()) {
    if (coding.style->level_count < decode_window.reduce) {
      fail(ErrorCode::invalid_argument, "reduce is {}, but tile {} allows 0 to {}", decode_window.reduce,
           tile.get_index(), coding.style->level_count);
    }
  }
  for (uint32_t component = 0; component < reconstructed_.size(); ++component) {
    const TileComponentCoding& coding = tile.get_components()[component].coding;
    const TileSpan x = decode_window.get_tile_span_x(component, tile.get_index() % tile_columns);
    const TileSpan y = decode_window.get_tile_span_y(component, tile.get_index() / tile_columns);
    if (x.pixels.empty() || y.pixels.empty()) continue;
    reconstructed_[component] = {.pixels = {x.pixels, y.pixels}, .sign_magnitude = coding.sign_magnitude};
    if (x.samples.empty() || y.samples.empty()) continue;
    Box window{x.samples, y.samples};
    if (transform_ != ComponentTransform::none && component < 3) window = align_mct_window(window);
    if (!try_copy_previous_component(component, window)) compute_support_regions(component, window);
    compute_step_sizes(component);
  }
  budget.charge_blocks(block_count_);
}

// Returns the index of the component's highest decoded resolution, which `reduce` selects.
inline uint32_t TilePlanner::get_top_resolution(uint32_t component) const {
  const auto& [coding, first_resolution] = tile_.get_components()[component];
  return first_resolution + coding.style->level_count - static_cast<uint32_t>(decode_window_.reduce);
}

// Selects RCT or ICT (T.800 G.2 and G.3). Some encoders set the MCT flag on gray images, where it is ignored.
void TilePlanner::select_mct() {
  if (!tile_.get_style().uses_mct || reconstructed_.size() < 3) return;
  const auto& components = decode_window_.headers.main_header.grid.components;
  const auto is_reversible = [&](uint32_t component) {
    return tile_.get_components()[component].coding.style->is_reversible;
  };
  for (const uint32_t other : {1U, 2U}) {
    if (components[other].subsampling_x != components[0].subsampling_x ||
        components[other].subsampling_y != components[0].subsampling_y || is_reversible(other) != is_reversible(0)) {
      fail(ErrorCode::invalid_data,
           "tile {} at byte {} enables the MCT, but component {} has subsampling {}x{} and the {} DWT; expected {}x{} "
           "and {}, as in component 0",
           tile_.get_index(), tile_.get_offset(), other, components[other].subsampling_x,
           components[other].subsampling_y, is_reversible(other) ? "5/3" : "9/7", components[0].subsampling_x,
           components[0].subsampling_y, is_reversible(0) ? "5/3" : "9/7");
    }
  }
  transform_ = is_reversible(0) ? ComponentTransform::reversible : ComponentTransform::irreversible;
}

// The three input planes of the MCT must have equal bounds. Without a DWT level, Tier-1 writes such a plane directly in
// complete code-blocks, so `window` is aligned to the largest of those.
Box TilePlanner::align_mct_window(Box window) const {
  Log2Size alignment;
  for (uint32_t component = 0; component < 3; ++component) {
    const Resolution& top = tile_.get_resolutions()[get_top_resolution(component)];
    if (top.level == 0) alignment = {std::max(alignment.x, top.block_size.x), std::max(alignment.y, top.block_size.y)};
  }
  return get_partition_bounds(get_partition_indices(window, alignment), alignment,
                              tile_.get_resolutions()[get_top_resolution(0)].bounds);
}

// Copies the support regions of the previous component if it has the same layout and `window`.
bool TilePlanner::try_copy_previous_component(uint32_t component, Box window) {
  if (component == 0) return false;
  const auto& [coding, first_resolution] = tile_.get_components()[component];
  const auto& [previous_coding, previous_first_resolution] = tile_.get_components()[component - 1];
  const uint32_t previous_top = get_top_resolution(component - 1);
  if (coding.style != previous_coding.style || requests_[previous_top].window != window ||
      tile_.get_resolutions()[previous_top].bounds != tile_.get_resolutions()[get_top_resolution(component)].bounds) {
    return false;
  }
  for (uint32_t source = previous_first_resolution, index = first_resolution; source <= previous_top;
       ++source, ++index) {
    requests_[index] = requests_[source];
    bands_[index] = bands_[source];
    for (const Band& band : bands_[index]) block_count_ += std::min<uint64_t>(band.blocks.area(), UINT32_MAX);
  }
  return true;
}

// Propagates `window` from the top resolution down: at each level, the synthesis filters' support determines the
// required samples of LL, HL, LH and HH.
void TilePlanner::compute_support_regions(uint32_t component, Box window) {
  const int filter_radius =
      get_filter_radius(tile_.get_components()[component].coding.style->is_reversible ? CoefficientType::int32
                                                                                      : CoefficientType::float32);
  for (uint32_t index = get_top_resolution(component);; --index) {
    const Resolution& resolution = tile_.get_resolutions()[index];
    const bool is_full_resolution = window == resolution.bounds;
    Box block_bounds = is_full_resolution ? Box{{0, UINT32_MAX}, {0, UINT32_MAX}} : Box{};
    for (uint32_t band_index = 0; band_index < resolution.get_band_count(); ++band_index) {
      Band& band = bands_[index][band_index];
      band.bounds = resolution.get_band_bounds(band_index);
      if (is_full_resolution) {
        band.blocks = resolution.blocks[band_index];
      } else {
        const Box samples =
            get_subband_support(window, resolution.bounds, resolution.get_orientation(band_index), filter_radius);
        band.blocks = get_partition_indices(resolution.level == 0 ? window : samples, resolution.block_size);
        block_bounds = {get_bounding_union(block_bounds.x, band.blocks.x),
                        get_bounding_union(block_bounds.y, band.blocks.y)};
      }
      block_count_ += std::min<uint64_t>(band.blocks.area(), UINT32_MAX);
    }
    requests_[index] = {window,
                        is_full_resolution ? resolution.precincts : get_containing_precincts(block_bounds, resolution),
                        block_bounds};
    if (resolution.level == 0) return;
    window = is_full_resolution ? tile_.get_resolutions()[index - 1].bounds
                                : get_subband_support(window, resolution.bounds, Orientation::ll, filter_radius);
    if (window.empty()) return;
  }
}

void TilePlanner::compute_step_sizes(uint32_t component) {
  const auto& [coding, first_resolution] = tile_.get_components()[component];
  const Quantization& quantization = *coding.quantization;
  if (!quantization.is_derived && quantization.step_count < 3 * coding.style->level_count + 1) {
    fail(
        ErrorCode::invalid_data,
        "tile {} at byte {} has {} quantization steps (QCD or QCC) for component {}; expected {}, one for each subband",
        tile_.get_index(), tile_.get_offset(), quantization.step_count, component, 3 * coding.style->level_count + 1);
  }
  for (uint32_t index = first_resolution; index <= get_top_resolution(component); ++index) {
    const Resolution& resolution = tile_.get_resolutions()[index];
    for (uint32_t band_index = 0; band_index < resolution.get_band_count(); ++band_index) {
      const BandQuantizer quantizer(coding, decode_window_.headers.main_header.grid.components[component], resolution,
                                    band_index);
      const int bit_planes = quantizer.bit_planes + coding.roi_shift;
      if (bit_planes > kMaxBitPlanes) {
        fail(ErrorCode::unsupported,
             "tile {} at byte {} has {} bit-planes, including a region of interest shift (RGN) of {}; at most {} are "
             "supported",
             tile_.get_index(), tile_.get_offset(), bit_planes, coding.roi_shift, kMaxBitPlanes);
      }
      Band& band = bands_[index][band_index];
      band.bit_planes = static_cast<uint8_t>(bit_planes);
      // The plane has one fraction bit, for midpoint reconstruction.
      band.step_size = static_cast<float>(quantizer.step_size / 2);
    }
  }
}

// Selects int32 only if it cannot overflow. Along one axis, the 5/3 synthesis output is at most L + 1.5 H + 1, so one
// level yields at most LL + 1.5 (HL + LH) + 2.25 HH + 4. The lifting sums reach 2 times that bound and the RCT 2.5
// times, so a bound below 2^29 keeps all values below 2^31, including the DC level shift.
CoefficientType TilePlanner::get_working_type(uint32_t component) const {
  const auto& [coding, first_resolution] = tile_.get_components()[component];
  if (!coding.style->is_reversible) return CoefficientType::float32;
  if (decode_window_.headers.main_header.grid.components[component].bits > 30) return CoefficientType::int64;
  if (requests_[get_top_resolution(component)].window.empty()) return CoefficientType::int32;
  const auto get_max_magnitude = [&](uint32_t index, int band) {
    return compute_power_of_two(bands_[index][band].bit_planes - coding.roi_shift);
  };
  double bound = get_max_magnitude(first_resolution, 0);
  for (uint32_t index = first_resolution + 1; index <= get_top_resolution(component); ++index) {
    bound += 1.5 * (get_max_magnitude(index, 0) + get_max_magnitude(index, 1)) + 2.25 * get_max_magnitude(index, 2) + 4;
  }
  return bound < compute_power_of_two(29) ? CoefficientType::int32 : CoefficientType::int64;
}

void TilePlanner::add_dwt_jobs(uint32_t component, CoefficientType working_type, J2kDecodePlan& plan) {
  const auto& [coding, first_resolution] = tile_.get_components()[component];
  const uint32_t top = get_top_resolution(component);
  const auto add_band = [&](uint32_t index, Band& band, CoefficientType storage) {
    const Box box = band.blocks.empty()
                        ? Box{}
                        : get_partition_bounds(band.blocks, tile_.get_resolutions()[index].block_size, band.bounds);
    return band.plane = add_plane(plan, box, storage);
  };
  uint32_t low = add_band(first_resolution, bands_[first_resolution][0], working_type);
  float low_step_size = bands_[first_resolution][0].step_size;
  for (uint32_t index = first_resolution + 1; index <= top; ++index) {
    if (requests_[index].window.empty()) continue;
    Bands& bands = bands_[index];
    const int bit_planes = std::max({bands[0].bit_planes, bands[1].bit_planes, bands[2].bit_planes});
    const bool is_narrow = bit_planes - coding.roi_shift + (coding.style->is_reversible ? 0 : 1) <= 15;
    WaveletJob& job = plan.wavelets.emplace_back();
    job.bounds = tile_.get_resolutions()[index].bounds;
    job.depth = top - index;
    job.bands[0] = low;
    for (int band_index = 0; band_index < 3; ++band_index)
      job.bands[band_index + 1] = add_band(index, bands[band_index], is_narrow ? CoefficientType::int16 : working_type);
    job.output = low = add_plane(plan, requests_[index].window, working_type);
    if (working_type != CoefficientType::float32) continue;
    for (int band_index = 0; band_index < 4; ++band_index) {
      const double step_size = band_index == 0 ? low_step_size : bands[band_index - 1].step_size;
      job.scales[band_index] =
          static_cast<float>(get_synthesis_scale(static_cast<Orientation>(band_index)) * step_size);
    }
    low_step_size = 1;
  }
  reconstructed_[component].plane = low;
  if (working_type == CoefficientType::float32) reconstructed_[component].scale = low_step_size;
}

inline BlockJob TilePlanner::get_block_template(uint32_t resolution, uint32_t band) const {
  const Resolution& layout = tile_.get_resolutions()[resolution];
  const TileComponentCoding& coding = tile_.get_components()[layout.component].coding;
  BlockJob job = make_block_template(layout, band, bands_[resolution][band].plane, bands_[resolution][band].bit_planes);
  job.roi_shift = coding.roi_shift;
  job.fraction_bits = coding.style->is_reversible ? 0 : 1;
  return job;
}

// Zeroes the precincts that received no packet. Precincts are located in raster order, so the missing ones are the
// remainder of one row and all rows below it.
void TilePlanner::add_missing_precincts(uint32_t index, J2kDecodePlan& plan) const {
  const Resolution& resolution = tile_.get_resolutions()[index];
  const uint64_t located_count = tile_.get_precincts(index).size();
  const Box all_precincts = resolution.precincts;
  const auto x = static_cast<uint32_t>(all_precincts.x.begin + located_count % all_precincts.x.size());
  const auto y = static_cast<uint32_t>(all_precincts.y.begin + located_count / all_precincts.x.size());
  for (const Box missing_precincts :
       {Box{{x, all_precincts.x.end}, {y, y + 1}}, Box{all_precincts.x, {y + 1, all_precincts.y.end}}}) {
    for (uint32_t band_index = 0; band_index < resolution.get_band_count(); ++band_index) {
      const Band& band = bands_[index][band_index];
      const Box precinct_indices = intersect(missing_precincts, get_containing_precincts(band.blocks, resolution));
      if (precinct_indices.empty()) continue;
      const Box missing_blocks =
          get_partition_bounds(precinct_indices, resolution.log2_blocks_per_precinct, band.blocks);
      add_zero_blocks(plan, get_block_template(index, band_index),
                      get_partition_bounds(missing_blocks, resolution.block_size, band.bounds));
    }
  }
}

// Adds the precincts in codestream order, so that consecutive jobs have consecutive data.
void TilePlanner::add_blocks(J2kDecodePlan& plan, BlockJobBuilder& block_builder) {
  struct PrecinctRef {
    uint64_t offset;
    const Precinct* precinct;
    uint32_t resolution;
    uint32_t x;
    uint32_t y;
  };
  size_t count = 0;
  for (uint32_t index = 0; index < requests_.size(); ++index) {
    count += std::min<uint64_t>(requests_[index].precincts.area(), tile_.get_precincts(index).size());
  }
  const auto precinct_refs = scratch_.create_array<PrecinctRef>(count);
  count = 0;
  for (uint32_t index = 0; index < requests_.size(); ++index) {
    tile_.for_each_located_precinct(index, requests_[index].precincts,
                                    [&](uint32_t x, uint32_t y, uint64_t precinct_index) {
                                      const Precinct& precinct = tile_.get_precincts(index)[precinct_index];
                                      precinct_refs[count++] = {precinct.offset, &precinct, index, x, y};
                                    });
  }
  std::ranges::sort(precinct_refs.first(count), {}, &PrecinctRef::offset);
  for (const auto& [offset, precinct, index, x, y] : precinct_refs.first(count)) {
    const Resolution& resolution = tile_.get_resolutions()[index];
    for (uint32_t band_index = 0; band_index < resolution.get_band_count(); ++band_index) {
      const Band& band = bands_[index][band_index];
      const Box precinct_blocks = resolution.get_precinct_blocks(x, y, band_index);
      const Box requested_blocks = intersect(precinct_blocks, band.blocks);
      if (requested_blocks.empty()) continue;
      block_builder.add_blocks(get_block_template(index, band_index), band.bounds, resolution.block_size,
                               precinct->tag_trees[band_index], precinct_blocks, requested_blocks);
    }
  }
  for (uint32_t index = 0; index < requests_.size(); ++index) {
    const bool has_all_precincts = tile_.get_precincts(index).size() == tile_.get_resolutions()[index].precincts.area();
    if (!has_all_precincts && !requests_[index].precincts.empty()) add_missing_precincts(index, plan);
  }
}

// Extrapolates the job counts of the first tile to all tiles of the window.
void TilePlanner::reserve_jobs(J2kDecodePlan& plan) const {
  const auto estimate_total = [&](uint64_t count) {
    return std::min<uint64_t>(count * decode_window_.tiles.area(), 1 << 20);
  };
  plan.blocks.reserve(estimate_total(block_count_));
  plan.block_offsets.reserve(plan.blocks.capacity());
  plan.planes.reserve(estimate_total(4 * requests_.size()));
  plan.wavelets.reserve(estimate_total(requests_.size()));
}

void TilePlanner::add_jobs(J2kDecodePlan& plan, BlockJobBuilder& block_builder, OutputJobBuilder& output_builder) {
  if (plan.planes.capacity() == 0) reserve_jobs(plan);
  add_reconstruction_jobs(plan, output_builder);
  add_blocks(plan, block_builder);
}

void TilePlanner::get_requested_bands(uint32_t resolution, RequestedBands& bands) const {
  const Resolution& layout = tile_.get_resolutions()[resolution];
  for (uint32_t index = 0; index < layout.get_band_count(); ++index) {
    const Band& band = bands_[resolution][index];
    RequestedBand& requested = bands[index];
    requested.blocks = band.blocks;
    requested.is_single_block =
        !band.blocks.empty() && layout.precincts.area() == 1 && layout.blocks[index].area() == 1;
    if (band.blocks.empty()) continue;
    requested.bounds = band.bounds;
    requested.job_template = get_block_template(resolution, index);
    if (requested.is_single_block) set_block_box(requested.job_template, band.bounds);
  }
}

void TilePlanner::add_reconstruction_jobs(J2kDecodePlan& plan, OutputJobBuilder& output_builder) {
  const uint32_t mct_component_count = transform_ == ComponentTransform::none ? 0 : 3;
  CoefficientType mct_type = CoefficientType::int32;
  for (uint32_t component = 0; component < mct_component_count; ++component)
    mct_type = std::max(mct_type, get_working_type(component));
  for (uint32_t component = 0; component < reconstructed_.size(); ++component) {
    if (reconstructed_[component].pixels.empty()) continue;
    const CoefficientType working_type = component < mct_component_count ? mct_type : get_working_type(component);
    if (!requests_[get_top_resolution(component)].window.empty()) {
      add_dwt_jobs(component, working_type, plan);
      continue;
    }
    // A component that subsampling leaves without samples decodes as a single zero coefficient.
    constexpr Box kOneSample{{0, 1}, {0, 1}};
    BlockJob job{};
    job.plane = reconstructed_[component].plane = add_plane(plan, kOneSample, working_type);
    add_zero_blocks(plan, job, kOneSample);
  }
  output_builder.add_tile(reconstructed_, transform_);
}

}  // namespace subband::j2k
