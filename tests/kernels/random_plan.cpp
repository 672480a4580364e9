#include "kernels/random_plan.h"

#include <algorithm>
#include <memory>

#include "codecs/j2k/wavelet/geometry.h"
#include "kernels/ht_writer.h"
#include "pixels/store.h"

namespace subband::test {

std::vector<int64_t> make_random_samples(Random& random, size_t count, uint32_t bit_planes) {
  const uint32_t sparseness = 1U << random.draw_in_range(0, 7);
  const uint32_t min_bits = random.draw_in_range(0, bit_planes);
  const bool saturated = random.draw_one_in(8);
  std::vector<int64_t> samples(count);
  for (int64_t& sample : samples) {
    const uint32_t bits = random.draw_in_range(min_bits, bit_planes);
    const auto magnitude = static_cast<int64_t>(saturated ? (uint64_t{1} << bits) - 1 : random.draw_bits(bits));
    if (random.draw_one_in(sparseness)) sample = saturated || random.draw_one_in(2) ? -magnitude : magnitude;
  }
  return samples;
}

namespace {

void append_block(J2kDecodePlan& plan, BlockJob job, std::vector<uint8_t> bytes) {
  // Allocate the exact size, so that AddressSanitizer detects any overread.
  const auto owner = std::make_shared<const std::vector<uint8_t>>(bytes.begin(), bytes.end());
  job.data = owner->data();
  job.length = static_cast<uint32_t>(bytes.size());
  plan.owners.push_back(owner);
  plan.block_offsets.push_back(plan.blocks.size());
  plan.blocks.push_back(job);
}

class RandomPlanBuilder {
 public:
  RandomPlanBuilder(Random& random, const PlanShape& shape) : random_(random), shape_(shape) {
    if (!shape.is_8_bit_image) return;
    if (working_type_ == CoefficientType::int64) working_type_ = CoefficientType::float32;
    detail_type_ = CoefficientType::int16;
    bit_planes_ = 8;
    has_roi_ = refined_ = false;
  }

  J2kDecodePlan build() {
    const Box bounds{draw_bounds(shape_.min_side, shape_.max_side),
                     shape_.max_height != 0 ? draw_bounds(shape_.max_height / 4, shape_.max_height)
                                            : draw_bounds(shape_.min_side, shape_.max_side)};
    const Box window =
        random_.draw_one_in(3) && shape_.min_side == 1 ? Box{draw_subrange(bounds.x), draw_subrange(bounds.y)} : bounds;
    const bool is_passthrough = shape_.is_aligned || shape_.is_8_bit_image || !random_.draw_one_in(3);
    OutputJob job{.box = window,
                  .channels = {},
                  .channel_count = static_cast<uint8_t>(random_.draw_in_range(1, 4)),
                  .transform = ComponentTransform::none,
                  .ycbcr_bits = 0};
    if (shape_.is_aligned || shape_.is_8_bit_image) job.channel_count = job.channel_count == 1 ? 1 : 3;
    if (job.channel_count >= 3 && random_.draw_one_in(2)) {
      job.transform =
          working_type_ == CoefficientType::float32 ? ComponentTransform::irreversible : ComponentTransform::reversible;
    }
    auto bits = static_cast<uint8_t>(
        random_.draw_in_range(1, working_type_ == CoefficientType::int64 ? 38 : (random_.draw_one_in(6) ? 30 : 16)));
    if (shape_.is_aligned) bits = bits % 2 == 0 ? 8 : 16;
    if (shape_.is_8_bit_image) bits = 8;
    const bool is_signed = !shape_.is_8_bit_image && random_.draw_one_in(3);
    if (!is_passthrough && job.channel_count >= 3 && bits <= 16 && !is_signed && random_.draw_one_in(2))
      job.ycbcr_bits = bits;
    const uint32_t rotation = is_passthrough || job.channel_count < 3 ? 0 : random_.draw_in_range(0, 2);
    for (uint32_t c = 0; c < job.channel_count; ++c) {
      const bool subsampled = !is_passthrough && job.transform == ComponentTransform::none && random_.draw_one_in(2);
      Channel& channel = job.channels[c] = make_channel(bounds, window, subsampled);
      channel.output_channel = static_cast<uint16_t>(c < 3 ? (c + rotation) % 3 : c);
      channel.bits = bits;
      channel.is_signed = is_signed;
      channel.sign_magnitude = !is_passthrough && is_signed && random_.draw_one_in(2);
      if (!is_passthrough && random_.draw_one_in(4)) add_palette(channel, std::min<uint32_t>(bits, 7));
    }
    const SampleType type = bits > 32               ? SampleType::int64
                            : bits > 16             ? SampleType::int32
                            : bits > 8 || is_signed ? SampleType::int16
                                                    : SampleType::uint8;
    plan_.outputs = {{window, job.channel_count + (random_.draw_one_in(6) ? 3U : 0U), type}};
    plan_.pixel_jobs = {job};
    set_single_tile(plan_);
    return std::move(plan_);
  }

