// Tile layouts that GDAL reads correctly.
//
// OpenJPEG 2.5.3 and 2.5.4 decode a window of an HT tile as a constant, without an error. GDAL requests such windows
// from an image with one tile if the nominal tile size equals the image size and exceeds 1024, or if it exceeds the
// image size on both axes and the image exceeds 2048. In every other case it decodes complete tiles.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "base/byte_writer.h"
#include "codecs/j2k/codestream/parameters.h"
#include "subband/info.h"

namespace subband::j2k {

inline constexpr uint32_t kGdalBlockSize = 1024;

// Changes the nominal size of a single large tile, which does not affect its coding. For HT, GDAL then decodes the
// complete tile. For the classic coder, it decodes windows again. Returns whether `grid` changed.
bool adapt_single_tile(ReferenceGrid& grid, Coder coder);

// Returns the transcode report's note for an HT grid that `adapt_single_tile` changed.
std::string_view get_single_tile_note(const ReferenceGrid& grid);

// Returns the transcode report's note if GDAL cannot read these components or would return wrong colors, and otherwise
// an empty string.
std::string_view get_gdal_color_note(std::span<const ComponentInfo> components, ColorSpace color);

// Writes the tile size and origin of `grid` into the SIZ marker segment of the codestream at `codestream_offset`.
void patch_tile_grid(const ReferenceGrid& grid, size_t codestream_offset, ByteWriter& writer);

}  // namespace subband::j2k
