// Makes a patch of a tiled image an ordinary item of a batch.
#pragma once

#include <memory>
#include <optional>

#include "core/decode_plan.h"
#include "tiled/open_tile_map.h"

namespace subband {

// Patches of one image share the decoding of a tile if their selections are equal.
struct TileSelection {
  // A level that has tiles of its own.
  int level = 0;
  int reduce = 0;
  std::optional<int> layers;
  Color color = Color::automatic;
  bool partial = false;
  auto operator<=>(const TileSelection&) const = default;
};

// It has no jobs: the compositor finds and decodes the tiles of all patches of a batch. If the tiles' codec has
// fewer resolution levels than `Request::reduce`, `processing` resizes the output to `rect`.
struct PatchPlan final : DecodePlan {
  PatchPlan();

  void clear() override {
    DecodePlan::clear();
    image.reset();
  }

  // Converts a box from the coordinates of the reduced level to those of the output.
  [[nodiscard]] Box to_output_box(Box box) const {
    const auto x = static_cast<uint32_t>(outputs.front().box.x.begin - decoded_rect.x);
    const auto y = static_cast<uint32_t>(outputs.front().box.y.begin - decoded_rect.y);
    return {{box.x.begin + x, box.x.end + x}, {box.y.begin + y, box.y.end + y}};
  }

  std::shared_ptr<const OpenTileMap> image;
  TileSelection selection;
  uint32_t frame = 0;
  // The patch in the coordinates of the level at `selection.reduce`.
  Rect decoded_rect;
  // The part of `decoded_rect` that lies within the level. It may be empty.
  Box inside;
};

// Throws Error. `recycled` is as in ImageReader::make_plan.
std::unique_ptr<PatchPlan> make_patch_plan(std::shared_ptr<const OpenTileMap> image, const TiledSourceOptions& options,
                                           const Request& request, const Limits& limits, DecodePlanPtr recycled);

// Implements TiledImage::make_source.
Source make_tiled_source(std::shared_ptr<const OpenTileMap> image, const TiledSourceOptions& options);

}  // namespace subband
