#pragma once

#include <cstdint>
#include <span>

#include "base/arena.h"
#include "codecs/j2k/cpu/tile_group.h"
#include "codecs/j2k/wavelet/strip_synthesis.h"

namespace subband::j2k {

using DecodeGroup = TileGroup<DecodeWorkItem>;

// Decodes one work item from the top down in row bands. Each plane is a ring buffer of the rows that the row bands in
// flight access.
class TileDecoder {
 public:
  TileDecoder(const DecodeWorkItem& item, const DecodeGroup& group, ArenaScope& arena);

  [[nodiscard]] const DecodeWorkItem& get_item() const { return *item_; }
  [[nodiscard]] const PlaneView& get_plane(uint32_t plane_index) const {
    return planes_[item_->get_local_index(plane_index)];
  }

  // Returns, for each of the item's code-blocks, the first row band that depends on it.
  [[nodiscard]] std::span<const uint32_t> get_block_row_bands() const { return block_row_bands_; }

  [[nodiscard]] const wavelet::CodedCells& get_coded_cells(uint32_t plane_index) const {
    return coded_cells_[item_->get_local_index(plane_index)];
  }

  // Returns the rows that `job` must write for `row_band`, excluding those written for earlier row bands.
  [[nodiscard]] Range get_new_rows(const WaveletJob& job, uint32_t row_band) const;

  // Returns whether `write_pixels` runs `job`, whose output plane then has no memory.
  [[nodiscard]] bool is_streamed(const WaveletJob& job) const { return job.depth <= max_streamed_depth_; }

  // In both functions, the columns of `window` must be a strip from `wavelet::for_each_strip`.
  void synthesize(const WaveletJob& job, Box window) const;

  // Also runs the streamed DWT levels, a few rows at a time, so that their output stays in the cache.
  void write_pixels(OutputJob job, Box window) const;

 private:
  [[nodiscard]] Range& get_support(uint32_t row_band, uint32_t local_plane) const {
    return support_[(row_band * planes_.size()) + local_plane];
  }
  [[nodiscard]] wavelet::TilePlanes get_tile_planes() const {
    return {planes_.data(), coded_cells_.data(), writers_.data(), item_->get_wavelets().data(),
            item_->tile->planes.begin};
  }
  void create_coded_cells(ArenaScope& arena);
  void assign_blocks(uint32_t row_band_count, std::span<Range> resident_rows);

  const DecodeWorkItem* item_;
  uint32_t max_streamed_depth_;
  std::span<PlaneView> planes_;
  std::span<uint32_t> writers_;
  std::span<wavelet::CodedCells> coded_cells_;
  // The support region, indexed by row band and plane. If a row band does not depend on a plane, the range is empty and
  // lies at the end of the preceding row band's range.
  std::span<Range> support_;
  std::span<uint32_t> block_row_bands_;
};

}  // namespace subband::j2k
