// The geometry of a decode request: its region, reduction and layers, and the tiles that contribute to it.
#pragma once

#include <cstdint>

#include "base/geometry.h"
#include "codecs/j2k/container/file_headers.h"
#include "codecs/j2k/plan/plans.h"
#include "subband/request.h"

namespace subband::j2k {

// The contribution of one tile to the output of one component, along one axis.
struct TileSpan {
  // The destination range, in output coordinates.
  Range pixels;
  // The source range, in coordinates of the reduced component. It is empty if the component has no sample at all.
  Range samples;
};

// A validated request, in coordinates of the reduced reference grid.
//
// Subsampled components are upsampled by replication: a sample covers as many pixels as the subsampling factor,
// starting at its own position, even across a tile boundary. The first sample also covers any pixels before it.
class DecodeWindow {
 public:
  DecodeWindow(const FileHeaders& headers, const Request& request, OutputKind kind, const Limits& limits);

  // Sets `pixels` to `region` and recomputes `tiles`.
  void select_region(Box region);

  // Sets the outputs, rectangle, color space, palette and container warnings of `plan`.
  void fill_plan_metadata(J2kDecodePlan& plan) const;

  [[nodiscard]] TileSpan get_tile_span_x(uint32_t component, uint32_t tile_x) const {
    return get_tile_span(headers.main_header.grid.x, pixels.x,
                         headers.main_header.grid.components[component].subsampling_x, tile_x);
  }
  [[nodiscard]] TileSpan get_tile_span_y(uint32_t component, uint32_t tile_y) const {
    return get_tile_span(headers.main_header.grid.y, pixels.y,
                         headers.main_header.grid.components[component].subsampling_y, tile_y);
  }

  // Returns whether the request needs every packet of the tile with bounds `tile`, according to the main header.
  [[nodiscard]] bool needs_all_packets(Box tile) const;

  const FileHeaders& headers;
  OutputKind kind;
  int reduce;
  uint32_t layer_count;
  Box pixels;
  // The column and row indices of the tiles that contribute to `pixels`.
  Box tiles;
  // The bit depth of the YCbCr samples that are converted to RGB, or 0 for no conversion.
  uint8_t ycbcr_bits = 0;
  ColorSpace color = ColorSpace::unknown;

 private:
  [[nodiscard]] TileSpan get_tile_span(const GridAxis& axis, Range requested, uint32_t subsampling,
                                       uint32_t tile_index) const;
  [[nodiscard]] Range get_tile_range(const GridAxis& axis, Range requested, uint32_t subsampling) const;
  [[nodiscard]] Output make_component_output(const Component& component) const;
  void resolve_color(Color requested_color);
  void check_output_size(const Limits& limits) const;
  void check_work_budget(const Limits& limits) const;

  bool is_color_ambiguous_ = false;
};

}  // namespace subband::j2k
