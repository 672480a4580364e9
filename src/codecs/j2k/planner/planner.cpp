#include "codecs/j2k/planner/planner.h"

#include <algorithm>
#include <bitset>
#include <format>
#include <string>
#include <utility>

#include "base/fail.h"
#include "base/text.h"
#include "codecs/j2k/codestream/work_budget.h"
#include "codecs/j2k/planner/block_jobs.h"
#include "codecs/j2k/planner/jobs.h"
#include "codecs/j2k/planner/output_jobs.h"
#include "codecs/j2k/planner/tile_planner.h"

namespace subband::j2k {
namespace {

// A plan reports only the first warning of each kind.
enum class Warning : uint8_t { partial_result, truncated_packet, trailing_data, wrong_tile_part_count, count };

// Moves the thread-local pool out for the planner's lifetime, to reuse its allocations. A nested decode from a Reader
// callback therefore gets an empty pool instead of corrupting this one.
class ScratchPool {
 public:
  ScratchPool() : pool_(std::exchange(get_thread_local_pool(), {})) {}
  ScratchPool(const ScratchPool&) = delete;
  ScratchPool& operator=(const ScratchPool&) = delete;
  ~ScratchPool() { get_thread_local_pool() = std::move(reset_pool()); }

  // Invalidates all objects allocated from the pool.
  ObjectPool& reset_pool() {
    pool_.reset();
    return pool_;
  }

 private:
  static ObjectPool& get_thread_local_pool() {
    thread_local ObjectPool pool;
    return pool;
  }

  ObjectPool pool_;
};

class Planner {
 public:
  Planner(const DecodeWindow& window, bool allow_partial, ParseCache& cache, RangeReader& range_reader,
          const Limits& limits, J2kDecodePlan& plan, const TileVisitor& visitor)
      : window_(window),
        main_header_(window.headers.main_header),
        allow_partial_(allow_partial),
        cache_(cache),
        range_reader_(range_reader),
        limits_(limits),
        plan_(plan),
        visitor_(visitor),
        budget_(make_budget()),
        block_builder_(plan, range_reader, window.layer_count, allow_partial),
        output_builder_(window_, plan) {}

  void run() {
    window_.fill_plan_metadata(plan_);
    plan_.allows_corrupt_data = allow_partial_;
    if (!range_reader_.is_in_memory()) prefetch_complete_tiles();
    check_completeness();
    if (output_builder_.has_cross_tile_chroma()) {
      add_merged_tiles();
    } else {
      for_each_tile([&](uint32_t tile) {
        add_tile(tile);
        end_tile_plan();
      });
    }
    if (block_builder_.get_suppressed_error()) handle_data_error(*block_builder_.get_suppressed_error());
    block_builder_.fetch_block_data();
  }

 private:
  [[nodiscard]] WorkBudget make_budget() const { return {limits_, window_.headers.container.codestream.size()}; }

  template <class Visitor>
  void for_each_tile(Visitor&& visit) const {
    for (uint32_t y = window_.tiles.y.begin; y < window_.tiles.y.end; ++y) {
      for (uint32_t x = window_.tiles.x.begin; x < window_.tiles.x.end; ++x)
        visit(y * main_header_.grid.x.tile_count + x);
    }
  }

  // Adds one tile plan for each row of tiles, or for several rows if they are shorter than kMinRowCount. Each includes
  // the tiles above whose replicated chroma extends into it.
  void add_merged_tiles() {
    constexpr uint32_t kMinRowCount = 16;
    const Box region = window_.pixels;
    Range rows{region.y.begin, region.y.begin};
    for (uint32_t y = window_.tiles.y.begin; rows.end != region.y.end; ++y) {
      rows.end = std::clamp(apply_reduction(main_header_.grid.y.get_tile_range(y), window_.reduce).end, rows.end,
                            region.y.end);
      if (rows.size() < kMinRowCount && rows.end != region.y.end) continue;
      window_.select_region({region.x, rows});
      for_each_tile([&](uint32_t tile) { add_tile(tile); });
      output_builder_.add_deferred_jobs();
      end_tile_plan();
      rows.begin = rows.end;
    }
  }

