#include "encoder/codestream_plan.h"

#include <numeric>
#include <utility>

#include "codecs/j2k/drivers.h"

namespace subband {

CodestreamPlan::CodestreamPlan(j2k::EncodeParameters encode_parameters, std::vector<uint32_t> plane_channels,
                               Range tile_range, bool may_truncate)
    : parameters(std::move(encode_parameters)),
      channel_counts(std::move(plane_channels)),
      tiles(tile_range),
      truncates_passes(get_layer_count() > 1 || may_truncate),
      block_plan(j2k::plan_tiles(parameters.codestream, tiles, channel_counts, truncates_passes)),
      packet_sequence(j2k::make_packet_sequence(parameters.codestream, tiles)),
      cost(j2k::estimate_encode_cost(std::get<j2k::EncodePlan>(block_plan))) {
  if (truncates_passes || parameters.region) block_weights = j2k::compute_block_weights(parameters, tiles);
  ByteWriter out(main_header);
  j2k::write_main_header(parameters.codestream, out);
}

CodestreamPlan::CodestreamPlan(j2k::Recoding recoding)
    : parameters{std::move(recoding.parameters), {}, 0, {}},
      tiles{0, parameters.codestream.main_header.grid.get_tile_count()},
      truncates_passes(false),
      block_plan(std::move(recoding.plan)),
      packet_sequence(j2k::make_packet_sequence(parameters.codestream, tiles)),
      cost(recoding.cost) {
  ByteWriter out(main_header);
  j2k::write_main_header(parameters.codestream, out);
}

size_t CodestreamPlan::count_tile_parts() const {
  return std::transform_reduce(packet_sequence.tiles.begin(), packet_sequence.tiles.end(), size_t{0}, std::plus(),
                               [](const j2k::TileJob& tile) { return tile.tile_part_count; });
}

uint64_t CodestreamPlan::compute_empty_bytes() const {
  const std::vector<CodedBlock> blocks(get_jobs().blocks.size());
  return j2k::packetize_tiles(packet_sequence, get_jobs().tiles, {blocks.data(), nullptr, get_layer_count()});
}

std::vector<uint32_t> get_plane_channels(const Picture& picture) {
  std::vector<uint32_t> channels;
  for (const Samples& plane : picture.planes) channels.push_back(static_cast<uint32_t>(plane.channels));
  return channels;
}

bool may_truncate_passes(const EncodeOptions& options) {
  return (options.bpp && options.coder == Coder::classic) || !options.layer_targets.empty();
}

}  // namespace subband
