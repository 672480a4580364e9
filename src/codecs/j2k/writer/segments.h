// Writes the marker segments of the main header and tile headers (T.800 Annex A, T.814 Annex A).
#pragma once

#include <cstdint>
#include <span>

#include "base/byte_writer.h"
#include "codecs/j2k/writer/parameters.h"

namespace subband::j2k {

struct TlmEntry {
  uint32_t tile_index = 0;
  uint32_t bytes = 0;
};

// Writes the main header from SOC up to the first SOT, except TLM.
void write_main_header(const CodestreamParameters& parameters, ByteWriter& writer);

// Writes the COD, COC, QCD, QCC, RGN and NLT marker segments that `header` defines.
void write_coding_segments(const CodestreamParameters& parameters, const Header& header, ByteWriter& writer);

// Appends Isot and Psot of each tile-part in `tiles` to `tile_parts`.
void append_tile_part_lengths(std::span<const uint8_t> tiles, std::vector<TlmEntry>& tile_parts);

// The boxes, main header and TLM that precede the first tile-part. Its size does not depend on the tile sizes.
class FilePrefix {
 public:
  FilePrefix() = default;
  // Empty `boxes` select a raw codestream, and a `tlm_entry_count` of 0 omits TLM.
  FilePrefix(std::vector<uint8_t> boxes, std::span<const uint8_t> main_header, size_t tlm_entry_count);

  // Sets the length of the codestream box and the TLM entries. Without TLM, `tile_parts` is ignored.
  void patch_lengths(uint64_t tile_bytes, std::span<const TlmEntry> tile_parts);
  [[nodiscard]] std::span<const uint8_t> get_bytes() const { return bytes_; }

 private:
  std::vector<uint8_t> bytes_;
  size_t boxes_end_ = 0;
  size_t tlm_offset_ = 0;
};

inline constexpr std::array<uint8_t, 2> kEndOfCodestream{0xFF, 0xD9};

}  // namespace subband::j2k
