// The plan of one output codestream, or of a strip of its tiles.
#pragma once

#include <cstdint>
#include <variant>
#include <vector>

#include "codecs/j2k/writer/pcrd.h"
#include "codecs/j2k/writer/recode.h"
#include "codecs/j2k/writer/segments.h"
#include "core/cost_estimate.h"
#include "subband/encoder.h"

namespace subband {

// Everything about a codestream that is independent of the samples. All pictures of one shape share it.
struct CodestreamPlan {
  // `may_truncate` is set if rate control may truncate coding passes even with a single layer.
  CodestreamPlan(j2k::EncodeParameters encode_parameters, std::vector<uint32_t> plane_channels, Range tile_range,
                 bool may_truncate);

  explicit CodestreamPlan(j2k::Recoding recoding);

  [[nodiscard]] bool is_recoding() const { return std::holds_alternative<j2k::RecodePlan>(block_plan); }
  [[nodiscard]] const j2k::JobArrays& get_jobs() const {
    return std::visit([](const auto& jobs) -> const j2k::JobArrays& { return jobs; }, block_plan);
  }

  [[nodiscard]] bool is_ht() const {
    return parameters.codestream.main_header.defaults.style->block_style == j2k::kHtBlocks;
  }
  [[nodiscard]] bool recodes_to_classic() const {
    return is_recoding() && std::get<j2k::RecodePlan>(block_plan).target_coder == BlockCoder::classic;
  }
  [[nodiscard]] bool packetizes_on_host() const { return !block_weights.empty() || recodes_to_classic(); }
  [[nodiscard]] uint32_t get_layer_count() const { return parameters.codestream.main_header.tile_style->layer_count; }
  [[nodiscard]] size_t count_tile_parts() const;
  // Returns the size of the tiles if no code-block contributes a coding pass.
  [[nodiscard]] uint64_t compute_empty_bytes() const;

  j2k::EncodeParameters parameters;
  // The channel count of each input plane.
  std::vector<uint32_t> channel_counts;
  Range tiles;
  // Whether PCRD-opt assigns the coding passes to layers after Tier-1 coding.
  bool truncates_passes;
  std::variant<j2k::EncodePlan, j2k::RecodePlan> block_plan;
  j2k::PacketSequence packet_sequence;
  // It is empty unless `truncates_passes` is set or there is a region of interest.
  std::vector<j2k::BlockWeight> block_weights;
  std::vector<uint8_t> main_header;
  CostEstimate cost;
};

// Returns the channel count of each plane.
std::vector<uint32_t> get_plane_channels(const Picture& picture);

// Returns the `may_truncate` of a CodestreamPlan for `options`.
bool may_truncate_passes(const EncodeOptions& options);

}  // namespace subband
