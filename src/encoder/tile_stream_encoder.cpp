#include "encoder/tile_stream_encoder.h"

#include <algorithm>
#include <utility>

#include "base/assert.h"
#include "base/thread_pool.h"
#include "encoder/encode_batch.h"
#include "encoder/input_validation.h"
#include "encoder/output_assembly.h"
#include "runtime/errors.h"

namespace subband {

TileStreamEncoder::TileStreamEncoder(const Picture& picture, const EncodeOptions& options,
                                     std::vector<j2k::ProgressionVolume> progression_changes)
    : options_(j2k::resolve_options(options)),
      parameters_(j2k::derive_encode_parameters(picture, options_)),
      channel_counts_(get_plane_channels(picture)) {
  SUBBAND_ASSERT(!options.quality && !options.bpp && options.layer_bpp.empty());
  j2k::CodestreamParameters& codestream = parameters_.codestream;
  codestream.progression_changes = std::move(progression_changes);
  size_t tlm_entry_count = 0;
  for (uint32_t tile = 0; codestream.writes_tlm && tile < get_grid().get_tile_count(); ++tile)
    tlm_entry_count += j2k::make_packet_sequence(codestream, {tile, tile + 1}).tiles.front().tile_part_count;
  std::vector<uint8_t> main_header;
  ByteWriter writer(main_header);
  j2k::write_main_header(codestream, writer);
  prefix_ = {make_boxes(picture, get_grid(), options_), main_header, tlm_entry_count};
}

// Gives the tile its area's share of each layer's size.
std::vector<uint64_t> TileStreamEncoder::compute_byte_budgets(const CodestreamPlan& plan) const {
  // The share of a narrow edge tile can be smaller than its headers, which would leave it blank.
  constexpr uint64_t kMinLayerBytes = 32;
  if (options_.layer_targets.empty()) return {};
  const auto image_pixels = static_cast<double>(Box{get_grid().x.image, get_grid().y.image}.area());
  const auto tile_pixels = static_cast<double>(get_grid().get_tile_bounds(plan.tiles.begin).area());
  const auto header_bytes = static_cast<double>(prefix_.get_bytes().size() + j2k::kEndOfCodestream.size());
  std::vector<uint64_t> budgets;
  for (uint64_t min_bytes = plan.compute_empty_bytes(); const LayerTarget& target : options_.layer_targets) {
    min_bytes += kMinLayerBytes;
    const double bytes = tile_pixels * ((target.bpp.value_or(0) / 8) - (header_bytes / image_pixels));
    budgets.push_back(target.bpp ? std::max(min_bytes, static_cast<uint64_t>(std::clamp(bytes, 0.0, 1e18)))
                                 : j2k::kUnlimited);
  }
  return budgets;
}

void TileStreamEncoder::encode_tiles(std::span<const std::vector<Samples>> tiles, const StripSink& sink,
                                     Encoder::State& state) {
  SUBBAND_ASSERT(!tiles.empty() && tiles.size() <= get_grid().get_tile_count() - encoded_tile_count_);
  std::vector<EncodeItem> items(tiles.size());
  parallel_for(items.size(), state.context.get_thread_count(), [&](size_t index) {
    const auto tile = static_cast<uint32_t>(encoded_tile_count_ + index);
    EncodeItem& item = items[index];
    item.plan = std::make_shared<CodestreamPlan>(parameters_, channel_counts_, Range{tile, tile + 1},
                                                 may_truncate_passes(options_));
    item.is_strip = true;
    item.byte_budgets = compute_byte_budgets(*item.plan);
    item.set_distortion_limits(options_.layer_targets);
    attach_planes(item, tiles[index], Device::cpu(), state);
  });
  std::vector<EncodeItem*> pointers;
  CostEstimate cost;
  for (EncodeItem& item : items) {
    pointers.push_back(&item);
    cost += item.plan->cost;
  }
  encode_items(pointers, cost, options_, state.context);

  uint64_t offset = prefix_.get_bytes().size() + tile_bytes_;
  for (const EncodeItem& item : items) {
    if (item.exception) throw to_error(item.exception);
    j2k::append_tile_part_lengths(item.output.data, tile_parts_);
    tile_bytes_ += item.output.data.size();
  }
  const bool is_first_call = encoded_tile_count_ == 0;
  encoded_tile_count_ += static_cast<uint32_t>(items.size());
  const bool is_last_call = encoded_tile_count_ == get_grid().get_tile_count();
  if (is_last_call) prefix_.patch_lengths(tile_bytes_, tile_parts_);
  if (is_first_call) sink(0, prefix_.get_bytes());
  for (const EncodeItem& item : items) sink(std::exchange(offset, offset + item.output.data.size()), item.output.data);
  if (!is_last_call) return;
  sink(offset, j2k::kEndOfCodestream);
  if (!is_first_call && (options_.format != Format::j2k || parameters_.codestream.writes_tlm))
    sink(0, prefix_.get_bytes());
}

}  // namespace subband
