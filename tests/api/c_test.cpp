// Tests of the C API on the CPU and on the CUDA emulator, whose device memory is host memory.
#include <gtest/gtest.h>

#include <array>
#include <cstring>
#include <memory>
#include <string>
#include <tuple>
#include <vector>

#include "cuda_emulator/control.h"
#include "subband.h"

#pragma GCC diagnostic ignored "-Wmissing-field-initializers"

// These sizes and values are part of the ABI. If a struct grows, src/c/conversions.cpp must accept its first size.
static_assert(sizeof(subband_item) == 152 && sizeof(subband_options) == 40 && sizeof(subband_decode_options) == 64);
static_assert(offsetof(subband_item, rescale) == 112 && sizeof(subband_lookup_table) == 24);
static_assert(sizeof(subband_rescale) == 32 && sizeof(subband_window) == 40 && SUBBAND_LANCZOS == 5);
static_assert(sizeof(subband_picture) == 96 && sizeof(subband_encode_options) == 72);
static_assert(sizeof(subband_transcode_options) == 40 && sizeof(subband_tensor) == 56 && sizeof(subband_channel) == 12);
static_assert(SUBBAND_DEVICE_FAILURE == 11 && SUBBAND_BFLOAT16 == 9 && SUBBAND_FORMAT_JPEG == 5 && SUBBAND_LAB == 5);

namespace {

using Bytes = std::vector<uint8_t>;
constexpr int64_t kWidth = 40;
constexpr int64_t kHeight = 24;
constexpr size_t kSamples = kWidth * kHeight * 3;

Bytes get_bytes(const subband_outcome* outcome) {
  const auto* data = static_cast<const uint8_t*>(outcome->data);
  return {data, data + outcome->length};
}

subband_item make_item(const Bytes& file) {
  return {.size = sizeof(subband_item), .data = file.data(), .length = file.size()};
}

void expect_error(subband_status status, subband_status expected, const char* cause) {
  EXPECT_EQ(status, expected);
  EXPECT_PRED_FORMAT2(testing::IsSubstring, cause, subband_error_message());
}

class CApi : public testing::TestWithParam<int32_t> {
 protected:
  void SetUp() override {
    const subband_options options{.size = sizeof options, .device = GetParam(), .backend = GetParam()};
    ASSERT_EQ(subband_decoder_new(&options, &decoder), SUBBAND_OK);
    const subband_options host_options{.size = sizeof options, .backend = GetParam()};
    ASSERT_EQ(subband_encoder_new(&host_options, &encoder), SUBBAND_OK);
    for (size_t i = 0; i < kSamples; ++i) samples.push_back(static_cast<uint8_t>(i * i / 7));
    picture = {.size = sizeof picture, .data = samples.data(), .width = kWidth, .height = kHeight, .channels = 3};
    file = encode(picture);
  }

  void TearDown() override {
    subband_result_free(result);
    subband_encoder_free(encoder);
    subband_decoder_free(decoder);
  }

  subband_result** reset_result() {
    subband_result_free(result);
    return &result;
  }

  const subband_outcome* get_outcome(size_t index = 0) { return subband_result_outcome(result, index); }

  Bytes encode(const subband_picture& input, const subband_encode_options* options = nullptr) {
    EXPECT_EQ(subband_encode(encoder, &input, 1, options, reset_result()), SUBBAND_OK) << subband_error_message();
    return result != nullptr ? get_bytes(get_outcome()) : Bytes();
  }

  Bytes decode(const subband_item& item, const subband_decode_options* options = nullptr) {
    EXPECT_EQ(subband_decode(decoder, &item, 1, options, reset_result()), SUBBAND_OK) << subband_error_message();
    return result != nullptr ? get_bytes(get_outcome()) : Bytes();
  }

