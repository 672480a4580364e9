#include "encoder/encode_item.h"

#include <cmath>
#include <utility>

#include "runtime/errors.h"

namespace subband {

j2k::FilePrefix EncodeItem::make_file_prefix() const {
  return {boxes, plan->main_header, plan->parameters.codestream.writes_tlm ? plan->count_tile_parts() : 0};
}

void EncodeItem::set_distortion_limits(std::span<const LayerTarget> targets) {
  if (targets.empty()) return;
  // The block weights normalize 2^bits to 1, but the peak is 2^bits - 1.
  const j2k::ReferenceGrid& grid = plan->parameters.codestream.main_header.grid;
  double peak_energy = 0;
  for (uint32_t tile = plan->tiles.begin; tile < plan->tiles.end; ++tile) {
    for (const j2k::Component& component : grid.components) {
      peak_energy += static_cast<double>(j2k::subsample(grid.get_tile_bounds(tile), component).area()) *
                     std::pow(1 - std::ldexp(1, -component.bits), 2);
    }
  }
  for (const LayerTarget& target : targets)
    distortion_limits.push_back(target.psnr ? peak_energy * std::pow(10, -*target.psnr / 10) : 0);
}

void EncodeItem::append_result(EncodedBatch& batch) {
  if (exception) {
    const Error error = to_error(exception);
    batch.errors.push_back({batch.outputs.size(), error.code(), error.what()});
  }
  batch.outputs.push_back(exception ? Bytes{} : std::move(output));
}

}  // namespace subband