 private:
  Range draw_bounds(uint32_t min_size, uint32_t max_size) {
    const uint32_t size = random_.draw_in_range(min_size, random_.draw_one_in(4) ? min_size + 3 : max_size);
    const uint32_t begin =
        random_.draw_one_in(10) ? UINT32_MAX - size : (random_.draw_one_in(2) ? 0 : random_.draw_in_range(0, 300));
    return shape_.is_aligned ? Range{begin / 8 * 8, (begin + size) / 8 * 8} : Range{begin, begin + size};
  }

  Range draw_subrange(Range range) {
    const uint32_t begin = random_.draw_in_range(range.begin, range.end - 1);
    return {begin, random_.draw_in_range(begin + 1, range.end)};
  }

  void add_palette(Channel& channel, uint32_t bits) {
    channel.palette = static_cast<uint32_t>(plan_.palettes.size());
    channel.palette_size = static_cast<uint16_t>(random_.draw_in_range(1, 300));
    for (int i = 0; i < channel.palette_size; ++i)
      plan_.palettes.push_back(static_cast<int64_t>(random_.draw_bits(bits)));
  }

  Channel make_channel(Box bounds, Box window, bool subsampled) {
    Channel channel{};
    channel.palette = kNone;
    channel.subsampling_x = channel.subsampling_y = 1;
    const auto subsample = [&](Range& full, Range& requested, uint8_t& step) {
      step = static_cast<uint8_t>(
          std::min(random_.draw_one_in(8) ? random_.draw_in_range(1, 255) : random_.draw_in_range(1, 3), full.size()));
      full = {ceil_div<uint32_t>(full.begin, step), ceil_div<uint32_t>(full.end, step)};
      requested = pixels::get_subsampled_range(requested, step, full);
    };
    if (subsampled) {
      subsample(bounds.x, window.x, channel.subsampling_x);
      subsample(bounds.y, window.y, channel.subsampling_y);
    }
    channel.plane = add_resolution(bounds, window, 0);
    channel.scale = levels_ == 0 ? 0.37F : 1.0F;
    return channel;
  }

  uint32_t add_resolution(Box bounds, Box window, uint32_t depth) {  // NOLINT(misc-no-recursion)
    if (depth == levels_ || window.empty()) return add_band(bounds, window, working_type_, Orientation::ll);
    WaveletJob job{.bounds = bounds, .bands = {}, .output = 0, .scales = {}, .depth = depth};
    for (const Orientation band : {Orientation::ll, Orientation::hl, Orientation::lh, Orientation::hh}) {
      const Box full{get_subband_extent(bounds.x, is_high_in_x(band)),
                     get_subband_extent(bounds.y, is_high_in_y(band))};
      const Box needed = get_subband_support(window, bounds, band, get_filter_radius(working_type_));
      job.bands[static_cast<int>(band)] = band == Orientation::ll ? add_resolution(full, needed, depth + 1)
                                                                  : add_band(full, needed, detail_type_, band);
      job.scales[static_cast<int>(band)] =
          static_cast<float>(get_synthesis_scale(band) * random_.draw_in_range(50, 100) / 100);
    }
    job.output = static_cast<uint32_t>(plan_.planes.size());
    plan_.planes.push_back({window, working_type_});
    plan_.wavelets.push_back(job);
    return job.output;
  }

