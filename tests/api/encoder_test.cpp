// Tests of the encoder's C++ API on the CPU and on the CUDA emulator, whose device memory is host memory.
#include "subband/encoder.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <random>

#include "cuda_emulator/control.h"
#include "subband/decoder.h"

namespace subband {
namespace {

using Random = std::mt19937_64;
using File = std::vector<uint8_t>;

int64_t draw_in_range(Random& random, int64_t min_value, int64_t max_value) {
  return min_value + static_cast<int64_t>(random() % static_cast<uint64_t>(max_value - min_value + 1));
}

bool draw_one_in(Random& random, int one_in) { return draw_in_range(random, 1, one_in) == 1; }

File copy_bytes(const Bytes& bytes) { return {bytes.data.begin(), bytes.data.end()}; }

const Encoder& get_encoder(Backend backend) {
  static const std::array kEncoders{Encoder({.backend = Backend::cpu}), Encoder({.backend = Backend::cuda})};
  return kEncoders.at(backend == Backend::cpu ? 0 : 1);
}

uint8_t* get_sample_address(const Samples& plane, int64_t x, int64_t y, int64_t channel) {
  return static_cast<uint8_t*>(const_cast<void*>(plane.data)) +  // NOLINT(*-const-cast): the tests' own memory
         (y * plane.row_stride) + (x * plane.pixel_stride) + (channel * plane.channel_stride);
}

int64_t read_sample(const Samples& plane, int64_t x, int64_t y, int64_t channel) {
  uint64_t word = 0;
  std::memcpy(&word, get_sample_address(plane, x, y, channel), plane.sample_bytes);
  const int unused = plane.is_signed ? 64 - (8 * plane.sample_bytes) : 0;
  return static_cast<int64_t>(word << unused) >> unused;
}

void for_each_sample(const Samples& plane, const std::function<void(int64_t, int64_t, int64_t)>& visit) {
  for (int64_t channel = 0; channel < plane.channels; ++channel) {
    for (int64_t y = 0; y < plane.height; ++y) {
      for (int64_t x = 0; x < plane.width; ++x) visit(x, y, channel);
    }
  }
}

enum class Pattern : uint8_t { noise, extremes, checkerboard, sinusoid };

// A `Picture` that owns its samples. Each plane has a random axis order, stride signs and padding.
struct TestImage {
  Picture picture;
  std::vector<std::vector<uint64_t>> memory;

