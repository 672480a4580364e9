#include "codecs/j2k/writer/tier2_encoder.h"

#include <algorithm>

#include "base/arena.h"
#include "base/fail.h"
#include "base/thread_pool.h"
#include "codecs/j2k/codestream/progression.h"
#include "codecs/j2k/writer/packet_header.h"
#include "codecs/j2k/writer/segments.h"
#include "codecs/j2k/writer/tile_parts.h"

namespace subband::j2k {
namespace {

// The 256 PLT marker segments of a tile-part can list at least this many packets.
constexpr uint64_t kMaxPltPackets = 3'000'000;
constexpr uint64_t kMaxPackets = uint64_t{1} << 26;

// Returns the layer 0 packet of each precinct, grouped by resolution.
std::vector<std::vector<PacketJob>> list_precincts(const TileLayout& layout, TileJob& tile) {
  std::vector<std::vector<PacketJob>> precincts;
  uint32_t block_count = 0;
  for (const Resolution& resolution : layout.resolutions) {
    std::vector<PacketJob>& list = precincts.emplace_back();
    const bool is_ht = (resolution.block_style & kHtBlocks) != 0;
    TileLayout::for_each_precinct_band(resolution, [&](uint32_t band, Box block_indices) {
      if (band == 0) list.push_back({block_count, tile.node_count++, {}, {}, 0, is_ht, false});
      list.back().columns[band] = static_cast<uint16_t>(block_indices.x.size());
      list.back().rows[band] = static_cast<uint16_t>(block_indices.y.size());
      block_count += static_cast<uint32_t>(block_indices.area());
      tile.node_count += count_tag_tree_nodes(block_indices.x.size(), block_indices.y.size());
    });
  }
  return precincts;
}

void add_tile(const CodestreamParameters& parameters, uint32_t index, ObjectPool& pool, PacketSequence& sequence) {
  const TileLayout layout(parameters, index);
  double packet_count = 0;
  for (const Resolution& resolution : layout.resolutions)
    packet_count += static_cast<double>(resolution.precincts.area()) * layout.style.layer_count;
  if (packet_count + static_cast<double>(sequence.packets.size()) > kMaxPackets ||
      (parameters.requires_plt && packet_count > kMaxPltPackets)) {
    fail(ErrorCode::limit_exceeded,
         "tile {} has {:.0f} packets after {} in earlier tiles; the limit is {} in total, and {} for a tile with plt. "
         "Use larger precincts or fewer layers",
         index, packet_count, sequence.packets.size(), kMaxPackets, kMaxPltPackets);
  }
  TileJob tile{.packets = {static_cast<uint32_t>(sequence.packets.size())},
               .header_segments = {static_cast<uint32_t>(sequence.header_segments.size())},
               .node_count = 0,
               .index = static_cast<uint16_t>(index),
               .layer_count = layout.style.layer_count,
               .tile_part_count = 1,
               .writes_plt = parameters.writes_plt && packet_count <= kMaxPltPackets,
               .writes_sop = parameters.writes_sop,
               .writes_eph = layout.style.uses_eph};
  const auto precincts = list_precincts(layout, tile);
  const ProgressionVolume volume{{0, kMaxLevels + 1}, {0, kMaxComponents}, tile.layer_count, layout.style.order};
  const std::span<const ProgressionVolume> changes = parameters.progression_changes;
  ProgressionIterator progression(layout.bounds, parameters.main_header.grid.components, layout.resolutions,
                                  changes.empty() ? std::span(&volume, 1) : changes, tile.layer_count, pool);
  std::optional<uint32_t> last_key;
  for (PacketId id{}; progression.get_next_packet(id);) {
    const Resolution& resolution = layout.resolutions[id.resolution];
    const std::array<uint32_t, 4> keys{0, resolution.level, id.layer, resolution.component};
    const uint32_t key = keys.at(static_cast<size_t>(parameters.tile_parts));
    if (last_key && key != last_key) {
      if (tile.tile_part_count++ == UINT8_MAX) {
        fail(ErrorCode::invalid_argument, "tile_parts and progression divide tile {} into more than 255 tile-parts",
             index);
      }
      sequence.packets.back().ends_tile_part = true;
    }
    last_key = key;
    sequence.packets.push_back(precincts[id.resolution][resolution.get_precinct_index(id.x, id.y)]);
    sequence.packets.back().layer = static_cast<uint16_t>(id.layer);
  }
  if (const size_t count = sequence.packets.size() - tile.packets.begin; static_cast<double>(count) != packet_count) {
    fail(ErrorCode::invalid_argument, "the progression order changes (POC) cover {} of the {:.0f} packets of tile {}",
         count, packet_count, index);
  }
  ByteWriter segment_writer(sequence.header_segments);
  if (layout.header != nullptr) write_coding_segments(parameters, *layout.header, segment_writer);
  if (const auto entry = parameters.passthrough_segments.find(index); entry != parameters.passthrough_segments.end())
    segment_writer.append(entry->second);
  tile.packets.end = static_cast<uint32_t>(sequence.packets.size());
  tile.header_segments.end = static_cast<uint32_t>(sequence.header_segments.size());
  sequence.tiles.push_back(tile);
}

struct PendingCopy {
  uint8_t* destination;
  std::span<const uint8_t> source;
};

// A range of packets whose headers one thread writes.
struct PacketRun {
  size_t tile;
  Range packets;
};

// Splits the packets into parallel tasks. `can_split_tiles` requires a single layer, so that the headers are
// independent.
std::vector<PacketRun> split_packets(const PacketSequence& sequence, bool can_split_tiles) {
  constexpr uint32_t kRunBlocks = 256;
  std::vector<PacketRun> runs;
  for (size_t tile = 0; tile < sequence.tiles.size(); ++tile) {
    const Range tile_packets = sequence.tiles[tile].packets;
    runs.push_back({tile, {0, tile_packets.size()}});
    for (uint32_t packet_index = 0, block_count = 0; can_split_tiles && packet_index + 1 < tile_packets.size();) {
      if ((block_count += sequence.packets[tile_packets.begin + packet_index++].get_block_count()) < kRunBlocks)
        continue;
      runs.back().packets.end = packet_index;
      runs.push_back({tile, {packet_index, tile_packets.size()}});
      block_count = 0;
    }
  }
  return runs;
}

class Tier2Encoder {
 public:
  Tier2Encoder(const PacketSequence& sequence, size_t index, const TilePlan& tile_plan, const LayeredBlocks& all_blocks,
               PacketSize* sizes)
      : tile_(sequence.tiles[index]),
        packets_(sequence.packets.data() + tile_.packets.begin),
        header_segments_(sequence.header_segments.data() + tile_.header_segments.begin),
        source_{all_blocks.blocks + tile_plan.blocks.begin,
                all_blocks.passes != nullptr
                    ? all_blocks.passes + (size_t{tile_plan.blocks.begin} * all_blocks.total_layer_count)
                    : nullptr,
                all_blocks.total_layer_count},
        sizes_(sizes + tile_.packets.begin) {}

