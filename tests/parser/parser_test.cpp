// Tests of the decode plans of valid codestreams.
#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include <algorithm>

#include "codecs/j2k/thin_regions.h"
#include "plan_rules.h"

namespace subband::test {
namespace {

RC_GTEST_PROP(Plans, ContainEachBlocksBytesForEveryLayerCount, ()) {
  const StreamSpec spec = make_random_spec(generate_seed());
  const Stream stream = write_stream(spec);
  for (int layers = 1; layers <= spec.layers; ++layers) {
    Request request;
    request.layers = layers;
    const J2kDecodePlan plan = make_j2k_plan(Bytes{stream.bytes, nullptr}, request, OutputKind::components);
    RC_ASSERT(find_violated_invariant(plan) == "");
    RC_ASSERT(plan.warnings == std::vector<std::string>{});
    RC_ASSERT(std::ranges::equal(get_coded_blocks(plan), stream.blocks[layers - 1]));
  }
}

RC_GTEST_PROP(Plans, OfRegionsAreValidWithAndWithoutParseCache, ()) {
  const StreamSpec spec = make_random_spec(generate_seed());
  const Stream stream = write_stream(spec);
  const Source source = Bytes{stream.bytes, nullptr};
  const auto image = j2k::open_reader(source, {});
  std::mt19937 random(spec.seed);
  for (int iteration = 0; iteration < 8; ++iteration) {
    const Request request = make_random_request(*image->get_info(), random);
    const OutputKind kind = iteration % 4 == 0 ? OutputKind::components : OutputKind::image;
    const J2kDecodePlan uncached_plan = make_j2k_plan(source, request, kind);
    RC_ASSERT(find_violated_invariant(uncached_plan) == "");
    const auto blocks = get_coded_blocks(uncached_plan);
    // Where chroma samples span a tile boundary, two tile plans may decode the same code-block.
    auto distinct = blocks;
    distinct.erase(std::ranges::unique(distinct).begin(), distinct.end());
    RC_ASSERT(std::ranges::includes(stream.blocks[*request.layers - 1], distinct));
    RC_ASSERT(std::ranges::equal(get_coded_blocks(make_cached_plan(*image, request, kind)), blocks));
  }
}

TEST(Plans, ReferenceSourceBytesInCodestreamOrder) {
  StreamSpec spec;
  spec.is_sparse = false;
  spec.order = 3;
  spec.components.assign(3, {.precinct = {4, 4}});
  const Stream stream = write_stream(spec);
  const J2kDecodePlan plan = make_j2k_plan(stream.bytes);
  EXPECT_TRUE(std::ranges::is_sorted(plan.block_offsets));
  for (size_t index = 0; index < plan.blocks.size(); ++index) {
    EXPECT_EQ(plan.blocks[index].data, &stream.bytes[plan.block_offsets[index]]);
  }
}

TEST(Plans, OfARegionContainOnlyItsSupportBlocks) {
  StreamSpec spec;
  spec.size = spec.tile_size = {512, 512};
  spec.is_sparse = false;
  Request request;
  request.region = Rect{32, 32, 8, 8};
  // The region needs four code-blocks of each of the three highest subbands, and one of each of the other four.
  EXPECT_EQ(make_j2k_plan(write_stream(spec).bytes, request).blocks.size(), 3 * 4 + 4);
}

TEST(Plans, OfAThinRegionAreSplitIntoColumnsWithFewCoefficients) {
  StreamSpec spec;
  spec.size = spec.tile_size = {10000, 1024};
  spec.components = {{.levels = 1, .block = {2, 10}}};
  Request request;
  request.region = Rect{0, 500, 10000, 1};
  const Stream stream = write_stream(spec);
  const J2kDecodePlan plan = make_j2k_plan(stream.bytes, request);
  DecodeTask task(plan, nullptr);
  std::list<j2k::DecodeJobs> cropped_jobs;
  uint64_t pixel_count = 0;
  for (const auto& item : j2k::split_thin_regions({{task, plan, plan.tiles.front()}}, cropped_jobs)) {
    uint64_t coefficient_count = 0;
    for (const Plane& plane : item.get_planes()) coefficient_count += plane.box.area();
    EXPECT_LT(coefficient_count, 3U << 20);
    // Otherwise the driver would group the columns again.
    EXPECT_GT(item.sample_count, coefficient_count / 16);
    pixel_count += item.get_pixel_jobs().front().box.area();
  }
  EXPECT_EQ(pixel_count, 10000);
}

TEST(Plans, UseNarrowestCoefficientTypeThatCannotOverflow) {
  const auto get_coefficient_types = [](int bits, int exponent, bool reversible) {
    StreamSpec spec;
    spec.components = {{.bits = bits, .levels = 5, .reversible = reversible, .exponent = exponent}};
    const J2kDecodePlan plan = make_j2k_plan(write_stream(spec).bytes);
    const WaveletJob& top = plan.wavelets.back();
    return std::pair(plan.planes[top.bands[3]].coefficient_type, plan.planes[top.output].coefficient_type);
  };
  EXPECT_EQ(get_coefficient_types(8, 14, true), std::pair(CoefficientType::int16, CoefficientType::int32));
  EXPECT_EQ(get_coefficient_types(8, 13, false), std::pair(CoefficientType::int16, CoefficientType::float32));
  EXPECT_EQ(get_coefficient_types(8, 14, false), std::pair(CoefficientType::float32, CoefficientType::float32));
  EXPECT_EQ(get_coefficient_types(16, 20, true), std::pair(CoefficientType::int32, CoefficientType::int32));
  EXPECT_EQ(get_coefficient_types(24, 26, true), std::pair(CoefficientType::int64, CoefficientType::int64));
  EXPECT_EQ(get_coefficient_types(31, 10, true), std::pair(CoefficientType::int16, CoefficientType::int64));
}

TEST(Plans, OutputUpToFourChannelsPerJob) {
  StreamSpec spec;
  spec.components.resize(13);
  spec.transforms_components = true;
  std::vector<int> counts;
  for (const OutputJob& job : make_j2k_plan(write_stream(spec).bytes).pixel_jobs) counts.push_back(job.channel_count);
  EXPECT_EQ(counts, (std::vector{4, 4, 4, 1}));
}

TEST(Plans, MergeTilesOnlyWhereChromaSpansTheirBoundary) {
  StreamSpec spec;
  spec.components = {{}, {.subsampling = {2, 2}}, {.subsampling = {2, 2}}};
  spec.tile_size = {32, 32};
  EXPECT_EQ(make_j2k_plan(write_stream(spec).bytes).tiles.size(), 4);
  spec.tile_size = {33, 33};
  const ByteString bytes = write_stream(spec).bytes;
  EXPECT_EQ(make_j2k_plan(bytes).tiles.size(), 2);
  EXPECT_EQ(find_violated_invariant(make_j2k_plan(bytes)), "");
  Request stored;
  stored.color = Color::stored;
  EXPECT_EQ(make_j2k_plan(bytes, stored).tiles.size(), 4);
}

TEST(Plans, SupportMaximumComponentCount) {
  StreamSpec spec;
  spec.size = {2, 2};
  spec.components.assign(16384, {.levels = 0});
  spec.components.back().levels = 1;
  const Stream stream = write_stream(spec);
  const J2kDecodePlan plan = make_j2k_plan(stream.bytes);
  EXPECT_EQ(find_violated_invariant(plan), "");
  EXPECT_TRUE(get_coded_blocks(plan) == stream.blocks[0]);
}

TEST(Plans, CarryTheSignMagnitudeMarker) {
  StreamSpec spec;
  spec.components.assign(2, {.bits = 16, .is_signed = true});
  spec.extra = make_segment(0xFF76, {0, 0, 0x8F, 0}) + make_segment(0xFF76, {0xFF, 0xFF, 0x8F, 3});
  const J2kDecodePlan plan = make_j2k_plan(write_stream(spec).bytes);
  EXPECT_FALSE(plan.pixel_jobs[0].channels[0].sign_magnitude);
  EXPECT_TRUE(plan.pixel_jobs[0].channels[1].sign_magnitude);
}

TEST(Info, SelectsNarrowestTypeForAllComponents) {
  const auto get_output_type = [](std::vector<ComponentSpec> components) {
    StreamSpec spec;
    spec.components = std::move(components);
    return make_j2k_plan(write_stream(spec).bytes).outputs[0].type;
  };
  EXPECT_EQ(get_output_type({{.bits = 8}, {.bits = 1}}), SampleType::uint8);
  EXPECT_EQ(get_output_type({{.bits = 4, .is_signed = true}}), SampleType::int16);
  EXPECT_EQ(get_output_type({{.bits = 15}, {.bits = 16, .is_signed = true}}), SampleType::int16);
  EXPECT_EQ(get_output_type({{.bits = 16}, {.bits = 8, .is_signed = true}}), SampleType::int32);
  EXPECT_EQ(get_output_type({{.bits = 32}}), SampleType::uint32);
  EXPECT_EQ(get_output_type({{.bits = 32}, {.bits = 8, .is_signed = true}}), SampleType::int64);
}

}  // namespace
}  // namespace subband::test
