#include "codecs/j2k/reader.h"
#include "base/file_reader.h"
#include "base/fork.h"
#include "base/header_cache.h"
#include "base/input.h"
#include "codecs/j2k/codestream/saved_index.h"
#include "codecs/j2k/container/file_headers.h"
#include "codecs/j2k/planner/decode_window.h"
#include "codecs/j2k/planner/plan_cache.h"
#include "codecs/j2k/planner/planner.h"
#include "codecs/j2k/planner/window_prefetch.h"

#include <atomic>
#include <mutex>
#include <utility>

namespace subband::j2k {
namespace {

// A remote file of up to this size is fetched before its headers are parsed, if all of it is requested.
constexpr uint64_t kMaxEagerFetchBytes = uint64_t{16} << 20;
// The maximum numbers of tile-part headers that a window and `build_index` prefetch. Each costs a request.
constexpr size_t kMaxWindowPrefetchParts = 256;
constexpr size_t kMaxIndexPrefetchParts = 4096;

// Scanning all SOT marker segments validates the most and is cheap for data in memory. So `use_hints`, which permits
// TLM and a scan that stops at the window, applies only to avoid reads. `previous` is the result of an earlier scan.
TilePartIndex build_tile_part_index(const DecodeWindow& window, bool use_hints, RangeReader& range_reader,
                                    const TilePartIndex& previous = {}) {
  const MainHeader& main_header = window.headers.main_header;
  if (range_reader.is_in_memory()) return scan_tile_parts(range_reader, main_header);
  if (window.needs_all_packets({main_header.grid.x.image, main_header.grid.y.image})) {
    range_reader.load({main_header.tile_parts});
  } else if (use_hints) {
    if (auto tlm_index = previous.is_partial ? std::nullopt : read_tlm_index(range_reader, main_header))
      return std::move(*tlm_index);
    if (range_reader.is_remote() && !window.headers.container.truncation_error)
      return scan_until_tiles(range_reader, main_header, window.tiles, previous);
  }
  return scan_tile_parts(range_reader, main_header);
}

// Returns whether the latency of sequential reads would dominate the window's planning.
bool should_prefetch(const DecodeWindow& window, const TilePartIndex& index, const Input& input) {
  if (!input.reader || index.error) return false;
  if (input.is_remote) return true;
  if (window.tiles.area() < 2) return false;
  const auto parts =
      index.get_tile_parts(window.tiles.y.begin * window.headers.main_header.grid.x.tile_count + window.tiles.x.begin);
  return !parts.empty() && is_cold_file(input, parts.back().bytes.begin + parts.back().bytes.size() / 2);
}

DecodePlanPtr make_plan(const DecodeWindow& window, const Request& request, ParseCache& cache,
                        RangeReader& range_reader, const Limits& limits, DecodePlanPtr recycled) {
  auto plan = reuse_plan<J2kDecodePlan>(std::move(recycled));
  plan_window(window, request.partial, cache, range_reader, limits, *plan);
  plan->cost = estimate_decode_cost(*plan);
  return plan;
}

FileHeaders read_headers(const Input& input, const Limits& limits) {
  RangeReader range_reader(input);
  FileHeaders headers(range_reader, input.size, limits);
  // Every window checks for EOC. This puts it in the header cache, as parsing a codestream box already has.
  if (input.is_remote && headers.main_header.grid.get_tile_count() > 1)
    ends_with_eoc(range_reader, headers.main_header);
  return headers;
}

class J2kReader final : public ImageReader {
 public:
  J2kReader(const Source& source, const Limits& limits)
      : input_(open_with_header_cache(source)), limits_(limits), headers_(read_headers(input_, limits)) {}
  J2kReader(const J2kReader&) = delete;
  J2kReader& operator=(const J2kReader&) = delete;
  ~J2kReader() override { delete saved_index_.load(); }

  [[nodiscard]] std::shared_ptr<const Info> get_info() const override { return headers_.info; }

  [[nodiscard]] DecodePlanPtr make_plan(const Request& request, OutputKind kind,
                                        DecodePlanPtr recycled) const override {
    const DecodeWindow window(headers_, request, kind, limits_);
    RangeReader range_reader(input_);
    for (bool use_hints = true;; use_hints = false) {
      const std::shared_ptr<ParseCache> cache = get_parse_cache(window, use_hints, range_reader);
      // A file that is opened for a single window does not pay for the headers of the other tiles.
      if (input_.is_remote && window.tiles.area() < headers_.main_header.grid.get_tile_count() &&
          shared_cache_.get().window_count++ == 1)
        prefetch_tile_headers(headers_, *cache, range_reader, limits_, kMaxWindowPrefetchParts);
      try {
        if (should_prefetch(window, cache->tile_part_index, input_))
          prefetch_window(window, *cache, range_reader, limits_);
        return j2k::make_plan(window, request, *cache, range_reader, limits_, std::exchange(recycled, nullptr));
      } catch (const IndexMismatch&) {
        continue;
      }
    }
  }