  void add_plane(Samples plane, Pattern pattern, Random& random) {
    std::array<std::pair<int64_t, int64_t*>, 3> axes{{{plane.channels, &plane.channel_stride},
                                                      {plane.width, &plane.pixel_stride},
                                                      {plane.height, &plane.row_stride}}};
    if (draw_one_in(random, 2)) std::ranges::shuffle(axes, random);
    int64_t bytes = plane.sample_bytes;
    int64_t offset = 0;
    for (const auto& [count, stride] : axes) {
      if (draw_one_in(random, 4)) bytes *= draw_in_range(random, 2, 4);
      *stride = draw_one_in(random, 6) ? -bytes : bytes;
      offset += *stride < 0 ? (count - 1) * bytes : 0;
      bytes *= count;
    }
    plane.data = reinterpret_cast<uint8_t*>(memory.emplace_back((bytes + 7) / 8, ~uint64_t{0}).data()) + offset;
    const int64_t max_value = (int64_t{1} << plane.bits) - 1;
    for_each_sample(plane, [&](int64_t x, int64_t y, int64_t channel) {
      const double sine = std::sin(static_cast<double>(x * (y + 40 + (9 * channel))) / 900);
      const std::array<int64_t, 4> values{draw_in_range(random, 0, max_value), max_value * draw_in_range(random, 0, 1),
                                          max_value * ((x + y + channel) % 2),
                                          std::llround((0.4 + (0.4 * sine)) * static_cast<double>(max_value)) +
                                              draw_in_range(random, 0, max_value / 24)};
      const int64_t value = values.at(static_cast<size_t>(pattern)) - (plane.is_signed ? (max_value + 1) / 2 : 0);
      std::memcpy(get_sample_address(plane, x, y, channel), &value, plane.sample_bytes);
    });
    picture.planes.push_back(plane);
  }
};

TestImage make_test_image(Pattern pattern, int64_t width, int64_t height, int64_t channels, uint64_t seed = 1) {
  Random random(seed);
  TestImage input;
  input.add_plane({.width = width, .height = height, .channels = channels, .bits = 8}, pattern, random);
  return input;
}

// Returns the mean squared error of `file` against `picture`. `region` requires a single-plane picture.
double compute_mse(const Bytes& file, const Picture& picture, std::optional<int> layers = {},
                   std::optional<Rect> region = {}) {
  const Decoder decoder({.device = {}, .backend = Backend::cpu, .limits = {}});
  const Image image = decoder.decode_planes({file, {.region = region, .layers = layers}});
  EXPECT_EQ(image.warnings, std::vector<std::string>());
  double sum = 0;
  double count = 0;
  for (size_t first = 0; Samples plane : picture.planes) {
    if (region) {
      plane.data = get_sample_address(plane, region->x, region->y, 0);
      plane.width = region->width;
      plane.height = region->height;
    }
    for_each_sample(plane, [&](int64_t x, int64_t y, int64_t channel) {
      const Samples decoded = Samples::of(image.tensors.at(first + channel));
      sum += std::pow(static_cast<double>(read_sample(decoded, x, y, 0) - read_sample(plane, x, y, channel)), 2);
      ++count;
    });
    first += plane.channels;
  }
  return sum / count;
}

EncodeOptions make_random_options(Random& random, Size size) {
  const auto draw_power_of_two = [&](int min_value, int max_value) {
    return int64_t{1} << draw_in_range(random, min_value, max_value);
  };
  EncodeOptions options;
  options.coder = draw_one_in(random, 2) ? Coder::ht : Coder::classic;
  if (draw_one_in(random, 2)) options.format = Format::j2k;
  options.levels = draw_in_range(random, 0, draw_one_in(random, 8) ? 32 : 5);
  if (draw_one_in(random, 2)) options.block = {draw_power_of_two(2, 6), draw_power_of_two(2, 6)};
  for (int64_t count = draw_in_range(random, -3, 3); count > 0; --count)
    options.precincts.push_back({draw_power_of_two(2, 7), draw_power_of_two(2, 7)});
  if (draw_one_in(random, 3))
    options.tile = {draw_in_range(random, (size.width / 3) + 1, 80), draw_in_range(random, (size.height / 3) + 1, 80)};
  if (draw_one_in(random, 3)) {
    options.origin_x = draw_in_range(random, 0, 1) * (UINT32_MAX - 500) + draw_in_range(random, 0, 70);
    options.origin_y = draw_in_range(random, 0, 70);
  }
  options.progression = static_cast<ProgressionOrder>(draw_in_range(random, 0, 4));
  if (options.progression == ProgressionOrder::rpcl && draw_one_in(random, 2))
    options.tile_parts = TileParts::resolution;
  if (options.progression == ProgressionOrder::lrcp && draw_one_in(random, 2)) options.tile_parts = TileParts::layer;
  if (options.progression == ProgressionOrder::cprl && draw_one_in(random, 2))
    options.tile_parts = TileParts::component;
  if (draw_one_in(random, 3)) options.layers = static_cast<int>(draw_in_range(random, 2, 12));
  for (auto* flag : {&options.tlm, &options.plt}) *flag = draw_one_in(random, 3);
  for (bool* flag : {&options.sop, &options.eph}) *flag = draw_one_in(random, 3);
  return options;
}

TestImage make_random_image(Random& random, Size size, const EncodeOptions& options, int max_bits) {
  TestImage input;
  for (int64_t count = draw_one_in(random, 4) ? 3 : 1; count > 0; --count) {
    Samples plane{.width = size.width, .height = size.height, .channels = draw_in_range(random, 1, 4)};
    if (!input.memory.empty() && std::min(size.width, size.height) > 3) {
      const auto subsample = [&](int64_t origin, int64_t& side, int& step) {
        step = static_cast<int>(draw_in_range(random, 1, 3));
        side = ((origin + side + step - 1) / step) - ((origin + step - 1) / step);
      };
      subsample(options.origin_x, plane.width, plane.subsampling_x);
      subsample(options.origin_y, plane.height, plane.subsampling_y);
    }
    plane.bits = static_cast<int>(draw_in_range(random, 1, max_bits));
    while (8 * plane.sample_bytes < plane.bits || (plane.sample_bytes < 8 && draw_one_in(random, 6)))
      plane.sample_bytes *= 2;
    plane.is_signed = draw_one_in(random, 3);
    input.add_plane(plane, static_cast<Pattern>(draw_in_range(random, 0, 3)), random);
  }
  return input;
}

Size make_random_size(Random& random) {
  return {draw_in_range(random, 1, draw_one_in(random, 3) ? 4 : 70),
          draw_in_range(random, 1, draw_one_in(random, 3) ? 4 : 70)};
}

// Encodes on the CPU, and expects identical bytes from the CUDA backend.
Bytes encode_on_both_backends(Picture picture, const EncodeOptions& options, bool is_resident) {
  Bytes file = get_encoder(Backend::cpu).encode(picture, options);
  if (is_resident) picture.device = Device::cuda();
  EXPECT_TRUE(copy_bytes(get_encoder(Backend::cuda).encode(picture, options)) == copy_bytes(file));
  return file;
}

TEST(Encoder, IsLosslessForAnyShapeAndOptions) {
  for (uint64_t seed = 0; seed < 150; ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    const Size size = make_random_size(random);
    EncodeOptions options = make_random_options(random, size);
    if (draw_one_in(random, 6)) options.region_of_interest = Rect{size.width / 2, size.height / 3, 1, 1};
    const TestImage input = make_random_image(random, size, options, options.region_of_interest ? 24 : 32);
    EXPECT_EQ(compute_mse(encode_on_both_backends(input.picture, options, seed % 2 == 0), input.picture), 0);
  }
}

TEST(Encoder, ErrorIsBoundedByStepSize) {
  for (uint64_t seed = 0; seed < 60; ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    const Size size = make_random_size(random);
    EncodeOptions options = make_random_options(random, size);
    options.levels = std::min(options.levels.value_or(0), 5);
    options.step = std::ldexp(1.3, static_cast<int>(draw_in_range(random, -14, -4)));
    if (draw_one_in(random, 6)) options.region_of_interest = Rect{size.width / 2, size.height / 3, 1, 1};
    const TestImage input = make_random_image(random, size, options, 32);
    const double step = std::ldexp(*options.step, std::ranges::max(input.picture.planes, {}, &Samples::bits).bits);
    EXPECT_LE(compute_mse(encode_on_both_backends(input.picture, options, seed % 2 == 0), input.picture),
              (2 * step * step) + 0.1);
  }
}

// Samples that follow the signs of a DWT analysis basis function maximize the coefficient of its subband.
TEST(Encoder, AllocatesBitPlanesForWorstCaseSamples) {
  constexpr int kLevels = 5;
  std::vector<double> basis{-0.5, 1, -0.5};
  for (int level = 1; level < kLevels; ++level) {
    std::vector<double> next_basis((2 * basis.size()) + 3);
    for (size_t i = 0; i < basis.size(); ++i) {
      for (size_t tap = 0; const double weight : {-0.125, 0.25, 0.75, 0.25, -0.125})
        next_basis[(2 * i) + tap++] += weight * basis[i];
    }
    basis = std::move(next_basis);
  }
  const auto side = static_cast<int64_t>(basis.size());
  for (const int bits : {1, 2, 3, 8, 13, 26, 29, 32}) {
    std::vector<uint32_t> samples;
    const Samples plane{nullptr, side, side, 3, 12 * side, 12, 4, 4, false, bits};
    for (const double row : basis) {
      for (const double column : basis) {
        for (const bool green : {false, true, false})
          samples.push_back((row * column > 0) == green ? 0 : UINT32_MAX >> (32 - bits));
      }
    }
    Picture picture;
    picture.planes.emplace_back(plane).data = samples.data();
    EncodeOptions options;
    options.origin_x = options.origin_y = (7 << (kLevels - 1)) - (side / 2);
    EXPECT_EQ(compute_mse(get_encoder(Backend::cpu).encode(picture, options), picture), 0) << bits;
  }
}

// The test images have padding, and strides in any order and direction.
TEST(Encoder, MeasuresTheRangeOnHostAndDevice) {
  for (uint64_t seed = 0; seed < 20; ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    TestImage input;
    const int range_bits = static_cast<int>(draw_in_range(random, 9, 14));
    input.add_plane({.width = 37,
                     .height = 21,
                     .channels = draw_in_range(random, 1, 4),
                     .sample_bytes = 2,
                     .is_signed = draw_one_in(random, 2),
                     .bits = range_bits},
                    Pattern::noise, random);
    input.picture.planes[0].bits = 0;
    EncodeOptions options;
    options.quality = 70;
    const File measured = copy_bytes(encode_on_both_backends(input.picture, options, true));
    options.range_bits = range_bits;
    EXPECT_TRUE(measured == copy_bytes(get_encoder(Backend::cpu).encode(input.picture, options)));
  }
}

TEST(Encoder, MeetsBppAndImprovesWithEachLayer) {
  const TestImage input = make_test_image(Pattern::sinusoid, 200, 160, 3);
  for (const Coder coder : {Coder::ht, Coder::classic}) {
    for (const int layers : {1, 3}) {
      for (const double bpp : {0.3, 3.0}) {
        SCOPED_TRACE(testing::Message() << to_string(coder) << " " << layers << " " << bpp);
        EncodeOptions options;
        options.coder = coder;
        options.layers = layers;
        options.bpp = bpp;
        const Bytes file = bpp < 1 ? encode_on_both_backends(input.picture, options, true)
                                   : get_encoder(Backend::cpu).encode(input.picture, options);
        EXPECT_LE(file.data.size(), bpp * 200 * 160 / 8);
        EXPECT_GE(file.data.size(), 0.98 * bpp * 200 * 160 / 8);
        for (int count = 1; count < layers; ++count)
          EXPECT_GT(compute_mse(file, input.picture, count), compute_mse(file, input.picture, count + 1));
      }
    }
  }
}

// All code-blocks are identical, so the file size is a discontinuous function of the step size.
TEST(Encoder, MeetsBppForACheckerboard) {
  const TestImage input = make_test_image(Pattern::checkerboard, 256, 256, 1);
  EncodeOptions options;
  options.block = {16, 16};
  options.bpp = 0.5;
  const size_t size = get_encoder(Backend::cpu).encode(input.picture, options).data.size();
  EXPECT_LE(size, 4096);
  EXPECT_GE(size, 0.98 * 4096);
}

TEST(Encoder, PrioritizesRegionOfInterest) {
  const TestImage input = make_test_image(Pattern::sinusoid, 256, 256, 1);
  for (const Coder coder : {Coder::ht, Coder::classic}) {
    EncodeOptions options;
    options.coder = coder;
    options.bpp = 1;
    options.block = {16, 16};
    const Rect region{150, 170, 30, 20};
    const double mse_without_roi =
        compute_mse(get_encoder(Backend::cpu).encode(input.picture, options), input.picture, {}, region);
    options.region_of_interest = region;
    const Bytes file = get_encoder(Backend::cpu).encode(input.picture, options);
    EXPECT_LE(file.data.size(), 256 * 256 / 8);
    EXPECT_LT(10 * compute_mse(file, input.picture, {}, region), mse_without_roi);
  }
}

TEST(Encoder, FailsOnlyInvalidItemsOfABatch) {
  const TestImage valid = make_test_image(Pattern::sinusoid, 40, 30, 3);
  std::vector<Picture> pictures(5, valid.picture);
  pictures[0].planes[0].bits = 6;
  pictures[2].planes[0].width = 0;
  pictures[3].planes[0].data = nullptr;
  for (const Backend backend : {Backend::cpu, Backend::cuda}) {
    const EncodedBatch batch = get_encoder(backend).encode_batch(pictures);
    std::vector<size_t> failed;
    for (const ItemError& error : batch.errors) {
      failed.push_back(error.index);
      EXPECT_EQ(error.code, ErrorCode::invalid_argument);
      EXPECT_TRUE(batch.outputs[error.index].data.empty());
    }
    EXPECT_EQ(failed, (std::vector<size_t>{0, 2, 3}));
    for (const size_t index : {1, 4}) EXPECT_EQ(compute_mse(batch.outputs[index], valid.picture), 0);
    EXPECT_EQ(batch.route.parse, backend);
  }
}

TEST(Encoder, ConcatenatesTilesFromSeveralSubBatches) {
  const TestImage input = make_test_image(Pattern::sinusoid, 300, 200, 1);
  EncodeOptions options;
  options.tile = {64, 64};
  options.tlm = true;
  const Encoder constrained_encoder({.backend = Backend::cuda, .scratch_bytes = 1 << 20});
  const EncodedBatch batch = constrained_encoder.encode_batch(std::vector(2, input.picture), options);
  for (const Bytes& file : batch.outputs)
    EXPECT_TRUE(copy_bytes(file) == copy_bytes(get_encoder(Backend::cpu).encode(input.picture, options)));
}

TEST(Encoder, ReportsEachDeviceFailureAndRecovers) {
  const TestImage input = make_test_image(Pattern::sinusoid, 20, 20, 1);
  const File expected = copy_bytes(get_encoder(Backend::cpu).encode(input.picture));
  for (int64_t calls = 0;; ++calls) {
    const Encoder encoder({.backend = Backend::cuda});
    cuda_emulator::fail_after(calls);
    const EncodedBatch batch = encoder.encode_batch(std::span(&input.picture, 1));
    const bool has_failed = !cuda_emulator::is_failure_pending();
    cuda_emulator::fail_after(-1);
    EXPECT_TRUE(batch.errors.empty() ? copy_bytes(batch.outputs[0]) == expected : has_failed);
    EXPECT_TRUE(copy_bytes(encoder.encode(input.picture)) == expected);
    if (!has_failed) break;
  }
}

// Each row of tiles is large enough to be its own strip. To save memory, all image rows are views of one buffer.
TEST(Encoder, StripEncodingMatchesSingleCall) {
  constexpr int64_t kWidth = 1 << 18;
  const TestImage row = make_test_image(Pattern::sinusoid, kWidth + 80, 1, 1);
  Picture picture = row.picture;
  Samples& plane = picture.planes[0];
  plane.width = kWidth;
  plane.height = 80;
  plane.row_stride = plane.pixel_stride;
  EncodeOptions options;
  options.tile = {4096, 64};
  options.origin_y = 50;
  options.tlm = true;
  std::vector<int64_t> starts;
  File streamed;
  const auto stream = [&] {
    streamed.clear();
    get_encoder(Backend::cpu)
        .encode_strips(
            picture,
            [&](int64_t y, int64_t) {
              starts.push_back(y);
              std::vector<Samples> planes{plane};
              planes[0].data = get_sample_address(plane, 0, y, 0);
              return planes;
            },
            [&](uint64_t offset, std::span<const uint8_t> bytes) {
              streamed.resize(std::max(streamed.size(), offset + bytes.size()));
              std::ranges::copy(bytes, &streamed[offset]);
            },
            options);
  };
  stream();
  EXPECT_EQ(starts, (std::vector<int64_t>{0, 14, 78}));
  EXPECT_TRUE(streamed == copy_bytes(get_encoder(Backend::cpu).encode(picture, options)));
  options.bpp = 1;
  stream();
  EXPECT_LE(streamed.size(), kWidth * 10);
  EXPECT_GE(streamed.size(), 0.98 * kWidth * 10);
}

}  // namespace
}  // namespace subband