  // If `destination` is null, this only computes the packet sizes. `packets` must include all layers of each precinct
  // in it.
  void write_packet_headers(Range packets, uint8_t* destination) const {
    ArenaScope arena;
    EncoderTagTreeNode* const nodes = arena.allocate<EncoderTagTreeNode>(tile_.node_count).data();
    for (uint32_t packet_index = packets.begin; packet_index < packets.end; ++packet_index) {
      uint8_t* const header = destination != nullptr ? destination + sizes_[packet_index].offset : nullptr;
      const PacketSize size = write_packet_header(tile_, packets_[packet_index], packet_index, source_, nodes, header);
      if (destination == nullptr) sizes_[packet_index] = size;
    }
  }

  [[nodiscard]] uint64_t measure_size() const {
    const uint64_t size = write_tile_parts(tile_, packets_, header_segments_, sizes_, nullptr);
    check_tile_size(size);
    return size;
  }

  // Writes the tile-part headers, and appends the copy of each code-block's data to `copies`.
  void write_tile_part_headers(uint8_t* destination, std::vector<PendingCopy>& copies) const {
    write_tile_parts(tile_, packets_, header_segments_, sizes_, destination);
    for (uint32_t packet_index = 0; packet_index < tile_.packets.size(); ++packet_index) {
      const PacketJob& packet = packets_[packet_index];
      uint8_t* cursor = destination + sizes_[packet_index].offset + sizes_[packet_index].header_bytes;
      for (uint32_t block = packet.first_block; block < packet.first_block + packet.get_block_count(); ++block) {
        const Range bytes = source_.get_layer_bytes(block, packet.layer);
        if (!bytes.empty()) copies.push_back({cursor, {source_.blocks[block].data + bytes.begin, bytes.size()}});
        cursor += bytes.size();
      }
    }
  }

