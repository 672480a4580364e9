#include "subband/tiled_image.h"

#include <utility>

#include "core/request.h"
#include "runtime/context.h"
#include "runtime/errors.h"
#include "tiled/level_geometry.h"
#include "tiled/patch_plan.h"

namespace subband {

struct TiledImage::Impl : OpenTileMap {
  using OpenTileMap::OpenTileMap;
};

TiledImage::TiledImage(TileMap map, Decoder decoder) try
    : impl_(std::make_shared<Impl>(std::move(map), decoder.options().limits)), decoder_(std::move(decoder)) {
} catch (const std::bad_alloc&) {
  fail_out_of_memory();
}

std::shared_ptr<const Info> TiledImage::info() const { return impl_->info; }

const TileMap& TiledImage::get_map() const { return impl_->map; }

double TiledImage::downsample(int level) const { return get_level(impl_->map, level).downsample; }

Rect TiledImage::locate(const std::optional<Rect>& region, int level) const {
  return to_rect(compute_level_box(impl_->map, region, level));
}

Source TiledImage::make_source(const TiledSourceOptions& options) const try {
  return make_tiled_source(impl_, options);
} catch (const std::bad_alloc&) {
  fail_out_of_memory();
}

TiledImage TiledImage::with(Decoder decoder) const {
  TiledImage image = *this;
  image.decoder_ = std::move(decoder);
  return image;
}

Batch TiledImage::read_regions(std::span<const Patch> patches, const PatchRequest& request,
                               const BatchOptions& options) const try {
  Decoder::Context& context = *decoder_.context_;
  const auto plan_patch = [&](size_t index, DecodePlanPtr recycled) {
    const Patch& patch = patches[index];
    const Request patch_request{.region = patch.region,
                                .layers = request.layers,
                                .color = request.color,
                                .partial = request.partial,
                                .processing = patch.processing};
    return attach_processing(make_patch_plan(impl_, {request.level, patch.frame, request.in_level_pixels},
                                             patch_request, context.get_options().limits, std::move(recycled)),
                             patch_request, OutputKind::image);
  };
  return context.decode(patches.size(), plan_patch, context.begin_call(options, patches.size()));
} catch (const std::bad_alloc&) {
  fail_out_of_memory();
}

Image TiledImage::read(std::span<const Patch> patches, const PatchRequest& request, const BatchOptions& options) const
    try {
  const Batch batch = read_regions(patches, request, options);
  throw_first_error(batch.errors);
  Image image{{batch.tensor()}, batch.groups.front().rects.front(), impl_->info, {}, batch.route};
  for (const std::vector<std::string>& warnings : batch.groups.front().warnings)
    image.warnings.insert(image.warnings.end(), warnings.begin(), warnings.end());
  return image;
} catch (const std::bad_alloc&) {
  fail_out_of_memory();
}

}  // namespace subband
