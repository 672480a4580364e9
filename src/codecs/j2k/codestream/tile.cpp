#include "codecs/j2k/codestream/tile.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "base/text.h"
#include "codecs/j2k/codestream/markers.h"
#include "codecs/j2k/codestream/packet_bits.h"

namespace subband::j2k {
namespace {

// A packet is prefetched completely if it has at most this size, or if most of its precinct is inside the window. For
// other packets, only the header and the required code-blocks are read.
constexpr uint64_t kSmallPacketBytes = 8192;

// Returns a size that the header of a packet with `block_count` code-blocks rarely exceeds.
uint64_t estimate_packet_header_bytes(uint64_t block_count, uint8_t style) {
  const bool has_many_segments = (style & (block_style::kBypass | block_style::kTerminateEachPass)) != 0;
  return 32 + block_count * (has_many_segments ? 64 : 7);
}

bool is_data_error(const Error& error) {
  return error.code() == ErrorCode::invalid_data || error.code() == ErrorCode::truncated;
}

// Returns whether every byte in `range` satisfies `predicate`.
bool test_all_bytes(RangeReader& range_reader, ByteInterval range, auto predicate) {
  while (range.size() != 0) {
    auto bytes = range_reader.peek(range.begin, 1);
    bytes = bytes.first(std::min<uint64_t>(bytes.size(), range.size()));
    if (!std::ranges::all_of(bytes, predicate)) return false;
    range.begin += bytes.size();
  }
  return true;
}

bool is_all_zero(RangeReader& range_reader, ByteInterval range) {
  return test_all_bytes(range_reader, range, [](uint8_t byte) { return byte == 0; });
}

}  // namespace

Tile::Tile(const MainHeader& main_header, const TilePartIndex& tile_part_index, uint32_t index, bool use_plt,
           RangeReader& range_reader, ObjectPool& pool, WorkBudget& budget)
    : index_(index), pool_(pool) {
  read_headers(main_header, tile_part_index, range_reader);
  build_layout(main_header, budget);
  if (use_plt) plt_packets_ = read_packet_lengths(range_reader);
}

void Tile::read_headers(const MainHeader& main_header, const TilePartIndex& tile_part_index,
                        RangeReader& range_reader) {
  const auto parts = tile_part_index.get_tile_parts(index_);
  offset_ = parts.empty() ? tile_part_index.end_offset : parts.front().bytes.begin;
  tile_part_bodies_ = pool_.create_array<ByteInterval>(parts.size());
  unparsed_bodies_ = pool_.create_array<ByteInterval>(parts.size());
  if (main_header.packed_headers) header_.packed_headers.emplace();
  uint8_t last_part_index = 0;
  for (size_t i = 0; i < parts.size(); ++i) {
    const TilePart& part = parts[i];
    const auto sot = read_sot_segment(range_reader, part.bytes.begin);
    if (!sot || sot->part_index != (i & 0xFF) || (sot->part_count != 0 && sot->part_count != parts.size())) {
      diagnostics_.has_wrong_tile_part_count = true;
    }
    // A Psot of 0 confirms no length, except that the tile-part is the last.
    const bool allows_zero_length =
        !tile_part_index.may_omit_tile_parts || part.bytes.end == tile_part_index.end_offset;
    if (tile_part_index.is_unverified &&
        (diagnostics_.has_wrong_tile_part_count || sot->tile_index != index_ ||
         (sot->length == 0 ? !allows_zero_length : sot->length != part.bytes.size()))) {
      throw IndexMismatch{};
    }
    try {
      // After a gap in TPsot, packets would be assigned to the wrong precincts (T.800 A.4.2). An index that repeats, or
      // a complete sequence that starts above 0, is harmless.
      const uint8_t part_index = sot ? sot->part_index : last_part_index;
      const uint8_t index_increment = part_index - std::exchange(last_part_index, part_index);
      if (i == 0 ? index_increment != 0 && sot->part_count != parts.size() : index_increment > 1) {
        fail(ErrorCode::invalid_data,
             "the tile-part at byte {} has TPsot {} in tile {}; expected {}: a tile-part is missing or out of order",
             part.bytes.begin, part_index, index_,
             static_cast<uint8_t>(part_index - index_increment + (i == 0 ? 0 : 1)));
      }
      unparsed_bodies_[i] = tile_part_bodies_[i] =
          read_tile_part_header(range_reader, part.bytes, main_header.grid, header_);
    } catch (const Error& error) {
      if (!is_data_error(error)) throw;
      diagnostics_.parse_error = error;
      break;
    }
    if (main_header.packed_headers) {
      const auto packed_headers =
          std::span(*main_header.packed_headers).subspan(part.packed_headers.begin, part.packed_headers.size());
      header_.packed_headers->insert(header_.packed_headers->end(), packed_headers.begin(), packed_headers.end());
    }
  }
  if (header_.packed_headers) unparsed_packed_headers_ = {0, header_.packed_headers->size()};
}

void Tile::build_layout(const MainHeader& main_header, WorkBudget& budget) {
  const ReferenceGrid& grid = main_header.grid;
  style_ = header_.tile_style.value_or(*main_header.tile_style);
  default_volume_ = {{0, kMaxLevels + 1}, {0, kMaxComponents}, style_.layer_count, style_.order};
  std::span<const ProgressionVolume> volumes =
      header_.progression_volumes.empty() ? main_header.progression_volumes : header_.progression_volumes;
  if (volumes.empty()) volumes = {&default_volume_, 1};

  components_ = pool_.create_array<TileComponent>(grid.components.size());
  uint32_t resolution_count = 0;
  for (uint32_t component = 0; component < components_.size(); ++component) {
    components_[component] = {resolve_coding(main_header, header_, component), resolution_count};
    resolution_count += components_[component].coding.style->level_count + 1U;
  }
  budget.charge_resolutions(uint64_t{resolution_count} * volumes.size());

  const Box box = grid.get_tile_bounds(index_);
  resolutions_ = pool_.create_array<Resolution>(resolution_count);
  double precinct_count = 0;
  for (uint32_t component = 0; component < components_.size(); ++component) {
    const auto& [coding, first_resolution] = components_[component];
    const Box bounds = subsample(box, grid.components[component]);
    for (uint32_t level = 0; level <= coding.style->level_count; ++level) {
      std::construct_at(&resolutions_[first_resolution + level], bounds, component, *coding.style, level);
      precinct_count += static_cast<double>(resolutions_[first_resolution + level].precincts.area());
    }
  }
  budget.check_packet_count(index_, precinct_count * style_.layer_count);
  remaining_packet_count_ = static_cast<uint64_t>(std::min(precinct_count * style_.layer_count, 1e18));
  progress_ = pool_.create_array<PrecinctProgress>(resolution_count);
  progression_ = ProgressionIterator(box, grid.components, resolutions_, volumes, style_.layer_count, pool_);
}

// Parses the PLT marker segments (T.800 A.7.3). Returns an empty list unless the lengths fill every tile-part exactly.
std::vector<ByteInterval> Tile::read_packet_lengths(RangeReader& range_reader) const {
  if (header_.packed_headers || header_.length_segments.empty()) return {};
  std::vector<ByteInterval> packets;
  auto segment = header_.length_segments.begin();
  for (ByteInterval remaining : tile_part_bodies_) {
    uint64_t length = 0;
    for (; segment != header_.length_segments.end() && segment->end <= remaining.begin; ++segment) {
      for (const uint8_t byte : range_reader.peek(segment->begin, segment->size()).first(segment->size())) {
        length = length << 7 | (byte & 0x7F);
        if (length > remaining.size()) return {};
        if ((byte & 0x80) != 0) continue;
        if (length == 0) return {};
        packets.push_back({remaining.begin, remaining.begin + length});
        remaining.begin += std::exchange(length, 0);
      }
    }
    if (remaining.size() != 0) return {};
  }
  return packets;
}

inline Precinct& Tile::get_or_add_precinct(const PacketId& id, uint64_t offset) {
  PrecinctProgress& progress = progress_[id.resolution];
  const Resolution& resolution = resolutions_[id.resolution];
  const uint64_t index = resolution.get_precinct_index(id.x, id.y);
  if (index == progress.count) {
    if (index == progress.precincts.size()) {
      const auto resized = pool_.create_array<Precinct>(std::min(resolution.precincts.area(), 4 * index + 4));
      std::ranges::copy(progress.precincts, resized.begin());
      progress.precincts = resized;
    }
    progress.precincts[progress.count++].offset = offset;
  }
  return progress.precincts[index];
}

// Parses the packet at the start of `packet.bytes`, and returns the end offset that its header implies.
inline uint64_t Tile::read_packet(const PacketId& id, Precinct& precinct, Packet& packet, RangeReader& range_reader) {
  ByteInterval remaining = packet.bytes;
  if (has_marker(range_reader, remaining, marker::kSop)) {
    if (remaining.size() < marker::kSopSize) fail_truncated_packet_header(remaining.end);
    remaining.begin += marker::kSopSize;
  }
  const auto read_header = [&](RangeReader& header_reader, ByteInterval& range) {
    const PacketHeader header =
        read_packet_header(header_reader, range, resolutions_[id.resolution], id.x, id.y, precinct, packet, pool_);
    range.begin = header.end_offset;
    if (style_.uses_eph) {
      if (range.size() < 2) fail_truncated_packet_header(range.end);
      if (!has_marker(header_reader, range, marker::kEph)) {
        fail(ErrorCode::invalid_data,
             "the packet header at byte {} does not end with the EPH marker (FF92) that COD requires",
             packet.bytes.begin);
      }
      range.begin += 2;
    }
    return header.body_size;
  };
  uint64_t body_size = 0;
  if (header_.packed_headers) {
    const Input packed(Bytes{*header_.packed_headers, nullptr});
    RangeReader header_reader(packed);
    body_size = read_header(header_reader, unparsed_packed_headers_);
  } else {
    body_size = read_header(range_reader, remaining);
  }
  packet.bytes = {remaining.begin, remaining.begin + std::min(body_size, remaining.size())};
  packet.is_usable = true;
  return remaining.begin + body_size;
}

// Detects packets that were overwritten with zeros. A zero byte is a valid empty packet, so the tile then ends early,
// inside the run of zeros. Zero padding after empty packets looks similar, but no data follows it, and it starts
// neither in a packet body nor at the start of the tile-part. `unparsed_bodies_` must hold the bytes after the last
// packet.
bool Tile::is_zero_filled(RangeReader& range_reader) const {
  // Fewer trailing zeros may be alignment padding.
  constexpr uint64_t kMinSurplusZeros = 8;
  constexpr uint64_t kMinBodyZeros = 2;
  constexpr uint64_t kTestedBodyBytes = 4;
  const ByteInterval surplus = unparsed_bodies_.front();
  if (header_.packed_headers || parsed_packet_count_ == 0 || surplus.size() < kMinSurplusZeros) return false;
  const ByteInterval packets{tile_part_bodies_[tile_part_bodies_.size() - unparsed_bodies_.size()].begin,
                             surplus.begin};
  if (packets.size() == 0 || !is_all_zero(range_reader, {surplus.begin - 1, surplus.begin + kMinSurplusZeros}))
    return false;
  const ByteInterval body_end{last_body_.end - std::min(last_body_.size(), kTestedBodyBytes), last_body_.end};
  if (is_all_zero(range_reader, packets) || (body_end.size() >= kMinBodyZeros && is_all_zero(range_reader, body_end)))
    return true;
  return !std::ranges::all_of(unparsed_bodies_, [&](ByteInterval range) {
    return test_all_bytes(range_reader, range, [](uint8_t byte) { return byte == 0 || byte == 0xFF; });
  });
}

inline bool Tile::parse_next_packet(RangeReader& range_reader) {
  PacketId id{};
  while (unparsed_bodies_.size() > 1 && unparsed_bodies_.front().size() == 0)
    unparsed_bodies_ = unparsed_bodies_.subspan(1);
  if (unparsed_bodies_.empty()) return false;
  ByteInterval& remaining = unparsed_bodies_.front();
  if ((header_.packed_headers ? unparsed_packed_headers_ : remaining).size() == 0 ||
      !progression_.get_next_packet(id)) {
    if (remaining.size() == 0) return false;
    diagnostics_.trailing_data_offset = remaining.begin;
    if (is_zero_filled(range_reader)) {
      diagnostics_.consistency_error.emplace(ErrorCode::invalid_data,
                                             format_text("tile {} is overwritten with zeros: its packets end at byte "
                                                         "{}, {} bytes before the end of their tile-part",
                                                         index_, remaining.begin, remaining.size()));
    }
    return false;
  }
  --remaining_packet_count_;
  ++parsed_packet_count_;
  last_packet_offset_ = remaining.begin;
  Precinct& precinct = get_or_add_precinct(id, remaining.begin);
  Packet& packet = *pool_.create<Packet>(remaining, static_cast<uint16_t>(id.layer));
  try {
    const uint64_t end = read_packet(id, precinct, packet, range_reader);
    if (end <= remaining.end) {
      remaining.begin = end;
      if (packet.bytes.size() != 0) last_body_ = packet.bytes;
      ++precinct.layer_count;
      return true;
    }
  } catch (const Error& error) {
    if (!is_data_error(error)) throw;
    if (error.code() == ErrorCode::invalid_data) {
      diagnostics_.parse_error = error;
      return false;
    }
  }
  // Only the last packet of a tile may be truncated (T.800 B.11).
  if (std::ranges::all_of(unparsed_bodies_.subspan(1), [](ByteInterval body) { return body.size() == 0; })) {
    diagnostics_.truncation_offset = remaining.end;
  } else {
    diagnostics_.parse_error.emplace(
        ErrorCode::invalid_data, format_text("the packet at byte {} extends past the end of its tile-part at byte {}",
                                             remaining.begin, remaining.end));
  }
  return false;
}

bool Tile::locate_packet_by_plt() {
  PacketId id{};
  if (located_packet_count_ == plt_packets_.size()) return false;
  if (!progression_.get_next_packet(id)) throw PltMismatch{};
  const ByteInterval bytes = plt_packets_[located_packet_count_++];
  Precinct& precinct = get_or_add_precinct(id, bytes.begin);
  Packet* packet = pool_.create<Packet>(bytes, static_cast<uint16_t>(id.layer));
  (precinct.first_located == nullptr ? precinct.first_located : precinct.last_located->next) = packet;
  precinct.last_located = packet;
  if (precinct.first_unparsed == nullptr) precinct.first_unparsed = packet;
  ++precinct.layer_count;
  return true;
}

inline bool Tile::locate_next_packet(RangeReader& range_reader) {
  has_ended_ = has_ended_ || !(plt_packets_.empty() ? parse_next_packet(range_reader) : locate_packet_by_plt());
  return !has_ended_;
}

void Tile::read_located_packets(std::span<const ResolutionRequest> requests, uint32_t layer_count,
                                RangeReader& range_reader) {
  const auto for_each_precinct = [&](auto&& visit) {
    for (uint32_t index = 0; index < requests.size(); ++index) {
      for_each_located_precinct(index, requests[index].precincts, [&](uint32_t x, uint32_t y, uint64_t precinct_index) {
        visit(PacketId{index, x, y, 0}, progress_[index].precincts[precinct_index]);
      });
    }
  };
  // For a remote source, `prefetch_window` has already chosen what to load.
  if (!range_reader.is_in_memory() && !range_reader.is_remote()) {
    std::vector<ByteInterval> prefetch_ranges;
    for_each_precinct([&](const PacketId& id, const Precinct& precinct) {
      const Resolution& resolution = resolutions_[id.resolution];
      const Box box =
          get_partition_bounds({{id.x, id.x + 1}, {id.y, id.y + 1}}, resolution.precinct_size, resolution.bounds);
      const bool is_inside = 2 * intersect(box, requests[id.resolution].window).area() > box.area();
      for (const Packet* packet = precinct.first_unparsed; packet != nullptr && packet->layer < layer_count;
           packet = packet->next) {
        if (is_inside || packet->bytes.size() <= kSmallPacketBytes) prefetch_ranges.push_back(packet->bytes);
      }
    });
    range_reader.load(std::move(prefetch_ranges));
  }
  for_each_precinct([&](const PacketId& id, Precinct& precinct) {
    for (; precinct.first_unparsed != nullptr && precinct.first_unparsed->layer < layer_count;
         precinct.first_unparsed = precinct.first_unparsed->next) {
      const uint64_t end = precinct.first_unparsed->bytes.end;
      try {
        if (read_packet(id, precinct, *precinct.first_unparsed, range_reader) != end) throw PltMismatch{};
      } catch (const Error& error) {
        if (is_data_error(error)) throw PltMismatch{};
        throw;
      }
    }
  });
}

// Calls `locate_packet` until the requested packets are located, or until it returns false.
bool Tile::locate_requested_packets(std::span<const ResolutionRequest> requests, uint32_t layer_count,
                                    auto&& locate_packet) {
  layer_count = std::min<uint32_t>(layer_count, style_.layer_count);
  bool is_complete = true;
  for (uint32_t index = 0; index < requests.size() && is_complete; ++index) {
    const Box precinct_indices = requests[index].precincts;
    if (precinct_indices.empty()) continue;
    // In every progression order, the last requested layer of the last requested precinct follows all other requested
    // packets of the resolution.
    const uint64_t last_index =
        resolutions_[index].get_precinct_index(precinct_indices.x.end - 1, precinct_indices.y.end - 1);
    const PrecinctProgress& progress = progress_[index];
    while (is_complete && (progress.count <= last_index || progress.precincts[last_index].layer_count < layer_count)) {
      is_complete = locate_packet();
    }
  }
  return is_complete;
}

void Tile::list_located_packets(std::span<const ResolutionRequest> requests, uint32_t layer_count,
                                std::vector<LocatedPacket>& packets) {
  if (plt_packets_.empty()) return;
  locate_requested_packets(requests, layer_count, [&] { return locate_packet_by_plt(); });
  for (uint32_t index = 0; index < requests.size(); ++index) {
    const Resolution& resolution = resolutions_[index];
    for_each_located_precinct(index, requests[index].precincts, [&](uint32_t x, uint32_t y, uint64_t precinct_index) {
      uint64_t block_count = 0;
      uint64_t needed_count = 0;
      for (uint32_t band = 0; band < resolution.get_band_count(); ++band) {
        const Box blocks = resolution.get_precinct_blocks(x, y, band);
        block_count += blocks.area();
        needed_count += intersect(blocks, requests[index].blocks).area();
      }
      const uint64_t header_bytes = estimate_packet_header_bytes(block_count, resolution.block_style);
      const double fraction =
          block_count == 0 ? 1 : static_cast<double>(needed_count) / static_cast<double>(block_count);
      for (const Packet* packet = progress_[index].precincts[precinct_index].first_located;
           packet != nullptr && packet->layer < layer_count; packet = packet->next) {
        packets.push_back(
            {packet->bytes, packet->is_usable ? 0 : std::min(header_bytes, packet->bytes.size()), fraction});
      }
    });
  }
}

std::optional<Tile::SequentialProgress> Tile::parse_loaded_headers(std::span<const ResolutionRequest> requests,
                                                                   uint32_t layer_count, RangeReader& range_reader) {
  if (!plt_packets_.empty()) return std::nullopt;
  SequentialProgress progress;
  for (uint32_t index = 0; index < requests.size(); ++index) {
    if (requests[index].precincts.empty()) continue;
    const Resolution& resolution = resolutions_[index];
    const Log2Size log2_blocks = resolution.log2_blocks_per_precinct;
    uint64_t block_count = 0;
    for (const Box& blocks : resolution.blocks)
      block_count += std::min(blocks.area(), uint64_t{1} << (log2_blocks.x + log2_blocks.y));
    progress.header_bytes =
        std::max(progress.header_bytes, estimate_packet_header_bytes(block_count, resolution.block_style));
  }
  bool needs_read = false;
  locate_requested_packets(requests, layer_count, [&] {
    const auto body = std::ranges::find_if(unparsed_bodies_, [](ByteInterval range) { return range.size() != 0; });
    if (!has_ended_ && body != unparsed_bodies_.end()) {
      progress.unparsed = *body;
      needs_read = !range_reader.is_loaded({body->begin, body->begin + std::min(progress.header_bytes, body->size())});
    }
    return !needs_read && locate_next_packet(range_reader);
  });
  if (!needs_read) return std::nullopt;
  for (const ByteInterval body : unparsed_bodies_) progress.remaining_bytes += body.size();
  for (const ByteInterval body : tile_part_bodies_) progress.parsed_bytes += body.size();
  progress.parsed_bytes -= progress.remaining_bytes;
  progress.remaining_packet_count = remaining_packet_count_;
  return progress;
}

bool Tile::read_packet_headers(std::span<const ResolutionRequest> requests, uint32_t layer_count,
                               RangeReader& range_reader) {
  const bool is_complete =
      locate_requested_packets(requests, layer_count, [&] { return locate_next_packet(range_reader); });
  if (!plt_packets_.empty()) {
    read_located_packets(requests, layer_count, range_reader);
    return is_complete;
  }
  // Parsing continues to the end of a run of empty packets, so that `is_zero_filled` also applies to region and reduced
  // decodes.
  const auto is_in_zero_run = [&] {
    if (parsed_packet_count_ == 0 || header_.packed_headers || unparsed_bodies_.front().size() == 0) return false;
    return unparsed_bodies_.front().begin == last_packet_offset_ + 1 &&
           is_all_zero(range_reader, {last_packet_offset_, last_packet_offset_ + 2});
  };
  while (!has_ended_ && is_in_zero_run()) locate_next_packet(range_reader);
  if (remaining_packet_count_ == 0) locate_next_packet(range_reader);  // This call records any trailing data.
  return is_complete;
}

void Tile::verify_against_plt(RangeReader& range_reader) {
  while (locate_next_packet(range_reader)) continue;
  if (remaining_packet_count_ == 0 && !diagnostics_.parse_error && !diagnostics_.truncation_offset &&
      !diagnostics_.trailing_data_offset)
    return;
  const std::vector<ByteInterval> plt_packets = read_packet_lengths(range_reader);
  if (plt_packets.empty() ||
      (parsed_packet_count_ == plt_packets.size() && plt_packets.back().begin == last_packet_offset_))
    return;
  diagnostics_.consistency_error.emplace(
      ErrorCode::invalid_data,
      format_text("the packet headers of tile {} at byte {} match neither its tile-part lengths nor its PLT lengths",
                  index_, offset_));
}

int Tile::find_min_complete_reduction(RangeReader& range_reader) {
  while (locate_next_packet(range_reader)) continue;
  int reduce = 0;
  for (uint32_t index = 0; index < resolutions_.size(); ++index) {
    const Resolution& resolution = resolutions_[index];
    const auto located = get_precincts(index);
    if (located.size() != resolution.precincts.area() ||
        (!located.empty() && located.back().layer_count != style_.layer_count)) {
      reduce = std::max(reduce, resolution.reduction + 1);
    }
  }
  return reduce;
}

}  // namespace subband::j2k
