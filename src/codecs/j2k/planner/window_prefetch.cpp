#include "codecs/j2k/planner/window_prefetch.h"

#include <algorithm>
#include <cmath>
#include <mutex>
#include <utility>
#include <vector>

#include "base/byte_reader.h"
#include "base/interrupt.h"
#include "base/merged_reads.h"
#include "codecs/j2k/codestream/markers.h"
#include "codecs/j2k/planner/tile_planner.h"

namespace subband::j2k {
namespace {

// The marker segments of a tile-part header other than PLT rarely exceed this size.
constexpr uint64_t kMinTileHeaderBytes = 128;

struct PendingTileHeader {
  ByteInterval tile_part;
  // The size of the prefix of `tile_part` to load.
  uint64_t size;

  [[nodiscard]] ByteInterval get_range() const {
    return {tile_part.begin, tile_part.begin + std::min(size, tile_part.size())};
  }
};

// Returns an estimate of the size of a tile's tile-part headers, most of which are PLT marker segments.
uint64_t estimate_tile_header_bytes(const MainHeader& main_header) {
  constexpr double kBytesPerPacket = 3;
  constexpr double kMaxBytes = 256 << 10;
  const ReferenceGrid& grid = main_header.grid;
  double precinct_count = 0;
  for (uint32_t component = 0; component < grid.components.size(); ++component) {
    const CodingStyle& style = *resolve_coding(main_header, main_header, component).style;
    const Box bounds = subsample(grid.get_tile_bounds(0), grid.components[component]);
    for (uint32_t level = 0; level <= style.level_count; ++level)
      precinct_count += static_cast<double>(Resolution(bounds, component, style, level).precincts.area());
  }
  return kMinTileHeaderBytes + static_cast<uint64_t>(std::min(
                                   precinct_count * main_header.tile_style->layer_count * kBytesPerPacket, kMaxBytes));
}

// Returns the size of a header if it is loaded, or else a lower bound that exceeds the loaded size.
uint64_t measure_tile_header(RangeReader& range_reader, ByteInterval loaded) {
  const uint8_t* const bytes = range_reader.peek(loaded.begin, loaded.size()).data();
  uint64_t offset = marker::kSotSize;
  while (offset + 4 <= loaded.size() && bytes[offset] == 0xFF &&
         load_big_endian<uint16_t>(bytes + offset) != marker::kSod) {
    offset += 2U + load_big_endian<uint16_t>(bytes + offset + 2);
  }
  return offset + 4;
}

void load_tile_part_headers(RangeReader& range_reader, std::vector<PendingTileHeader> headers) {
  while (!headers.empty()) {
    std::vector<ByteInterval> ranges(headers.size());
    std::ranges::transform(headers, ranges.begin(), &PendingTileHeader::get_range);
    range_reader.load(std::move(ranges));
    std::vector<PendingTileHeader> incomplete_headers;
    for (const PendingTileHeader& header : headers) {
      if (header.size >= header.tile_part.size()) continue;
      if (const uint64_t size = measure_tile_header(range_reader, header.get_range()); size > header.size)
        incomplete_headers.push_back({header.tile_part, std::max(size + kMinTileHeaderBytes, 2 * header.size)});
    }
    headers = std::move(incomplete_headers);
  }
}

uint64_t count_merged_bytes(std::vector<ByteInterval> ranges, bool is_remote) {
  uint64_t total = 0;
  for (const ByteInterval range : merge_ranges(std::move(ranges), is_remote)) total += range.size();
  return total;
}

class WindowPrefetcher {
 public:
  WindowPrefetcher(const DecodeWindow& window, ParseCache& cache, RangeReader& range_reader, const Limits& limits)
      : window_(window),
        main_header_(window.headers.main_header),
        cache_(cache),
        range_reader_(range_reader),
        budget_(limits, window.headers.container.codestream.size()) {}

  void run() {
    std::vector<PendingTileHeader> headers = list_tiles();
    // A scan has already read the headers.
    has_fetched_headers_ = !headers.empty() && cache_.tile_part_index.is_unverified;
    load_tile_part_headers(range_reader_, std::move(headers));
    for (PartialTile& partial : partial_tiles_) open_tile(partial);
    std::vector<ByteInterval> ranges = select_located_ranges();
    do {
      add_sequential_ranges(ranges);
    } while (load_ranges(std::exchange(ranges, {})));
  }

