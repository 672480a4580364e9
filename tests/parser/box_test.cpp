#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include <algorithm>

#include "plan_rules.h"

namespace subband::test {
namespace {

ByteString make_text(std::string_view characters) { return {characters.begin(), characters.end()}; }
ByteString make_colr_box(uint32_t space) { return make_box("colr", ByteString{1, 0, 0} + encode_big_endian(space, 4)); }

ByteString make_codestream(size_t components, bool transforms = false) {
  StreamSpec spec;
  spec.components.resize(components);
  spec.transforms_components = transforms;
  return write_stream(spec).bytes;
}

ByteString make_file_header(const ByteString& header, std::string_view brand = "jp2 ") {
  return make_box("jP  ", {0x0D, 0x0A, 0x87, 0x0A}) +
         make_box("ftyp", make_text(brand) + ByteString(4) + make_text("jp2 ")) +
         make_box("jp2h",
                  make_box("ihdr", encode_big_endian(64, 4) + encode_big_endian(64, 4) + ByteString(6)) + header);
}

// A palette of two entries with an 8-bit, a 12-bit and a signed 4-bit column, mapped to channels in reverse order.
ByteString make_palette_boxes() {
  return make_box("pclr", {0, 2, 3, 7, 11, 0x83, 1, 0x0F, 0xFF, 0x0F, 2, 0x01, 0x00, 0x07}) +
         make_box("cmap", {0, 0, 1, 2, 0, 0, 1, 1, 0, 0, 1, 0});
}

// Components 0 to 3 are opacity, blue, green and red.
ByteString make_reversed_cdef_box() {
  return make_box("cdef", {0, 4, 0, 0, 0, 2, 0, 0, 0, 1, 0, 0, 0, 3, 0, 2, 0, 0, 0, 2, 0, 3, 0, 0, 0, 1});
}

ByteString make_gml_boxes() {
  return make_box("asoc",
                  make_box("lbl ", make_text("gml.data")) +
                      make_box("asoc", make_box("lbl ", make_text("root")) + make_box("xml ", make_text("<b/>"))));
}

TEST(Boxes, AcceptExtendedAndZeroLengths) {
  const ByteString stream = make_codestream(1);
  const auto blocks = get_coded_blocks(make_j2k_plan(stream));
  for (const ByteString& length :
       {encode_big_endian(0, 4) + make_text("jp2c"),
        encode_big_endian(1, 4) + make_text("jp2c") + encode_big_endian(stream.size() + 16, 8)}) {
    const ByteString file = make_file_header(make_colr_box(17), "jph ") + length + stream;
    const J2kDecodePlan plan = make_j2k_plan(file);
    EXPECT_TRUE(get_coded_blocks(plan) == blocks);
    EXPECT_EQ(plan.info->format, Format::jph);
    EXPECT_TRUE(plan.warnings.empty());
  }
}

TEST(Boxes, TruncationIsAnErrorOnlyBeforeTheEndOfTheCodestream) {
  const ByteString file = make_file_header(make_colr_box(17)) + make_box("jp2c", make_codestream(1));
  for (size_t size = 1; size < file.size(); ++size) {
    ASSERT_TRUE(get_plan_error({file.begin(), file.begin() + size}).starts_with("truncated")) << size;
  }
  EXPECT_EQ(make_j2k_plan(file + encode_big_endian(100, 4) + make_text("xml <a")).warnings.size(), 1);
  EXPECT_TRUE(make_j2k_plan(file + ByteString{0}).warnings.empty());
}

TEST(Boxes, ExposeMetadata) {
  const ByteString profile = ByteString(16) + make_text("GRAY") + ByteString(108);
  const ByteString header = make_box("colr", {4, 0, 0}) + make_box("colr", ByteString{2, 0, 0} + profile) +
                            make_colr_box(16) + make_box("res ", make_box("resc", {0, 3, 0, 2, 0, 5, 0, 1, 3, 0xFF}));
  const ByteString file = make_file_header(header, "jpx ") + make_box("xml ", make_text("<a/>")) +
                          make_box("jp2c", make_codestream(1)) + make_gml_boxes() +
                          make_box("uuid", ByteString(16, 7) + make_text("geo"));
  const Info info = read_j2k_info(Bytes{file, nullptr});
  EXPECT_EQ(info.color, ColorSpace::gray);
  EXPECT_EQ(info.icc, profile);
  EXPECT_DOUBLE_EQ(info.capture_resolution->y, 1500);
  EXPECT_DOUBLE_EQ(info.capture_resolution->x, 0.5);
  ASSERT_EQ(info.xml.size(), 2);
  EXPECT_EQ(info.xml[0].label + info.xml[0].text + info.xml[1].label + info.xml[1].text, "<a/>root<b/>");
  EXPECT_EQ(info.uuids.at(0).id[15], 7);
  EXPECT_EQ(info.uuids.at(0).data, make_text("geo"));
  Limits limits;
  limits.box_depth = 1;
  EXPECT_TRUE(get_plan_error(file, {}, limits).starts_with("limit_exceeded"));
  limits = {};
  limits.metadata_bytes = 150;
  EXPECT_TRUE(get_plan_error(file, {}, limits).starts_with("limit_exceeded"));
}

TEST(Boxes, MapChannelsThroughAPalette) {
  const J2kDecodePlan plan =
      make_j2k_plan(make_file_header(make_colr_box(16) + make_palette_boxes()) + make_box("jp2c", make_codestream(1)));
  EXPECT_EQ(plan.palettes, (std::vector<int64_t>{1, 2, 4095, 256, -1, 7}));
  EXPECT_EQ(plan.info->channel_info, (std::vector<ChannelInfo>{{4, true}, {12, false}, {8, false}}));
  EXPECT_EQ(plan.outputs[0].type, SampleType::int16);
  for (uint32_t channel = 0; channel < 3; ++channel)
    EXPECT_EQ(plan.pixel_jobs[0].channels[channel].palette, 4 - 2 * channel);
}

TEST(Boxes, OrderColorChannelsWithOpacityLast) {
  for (const bool transforms : {false, true}) {
    const J2kDecodePlan plan = make_j2k_plan(make_file_header(make_colr_box(16) + make_reversed_cdef_box()) +
                                             make_box("jp2c", make_codestream(4, transforms)));
    EXPECT_EQ(plan.info->channel_info[3].alpha, Alpha::premultiplied);
    ASSERT_EQ(plan.pixel_jobs.size(), 1);
    // Plane indices increase with the component index.
    std::array<uint32_t, 4> planes{};
    for (const Channel& channel : plan.pixel_jobs[0].channels) planes[channel.output_channel] = channel.plane;
    EXPECT_TRUE(std::ranges::is_sorted(planes, std::greater{}));
  }
}

TEST(Boxes, ColorOptionOverridesColrForYcbcrConversion) {
  const auto is_converted = [](uint32_t space, Color color) {
    Request request;
    request.color = color;
    return make_j2k_plan(make_file_header(make_colr_box(space)) + make_box("jp2c", make_codestream(3)), request)
               .pixel_jobs[0]
               .ycbcr_bits == 8;
  };
  EXPECT_TRUE(is_converted(18, Color::automatic));
  EXPECT_FALSE(is_converted(18, Color::stored));
  EXPECT_FALSE(is_converted(18, Color::rgb));
  EXPECT_FALSE(is_converted(16, Color::automatic));
  EXPECT_TRUE(is_converted(16, Color::ycbcr));
}

TEST(Boxes, WarnOnRgbWithSubsampledChroma) {
  StreamSpec spec;
  spec.components = {{}, {.subsampling = {2, 2}}, {.subsampling = {2, 2}}};
  const ByteString file = make_file_header(make_colr_box(16)) + make_box("jp2c", write_stream(spec).bytes);
  EXPECT_EQ(make_j2k_plan(file).pixel_jobs[0].ycbcr_bits, 0);
  EXPECT_EQ(make_j2k_plan(file).warnings.size(), 1);
  Request explicit_rgb;
  explicit_rgb.color = Color::rgb;
  EXPECT_TRUE(make_j2k_plan(file, explicit_rgb).warnings.empty());
}

RC_GTEST_PROP(Boxes, CorruptionYieldsErrorOrValidPlan, ()) {
  std::mt19937 random(generate_seed());
  const ByteString start =
      make_file_header(make_colr_box(draw_in_range(random, 16, 18)) +
                       (draw_in_range(random, 0, 1) == 0 ? make_palette_boxes() : make_reversed_cdef_box())) +
      make_gml_boxes();
  const ByteString file = start + make_box("jp2c", make_codestream(4, draw_in_range(random, 0, 1) == 0));
  for (int iteration = 0; iteration < 30; ++iteration) {
    ByteString bytes = file;
    bytes[draw_in_range(random, 12, std::ssize(start) + 7)] = draw_in_range(random, 0, iteration % 2 == 0 ? 4 : 255);
    std::string violation;
    capture_error([&] { violation = find_violated_invariant(make_j2k_plan(bytes)); });
    RC_ASSERT(violation == "");
  }
}

}  // namespace
}  // namespace subband::test
