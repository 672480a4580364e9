// Tests the uncompressed codec on both backends against a reference that reads one bit at a time. The file is built
// twice: for the GPU, and with SUBBAND_TEST_EMULATOR for the CUDA emulator.
#include "subband/raw.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>
#include <cstring>
#include <fstream>
#include <functional>
#include <random>
#include <string>
#include <vector>

#include "raw_reference.h"
#include "simd/targets.h"
#include "subband/encoder.h"
#include "subband/image_file.h"

#ifdef SUBBAND_TEST_EMULATOR
#include <cuda_runtime.h>

#include "cuda_emulator/control.h"
#endif

namespace subband::test {
namespace {

using ByteString = std::vector<uint8_t>;
using Values = std::vector<int64_t>;

class Random {
 public:
  explicit Random(uint64_t seed) : engine_(seed) {}
  int draw(int64_t min_value, int64_t max_value) {
    return static_cast<int>(min_value + static_cast<int64_t>(engine_() % (max_value - min_value + 1)));
  }
  int draw_from(std::initializer_list<int> values) { return values.begin()[draw(0, std::ssize(values) - 1)]; }
  bool draw_bool() { return draw(0, 1) == 1; }

 private:
  std::mt19937_64 engine_;
};

// Random bytes that end with the last sample of `layout`.
struct RawImage {
  explicit RawImage(const RawLayout& layout, uint32_t seed = 1) : layout(layout) {
    const uint64_t last = get_position(layout.width - 1, layout.height - 1, layout.channels - 1);
    bytes.resize((last + layout.bits_allocated + 7) / 8);
    std::ranges::generate(bytes, std::mt19937(seed));
  }

  [[nodiscard]] Source get_source() const { return make_raw_source(Bytes{bytes, nullptr}, layout); }

  [[nodiscard]] uint64_t get_position(int64_t x, int64_t y, int channel) const {
    return get_sample_position(layout, x, y, channel);
  }

  [[nodiscard]] Values read_region(const Request& request, Layout order = Layout::nhwc) const {
    const Rect rect = request.region.value_or(Rect{0, 0, layout.width, layout.height});
    const int64_t area = rect.width * rect.height;
    Values values(area * layout.channels);
    for (int64_t pixel = 0; pixel < area; ++pixel) {
      for (int c = 0; c < layout.channels; ++c) {
        values[order == Layout::nhwc ? (pixel * layout.channels) + c : (c * area) + pixel] =
            read_raw_sample(layout, bytes, rect.x + (pixel % rect.width), rect.y + (pixel / rect.width), c);
      }
    }
    return values;
  }