 private:
  // Without PLT, reading a packet of up to this size costs less than the round trip that would skip it.
  static constexpr uint64_t kMaxReadThroughPacketBytes = 256 << 10;
  // This many packets are skipped one by one in any case.
  static constexpr uint64_t kMaxSkippedPacketCount = 8;
  // This bounds the memory that a request holds for packets that it may not need.
  static constexpr uint64_t kMaxReadThroughBytes = uint64_t{256} << 20;

  // A tile of which the window needs only some packets or code-blocks.
  struct PartialTile {
    uint32_t index;
    ParseCache::CachedTile* cached;
    std::vector<ResolutionRequest> requests = {};
  };

  bool load_ranges(std::vector<ByteInterval> ranges) {
    if (ranges.empty()) return false;
    range_reader_.load(std::move(ranges));
    return true;
  }

  // Fills `partial_tiles_`, and returns the tile-parts to load.
  std::vector<PendingTileHeader> list_tiles() {
    const uint64_t header_bytes = estimate_tile_header_bytes(main_header_);
    std::vector<PendingTileHeader> headers;
    for (uint32_t y = window_.tiles.y.begin; y < window_.tiles.y.end; ++y) {
      for (uint32_t x = window_.tiles.x.begin; x < window_.tiles.x.end; ++x) {
        const uint32_t index = y * main_header_.grid.x.tile_count + x;
        const bool needs_all_packets = window_.needs_all_packets(main_header_.grid.get_tile_bounds(index));
        if (!needs_all_packets) {
          ParseCache::CachedTile& cached = cache_.get_cached_tile(index);
          partial_tiles_.push_back({index, &cached});
          if (const std::lock_guard lock(cached.mutex); cached.tile) continue;
        }
        for (const TilePart& part : cache_.tile_part_index.get_tile_parts(index))
          headers.push_back({part.bytes, needs_all_packets ? part.bytes.size() : header_bytes});
      }
    }
    return headers;
  }

  void open_tile(PartialTile& partial) {
    ParseCache::CachedTile& cached = *partial.cached;
    const std::lock_guard lock(cached.mutex);
    if (!cached.tile) {
      cached.pool = {};
      cached.tile.emplace(main_header_, cache_.tile_part_index, partial.index, true, range_reader_, cached.pool,
                          budget_);
    }
    scratch_.reset();
    const auto requests = TilePlanner(window_, *cached.tile, scratch_, budget_).get_requests();
    partial.requests.assign(requests.begin(), requests.end());
  }

  // Calls `visit(tile, requests)` for each partial tile. No lock is held between the visits, when the reads wait.
  void for_each_partial_tile(auto&& visit) {
    for (const PartialTile& partial : partial_tiles_) {
      const std::lock_guard lock(partial.cached->mutex);
      try {
        if (partial.cached->tile) visit(*partial.cached->tile, partial.requests);
      } catch (const PltMismatch&) {
        partial.cached->tile.reset();
      } catch (...) {
        partial.cached->tile.reset();  // A failed read leaves a packet header partly parsed.
        throw;
      }
    }
  }

  // Returns the ranges to load of the packets that PLT locates. Their headers tell which bytes are needed, but entire
  // packets save the round trip for the code-blocks.
  std::vector<ByteInterval> select_located_ranges() {
    constexpr double kMinNeededFraction = 0.75;
    // A window may fetch twice what it needs. The margin is for the error of the estimate, and for the tile headers.
    constexpr double kMaxFetchedRatio = 1.8;
    std::vector<Tile::LocatedPacket> packets;
    for_each_partial_tile(
        [&](Tile& tile, const auto& requests) { tile.list_located_packets(requests, window_.layer_count, packets); });
    std::vector<ByteInterval> entire_packets;
    std::vector<ByteInterval> headers;
    double needed_bytes = 0;
    for (const auto& [bytes, header_bytes, needed_fraction] : packets) {
      needed_bytes += needed_fraction * static_cast<double>(bytes.size());
      entire_packets.push_back(bytes);
      if (header_bytes == 0) continue;
      headers.push_back(needed_fraction >= kMinNeededFraction ? bytes
                                                              : ByteInterval{bytes.begin, bytes.begin + header_bytes});
    }
    if (!has_fetched_headers_) return headers;
    const auto entire_bytes = static_cast<double>(count_merged_bytes(entire_packets, range_reader_.is_remote()));
    return entire_bytes <= kMaxFetchedRatio * needed_bytes ? entire_packets : headers;
  }

