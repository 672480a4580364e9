#include "codecs/j2k/writer/planner.h"

#include <algorithm>
#include <cmath>

#include "base/fail.h"
#include "codecs/j2k/plan/coded_block.h"
#include "codecs/j2k/planner/jobs.h"

namespace subband::j2k {
namespace {

constexpr uint64_t kMaxBlocks = uint64_t{1} << 26;

template <class Visitor>
void for_each_block(const Resolution& resolution, Visitor&& visit) {
  TileLayout::for_each_precinct_band(resolution, [&](uint32_t band, Box block_indices) {
    const Box bounds = resolution.get_band_bounds(band);
    for (uint32_t y = block_indices.y.begin; y < block_indices.y.end; ++y) {
      for (uint32_t x = block_indices.x.begin; x < block_indices.x.end; ++x)
        visit(band, get_partition_bounds({{x, x + 1}, {y, y + 1}}, resolution.block_size, bounds));
    }
  });
}

class EncodeTilePlanner {
 public:
  EncodeTilePlanner(const CodestreamParameters& parameters, uint32_t tile, bool may_truncate, EncodePlan& plan)
      : components_(parameters.main_header.grid.components),
        tile_(parameters, tile),
        may_truncate_(may_truncate),
        plan_(plan) {}

  void add_jobs(std::span<const uint32_t> channel_counts) {
    uint64_t block_count = plan_.blocks.size();
    for (const Resolution& resolution : tile_.resolutions) {
      for (const Box block_indices : resolution.blocks) block_count += std::min(block_indices.area(), kMaxBlocks + 1);
    }
    if (block_count > kMaxBlocks)
      fail(ErrorCode::limit_exceeded, "the tiles to encode have {} or more code-blocks; the limit is {}", block_count,
           kMaxBlocks);
    const size_t first_store = plan_.pixel_jobs.size();
    std::span<const Resolution> remaining = tile_.resolutions;
    for (uint32_t input = 0, component = 0; input < channel_counts.size(); ++input) {
      for (uint32_t channel = 0; channel < channel_counts[input]; ++channel, ++component) {
        const auto resolutions = remaining.first(tile_.codings[component].style->level_count + 1U);
        remaining = remaining.subspan(resolutions.size());
        if (resolutions.back().bounds.empty()) continue;
        InputChannel result = add_component(resolutions);
        result.input = input;
        result.input_channel = static_cast<uint16_t>(channel);
        add_pixel_channel(result, component, resolutions.back().bounds, first_store);
      }
    }
    finish_tile_plan(plan_);
  }

 private:
  [[nodiscard]] BandQuantizer get_quantizer(const Resolution& resolution, uint32_t band) const {
    return {tile_.codings[resolution.component], components_[resolution.component], resolution, band};
  }

  [[nodiscard]] int get_max_bit_planes(const Resolution& resolution) const {
    int max_bit_planes = 0;
    for (uint32_t band = 0; band < resolution.get_band_count(); ++band)
      max_bit_planes = std::max(max_bit_planes, get_quantizer(resolution, band).bit_planes);
    return max_bit_planes;
  }

  // The bit-plane count bounds the coefficients of any input, and the lifting sums need two more bits.
  [[nodiscard]] CoefficientType get_working_type(std::span<const Resolution> resolutions) const {
    const uint32_t component = resolutions.front().component;
    if (!tile_.codings[component].style->is_reversible) return CoefficientType::float32;
    const bool is_wide = std::ranges::any_of(
        resolutions, [&](const Resolution& resolution) { return get_max_bit_planes(resolution) > 29; });
    return is_wide ? CoefficientType::int64 : CoefficientType::int32;
  }

  // Adds the subband planes and block jobs of `resolution`, and returns the index of the first plane. `scales` receives
  // the quantization multiplier of each subband.
  uint32_t add_bands(const Resolution& resolution, CoefficientType working_type, std::span<double> scales) {
    const bool is_ht = (resolution.block_style & kHtBlocks) != 0;
    const bool is_truncatable = may_truncate_ && working_type == CoefficientType::float32;
    const int fraction_bits = is_truncatable ? 3 : 0;
    const bool is_narrow = resolution.level != 0 && get_max_bit_planes(resolution) + fraction_bits <= 15;
    std::array<BlockJob, 3> jobs{};
    for (uint32_t band = 0; band < resolution.get_band_count(); ++band) {
      const BandQuantizer band_quantizer = get_quantizer(resolution, band);
      scales[band] = (1 << fraction_bits) / band_quantizer.step_size;
      const uint32_t plane =
          add_plane(plan_, resolution.get_band_bounds(band), is_narrow ? CoefficientType::int16 : working_type);
      BlockJob& job = jobs[band] = make_block_template(resolution, band, plane, band_quantizer.bit_planes);
      job.coder = is_ht ? BlockCoder::ht : BlockCoder::classic;
      const bool is_refined = is_truncatable && band_quantizer.bit_planes > 1;
      job.pass_count = static_cast<uint8_t>(is_ht && !is_refined ? 1 : get_max_pass_count(job));
      job.zero_bit_planes = static_cast<uint8_t>(is_ht ? band_quantizer.bit_planes - (is_refined ? 2 : 1) : 0);
      job.fraction_bits = static_cast<uint8_t>(fraction_bits);
    }
    for_each_block(resolution, [&](uint32_t band, Box box) { add_block(plan_, jobs[band], box); });
    return jobs[0].plane;
  }

