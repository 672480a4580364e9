// Tests of the plan cache and its single-layer parser, against the general parser that an ImageReader uses.
#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include <bit>
#include <thread>

#include "codecs/j2k/planner/plan_cache.h"
#include "plan_rules.h"

namespace subband::test {
namespace {

// The fields of a plan, or the error.
struct PlanOutcome {
  std::vector<int64_t> numbers;
  std::vector<std::string> messages;
  std::vector<ExpectedBlock> blocks;
  bool operator==(const PlanOutcome&) const = default;

  void append_field(Range range) { append(range.begin, range.end); }
  void append_field(Box box) { append(box.x, box.y); }
  void append_field(float value) { append(std::bit_cast<uint32_t>(value)); }
  void append_field(auto value) { numbers.push_back(static_cast<int64_t>(value)); }
  void append(auto... fields) { (append_field(fields), ...); }

  void append_plan(const J2kDecodePlan& plan) {
    messages = plan.warnings;
    blocks = get_coded_blocks(plan);
    append(plan.rect.x, plan.rect.y, plan.rect.width, plan.rect.height, plan.color, plan.allows_corrupt_data,
           plan.cost.coded_bytes, plan.owners.empty(), plan.info->format, plan.info->color, plan.info->coder,
           plan.info->width, plan.info->height, plan.info->xml.size());
    for (const Output& output : plan.outputs) append(output.box, output.channels, output.type);
    for (const j2k::TilePlan& tile : plan.tiles) append(tile.planes, tile.blocks, tile.wavelets, tile.pixel_jobs);
    for (const Plane& plane : plan.planes) append(plane.box, plane.coefficient_type);
    for (const uint64_t offset : plan.block_offsets) append(offset);
    for (const BlockJob& job : plan.blocks) {
      append(job.length, job.plane, job.x, job.y, job.width, job.height, job.cleanup_length, job.coder, job.pass_count,
             job.bit_planes, job.zero_bit_planes, job.roi_shift, job.fraction_bits, job.style, job.orientation);
    }
    for (const WaveletJob& job : plan.wavelets) {
      append(job.bounds, job.output, job.depth);
      for (int band = 0; band < 4; ++band) append(job.bands[band], job.scales[band]);
    }
    for (const OutputJob& job : plan.pixel_jobs) {
      append(job.box, job.transform, job.ycbcr_bits);
      for (const Channel& channel : std::span(job.channels, job.channel_count)) {
        append(channel.plane, channel.scale, channel.subsampling_x, channel.subsampling_y, channel.output,
               channel.output_channel, channel.bits, channel.is_signed);
      }
    }
  }
};

bool matches_general_parser(const ByteString& bytes, const Request& request, OutputKind kind, const Limits& limits) {
  const Source source = Bytes{bytes, std::make_shared<int>()};
  const auto get_outcome = [](const auto& make_plan) {
    PlanOutcome outcome;
    const std::string error = capture_error([&] { outcome.append_plan(make_plan()); });
    outcome.messages.push_back(error);
    return outcome;
  };
  return get_outcome([&] { return make_j2k_plan(source, request, kind, limits); }) ==
         get_outcome([&] { return make_cached_plan(*j2k::open_reader(source, limits), request, kind); });
}

StreamSpec make_cacheable_spec(uint32_t seed) {
  StreamSpec spec = make_random_spec(seed);
  spec.layers = 1;
  spec.tile_origin = spec.origin;
  spec.tile_size = spec.size;
  spec.volumes.clear();
  spec.overrides_in_tiles = false;
  spec.packet_header_location = PacketHeaderLocation::none;
  spec.plt = seed % 4 == 0;
  for (ComponentSpec& component : spec.components) component.style &= 0x7A;
  return spec;
}

ByteString wrap_in_jp2(const ByteString& codestream, uint32_t color_space) {
  return make_box("jP  ", {0x0D, 0x0A, 0x87, 0x0A}) + make_box("ftyp", {'j', 'p', '2', ' ', 0, 0, 0, 0}) +
         make_box("jp2h", make_box("colr", ByteString{1, 0, 0} + encode_big_endian(color_space, 4))) +
         make_box("jp2c", codestream);
}

RC_GTEST_PROP(PlanCache, PlansValidSingleLayerStreams, ()) {
  StreamSpec spec = make_cacheable_spec(generate_seed());
  std::shared_ptr<const Info> shared_info;
  for (uint8_t index = 0; index < 2; ++index, ++spec.seed) {
    spec.extra = make_segment(0xFF64, ByteString(2 + index, index));
    const Stream stream = write_stream(spec);
    J2kDecodePlan plan;
    RC_ASSERT(j2k::try_plan_from_cache({stream.bytes, nullptr}, {}, OutputKind::components, {}, plan));
    RC_ASSERT(std::ranges::equal(get_coded_blocks(plan), stream.blocks[0]));
    RC_ASSERT(index == 0 || plan.info == shared_info);
    shared_info = plan.info;
  }
}

RC_GTEST_PROP(PlanCache, MatchesGeneralParserOnNearlyIdenticalFiles, ()) {
  StreamSpec spec = make_cacheable_spec(generate_seed());
  std::mt19937 random(spec.seed);
  const auto draw = [&](size_t count) { return draw_in_range(random, 0, static_cast<int64_t>(count) - 1); };
  std::vector<Stream> streams{write_stream(spec)};
  ++spec.seed;
  spec.extra = make_segment(0xFF64, ByteString(draw(9)));
  streams.push_back(write_stream(spec));
  const Info info = read_j2k_info(Bytes{streams[0].bytes, nullptr});
  Request request;
  OutputKind kind = OutputKind::image;
  const bool has_boxes = draw(3) == 0;
  for (int iteration = 0; iteration < 40; ++iteration) {
    const Stream& stream = streams[draw(2)];
    ByteString bytes = stream.bytes;
    Limits limits;
    const auto flip_bit = [&](size_t offset) { bytes[std::min(offset, bytes.size() - 1)] ^= 1U << draw(8); };
    // Each iteration changes one thing, so that the cache has an entry that differs only in it.
    switch (draw(12)) {
      case 0: request.region = draw(3) == 0 ? std::nullopt : make_random_request(info, random).region; break;
      case 1: request.reduce = draw(2) * draw(info.levels + 2); break;
      case 2: request.color = static_cast<Color>(draw(4)); break;
      case 3: kind = static_cast<OutputKind>(draw(2)); break;
      case 4: request.partial = !request.partial; break;
      case 5: request.layers = draw(6); break;
      case 6: limits.*std::array{&Limits::blocks, &Limits::packets, &Limits::output_bytes}[draw(3)] = draw(40); break;
      // The sizes in SIZ are skipped, because a larger image would take long to plan.
      case 7: flip_bit(42 + draw(stream.tile_parts[0] - 42)); break;
      case 8: flip_bit(stream.tile_parts[draw(stream.tile_parts.size())] + draw(24)); break;
      case 9: flip_bit(stream.tile_parts[0] + draw(bytes.size() - stream.tile_parts[0])); break;
      case 10: std::fill(bytes.end() - 2 - draw(bytes.size() - 2 - stream.tile_parts[0]), bytes.end() - 2, 0); break;
      default: bytes.resize(bytes.size() + draw(6) - 3);
    }
    if (has_boxes) bytes = wrap_in_jp2(bytes, 16 + draw(3));
    if (has_boxes && draw(8) == 0) bytes = bytes + make_box("xml ", {'a'});
    RC_ASSERT(matches_general_parser(bytes, request, kind, limits));
  }
}

TEST(PlanCache, DistinguishesEveryBitOfTheHeadersOnSeveralThreads) {
  StreamSpec spec;
  spec.size = spec.tile_size = {24, 24};
  spec.components.assign(3, {.reversible = false});
  const ByteString original = wrap_in_jp2(write_stream(spec).bytes, 16);
  const auto flip_each_bit = [&](size_t first_bit) {
    const Limits limits{.samples = 1 << 16};
    for (size_t bit = first_bit; bit < 8 * std::min<size_t>(original.size(), 200); bit += 2) {
      ByteString bytes = original;
      bytes[bit / 8] ^= 1U << (bit % 8);
      EXPECT_TRUE(matches_general_parser(original, {}, OutputKind::image, limits)) << bit;
      EXPECT_TRUE(matches_general_parser(bytes, {}, OutputKind::image, limits)) << bit;
    }
  };
  const std::jthread other_thread(flip_each_bit, 0);
  flip_each_bit(1);
}

}  // namespace
}  // namespace subband::test
