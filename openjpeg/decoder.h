// The codec that opj_create_decompress returns. Each public method implements the opj_ function of that name.
#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "codec.h"
#include "codecs/j2k/codestream/tile_part_index.h"
#include "codecs/j2k/container/file_headers.h"
#include "core/codec.h"
#include "image.h"
#include "stream.h"
#include "window_predictor.h"

namespace subband::openjpeg {

class OpjDecoder final : public OpjCodec {
 public:
  struct TileHeader {
    uint32_t index;
    Box bounds;
    // The size of the tile's packed components.
    uint32_t byte_count;
    uint32_t component_count;
  };

  using OpjCodec::OpjCodec;

  void setup_decoder(const opj_dparameters_t& parameters);
  void set_strict_mode(bool is_strict);
  ImagePtr read_header(Stream& stream);
  void set_decoded_resolution_factor(uint32_t reduce);
  void set_decoded_components(std::span<const uint32_t> components);
  // An area of all zeros selects the whole image.
  void set_decode_area(opj_image_t& image, int32_t x0, int32_t y0, int32_t x1, int32_t y1);
  // Decodes the area within the bounds of `image`. It may be called any number of times.
  void decode(Stream& stream, opj_image_t& image);
  void get_decoded_tile(Stream& stream, opj_image_t& image, uint32_t tile_index);
  // Returns the next tile in raster order that intersects the decode area, or nothing after the last.
  [[nodiscard]] std::optional<TileHeader> read_tile_header() const;
  void decode_tile_data(Stream& stream, uint32_t tile_index, std::span<uint8_t> destination);

  // Throws unless `read_header` has succeeded.
  [[nodiscard]] const j2k::MainHeader& get_main_header() const;

 private:
  [[nodiscard]] const j2k::ReferenceGrid& get_grid() const { return get_main_header().grid; }
  [[nodiscard]] Box get_image_bounds() const { return {get_grid().x.image, get_grid().y.image}; }
  // Returns the samples of `component` at the current reduction that lie in `area` of the reference grid.
  [[nodiscard]] Box get_sample_box(Box area, uint32_t component) const;
  [[nodiscard]] opj_image_comp_t make_component_header(Box area, uint32_t component) const;
  [[nodiscard]] OwnedComponent allocate_component(Box area, uint32_t index) const;
  // Sets the bounds of `image`, and gives it all components without samples.
  void reset_image(opj_image_t& image, Box area) const;
  // Throws if a palette has given `image` more components than the codestream has.
  void check_component_count(const opj_image_t& image) const;
  // `requested_area` is the area or tile before it was clipped to the image.
  void decode_image(Stream& stream, opj_image_t& image, Box requested_area);
  // These return the selected components of `area`, in the order of the selection.
  std::vector<OwnedComponent> decode_components(Stream& stream, Box area);
  std::vector<OwnedComponent> decode_with_read_ahead(Stream& stream, Box area);
  // Returns null if `area` has no sample at the current reduction.
  DecodePlanPtr make_plan(Stream& stream, Box area);
  // Returns whether the stream has all tile-parts of each tile that intersects `area`.
  bool has_complete_tiles(Box area);
  void run_plan(const DecodePlan& plan, std::span<const PixelView> outputs);
  void report_new_warnings(std::span<const std::string> warnings);

  uint32_t reduce_ = 0;
  std::optional<int> layer_count_;
  bool allows_partial_ = false;
  bool ignores_color_boxes_ = false;
  // Empty for all components.
  std::vector<uint32_t> selected_components_;
  Box decode_area_;
  // `decode_area_` before it was clipped to the image.
  Box requested_area_;
  // The tile after the last one that `decode_tile_data` decoded.
  uint32_t next_tile_index_ = 0;

  struct DecodedArea {
    Box area;
    std::vector<OwnedComponent> components;
  };
  WindowPredictor predictor_;
  // Each method that changes the decoding parameters empties it.
  DecodedArea read_ahead_;

  std::optional<StreamSource> source_;
  std::optional<j2k::FileHeaders> headers_;
  std::vector<uint8_t> color_box_;
  std::unique_ptr<ImageReader> reader_;
  // It is built only for a truncated stream.
  std::optional<j2k::TilePartIndex> tile_part_index_;
  std::set<std::string> reported_warnings_;
};

}  // namespace subband::openjpeg
