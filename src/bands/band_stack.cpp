#include "bands/band_stack.h"

#include <algorithm>
#include <cmath>
#include <memory>
#include <numeric>
#include <utility>

#include "bands/stack_plan.h"
#include "base/blocking_loop.h"
#include "base/fail.h"
#include "codecs/registry.h"
#include "core/request.h"

namespace subband::bands {
namespace {

// The rounding of an overview's size can make its pixels slightly larger than its nominal downsample.
constexpr double kLevelTolerance = 1.05;

struct OpenedLevel {
  std::shared_ptr<const ImageReader> reader;
  std::shared_ptr<const Info> info;
  int reduce;
  // These map the stack's full-resolution pixels to the reduced reference grid of `reader`.
  AxisMap x;
  AxisMap y;
};

struct OpenedBand {
  std::string name;
  std::vector<OpenedLevel> levels;
};

OpenedBand open_band(const Band& band, const Limits& limits) try {
  OpenedBand opened{band.name, {}};
  for (const BandLevel& level : band.levels) {
    std::shared_ptr<const ImageReader> reader = open_image(level.source, limits);
    std::shared_ptr<const Info> level_info = reader->get_info();
    const Info& info = *level_info;
    const Info& base = opened.levels.empty() ? info : *opened.levels.front().info;
    Request request;
    request.reduce = level.reduce;
    const Box box = compute_requested_box(info, request);
    const auto make_map = [&](AxisTransform transform, int64_t size, int64_t base_size, int64_t origin, Range range) {
      const double ratio = static_cast<double>(size) / static_cast<double>(base_size);
      return AxisMap{std::ldexp(transform.scale * ratio, -level.reduce),
                     std::ldexp((transform.offset * ratio) + static_cast<double>(origin), -level.reduce), range};
    };
    opened.levels.push_back({std::move(reader), std::move(level_info), level.reduce,
                             make_map(band.x, info.width, base.width, info.origin_x, box.x),
                             make_map(band.y, info.height, base.height, info.origin_y, box.y)});
  }
  return opened;
} catch (const Error& error) {
  throw make_band_error(band.name, error);
}

// Returns the smallest integer type that represents all values of both.
SampleType find_common_integer_type(SampleType first, SampleType second) {
  if (first == second) return first;
  if (size_of(first) < size_of(second)) std::swap(first, second);
  const auto is_signed = [](SampleType type) {
    return type == SampleType::int16 || type == SampleType::int32 || type == SampleType::int64;
  };
  if (size_of(first) > size_of(second) && (is_signed(first) || !is_signed(second))) return first;
  return size_of(first) == 2 ? SampleType::int32 : SampleType::int64;
}

// Returns the smallest type that represents all values of all bands.
SampleType find_stack_type(std::span<const OpenedBand> bands) {
  std::vector<SampleType> types;
  for (const OpenedBand& band : bands) types.push_back(band.levels.front().info->type);
  if (std::ranges::none_of(types, is_float))
    return std::accumulate(types.begin(), types.end(), types.front(), find_common_integer_type);
  if (std::ranges::count(types, types.front()) == std::ssize(types)) return types.front();
  if (const auto found = std::ranges::find(types, SampleType::int64); found != types.end()) {
    fail(ErrorCode::unsupported, "{} has the type int64, so no type holds both it and the floating-point bands",
         bands[found - types.begin()].name);
  }
  const auto fits_float32 = [](SampleType type) { return size_of(type) <= 2 || type == SampleType::float32; };
  return std::ranges::all_of(types, fits_float32) ? SampleType::float32 : SampleType::float64;
}

Info make_stack_info(const BandStack& stack, std::span<const OpenedBand> bands) {
  const auto get_resolution = [](const OpenedBand& band) { return std::abs(band.levels.front().x.scale); };
  const Info& finest = *std::ranges::max_element(bands, {}, get_resolution)->levels.front().info;
  Info info;
  info.format = finest.format;
  info.coder = finest.coder;
  info.width = stack.width;
  info.height = stack.height;
  info.type = find_stack_type(bands);
  info.tile_width = finest.tile_width;
  info.tile_height = finest.tile_height;
  info.tiles = finest.tiles;
  info.levels = stack.max_reduce;
  info.reversible = true;
  for (const OpenedBand& band : bands) {
    const Info& band_info = *band.levels.front().info;
    info.channels += band_info.channels;
    info.layers = std::max(info.layers, band_info.layers);
    info.reversible &= band_info.reversible;
    for (const ChannelInfo& channel : band_info.channel_info) {
      info.channel_info.push_back({channel.bits, channel.is_signed});
      info.components.push_back({stack.width, stack.height, channel.bits, channel.is_signed});
    }
  }
  return info;
}

const OpenedLevel& select_band_level(const OpenedBand& band, int reduce) {
  const OpenedLevel* selected = &band.levels.front();
  for (const OpenedLevel& level : band.levels) {
    const double scale = std::min(std::abs(level.x.scale), std::abs(level.y.scale));
    if (std::ldexp(scale, reduce) * kLevelTolerance >= 1) selected = &level;
  }
  return *selected;
}

// Returns `map` for the stack's level `reduce`, with the range that `pixels` of that level need.
AxisMap restrict_axis_map(AxisMap map, int reduce, Range pixels) {
  map.scale = std::ldexp(map.scale, reduce);
  const uint32_t first = map.map_coordinate(pixels.begin);
  const uint32_t last = map.map_coordinate(pixels.end - 1);
  map.range = {std::min(first, last), std::max(first, last) + 1};
  return map;
}

// Returns the start and the size of a full-resolution interval that reduces to `range`.
std::pair<int64_t, int64_t> expand_reduced_range(Range range, int reduce, int64_t origin) {
  return {(int64_t{range.begin} << reduce) - origin, (int64_t{range.size() - 1} << reduce) + 1};
}

void make_band_plan(const OpenedBand& band, const Request& request, Box box, BandPlan& plan) try {
  const OpenedLevel& level = select_band_level(band, request.reduce);
  const Info& info = *level.info;
  plan.name = &band.name;
  plan.x = restrict_axis_map(level.x, request.reduce, box.x);
  plan.y = restrict_axis_map(level.y, request.reduce, box.y);
  const auto [x, width] = expand_reduced_range(plan.x.range, level.reduce, info.origin_x);
  const auto [y, height] = expand_reduced_range(plan.y.range, level.reduce, info.origin_y);
  const Request band_request{.region = Rect{x, y, width, height},
                             .reduce = level.reduce,
                             .layers = request.layers,
                             .color = request.color,
                             .partial = request.partial};
  plan.plan = level.reader->make_plan(band_request, OutputKind::image, std::move(plan.plan));
} catch (const Error& error) {
  throw make_band_error(band.name, error);
}

struct OpenedStack {
  std::vector<OpenedBand> bands;
  Info info;
};

class StackReader final : public ImageReader {
 public:
  StackReader(std::shared_ptr<const OpenedStack> stack, const Limits& limits)
      : stack_(std::move(stack)), limits_(limits) {}

