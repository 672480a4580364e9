// Tests of codestreams that are irregular, truncated, corrupt or beyond a resource limit.
#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include <algorithm>

#include "plan_rules.h"

namespace subband::test {
namespace {

testing::AssertionResult matches_error(const std::string& text, std::string_view code, std::string_view cause) {
  if (text.starts_with(code) && text.find(cause) != std::string::npos) return testing::AssertionSuccess();
  return testing::AssertionFailure() << '"' << text << '"';
}

void overwrite(ByteString& bytes, size_t offset, const ByteString& replacement) {
  std::ranges::copy(replacement, &bytes[offset]);
}

Request make_partial_request() {
  Request request;
  request.partial = true;
  return request;
}

Stream make_four_tile_stream() {
  StreamSpec spec;
  spec.tile_size = {32, 32};
  spec.parts_per_tile = 3;
  spec.is_sparse = false;
  return write_stream(spec);
}

// Returns only the headers of an image that is too large to generate. Every tile is present but has no packets.
ByteString make_header_only_stream(StreamSpec spec, uint64_t side, uint64_t tile_side) {
  spec.size = {1, 1};
  const Stream stream = write_stream(spec);
  ByteString bytes(stream.bytes.begin(), stream.bytes.begin() + stream.tile_parts[0]);
  overwrite(bytes, 8, encode_big_endian(side << 32 | side, 8));
  overwrite(bytes, 24, encode_big_endian(tile_side << 32 | tile_side, 8));
  const uint64_t tiles_per_row = (side + tile_side - 1) / tile_side;
  for (uint64_t tile = 0; tile < std::min<uint64_t>(tiles_per_row * tiles_per_row, 65535); ++tile) {
    bytes = std::move(bytes) + make_segment(0xFF90, encode_big_endian(tile << 48 | 12 << 16 | 1, 8));
  }
  return bytes + encode_big_endian(0xFFD9, 2);
}

RC_GTEST_PROP(Corruption, YieldsErrorOrValidPlan, ()) {
  const StreamSpec spec = make_random_spec(generate_seed());
  const Stream stream = write_stream(spec);
  std::mt19937 random(spec.seed);
  Limits limits;
  limits.output_bytes = 1 << 18;
  for (int iteration = 0; iteration < 30; ++iteration) {
    ByteString bytes = stream.bytes;
    const int64_t mutable_length = iteration % 2 == 0 ? std::ssize(bytes) : std::min<int64_t>(std::ssize(bytes), 200);
    for (int count = draw_in_range(random, 1, 3); count != 0; --count) {
      uint8_t& byte = bytes[draw_in_range(random, 0, mutable_length - 1)];
      byte = draw_in_range(random, 0, 1) == 0 ? byte ^ 1 << draw_in_range(random, 0, 7) : draw_in_range(random, 0, 255);
    }
    std::string violation;
    const std::string failure = capture_error([&] {
      const Info info = read_j2k_info(Bytes{bytes, nullptr}, limits);
      Request request = iteration % 3 == 0 && info.levels < 8 ? make_random_request(info, random) : Request{};
      request.partial = iteration % 5 < 2;
      const J2kDecodePlan plan = make_j2k_plan(bytes, request, limits);
      violation = find_violated_invariant(plan);
      get_coded_blocks(plan);  // Reads every byte, so that sanitizers detect invalid ranges.
    });
    RC_ASSERT(violation == "");
    RC_ASSERT(!failure.starts_with("invalid_data") || failure.find("byte") != std::string::npos);
  }
}

// Without PLT, this corruption would look like trailing bytes after the last packet, or like omitted packets.
TEST(Corruption, OfPacketHeaderIsDetectedThroughPlt) {
  StreamSpec spec;
  spec.plt = true;
  spec.layers = 2;
  spec.is_sparse = false;
  spec.components[0].precinct = {4, 4};
  const Stream stream = write_stream(spec);
  ByteString bytes = stream.bytes;
  // Each zero byte parses as an empty packet.
  std::ranges::fill_n(std::ranges::search(bytes, encode_big_endian(0xFF93, 2)).end(), 200, 0);
  Request one_layer;
  one_layer.layers = 1;
  for (const Request& request : {Request{}, one_layer})
    EXPECT_TRUE(matches_error(get_plan_error(bytes, request), "invalid_data", "PLT"));
  EXPECT_TRUE(
      matches_error(make_j2k_plan(bytes, make_partial_request()).warnings.at(0), "the result is partial", "PLT"));
}

RC_GTEST_PROP(Truncation, IsAnErrorForEveryRegionUnlessPartial, ()) {
  StreamSpec spec = make_random_spec(generate_seed());
  spec.packet_header_location = PacketHeaderLocation::none;
  const Stream stream = write_stream(spec);
  std::mt19937 random(spec.seed);
  const Info info = read_j2k_info(Bytes{stream.bytes, nullptr});
  for (int iteration = 0; iteration < 8; ++iteration) {
    const size_t size = draw_in_range(random, 1, std::ssize(stream.bytes) - 3);
    // Truncation before a tile-part without packets loses no data.
    if (std::ranges::any_of(stream.tile_parts, [&](size_t start) { return size == start || size == start + 1; }))
      continue;
    const ByteString bytes(stream.bytes.begin(), stream.bytes.begin() + size);
    Request request = make_random_request(info, random);
    request.reduce = 0;
    RC_ASSERT(get_plan_error(bytes, request).starts_with("truncated"));
    if (size < stream.tile_parts[0] + 2) continue;
    const J2kDecodePlan plan = make_j2k_plan(bytes, make_partial_request());
    RC_ASSERT(find_violated_invariant(plan) == "");
    RC_ASSERT(plan.warnings.size() == 1U);
  }
}

TEST(Truncation, LeavesCompleteResolutionLevelsDecodable) {
  const Stream stream = make_four_tile_stream();
  // Each tile-part holds one resolution level, so the first eight hold the two lowest levels of all tiles.
  for (const size_t size : {stream.tile_parts[8], stream.tile_parts[8] + 5, stream.tile_parts[9] + 20}) {
    const ByteString bytes(stream.bytes.begin(), stream.bytes.begin() + size);
    EXPECT_TRUE(matches_error(get_plan_error(bytes), "truncated", "is truncated at byte"));
    Request request;
    request.reduce = 1;
    EXPECT_TRUE(get_coded_blocks(make_j2k_plan(bytes, request)) ==
                get_coded_blocks(make_j2k_plan(stream.bytes, request)));
    EXPECT_TRUE(make_j2k_plan(bytes, request).warnings.empty());
    const ByteString shorter(bytes.begin(), bytes.begin() + stream.tile_parts[8] - 1);
    request.region = Rect{0, 0, 4, 4};
    EXPECT_TRUE(matches_error(get_plan_error(shorter, request), "truncated", "is truncated at byte"));
  }
}

TEST(Truncation, IsDetectedWhenPsotIsZero) {
  Stream stream = make_four_tile_stream();
  overwrite(stream.bytes, stream.tile_parts.back() + 6, encode_big_endian(0, 4));
  stream.bytes.resize(stream.bytes.size() - 3);
  Request unaffected_region;
  unaffected_region.region = Rect{0, 0, 4, 4};
  EXPECT_TRUE(matches_error(get_plan_error(stream.bytes, unaffected_region), "truncated", "lacks packets"));
  // If an EOC marker follows, the shortened tile is legal.
  const ByteString with_eoc = stream.bytes + encode_big_endian(0xFFD9, 2);
  EXPECT_TRUE(
      matches_error(make_j2k_plan(with_eoc).warnings.at(0), "the last packet of tile 3", "is truncated at byte"));
  EXPECT_EQ(get_coded_blocks(make_j2k_plan(with_eoc)).size(), stream.blocks[0].size() - 1);
}

TEST(Truncation, IsReportedForAMissingTile) {
  StreamSpec spec;
  spec.tile_size = {32, 32};
  Stream stream = write_stream(spec);
  stream.bytes.erase(stream.bytes.begin() + stream.tile_parts[1], stream.bytes.begin() + stream.tile_parts[2]);
  EXPECT_TRUE(matches_error(get_plan_error(stream.bytes), "truncated", "without tile 1 of 4"));
  EXPECT_EQ(find_violated_invariant(make_j2k_plan(stream.bytes, make_partial_request())), "");
}

TEST(Irregularities, DoNotAffectCodeBlocks) {
  const Stream stream = make_four_tile_stream();
  const size_t last = stream.tile_parts.back();
  const ByteString without_eoc(stream.bytes.begin(), stream.bytes.end() - 2);
  const auto make_patched = [](ByteString bytes, size_t offset, const ByteString& patch) {
    overwrite(bytes, offset, patch);
    return bytes;
  };
  const ByteString psot_0 = make_patched(stream.bytes, last + 6, encode_big_endian(0, 4));
  const std::vector<std::pair<ByteString, std::string>> cases{
      {stream.bytes + ByteString{0}, ""},
      {psot_0, ""},
      {psot_0 + ByteString(5000, 0xFF), ""},
      {make_patched(stream.bytes, last + 11, {0}), ""},
      {without_eoc, "no end marker"},
      {make_patched(without_eoc, last + 6, encode_big_endian(0, 4)) + ByteString{0}, "no end marker"},
      {make_patched(stream.bytes, last + 11, {2}), "wrong tile-part index or count"},
      {without_eoc + make_segment(0xFF90, encode_big_endian(uint64_t{3} << 48 | 12 << 16 | 3 << 8, 8)) +
           encode_big_endian(0xFFD9, 2),
       "wrong tile-part index or count"},
  };
  for (const auto& [bytes, warning] : cases) {
    const J2kDecodePlan plan = make_j2k_plan(bytes);
    EXPECT_TRUE(get_coded_blocks(plan) == stream.blocks[0]);
    ASSERT_EQ(plan.warnings.size(), warning.empty() ? 0 : 1);
    if (!warning.empty()) {
      EXPECT_TRUE(matches_error(plan.warnings[0], "", warning));
    }
  }
}

TEST(Corruption, OfOneTileAffectsOnlyThatTileIfPartial) {
  Stream stream = make_four_tile_stream();
  overwrite(stream.bytes, stream.tile_parts[0] + 12, {0x12, 0x34});
  EXPECT_TRUE(matches_error(get_plan_error(stream.bytes), "invalid_data",
                            "1234 at byte " + std::to_string(stream.tile_parts[0] + 12)));
  EXPECT_EQ(get_coded_blocks(make_j2k_plan(stream.bytes, make_partial_request())).size(),
            stream.blocks[0].size() / 4 * 3);
}

TEST(Features, UnsupportedExtensionsAreRejectedByName) {
  const std::vector<std::pair<ByteString, std::string>> cases{
      {make_segment(0xFF74, {0, 0}), "multiple component transform"},
      {make_segment(0xFF79, {0, 0}), "wavelet kernel"},
      {make_segment(0xFF72, {0, 0}), "decomposition"},
      {make_segment(0xFF70, {0, 0}), "DC offset"},
      {make_segment(0xFF76, {0, 0, 7, 1}), "gamma"},
      {make_segment(0xFF5C, {3, 0, 0}), "trellis"},
      {make_segment(0xFF5E, {0, 1, 0}), "region of interest"},
  };
  for (const auto& [extra, name] : cases) {
    StreamSpec spec;
    spec.extra = extra;
    EXPECT_TRUE(matches_error(get_plan_error(write_stream(spec).bytes), "unsupported", name));
  }
}

TEST(Requests, InvalidRegionReduceOrLayersAreRejected) {
  const ByteString bytes = write_stream({}).bytes;
  const auto get_error = [&](std::optional<Rect> region, int reduce, int layers) {
    return get_plan_error(bytes, {.region = region, .reduce = reduce, .layers = layers});
  };
  for (const Rect rect : {Rect{-1, 0, 4, 4}, Rect{0, 0, 0, 4}, Rect{0, 61, 4, 4}, Rect{1, 1, INT64_MAX, 1}}) {
    EXPECT_TRUE(matches_error(get_error(rect, 0, 1), "invalid_argument", "not inside"));
  }
  EXPECT_TRUE(
      matches_error(get_error(Rect{1, 1, 1, 1}, 1, 1), "invalid_argument", "region (1, 1, 1, 1) is empty at reduce=1"));
  EXPECT_TRUE(matches_error(get_error({}, 3, 1), "invalid_argument", "0 to 2"));
  EXPECT_TRUE(matches_error(get_error({}, -1, 1), "invalid_argument", "0 to 2"));
  EXPECT_TRUE(matches_error(get_error({}, 0, 0), "invalid_argument", "layers"));
  EXPECT_EQ(get_error({}, 2, 99), "");
}

TEST(Limits, RejectOversizedHeaderValues) {
  const auto exceeds_limit = [](const ByteString& bytes, const char* limit) {
    return matches_error(get_plan_error(bytes), "limit_exceeded", std::string("`") + limit + "`");
  };
  StreamSpec spec;
  EXPECT_TRUE(exceeds_limit(make_header_only_stream(spec, 1U << 31, 1U << 31), "samples"));
  EXPECT_TRUE(exceeds_limit(make_header_only_stream(spec, 100000, 100000), "output_bytes"));
  EXPECT_TRUE(exceeds_limit(make_header_only_stream(spec, 256, 1), "tiles"));
  spec.components[0].block = {2, 2};
  EXPECT_TRUE(exceeds_limit(make_header_only_stream(spec, 50000, 50000), "blocks"));
  EXPECT_TRUE(exceeds_limit(make_header_only_stream(spec, 50000, 1000), "blocks"));
  spec.components[0].precinct = {1, 1};
  spec.layers = 65535;
  EXPECT_TRUE(exceeds_limit(make_header_only_stream(spec, 256, 256), "packets"));
  spec = {};
  spec.components.assign(1000, {.levels = 32});
  EXPECT_TRUE(exceeds_limit(make_header_only_stream(spec, 16, 1), "resolutions"));
  spec.volumes.assign(100, {0, 0, 1, 1, 1, 0});
  EXPECT_TRUE(exceeds_limit(make_header_only_stream(spec, 16, 16), "resolutions"));
}

TEST(Limits, AllowRegionOfHugeImage) {
  StreamSpec spec;
  spec.components.assign(3, {.levels = 8, .block = {6, 6}, .precinct = {7, 7}});
  spec.layers = 20;
  Request request;
  request.region = Rect{99000, 99000, 1000, 1000};
  for (const uint64_t tile_side : {512, 100000}) {
    EXPECT_EQ(find_violated_invariant(make_j2k_plan(make_header_only_stream(spec, 100000, tile_side), request)), "");
  }
}

TEST(Limits, EmptyCodeBlocksAreMergedWithoutALimit) {
  StreamSpec spec;
  spec.components = {{.levels = 0, .block = {2, 2}}};
  ByteString bytes = make_header_only_stream(spec, 2048, 2048);
  // One packet, whose header includes the root of the inclusion tag tree and excludes all its children.
  bytes.insert(bytes.end() - 2, {0xFF, 0x93, 0xC0});
  overwrite(bytes, bytes.size() - 11, encode_big_endian(15, 4));
  const J2kDecodePlan plan = make_j2k_plan(bytes);
  EXPECT_EQ(find_violated_invariant(plan), "");
  EXPECT_TRUE(plan.warnings.empty());
  EXPECT_EQ(plan.blocks.size(), 2048 * 2048 / 4096);
}

TEST(Limits, CanBeLowered) {
  const ByteString bytes = make_four_tile_stream().bytes;
  const std::vector<std::pair<uint64_t Limits::*, uint64_t>> requirements{{&Limits::output_bytes, 4096},
                                                                          {&Limits::samples, 4096},
                                                                          {&Limits::tiles, 4},
                                                                          {&Limits::packets, 3},
                                                                          {&Limits::blocks, 28}};
  for (const auto& [limit, required] : requirements) {
    Limits limits;
    limits.*limit = required;
    EXPECT_EQ(get_plan_error(bytes, {}, limits), "");
    limits.*limit = required - 1;
    EXPECT_TRUE(matches_error(get_plan_error(bytes, {}, limits), "limit_exceeded", std::to_string(required - 1)));
  }
}

}  // namespace
}  // namespace subband::test