  uint32_t add_band(Box bounds, Box needed, CoefficientType coefficient_type, Orientation orientation) {
    plan_.planes.push_back({{}, coefficient_type});
    if (needed.empty()) return static_cast<uint32_t>(plan_.planes.size() - 1);
    for (const Range rows : partition_range(bounds.y, needed.y, uint64_t{1} << height_bits_)) {
      for (const Range columns : partition_range(bounds.x, needed.x, uint64_t{1} << width_bits_)) {
        plan_.planes.back().box = get_bounding_union(plan_.planes.back().box, {columns, rows});
        add_block({columns, rows}, coefficient_type, orientation);
      }
    }
    return static_cast<uint32_t>(plan_.planes.size() - 1);
  }

  void add_block(Box box, CoefficientType coefficient_type, Orientation orientation) {
    BlockJob job{};
    job.plane = static_cast<uint32_t>(plan_.planes.size() - 1);
    set_block_box(job, box);
    job.orientation = orientation;
    job.fraction_bits = working_type_ == CoefficientType::float32 ? 1 : 0;
    job.roi_shift = static_cast<uint8_t>(has_roi_ ? random_.draw_in_range(1, 14) : 0);
    const uint32_t max_bit_planes = coefficient_type == CoefficientType::int16 ? 15U - job.fraction_bits : bit_planes_;
    job.bit_planes = static_cast<uint8_t>(job.roi_shift + random_.draw_in_range(1, max_bit_planes));
    job.zero_bit_planes =
        static_cast<uint8_t>(job.bit_planes - 1 - random_.draw_in_range(0, std::min(job.bit_planes - 1, 2)));
    job.style = random_.draw_one_in(2) ? block_style::kVerticallyCausal : 0;
    if (random_.draw_one_in(shape_.is_8_bit_image ? 2 : 10)) return append_block(plan_, job, {});
    if (shape_.coder == BlockCoder::classic) return add_classic_block(job);

    const uint32_t magnitude_bits =
        std::min(job.zero_bit_planes + 1U, shape_.is_8_bit_image ? random_.draw_in_range(1, 9) : 64);
    std::vector<uint8_t> bytes =
        HtWriter(make_random_samples(random_, box.area(), magnitude_bits), job.width, job.height).make_segment();
    if (shape_.has_corrupt_blocks && random_.draw_one_in(4)) corrupt_block(job, bytes);
    job.cleanup_length = static_cast<uint16_t>(bytes.size());
    job.pass_count =
        static_cast<uint8_t>(refined_ && job.zero_bit_planes + 1 < job.bit_planes ? random_.draw_in_range(1, 3) : 1);
    for (uint32_t i = job.pass_count > 1 ? random_.draw_in_range(1, 200) : 0; i > 0; --i)
      bytes.push_back(random_.draw_one_in(8) ? 0xFF : random_.draw_bits(8));
    append_block(plan_, job, std::move(bytes));
  }

  void add_classic_block(BlockJob job) {
    job.coder = BlockCoder::classic;
    job.zero_bit_planes = static_cast<uint8_t>(job.bit_planes - 1 - job.zero_bit_planes);
    const uint32_t max_passes = (3U * (job.bit_planes - job.zero_bit_planes)) - 2;
    job.pass_count = static_cast<uint8_t>(random_.draw_one_in(2) ? max_passes : random_.draw_in_range(1, max_passes));
    std::vector<uint8_t> bytes(random_.draw_in_range(1, job.width * job.height));
    for (uint8_t& byte : bytes) byte = static_cast<uint8_t>(random_.draw_in_range(0, 0xFE));
    append_block(plan_, job, std::move(bytes));
  }

  void corrupt_block(BlockJob& job, std::vector<uint8_t>& bytes) {
    const auto last = static_cast<uint32_t>(bytes.size() - 1);
    switch (random_.draw_in_range(0, 3)) {
      case 0: bytes.erase(bytes.begin(), bytes.begin() + random_.draw_in_range(0, std::min(last - 1, 3U))); break;
      case 1: job.zero_bit_planes /= 2; break;
      case 2: bytes[last - random_.draw_in_range(0, std::min(last, 6U))] = random_.draw_bits(8); break;
      default:
        std::fill_n(bytes.begin() + random_.draw_in_range(0, last - 1), 2,
                    random_.draw_one_in(2) ? 0xFF : random_.draw_bits(8));
    }
  }

