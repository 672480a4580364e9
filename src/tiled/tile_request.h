// The tiles that the patches of one call need.
#pragma once

#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <tuple>
#include <vector>

#include "codecs/raw/layout.h"
#include "core/codec.h"
#include "tiled/patch_plan.h"

namespace subband {

// The patches of a call that have the same image and selection.
struct PatchGroup {
  [[nodiscard]] const TileLevel& get_level() const { return image->map.levels[selection.level]; }

  std::shared_ptr<const OpenTileMap> image;
  TileSelection selection;
  // They are sorted by tile, and in the coordinates of the reduced level.
  std::vector<VisibleRect> visible_rects;
};

// A region of one tile that is decoded as a unit, and its outcome.
struct TileRequest {
  [[nodiscard]] const OpenTileMap& get_image() const { return *group->image; }
  [[nodiscard]] const TileCoding& get_coding() const { return get_image().map.codings[tile.coding]; }
  [[nodiscard]] const Source& get_source() const { return get_image().map.sources[tile.source]; }
  [[nodiscard]] uint32_t get_tile_id() const { return visible_rects.front().tile; }
  // It is empty if the stored range could not be read.
  [[nodiscard]] std::span<const ByteRange> get_ranges() const;
  [[nodiscard]] bool is_uncompressed() const { return layout != nullptr && !get_coding().decompressor; }
  // Returns the tile at the selection's `reduce`, including any part beyond the level. Its position must not be
  // negative.
  [[nodiscard]] Box get_whole_box() const;
  // Returns `box` in the coordinates of the tile, for a `reduce` of 0.
  [[nodiscard]] Box get_tile_region() const;
  [[nodiscard]] uint64_t get_sample_bytes(Box region) const {
    return region.area() * get_image().get_tile_channel_count() * size_of(get_image().map.type);
  }
  // Takes the error or the warnings of `task`, and returns whether it has succeeded.
  bool record_outcome(const DecodeTask& task);

  const PatchGroup* group;
  Tile tile;
  // The request writes their intersections with `box`.
  std::span<const VisibleRect> visible_rects;
  // In the coordinates of the reduced level.
  Box box;
  std::optional<ByteRange> stored_range = {};
  // The open source, or null if it is opened for each read.
  const Input* input = nullptr;
  // Set if the coding has a RawLayout.
  const raw::ResolvedLayout* layout = nullptr;
  // Whether `box` has been widened to the whole tile, for the cache.
  bool is_for_cache = false;
  // Whether the planner may widen `box` to the whole tile for a compact plan, and whether it has.
  bool allows_compact_plan = false;
  bool is_widened = false;
  // Whether the patches have their samples, or an error.
  bool is_finished = false;

  std::optional<Error> error = {};
  std::string warning = {};
  // As in DecodedTile.
  int bits = 0;
};

// Returns `box` at the resolution that discards `reduce` DWT levels. Adjacent boxes stay adjacent.
Box reduce_box(Box box, int reduce);

// Throws `limit_exceeded` if the samples of `box` exceed `limits.output_bytes`.
void check_tile_output_limit(const TileRequest& request, Box box, const Limits& limits);

class TileRequests {
 public:
  // The plan of each task is a PatchPlan. If `channel` is set, only tiles that hold it first are requested.
  TileRequests(DecodeTasks tasks, std::optional<uint32_t> channel, const Limits& limits, size_t thread_count);

  // The tiles of an image are in the order of their IDs.
  std::vector<TileRequest> requests;
  // The rectangles within the levels that show no tile.
  std::vector<VisibleRect> background_rects;

 private:
  void find_groups(DecodeTasks tasks, std::optional<uint32_t> channel);
  void open_inputs(size_t thread_count);
  void load_stored_ranges(size_t thread_count);
  void append_parts(TileRequest request);
  const raw::ResolvedLayout& get_layout(const TileRequest& request);

  const Limits& limits_;
  std::deque<PatchGroup> groups_;
  std::map<std::pair<const OpenTileMap*, uint32_t>, std::optional<Input>> inputs_;
  // The key is the image, the coding, and the tile's width and height.
  std::map<std::tuple<const OpenTileMap*, uint32_t, int32_t, int32_t>, raw::ResolvedLayout> layouts_;
};

}  // namespace subband