  subband_decoder* decoder = nullptr;
  subband_encoder* encoder = nullptr;
  subband_result* result = nullptr;
  Bytes samples;
  subband_picture picture{};
  Bytes file;
};

INSTANTIATE_TEST_SUITE_P(Devices, CApi, testing::Values(SUBBAND_CPU, SUBBAND_CUDA));

TEST_P(CApi, EncodeOptionsAreReflectedInInfo) {
  picture.alpha = SUBBAND_ALPHA_PREMULTIPLIED;
  picture.channels = 2;
  const subband_encode_options options{.size = sizeof options,
                                       .format = SUBBAND_FORMAT_JP2,
                                       .quality = 50,
                                       .layers = 2,
                                       .resolutions = 3,
                                       .tile_width = 32,
                                       .tile_height = 16};
  const Bytes lossy = encode(picture, &options);
  const subband_item item = make_item(lossy);
  const subband_info* info = nullptr;
  ASSERT_EQ(subband_read_info(&item, &info), SUBBAND_OK);
  EXPECT_EQ(std::tuple(info->format, info->coder, info->type, info->color_space),
            std::tuple(SUBBAND_FORMAT_JP2, SUBBAND_CODER_CLASSIC, SUBBAND_UINT8, SUBBAND_GRAY));
  EXPECT_EQ(std::tuple(info->width, info->height, info->channels, info->tile_width, info->tile_height),
            std::tuple(kWidth, kHeight, 2, 32, 16));
  EXPECT_EQ(std::tuple(info->levels, info->layers, info->reversible), std::tuple(2, 2, 0));
  EXPECT_EQ(std::tuple(info->channel[0].alpha, info->channel[1].alpha, info->channel[1].bits),
            std::tuple(0, SUBBAND_ALPHA_PREMULTIPLIED, 8));
  subband_info_free(info);
}

TEST_P(CApi, InvalidItemDoesNotAffectOtherItems) {
  const Bytes truncated(file.begin(), file.end() - 100);
  std::array items{make_item(file), make_item(truncated), make_item(file),
                   make_item(file), make_item(truncated), make_item({})};
  items[2].width = items[2].height = 1;
  items[2].x = 1;
  items[4].partial = items[4].reduce = 1;
  EXPECT_EQ(subband_decode(decoder, items.data(), items.size(), nullptr, reset_result()), SUBBAND_TRUNCATED);
  EXPECT_STREQ(subband_error_message(), get_outcome(1)->message);
  EXPECT_EQ(get_outcome(1)->data, nullptr);
  EXPECT_EQ(get_bytes(get_outcome(2)), Bytes(samples.begin() + 3, samples.begin() + 6));
  EXPECT_EQ(get_bytes(get_outcome(3)), samples);
  EXPECT_EQ(std::tuple(get_outcome(3)->tensor, get_outcome(3)->row), std::tuple(get_outcome(0)->tensor, 1U));
  EXPECT_EQ(std::tuple(get_outcome(0)->tensor->shape[0], get_outcome(0)->tensor->device), std::tuple(2, GetParam()));
  EXPECT_STREQ(get_outcome(3)->warnings, "");
  EXPECT_STRNE(get_outcome(4)->warnings, "");
  EXPECT_NE(get_outcome(5)->status, SUBBAND_OK);
  EXPECT_EQ(get_outcome(6), nullptr);
  DLManagedTensorVersioned* shared = nullptr;
  expect_error(subband_result_dlpack(result, 1, &shared), SUBBAND_INVALID_ARGUMENT, "no tensor for item 1");
}

TEST_P(CApi, NormalizesBatchIntoCallersBuffer) {
  const float mean[] = {1, 2, 3};
  const float divisor = 4;
  subband_decode_options options{.size = sizeof options, .layout = SUBBAND_NCHW, .dtype = SUBBAND_FLOAT32};
  // Use an earlier result as the caller's buffer, because it is on the right device.
  std::array items{make_item(file), make_item(file)};
  ASSERT_EQ(subband_decode(decoder, items.data(), 2, &options, reset_result()), SUBBAND_OK);
  const subband_tensor out{.data = get_outcome()->data, .shape = {2, 3, kHeight, kWidth}};
  options.out = &out;
  options.mean = mean;
  options.mean_count = 3;
  options.std = &divisor;
  options.std_count = 1;
  items[0].reduce = 1;
  expect_error(subband_decode(decoder, items.data(), 2, &options, nullptr), SUBBAND_INVALID_ARGUMENT, "out holds");
  const auto* values = static_cast<const float*>(out.data);
  for (size_t i = 0; i < kSamples; ++i) {
    ASSERT_EQ(values[i], 0);
    ASSERT_EQ(values[kSamples + (i % 3 * kWidth * kHeight) + (i / 3)], (samples[i] - mean[i % 3]) / divisor);
  }
}

TEST_P(CApi, RescalesWindowsAndResizesItem) {
  const uint16_t entries[] = {0, 3};
  const subband_lookup_table table{.entries = entries, .entry_count = 2, .first_input = 27, .bits = 2};
  const subband_rescale rescale{.size = sizeof rescale, .intercept = -100};
  const subband_window window{.size = sizeof window, .is_inverted = 1, .table = &table};
  subband_item item = make_item(file);
  item.rescale = &rescale;
  item.window = &window;
  item.result_width = 2 * kWidth;
  item.result_height = kHeight;
  item.resample = SUBBAND_NEAREST;
  ASSERT_EQ(decode(item).size(), 2 * kSamples * sizeof(float));
  const auto* values = static_cast<const float*>(get_outcome()->data);
  for (size_t i = 0; i < 2 * kSamples; ++i) ASSERT_EQ(values[i], samples[(i / 6 * 3) + (i % 3)] < 128 ? 1 : 0);
  // A program that was built before these fields existed passes a shorter struct.
  item.size = offsetof(subband_item, rescale);
  EXPECT_EQ(decode(item), samples);
}

TEST_P(CApi, EncodesPlanarSamplesInPlace) {
  const subband_decode_options planar{.size = sizeof planar, .layout = SUBBAND_NCHW};
  decode(make_item(file), &planar);
  const std::unique_ptr<subband_result, void (*)(subband_result*)> owner(result, subband_result_free);
  picture.data = get_outcome()->data;
  result = nullptr;
  subband_encoder_free(encoder);
  const subband_options options{.size = sizeof options, .device = GetParam()};
  ASSERT_EQ(subband_encoder_new(&options, &encoder), SUBBAND_OK);
  picture.channel_stride = kWidth * kHeight;
  expect_error(subband_encode(encoder, &picture, 1, nullptr, reset_result()), SUBBAND_INVALID_ARGUMENT,
               "`pixel_stride`");
  picture.pixel_stride = 1;
  EXPECT_EQ(encode(picture), file);
}

TEST_P(CApi, TranscodingPreservesSamples) {
  const subband_encode_options classic{.size = sizeof classic, .coder = SUBBAND_CODER_CLASSIC};
  const Bytes classic_file = encode(picture, &classic);
  const subband_item item = make_item(classic_file);
  const subband_transcode_options options{.size = sizeof options, .verify = 1};
  ASSERT_EQ(subband_transcode(encoder, &item, 1, &options, reset_result()), SUBBAND_OK);
  const Bytes copy = get_bytes(get_outcome());
  EXPECT_EQ(std::string(copy.begin() + 20, copy.begin() + 24), "jph ");
  EXPECT_EQ(decode(make_item(copy)), samples);
}

TEST_P(CApi, TranscodesToClassicAndReportsLosses) {
  const subband_encode_options raw{.size = sizeof raw, .format = SUBBAND_FORMAT_J2K};
  Bytes source = encode(picture, &raw);
  source.push_back('x');
  const subband_item item = make_item(source);
  subband_transcode_options options{
      .size = sizeof options, .format = SUBBAND_FORMAT_J2K, .coder = SUBBAND_CODER_CLASSIC};
  ASSERT_EQ(subband_transcode(encoder, &item, 1, &options, reset_result()), SUBBAND_OK);
  EXPECT_EQ(get_outcome()->lost, SUBBAND_LOST_TRAILING_DATA);
  const Bytes copy = get_bytes(get_outcome());
  EXPECT_EQ(decode(make_item(copy)), samples);
  // The struct of the first release ends before `coder`, so the codestream is copied unchanged.
  options.size = 32;
  ASSERT_EQ(subband_transcode(encoder, &item, 1, &options, reset_result()), SUBBAND_OK);
  EXPECT_EQ(get_outcome()->lost, 0);
  EXPECT_EQ(get_bytes(get_outcome()), source);
}

TEST_P(CApi, ReadCallbackErrorsAndExceptionsBecomeIoErrors) {
  subband_item item{.size = sizeof item, .context = file.data(), .length = file.size()};
  item.read = [](void* context, uint64_t offset, void* destination, size_t length) {
    std::memcpy(destination, static_cast<const uint8_t*>(context) + offset, length);
    return 0;
  };
  EXPECT_EQ(decode(item), samples);
  item.read = [](void*, uint64_t, void*, size_t) { return 7; };
  expect_error(subband_decode(decoder, &item, 1, nullptr, reset_result()), SUBBAND_IO, "`read` returned 7");
  item.read = [](void*, uint64_t, void*, size_t) -> int { throw 7; };
  expect_error(subband_decode(decoder, &item, 1, nullptr, reset_result()), SUBBAND_IO, "`read` threw");
}

TEST_P(CApi, AcceptsLargerStructsUnlessUnknownFieldIsSet) {
  struct ExtendedItem {
    subband_item item;
    int64_t added = 0;
  };
  std::array<ExtendedItem, 2> items{{{make_item(file)}, {make_item(file)}}};
  for (ExtendedItem& extended : items) extended.item.size = sizeof extended;
  ASSERT_EQ(subband_decode(decoder, &items[0].item, 2, nullptr, reset_result()), SUBBAND_OK);
  EXPECT_EQ(get_bytes(get_outcome(1)), samples);
  items[1].added = 1;
  expect_error(subband_decode(decoder, &items[0].item, 2, nullptr, reset_result()), SUBBAND_UNSUPPORTED,
               "sets a field");
  EXPECT_EQ(result, nullptr);
}

TEST_P(CApi, InvalidArgumentErrorsNameTheParameter) {
  const auto expect_rejected = [&](const subband_item& item, const char* cause) {
    expect_error(subband_decode(decoder, &item, 1, nullptr, reset_result()), SUBBAND_INVALID_ARGUMENT, cause);
  };
  expect_rejected({.data = file.data()}, "sizeof(subband_item)");
  expect_rejected({.size = sizeof(subband_item), .length = 1}, "`data` is null");
  expect_rejected({.size = sizeof(subband_item), .data = file.data(), .path = "a"}, "more than one");
  expect_rejected({.size = sizeof(subband_item), .path = "a", .color = 4}, "`color` is 4");
  const subband_item item = make_item(file);
  expect_error(subband_decode(nullptr, &item, 1, nullptr, reset_result()), SUBBAND_INVALID_ARGUMENT,
               "`decoder` is null");
  expect_error(subband_decode(decoder, nullptr, 1, nullptr, reset_result()), SUBBAND_INVALID_ARGUMENT,
               "`items` is null");
  expect_error(subband_decode(decoder, &item, 1, nullptr, nullptr), SUBBAND_INVALID_ARGUMENT, "`result` is null");
  expect_error(subband_decode(decoder, &item, SIZE_MAX, nullptr, reset_result()), SUBBAND_INVALID_ARGUMENT, "`count`");
  picture.type = SUBBAND_FLOAT32;
  expect_error(subband_encode(encoder, &picture, 1, nullptr, reset_result()), SUBBAND_INVALID_ARGUMENT,
               "floating-point");
  const subband_options options{.size = sizeof options, .device = SUBBAND_CUDA, .backend = SUBBAND_CPU};
  subband_decoder* null_decoder = decoder;
  expect_error(subband_decoder_new(&options, &null_decoder), SUBBAND_RESIDENT_OUTPUT_REQUIRES_CUDA, "CUDA");
  EXPECT_EQ(null_decoder, nullptr);
}

TEST_P(CApi, DeviceFailureReturnsStatus) {
  if (GetParam() != SUBBAND_CUDA) GTEST_SKIP();
  const subband_item item = make_item(file);
  // The library recovers from the failure of some CUDA calls, so try several.
  subband_status status = SUBBAND_OK;
  for (int calls = 0; calls < 20 && status == SUBBAND_OK; ++calls) {
    cuda_emulator::fail_after(calls);
    status = subband_decode(decoder, &item, 1, nullptr, reset_result());
  }
  cuda_emulator::fail_after(-1);
  EXPECT_TRUE(status == SUBBAND_DEVICE_FAILURE || status == SUBBAND_OUT_OF_MEMORY) << status;
  EXPECT_EQ(decode(item), samples);
}

}  // namespace
