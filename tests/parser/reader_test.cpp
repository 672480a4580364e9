// Tests of sources that are read on demand through a `Reader`.
#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <filesystem>
#include <fstream>
#include <thread>

#include "plan_rules.h"
#include "subband/image_file.h"

namespace subband::test {
namespace {

struct CountingReader final : Reader {
  explicit CountingReader(ByteString contents) : bytes(std::move(contents)) {}

  [[nodiscard]] uint64_t size() const override { return bytes.size(); }
  void read(uint64_t offset, std::span<uint8_t> destination) const override {
    if (offset + destination.size() > bytes.size()) throw std::out_of_range("offset + size exceeds the source's size");
    if (++read_count == failing_read) throw Error(ErrorCode::io, "the connection broke");
    std::copy_n(&bytes[offset], destination.size(), destination.begin());
    bytes_read += destination.size();
  }

  ByteString bytes;
  uint64_t failing_read = 0;
  mutable std::atomic<uint64_t> read_count = 0;
  mutable std::atomic<uint64_t> bytes_read = 0;
};

Request make_region_request(int64_t x, int64_t y, int64_t width, int64_t height) {
  Request request;
  request.region = Rect{x, y, width, height};
  return request;
}

// The codestream has about one byte per sample, 4 MB in total.
StreamSpec make_large_spec(int64_t tile_side, int precinct, bool has_lengths) {
  StreamSpec spec;
  spec.size = {2048, 2048};
  spec.tile_size = {tile_side, tile_side};
  spec.components = {{.levels = 4, .block = {5, 5}, .precinct = {precinct, precinct}}};
  spec.is_sparse = false;
  spec.max_segment_length = 1366;
  spec.plt = spec.tlm = has_lengths;
  return spec;
}

RC_GTEST_PROP(Readers, MatchInMemorySourceEvenWithWrongTlm, ()) {
  const StreamSpec spec = make_random_spec(generate_seed());
  const Stream stream = write_stream(spec);
  const auto reader = std::make_shared<CountingReader>(stream.bytes);
  std::mt19937 random(spec.seed);
  // The TLM entries end the main header. Swapping the first two preserves the sum of their lengths.
  if (spec.tlm && spec.packet_header_location != PacketHeaderLocation::ppm && stream.tile_parts.size() > 1 &&
      draw_in_range(random, 0, 1) == 0) {
    const auto entries = reader->bytes.begin() + (stream.tile_parts[0] - 6 * stream.tile_parts.size());
    std::swap_ranges(entries, entries + 6, entries + 6);
  }
  const auto image = j2k::open_reader(reader, {});
  for (int iteration = 0; iteration < 6; ++iteration) {
    const Request request = iteration == 5 ? Request{} : make_random_request(*image->get_info(), random);
    const auto blocks = get_coded_blocks(make_j2k_plan(stream.bytes, request));
    RC_ASSERT(std::ranges::equal(get_coded_blocks(make_cached_plan(*image, request)), blocks));
    RC_ASSERT(std::ranges::equal(get_coded_blocks(make_j2k_plan(reader, request, OutputKind::image)), blocks));
  }
}

TEST(Readers, RecoverFromWrongPacketLengths) {
  StreamSpec spec;
  spec.plt = true;
  spec.is_sparse = false;
  spec.components[0].precinct = {4, 4};
  const Stream stream = write_stream(spec);
  ByteString bytes = stream.bytes;
  ++bytes[stream.tile_parts[0] + 17];
  --bytes[stream.tile_parts[0] + 18];
  EXPECT_TRUE(get_coded_blocks(make_j2k_plan(bytes, make_region_request(9, 9, 9, 9))) ==
              get_coded_blocks(make_j2k_plan(stream.bytes, make_region_request(9, 9, 9, 9))));
}

TEST(Readers, ReadOnlyASmallFractionForARegionOrReduction) {
  Request overview;
  overview.reduce = 4;
  for (const StreamSpec& spec :
       {make_large_spec(512, 7, true), make_large_spec(2048, 7, true), make_large_spec(2048, 15, false)}) {
    const auto reader = std::make_shared<CountingReader>(write_stream(spec).bytes);
    read_j2k_info(reader);
    EXPECT_EQ(reader->read_count, 1);
    for (const Request& request : {make_region_request(700, 1300, 64, 64), overview}) {
      reader->read_count = reader->bytes_read = 0;
      make_j2k_plan(reader, request, OutputKind::image);
      EXPECT_LT(reader->bytes_read, reader->size() / 25);
      EXPECT_LT(reader->read_count, 50);
    }
    reader->read_count = 0;
    make_j2k_plan(reader, {}, OutputKind::image);
    EXPECT_EQ(reader->read_count, 2);
  }
}

TEST(Readers, CachePacketHeadersAcrossRequests) {
  const auto reader = std::make_shared<CountingReader>(write_stream(make_large_spec(2048, 7, false)).bytes);
  const auto image = j2k::open_reader(reader, {});
  const auto count_reads = [&](const Request& request) {
    reader->read_count = 0;
    make_cached_plan(*image, request);
    return reader->read_count.load();
  };
  EXPECT_GT(count_reads(make_region_request(0, 1984, 2048, 64)), 100);
  // Expect one contiguous read for each row of precincts that the region intersects.
  EXPECT_LE(count_reads(make_region_request(0, 1000, 2048, 64)), 10);
}

TEST(Readers, CanBeRetriedAfterAnyFailedRead) {
  StreamSpec spec = make_large_spec(256, 7, false);
  spec.size = {512, 256};
  const auto reader = std::make_shared<CountingReader>(write_stream(spec).bytes);
  const Request request = make_region_request(200, 100, 100, 100);
  const auto blocks = get_coded_blocks(make_j2k_plan(reader->bytes, request));
  for (uint64_t failing = 1;; ++failing) {
    const auto image = j2k::open_reader(reader, {});
    reader->failing_read = reader->read_count + failing;
    const std::string failure = capture_error([&] { make_cached_plan(*image, request); });
    if (failure.empty()) break;
    EXPECT_EQ(failure, "io: the connection broke");
    EXPECT_TRUE(get_coded_blocks(make_cached_plan(*image, request)) == blocks);
  }
}

TEST(Readers, StreamRowsToACallback) {
  StreamSpec spec = make_large_spec(256, 6, true);
  spec.size = {300, 600};
  const ImageFile file(std::make_shared<CountingReader>(write_stream(spec).bytes));
  const Request request{.region = Rect{5, 7, 280, 590}, .reduce = 1, .layers = {}, .partial = true};
  const auto get_bytes = [](const Image& image) {
    return std::string(static_cast<const char*>(image.tensor().data), image.tensor().bytes());
  };
  std::string rows;
  int64_t next_row = 4;
  const auto consume = [&](const Image& strip) {
    EXPECT_EQ(strip.rect.y, next_row);
    EXPECT_LE(strip.tensor().bytes(), 10'000);
    next_row += strip.rect.height;
    rows += get_bytes(strip);
  };
  file.read_strips(request, consume, 10'000);
  EXPECT_TRUE(rows == get_bytes(file.read(request)));
}

TEST(Readers, SupportConcurrentRequests) {
  StreamSpec spec = make_large_spec(256, 6, true);
  spec.size = {512, 512};
  const auto reader = std::make_shared<CountingReader>(write_stream(spec).bytes);
  const auto image = j2k::open_reader(reader, {});
  std::vector<std::jthread> threads;
  threads.reserve(4);
  for (uint32_t seed = 0; seed < 4; ++seed) {
    threads.emplace_back([&, seed] {
      std::mt19937 random(seed);
      for (int iteration = 0; iteration < 20; ++iteration) {
        const Request request = make_random_request(*image->get_info(), random);
        EXPECT_TRUE(get_coded_blocks(make_cached_plan(*image, request)) ==
                    get_coded_blocks(make_j2k_plan(reader->bytes, request)));
      }
    });
  }
}

TEST(Files, ThatAreMissingOrShrinkAreIoErrors) {
  const auto path = std::filesystem::path(testing::TempDir()) / ("shrinking-" + std::to_string(getpid()));
  EXPECT_TRUE(capture_error([&] { read_j2k_info(path); }).starts_with("io"));
  EXPECT_TRUE(capture_error([&] { read_j2k_info(path.parent_path()); }).starts_with("io"));
  const Stream stream = write_stream({});
  std::ofstream(path, std::ios::binary)
      .write(reinterpret_cast<const char*>(stream.bytes.data()), std::ssize(stream.bytes));
  const auto image = j2k::open_reader(path, {});
  const J2kDecodePlan plan = make_cached_plan(*image, {});
  std::filesystem::resize_file(path, stream.bytes.size() / 2);
  EXPECT_TRUE(get_coded_blocks(plan) == stream.blocks[0]);
  EXPECT_TRUE(capture_error([&] { make_cached_plan(*image, {}); }).starts_with("io: the file shrank"));
  std::filesystem::remove(path);
}

}  // namespace
}  // namespace subband::test
