// Encodes an image whose tiles the caller supplies in raster order.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "encoder/encode_item.h"
#include "encoder/state.h"

namespace subband {

// Each tile meets `layer_targets` by itself, so the file does not depend on how the tiles are divided among calls.
class TileStreamEncoder {
 public:
  // `picture` describes the whole image; its planes' `data` and strides are ignored. The only options for rate control
  // are `step` and `layer_targets`.
  TileStreamEncoder(const Picture& picture, const EncodeOptions& options,
                    std::vector<j2k::ProgressionVolume> progression_changes = {});

  [[nodiscard]] const j2k::ReferenceGrid& get_grid() const { return parameters_.codestream.main_header.grid; }
  [[nodiscard]] uint32_t get_encoded_tile_count() const { return encoded_tile_count_; }

  // Encodes the next tiles and passes them to `sink`. Each has the picture's planes, with `data` at the tile's first
  // sample in host memory. The last tile completes the file, which rewrites the headers at offset 0 if an earlier call
  // wrote them and they contain lengths.
  void encode_tiles(std::span<const std::vector<Samples>> tiles, const StripSink& sink, Encoder::State& state);

 private:
  [[nodiscard]] std::vector<uint64_t> compute_byte_budgets(const CodestreamPlan& plan) const;

  EncodeOptions options_;
  j2k::EncodeParameters parameters_;
  std::vector<uint32_t> channel_counts_;
  j2k::FilePrefix prefix_;
  std::vector<j2k::TlmEntry> tile_parts_;
  uint64_t tile_bytes_ = 0;
  uint32_t encoded_tile_count_ = 0;
};

}  // namespace subband
