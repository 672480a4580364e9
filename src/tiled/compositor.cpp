// A tile reaches its patches in one of four ways:
//
//   cached      Its samples are blitted from the tile cache.
//   derived     It is box-filtered from the preceding level.
//   streamed    On the CPU backend, one thread reads, decompresses and writes a tile with a RawLayout while it is in
//               that thread's cache.
//   batched     Any other tile is planned and decoded with others, so that its codec can fill its lanes or the device.
//
// A tile that is visible in one rectangle is decoded straight into its patch where possible. Otherwise it is decoded
// into scratch memory and blitted.
#include "tiled/compositor.h"

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <map>
#include <system_error>
#include <tuple>
#include <utility>

#include "base/arena.h"
#include "base/blocking_loop.h"
#include "base/fail.h"
#include "core/request.h"
#include "pixels/box_filter.h"
#include "runtime/errors.h"
#include "runtime/execute_tasks.h"
#include "runtime/result_memory.h"
#include "tiled/level_geometry.h"
#include "tiled/patch_writer.h"
#include "tiled/tile_batcher.h"
#include "tiled/tile_planner.h"

namespace subband {
namespace {

// Returns 0 if `source` is not a path, and a constant if the path no longer exists.
uint64_t read_tile_source_time(const Source& source) {
  const auto* const path = std::get_if<std::filesystem::path>(&source);
  if (path == nullptr) return 0;
  std::error_code error;
  return static_cast<uint64_t>(std::filesystem::last_write_time(*path, error).time_since_epoch().count());
}

Box get_reduced_tile_box(const TileRequest& request) {
  return reduce_box(get_tile_box(request.tile, request.group->get_level()), request.group->selection.reduce);
}

// Returns runs of requests, each for one thread. The channels of a planar map share the cache lines of an interleaved
// patch, so those at one position become consecutive. They form one run, unless they take long to decompress.
std::vector<std::span<TileRequest*>> group_by_position(std::span<TileRequest*> requests) {
  const auto get_position = [](const TileRequest* request) {
    return std::tuple(request->group, request->box.y.begin, request->box.x.begin);
  };
  const auto is_planar = [](const TileRequest* request) { return request->get_image().map.planar; };
  // The Prefetcher bounds the memory for a remote source only if its ranges are read in their original order.
  const auto is_remote = [](const TileRequest* request) {
    return request->input != nullptr && request->input->is_remote;
  };
  if (std::ranges::any_of(requests, is_planar) && std::ranges::none_of(requests, is_remote))
    std::ranges::stable_sort(requests, {}, get_position);
  std::vector<std::span<TileRequest*>> runs;
  for (auto begin = requests.begin(); begin != requests.end();) {
    const auto end = std::find_if(begin + 1, requests.end(), [&](const TileRequest* next) {
      return !next->is_uncompressed() || get_position(next) != get_position(*begin);
    });
    runs.emplace_back(std::exchange(begin, end), end);
  }
  return runs;
}

class Compositor {
 public:
  // `channel` is as for TileRequests. Only a derived tile sets it.
  Compositor(DecodeTasks tasks, const ExecutionContext& context, std::optional<uint32_t> channel)
      : context_(context),
        decoder_(*context.decoder),
        limits_(decoder_.get_options().limits),
        writer_(tasks, context.device != nullptr),
        tiles_(tasks, channel, limits_, context.thread_count),
        uses_cache_(tasks.size() == 1 && context.device == nullptr && !channel),
        route_(get_default_route(context)) {}

  Route run() && {
    writer_.append_outside_blits(blits_);
    for (const VisibleRect& rect : tiles_.background_rects) writer_.append_background_blits(rect, blits_);
    if (uses_cache_ && !tiles_.requests.empty()) look_up_tiles();
    for (TileRequest& request : tiles_.requests) {
      if (!request.is_finished && request.get_coding().is_derived) derive_tile(request);
      request.allows_compact_plan = context_.device != nullptr && !request.is_finished && prefers_compact_plan(request);
    }
    decode_requests();
    // A second pass decodes only the regions of the tiles that failed as a whole.
    if (std::ranges::any_of(tiles_.requests, [](const TileRequest& request) { return !request.is_finished; }))
      decode_requests();
    for (const TileRequest& request : tiles_.requests) writer_.report_outcome(request, blits_);
    run_blits();
    if (has_host_entropy_) route_.entropy = Backend::cpu;
    return route_;
  }

 private:
  void run_blits() {
    pixels::run_blits(blits_, context_);
    blits_.clear();
  }

  [[nodiscard]] TileCacheKey make_tile_cache_key(const TileRequest& request) const {
    const TileSelection& selection = request.group->selection;
    return {request.get_image().id,
            selection.level,
            request.get_tile_id(),
            selection.reduce,
            selection.layers,
            selection.color,
            modification_times_.at(request.tile.source)};
  }

