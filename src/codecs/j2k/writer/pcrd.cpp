#include "codecs/j2k/writer/pcrd.h"

#include <algorithm>
#include <cmath>

namespace subband::j2k {
namespace {

// The estimated packet header bytes for including one code-block in a layer.
constexpr uint32_t kHeaderBytes = 2;

// An edge of the convex hull of a code-block's rate-distortion curve. `slope` is the distortion reduction per byte.
struct HullSegment {
  double slope;
  uint32_t block;
  uint32_t bytes;
  uint8_t passes;
  bool is_background;
};

void add_convex_hull(const CodedBlock& block, uint32_t index, BlockWeight weight, std::vector<HullSegment>& segments) {
  const size_t first = segments.size();
  for (uint32_t pass = 0, end = 0; pass < block.pass_count; end = block.truncation_points[pass++].end) {
    double distortion_reduction = double{block.truncation_points[pass].distortion_reduction} * weight.weight;
    uint32_t bytes = block.truncation_points[pass].end - end + (pass == 0 ? kHeaderBytes : 0);
    for (; segments.size() > first && (bytes == 0 || distortion_reduction >= segments.back().slope * bytes);
         segments.pop_back()) {
      distortion_reduction += segments.back().slope * segments.back().bytes;
      bytes += segments.back().bytes;
    }
    segments.push_back(
        {distortion_reduction / bytes, index, bytes, static_cast<uint8_t>(pass + 1), weight.background_shift != 0});
  }
}

// Returns the pass count from `min_passes` to `max_passes` with the least distortion. Within a hull segment a pass can
// increase the distortion, if it moves many similar coefficients away from their reconstruction point.
uint32_t find_best_pass_count(const CodedBlock& block, uint32_t min_passes, uint32_t max_passes) {
  uint32_t best_passes = min_passes;
  double reduction_since_best = 0;
  for (uint32_t pass = min_passes; pass < max_passes; ++pass) {
    reduction_since_best += block.truncation_points[pass].distortion_reduction;
    if (reduction_since_best < 0) continue;
    best_passes = pass + 1;
    reduction_since_best = 0;
  }
  return best_passes;
}

class PcrdOptimizer {
 public:
  PcrdOptimizer(const PacketSequence& sequence, std::span<const TilePlan> tile_plans,
                std::span<const CodedBlock> blocks, std::span<const BlockWeight> weights, size_t layer_count)
      : sequence_(sequence),
        tile_plans_(tile_plans),
        blocks_(blocks),
        layer_count_(layer_count),
        passes_(blocks.size() * layer_count) {
    for (uint32_t index = 0; index < blocks.size(); ++index)
      add_convex_hull(blocks[index], index, weights[index], segments_);
    std::ranges::sort(segments_, {}, [](const HullSegment& segment) {
      return std::tuple(segment.is_background, -segment.slope, segment.block, segment.passes);
    });
    prefix_bytes_.push_back(0);
    for (const HullSegment& segment : segments_) prefix_bytes_.push_back(prefix_bytes_.back() + segment.bytes);
  }

  std::vector<uint8_t> run(std::span<const uint64_t> byte_limits) && {
    const uint64_t empty_size = measure_size();
    const auto total_bytes = static_cast<double>(
        std::min(prefix_bytes_.back(), byte_limits.back() - std::min(byte_limits.back(), empty_size)));
    // With many layers the size ratio shrinks, so that the first layer keeps about 1/1000 of the total.
    const double log2_layer_ratio = std::min(1.0, 10.0 / static_cast<double>(layer_count_));
    // `search_threshold` measures all layers repeatedly, so layers without their own limit are searched in at most 16
    // groups.
    const size_t group_size =
        byte_limits.front() == kUnlimited && byte_limits.back() != kUnlimited ? ceil_div<size_t>(layer_count_, 16) : 1;
    for (; first_layer_ < layer_count_; first_layer_ = last_layer_ + 1, first_segment_ = included_count_) {
      last_layer_ = static_cast<uint32_t>(std::min(first_layer_ + group_size, layer_count_) - 1);
      const auto target_bytes = static_cast<uint64_t>(
          total_bytes * std::exp2(-log2_layer_ratio * static_cast<double>(layer_count_ - 1 - last_layer_)));
      if (byte_limits[last_layer_] != kUnlimited) {
        search_threshold(byte_limits[last_layer_]);
        fill_remaining_bytes(byte_limits[last_layer_]);
      } else if (byte_limits.back() != kUnlimited) {
        search_threshold(empty_size + target_bytes);
      } else {
        include_segments(included_count_ = count_segments_within(target_bytes));
      }
    }
    return std::move(passes_);
  }

  std::vector<uint8_t> run(std::span<const uint64_t> byte_limits, std::span<const double> distortion_limits) && {
    for (; first_layer_ < layer_count_; last_layer_ = ++first_layer_, first_segment_ = included_count_) {
      const size_t required_count = count_required_segments(distortion_limits[first_layer_]);
      const uint64_t byte_limit = byte_limits[first_layer_];
      include_segments(required_count);
      if (byte_limit == kUnlimited || measure_size() <= byte_limit) {
        included_count_ = required_count;
      } else {
        search_threshold(byte_limit);
        fill_remaining_bytes(byte_limit);
      }
    }
    return std::move(passes_);
  }

