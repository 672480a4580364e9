#pragma once

#include <cstdint>

#include "base/fail.h"
#include "subband/request.h"

namespace subband::j2k {

// Charges the work of one request against Limits before that work is done.
class WorkBudget {
 public:
  WorkBudget(const Limits& limits, uint64_t codestream_bytes)
      : limits_(limits), base_resolution_quota_(8 * codestream_bytes) {}

  void charge_resolutions(uint64_t count) {
    resolution_count_ += count;
    if (resolution_count_ > base_resolution_quota_ &&
        resolution_count_ - base_resolution_quota_ > limits_.resolutions) {
      fail(ErrorCode::limit_exceeded,
           "the request visits {} or more tile-component resolutions; the limit `resolutions` allows {} for this "
           "codestream",
           resolution_count_, base_resolution_quota_ + limits_.resolutions);
    }
  }

  void charge_blocks(uint64_t count) {
    block_count_ += count;
    if (block_count_ > limits_.blocks) {
      fail(ErrorCode::limit_exceeded, "the request needs {} or more code-blocks; the limit `blocks` is {}",
           block_count_, limits_.blocks);
    }
  }

  void check_packet_count(uint32_t tile_index, double count) const {
    if (count > static_cast<double>(limits_.packets)) {
      fail(ErrorCode::limit_exceeded, "tile {} has {:.0f} packets; the limit `packets` is {}", tile_index, count,
           limits_.packets);
    }
  }

 private:
  const Limits& limits_;
  // Each codestream byte allows eight resolutions in addition to `Limits::resolutions`.
  uint64_t base_resolution_quota_;
  uint64_t resolution_count_ = 0;
  uint64_t block_count_ = 0;
};

}  // namespace subband::j2k