  void prefetch_complete_tiles() {
    std::vector<ByteInterval> ranges;
    for_each_tile([&](uint32_t tile) {
      if (!window_.needs_all_packets(main_header_.grid.get_tile_bounds(tile))) return;
      for (const TilePart& part : cache_.tile_part_index.get_tile_parts(tile)) ranges.push_back(part.bytes);
    });
    range_reader_.load(std::move(ranges));
  }

  template <class... Args>
  void warn_once(Warning kind, std::format_string<Args...> format, Args&&... args) {
    if (warned_[static_cast<size_t>(kind)]) return;
    warned_[static_cast<size_t>(kind)] = true;
    plan_.warnings.push_back(format_text(format, std::forward<Args>(args)...));
  }

  // Handles truncated or corrupt data that the request needs: throws `error`, or warns if `allow_partial_` is set.
  void handle_data_error(const Error& error) {
    if (!allow_partial_) throw error;
    warn_once(Warning::partial_result, "the result is partial: {}", error.what());
  }

  // Without EOC, only the packet count distinguishes a complete codestream from a truncated one. The check covers all
  // tiles, so that its result does not depend on the region.
  void check_completeness() {
    const TilePartIndex& tile_part_index = cache_.tile_part_index;
    const auto& reported_error =
        window_.headers.container.truncation_error ? window_.headers.container.truncation_error : tile_part_index.error;
    if (!tile_part_index.error && tile_part_index.omitted_tile_count != 0) {
      plan_.warnings.push_back(
          format_text("the codestream omits {} tiles, which contain no sample", tile_part_index.omitted_tile_count));
    }
    // If no packet is missing, a codestream box that extends past the end of the file only has a wrong length.
    if (!tile_part_index.error && tile_part_index.has_eoc && (!reported_error || get_min_complete_reduction() == 0))
      return;
    // A gap in the tile-parts, unlike truncation, does not leave a usable prefix of each tile's packets.
    if (tile_part_index.error && tile_part_index.error->code() == ErrorCode::invalid_data)
      return handle_data_error(*tile_part_index.error);
    if (reported_error && (allow_partial_ || window_.reduce == 0)) return handle_data_error(*reported_error);
    const int min_reduction = get_min_complete_reduction();
    if (min_reduction == 0 && !reported_error) {
      if (ends_in_zero_fill()) {
        return handle_data_error(
            Error(ErrorCode::invalid_data,
                  format_text("the last packet and the end marker (EOC) at byte {} are overwritten with zeros",
                              tile_part_index.end_offset)));
      }
      plan_.warnings.push_back(format_text("the codestream has all its packets, but no end marker (EOC) at byte {}",
                                           tile_part_index.end_offset));
    } else if (allow_partial_ || window_.reduce < min_reduction) {
      handle_data_error(reported_error.value_or(
          Error(ErrorCode::truncated,
                format_text("the codestream is truncated at byte {}: it lacks packets and the end marker (EOC)",
                            tile_part_index.end_offset))));
    }
  }

  // Returns whether one run of zeros covers the end of the last tile-part and the expected position of EOC.
  bool ends_in_zero_fill() {
    constexpr uint64_t kMinZeroCount = 32;
    const uint64_t end = cache_.tile_part_index.end_offset + 2;
    if (end > main_header_.tile_parts.end || end - main_header_.tile_parts.begin < kMinZeroCount) return false;
    const auto bytes = range_reader_.peek(end - kMinZeroCount, kMinZeroCount).first(kMinZeroCount);
    return std::ranges::all_of(bytes, [](uint8_t byte) { return byte == 0; });
  }

  int get_min_complete_reduction() {
    const std::lock_guard lock(cache_.mutex);
    if (!cache_.min_complete_reduction) {
      WorkBudget budget = make_budget();
      int min_reduction = 0;
      for (uint32_t tile_index = 0;
           tile_index < main_header_.grid.get_tile_count() && min_reduction <= window_.headers.info->levels;
           ++tile_index) {
        Tile tile(main_header_, cache_.tile_part_index, tile_index, false, range_reader_, scratch_.reset_pool(),
                  budget);
        min_reduction = std::max(min_reduction, tile.find_min_complete_reduction(range_reader_));
      }
      cache_.min_complete_reduction = min_reduction;
    }
    return *cache_.min_complete_reduction;
  }

