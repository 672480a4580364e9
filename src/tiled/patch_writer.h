// Writes decoded tiles and the background into patches, and passes the tiles' errors and warnings on to them.
#pragma once

#include <optional>
#include <vector>

#include "pixels/blit.h"
#include "tiled/tile_request.h"

namespace subband {

using BlitJobs = std::vector<pixels::BlitJob>;

// The plan of each task is a PatchPlan. `append_*` and `find_direct_view` are thread-safe.
class PatchWriter {
 public:
  PatchWriter(DecodeTasks tasks, bool is_on_device) : tasks_(tasks), is_on_device_(is_on_device) {}

  // Returns a view of the patch into which the tile that `decoded` describes can be written, if it needs no blit. The
  // view has the coordinates of `tile_plan`, or those of `request.box` if that is null.
  [[nodiscard]] std::optional<PixelView> find_direct_view(const TileRequest& request, const DecodedTile& decoded,
                                                          const DecodePlan* tile_plan) const;

  void append_tile_blits(const TileRequest& request, const DecodedTile& decoded, BlitJobs& jobs) const;
  void append_background_blits(const VisibleRect& rect, BlitJobs& jobs) const;
  // Covers the parts of the patches that lie outside their levels.
  void append_outside_blits(BlitJobs& jobs) const;

  // Fails or warns the patches of a finished request. It appends the background that replaces a corrupt tile.
  void report_outcome(const TileRequest& request, BlitJobs& jobs) const;

 private:
  [[nodiscard]] const PatchPlan& get_plan(uint32_t patch) const { return tasks_[patch]->get_plan<PatchPlan>(); }
  // `box` is in the coordinates of the output. `job` describes the source of its top left pixel.
  void append_blits(uint32_t patch, Box box, Range channels, pixels::BlitJob job, BlitJobs& jobs) const;
  void append_fill_blits(uint32_t patch, Box box, Range channels, BlitJobs& jobs) const;
  void validate_bit_depth(const TileRequest& request, uint32_t patch) const;

  DecodeTasks tasks_;
  bool is_on_device_;
};

}  // namespace subband
