#include "tiled/tile_planner.h"

#include <algorithm>
#include <utility>

#include "base/arena.h"
#include "base/fail.h"
#include "base/text.h"
#include "codecs/j2k/codec.h"
#include "codecs/raw/reader.h"
#include "codecs/registry.h"
#include "core/request.h"
#include "tiled/level_geometry.h"
#include "tiled/tile_streams.h"

namespace subband {
namespace {

// Reading a remote stream on demand takes several round trips, which is wasteful if most of it is needed.
constexpr size_t kMaxBufferedRemoteStreamBytes = size_t{128} << 20;

uint64_t get_stream_bytes(const TileRequest& request) {
  return get_stream_buffer_size(request.get_source(), request.get_ranges(), request.get_coding());
}

// Whether the stream is one range of the source, so that their offsets differ by a constant.
bool is_single_range(const TileRequest& request) {
  const TileCoding& coding = request.get_coding();
  return request.get_ranges().size() == 1 && coding.prefix.data.empty() && !coding.has_item_headers;
}

Color get_raw_color(const TileRequest& request) {
  const Color color = request.group->selection.color;
  return color == Color::automatic ? request.get_coding().color : color;
}

// A stream need not hold the pixels of its tile that lie beyond the level's right and bottom edges.
bool has_expected_size(const TileRequest& request, const Info& stream_info, int64_t tolerance) {
  const Tile& tile = request.tile;
  const Box box = get_tile_box(tile, request.group->get_level());
  return stream_info.width <= tile.width + tolerance && stream_info.height <= tile.height + tolerance &&
         tile.x + stream_info.width + tolerance >= box.x.end && tile.y + stream_info.height + tolerance >= box.y.end;
}

// Throws unless the stream's size, channel count and sample type match the container's.
void validate_tile_stream(const TileRequest& request, const Info& stream_info) {
  const uint32_t channel_count = request.get_image().get_tile_channel_count();
  if (!has_expected_size(request, stream_info, request.get_coding().size_tolerance) ||
      std::cmp_not_equal(stream_info.channels, channel_count)) {
    fail(ErrorCode::invalid_data, "it has {} x {} pixels and {} channels, but its container says {} x {} and {}",
         stream_info.width, stream_info.height, stream_info.channels, request.tile.width, request.tile.height,
         channel_count);
  }
  const SampleType type = request.get_image().map.type;
  const bool either_is_float = is_float(stream_info.type) || is_float(type);
  if (either_is_float ? stream_info.type != type : size_of(stream_info.type) > size_of(type)) {
    fail(ErrorCode::invalid_data, "its sample type is {}, but its container says {}", to_string(stream_info.type),
         to_string(type));
  }
}

// Returns the smallest region of a stream whose reduction is `request.box`, if its origin is a multiple of 2^reduce.
Rect get_stream_region(const TileRequest& request) {
  const int reduce = request.group->selection.reduce;
  const Rect box = to_rect(request.box);
  return {(box.x << reduce) - request.tile.x, (box.y << reduce) - request.tile.y, ((box.width - 1) << reduce) + 1,
          ((box.height - 1) << reduce) + 1};
}

// The same for any stream. The result is clipped to the stream, so its size may be negative.
Rect get_stream_region(const TileRequest& request, const Info& stream_info) {
  const int64_t mask = (int64_t{1} << request.group->selection.reduce) - 1;
  Rect region = get_stream_region(request);
  region.x += -stream_info.origin_x & mask;
  region.y += -stream_info.origin_y & mask;
  region.width = std::min(region.width, stream_info.width - region.x);
  region.height = std::min(region.height, stream_info.height - region.y);
  return region;
}

DecodePlanPtr plan_tile_region(const TileRequest& request, const Source& stream, Request stream_request,
                               const Limits& limits, DecodePlanPtr recycled) {
  DecodePlanPtr plan;
  try {
    plan = make_plan(stream, stream_request, OutputKind::image, limits, std::move(recycled));
  } catch (const Error& error) {
    if (error.code() != ErrorCode::invalid_argument) throw;
  }
  if (plan && get_stream_region(request, *plan->info) == stream_request.region) return plan;
  // The stream is smaller than its tile, or its origin shifts the reduced pixels.
  const Info stream_info = plan ? *plan->info : info(stream, limits);
  validate_tile_stream(request, stream_info);
  const Rect region = get_stream_region(request, stream_info);
  // A plan cannot be empty, so if no pixel of the stream is visible, one is decoded and discarded.
  const bool is_visible = region.width > 0 && region.height > 0;
  stream_request.region = is_visible ? region : Rect{0, 0, 1, 1};
  if (!is_visible) stream_request.reduce = 0;
  return make_plan(stream, stream_request, OutputKind::image, limits, {});
}

// Returns a plan for the whole tile and widens `request.box` to it, or returns null.
DecodePlanPtr try_plan_whole_tile(TileRequest& request, const Source& stream, Request stream_request,
                                  const Limits& limits, DecodePlanPtr& recycled) {
  stream_request.region.reset();
  DecodePlanPtr plan = try_make_compact_plan(stream, stream_request, limits, recycled);
  if (!plan) return nullptr;
  const Info& stream_info = *plan->info;
  const int64_t mask = (int64_t{1} << stream_request.reduce) - 1;
  if (stream_info.width != request.tile.width || stream_info.height != request.tile.height ||
      ((stream_info.origin_x | stream_info.origin_y) & mask) != 0) {
    return nullptr;
  }
  const Box whole_box = request.get_whole_box();
  request.is_widened = std::exchange(request.box, whole_box) != whole_box;
  return plan;
}

}  // namespace

// Planning a region takes the host longer than the device needs for the rest of a small tile.
bool prefers_compact_plan(const TileRequest& request) {
  constexpr uint64_t kMaxExtraSampleBytes = uint64_t{256} * 256 * 3;
  const OpenTileMap& image = request.get_image();
  // With `partial`, corrupt data outside the region would add a warning.
  if (!j2k::is_jpeg2000(image.info->format) || request.layout != nullptr ||
      image.sources.is_image(request.tile.source) || request.group->selection.partial || request.tile.x < 0 ||
      request.tile.y < 0) {
    return false;
  }
  return request.get_sample_bytes(request.get_whole_box()) - request.get_sample_bytes(request.box) <=
         kMaxExtraSampleBytes;
}

TilePlanner::TilePlanner(std::span<const TileRequest> requests, const Limits& limits) : limits_(limits) {
  for (const TileRequest& request : requests) {
    if (request.is_finished || request.input == nullptr || !request.input->reader) continue;
    const auto add = [&](uint64_t offset, uint64_t size) {
      if (offset < request.input->size)
        prefetcher_.add(*request.input, {offset, offset + std::min(size, request.input->size - offset)});
    };
    if (!request.is_uncompressed()) {
      if (request.layout == nullptr && get_buffer_size(request) == 0) continue;
      for (const ByteRange& range : request.get_ranges()) add(range.offset, range.size);
    } else if (is_single_range(request) && !request.layout->needs_input_filter()) {
      const ByteRange range = request.get_ranges().front();
      raw::for_each_read(*request.layout, request.get_tile_region(), limits_, [&](uint64_t offset, uint64_t size) {
        if (offset < range.size) add(range.offset + offset, std::min(size, range.size - offset));
      });
    }
  }
  prefetcher_.start();
}

size_t TilePlanner::get_buffer_size(const TileRequest& request) const {
  if (request.is_uncompressed()) {
    if (std::holds_alternative<Bytes>(request.get_source()) && is_single_range(request)) return 0;
    const raw::RowLayout rows = request.layout->rows.crop(request.get_tile_region(), request.layout->get_pixel_bits());
    return raw::get_read_layout(*request.layout, rows, limits_).get_end_byte() * request.layout->plane_count;
  }
  if (request.layout != nullptr) return request.layout->source_bytes;
  if (request.get_image().sources.is_image(request.tile.source)) return 0;
  const TileSelection& selection = request.group->selection;
  const bool is_mostly_needed = selection.reduce == 0 && !selection.layers &&
                                request.box.area() >= get_tile_box(request.tile, request.group->get_level()).area() / 2;
  const bool is_remote = request.input != nullptr && request.input->is_remote;
  const uint64_t size = get_stream_bytes(request);
  return size <= (is_remote && is_mostly_needed ? kMaxBufferedRemoteStreamBytes : kMaxBufferedStreamBytes) ? size : 0;
}

size_t TilePlanner::estimate_read_bytes(const TileRequest& request) const {
  if (request.layout != nullptr || request.get_image().sources.is_image(request.tile.source))
    return get_buffer_size(request);
  return std::min<uint64_t>(get_stream_bytes(request), UINT32_MAX);
}

Source TilePlanner::open_stream(const TileRequest& request, std::span<uint8_t> buffer) {
  if (request.input != nullptr)
    return open_tile_stream(*request.input, request.get_ranges(), request.get_coding(), buffer, &prefetcher_);
  return open_tile_stream(request.get_image().sources.open_input(request.tile.source), request.get_ranges(),
                          request.get_coding(), buffer, nullptr);
}

size_t TilePlanner::decompress(const TileRequest& request, std::span<uint8_t> destination) {
  ArenaScope arena;
  const uint64_t stream_bytes = get_stream_bytes(request);
  Source stream =
      open_stream(request, arena.allocate<uint8_t>(stream_bytes <= kMaxBufferedStreamBytes ? stream_bytes : 0));
  // A large buffer is allocated only after the ranges have been checked against the size of the file.
  if (const auto* const reader = std::get_if<std::shared_ptr<Reader>>(&stream)) {
    if ((*reader)->size() > limits_.output_bytes) {
      fail(ErrorCode::limit_exceeded, "it has {} compressed bytes, and the limit `output_bytes` is {}",
           (*reader)->size(), limits_.output_bytes);
    }
    const std::span<uint8_t> bytes = arena.allocate<uint8_t>((*reader)->size());
    (*reader)->read(0, bytes);
    stream = Bytes{bytes, nullptr};
  }
  const size_t size = request.get_coding().decompressor->decompress(
      std::get<Bytes>(stream).data, request.get_image().get_raw_layout(request.tile), destination);
  return std::min(size, destination.size());
}

bool TilePlanner::try_read_samples(const TileRequest& request, std::span<uint8_t> destination) {
  const raw::ResolvedLayout& layout = *request.layout;
  const raw::RowLayout rows = layout.rows.crop(request.get_tile_region(), layout.get_pixel_bits());
  // A partial read needs the plan's handling of missing rows.
  if (!layout.can_decode_in_place() || layout.info->type != request.get_image().map.type ||
      rows.stride != rows.row_size || request.group->selection.partial ||
      resolve_output_color(*layout.info, get_raw_color(request)).ycbcr_bits != 0) {
    return false;
  }
  uint64_t size = 0;
  if (request.is_uncompressed()) {
    const Input stream(open_stream(request, {}));
    size = stream.size;
    if (size >= rows.get_end_byte()) {
      if (stream.reader) {
        stream.reader->read(rows.offset / 8, destination);
      } else {
        std::ranges::copy(stream.bytes.data.subspan(rows.offset / 8, destination.size()), destination.begin());
      }
    }
  } else {
    if (layout.source_bytes != destination.size()) return false;
    size = decompress(request, destination);
  }
  raw::check_source_size(size, rows.get_end_byte());
  raw::copy_samples(destination.data(), destination.size() / size_of(layout.info->type), layout.coding,
                    reinterpret_cast<std::byte*>(destination.data()));
  return true;
}

DecodePlanPtr TilePlanner::make_plan(TileRequest& request, std::span<uint8_t> buffer, DecodePlanPtr recycled) {
  if (request.layout == nullptr) return make_codec_plan(request, buffer, std::move(recycled));
  validate_tile_stream(request, *request.layout->info);
  const Request raw_request{.region = to_rect(request.get_tile_region()),
                            .layers = {},
                            .color = get_raw_color(request),
                            .partial = request.group->selection.partial};
  const bool is_uncompressed = request.is_uncompressed();
  const Input input(is_uncompressed ? open_stream(request, {}) : Bytes{buffer.first(decompress(request, buffer)), {}});
  return raw::make_raw_plan(*request.layout, input, raw_request, OutputKind::image, limits_,
                            is_uncompressed ? buffer : std::span<uint8_t>(), std::move(recycled));
}

DecodePlanPtr TilePlanner::make_codec_plan(TileRequest& request, std::span<uint8_t> buffer, DecodePlanPtr recycled) {
  const Tile& tile = request.tile;
  const TileCoding& coding = request.get_coding();
  const TileSelection& selection = request.group->selection;
  if (((tile.x | tile.y) & ((1 << selection.reduce) - 1)) != 0)
    fail(ErrorCode::invalid_argument, "reduce is {}, but its position is not a multiple of 2^reduce", selection.reduce);
  const bool is_image = request.get_image().sources.is_image(tile.source);
  const Source stream = is_image ? request.get_source() : open_stream(request, buffer);
  ColorDecision decision{selection.color, {}};
  if (decision.color == Color::automatic)
    decision = is_image ? ColorDecision{coding.color, {}} : resolve_tile_color(coding, stream);
  // The image outlives the plan, and threads would contend for the reference count of its tables.
  Request stream_request{.region = get_stream_region(request),
                         .reduce = selection.reduce,
                         .layers = selection.layers,
                         .color = decision.color,
                         .partial = selection.partial,
                         .tables = {coding.tables.data, nullptr}};
  DecodePlanPtr plan =
      request.allows_compact_plan ? try_plan_whole_tile(request, stream, stream_request, limits_, recycled) : nullptr;
  if (!plan) plan = plan_tile_region(request, stream, std::move(stream_request), limits_, std::move(recycled));
  const Info& stream_info = *plan->info;
  validate_tile_stream(request, stream_info);
  if (!decision.conflict.empty()) plan->warnings.push_back(std::move(decision.conflict));
  if (!has_expected_size(request, stream_info, 0)) {
    plan->warnings.push_back(
        format_text("it has {} x {} pixels, but its container says {} x {}; it is cropped or padded", stream_info.width,
                    stream_info.height, tile.width, tile.height));
  }
  return plan;
}

DecodedTile describe_decoded_tile(const TileRequest& request, const DecodePlan& plan) {
  const Info& stream_info = *plan.info;
  const Output& output = plan.outputs.front();
  DecodedTile decoded{.box = request.box,
                      .type = output.type,
                      .bits = std::ranges::max(stream_info.channel_info, {}, &ChannelInfo::bits).bits};
  const Rect region = get_stream_region(request, stream_info);
  const bool is_visible = region.width > 0 && region.height > 0;
  decoded.box.x.end = decoded.box.x.begin + (is_visible ? output.box.x.size() : 0);
  decoded.box.y.end = decoded.box.y.begin + (is_visible ? output.box.y.size() : 0);
  if (is_float(output.type)) return decoded;
  const int declared_bits = request.get_image().map.bits;
  const bool is_signed = request.get_image().info->channel_info.front().is_signed;
  const bool has_coded_depth = stream_info.format != Format::jpeg || declared_bits == 0;
  const bool is_as_stored = has_coded_depth
                                ? is_signed == stream_info.channel_info.front().is_signed
                                : declared_bits > decoded.bits || (declared_bits == decoded.bits && !is_signed);
  if (!is_as_stored) decoded.unused_bits = static_cast<uint8_t>(64 - (has_coded_depth ? decoded.bits : declared_bits));
  return decoded;
}

}  // namespace subband