 private:
  [[nodiscard]] LayeredBlocks get_layered_blocks() const {
    return {blocks_.data(), passes_.data(), static_cast<uint32_t>(layer_count_)};
  }
  [[nodiscard]] uint64_t measure_size() const { return packetize_tiles(sequence_, tile_plans_, get_layered_blocks()); }

  [[nodiscard]] size_t count_segments_within(uint64_t bytes) const {
    return std::max<size_t>(included_count_,
                            std::ranges::upper_bound(prefix_bytes_, bytes) - prefix_bytes_.begin() - 1);
  }

  // Returns the length of the shortest prefix of `segments_` whose remainder removes less than `distortion_limit`.
  [[nodiscard]] size_t count_required_segments(double distortion_limit) const {
    size_t count = segments_.size();
    for (double distortion = 0; distortion_limit > 0 && count > included_count_; --count) {
      distortion += segments_[count - 1].slope * segments_[count - 1].bytes;
      if (distortion > distortion_limit) break;
    }
    return count;
  }

  // Sets the pass count of `block` for `layer` and all later layers.
  void set_pass_count(uint32_t block, size_t layer, uint32_t passes) {
    std::fill_n(&passes_[(block * layer_count_) + layer], layer_count_ - layer, static_cast<uint8_t>(passes));
  }

  // Includes the segments from `first_segment_` to `count`, distributed evenly over the layers of the current group.
  void include_segments(size_t count) {
    const LayeredBlocks blocks = get_layered_blocks();
    for (uint32_t block = 0; block < blocks_.size(); ++block)
      set_pass_count(block, first_layer_, blocks.get_pass_count(block, first_layer_));
    for (size_t index = first_segment_; index < count; ++index) {
      const HullSegment& segment = segments_[index];
      const auto layer = static_cast<uint32_t>(
          first_layer_ + ((index - first_segment_) * (last_layer_ + 1 - first_layer_) / (count - first_segment_)));
      if (segment.passes > blocks.get_pass_count(segment.block, layer + 1))
        set_pass_count(segment.block, layer, segment.passes);
    }
  }

  // Finds the longest prefix of `segments_`, and so the slope threshold, that fits `byte_limit`. Each candidate
  // corrects the estimated size by the previous candidate's error. After six iterations the search falls back to
  // bisection.
  void search_threshold(uint64_t byte_limit) {
    size_t upper_bound = segments_.size() + 1;
    for (size_t candidate = count_segments_within(byte_limit), iteration = 0; upper_bound > included_count_ + 1;
         ++iteration) {
      candidate = iteration < 6 ? std::clamp(candidate, included_count_ + 1, upper_bound - 1)
                                : (included_count_ + upper_bound) / 2;
      include_segments(candidate);
      const uint64_t size = measure_size();
      (size <= byte_limit ? included_count_ : upper_bound) = candidate;
      candidate = count_segments_within(std::max(byte_limit + prefix_bytes_[candidate], size) - size);
    }
    include_segments(included_count_);
  }

  // Fills the bytes left under `byte_limit` with the steepest remaining segments that fit, or with their first passes.
  void fill_remaining_bytes(uint64_t byte_limit) {
    constexpr int kMaxAttempts = 64;
    const LayeredBlocks blocks = get_layered_blocks();
    uint64_t size = measure_size();
    int attempt_count = 0;
    for (const HullSegment& segment : std::span(segments_).subspan(included_count_)) {
      if (size + (byte_limit / 512) >= byte_limit || attempt_count == kMaxAttempts) return;
      const uint32_t previous_passes = blocks.get_pass_count(segment.block, last_layer_ + 1);
      const uint64_t max_block_bytes = byte_limit - size + blocks.get_truncation_length(segment.block, previous_passes);
      uint32_t passes = segment.passes;
      while (passes > previous_passes &&
             blocks.get_truncation_length(segment.block, passes) + (previous_passes == 0 ? kHeaderBytes : 0) >
                 max_block_bytes)
        --passes;
      passes = find_best_pass_count(blocks_[segment.block], previous_passes, passes);
      if (passes <= previous_passes) continue;
      ++attempt_count;
      set_pass_count(segment.block, last_layer_, passes);
      const uint64_t new_size = measure_size();
      if (new_size <= byte_limit)
        size = new_size;
      else
        set_pass_count(segment.block, last_layer_, previous_passes);
    }
  }

  const PacketSequence& sequence_;
  std::span<const TilePlan> tile_plans_;
  std::span<const CodedBlock> blocks_;
  size_t layer_count_;
  std::vector<uint8_t> passes_;
  // The segments by decreasing slope with the ROI first, and the exclusive prefix sum of their sizes.
  std::vector<HullSegment> segments_;
  std::vector<uint64_t> prefix_bytes_;
  // The layers of the current group, and its range in `segments_`.
  uint32_t first_layer_ = 0;
  uint32_t last_layer_ = 0;
  size_t first_segment_ = 0;
  size_t included_count_ = 0;
};

}  // namespace

std::vector<uint8_t> assign_layers(const PacketSequence& sequence, std::span<const TilePlan> tile_plans,
                                   std::span<const CodedBlock> blocks, std::span<const BlockWeight> weights,
                                   std::span<const uint64_t> byte_limits, std::span<const double> distortion_limits) {
  PcrdOptimizer optimizer(sequence, tile_plans, blocks, weights, byte_limits.size());
  return distortion_limits.empty() ? std::move(optimizer).run(byte_limits)
                                   : std::move(optimizer).run(byte_limits, distortion_limits);
}

}  // namespace subband::j2k
