#include "plan_rules.h"

#include <rapidcheck.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <span>
#include <stdexcept>

#include "codecs/j2k/plan/fragments.h"
#include "codecs/j2k/wavelet/geometry.h"

#define CHECK_INVARIANT(condition) \
  if (!(condition)) throw std::logic_error(#condition)

namespace subband::test {
namespace {

using j2k::TilePlan;

bool contains(Range range, uint32_t index) { return range.begin <= index && index < range.end; }
bool contains(Box outer, Box inner) {
  return inner.empty() || (intersect(outer.x, inner.x) == inner.x && intersect(outer.y, inner.y) == inner.y);
}

// Tracks which samples of a box are written, and checks that none is written twice.
class Coverage {
 public:
  explicit Coverage(Box box) : box_(box), written_(box.area()) {}

  void write(Box area) {
    CHECK_INVARIANT(!area.empty() && contains(box_, area));
    for (size_t y = area.y.begin; y < area.y.end; ++y) {
      const auto row = written_.begin() + (y - box_.y.begin) * box_.x.size() + (area.x.begin - box_.x.begin);
      CHECK_INVARIANT(std::count(row, row + area.x.size(), 1) == 0);
      std::fill_n(row, area.x.size(), 1);
    }
  }
  [[nodiscard]] bool is_full() const { return std::ranges::count(written_, 0) == 0; }

 private:
  Box box_;
  std::vector<uint8_t> written_;
};

ByteString concatenate_fragments(const BlockJob& job) {
  ByteString bytes;
  for_each_fragment(job, [&](Fragment fragment) { bytes.insert(bytes.end(), fragment.begin(), fragment.end()); });
  return bytes;
}

void check_segment_lengths(const BlockJob& job) {
  const ByteString bytes = concatenate_fragments(job);
  uint64_t total = 0;
  size_t offset = 0;
  for (int pass = 0; pass < job.pass_count; ++pass) {
    const bool ends = (job.style & block_style::kTerminateEachPass) != 0 || (pass >= 9 && pass % 3 != 1);
    if (!ends && pass + 1 != job.pass_count) continue;
    CHECK_INVARIANT(offset + 4 <= job.length);
    for (int shift = 0; shift < 32; shift += 8) total += uint64_t{bytes[offset++]} << shift;
  }
  CHECK_INVARIANT(offset + total == job.length);
}

void check_block(const BlockJob& job, CoefficientType coefficient_type) {
  CHECK_INVARIANT(job.width <= 1024 && job.height <= 1024 &&
                  std::bit_ceil(job.width) * std::bit_ceil(job.height) <= 4096);
  CHECK_INVARIANT(job.bit_planes <= kMaxBitPlanes && job.roi_shift <= job.bit_planes);
  const int bits = job.bit_planes - job.roi_shift + job.fraction_bits;
  CHECK_INVARIANT((coefficient_type != CoefficientType::int16 || bits <= 15) &&
                  (coefficient_type != CoefficientType::int32 || bits <= 31));
  if (job.pass_count == 0) {
    CHECK_INVARIANT(job.coder == BlockCoder::ht && job.length == 0);
    return;
  }
  const int planes = job.bit_planes - job.zero_bit_planes;
  CHECK_INVARIANT(planes > 0);
  if (job.coder == BlockCoder::ht) {
    CHECK_INVARIANT(job.pass_count <= (planes == 1 ? 1 : 3) && job.cleanup_length >= 2 &&
                    job.cleanup_length <= job.length);
  } else {
    CHECK_INVARIANT(job.pass_count <= 3 * planes - 2);
    if ((job.style & (block_style::kBypass | block_style::kTerminateEachPass)) != 0) check_segment_lengths(job);
  }
}

void check_wavelet(const J2kDecodePlan& plan, const TilePlan& tile, const WaveletJob& job,
                   const std::vector<Coverage>& planes) {
  CHECK_INVARIANT(contains(tile.planes, job.output));
  const Plane& output = plan.planes[job.output];
  CHECK_INVARIANT(contains(job.bounds, output.box) && output.coefficient_type != CoefficientType::int16);
  for (int band = 0; band < 4; ++band) {
    CHECK_INVARIANT(contains(tile.planes, job.bands[band]) && planes[job.bands[band]].is_full());
    const Plane& plane = plan.planes[job.bands[band]];
    CHECK_INVARIANT(contains(plane.box, get_subband_support(output.box, job.bounds, static_cast<Orientation>(band),
                                                            get_filter_radius(output.coefficient_type))));
    CHECK_INVARIANT(plane.coefficient_type ==
                    (band != 0 && plan.planes[job.bands[1]].coefficient_type == CoefficientType::int16
                         ? CoefficientType::int16
                         : output.coefficient_type));
    CHECK_INVARIANT(output.coefficient_type != CoefficientType::float32 ||
                    (std::isfinite(job.scales[band]) && job.scales[band] > 0));
  }
}

// Coordinates may be clamped to the plane only at the component's edge, which is less than `subsampling` pixels away.
bool covers_pixels(Range plane, Range pixels, uint32_t subsampling) {
  return pixels.begin / subsampling + 1 >= plane.begin && (pixels.end - 1) / subsampling < plane.end &&
         (subsampling != 1 || pixels.begin >= plane.begin);
}

void check_store(const J2kDecodePlan& plan, const TilePlan& tile, const OutputJob& job,
                 std::vector<std::vector<Coverage>>& outputs) {
  CHECK_INVARIANT(job.channel_count >= 1 && job.channel_count <= kMaxJobChannels);
  int colors = 0;
  for (const Channel& channel : std::span(job.channels, job.channel_count)) {
    CHECK_INVARIANT(contains(tile.planes, channel.plane) && channel.bits >= 1 && channel.bits <= 38);
    const Plane& plane = plan.planes[channel.plane];
    CHECK_INVARIANT(!plane.box.empty() && plane.coefficient_type != CoefficientType::int16 &&
                    (channel.bits <= 30 || plane.coefficient_type != CoefficientType::int32));
    const bool may_be_placeholder =
        plane.box == Box{{0, 1}, {0, 1}} && channel.subsampling_x * channel.subsampling_y > 1;
    CHECK_INVARIANT(may_be_placeholder || (covers_pixels(plane.box.x, job.box.x, channel.subsampling_x) &&
                                           covers_pixels(plane.box.y, job.box.y, channel.subsampling_y)));
    CHECK_INVARIANT(channel.palette == kNone ||
                    (channel.palette_size != 0 && channel.palette + channel.palette_size <= plan.palettes.size()));
    if (channel.output == kNone) continue;
    outputs.at(channel.output).at(channel.output_channel).write(job.box);
    colors += channel.output_channel < 3 ? 1 : 0;
  }
  CHECK_INVARIANT(job.ycbcr_bits == 0 || (colors == 3 && job.ycbcr_bits <= 16));
  if (job.transform == ComponentTransform::none) return;
  CHECK_INVARIANT(job.channel_count >= 3);
  const Plane& first = plan.planes[job.channels[0].plane];
  CHECK_INVARIANT((first.coefficient_type == CoefficientType::float32) ==
                  (job.transform == ComponentTransform::irreversible));
  for (const Channel& channel : std::span(job.channels, 3)) {
    CHECK_INVARIANT(plan.planes[channel.plane].box == first.box &&
                    plan.planes[channel.plane].coefficient_type == first.coefficient_type);
    CHECK_INVARIANT(channel.subsampling_x == job.channels[0].subsampling_x &&
                    channel.subsampling_y == job.channels[0].subsampling_y);
  }
}

void check_plan(const J2kDecodePlan& plan) {
  std::vector<Coverage> planes;
  planes.reserve(plan.planes.size());
  for (const Plane& plane : plan.planes) planes.emplace_back(plane.box);
  std::vector<std::vector<Coverage>> outputs;
  outputs.reserve(plan.outputs.size());
  for (const Output& output : plan.outputs) outputs.emplace_back(output.channels, Coverage(output.box));
  CHECK_INVARIANT(plan.block_offsets.size() == plan.blocks.size());
  for (const TilePlan& tile : plan.tiles) {
    for (const BlockJob& job : std::span(plan.blocks).subspan(tile.blocks.begin, tile.blocks.size())) {
      CHECK_INVARIANT(contains(tile.planes, job.plane));
      check_block(job, plan.planes[job.plane].coefficient_type);
      planes[job.plane].write({{job.x, job.x + job.width}, {job.y, job.y + job.height}});
    }
    for (const WaveletJob& job : std::span(plan.wavelets).subspan(tile.wavelets.begin, tile.wavelets.size())) {
      check_wavelet(plan, tile, job, planes);
      planes[job.output].write(plan.planes[job.output].box);
    }
    for (const OutputJob& job : std::span(plan.pixel_jobs).subspan(tile.pixel_jobs.begin, tile.pixel_jobs.size())) {
      check_store(plan, tile, job, outputs);
    }
  }
  CHECK_INVARIANT(std::ranges::all_of(planes, &Coverage::is_full));
  for (const auto& channels : outputs) CHECK_INVARIANT(std::ranges::all_of(channels, &Coverage::is_full));
}

}  // namespace

std::string find_violated_invariant(const J2kDecodePlan& plan) {
  try {
    check_plan(plan);
  } catch (const std::logic_error& error) {
    return error.what();
  }
  return {};
}

std::vector<ExpectedBlock> get_coded_blocks(const J2kDecodePlan& plan) {
  std::vector<ExpectedBlock> blocks;
  for (const BlockJob& job : plan.blocks) {
    if (job.pass_count == 0) continue;
    blocks.push_back(
        {{job.x, job.y, job.width, job.height, static_cast<int>(job.orientation),
          job.coder == BlockCoder::classic ? 1 : 0, job.pass_count, job.zero_bit_planes, job.cleanup_length},
         concatenate_fragments(job)});
  }
  std::ranges::sort(blocks);
  return blocks;
}

uint32_t generate_seed() { return *rc::gen::noShrink(rc::gen::resize(100, rc::gen::arbitrary<uint32_t>())); }

Request make_random_request(const Info& info, std::mt19937& random) {
  for (;;) {
    Request request;
    Rect& rect = request.region.emplace();
    rect.x = draw_in_range(random, 0, info.width - 1);
    rect.y = draw_in_range(random, 0, info.height - 1);
    rect.width = draw_in_range(random, 1, info.width - rect.x);
    rect.height = draw_in_range(random, 1, info.height - rect.y);
    request.reduce = draw_in_range(random, 0, 1) * draw_in_range(random, 0, info.levels);
    request.layers = draw_in_range(random, 1, info.layers);
    const auto is_nonempty_after_reduction = [&](int64_t begin, int64_t size) {
      return (begin - 1) >> request.reduce != (begin + size - 1) >> request.reduce;
    };
    if (is_nonempty_after_reduction(info.origin_x + rect.x, rect.width) &&
        is_nonempty_after_reduction(info.origin_y + rect.y, rect.height))
      return request;
  }
}

}  // namespace subband::test
