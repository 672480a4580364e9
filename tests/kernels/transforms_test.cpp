// Tests the forward MCT and DWT: every variant must encode identical bytes, and those must decode to the source pixels.
#include <gtest/gtest.h>

#include <algorithm>
#include <cstring>
#include <string>

#include "codecs/j2k/drivers.h"
#include "codecs/j2k/wavelet/geometry.h"
#include "kernels/random_plan.h"
#include "kernels/variants.h"
#include "runtime/execute_tasks.h"

namespace subband::test {
namespace {

using j2k::EncodePlan;
using j2k::EncodeTask;

struct ImageFormat {
  Box box;
  uint8_t bits = 8;
  CoefficientType working_type = CoefficientType::int32;
  uint32_t levels = 0;
  bool is_signed = false;
  uint8_t channel_count = 3;
  bool has_mct = true;
};

ImageFormat draw_format(Random& random, uint32_t min_side, uint32_t max_side) {
  const auto draw_axis = [&] {
    const uint32_t begin = random.draw_one_in(2) ? 0 : random.draw_in_range(0, 200);
    return Range{begin, begin + random.draw_in_range(min_side, random.draw_one_in(4) ? min_side + 2 : max_side)};
  };
  ImageFormat format{.box = {draw_axis(), draw_axis()}};
  format.bits =
      static_cast<uint8_t>(random.draw_in_range(1, random.draw_one_in(4) ? 32 : (random.draw_one_in(2) ? 16 : 8)));
  if (format.bits > 22) format.working_type = CoefficientType::int64;
  if (format.bits <= 12 && random.draw_one_in(2)) format.working_type = CoefficientType::float32;
  format.levels = random.draw_in_range(0, 5);
  format.is_signed = random.draw_one_in(3);
  format.channel_count = static_cast<uint8_t>(random.draw_in_range(1, 4));
  format.has_mct = format.channel_count >= 3 && !random.draw_one_in(4);
  return format;
}

// A noise image with a plan whose quantization is fine enough for an exact round trip.
class TestImage {
 public:
  TestImage(Random& random, const ImageFormat& format)
      : bits_(format.bits), working_type_(format.working_type), levels_(format.levels) {
    const Box box = format.box;
    const bool is_signed = format.is_signed;
    InputJob job{
        .box = box, .channels = {}, .channel_count = format.channel_count, .transform = ComponentTransform::none};
    if (format.has_mct)
      job.transform = is_irreversible() ? ComponentTransform::irreversible : ComponentTransform::reversible;
    for (uint16_t c = 0; c < job.channel_count; ++c) {
      job.channels[c] = {.plane = add_resolution(box, 0),
                         .scale = levels_ == 0 && is_irreversible() ? kStepsPerSample : 1,
                         .input = 0,
                         .input_channel = c,
                         .bits = bits_,
                         .is_signed = is_signed};
    }
    const SampleType type =
        bits_ > 16 ? SampleType::int32 : (bits_ > 8 || is_signed ? SampleType::int16 : SampleType::uint8);
    shape_ = {box, job.channel_count, type};
    plan_.pixel_jobs = {job};
    set_single_tile(plan_);
    for (uint64_t i = 0; i < box.area() * job.channel_count; ++i) {
      const uint64_t sample =
          (random.draw_one_in(2) ? random.draw_bits(bits_) : random.draw_bits(1) * ((uint64_t{1} << bits_) - 1)) -
          (is_signed ? uint64_t{1} << (bits_ - 1) : 0);
      for (size_t byte = 0; byte < size_of(type); ++byte) pixels.push_back(static_cast<uint8_t>(sample >> (8 * byte)));
    }
  }

  [[nodiscard]] const EncodePlan& get_plan() const { return plan_; }
  [[nodiscard]] const Output& get_shape() const { return shape_; }
  [[nodiscard]] bool uses_full_type_range() const { return bits_ == 8 * size_of(shape_.type); }

  [[nodiscard]] J2kDecodePlan make_decode_plan(const EncodeTask& coded) const {
    J2kDecodePlan plan;
    static_cast<j2k::JobArrays&>(plan) = plan_;
    plan.outputs = {shape_};
    plan.owners = coded.owners;
    plan.block_offsets.resize(plan.blocks.size());
    for (size_t i = 0; BlockJob& job : plan.blocks) {
      const CodedBlock& block = coded.blocks[i++];
      job.data = block.data;
      job.length = block.length;
      job.cleanup_length = block.cleanup_length;
      job.pass_count = block.pass_count;
      job.zero_bit_planes = block.zero_bit_planes;
    }
    for (WaveletJob& job : plan.wavelets) {
      for (float& scale : job.scales) scale = 1 / scale;
    }
    plan.pixel_jobs = {make_output_job(plan_.pixel_jobs[0])};
    return plan;
  }

