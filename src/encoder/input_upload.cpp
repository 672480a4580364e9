// Uploads planes with arbitrary strides as contiguous runs of bytes. A run includes the gaps between samples, unless it
// would then be more than `kMaxOverhead` times as large as its samples.
#include "encoder/input_upload.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <utility>

#include "simd/non_temporal_copy.h"

namespace subband {
namespace {

class PlaneRuns {
 public:
  // Changes the plane's strides to those of the copy, which starts `offset` bytes into the upload.
  PlaneRuns(Samples& plane, uint64_t offset) : offset(offset), plane_(&plane), run_bytes_(plane.sample_bytes) {
    constexpr uint64_t kMaxOverhead = 3;
    std::array<std::pair<int64_t, int64_t*>, 3> axes{{{plane.channels, &plane.channel_stride},
                                                      {plane.width, &plane.pixel_stride},
                                                      {plane.height, &plane.row_stride}}};
    std::ranges::sort(axes, {}, [](const auto& axis) { return std::abs(*axis.second); });
    uint64_t useful_bytes = run_bytes_;
    for (const auto& [count, stride] : axes) {
      if (count == 1) continue;
      const uint64_t growth = (count - 1) * std::abs(*stride);
      useful_bytes *= count;
      if (outer_count_ == 0 && run_bytes_ + growth <= kMaxOverhead * useful_bytes) {
        run_bytes_ += growth;
        leading_bytes_ += *stride < 0 ? growth : 0;
      } else {
        outer_.at(outer_count_++) = {count, std::exchange(*stride, static_cast<int64_t>(get_size()))};
        run_count_ *= count;
      }
    }
  }

  [[nodiscard]] uint64_t get_size() const { return run_count_ * run_bytes_; }

  // Writes the bytes from `begin` to `end` of the copy to `destination`.
  void gather(uint64_t begin, uint64_t end, std::byte* destination) const {
    while (begin < end) {
      const std::byte* source = static_cast<const std::byte*>(plane_->data) - leading_bytes_ + (begin % run_bytes_);
      auto run = static_cast<int64_t>(begin / run_bytes_);
      for (const auto& [count, stride] : std::span(outer_).first(outer_count_)) {
        source += run % count * stride;
        run /= count;
      }
      const uint64_t count = std::min(run_bytes_ - (begin % run_bytes_), end - begin);
      copy_non_temporal(destination, source, count);
      destination += count;
      begin += count;
    }
  }

  void rebase_plane(const std::byte* upload) const { plane_->data = upload + offset + leading_bytes_; }

  uint64_t offset;

 private:
  Samples* plane_;
  uint64_t run_bytes_;
  uint64_t run_count_ = 1;
  // The distance from the start of the first run to the plane's first sample. It is 0 unless a stride is negative.
  uint64_t leading_bytes_ = 0;
  // The sizes and source strides of the axes that are not merged into a run.
  std::array<std::pair<int64_t, int64_t>, 3> outer_;
  size_t outer_count_ = 0;
};

}  // namespace

std::shared_ptr<void> upload_planes(std::span<EncodeItem* const> items, const EncodeContext& context) {
  std::vector<PlaneRuns> planes;
  uint64_t total_bytes = 0;
  for (EncodeItem* item : items) {
    if (item->is_on_device) continue;
    for (Samples& plane : item->planes)
      total_bytes += round_up<uint64_t>(planes.emplace_back(plane, total_bytes).get_size(), 64);
  }
  if (total_bytes == 0) return nullptr;
  std::shared_ptr<void> memory = context.device->allocate_scratch(total_bytes);
  context.device->upload(memory.get(), total_bytes, context.thread_count,
                         [&](size_t begin, std::span<std::byte> staging) {
                           const uint64_t end = begin + staging.size();
                           for (auto plane = std::ranges::upper_bound(planes, begin, {}, &PlaneRuns::offset) - 1;
                                plane != planes.end() && plane->offset < end; ++plane) {
                             const uint64_t first_byte = std::max<uint64_t>(begin, plane->offset);
                             plane->gather(first_byte - plane->offset, std::min(plane->get_size(), end - plane->offset),
                                           &staging[first_byte - begin]);
                           }
                           store_fence();
                         });
  for (const PlaneRuns& plane : planes) plane.rebase_plane(static_cast<const std::byte*>(memory.get()));
  return memory;
}

}  // namespace subband
