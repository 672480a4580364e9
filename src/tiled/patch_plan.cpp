#include "tiled/patch_plan.h"

#include <algorithm>
#include <utility>

#include "base/fail.h"
#include "core/codec.h"
#include "core/request.h"
#include "tiled/compositor.h"
#include "tiled/level_geometry.h"

namespace subband {
namespace {

class PatchCodec final : public CompositeCodec {
 public:
  Route decode_composite(DecodeTasks tasks, const ExecutionContext& context) const override {
    return composite_patches(tasks, context);
  }
};

constexpr PatchCodec kPatchCodec;

// Returns the requested pixels of the level, before `request.reduce` applies.
Rect resolve_patch_region(const TileMap& map, const TiledSourceOptions& options, const Request& request) {
  const TileLevel& level = get_level(map, options.level);
  if (options.allows_outside && !options.in_level_pixels)
    fail(ErrorCode::invalid_argument, "allows_outside requires in_level_pixels");
  if (!options.in_level_pixels) return to_rect(compute_level_box(map, request.region, options.level));
  if (!options.allows_outside || !request.region) return to_rect(validate_region(request.region, level));
  constexpr int64_t kMaxCoordinate = int64_t{1} << 62;
  const Rect region = *request.region;
  if (std::min(region.width, region.height) <= 0 || std::max(region.width, region.height) > INT32_MAX ||
      std::min(region.x, region.y) < -kMaxCoordinate || std::max(region.x, region.y) > kMaxCoordinate) {
    fail(ErrorCode::invalid_argument,
         "the region ({}, {}, {}, {}) needs a width and height of 1 to 2^31 - 1, and a position within 2^62 of 0",
         region.x, region.y, region.width, region.height);
  }
  return region;
}

// Rounds up, also for a negative coordinate.
int64_t reduce_patch_coordinate(int64_t coordinate, int reduce) { return -(-coordinate >> reduce); }

Rect reduce_patch_rect(Rect rect, int reduce) {
  const int64_t x = reduce_patch_coordinate(rect.x, reduce);
  const int64_t y = reduce_patch_coordinate(rect.y, reduce);
  return {x, y, reduce_patch_coordinate(rect.x + rect.width, reduce) - x,
          reduce_patch_coordinate(rect.y + rect.height, reduce) - y};
}

ColorSpace get_patch_color(const Info& info, Color color) {
  const bool keeps_color = color == Color::stored || (color == Color::automatic && info.color != ColorSpace::ycbcr);
  return keeps_color || info.channels < 3 ? info.color : ColorSpace::rgb;
}

class TiledSourceReader final : public ImageReader {
 public:
  TiledSourceReader(std::shared_ptr<const OpenTileMap> image, const TiledSourceOptions& options, const Limits& limits)
      : image_(std::move(image)), options_(options), limits_(limits) {}

  [[nodiscard]] std::shared_ptr<const Info> get_info() const override {
    const TileLevel& level = get_level(image_->map, options_.level);
    auto info = std::make_shared<Info>(*image_->info);
    info->levels = std::max(image_->tile_levels - level.reduce, 0);
    if (options_.in_level_pixels) {
      info->width = level.width;
      info->height = level.height;
      info->tiles = get_tile_count(level.reduce > 0 ? image_->map.levels[level.base_level] : level);
    }
    return info;
  }

  [[nodiscard]] DecodePlanPtr make_plan(const Request& request, OutputKind kind,
                                        DecodePlanPtr recycled) const override {
    if (kind != OutputKind::image)
      fail(ErrorCode::unsupported, "a tiled image can be decoded as an image, but not as planes");
    return make_patch_plan(image_, options_, request, limits_, std::move(recycled));
  }

 private:
  std::shared_ptr<const OpenTileMap> image_;
  TiledSourceOptions options_;
  Limits limits_;
};

class TiledSource final : public ImageSource {
 public:
  TiledSource(std::shared_ptr<const OpenTileMap> image, const TiledSourceOptions& options)
      : image_(std::move(image)), options_(options) {}

  [[nodiscard]] std::unique_ptr<ImageReader> open_image(const Limits& limits) const override {
    return std::make_unique<TiledSourceReader>(image_, options_, limits);
  }

 private:
  std::shared_ptr<const OpenTileMap> image_;
  TiledSourceOptions options_;
};

}  // namespace

PatchPlan::PatchPlan() : DecodePlan(&kPatchCodec) {}

std::unique_ptr<PatchPlan> make_patch_plan(std::shared_ptr<const OpenTileMap> image, const TiledSourceOptions& options,
                                           const Request& request, const Limits& limits, DecodePlanPtr recycled) {
  const TileMap& map = image->map;
  if (options.frame >= map.frames)
    fail(ErrorCode::invalid_argument, "frame is {}, but the image has 0 to {}", options.frame, map.frames - 1);
  const Rect region = resolve_patch_region(map, options, request);
  const TileLevel& level = map.levels[options.level];
  if (request.reduce < 0 || request.reduce > kMaxTileReduce - level.reduce) {
    fail(ErrorCode::invalid_argument, "reduce is {}, but must be 0 to {}", request.reduce,
         kMaxTileReduce - level.reduce);
  }
  if (request.layers && *request.layers < 1)
    fail(ErrorCode::invalid_argument, "layers is {}, but must be at least 1", *request.layers);
  const Rect result_rect = reduce_patch_rect(region, request.reduce);
  if (result_rect.width == 0 || result_rect.height == 0) {
    fail(ErrorCode::invalid_argument, "region ({}, {}, {}, {}) is empty at reduce={}", region.x, region.y, region.width,
         region.height, request.reduce);
  }
  const int base_level = level.reduce > 0 ? level.base_level : options.level;
  const int codec_reduce =
      request.reduce == 0
          ? 0
          : std::clamp(image->find_codec_levels(base_level, options.frame, limits) - level.reduce, 0, request.reduce);
  const Rect rect = reduce_patch_rect(region, codec_reduce);
  const auto clip = [&](int64_t begin, int64_t size, int64_t level_size) {
    const int64_t end = reduce_patch_coordinate(level_size, codec_reduce);
    return Range{static_cast<uint32_t>(std::clamp<int64_t>(begin, 0, end)),
                 static_cast<uint32_t>(std::clamp<int64_t>(begin + size, 0, end))};
  };
  const Box inside{clip(rect.x, rect.width, level.width), clip(rect.y, rect.height, level.height)};
  const Box at_origin{{0, static_cast<uint32_t>(rect.width)}, {0, static_cast<uint32_t>(rect.height)}};
  const Output output{to_rect(inside) == rect ? inside : at_origin, map.channels, map.type};
  check_output_bytes(compute_output_bytes(output), limits);

  auto plan = reuse_plan<PatchPlan>(std::move(recycled));
  plan->outputs.push_back(output);
  plan->info = image->info;
  plan->rect = result_rect;
  plan->decoded_rect = rect;
  if (codec_reduce < request.reduce)
    plan->processing = {.size = Size{result_rect.width, result_rect.height}, .resample = Resample::box};
  plan->color = get_patch_color(*image->info, request.color);
  plan->shares_decoding = true;
  plan->selection = {base_level, level.reduce + codec_reduce, request.layers, request.color, request.partial};
  plan->frame = options.frame;
  plan->inside = inside;
  plan->image = std::move(image);
  return plan;
}

Source make_tiled_source(std::shared_ptr<const OpenTileMap> image, const TiledSourceOptions& options) {
  return std::make_shared<TiledSource>(std::move(image), options);
}

}  // namespace subband
