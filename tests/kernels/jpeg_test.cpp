// Tests each variant of the JPEG kernels against libjpeg-turbo.
#include <gtest/gtest.h>

#include <random>

#include "codecs/registry.h"
#include "kernels/jpeg_writer.h"
#include "kernels/variants.h"

namespace subband::test {
namespace {

Bytes make_gray_noise_jpeg(uint32_t width, uint32_t height, int quality, std::mt19937& random) {
  std::vector<uint8_t> samples(size_t{width} * height);
  for (uint8_t& sample : samples) sample = static_cast<uint8_t>(random());
  return write_jpeg(samples.data(), width, height, 1, quality);
}

// The noise differs between rows of blocks, which therefore range from flat to dense.
Bytes make_textured_jpeg(uint32_t width, uint32_t height, int channel_count, int quality, std::mt19937& random) {
  std::vector<uint8_t> samples(size_t{width} * height * channel_count);
  for (size_t i = 0; i < samples.size(); ++i) {
    const uint32_t amplitude = 1U << (i / (size_t{width} * channel_count * 8) % 9);
    samples[i] = static_cast<uint8_t>(100 + (random() % amplitude));
  }
  return write_jpeg(samples.data(), width, height, channel_count, quality);
}

TEST(Jpeg, PixelsMatchLibjpegTurboOnEveryVariant) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  const auto draw_below = [&](int64_t end) { return static_cast<int>(random() % end); };
  std::vector<DecodePlanPtr> plans;
  std::vector<std::vector<uint8_t>> expected;
  for (int iteration = 0; iteration < 80; ++iteration) {
    const int width = 1 + draw_below(300);
    const int height = 1 + draw_below(iteration % 5 == 0 ? 200 : 40);
    const int channel_count = iteration % 3 == 0 ? 1 : 3;
    const Bytes stream = make_textured_jpeg(width, height, channel_count, 1 + draw_below(100), random);
    Request request;
    request.reduce = std::max(draw_below(7) - 3, 0);
    const int x = draw_below(width) >> request.reduce << request.reduce;
    const int y = draw_below(height) >> request.reduce << request.reduce;
    if (draw_below(2) == 0) request.region = {x, y, 1 + draw_below(width - x), 1 + draw_below(height - y)};
    const Output& output = plans.emplace_back(make_plan(stream, request, OutputKind::image, {}))->outputs[0];

    const std::vector<uint8_t> pixels = decode_with_libjpeg(stream.data, request.reduce).value();
    const size_t reduced_width = ceil_div(width, 1 << request.reduce);
    const PixelView view = make_output_view(expected.emplace_back(output.get_byte_count()).data(), output, iteration);
    for (uint32_t row = output.box.y.begin; row < output.box.y.end; ++row) {
      for (uint32_t column = output.box.x.begin; column < output.box.x.end; ++column) {
        for (int c = 0; c < channel_count; ++c)
          *view.get_address(column, row, c) = std::byte{pixels[(((row * reduced_width) + column) * channel_count) + c]};
      }
    }
  }
  for (const Variant& variant : get_variants()) {
    const std::vector<DecodeResult> results = decode_plans(plans, variant);
    for (size_t i = 0; i < expected.size(); ++i)
      ASSERT_TRUE(results[i].bytes == expected[i]) << variant.name << ", image " << i;
  }
}

TEST(KernelTiming, JpegIdct) {
  std::mt19937 random(2);  // NOLINT(bugprone-random-generator-seed)
  // A low quality leaves few coefficients, which minimizes the time of entropy decoding.
  const Bytes stream = make_gray_noise_jpeg(256, 256, 2, random);
  const DecodePlanPtr plan = make_plan(stream, {}, OutputKind::components, {});
  time_decoding("JPEG entropy decoding + IDCT + output", std::vector(KernelTimer::get_tile_count(), plan.get()));
}

}  // namespace
}  // namespace subband::test