  Random& random_;
  PlanShape shape_;
  J2kDecodePlan plan_;
  CoefficientType working_type_ = random_.draw_one_in(6)
                                      ? CoefficientType::int64
                                      : (random_.draw_one_in(2) ? CoefficientType::int32 : CoefficientType::float32);
  CoefficientType detail_type_ = random_.draw_one_in(2) ? CoefficientType::int16 : working_type_;
  uint32_t bit_planes_ =
      working_type_ != CoefficientType::int32 && random_.draw_one_in(3) ? 45 : random_.draw_in_range(4, 22);
  uint32_t levels_ = random_.draw_in_range(shape_.is_aligned ? 2 : 0, 4);
  uint32_t width_bits_ = shape_.min_side > 1 || random_.draw_one_in(2) ? 6 : random_.draw_in_range(2, 10);
  uint32_t height_bits_ = width_bits_ == 6 ? 6 : random_.draw_in_range(2, 12 - width_bits_);
  bool has_roi_ = random_.draw_one_in(6);
  bool refined_ = random_.draw_one_in(3);
};

}  // namespace

std::vector<Range> partition_range(Range bounds, Range requested, uint64_t size) {
  std::vector<Range> ranges;
  for (uint64_t begin = requested.begin / size * size; begin < requested.end && !requested.empty(); begin += size) {
    ranges.push_back({static_cast<uint32_t>(std::max<uint64_t>(begin, bounds.begin)),
                      static_cast<uint32_t>(std::min<uint64_t>(begin + size, bounds.end))});
  }
  return ranges;
}

void set_block_box(BlockJob& job, Box box) {
  job.x = box.x.begin;
  job.y = box.y.begin;
  job.width = static_cast<uint16_t>(box.x.size());
  job.height = static_cast<uint16_t>(box.y.size());
}

J2kDecodePlan make_random_plan(Random& random, const PlanShape& shape) {
  return RandomPlanBuilder(random, shape).build();
}

J2kDecodePlan make_random_block_plan(Random& random, std::vector<int64_t>& samples) {
  const uint32_t width_bits = random.draw_in_range(2, 10);
  BlockJob job{};
  job.width = static_cast<uint16_t>(random.draw_in_range(1, 1U << width_bits));
  job.height = static_cast<uint16_t>(random.draw_in_range(1, 4096U >> width_bits));
  job.bit_planes = static_cast<uint8_t>(random.draw_in_range(1, 37));
  job.zero_bit_planes = job.bit_planes - 1;
  job.pass_count = 1;
  samples = make_random_samples(random, size_t{job.width} * job.height, job.bit_planes);
  std::vector<uint8_t> bytes = HtWriter(samples, job.width, job.height).make_segment();
  job.cleanup_length = static_cast<uint16_t>(bytes.size());
  return make_block_plan(job, std::move(bytes));
}

J2kDecodePlan make_block_plan(const BlockJob& job, std::vector<uint8_t> bytes) {
  const int bits = job.bit_planes - job.roi_shift + job.fraction_bits;
  J2kDecodePlan plan;
  append_block(plan, job, std::move(bytes));
  const Box box{{0, job.width}, {0, job.height}};
  plan.planes = {{box, bits < 30 ? CoefficientType::int32 : CoefficientType::int64}};
  plan.outputs = {{box, 1, SampleType::int64}};
  OutputJob store{
      .box = box, .channels = {}, .channel_count = 1, .transform = ComponentTransform::none, .ycbcr_bits = 0};
  store.channels[0] = {.plane = 0,
                       .scale = 1,
                       .palette = kNone,
                       .palette_size = 0,
                       .subsampling_x = 1,
                       .subsampling_y = 1,
                       .output = 0,
                       .output_channel = 0,
                       .bits = static_cast<uint8_t>(bits + 1),
                       .is_signed = true,
                       .sign_magnitude = false};
  plan.pixel_jobs = {store};
  set_single_tile(plan);
  return plan;
}

}  // namespace subband::test