  // Decoding whole tiles would slow random access down, so a tile is cached only when calls reuse tiles.
  void look_up_tiles() {
    const OpenTileMap& image = tiles_.requests.front().get_image();
    if (!image.cache || tiles_.requests.front().group->selection.partial) return;
    std::vector<TileRequest*> misses;
    bool is_reused = false;
    double missing_bytes = 0;
    for (TileRequest& request : tiles_.requests) {
      if (request.is_finished || request.is_uncompressed() || request.get_coding().is_derived ||
          image.sources.is_image(request.tile.source)) {
        continue;
      }
      if (const uint32_t source = request.tile.source; !modification_times_.contains(source))
        modification_times_[source] = read_tile_source_time(image.map.sources[source]);
      const auto entry = image.has_cache_entries ? image.cache->find(make_tile_cache_key(request)) : std::nullopt;
      is_reused |= entry.has_value();
      if (entry && *entry) {
        const CachedTile& cached = *cached_tiles_.emplace_back(*entry);
        writer_.append_tile_blits(request, cached.decoded, blits_);
        request.warning = cached.warning;
        request.bits = cached.decoded.bits;
        request.is_finished = true;
      } else if (const Box box = get_reduced_tile_box(request); box != request.box) {
        misses.push_back(&request);
        missing_bytes += compute_output_bytes({box, image.get_tile_channel_count(), image.map.type});
      }
    }
    const bool admits_tiles = image.has_locality.exchange(is_reused) || is_reused;
    if (missing_bytes >
        static_cast<double>(std::min<uint64_t>(image.cache->get_capacity_bytes(), limits_.output_bytes)))
      return;
    for (TileRequest* request : misses) {
      image.has_cache_entries = true;
      const Box box = get_reduced_tile_box(*request);
      if (!admits_tiles) image.cache->insert(make_tile_cache_key(*request), nullptr, request->get_sample_bytes(box));
      request->is_for_cache = admits_tiles;
      if (admits_tiles) request->box = box;
    }
  }

  // Composites the corresponding pixels of the preceding level on the host, and blits their box-filtered reduction.
  void derive_tile(TileRequest& request) {
    request.is_finished = true;
    const OpenTileMap& image = request.get_image();
    const TileSelection& selection = request.group->selection;
    const TileLevel& source_level = image.map.levels[selection.level - 1];
    const pixels::BoxFilter filter{request.group->get_level().downsample / source_level.downsample,
                                   static_cast<uint32_t>(source_level.width),
                                   static_cast<uint32_t>(source_level.height)};
    const Output output{request.box, image.get_tile_channel_count(), image.map.type};
    const Output source{filter.get_source_box(request.box), output.channels, output.type};
    std::unique_ptr<PatchPlan> source_plan;
    try {
      if (selection.reduce != 0)
        fail(ErrorCode::invalid_argument, "reduce is {}, but it has no reduced resolutions", selection.reduce);
      check_tile_output_limit(request, source.box, limits_);
      const Request source_request{.region = to_rect(source.box),
                                   .layers = selection.layers,
                                   .color = selection.color,
                                   .partial = selection.partial};
      source_plan = make_patch_plan(request.group->image, {.level = selection.level - 1, .frame = request.tile.frame},
                                    source_request, {.output_bytes = UINT64_MAX}, nullptr);
    } catch (const Error& error) {
      request.error = error;
      return;
    }
    std::vector<std::byte> source_samples(source.get_byte_count());
    PixelView source_view = make_dense_view(source_samples.data(), source, source.type);
    // The view holds one channel of a planar map, whichever that is.
    if (image.map.planar) source_view.channel_stride = 0;
    DecodeTask task(*source_plan, &source_view);
    DecodeTask* const task_pointer = &task;
    const ExecutionContext host_context{nullptr, context_.thread_count, nullptr, &decoder_};
    Compositor({&task_pointer, 1}, host_context, request.tile.channel).run();
    if (!request.record_outcome(task)) return;

    std::vector<std::byte> samples(output.get_byte_count() + kRowMargin);
    filter.apply(source_view, make_dense_view(samples.data(), output, output.type), request.box, output.channels,
                 output.type);
    DecodedTile decoded{.samples = samples.data(), .box = request.box, .type = output.type};
    std::shared_ptr<void> device_memory;
    if (context_.device != nullptr) {
      device_memory = context_.device->allocate_scratch(samples.size());
      context_.device->upload(device_memory.get(), samples.size(), 1, [&](size_t offset, std::span<std::byte> staged) {
        std::memcpy(staged.data(), samples.data() + offset, staged.size());
      });
      decoded.samples = static_cast<std::byte*>(device_memory.get());
    }
    writer_.append_tile_blits(request, decoded, blits_);
    run_blits();
  }

