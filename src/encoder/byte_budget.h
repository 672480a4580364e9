// Converts bit rates into byte budgets for rate control.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "base/fail.h"
#include "encoder/encode_item.h"

namespace subband {

inline bool has_byte_budget(const EncodeOptions& options) {
  return options.bpp || !options.layer_bpp.empty() || !options.layer_targets.empty();
}

// The bytes that `bpp`, `layer_bpp` and `layer_targets` leave for code-block data, per layer. `empty_file_bytes` is the
// size without it.
class ByteBudget {
 public:
  ByteBudget(const EncodeOptions& options, const j2k::ReferenceGrid& grid, uint64_t empty_file_bytes) {
    const auto pixels = static_cast<double>(Box{grid.x.image, grid.y.image}.area());
    const auto get_file_bytes = [&](double bpp) { return static_cast<uint64_t>(std::min(bpp * pixels / 8, 1e18)); };
    const auto get_payload_bytes = [&](double bpp) {
      return std::max(get_file_bytes(bpp), empty_file_bytes) - empty_file_bytes;
    };
    remaining_bytes_.resize(options.layers, j2k::kUnlimited);
    std::ranges::transform(options.layer_bpp, remaining_bytes_.begin(), get_payload_bytes);
    std::ranges::transform(options.layer_targets, remaining_bytes_.begin(), [&](const LayerTarget& target) {
      return target.bpp ? get_payload_bytes(*target.bpp) : j2k::kUnlimited;
    });
    if (!options.bpp) return;
    if (get_file_bytes(*options.bpp) < empty_file_bytes) {
      fail(ErrorCode::invalid_argument, "bpp={} allows {} bytes, but the headers alone take {}", *options.bpp,
           get_file_bytes(*options.bpp), empty_file_bytes);
    }
    remaining_bytes_.back() = get_payload_bytes(*options.bpp);
    tolerance_bytes_ = get_file_bytes(*options.bpp) / 52;
  }

  // Assigns `fraction` of the remaining budget to `item`, whose tiles take `empty` bytes without code-block data.
  void grant(EncodeItem& item, uint64_t empty_bytes, double fraction) {
    const auto get_fraction = [&](uint64_t bytes) {
      return std::min(bytes, static_cast<uint64_t>(fraction * static_cast<double>(bytes)));
    };
    item.byte_budgets = remaining_bytes_;
    for (size_t layer = 0; layer < remaining_bytes_.size(); ++layer) {
      if (remaining_bytes_[layer] == j2k::kUnlimited) continue;
      item.byte_budgets[layer] = empty_bytes + get_fraction(remaining_bytes_[layer]);
      remaining_bytes_[layer] -= get_fraction(remaining_bytes_[layer]);
    }
    tolerance_bytes_ -= item.tolerance_bytes = get_fraction(tolerance_bytes_);
  }

  void return_unused(uint64_t bytes) { remaining_bytes_.back() += bytes; }

 private:
  std::vector<uint64_t> remaining_bytes_;
  uint64_t tolerance_bytes_ = 0;
};

}  // namespace subband