  InputChannel add_component(std::span<const Resolution> resolutions) {
    const CoefficientType working_type = get_working_type(resolutions);
    // `scales[0]` belongs to the current LL subband, and the others to HL, LH and HH of the next resolution.
    std::array<double, 4> scales{};
    uint32_t low = add_bands(resolutions.front(), working_type, scales);
    for (const Resolution& resolution : resolutions.subspan(1)) {
      if (resolution.bounds.empty()) continue;
      const uint32_t high = add_bands(resolution, working_type, std::span(scales).subspan(1));
      WaveletJob job{.bounds = resolution.bounds,
                     .bands = {low, high, high + 1, high + 2},
                     .output = add_plane(plan_, resolution.bounds, working_type),
                     .scales = {},
                     .depth = resolution.reduction};
      for (int band = 0; band < 4; ++band)
        job.scales[band] = static_cast<float>(scales[band] / get_synthesis_scale(static_cast<Orientation>(band)));
      plan_.wavelets.push_back(job);
      low = job.output;
      scales[0] = 1;
    }
    const Component& component = components_[resolutions.front().component];
    InputChannel channel{};
    channel.plane = low;
    channel.scale = static_cast<float>(scales[0]);

    channel.bits = component.bits;
    channel.is_signed = component.is_signed;
    return channel;
  }

  // Only jobs with one or three channels are fused with the first DWT level, so each channel outside the MCT gets its
  // own job.
  void add_pixel_channel(const InputChannel& channel, uint32_t component, Box box, size_t first_job) {
    const bool uses_mct = tile_.style.uses_mct && component < 3 && components_.size() >= 3;
    if (plan_.pixel_jobs.size() == first_job || !uses_mct) {
      InputJob& job = plan_.pixel_jobs.emplace_back();
      job.box = box;
      if (uses_mct) {
        job.transform =
            tile_.codings[0].style->is_reversible ? ComponentTransform::reversible : ComponentTransform::irreversible;
      }
    }
    InputJob& job = plan_.pixel_jobs.back();
    job.channels[job.channel_count++] = channel;
  }

  std::span<const Component> components_;
  TileLayout tile_;
  bool may_truncate_;
  EncodePlan& plan_;
};

// Returns the samples of resolution `index` on which the ROI samples in `window` depend (the ROI mask, T.800 H.3).
Box compute_roi_window(const TileLayout& tile, Box window, uint32_t index, int filter_radius) {
  const uint32_t top = index + tile.resolutions[index].reduction;
  window = intersect(window, tile.resolutions[top].bounds);
  for (uint32_t upper = top; upper > index; --upper)
    window = get_subband_support(window, tile.resolutions[upper].bounds, Orientation::ll, filter_radius);
  return window;
}

}  // namespace

EncodePlan plan_tiles(const CodestreamParameters& parameters, Range tiles, std::span<const uint32_t> channel_counts,
                      bool may_truncate) {
  EncodePlan plan;
  plan.needs_truncation_points = may_truncate;
  for (uint32_t tile = tiles.begin; tile < tiles.end; ++tile)
    EncodeTilePlanner(parameters, tile, may_truncate, plan).add_jobs(channel_counts);
  return plan;
}

std::vector<BlockWeight> compute_block_weights(const EncodeParameters& parameters, Range tiles) {
  std::vector<BlockWeight> block_weights;
  for (uint32_t tile_index = tiles.begin; tile_index < tiles.end; ++tile_index) {
    const TileLayout tile(parameters.codestream, tile_index);
    for (uint32_t index = 0; index < tile.resolutions.size(); ++index) {
      const Resolution& resolution = tile.resolutions[index];
      const TileComponentCoding& coding = tile.codings[resolution.component];
      const Component& component = parameters.codestream.main_header.grid.components[resolution.component];
      const int filter_radius =
          get_filter_radius(coding.style->is_reversible ? CoefficientType::int32 : CoefficientType::float32);
      // A subsampled sample is replicated to the pixels after it, so the start of the ROI rounds down.
      Box samples = parameters.region.value_or(Box{});
      samples = {
          {samples.x.begin / component.subsampling_x, ceil_div<uint32_t>(samples.x.end, component.subsampling_x)},
          {samples.y.begin / component.subsampling_y, ceil_div<uint32_t>(samples.y.end, component.subsampling_y)}};
      const Box window = compute_roi_window(tile, samples, index, filter_radius);
      std::array<float, 3> weights{};
      for (uint32_t band = 0; band < resolution.get_band_count(); ++band)
        weights[band] = static_cast<float>(
            compute_distortion_weight(parameters.codestream, tile, resolution, band, parameters.weighting));
      for_each_block(resolution, [&](uint32_t band, Box box) {
        const Box region = resolution.level == 0 ? window
                                                 : get_subband_support(window, resolution.bounds,
                                                                       resolution.get_orientation(band), filter_radius);
        block_weights.push_back({weights[band], intersect(box, region).empty() ? coding.roi_shift : uint8_t{0}});
      });
    }
  }
  return block_weights;
}

}  // namespace subband::j2k
