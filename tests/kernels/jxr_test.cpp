// Tests each variant of the JPEG XR kernels against the scalar one.
#include <gtest/gtest.h>

#include <algorithm>
#include <map>
#include <tuple>

#include "codecs/jxr/reader.h"
#include "core/request.h"
#include "kernels/jxr_writer.h"
#include "kernels/variants.h"
#include "subband/encoder.h"
#include "subband/error.h"

namespace subband::test {
namespace {

using jxr::TileError;
using Stream = std::vector<uint8_t>;

DecodePlanPtr make_jxr_plan(const Stream& stream, Request request) {
  request.partial = true;
  return jxr::open_reader(Bytes{stream, nullptr}, {})->make_plan(request, OutputKind::image, nullptr);
}

Request make_random_request(JxrWriter& writer, const Stream& stream) {
  const Info image = info(Bytes{stream, nullptr});
  Request request;
  request.color = can_convert_ycbcr(image.channel_info) && writer.draw_below(2) != 0 ? Color::automatic : Color::stored;
  request.reduce = static_cast<int>(writer.draw_below(2) * writer.draw_below(5));
  const int64_t step = int64_t{1} << request.reduce;
  const auto draw_axis = [&](int64_t size, int64_t& begin, int64_t& length) {
    begin = writer.draw_below(static_cast<uint32_t>(size)) / step * step;
    length = 1 + writer.draw_below(static_cast<uint32_t>(size - begin));
  };
  Rect& rect = request.region.emplace();
  draw_axis(image.width, rect.x, rect.width);
  draw_axis(image.height, rect.y, rect.height);
  return request;
}

std::vector<Variant> get_other_variants() {
  std::vector<Variant> variants = get_variants();
  variants.erase(variants.begin());
  if (!variants.empty() && variants.back().target == 0)
    variants.push_back({"CUDA with host entropy decoding", 0, 2, 0, true});
  return variants;
}

TEST(JpegXr, VariantsAgreeOnValidAndCorruptTiles) {
  JxrWriter writer(1);
  std::vector<Stream> streams(200);
  std::vector<DecodePlanPtr> plans;
  for (Stream& stream : streams) {
    stream = writer.make_stream(2, 3);
    if (writer.draw_below(8) == 0) stream.resize(200 + writer.draw_below(static_cast<uint32_t>(stream.size() / 4)));
    if (writer.draw_below(8) == 0) std::ranges::fill(std::span(stream).subspan(stream.size() / 4), 0x55);
    Request request = make_random_request(writer, stream);
    if (writer.draw_below(2) == 0) request.region.reset();
    plans.push_back(make_jxr_plan(stream, request));
  }
  std::map<TileError, int> counts;
  for (const DecodeResult& result : expect_agreement(plans, get_other_variants()))
    ++counts[result.get_error<TileError>()];
  EXPECT_GT(counts[TileError::none], 60);
  for (const TileError status : {TileError::overrun, TileError::start_code, TileError::syntax}) {
    EXPECT_GT(counts[status], 0);
  }
}

TEST(JpegXr, RegionEqualsCropOfFullImage) {
  JxrWriter writer(2);
  for (int iteration = 0; iteration < 400; ++iteration) {
    SCOPED_TRACE(iteration);
    const Stream stream = writer.make_stream(4, 2);
    Request request = make_random_request(writer, stream);
    const DecodePlanPtr region_plan = make_jxr_plan(stream, request);
    request.region.reset();
    const DecodePlanPtr full_plan = make_jxr_plan(stream, request);
    const Variant variant{"best", get_best_target()};
    const Stream full_image = decode_plans(*full_plan, variant).front().bytes;
    const size_t pixel_bytes = full_plan->outputs.front().channels * size_of(full_plan->outputs.front().type);
    Stream crop;
    for (int64_t y = region_plan->rect.y; y < region_plan->rect.y + region_plan->rect.height; ++y) {
      std::copy_n(&full_image[((y * full_plan->rect.width) + region_plan->rect.x) * pixel_bytes],
                  region_plan->rect.width * pixel_bytes, std::back_inserter(crop));
    }
    ASSERT_TRUE(decode_plans(*region_plan, variant).front().bytes == crop);
  }
}

TEST(JpegXr, OutputIsIndependentOfThreadCountAndScratchLimit) {
  JxrWriter writer(3);
  std::vector<Variant> splitting_variants = {{"threads", get_best_target(), 7}};
  if (get_variants().back().target == 0) {
    splitting_variants.push_back({"CUDA with split regions", 0, 2, 8 << 20});
    splitting_variants.push_back({"CUDA with split regions, with host entropy decoding", 0, 2, 8 << 20, true});
  }
  for (int iteration = 0; iteration < 8; ++iteration) {
    SCOPED_TRACE(iteration);
    const Stream stream = writer.make_stream(12, 4);
    Request request;
    request.color = Color::stored;
    request.reduce = std::max(iteration - 3, 0);
    const DecodePlanPtr plan = make_jxr_plan(stream, request);
    expect_agreement(*plan, splitting_variants);
  }
}

TEST(JpegXr, WrappingInAContainerPreservesTheImage) {
  JxrWriter writer(4);
  int wrapped_count = 0;
  for (int iteration = 0; iteration < 60; ++iteration) {
    const Stream stream = writer.make_stream(2, 2);
    Stream file;
    try {
      file = jxr::wrap_in_file(Bytes{stream, nullptr}, {});
    } catch (const Error& error) {
      EXPECT_EQ(error.code(), ErrorCode::unsupported) << "only a missing pixel format may prevent wrapping";
      continue;
    }
    ++wrapped_count;
    EXPECT_EQ(Stream(file.begin(), file.begin() + 4), (Stream{'I', 'I', 0xBC, 1}));
    EXPECT_TRUE(std::equal(stream.rbegin(), stream.rend(), file.rbegin()));
    EXPECT_EQ(jxr::wrap_in_file(Bytes{file, nullptr}, {}), file);
    Request request;
    request.color = Color::stored;
    const DecodePlanPtr plans[] = {make_jxr_plan(stream, request), make_jxr_plan(file, request)};
    EXPECT_EQ(decode_plans(*plans[0], get_variants().front()).front().bytes,
              decode_plans(*plans[1], get_variants().front()).front().bytes);
  }
  EXPECT_GT(wrapped_count, 10);
}

TEST(JpegXr, RejectsFloatTensorAsEncoderInput) {
  Tensor tensor;
  tensor.type = SampleType::float16;
  EXPECT_THROW(std::ignore = Samples::of(tensor, 0), Error);
}

TEST(KernelTiming, JpegXrDecoder) {
  JxrWriter writer(5);
  std::vector<Stream> streams(4 * KernelTimer::get_tile_count());
  std::vector<DecodePlanPtr> plans;
  for (Stream& stream : streams) {
    stream = writer.make_stream(2, 8);
    Request request;
    request.color = Color::stored;
    plans.push_back(make_jxr_plan(stream, request));
  }
  time_decoding("JPEG XR, all stages on random streams", plans);
}

}  // namespace
}  // namespace subband::test
