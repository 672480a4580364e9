// Locates the headers and packets of a file in memory without parsing them, for the plan cache.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/input.h"

namespace subband::j2k {

struct CodestreamOutline {
  // Everything that determines the FileHeaders: the boxes before the codestream box, and the main header without its
  // COM and TLM marker segments. Those two vary between the tiles of a slide, and so do the lengths of the boxes.
  std::vector<uint8_t> header_bytes;
  // The byte range of the packets in each tile-part.
  std::vector<ByteInterval> tile_part_bodies;
  bool has_plt = false;
};

// Fills `outline` from `file`, whose codestream starts at `codestream_begin` and extends to its end. Returns false
// unless the codestream has one layer and no POC or PPM, only tile 0 has tile-parts, they are numbered correctly and
// followed by EOC, and their headers have no marker segments but PLT and COM.
bool read_outline(std::span<const uint8_t> file, uint64_t codestream_begin, CodestreamOutline& outline);

}  // namespace subband::j2k