  std::vector<uint8_t> pixels;

 private:
  // With this many quantization steps per sample value, the error of the 9/7 DWT stays below 0.5.
  static constexpr float kStepsPerSample = 128;

  static OutputJob make_output_job(const InputJob& input) {
    OutputJob job{.box = input.box,
                  .channels = {},
                  .channel_count = input.channel_count,
                  .transform = input.transform,
                  .ycbcr_bits = 0};
    for (const InputChannel& channel : std::span(input.channels, input.channel_count)) {
      job.channels[channel.input_channel] = {.plane = channel.plane,
                                             .scale = 1 / channel.scale,
                                             .palette = kNone,
                                             .palette_size = 0,
                                             .subsampling_x = 1,
                                             .subsampling_y = 1,
                                             .output = 0,
                                             .output_channel = channel.input_channel,
                                             .bits = channel.bits,
                                             .is_signed = channel.is_signed,
                                             .sign_magnitude = false};
    }
    return job;
  }

  [[nodiscard]] bool is_irreversible() const { return working_type_ == CoefficientType::float32; }
  [[nodiscard]] uint8_t get_bit_planes() const { return bits_ + (is_irreversible() ? 10 : 5); }

  uint32_t add_resolution(Box bounds, uint32_t depth) {  // NOLINT(misc-no-recursion)
    if (depth == levels_ || bounds.empty()) return add_band(bounds, working_type_);
    WaveletJob job{.bounds = bounds, .bands = {}, .output = 0, .scales = {}, .depth = depth};
    for (const Orientation band : {Orientation::ll, Orientation::hl, Orientation::lh, Orientation::hh}) {
      const Box box{get_subband_extent(bounds.x, is_high_in_x(band)), get_subband_extent(bounds.y, is_high_in_y(band))};
      const bool is_split = band == Orientation::ll && depth + 1 < levels_;
      job.bands[static_cast<int>(band)] =
          band == Orientation::ll ? add_resolution(box, depth + 1)
                                  : add_band(box, get_bit_planes() < 15 ? CoefficientType::int16 : working_type_);
      job.scales[static_cast<int>(band)] =
          static_cast<float>((is_split ? 1 : kStepsPerSample) / get_synthesis_scale(band));
    }
    job.output = static_cast<uint32_t>(plan_.planes.size());
    plan_.planes.push_back({bounds, working_type_});
    plan_.wavelets.push_back(job);
    return job.output;
  }

  uint32_t add_band(Box bounds, CoefficientType coefficient_type) {
    BlockJob job{};
    job.plane = static_cast<uint32_t>(plan_.planes.size());
    job.pass_count = 1;
    job.bit_planes = get_bit_planes();
    job.zero_bit_planes = job.bit_planes - 1;
    job.fraction_bits = is_irreversible() ? 1 : 0;
    plan_.planes.push_back({bounds, coefficient_type});
    for (const Range rows : partition_range(bounds.y, bounds.y, 64)) {
      for (const Range columns : partition_range(bounds.x, bounds.x, 64)) {
        set_block_box(job, {columns, rows});
        plan_.blocks.push_back(job);
      }
    }
    return job.plane;
  }