  RawLayout layout;
  ByteString bytes;
};

RawImage draw_image(Random& random) {
  RawLayout layout{.width = random.draw(1, 80), .height = random.draw(1, 20)};
  layout.channels = random.draw_from({1, 1, 1, 2, 3, 3, 4, 5, 9});
  layout.sample_format = static_cast<SampleFormat>(random.draw_from({0, 0, 0, 1, 1, 2}));
  if (layout.sample_format == SampleFormat::floating_point) {
    layout.bits_allocated = random.draw_from({16, 32});
  } else {
    layout.bits_allocated = random.draw_from({1, 2, 4, 8, 8, 12, 16, 16, 16, 24, 32, 64, random.draw(1, 64)});
    const bool needs_mask = layout.bits_allocated == 64 && layout.sample_format == SampleFormat::unsigned_integer;
    if (needs_mask || random.draw_bool()) {
      layout.bits_stored = random.draw(1, std::min(layout.bits_allocated, 63));
      if (random.draw_bool()) layout.high_bit = random.draw(*layout.bits_stored - 1, layout.bits_allocated - 1);
    }
  }
  layout.byte_order = random.draw_bool() ? std::endian::big : std::endian::little;
  layout.bit_order = random.draw_bool() ? BitOrder::msb_first : BitOrder::lsb_first;
  layout.is_planar = random.draw_bool();
  const uint64_t unit = layout.bits_allocated % 8 == 0 ? 8 : 1;
  layout.offset_bits = unit * random.draw(0, 19);
  const uint64_t row_bits = layout.width * layout.bits_allocated * (layout.is_planar ? 1 : layout.channels);
  if (random.draw_bool()) layout.row_stride_bits = row_bits + (unit * random.draw(0, random.draw_from({9, 9, 2000})));
  if (layout.is_planar && random.draw_bool())
    layout.plane_stride_bits = (layout.height * layout.row_stride_bits.value_or(row_bits)) + (unit * random.draw(0, 9));
  return RawImage(layout, random.draw(0, INT32_MAX));
}

Request draw_request(Random& random, const RawLayout& layout) {
  if (random.draw(0, 2) == 0) return {};
  const int x = random.draw(0, layout.width - 1);
  const int y = random.draw(0, layout.height - 1);
  return {.region = Rect{x, y, random.draw(1, layout.width - x), random.draw(1, layout.height - y)}};
}

// Returns the values of one image in memory order, with floats as their bits.
Values get_values(const Tensor& tensor, size_t image_index = 0) {
  const size_t size = size_of(tensor.type);
  const auto* source = static_cast<const uint8_t*>(tensor.data) + (image_index * tensor.image_bytes());
  Values values(tensor.image_bytes() / size);
  for (int64_t& value : values) {
    std::memcpy(&value, std::exchange(source, source + size), size);
    if (tensor.type == SampleType::int16) value = static_cast<int16_t>(value);
    if (tensor.type == SampleType::int32) value = static_cast<int32_t>(value);
  }
  return values;
}

float to_float(int64_t value, SampleType type) {
  if (type == SampleType::float16) return static_cast<float>(std::bit_cast<_Float16>(static_cast<uint16_t>(value)));
  return type == SampleType::float32 ? std::bit_cast<float>(static_cast<uint32_t>(value)) : static_cast<float>(value);
}

struct CountingReader final : Reader {
  explicit CountingReader(std::span<const uint8_t> bytes) : bytes(bytes) {}
  [[nodiscard]] uint64_t size() const override { return bytes.size(); }
  void read(uint64_t offset, std::span<uint8_t> destination) const override {
    ASSERT_LE(offset + destination.size(), bytes.size());
    std::ranges::copy(bytes.subspan(offset, destination.size()), destination.begin());
    byte_count += destination.size();
    ++read_count;
  }

  std::span<const uint8_t> bytes;
  mutable std::atomic<uint64_t> byte_count = 0;
  mutable std::atomic<uint64_t> read_count = 0;
};

void expect_error(const std::function<void()>& call, ErrorCode code, const std::string& text) {
  try {
    call();
    ADD_FAILURE() << "no error; expected: " << text;
  } catch (const Error& error) {
    EXPECT_EQ(error.code(), code) << error.what();
    EXPECT_NE(std::string(error.what()).find(text), std::string::npos) << error.what();
  }
}

class RawDecode : public testing::TestWithParam<Backend> {
 protected:
  void SetUp() override {
    try {
      decoder_ = make_decoder();
    } catch (const Error& error) {
      if (error.code() != ErrorCode::backend_unavailable) throw;
      GTEST_SKIP() << error.what();
    }
  }

  static Decoder make_decoder(size_t scratch_bytes = 0) {
    return Decoder({.device = Device::cpu(), .backend = GetParam(), .scratch_bytes = scratch_bytes, .limits = {}});
  }

  void TearDown() override { hwy::SetSupportedTargetsForTest(0); }

  // Rotates through the SIMD targets that this processor supports.
  void select_simd_target(uint64_t seed) const { hwy::SetSupportedTargetsForTest(targets_[seed % targets_.size()]); }