  // A saved index is not returned unverified, since it may be stale.
  [[nodiscard]] std::vector<uint8_t> build_index() const override {
    RangeReader range_reader(input_);
    SharedCache& shared = shared_cache_.get();
    const std::lock_guard lock(shared.mutex);
    if (!shared.cache || shared.cache->tile_part_index.may_omit_tile_parts) {
      std::optional<TilePartIndex> index = read_tlm_index(range_reader, headers_.main_header);
      shared.cache = std::make_shared<ParseCache>(
          index ? std::move(*index) : scan_tile_parts(range_reader, headers_.main_header), true);
    }
    std::vector<uint8_t> bytes = serialize_index(shared.cache->tile_part_index, headers_.main_header);
    save_index(bytes, range_reader);
    prefetch_tile_headers(headers_, *shared.cache, range_reader, limits_, kMaxIndexPrefetchParts);
    return bytes;
  }

  void use_index(std::span<const uint8_t> index) const override {
    RangeReader range_reader(input_);
    if (!save_index(index, range_reader)) return;
    SharedCache& shared = shared_cache_.get();
    const std::lock_guard lock(shared.mutex);
    if (shared.cache && shared.cache->tile_part_index.is_partial) shared.cache.reset();
  }

 private:
  struct SharedCache {
    std::mutex mutex;
    std::shared_ptr<ParseCache> cache;
    std::atomic<uint64_t> window_count = 0;
  };

  // Returns false if `bytes` do not describe this file, or if an index is already saved.
  bool save_index(std::span<const uint8_t> bytes, RangeReader& range_reader) const {
    std::optional<TilePartIndex> index = deserialize_index(bytes, range_reader, headers_.main_header);
    if (!index || range_reader.is_in_memory() || headers_.container.truncation_error) return false;
    auto saved = std::make_unique<const TilePartIndex>(std::move(*index));
    const TilePartIndex* expected = nullptr;
    return saved_index_.compare_exchange_strong(expected, saved.get()) && saved.release() != nullptr;
  }

  std::shared_ptr<ParseCache> get_parse_cache(const DecodeWindow& window, bool use_hints,
                                              RangeReader& range_reader) const {
    SharedCache& shared = shared_cache_.get();
    const std::lock_guard lock(shared.mutex);
    const TilePartIndex* const saved = saved_index_;
    if (!shared.cache && saved != nullptr) shared.cache = std::make_shared<ParseCache>(*saved, true);
    if (!shared.cache)
      return shared.cache = std::make_shared<ParseCache>(build_tile_part_index(window, use_hints, range_reader), true);
    const TilePartIndex& index = shared.cache->tile_part_index;
    if (use_hints ? !index.has_tiles(window.tiles, headers_.main_header.grid) : index.is_unverified || index.is_partial)
      shared.cache = std::make_shared<ParseCache>(build_tile_part_index(window, use_hints, range_reader, index), true);
    return shared.cache;
  }

  Input input_;
  Limits limits_;
  FileHeaders headers_;
  mutable ProcessLocal<SharedCache> shared_cache_;
  // It is owned and set at most once. Unlike `shared_cache_`, a forked child inherits it.
  mutable std::atomic<const TilePartIndex*> saved_index_ = nullptr;
};

}  // namespace

std::unique_ptr<ImageReader> open_reader(const Source& source, const Limits& limits) {
  return std::make_unique<J2kReader>(source, limits);
}

DecodePlanPtr make_uncached_plan(const Source& source, const Request& request, OutputKind kind, const Limits& limits,
                                 DecodePlanPtr recycled) {
  if (const auto* const bytes = std::get_if<Bytes>(&source)) {
    auto plan = reuse_plan<J2kDecodePlan>(std::move(recycled));
    if (try_plan_from_cache(*bytes, request, kind, limits, *plan)) {
      plan->cost = estimate_decode_cost(*plan);
      return plan;
    }
    recycled = std::move(plan);
  }
  const Input input = open_with_header_cache(source);
  RangeReader range_reader(input);
  if (input.is_remote && input.size <= kMaxEagerFetchBytes && !request.region && request.reduce == 0 && !request.layers)
    range_reader.load({{0, input.size}});
  const FileHeaders headers(range_reader, input.size, limits);
  const DecodeWindow window(headers, request, kind, limits);
  for (bool use_hints = true;; use_hints = false) {
    TilePartIndex index = build_tile_part_index(window, use_hints, range_reader);
    const bool prefetches = should_prefetch(window, index, input);
    ParseCache cache(std::move(index), prefetches);
    try {
      if (prefetches) prefetch_window(window, cache, range_reader, limits);
      return make_plan(window, request, cache, range_reader, limits, std::exchange(recycled, nullptr));
    } catch (const IndexMismatch&) {
      continue;
    }
  }
}

}  // namespace subband::j2k
