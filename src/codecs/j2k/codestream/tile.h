// Tier-2 decoding of one tile: locates its packets and parses the packet headers that requests need.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "base/input.h"
#include "base/object_pool.h"
#include "codecs/j2k/codestream/header.h"
#include "codecs/j2k/codestream/layout.h"
#include "codecs/j2k/codestream/packet.h"
#include "codecs/j2k/codestream/progression.h"
#include "codecs/j2k/codestream/tile_part_index.h"
#include "codecs/j2k/codestream/work_budget.h"
#include "subband/error.h"

namespace subband::j2k {

// Thrown when a tile contradicts an unverified or partial TilePartIndex. The caller retries after a complete scan.
struct IndexMismatch {};

// Thrown when a packet header contradicts the PLT marker segments. The caller must discard the Tile and retry without
// PLT.
struct PltMismatch {};

struct TileComponent {
  TileComponentCoding coding;
  // The index of the component's lowest resolution in `Tile::get_resolutions`.
  uint32_t first_resolution = 0;
};

// The region of one resolution that a request needs.
struct ResolutionRequest {
  // The required samples.
  Box window;
  // The partition indices of the required precincts.
  Box precincts;
  // The partition indices of the required code-blocks, as a bounding box over the subbands.
  Box blocks;
};

// The headers and layout of one tile, and the packet headers that have been parsed so far.
class Tile {
 public:
  // The anomalies found in the data parsed so far.
  struct Diagnostics {
    // The error at which parsing stopped. All later packets are unavailable.
    std::optional<Error> parse_error;
    // The offset at which the last packet is truncated.
    std::optional<uint64_t> truncation_offset;
    // The offset of the bytes that follow the last packet.
    std::optional<uint64_t> trailing_data_offset;
    bool has_wrong_tile_part_count = false;
    // This is set if the packet headers are provably corrupt, although each one parses without error.
    std::optional<Error> consistency_error;
  };

  // A requested packet that PLT has located.
  struct LocatedPacket {
    ByteInterval bytes;
    // An estimate of the header's size, or 0 if the header is already parsed.
    uint64_t header_bytes;
    // The fraction of the precinct's code-blocks that the request needs.
    double needed_fraction;
  };

  // Where sequential parsing continues.
  struct SequentialProgress {
    // The remainder of the current tile-part.
    ByteInterval unparsed;
    // An estimate of the size of the next packet header.
    uint64_t header_bytes = 0;
    // These cover all tile-parts.
    uint64_t parsed_bytes = 0;
    uint64_t remaining_bytes = 0;
    uint64_t remaining_packet_count = 0;
  };

  // Parses the tile-part headers. `main_header` and `pool` must outlive the Tile. With `use_plt`, packets are located
  // through PLT marker segments if those are valid.
  Tile(const MainHeader& main_header, const TilePartIndex& tile_part_index, uint32_t index, bool use_plt,
       RangeReader& range_reader, ObjectPool& pool, WorkBudget& budget);
  Tile(const Tile&) = delete;
  Tile& operator=(const Tile&) = delete;

  [[nodiscard]] uint32_t get_index() const { return index_; }
  // Returns the actual or expected offset of the first tile-part, for error messages.
  [[nodiscard]] uint64_t get_offset() const { return offset_; }
  [[nodiscard]] const Header& get_header() const { return header_; }
  [[nodiscard]] const TileStyle& get_style() const { return style_; }
  [[nodiscard]] std::span<const TileComponent> get_components() const { return components_; }
  [[nodiscard]] std::span<const Resolution> get_resolutions() const { return resolutions_; }
  [[nodiscard]] const Diagnostics& get_diagnostics() const { return diagnostics_; }

  // Parses the headers of the first `layer_count` layers of the requested precincts. `requests` has one entry for each
  // resolution. Returns whether all those packets are complete.
  bool read_packet_headers(std::span<const ResolutionRequest> requests, uint32_t layer_count,
                           RangeReader& range_reader);