  Decoder decoder_;
  std::vector<int64_t> targets_ = hwy::SupportedAndGeneratedTargets();
};

INSTANTIATE_TEST_SUITE_P(, RawDecode, testing::Values(Backend::cpu, Backend::cuda),
                         [](const auto& test) { return std::string(to_string(test.param)); });

TEST_P(RawDecode, KnownBytes) {
  const ByteString bytes{0xAB, 0xCD, 0xEF, 0x12};
  const auto decode = [&](const RawLayout& layout) {
    return get_values(decoder_.decode({make_raw_source(Bytes{bytes, nullptr}, layout), {}}).tensor());
  };
  EXPECT_EQ(decode({.width = 2, .height = 1, .bits_allocated = 12}), (Values{0xABC, 0xDEF}));
  EXPECT_EQ(decode({.width = 2, .height = 1, .bits_allocated = 12, .bit_order = BitOrder::lsb_first}),
            (Values{0xDAB, 0xEFC}));
  EXPECT_EQ(decode({.width = 3, .height = 2, .bits_allocated = 1, .bit_order = BitOrder::lsb_first}),
            (Values{1, 1, 0, 1, 0, 1}));
  EXPECT_EQ(decode({.width = 2, .height = 1, .bits_allocated = 16, .byte_order = std::endian::big}),
            (Values{0xABCD, 0xEF12}));
  EXPECT_EQ(decode({2, 1, 1, SampleFormat::signed_integer, 16, 12}), (Values{0xDAB - 0x1000, 0x2EF}));
}

TEST_P(RawDecode, RandomLayoutsAndRegionsMatchReference) {
  for (uint64_t seed = 0; seed < 1500; ++seed) {
    SCOPED_TRACE(seed);
    select_simd_target(seed);
    Random random(seed);
    const RawImage image = draw_image(random);
    const Source bytes = random.draw_bool() ? Source(std::make_shared<CountingReader>(image.bytes))
                                            : Source(Bytes{image.bytes, nullptr});
    const Item item{make_raw_source(bytes, image.layout), draw_request(random, image.layout)};
    BatchOptions options;
    options.layout = random.draw_bool() ? Layout::nchw : Layout::nhwc;
    const Image decoded = decoder_.decode(item, options);
    ASSERT_EQ(decoded.route.store, GetParam());
    ASSERT_EQ(get_values(decoded.tensor()), image.read_region(item.request, options.layout));
    Values components;
    const Image planes = decoder_.decode_planes(item, options);
    for (const Tensor& tensor : planes.tensors) std::ranges::copy(get_values(tensor), std::back_inserter(components));
    ASSERT_EQ(components, image.read_region(item.request, Layout::nchw));
  }
}

TEST_P(RawDecode, ConversionMatchesReference) {
  for (uint64_t seed = 0; seed < 1000; ++seed) {
    SCOPED_TRACE(seed);
    select_simd_target(seed);
    Random random(seed);
    const RawImage image = draw_image(random);
    const Item item{image.get_source(), draw_request(random, image.layout)};
    const Info header = info(item.source);
    const int bits = header.channel_info[0].bits;
    BatchOptions options;
    options.layout = random.draw_bool() ? Layout::nchw : Layout::nhwc;
    const Values stored = image.read_region(item.request, options.layout);
    if (!is_float(header.type) && bits < 32) {
      options.dtype = SampleType::int32;
      ASSERT_EQ(get_values(decoder_.decode(item, options).tensor()), stored);
    }
    options.dtype = bits <= 16 && random.draw_bool() ? SampleType::float16 : SampleType::float32;
    for (int c = 0; c < header.channels; ++c) {
      options.mean.push_back(0.25F * static_cast<float>(random.draw(-99, 99)));
      options.std.push_back(static_cast<float>(random.draw(2, 99)));
    }
    const Values actual = get_values(decoder_.decode(item, options).tensor());
    ASSERT_EQ(actual.size(), stored.size());
    for (size_t i = 0; i < stored.size(); ++i) {
      const size_t c = options.layout == Layout::nhwc ? i % header.channels : i / (stored.size() / header.channels);
      float expected = (to_float(stored[i], header.type) - options.mean[c]) / options.std[c];
      if (options.dtype == SampleType::float16) expected = static_cast<float>(static_cast<_Float16>(expected));
      const float value = to_float(actual[i], *options.dtype);
      ASSERT_TRUE(std::isnan(expected) ? std::isnan(value) : value == expected)
          << i << ": " << value << " " << expected;
    }
  }
}

TEST_P(RawDecode, ConvertsYcbcrUnlessStoredColorIsRequested) {
  const RawImage image({.width = 37, .height = 5, .channels = 3, .color = ColorSpace::ycbcr});
  const Values stored = image.read_region({});
  EXPECT_EQ(get_values(decoder_.decode({image.get_source(), {.region = {}, .color = Color::stored}}).tensor()), stored);
  const Values rgb = get_values(decoder_.decode({image.get_source(), {}}).tensor());
  for (size_t i = 0; i < stored.size(); i += 3) {
    const auto y = static_cast<double>(stored[i]);
    const auto cb = static_cast<double>(stored[i + 1] - 128);
    const auto cr = static_cast<double>(stored[i + 2] - 128);
    const std::array expected{y + (1.402 * cr), y - (0.344136 * cb) - (0.714136 * cr), y + (1.772 * cb)};
    for (size_t c = 0; c < 3; ++c) ASSERT_NEAR(rgb[i + c], std::clamp(expected[c], 0.0, 255.0), 0.501);
  }
}

// The images exceed one CPU strip and one CPU job, and on CUDA the scratch limit splits them along both axes.
TEST_P(RawDecode, LargeImagesWithSmallScratchLimit) {
  for (const RawLayout& layout : {RawLayout{.width = 4500, .height = 70, .bits_allocated = 16, .bits_stored = 12},
                                  RawLayout{.width = 4501, .height = 23, .channels = 3, .bits_allocated = 5}}) {
    const RawImage image(layout);
    const Request request{.region = Rect{3, 1, layout.width - 3, layout.height - 1}};
    EXPECT_EQ(get_values(make_decoder(128 << 10).decode({image.get_source(), request}).tensor()),
              image.read_region(request));
  }
}

TEST_P(RawDecode, MixedBatchIsolatesErrors) {
  Random random(7);
  std::vector<RawImage> images;
  for (int i = 0; i < 40; ++i) images.push_back(draw_image(random));
  std::vector<Item> items;
  for (const RawImage& image : images) items.push_back({image.get_source(), draw_request(random, image.layout)});
  // Item 40 is HTJ2K, item 41 is the same bytes as uncompressed samples, and item 42 is invalid.
  RawImage& original = images.emplace_back(RawLayout{.width = 30, .height = 20});
  Tensor tensor;
  tensor.data = original.bytes.data();
  tensor.shape = {1, 20, 30, 1};
  const Bytes file = Encoder().encode(Picture::of(tensor));
  items.push_back({file, {}});
  RawImage& file_as_samples = images.emplace_back(RawLayout{.width = std::ssize(file.data), .height = 1});
  std::ranges::copy(file.data, file_as_samples.bytes.begin());
  items.push_back({file_as_samples.get_source(), {}});
  items.push_back({make_raw_source(file, {}), {}});

  const Batch batch = decoder_.decode_batch(items);
  size_t image_count = 0;
  for (const Group& group : batch.groups) {
    for (size_t row = 0; const size_t index : group.indices)
      EXPECT_EQ(get_values(group.tensor, row++), images[index].read_region(items[index].request)) << index;
    image_count += group.indices.size();
  }
  EXPECT_EQ(image_count, 42U);
  ASSERT_EQ(batch.errors.size(), 1U);
  EXPECT_EQ(batch.errors[0].index, 42U);
  EXPECT_EQ(batch.errors[0].code, ErrorCode::invalid_argument);
}

TEST_P(RawDecode, ShortSourceIsTruncatedOrZeroFilled) {
  for (uint64_t seed = 0; seed < 1000; ++seed) {
    SCOPED_TRACE(seed);
    select_simd_target(seed);
    Random random(seed);
    RawImage image = draw_image(random);
    image.bytes.resize(random.draw(0, std::ssize(image.bytes) - 1));
    const Source source = random.draw_bool()
                              ? image.get_source()
                              : make_raw_source(std::make_shared<CountingReader>(image.bytes), image.layout);
    Request request = draw_request(random, image.layout);
    const Rect rect = request.region.value_or(Rect{0, 0, image.layout.width, image.layout.height});
    const uint64_t last =
        image.get_position(rect.x + rect.width - 1, rect.y + rect.height - 1, image.layout.channels - 1);
    request.partial = last + image.layout.bits_allocated > 8 * image.bytes.size();
    const Image decoded = decoder_.decode({source, request});
    ASSERT_EQ(get_values(decoded.tensor()), image.read_region(request));
    ASSERT_EQ(decoded.warnings.size(), request.partial ? 1U : 0U);
    if (std::exchange(request.partial, false)) {
      expect_error([&] { (void)decoder_.decode({source, request}); }, ErrorCode::truncated,
                   "truncated at byte " + std::to_string(image.bytes.size()));
    }
  }
}

TEST_P(RawDecode, ReadsOnlyRequestedRows) {
  const auto measure_reads = [&](const RawLayout& layout, Rect region) {
    const RawImage image(layout);
    const auto reader = std::make_shared<CountingReader>(image.bytes);
    const ImageFile file(make_raw_source(reader, layout), decoder_);
    EXPECT_EQ(reader->read_count, 0U);
    EXPECT_EQ(get_values(file.read({.region = region}).tensor()), image.read_region({.region = region}));
    return std::pair<int, int>(reader->read_count, reader->byte_count);
  };
  EXPECT_EQ(measure_reads({.width = 100, .height = 90, .bits_allocated = 16}, {0, 30, 100, 7}), std::pair(1, 1400));
  EXPECT_EQ(measure_reads({.width = 100, .height = 90, .channels = 3, .is_planar = true}, {10, 30, 20, 7}),
            std::pair(3, 3 * 620));
  // The other columns of a wide image are skipped.
  EXPECT_EQ(measure_reads({.width = 20000, .height = 9}, {500, 2, 30, 4}), std::pair(4, 120));
  EXPECT_LE(measure_reads({.width = 50001, .height = 12, .bits_allocated = 3}, {501, 1, 30, 10}).second, 10 * 14);
}

TEST_P(RawDecode, ReadsPath) {
  const RawImage image({.width = 50, .height = 40, .bits_allocated = 16, .offset_bits = 24});
  const std::filesystem::path path = testing::TempDir() + "raw_test_" + std::to_string(std::random_device()());
  std::ofstream(path, std::ios::binary)
      .write(reinterpret_cast<const char*>(image.bytes.data()), std::ssize(image.bytes));
  const Item item{make_raw_source(path, image.layout), {.region = Rect{5, 6, 45, 34}}};
  EXPECT_EQ(get_values(decoder_.decode(item).tensor()), image.read_region(item.request));
  std::filesystem::remove(path);
  expect_error([&] { (void)decoder_.decode(item); }, ErrorCode::io, "cannot open");
}

TEST(RawInfo, ReportsSmallestType) {
  using enum SampleFormat;
  using enum SampleType;
  const std::tuple<SampleFormat, int, SampleType> cases[] = {
      {unsigned_integer, 8, uint8},  {unsigned_integer, 9, uint16}, {unsigned_integer, 17, uint32},
      {unsigned_integer, 33, int64}, {signed_integer, 8, int16},    {signed_integer, 32, int32},
      {signed_integer, 64, int64},   {floating_point, 16, float16}, {floating_point, 32, float32}};
  for (const auto& [format, bits, type] : cases) {
    const Info header = info(make_raw_source(Bytes{}, {7, 5, 2, format, bits}));
    EXPECT_EQ(std::tuple(header.width, header.height, header.channels, header.type), std::tuple(7, 5, 2, type));
    EXPECT_EQ(header.format, Format::raw);
    EXPECT_EQ(header.channel_info.at(1).bits, bits);
  }
}

TEST(RawErrors, NameTheField) {
  using enum ErrorCode;
  using enum SampleFormat;
  const std::tuple<RawLayout, ErrorCode, const char*> cases[] = {
      {{0, 1}, invalid_argument, "width is 0"},
      {{1, int64_t{1} << 31}, invalid_argument, "height is 2147483648"},
      {{1, 1, 0}, invalid_argument, "channels is 0"},
      {{1, 1, 1, signed_integer, 65}, invalid_argument, "bits_allocated is 65"},
      {{1, 1, 1, signed_integer, 16, 17}, invalid_argument, "bits_stored is 17"},
      {{1, 1, 1, floating_point, 32, 16}, invalid_argument, "bits_stored is 16"},
      {{1, 1, 1, signed_integer, 16, 12, 10}, invalid_argument, "high_bit is 10"},
      {{1, 1, 1, signed_integer, 16, 12, 16}, invalid_argument, "high_bit is 16"},
      {{.width = 1, .height = 1, .offset_bits = 4}, invalid_argument, "offset_bits is 4"},
      {{.width = 1, .height = 1, .offset_bits = UINT64_MAX - 7}, invalid_argument, "offset_bits is 1844"},
      {{.width = 9, .height = 1, .row_stride_bits = 64}, invalid_argument, "row_stride_bits is 64"},
      {{.width = 1, .height = 257, .row_stride_bits = uint64_t{1} << 56}, invalid_argument, "row_stride_bits is 7205"},
      {{.width = 1, .height = 1, .plane_stride_bits = 8}, invalid_argument, "is_planar is false"},
      {{.width = 2, .height = 1, .is_planar = true, .plane_stride_bits = 8},
       invalid_argument,
       "plane_stride_bits is 8"},
      {{1, 1, 1, floating_point, 24}, unsupported, "bits_allocated is 24"},
      {{.width = 2, .height = 1, .channels = 3, .chroma_block_width = 3}, invalid_argument, "3 x 1"},
      {{.width = 2, .height = 1, .chroma_block_width = 2}, invalid_argument, "three interleaved channels"},
      {{.width = 1, .height = 1, .is_bgr = true}, invalid_argument, "is_bgr"},
      {{INT32_MAX, INT32_MAX, 16384}, limit_exceeded, "`samples`"},
      {{1 << 20, 1 << 20}, limit_exceeded, "`output_bytes`"}};
  for (const auto& [layout, code, text] : cases)
    expect_error([&] { (void)Decoder().decode({make_raw_source(Bytes{}, layout), {}}); }, code, text);
}

TEST(RawErrors, ConversionMustHoldSixtyFourBits) {
  const RawImage image({2, 2, 1, SampleFormat::signed_integer, 64});
  BatchOptions options;
  options.dtype = SampleType::float16;
  expect_error([&] { (void)Decoder().decode({image.get_source(), {}}, options); }, ErrorCode::invalid_argument,
               "overflow float16");
}

TEST(RawErrors, TranscodingIsUnsupported) {
  const RawImage image({2, 2});
  const Item item{image.get_source(), {}};
  const TranscodedBatch batch = Encoder().transcode_batch({&item, 1});
  ASSERT_EQ(batch.errors.size(), 1U);
  EXPECT_EQ(batch.errors[0].code, ErrorCode::unsupported);
}

TEST(RawErrors, RawIsNotAnOutputFormat) {
  const RawImage image({2, 2});
  const Image decoded = Decoder().decode({image.get_source(), {}});
  const Picture picture = Picture::of(decoded.tensors.front());
  expect_error([&] { (void)Encoder().encode(picture, {.format = Format::raw}); }, ErrorCode::invalid_argument,
               "format raw cannot be encoded");
  const Item item{Encoder().encode(picture), {}};
  expect_error([&] { (void)Encoder().transcode(item, {.format = Format::raw}); }, ErrorCode::invalid_argument,
               "format is raw, but transcoding writes");
}

#ifdef SUBBAND_TEST_EMULATOR
TEST(RawUpload, PinnedFramesNeedOneCopyAndOneLaunch) {
  RawImage frames({.width = 201, .height = int64_t{4} * 120, .bits_allocated = 12, .offset_bits = 3});
  ASSERT_EQ(cudaHostRegister(frames.bytes.data(), frames.bytes.size(), cudaHostRegisterDefault), cudaSuccess);
  const Decoder decoder({.device = Device::cpu(), .backend = Backend::cuda, .limits = {}});
  // A narrow region is staged, because a direct copy would upload mostly other columns.
  for (const auto& [width, expected_copy_count] : {std::pair(200, 1U), std::pair(20, 0U)}) {
    std::vector<Item> items;
    for (int y = 0; y < 4 * 120; y += 120)
      items.push_back({frames.get_source(), {.region = Rect{1, y + 1, width, 119}}});
    const uint64_t copy_count = cuda_emulator::get_direct_copy_count();
    const uint64_t launch_count = cuda_emulator::get_launch_count();
    const Batch batch = decoder.decode_batch(items);
    EXPECT_EQ(cuda_emulator::get_direct_copy_count() - copy_count, expected_copy_count);
    EXPECT_EQ(cuda_emulator::get_launch_count() - launch_count, 1U);
    for (size_t i = 0; i < items.size(); ++i)
      EXPECT_EQ(get_values(batch.tensor(), i), frames.read_region(items[i].request));
  }
  cudaHostUnregister(frames.bytes.data());
}
#endif

}  // namespace
}  // namespace subband::test