 private:
  const TileJob& tile_;
  const PacketJob* packets_;
  const uint8_t* header_segments_;
  LayeredBlocks source_;
  PacketSize* sizes_;
};

}  // namespace

TileLayout::TileLayout(const CodestreamParameters& parameters, uint32_t tile_index)
    : bounds(parameters.main_header.grid.get_tile_bounds(tile_index)) {
  const MainHeader& main_header = parameters.main_header;
  if (const auto entry = parameters.tile_headers.find(tile_index); entry != parameters.tile_headers.end())
    header = &entry->second;
  const Header& settings = header != nullptr ? *header : main_header;
  style = settings.tile_style.value_or(*main_header.tile_style);
  for (uint32_t component = 0; component < main_header.grid.components.size(); ++component) {
    const CodingStyle& coding = *codings.emplace_back(resolve_coding(main_header, settings, component)).style;
    for (uint32_t level = 0; level <= coding.level_count; ++level)
      resolutions.emplace_back(subsample(bounds, main_header.grid.components[component]), component, coding, level);
  }
}

PacketSequence make_packet_sequence(const CodestreamParameters& parameters, Range tiles) {
  PacketSequence sequence;
  ObjectPool pool;
  for (uint32_t tile = tiles.begin; tile < tiles.end; ++tile, pool.reset()) add_tile(parameters, tile, pool, sequence);
  return sequence;
}

uint64_t packetize_tiles(const PacketSequence& sequence, std::span<const TilePlan> tile_plans,
                         const LayeredBlocks& source, const std::function<uint8_t*(uint64_t)>& allocate_output,
                         size_t thread_count) {
  ArenaScope arena;
  PacketSize* const sizes = arena.allocate<PacketSize>(sequence.packets.size()).data();
  const auto make_encoder = [&](size_t tile) { return Tier2Encoder(sequence, tile, tile_plans[tile], source, sizes); };
  const std::span<uint64_t> tile_offsets = arena.allocate<uint64_t>(tile_plans.size() + 1);
  tile_offsets[0] = 0;
  const std::vector<PacketRun> runs = split_packets(sequence, thread_count > 1 && source.total_layer_count == 1);
  parallel_for(runs.size(), thread_count,
               [&](size_t run) { make_encoder(runs[run].tile).write_packet_headers(runs[run].packets, nullptr); });
  for (size_t tile = 0; tile < tile_plans.size(); ++tile)
    tile_offsets[tile + 1] = tile_offsets[tile] + make_encoder(tile).measure_size();
  if (!allocate_output) return tile_offsets.back();
  uint8_t* const destination = allocate_output(tile_offsets.back());
  std::vector<PendingCopy> copies;
  copies.reserve(tile_plans.back().blocks.end);
  for (size_t tile = 0; tile < tile_plans.size(); ++tile)
    make_encoder(tile).write_tile_part_headers(destination + tile_offsets[tile], copies);
  constexpr uint64_t kBytesPerCopyTask = 256 << 10;
  const size_t copy_task_count = ceil_div(tile_offsets.back(), kBytesPerCopyTask);
  parallel_for(runs.size() + copy_task_count, std::min(thread_count, copy_task_count), [&](size_t task) {
    if (task < runs.size())
      return make_encoder(runs[task].tile)
          .write_packet_headers(runs[task].packets, destination + tile_offsets[runs[task].tile]);
    const size_t copy_task = task - runs.size();
    for (size_t index = copies.size() * copy_task / copy_task_count;
         index < copies.size() * (copy_task + 1) / copy_task_count; ++index)
      std::ranges::copy(copies[index].source, copies[index].destination);
  });
  return tile_offsets.back();
}

void check_tile_size(uint64_t bytes) {
  if (bytes > UINT32_MAX)
    fail(ErrorCode::limit_exceeded, "an encoded tile has {} bytes; the limit is {}. Use smaller tiles", bytes,
         UINT32_MAX);
}

}  // namespace subband::j2k