  // Caches the tile if that was requested. `decoded` is null if it has failed, and otherwise in host memory.
  void finish_request(TileRequest& request, const DecodedTile* decoded) const {
    request.is_finished = true;
    if (decoded != nullptr) request.bits = decoded->bits;
    const bool is_for_cache = std::exchange(request.is_for_cache, false);
    if (decoded == nullptr && (is_for_cache || request.is_widened)) {
      // The corrupt data may lie outside the patch, whose result must not depend on how much of the tile is decoded.
      request.allows_compact_plan = request.is_widened = false;
      request.box = {};
      for (const VisibleRect& rect : request.visible_rects) request.box = get_bounding_union(request.box, rect.box);
      request.error.reset();
      request.warning.clear();
      request.is_finished = false;
      return;
    }
    if (!is_for_cache) return;
    const size_t size = decoded->box.area() * request.get_image().get_tile_channel_count() * size_of(decoded->type);
    const auto cached = std::make_shared<CachedTile>(
        CachedTile{*decoded, std::make_unique_for_overwrite<std::byte[]>(size + kRowMargin), request.warning});
    cached->decoded.samples = static_cast<std::byte*>(std::memcpy(cached->memory.get(), decoded->samples, size));
    request.get_image().cache->insert(make_tile_cache_key(request), cached, size);
  }

  void record_route(Route route, bool uses_device) {
    has_host_entropy_ |= route.entropy == Backend::cpu;
    if (context_.device != nullptr) {
      route_ = merge_routes(route_, route);
    } else if (uses_device) {
      route_.entropy = Backend::cuda;
      route_.transform = route.transform;
    }
  }

  void decode_requests() {
    TilePlanner planner(tiles_.requests, limits_);
    TileBatcher batcher(
        context_, writer_, planner,
        [this](TileRequest& request, const DecodedTile* decoded) { finish_request(request, decoded); },
        [this](Route route, bool uses_device) { record_route(route, uses_device); });
    std::vector<TileRequest*> streamed;
    for (TileRequest& request : tiles_.requests) {
      if (request.is_finished) continue;
      has_host_entropy_ |= request.layout != nullptr && (context_.device == nullptr || !request.is_uncompressed());
      if (request.layout != nullptr && context_.device == nullptr) {
        streamed.push_back(&request);
      } else {
        batcher.add(request);
      }
    }
    batcher.finish();
    const std::vector<std::span<TileRequest*>> runs = group_by_position(streamed);
    blocking_parallel_for(runs.size(), context_.thread_count, [&](size_t index) {
      for (TileRequest* const request : runs[index]) {
        try {
          stream_tile(*request, planner);
        } catch (const std::exception&) {
          request->error = to_error(std::current_exception());
          finish_request(*request, nullptr);
        }
      }
    });
  }

  void stream_tile(TileRequest& request, TilePlanner& planner) const {
    const Info& stream_info = *request.layout->info;
    DecodedTile decoded{.box = request.box, .type = stream_info.type, .bits = stream_info.channel_info.front().bits};
    if (const auto view = writer_.find_direct_view(request, decoded, nullptr); view && view->conversions == nullptr) {
      const size_t size = request.get_sample_bytes(request.box);
      if (view->row_stride == view->pixel_stride * request.box.x.size() &&
          view->row_stride * request.box.y.size() == size &&
          planner.try_read_samples(request, {reinterpret_cast<uint8_t*>(view->data), size})) {
        return finish_request(request, &decoded);
      }
    }
    ArenaScope arena;
    const DecodePlanPtr plan =
        planner.make_plan(request, arena.allocate<uint8_t>(planner.get_buffer_size(request)), nullptr);
    const Output& output = plan->outputs.front();
    decoded = describe_decoded_tile(request, *plan);
    const std::optional<PixelView> direct_view = writer_.find_direct_view(request, decoded, plan.get());
    std::byte* const scratch = arena.allocate<std::byte>(direct_view ? 0 : output.get_byte_count() + kRowMargin).data();
    const PixelView view = direct_view ? *direct_view : make_dense_view(scratch, output, output.type);
    DecodeTask task(*plan, &view);
    DecodeTask* const task_pointer = &task;
    plan->codec->decode_on_cpu({&task_pointer, 1}, 1);
    if (!request.record_outcome(task)) return finish_request(request, nullptr);
    if (!direct_view) {
      decoded.samples = scratch;
      BlitJobs jobs;
      writer_.append_tile_blits(request, decoded, jobs);
      for (const pixels::BlitJob& job : jobs) pixels::blit(job);
    }
    finish_request(request, &decoded);
  }

  // It has a device if the patches are in device memory.
  const ExecutionContext& context_;
  Decoder::Context& decoder_;
  const Limits& limits_;
  PatchWriter writer_;
  TileRequests tiles_;
  bool uses_cache_;
  // For the cache keys, by source index. Each is read before the source's tiles are.
  std::map<uint32_t, uint64_t> modification_times_;
  Route route_;
  bool has_host_entropy_ = false;
  BlitJobs blits_;
  // These own the sources of blits.
  std::vector<std::shared_ptr<const CachedTile>> cached_tiles_;
};

}  // namespace

Route composite_patches(DecodeTasks tasks, const ExecutionContext& context) {
  if (context.decoder == nullptr) fail(ErrorCode::unsupported, "a tiled image can be decoded, but not transcoded");
  return Compositor(tasks, context, std::nullopt).run();
}

}  // namespace subband