  EncodePlan plan_;
  Output shape_{};
  uint8_t bits_;
  CoefficientType working_type_;
  uint32_t levels_;
};

std::vector<EncodeTask> encode(std::span<TestImage> images, const Variant& variant) {
  const auto device = variant.target == 0 ? create_cuda_device(0, variant.scratch_bytes) : nullptr;
  std::vector<std::shared_ptr<void>> copies;
  std::vector<EncodeTask> tasks(images.size());
  for (size_t i = 0; i < images.size(); ++i) {
    std::vector<uint8_t>& pixels = images[i].pixels;
    if (device)
      device->upload(copies.emplace_back(device->allocate_scratch(pixels.size())).get(), pixels.size(), 2,
                     [&](size_t begin, std::span<std::byte> destination) {
                       std::memcpy(destination.data(), &pixels[begin], destination.size());
                     });
    const PixelView view = make_output_view(device ? copies.back().get() : pixels.data(), images[i].get_shape(), i);
    tasks[i].plan = &images[i].get_plan();
    tasks[i].inputs = {
        {view.data, view.row_stride, view.pixel_stride, view.channel_stride, view.x, view.y, view.sample_bytes}};
  }
  run_on_variant(variant, [&] { j2k::execute_tasks(tasks, {device.get(), variant.threads}); });
  return tasks;
}

std::vector<uint8_t> concatenate_blocks(const EncodeTask& task) {
  std::vector<uint8_t> bytes;
  for (const CodedBlock& block : task.blocks) bytes.insert(bytes.end(), block.data, block.data + block.length);
  return bytes;
}

void expect_round_trips(std::span<TestImage> images, std::span<const Variant> variants) {
  const std::vector<EncodeTask> reference = encode(images, variants.front());
  std::vector<J2kDecodePlan> plans;
  for (size_t i = 0; i < images.size(); ++i) plans.push_back(images[i].make_decode_plan(reference[i]));
  const std::vector<DecodeResult> decoded = decode_plans(plans, variants.front());
  for (size_t i = 0; i < images.size(); ++i) {
    EXPECT_FALSE(reference[i].has_out_of_range_sample) << "image " << i;
    EXPECT_TRUE(decoded[i].bytes == images[i].pixels) << "image " << i;
  }
  for (const Variant& variant : variants.subspan(1)) {
    const std::vector<EncodeTask> tasks = encode(images, variant);
    for (size_t i = 0; i < images.size(); ++i)
      EXPECT_TRUE(concatenate_blocks(tasks[i]) == concatenate_blocks(reference[i])) << variant.name << ", image " << i;
  }
}

std::vector<TestImage> make_images(uint64_t seed, size_t count, uint32_t min_side, uint32_t max_side) {
  Random random(seed);
  std::vector<TestImage> result;
  while (result.size() < count) result.emplace_back(random, draw_format(random, min_side, max_side));
  return result;
}

TEST(Transforms, RoundTripSmallImages) {
  std::vector<TestImage> inputs = make_images(1, 300, 1, 90);
  expect_round_trips(inputs, get_variants());
}

TEST(Transforms, RoundTripImagesInRowBands) {
  const int64_t best = get_best_target();
  const Variant threaded[] = {{"1 thread", best, 1}, {"3 threads", best, 3}, {"16 threads", best, 16}};
  for (uint64_t seed = 10; seed < 18; ++seed) {
    SCOPED_TRACE(seed);
    std::vector<TestImage> inputs = make_images(seed, 1, 700, 1100);
    expect_round_trips(inputs, threaded);
  }
}

TEST(Transforms, DetectSingleOutOfRangeSample) {
  std::vector<TestImage> inputs = make_images(2, 60, 1, 70);
  Random random(3);
  for (size_t i = 0; i < inputs.size(); i += 2) {
    const auto sample_bytes = static_cast<uint32_t>(size_of(inputs[i].get_shape().type));
    const uint32_t sample = random.draw_in_range(1, static_cast<uint32_t>(inputs[i].pixels.size()) / sample_bytes);
    inputs[i].pixels[(sample * sample_bytes) - 1] ^= 0x80;
  }
  for (const Variant& variant : get_variants()) {
    const std::vector<EncodeTask> tasks = encode(inputs, variant);
    for (size_t i = 0; i < inputs.size(); ++i) {
      EXPECT_EQ(tasks[i].has_out_of_range_sample, i % 2 == 0 && !inputs[i].uses_full_type_range())
          << variant.name << ", image " << i;
    }
  }
}

// The drivers fuse these stages with block coding. The images are mid-gray except for one pixel, so that almost all
// code-blocks are empty and the transforms dominate the time.
TEST(KernelTiming, MctAndDwt) {
  const Box box{{0, 256}, {0, 256}};
  const std::pair<std::string, ImageFormat> cases[] = {
      {"RCT", {.box = box}},
      {"RCT + 5/3 DWT", {.box = box, .levels = 5}},
      {"ICT + 9/7 DWT", {.box = box, .working_type = CoefficientType::float32, .levels = 5}}};
  for (const auto& [name, format] : cases) {
    SCOPED_TRACE(name);
    Random random(4);
    TestImage image(random, format);
    std::fill(image.pixels.begin() + 3, image.pixels.end(), 128);
    std::vector<TestImage> images(KernelTimer::get_tile_count(), image);
    std::vector<J2kDecodePlan> plans;
    {
      KernelTimer timer("input + forward " + name, images.size() * image.pixels.size());
      const std::vector<Variant> variants = get_variants();
      const std::vector<EncodeTask> reference = encode(images, variants.front());
      for (const Variant& variant : std::span(variants).subspan(1))
        EXPECT_EQ(concatenate_blocks(encode(images, variant).back()), concatenate_blocks(reference.back()))
            << variant.name;
      for (const EncodeTask& task : reference) plans.push_back(image.make_decode_plan(task));
    }
    for (const DecodeResult& result : time_decoding("inverse " + name + " + output", plans))
      EXPECT_TRUE(result.bytes == image.pixels);
  }
}

}  // namespace
}  // namespace subband::test
