#include "tiled/open_tile_map.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/text.h"
#include "codecs/raw/layout.h"
#include "tiled/tile_streams.h"

namespace subband {
namespace {

std::atomic<uint64_t> next_tile_map_id = 0;

bool has_signed_samples(SampleType type) {
  return type == SampleType::int16 || type == SampleType::int32 || type >= SampleType::int64;
}

// Whether the map has several files, and one tile for each frame.
bool is_file_stack(const TileMap& map) {
  const TileLevel& full = map.levels.front();
  return map.sources.size() > 1 && !full.is_grid && full.tiles.size() == map.frames;
}

}  // namespace

OpenTileMap::OpenTileMap(TileMap tile_map, const Limits& limits)
    : TileIndex(std::move(tile_map)), sources(map.sources), id(next_tile_map_id++) {
  if (map.cache_bytes != 0)
    cache = map.cache_bytes ? std::make_shared<TileCache>(*map.cache_bytes) : TileCache::get_shared();
  initialize_info(limits);
}

OpenTileMap::~OpenTileMap() {
  if (has_cache_entries) cache->erase_image(id);
}

RawLayout OpenTileMap::get_raw_layout(const Tile& tile) const {
  RawLayout layout = map.codings[tile.coding].raw.value_or(RawLayout());
  layout.width = tile.width;
  layout.height = tile.height;
  layout.channels = static_cast<int>(get_tile_channel_count());
  return layout;
}

std::string OpenTileMap::format_tile_location(const Tile& tile, std::optional<uint64_t> offset) const {
  std::string text = format_text("in the tile at ({}, {})", tile.x, tile.y);
  // In a stack of several files, the frame's index differs from that in its file.
  if (map.frames > 1 && !is_file_stack(map)) text += format_text(" of frame {}", tile.frame);
  if (map.codings[tile.coding].is_derived) return text + ", which is derived from the preceding level";
  if (offset && !sources.is_image(tile.source)) {
    text =
        format_text("{} starts at byte {}", map.has_container_positions ? text + ", which" : "in a tile that", *offset);
  }
  const auto* path = std::get_if<std::filesystem::path>(&map.sources[tile.source]);
  return path != nullptr && map.sources.size() > 1 ? text + " of " + path->string() : text;
}

int OpenTileMap::find_codec_levels(int level, uint32_t frame, const Limits& limits) const {
  // The codestreams of different files may differ in their resolution levels.
  if (level != 0 || !is_file_stack(map) || map.levels.front().tiles[frame].frame != frame) return tile_levels;
  try {
    return read_tile_info(frame, limits).levels;
  } catch (const Error&) {
    return tile_levels;  // Decoding reports it.
  }
}

Info OpenTileMap::read_tile_info(uint32_t tile_id, const Limits& limits) const {
  const TileLevel& level = map.levels.front();
  const Tile tile = get_tile(level, tile_id);
  const TileCoding& coding = map.codings[tile.coding];
  std::vector<ByteRange> ranges;
  if (level.stored_ranges.empty()) {
    const auto listed = std::span(level.ranges).subspan(tile.first_range, tile.range_count);
    ranges.assign(listed.begin(), listed.end());
  }
  try {
    Info tile_info;
    Color color = coding.color;
    if (sources.is_image(tile.source)) {
      tile_info = subband::info(map.sources[tile.source], limits);
    } else if (coding.raw) {
      tile_info = *raw::resolve_layout(get_raw_layout(tile), limits).info;
    } else {
      const Input input = sources.open_input(tile.source);
      if (ranges.empty()) ranges = read_stored_ranges(level, {&tile_id, 1}, input);
      // A parser would make several sequential requests.
      const uint64_t size = input.is_remote ? get_stream_buffer_size(map.sources[tile.source], ranges, coding) : 0;
      std::vector<uint8_t> buffer(size <= kMaxBufferedStreamBytes ? size : 0);
      const Source stream = open_tile_stream(input, ranges, coding, buffer, nullptr);
      tile_info = subband::info(stream, limits);
      if (tile_info.channels >= 3) color = resolve_tile_color(coding, stream).color;
      // The container decides here, because a four-component JPEG stream alone is reported as CMYK.
      if (coding.container_color && color == Color::stored && tile_info.channels >= 3)
        tile_info.color = coding.container_color == ContainerColor::rgb ? ColorSpace::rgb : ColorSpace::unknown;
    }
    if (tile_info.channels >= 3 && color == Color::ycbcr) tile_info.color = ColorSpace::ycbcr;
    if (tile_info.channels >= 3 && color == Color::rgb) tile_info.color = ColorSpace::rgb;
    return tile_info;
  } catch (const Error& error) {
    const auto offset = ranges.empty() ? std::nullopt : std::optional(ranges.front().offset);
    throw Error(error.code(), format_text("{}: {}", format_tile_location(tile, offset), error.what()));
  }
}

std::vector<uint32_t> OpenTileMap::find_stored_tiles(size_t max_count) const {
  constexpr uint64_t kRangesPerRead = 4096;
  const TileLevel& level = map.levels.front();
  std::vector<uint32_t> found;
  for (uint32_t tile_id = 0, count = get_tile_count(level); tile_id < count && found.size() < max_count;) {
    const Tile tile = get_tile(level, tile_id);
    if (level.stored_ranges.empty()) {
      const bool has_stream = level.is_grid ? level.ranges[tile.first_range].size != 0 : tile.range_count != 0;
      if (has_stream && !get_tile_box(tile, level).empty()) found.push_back(tile_id);
      ++tile_id;
      continue;
    }
    std::vector<uint32_t> ids(std::min(kRangesPerRead, get_grid_size(level) - (tile_id % get_grid_size(level))));
    std::iota(ids.begin(), ids.end(), tile_id);
    for (const ByteRange& range : read_stored_ranges(level, ids, sources.open_input(tile.source))) {
      if (range.size != 0) found.push_back(tile_id);
      ++tile_id;
    }
  }
  return found;
}

// Tries up to 16 evenly spaced tiles, so that one corrupt tile does not make the whole image unreadable.
Info OpenTileMap::probe_tile_info(const Limits& limits) const {
  constexpr size_t kMaxAttempts = 16;
  std::vector<uint32_t> tile_ids = find_stored_tiles(1);
  std::optional<Error> first_error;
  for (size_t i = 0; i < tile_ids.size(); i += ceil_div(tile_ids.size(), kMaxAttempts)) {
    try {
      return read_tile_info(tile_ids[i], limits);
    } catch (const Error& error) {
      if (first_error) continue;
      first_error = error;
      tile_ids = find_stored_tiles(SIZE_MAX);
    }
  }
  // The files of a map with several sources fail independently.
  if (first_error && map.sources.size() == 1 &&
      (first_error->code() == ErrorCode::unsupported || tile_ids.size() <= kMaxAttempts)) {
    throw Error(*first_error);
  }
  return {};
}

void OpenTileMap::initialize_info(const Limits& limits) {
  Info image_info = probe_tile_info(limits);
  const TileLevel& full = map.levels.front();
  int bits = 0;
  for (const ChannelInfo& channel : image_info.channel_info) bits = std::max(bits, channel.bits);
  for (const TileCoding& coding : map.codings) {
    if (coding.raw && bits != 0) bits = std::max(bits, coding.raw->bits_stored.value_or(coding.raw->bits_allocated));
  }
  if (const int type_bits = 8 * static_cast<int>(size_of(map.type)); bits <= 0 || bits > type_bits) bits = type_bits;
  image_info.channel_info.resize(map.channels);
  for (ChannelInfo& channel : image_info.channel_info) channel = {bits, has_signed_samples(map.type), channel.alpha};
  if (!full.tiles.empty()) {
    image_info.tile_width = full.tiles.front().width;
    image_info.tile_height = full.tiles.front().height;
  }
  if (map.planar && map.channels > 1) image_info.color = ColorSpace::unknown;
  if (map.channels == 1 && image_info.color == ColorSpace::unknown) image_info.color = ColorSpace::gray;
  if (!map.icc.empty()) image_info.icc = map.icc;
  image_info.width = full.width;
  image_info.height = full.height;
  image_info.origin_x = image_info.origin_y = 0;
  image_info.channels = static_cast<int>(map.channels);
  image_info.type = map.type;
  image_info.tiles = get_tile_count(full);
  tile_levels = std::exchange(image_info.levels, static_cast<int>(map.levels.size()) - 1);
  info = std::make_shared<const Info>(std::move(image_info));
}

}  // namespace subband
