// Output jobs: inverse MCT, DC level shift, palette, upsampling and YCbCr conversion.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "codecs/j2k/plan/plans.h"
#include "codecs/j2k/planner/decode_window.h"

namespace subband::j2k {

// One tile-component after Tier-1 decoding and the inverse DWT.
struct ReconstructedComponent {
  // The destination in output coordinates. It is empty if the tile does not contribute to this component.
  Box pixels;
  uint32_t plane = kNone;
  float scale = 1;
  bool sign_magnitude = false;
};

// Groups the output channels into output jobs.
class OutputJobBuilder {
 public:
  OutputJobBuilder(const DecodeWindow& window, J2kDecodePlan& plan);

  // Call this for each tile of the window, in raster order.
  void add_tile(std::span<const ReconstructedComponent> components, ComponentTransform transform);

  // Returns whether some pixel takes its Y, Cb and Cr from different tiles. Such tiles must share one tile plan.
  [[nodiscard]] bool has_cross_tile_chroma() const { return has_cross_tile_chroma_; }
  // With cross-tile chroma, adds the Y, Cb and Cr jobs once all tiles of the window have been added. The window may
  // then select another region.
  void add_deferred_jobs();

 private:
  [[nodiscard]] uint32_t get_channel_count() const;
  [[nodiscard]] uint32_t get_component_index(uint32_t channel) const;
  // `channel` is kNone for a component that is an input of the MCT but is not written to the output.
  [[nodiscard]] Channel make_channel(uint32_t channel, uint32_t component, const ReconstructedComponent& source) const;
  void add_mct_jobs(std::span<const ReconstructedComponent> components, ComponentTransform transform);

  const DecodeWindow& window_;
  J2kDecodePlan& plan_;
  bool has_cross_tile_chroma_ = false;
  // With cross-tile chroma, this holds Y, Cb and Cr of each tile until `add_deferred_jobs`.
  std::vector<ReconstructedComponent> deferred_components_;
};

}  // namespace subband::j2k