  // Without PLT, each packet header locates the next. Adds the range that each such tile needs to continue.
  void add_sequential_ranges(std::vector<ByteInterval>& ranges) {
    for_each_partial_tile([&](Tile& tile, const auto& requests) {
      const auto progress = tile.parse_loaded_headers(requests, window_.layer_count, range_reader_);
      if (!progress) return;
      const uint64_t size = std::max(progress->header_bytes, select_read_through_bytes(*progress));
      ranges.push_back(
          {progress->unparsed.begin, progress->unparsed.begin + std::min(size, progress->unparsed.size())});
    });
  }

  // Starts with the share of the requested resolution, and then doubles the parsed prefix of the tile.
  uint64_t select_read_through_bytes(const Tile::SequentialProgress& progress) {
    if (!range_reader_.is_remote() || progress.remaining_packet_count <= kMaxSkippedPacketCount ||
        progress.remaining_bytes / progress.remaining_packet_count > kMaxReadThroughPacketBytes) {
      return 0;
    }
    const auto share = static_cast<uint64_t>(std::ldexp(progress.remaining_bytes, -2 * std::max(window_.reduce, 1)));
    const uint64_t size = std::min(
        {std::max(share, progress.parsed_bytes), progress.unparsed.size(), kMaxReadThroughBytes - read_through_bytes_});
    read_through_bytes_ += size;
    return size;
  }

  const DecodeWindow& window_;
  const MainHeader& main_header_;
  ParseCache& cache_;
  RangeReader& range_reader_;
  WorkBudget budget_;
  ObjectPool scratch_;
  std::vector<PartialTile> partial_tiles_;
  bool has_fetched_headers_ = false;
  uint64_t read_through_bytes_ = 0;
};

}  // namespace

void prefetch_window(const DecodeWindow& window, ParseCache& cache, RangeReader& range_reader, const Limits& limits) {
  WindowPrefetcher(window, cache, range_reader, limits).run();
}

void prefetch_tile_headers(const FileHeaders& headers, ParseCache& cache, RangeReader& range_reader,
                           const Limits& limits, size_t max_part_count) try {
  constexpr uint64_t kMaxTotalBytes = 4 << 20;
  const MainHeader& main_header = headers.main_header;
  const TilePartIndex& index = cache.tile_part_index;
  if (!range_reader.is_remote() || !index.is_unverified || index.tile_parts.size() > max_part_count) return;
  const uint64_t header_bytes = estimate_tile_header_bytes(main_header);
  if (header_bytes * index.tile_parts.size() > kMaxTotalBytes) return;
  std::vector<PendingTileHeader> pending_headers;
  std::vector<uint32_t> tile_indices;
  for (const TilePart& part : index.tile_parts) {
    ParseCache::CachedTile& cached = cache.get_cached_tile(part.tile_index);
    if (const std::lock_guard lock(cached.mutex); cached.tile) continue;
    pending_headers.push_back({part.bytes, header_bytes});
    tile_indices.push_back(part.tile_index);
  }
  load_tile_part_headers(range_reader, std::move(pending_headers));
  WorkBudget budget(limits, headers.container.codestream.size());
  for (const uint32_t tile_index : tile_indices) {
    ParseCache::CachedTile& cached = cache.get_cached_tile(tile_index);
    const std::lock_guard lock(cached.mutex);
    if (cached.tile) continue;
    cached.pool = {};
    cached.tile.emplace(main_header, index, tile_index, true, range_reader, cached.pool, budget);
  }
} catch (const IndexMismatch&) {  // NOLINT(bugprone-empty-catch): a window in that tile throws it again
} catch (const Error&) {
  Interrupt::check();
}

}  // namespace subband::j2k
