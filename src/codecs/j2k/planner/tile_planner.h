#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "base/object_pool.h"
#include "codecs/j2k/codestream/tile.h"
#include "codecs/j2k/codestream/work_budget.h"
#include "codecs/j2k/planner/block_jobs.h"
#include "codecs/j2k/planner/decode_window.h"
#include "codecs/j2k/planner/output_jobs.h"

namespace subband::j2k {

// Computes which precincts and code-blocks of one tile a window depends on, and then adds the tile's Tier-1, inverse
// DWT and output jobs.
class TilePlanner {
 public:
  // `scratch` must outlive the planner.
  TilePlanner(const DecodeWindow& decode_window, const Tile& tile, ObjectPool& scratch, WorkBudget& budget);

  // Returns one request for each entry of `Tile::get_resolutions`.
  [[nodiscard]] std::span<const ResolutionRequest> get_requests() const { return requests_; }

  // Call this after `Tile::read_packet_headers` has parsed the packets for `get_requests`.
  void add_jobs(J2kDecodePlan& plan, BlockJobBuilder& block_builder, OutputJobBuilder& output_builder);

  // For a caller that makes the block jobs itself: adds all other jobs. `get_requested_bands` is valid afterward.
  void add_reconstruction_jobs(J2kDecodePlan& plan, OutputJobBuilder& output_builder);
  void get_requested_bands(uint32_t resolution, RequestedBands& bands) const;
  [[nodiscard]] uint64_t get_block_count() const { return block_count_; }

 private:
  struct Band {
    Box bounds;
    // The partition indices of the required code-blocks.
    Box blocks;
    uint32_t plane = kNone;
    uint8_t bit_planes = 0;
    // The dequantized value of the integer 1 in `plane`. Only the irreversible (9/7) path uses it.
    float step_size = 0;
  };
  using Bands = std::array<Band, 3>;

  [[nodiscard]] uint32_t get_top_resolution(uint32_t component) const;
  void select_mct();
  [[nodiscard]] Box align_mct_window(Box window) const;
  bool try_copy_previous_component(uint32_t component, Box window);
  void compute_support_regions(uint32_t component, Box window);
  void compute_step_sizes(uint32_t component);
  [[nodiscard]] CoefficientType get_working_type(uint32_t component) const;
  void add_dwt_jobs(uint32_t component, CoefficientType working_type, J2kDecodePlan& plan);
  [[nodiscard]] BlockJob get_block_template(uint32_t resolution, uint32_t band) const;
  void add_blocks(J2kDecodePlan& plan, BlockJobBuilder& block_builder);
  void add_missing_precincts(uint32_t index, J2kDecodePlan& plan) const;
  void reserve_jobs(J2kDecodePlan& plan) const;

  const DecodeWindow& decode_window_;
  const Tile& tile_;
  ObjectPool& scratch_;
  ComponentTransform transform_ = ComponentTransform::none;
  std::span<ResolutionRequest> requests_;
  std::span<Bands> bands_;
  std::span<ReconstructedComponent> reconstructed_;
  uint64_t block_count_ = 0;
};

}  // namespace subband::j2k
