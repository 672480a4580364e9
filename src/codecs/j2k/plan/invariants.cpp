#include "codecs/j2k/plan/invariants.h"

#include <bit>

#include "base/assert.h"

namespace subband::j2k {
namespace {

bool contains(Range outer, Range inner) { return outer.begin <= inner.begin && inner.end <= outer.end; }
bool contains(Box outer, Box inner) { return contains(outer.x, inner.x) && contains(outer.y, inner.y); }

const Plane& get_plane(const TileView& item, uint32_t index) {
  SUBBAND_ASSERT(contains(item.tile->planes, {index, index + 1}));
  return item.arrays->planes[index];
}

void assert_block_job(const TileView& item, const BlockJob& job) {
  SUBBAND_ASSERT(job.width >= 1 && job.width <= 1024 && job.height >= 1 && job.height <= 1024);
  SUBBAND_ASSERT(std::bit_ceil(job.width) * std::bit_ceil(job.height) <= 4096);
  SUBBAND_ASSERT(job.bit_planes <= kMaxBitPlanes && job.roi_shift <= job.bit_planes);
  const Plane& plane = get_plane(item, job.plane);
  SUBBAND_ASSERT(contains(plane.box, {{job.x, job.x + job.width}, {job.y, job.y + job.height}}));
}

void assert_wavelet_job(const TileView& item, const WaveletJob& job) {
  const Plane& output = get_plane(item, job.output);
  SUBBAND_ASSERT(!output.box.empty() && contains(job.bounds, output.box) &&
                 output.coefficient_type != CoefficientType::int16);
  for (const uint32_t index : job.bands) {
    const CoefficientType coefficient_type = get_plane(item, index).coefficient_type;
    SUBBAND_ASSERT(coefficient_type == output.coefficient_type ||
                   (coefficient_type == CoefficientType::int16 && index != job.bands[0]));
  }
}

void assert_pixel_job(const DecodeWorkItem& item, const OutputJob& job) {
  const std::vector<Output>& outputs = item.task->plan->outputs;
  for (const Channel& channel : std::span(job.channels, job.channel_count)) {
    const Plane& plane = get_plane(item, channel.plane);
    SUBBAND_ASSERT(!plane.box.empty() && channel.subsampling_x >= 1 && channel.subsampling_y >= 1);
    SUBBAND_ASSERT(channel.palette == kNone || channel.palette + channel.palette_size <= item.plan->palettes.size());
    if (channel.output == kNone) continue;
    SUBBAND_ASSERT(channel.output < outputs.size());
    const Output& output = outputs[channel.output];
    SUBBAND_ASSERT(contains(output.box, job.box) && channel.output_channel < output.channels);
  }
}

void assert_pixel_job(const EncodeWorkItem& item, const InputJob& job) {
  for (const InputChannel& channel : std::span(job.channels, job.channel_count)) {
    SUBBAND_ASSERT(get_plane(item, channel.plane).box == job.box);
    SUBBAND_ASSERT(item.task->sample_source != nullptr || channel.input < item.task->inputs.size());
  }
}

void assert_decoded_block(const BlockJob& job, CoefficientType coefficient_type) {
  const int magnitude_bits = job.bit_planes - job.roi_shift + job.fraction_bits;
  SUBBAND_ASSERT(coefficient_type != CoefficientType::int16 || magnitude_bits <= 15);
  SUBBAND_ASSERT(coefficient_type != CoefficientType::int32 || magnitude_bits <= 31);
  if (job.pass_count == 0) return;
  const int coded_bit_planes = job.bit_planes - job.zero_bit_planes;
  SUBBAND_ASSERT(coded_bit_planes > 0);
  if (job.coder == BlockCoder::ht) {
    SUBBAND_ASSERT(job.pass_count <= (coded_bit_planes == 1 ? 1 : 3));
    SUBBAND_ASSERT(job.cleanup_length >= 2 && job.cleanup_length <= job.length);
  } else {
    SUBBAND_ASSERT(job.pass_count <= (3 * coded_bit_planes) - 2);
  }
}

template <class Item>
void assert_items(std::span<const Item> items) {
  if (!kAssertionsEnabled) return;
  for (const Item& item : items) {
    const TilePlan& tile = *item.tile;
    const auto& plan = *item.plan;
    SUBBAND_ASSERT(tile.planes.end <= plan.planes.size() && tile.blocks.end <= plan.blocks.size());
    SUBBAND_ASSERT(tile.wavelets.end <= plan.wavelets.size());
    for (const BlockJob& job : item.get_blocks()) assert_block_job(item, job);
    for (const WaveletJob& job : item.get_wavelets()) assert_wavelet_job(item, job);
    if constexpr (Item::kHasPixelJobs) {
      SUBBAND_ASSERT(tile.pixel_jobs.end <= plan.pixel_jobs.size());
      for (const auto& job : item.get_pixel_jobs()) {
        SUBBAND_ASSERT(!job.box.empty() && job.channel_count >= 1 && job.channel_count <= kMaxJobChannels);
        SUBBAND_ASSERT(job.transform == ComponentTransform::none || job.channel_count >= 3);
        assert_pixel_job(item, job);
      }
    }
    if constexpr (Item::kDecodesBlocks) {
      SUBBAND_ASSERT(plan.block_offsets.size() == plan.blocks.size());
      for (const BlockJob& job : item.get_blocks())
        assert_decoded_block(job, get_plane(item, job.plane).coefficient_type);
    }
  }
}

}  // namespace

void assert_invariants(std::span<const DecodeWorkItem> items) { assert_items(items); }
void assert_invariants(std::span<const EncodeWorkItem> items) { assert_items(items); }
void assert_invariants(std::span<const RecodeWorkItem> items) { assert_items(items); }

}  // namespace subband::j2k