  // These two let a caller load what `read_packet_headers` will read, for many tiles at once.
  // If PLT is in use, appends the requested packets to `packets`, without reading any.
  void list_located_packets(std::span<const ResolutionRequest> requests, uint32_t layer_count,
                            std::vector<LocatedPacket>& packets);
  // If PLT is not in use, parses packet headers while they are loaded. Returns nothing if the request needs no more.
  std::optional<SequentialProgress> parse_loaded_headers(std::span<const ResolutionRequest> requests,
                                                         uint32_t layer_count, RangeReader& range_reader);

  // Parses all packet headers of a Tile that was created without `use_plt`. If they do not account for the tile's data
  // and valid PLT lengths contradict them, it sets `consistency_error`.
  void verify_against_plt(RangeReader& range_reader);

  // Returns the precincts of `resolution` for which a packet has been located. They are a prefix of the raster order.
  [[nodiscard]] std::span<const Precinct> get_precincts(uint32_t resolution) const {
    return progress_[resolution].precincts.first(progress_[resolution].count);
  }

  // Calls `visit(x, y, index)` for each located precinct within `precinct_indices`.
  template <class Visitor>
  void for_each_located_precinct(uint32_t resolution, Box precinct_indices, Visitor&& visit) const {
    for (uint32_t y = precinct_indices.y.begin; y < precinct_indices.y.end; ++y) {
      uint64_t index = resolutions_[resolution].get_precinct_index(precinct_indices.x.begin, y);
      for (uint32_t x = precinct_indices.x.begin; x < precinct_indices.x.end; ++x, ++index) {
        if (index >= progress_[resolution].count) return;
        visit(x, y, index);
      }
    }
  }

  // Returns the smallest `reduce` at which no packet is missing or truncated. It parses all packet headers.
  int find_min_complete_reduction(RangeReader& range_reader);

 private:
  // The first `count` entries of `precincts` are the located precincts of one resolution.
  struct PrecinctProgress {
    std::span<Precinct> precincts;
    uint64_t count = 0;
  };

  void read_headers(const MainHeader& main_header, const TilePartIndex& tile_part_index, RangeReader& range_reader);
  void build_layout(const MainHeader& main_header, WorkBudget& budget);
  std::vector<ByteInterval> read_packet_lengths(RangeReader& range_reader) const;
  Precinct& get_or_add_precinct(const PacketId& id, uint64_t offset);
  bool locate_requested_packets(std::span<const ResolutionRequest> requests, uint32_t layer_count,
                                auto&& locate_packet);
  bool locate_next_packet(RangeReader& range_reader);
  bool locate_packet_by_plt();
  bool parse_next_packet(RangeReader& range_reader);
  [[nodiscard]] bool is_zero_filled(RangeReader& range_reader) const;
  uint64_t read_packet(const PacketId& id, Precinct& precinct, Packet& packet, RangeReader& range_reader);
  void read_located_packets(std::span<const ResolutionRequest> requests, uint32_t layer_count,
                            RangeReader& range_reader);

  uint32_t index_;
  uint64_t offset_ = 0;
  ObjectPool& pool_;
  Header header_;
  TileStyle style_;
  ProgressionVolume default_volume_;
  std::span<TileComponent> components_;
  std::span<Resolution> resolutions_;
  std::span<PrecinctProgress> progress_;
  ProgressionIterator progression_;
  uint64_t remaining_packet_count_ = 0;
  bool has_ended_ = false;
  Diagnostics diagnostics_;

  // The byte range of the packets in each tile-part.
  std::span<ByteInterval> tile_part_bodies_;
  // The remainders of `tile_part_bodies_` and of the packed headers that sequential parsing has not reached.
  std::span<ByteInterval> unparsed_bodies_;
  ByteInterval unparsed_packed_headers_;
  // The progress of sequential parsing.
  size_t parsed_packet_count_ = 0;
  uint64_t last_packet_offset_ = 0;
  // The last non-empty packet body that sequential parsing found.
  ByteInterval last_body_;
  // The byte range of each packet if PLT is in use, and how many of them are assigned to their precincts.
  std::vector<ByteInterval> plt_packets_;
  size_t located_packet_count_ = 0;
};

}  // namespace subband::j2k
