#include "subband/tiled_image.h"

#include <gtest/gtest.h>

#include <array>

namespace subband {
namespace {

template <class Sample>
void expect_background(SampleType type) {
  TileMap map;
  map.levels.push_back({.width = 5, .height = 3, .tiles = {}, .ranges = {}});
  map.type = type;
  map.background = 7;
  const Image image = TiledImage(map).read(std::array{Patch{}});
  const auto* const samples = static_cast<const Sample*>(image.tensor().data);
  ASSERT_EQ(image.tensor().bytes(), 15 * sizeof(Sample));
  EXPECT_EQ(std::vector(samples, samples + 15), std::vector<Sample>(15, 7));
}

TEST(TiledImage, FillsBackgroundForEverySampleSize) {
  expect_background<uint8_t>(SampleType::uint8);
  expect_background<int16_t>(SampleType::int16);
  expect_background<float>(SampleType::float32);
  expect_background<int64_t>(SampleType::int64);
  expect_background<double>(SampleType::float64);
}

// Each byte of the stream is the value of one row.
struct RowDecompressor final : Decompressor {
  [[nodiscard]] size_t decompress(std::span<const uint8_t> stream, const RawLayout& layout,
                                  std::span<uint8_t> destination) const override {
    for (size_t i = 0; i < destination.size(); ++i) destination[i] = stream[i / layout.width];
    return destination.size();
  }
};

TEST(TiledImage, SourceOutlivesItsImageAndReadsPastTheEdge) {
  static constexpr std::array<uint8_t, 4> kRows{1, 2, 3, 4};
  TileMap map;
  map.sources = {Bytes{kRows, nullptr}};
  map.codings = {{.raw = RawLayout{}, .decompressor = std::make_shared<RowDecompressor>()}};
  map.levels.push_back(
      {.width = 3, .height = 2, .tiles = {{.width = 2, .height = 2}}, .ranges = {{0, 2}, {2, 2}}, .is_grid = true});
  map.background = 9;
  const Source source = TiledImage(map).make_source({.allows_outside = true});
  EXPECT_EQ(info(source).tiles, 2);
  const Image image = Decoder().decode({source, {.region = Rect{1, -1, 3, 3}, .layers = {}}});
  const auto* const samples = static_cast<const uint8_t*>(image.tensor().data);
  EXPECT_EQ(std::vector(samples, samples + 9), (std::vector<uint8_t>{9, 9, 9, 1, 3, 9, 2, 4, 9}));
}

}  // namespace
}  // namespace subband