  // A tile whose packets are all needed is not cached, because parsing it again is cheap compared with decoding it.
  void add_tile(uint32_t tile_index) {
    const bool needs_all_packets = window_.needs_all_packets(main_header_.grid.get_tile_bounds(tile_index));
    ObjectPool& scratch = scratch_.reset_pool();
    if (needs_all_packets || !cache_.caches_tiles) {
      std::optional<Tile> tile;
      return add_tile(tile_index, !needs_all_packets, tile, scratch, scratch);
    }
    ParseCache::CachedTile& cached = cache_.get_cached_tile(tile_index);
    const std::lock_guard lock(cached.mutex);
    add_tile(tile_index, true, cached.tile, cached.pool, scratch);
  }

  void add_tile(uint32_t tile_index, bool use_plt, std::optional<Tile>& tile, ObjectPool& pool, ObjectPool& scratch) {
    const auto open_tile = [&] {
      if (&pool != &scratch) pool = {};
      tile.emplace(main_header_, cache_.tile_part_index, tile_index, use_plt, range_reader_, pool, budget_);
    };
    if (!tile) open_tile();
    TilePlanner planner(window_, *tile, scratch, budget_);
    bool is_complete = false;
    try {
      is_complete = tile->read_packet_headers(planner.get_requests(), window_.layer_count, range_reader_);
      if (!use_plt) tile->verify_against_plt(range_reader_);
    } catch (const PltMismatch&) {
      tile.reset();
      return add_tile(tile_index, false, tile, pool, scratch);
    } catch (...) {
      tile.reset();  // A failed read leaves a packet header partly parsed.
      throw;
    }
    report_diagnostics(*tile, is_complete);
    visitor_ ? visitor_(*tile, block_builder_, plan_) : planner.add_jobs(plan_, block_builder_, output_builder_);
  }

  void report_diagnostics(const Tile& tile, bool is_complete) {
    const Tile::Diagnostics& diagnostics = tile.get_diagnostics();
    if (cache_.tile_part_index.may_omit_tile_parts && (!is_complete || diagnostics.consistency_error))
      throw IndexMismatch{};
    if (!is_complete && diagnostics.parse_error) handle_data_error(*diagnostics.parse_error);
    if (diagnostics.consistency_error) handle_data_error(*diagnostics.consistency_error);
    // Without EOC, the remaining diagnostics would only repeat that the codestream is truncated.
    if (!cache_.tile_part_index.has_eoc) return;
    if (!is_complete && diagnostics.truncation_offset) {
      warn_once(Warning::truncated_packet, "the last packet of tile {} is truncated at byte {}", tile.get_index(),
                *diagnostics.truncation_offset);
    }
    if (diagnostics.trailing_data_offset) {
      warn_once(Warning::trailing_data, "tile {} has bytes after its last packet, starting at byte {}",
                tile.get_index(), *diagnostics.trailing_data_offset);
    }
    if (diagnostics.has_wrong_tile_part_count) {
      warn_once(
          Warning::wrong_tile_part_count,
          "tile {} at byte {} has a wrong tile-part index or count (TPsot, TNsot); all {} tile-parts found are used",
          tile.get_index(), tile.get_offset(), cache_.tile_part_index.get_tile_parts(tile.get_index()).size());
    }
  }

  void end_tile_plan() {
    if (plan_.planes.size() != (plan_.tiles.empty() ? 0 : plan_.tiles.back().planes.end)) finish_tile_plan(plan_);
  }

  DecodeWindow window_;
  const MainHeader& main_header_;
  bool allow_partial_;
  ParseCache& cache_;
  RangeReader& range_reader_;
  const Limits& limits_;
  J2kDecodePlan& plan_;
  const TileVisitor& visitor_;
  WorkBudget budget_;
  BlockJobBuilder block_builder_;
  OutputJobBuilder output_builder_;
  ScratchPool scratch_;
  std::bitset<static_cast<size_t>(Warning::count)> warned_;
};

}  // namespace

void plan_window(const DecodeWindow& window, bool allow_partial, ParseCache& cache, RangeReader& range_reader,
                 const Limits& limits, J2kDecodePlan& plan, const TileVisitor& visitor) {
  Planner(window, allow_partial, cache, range_reader, limits, plan, visitor).run();
}

}  // namespace subband::j2k
