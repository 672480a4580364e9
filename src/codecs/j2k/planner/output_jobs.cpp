#include "codecs/j2k/planner/output_jobs.h"

#include <algorithm>
#include <array>

#include "base/fail.h"

namespace subband::j2k {
namespace {

// A range of pixels along one axis over which Y, Cb and Cr each come from a single tile. `tiles` are relative to the
// first tile of the window.
struct PixelSpan {
  Range pixels;
  std::array<uint32_t, 3> tiles;
};

// For each channel, the ranges that `get_pixels(channel, tile)` returns must be consecutive and cover `pixels`.
template <class GetPixels>
std::vector<PixelSpan> split_at_tile_edges(Range pixels, GetPixels&& get_pixels) {
  std::vector<PixelSpan> spans;
  PixelSpan next{{pixels.begin, pixels.begin}, {}};
  while (next.pixels.end != pixels.end) {
    next.pixels = {next.pixels.end, pixels.end};
    for (uint32_t channel = 0; channel < 3; ++channel) {
      uint32_t& tile = next.tiles[channel];
      while (intersect(get_pixels(channel, tile), next.pixels).empty()) ++tile;
      next.pixels.end = std::min(next.pixels.end, get_pixels(channel, tile).end);
    }
    spans.push_back(next);
  }
  return spans;
}

[[noreturn]] void fail_partial_mct() {
  fail(ErrorCode::unsupported,
       "YCbCr cannot be converted to RGB, because the MCT does not cover exactly the Y, Cb and Cr channels of one "
       "tile; set color to stored");
}

}  // namespace

OutputJobBuilder::OutputJobBuilder(const DecodeWindow& window, J2kDecodePlan& plan) : window_(window), plan_(plan) {
  if (window.ycbcr_bits == 0) return;
  const auto are_different = [](Range a, Range b) { return a != b && !(a.empty() && b.empty()); };
  const uint32_t luma = get_component_index(0);
  for (const uint32_t chroma : {get_component_index(1), get_component_index(2)}) {
    for (uint32_t x = window.tiles.x.begin; x < window.tiles.x.end; ++x) {
      has_cross_tile_chroma_ = has_cross_tile_chroma_ || are_different(window.get_tile_span_x(luma, x).pixels,
                                                                       window.get_tile_span_x(chroma, x).pixels);
    }
    for (uint32_t y = window.tiles.y.begin; y < window.tiles.y.end; ++y) {
      has_cross_tile_chroma_ = has_cross_tile_chroma_ || are_different(window.get_tile_span_y(luma, y).pixels,
                                                                       window.get_tile_span_y(chroma, y).pixels);
    }
  }
}

uint32_t OutputJobBuilder::get_channel_count() const {
  const Info& info = *window_.headers.info;
  return static_cast<uint32_t>(window_.kind == OutputKind::image ? info.channel_info.size() : info.components.size());
}

uint32_t OutputJobBuilder::get_component_index(uint32_t channel) const {
  return window_.kind == OutputKind::image ? window_.headers.container.get_channel_source(channel).component : channel;
}

Channel OutputJobBuilder::make_channel(uint32_t channel, uint32_t component,
                                       const ReconstructedComponent& source) const {
  const Component& component_info = window_.headers.main_header.grid.components[component];
  Channel result{.plane = source.plane,
                 .scale = source.scale,
                 .palette = kNone,
                 .palette_size = 0,
                 .subsampling_x = 1,
                 .subsampling_y = 1,
                 .output = channel,
                 .output_channel = 0,
                 .bits = component_info.bits,
                 .is_signed = component_info.is_signed,
                 .sign_magnitude = source.sign_magnitude && component_info.is_signed,
                 .wraps_around = component_info.bits == 32 && !component_info.is_signed && window_.reduce == 0 &&
                                 window_.headers.info->coder == Coder::ht};
  if (window_.kind == OutputKind::components) return result;
  result.subsampling_x = component_info.subsampling_x;
  result.subsampling_y = component_info.subsampling_y;
  if (channel == kNone) return result;
  result.output = 0;
  result.output_channel = static_cast<uint16_t>(channel);
  if (const auto column = window_.headers.container.get_channel_source(channel).palette_column) {
    result.palette_size = window_.headers.container.palette.entry_count;
    result.palette = uint32_t{*column} * result.palette_size;
  }
  return result;
}

// Adds the channels that come from components 0 to 2. A job writes each component to one channel, so a component that
// is mapped to several channels needs further jobs.
void OutputJobBuilder::add_mct_jobs(std::span<const ReconstructedComponent> components, ComponentTransform transform) {
  const size_t first_job = plan_.pixel_jobs.size();
  std::array<size_t, 3> use_counts{};
  for (uint32_t channel = 0; channel < get_channel_count(); ++channel) {
    const uint32_t component = get_component_index(channel);
    if (window_.ycbcr_bits != 0 && channel < 3 && (component >= 3 || use_counts[component] != 0)) fail_partial_mct();
    if (component >= 3) continue;
    const size_t index = first_job + use_counts[component]++;
    if (index == plan_.pixel_jobs.size()) {
      OutputJob& job = plan_.pixel_jobs.emplace_back();
      job.box = components[0].pixels;
      job.channel_count = 3;
      job.transform = transform;
      job.ycbcr_bits = index == first_job ? window_.ycbcr_bits : 0;
      for (uint32_t mct_index = 0; mct_index < 3; ++mct_index)
        job.channels[mct_index] = make_channel(kNone, mct_index, components[mct_index]);
    }
    plan_.pixel_jobs[index].channels[component] = make_channel(channel, component, components[component]);
  }
}

void OutputJobBuilder::add_tile(std::span<const ReconstructedComponent> components, ComponentTransform transform) {
  const size_t first_job = plan_.pixel_jobs.size();
  const bool uses_mct = transform != ComponentTransform::none;
  if (has_cross_tile_chroma_) {
    if (uses_mct) fail_partial_mct();
    for (uint32_t channel = 0; channel < 3; ++channel)
      deferred_components_.push_back(components[get_component_index(channel)]);
  }
  if (uses_mct && !components[0].pixels.empty()) add_mct_jobs(components, transform);
  for (uint32_t channel = has_cross_tile_chroma_ ? 3 : 0; channel < get_channel_count(); ++channel) {
    const uint32_t component = get_component_index(channel);
    const ReconstructedComponent& source = components[component];
    if (source.pixels.empty() || (uses_mct && component < 3)) continue;
    if (plan_.pixel_jobs.size() == first_job || plan_.pixel_jobs.back().channel_count == kMaxJobChannels ||
        plan_.pixel_jobs.back().box != source.pixels) {
      OutputJob& job = plan_.pixel_jobs.emplace_back();
      job.box = source.pixels;
      job.ycbcr_bits = channel == 0 ? window_.ycbcr_bits : 0;
    }
    OutputJob& job = plan_.pixel_jobs.back();
    job.channels[job.channel_count++] = make_channel(channel, component, source);
  }
}

void OutputJobBuilder::add_deferred_jobs() {
  const auto columns = split_at_tile_edges(window_.pixels.x, [&](uint32_t channel, uint32_t tile) {
    return window_.get_tile_span_x(get_component_index(channel), window_.tiles.x.begin + tile).pixels;
  });
  const auto rows = split_at_tile_edges(window_.pixels.y, [&](uint32_t channel, uint32_t tile) {
    return window_.get_tile_span_y(get_component_index(channel), window_.tiles.y.begin + tile).pixels;
  });
  for (const PixelSpan& row : rows) {
    for (const PixelSpan& column : columns) {
      OutputJob& job = plan_.pixel_jobs.emplace_back();
      job.box = {column.pixels, row.pixels};
      job.channel_count = 3;
      job.ycbcr_bits = window_.ycbcr_bits;
      for (uint32_t channel = 0; channel < 3; ++channel) {
        const size_t tile = size_t{row.tiles[channel]} * window_.tiles.x.size() + column.tiles[channel];
        job.channels[channel] =
            make_channel(channel, get_component_index(channel), deferred_components_[3 * tile + channel]);
      }
    }
  }
  deferred_components_.clear();
}

}  // namespace subband::j2k
