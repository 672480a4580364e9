#include "tiled/tile_request.h"

#include <algorithm>
#include <utility>

#include "base/blocking_loop.h"
#include "base/fail.h"
#include "base/text.h"
#include "codecs/raw/reader.h"
#include "runtime/batch_decode.h"
#include "runtime/errors.h"
#include "tiled/tile_streams.h"

namespace subband {
namespace {

// Uncompressed tiles are split into bands of about this size, which threads share and which stay in the L2 cache.
constexpr uint64_t kRawBandBytes = uint64_t{512} << 10;
// A smaller read would cost more than its copy.
constexpr uint64_t kMinRawBandBytes = uint64_t{16} << 10;

Box get_bounding_box(std::span<const VisibleRect> rects) {
  Box box;
  for (const VisibleRect& rect : rects) box = get_bounding_union(box, rect.box);
  return box;
}

// Appends the visible rectangles of a patch, in the coordinates of the reduced level.
void find_reduced_rects(const PatchPlan& plan, uint32_t patch, std::vector<VisibleRect>& rects) {
  const int reduce = plan.selection.reduce;
  const TileLevel& level = plan.image->map.levels[plan.selection.level];
  const auto expand = [&](Range range, uint64_t size) {
    return Range{range.begin << reduce, static_cast<uint32_t>(std::min(uint64_t{range.end} << reduce, size))};
  };
  const size_t first = rects.size();
  plan.image->find_visible_rects(plan.selection.level, plan.frame,
                                 {expand(plan.inside.x, level.width), expand(plan.inside.y, level.height)}, patch,
                                 rects);
  for (VisibleRect& rect : std::span(rects).subspan(first)) rect.box = reduce_box(rect.box, reduce);
}

}  // namespace

std::span<const ByteRange> TileRequest::get_ranges() const {
  if (stored_range) return {&*stored_range, 1};
  const TileLevel& level = group->get_level();
  if (!level.stored_ranges.empty()) return {};
  return std::span(level.ranges).subspan(tile.first_range, tile.range_count);
}

Box TileRequest::get_whole_box() const {
  const auto x = static_cast<uint32_t>(tile.x);
  const auto y = static_cast<uint32_t>(tile.y);
  return reduce_box({{x, x + tile.width}, {y, y + tile.height}}, group->selection.reduce);
}

Box TileRequest::get_tile_region() const {
  const auto x = static_cast<uint32_t>(tile.x);
  const auto y = static_cast<uint32_t>(tile.y);
  return {{box.x.begin - x, box.x.end - x}, {box.y.begin - y, box.y.end - y}};
}

bool TileRequest::record_outcome(const DecodeTask& task) {
  std::vector<std::string> warnings;
  error = get_task_error(task, warnings);
  if (!warnings.empty()) warning = join_strings(warnings, "; ");
  return !error;
}

Box reduce_box(Box box, int reduce) {
  const auto halve = [&](uint32_t coordinate) { return (coordinate + (1U << reduce) - 1) >> reduce; };
  return {{halve(box.x.begin), halve(box.x.end)}, {halve(box.y.begin), halve(box.y.end)}};
}

void check_tile_output_limit(const TileRequest& request, Box box, const Limits& limits) {
  if (box.area() <= limits.output_bytes / request.get_sample_bytes({{0, 1}, {0, 1}})) return;
  fail(ErrorCode::limit_exceeded, "decoding {} x {} of its pixels exceeds the limit `output_bytes`, which is {}",
       box.x.size(), box.y.size(), limits.output_bytes);
}

TileRequests::TileRequests(DecodeTasks tasks, std::optional<uint32_t> channel, const Limits& limits,
                           size_t thread_count)
    : limits_(limits) {
  find_groups(tasks, channel);
  for (const PatchGroup& group : groups_) {
    for (auto begin = group.visible_rects.begin(); begin != group.visible_rects.end();) {
      const auto end = std::find_if(begin, group.visible_rects.end(),
                                    [&](const VisibleRect& next) { return next.tile != begin->tile; });
      const std::span rects(std::exchange(begin, end), end);
      if (rects.front().tile == VisibleRect::kBackground) {
        background_rects.insert(background_rects.end(), rects.begin(), rects.end());
      } else {
        requests.push_back({&group, get_tile(group.get_level(), rects.front().tile), rects, get_bounding_box(rects)});
      }
    }
  }
  open_inputs(thread_count);
  load_stored_ranges(thread_count);
  std::vector<TileRequest> whole_tiles = std::exchange(requests, {});
  requests.reserve(whole_tiles.size());
  for (TileRequest& request : whole_tiles) {
    if (!request.error && request.group->get_level().is_grid && request.get_ranges().front().size == 0) {
      background_rects.insert(background_rects.end(), request.visible_rects.begin(), request.visible_rects.end());
    } else {
      append_parts(std::move(request));
    }
  }
}

void TileRequests::find_groups(DecodeTasks tasks, std::optional<uint32_t> channel) {
  std::map<std::pair<const OpenTileMap*, TileSelection>, PatchGroup*> groups;
  for (uint32_t patch = 0; patch < tasks.size(); ++patch) {
    const auto& plan = tasks[patch]->get_plan<PatchPlan>();
    if (plan.inside.empty()) continue;
    PatchGroup*& group = groups[{plan.image.get(), plan.selection}];
    if (group == nullptr) group = &groups_.emplace_back(PatchGroup{plan.image, plan.selection, {}});
    find_reduced_rects(plan, patch, group->visible_rects);
  }
  for (PatchGroup& group : groups_) {
    std::erase_if(group.visible_rects,
                  [&](const VisibleRect& rect) { return rect.box.empty() || (channel && rect.channel != *channel); });
    std::ranges::sort(group.visible_rects, {}, &VisibleRect::tile);
  }
}

// Opens the Readers concurrently, since each may take a round trip. A file that does not stay open is opened for each
// tile instead, because a call may need more files than the process has descriptors.
void TileRequests::open_inputs(size_t thread_count) {
  std::vector<decltype(inputs_)::value_type*> unopened;
  for (TileRequest& request : requests) {
    const TileSources& sources = request.get_image().sources;
    request.input = sources.find_open_input(request.tile.source);
    if (request.input != nullptr || !std::holds_alternative<std::shared_ptr<Reader>>(request.get_source()) ||
        sources.is_image(request.tile.source)) {
      continue;
    }
    if (const auto [entry, is_new] = inputs_.try_emplace({&request.get_image(), request.tile.source}); is_new)
      unopened.push_back(&*entry);
  }
  if (unopened.empty()) return;
  std::vector<std::exception_ptr> errors(unopened.size());
  blocking_parallel_for(unopened.size(), thread_count, [&](size_t index) {
    auto& [key, input] = *unopened[index];
    try {
      input = key.first->sources.open_input(key.second);
    } catch (const std::exception&) {
      errors[index] = std::current_exception();
    }
  });
  std::map<decltype(inputs_)::key_type, std::exception_ptr> errors_by_source;
  for (size_t index = 0; index < errors.size(); ++index) {
    if (errors[index]) errors_by_source.emplace(unopened[index]->first, errors[index]);
  }
  for (TileRequest& request : requests) {
    const auto entry = inputs_.find({&request.get_image(), request.tile.source});
    if (entry == inputs_.end()) continue;
    if (const std::optional<Input>& input = entry->second) {
      request.input = &*input;
    } else {
      request.error = to_error(errors_by_source.at(entry->first));
    }
  }
}

void TileRequests::load_stored_ranges(size_t thread_count) {
  // Each element has the requests of one grid.
  std::vector<std::span<TileRequest>> grids;
  for (auto begin = requests.begin(); begin != requests.end();) {
    const TileLevel& level = begin->group->get_level();
    const uint64_t grid_size = level.stored_ranges.empty() ? UINT32_MAX : get_grid_size(level);
    const auto end = std::find_if(begin, requests.end(), [&](const TileRequest& next) {
      return next.group != begin->group || next.get_tile_id() / grid_size != begin->get_tile_id() / grid_size;
    });
    if (!level.stored_ranges.empty() && !begin->error) grids.emplace_back(begin, end);
    begin = end;
  }
  if (grids.empty()) return;
  blocking_parallel_for(grids.size(), thread_count, [&](size_t index) {
    const std::span<TileRequest> grid = grids[index];
    const TileRequest& first = grid.front();
    try {
      std::vector<uint32_t> tile_ids(grid.size());
      std::ranges::transform(grid, tile_ids.begin(), &TileRequest::get_tile_id);
      const std::vector<ByteRange> ranges = read_stored_ranges(
          first.group->get_level(), tile_ids,
          first.input != nullptr ? *first.input : first.get_image().sources.open_input(first.tile.source));
      for (size_t i = 0; i < grid.size(); ++i) grid[i].stored_range = ranges[i];
    } catch (const std::exception&) {
      for (TileRequest& request : grid) request.error = to_error(std::current_exception());
    }
  });
}

const raw::ResolvedLayout& TileRequests::get_layout(const TileRequest& request) {
  const std::tuple key(&request.get_image(), request.tile.coding, request.tile.width, request.tile.height);
  if (const auto entry = layouts_.find(key); entry != layouts_.end()) return entry->second;
  return layouts_.emplace(key, raw::resolve_layout(request.get_image().get_raw_layout(request.tile), limits_))
      .first->second;
}

void TileRequests::append_parts(TileRequest request) {
  const bool is_image = request.get_image().sources.is_image(request.tile.source);
  try {
    if (!request.error && request.get_coding().raw && !is_image) {
      request.layout = &get_layout(request);
      if (const int reduce = request.group->selection.reduce; reduce != 0)
        fail(ErrorCode::invalid_argument, "reduce is {}, but its compression has no reduced resolutions", reduce);
      if (const uint64_t size = request.layout->source_bytes;
          !request.is_uncompressed() && size > limits_.output_bytes) {
        fail(ErrorCode::limit_exceeded, "it decompresses to {} bytes, and the limit `output_bytes` is {}", size,
             limits_.output_bytes);
      }
    }
    // These formats have random access, so the pixels between distant patches need not be decoded.
    if (!request.error && request.visible_rects.size() > 1 && (is_image || request.is_uncompressed())) {
      uint64_t visible_area = 0;
      for (const VisibleRect& rect : request.visible_rects) visible_area += rect.box.area();
      if (visible_area <= request.box.area()) {
        for (const VisibleRect& rect : std::span(request.visible_rects)) {
          request.visible_rects = {&rect, 1};
          request.box = rect.box;
          append_parts(request);
        }
        return;
      }
    }
    if (!request.error) check_tile_output_limit(request, request.box, limits_);
  } catch (const Error& error) {
    request.error = error;
  }
  request.is_finished = request.error.has_value();
  if (request.error || !request.is_uncompressed()) return requests.push_back(std::move(request));

  const raw::ResolvedLayout& layout = *request.layout;
  const raw::RowLayout rows = layout.rows.crop(request.get_tile_region(), layout.get_pixel_bits());
  const uint64_t row_bytes = ceil_div<uint64_t>(raw::get_read_layout(layout, rows, limits_).stride, 8);
  // The same band of all channels must fit in the cache, also if each channel has its own tiles.
  const OpenTileMap& image = request.get_image();
  const uint64_t band_bytes =
      std::max(kRawBandBytes / (image.map.channels / image.get_tile_channel_count()), kMinRawBandBytes);
  const auto band_height =
      static_cast<uint32_t>(ceil_div(ceil_div<uint64_t>(band_bytes, layout.plane_count), row_bytes));
  for (Range remaining = request.box.y; !remaining.empty(); remaining.begin = request.box.y.end) {
    request.box.y = intersect(remaining, {remaining.begin, remaining.begin + band_height});
    requests.push_back(request);
  }
}

}  // namespace subband