  [[nodiscard]] std::shared_ptr<const Info> get_info() const override { return {stack_, &stack_->info}; }

  [[nodiscard]] DecodePlanPtr make_plan(const Request& request, OutputKind kind,
                                        DecodePlanPtr recycled) const override {
    if (kind != OutputKind::image) fail(ErrorCode::unsupported, "a stack of bands has no planes: decode each band");
    const Info& info = stack_->info;
    const Box box = compute_requested_box(info, request);
    auto plan = reuse_plan<StackPlan>(std::move(recycled));
    plan->outputs = {{box, static_cast<uint32_t>(info.channels), info.type}};
    check_output_bytes(compute_output_bytes(plan->outputs.front()), limits_);
    plan->info = get_info();
    plan->owners = {stack_};
    plan->rect = {box.x.begin, box.y.begin, box.x.size(), box.y.size()};
    plan->bands.resize(stack_->bands.size());
    blocking_parallel_for(plan->bands.size(), 1, [&](size_t index) {
      make_band_plan(stack_->bands[index], request, box, plan->bands[index]);
    });
    plan->shares_decoding = false;
    for (uint32_t channel = 0; BandPlan& band : plan->bands) {
      band.first_channel = std::exchange(channel, channel + band.plan->outputs.front().channels);
      plan->cost += band.plan->cost;
      plan->shares_decoding |= band.plan->shares_decoding;
    }
    return plan;
  }

 private:
  std::shared_ptr<const OpenedStack> stack_;
  Limits limits_;
};

class StackSource final : public ImageSource {
 public:
  explicit StackSource(OpenedStack stack) : stack_(std::make_shared<OpenedStack>(std::move(stack))) {}

  [[nodiscard]] std::unique_ptr<ImageReader> open_image(const Limits& limits) const override {
    return std::make_unique<StackReader>(stack_, limits);
  }

 private:
  std::shared_ptr<const OpenedStack> stack_;
};

}  // namespace

Source make_stack_source(const BandStack& stack, const Limits& limits) {
  if (stack.bands.empty()) fail(ErrorCode::invalid_argument, "there are no bands to stack");
  // Gather jobs add their size to 32-bit coordinates.
  if (std::max(stack.width, stack.height) > INT32_MAX)
    fail(ErrorCode::unsupported, "bands of {} x {} pixels are too large to stack", stack.width, stack.height);
  OpenedStack opened;
  for (const Band& band : stack.bands) opened.bands.push_back(open_band(band, limits));
  opened.info = make_stack_info(stack, opened.bands);
  return std::make_shared<StackSource>(std::move(opened));
}

}  // namespace subband::bands
