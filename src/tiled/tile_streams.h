// Assembles the stream of a tile from its byte ranges, its DICOM items, and the prefix and suffix of its coding.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/input.h"
#include "base/prefetcher.h"
#include "subband/tiled_image.h"

namespace subband {

// A larger stream is read on demand, since a window may need little of it.
inline constexpr size_t kMaxBufferedStreamBytes = size_t{4} << 20;

// Returns the size of a buffer that holds the stream, or 0 if it can be used in place.
uint64_t get_stream_buffer_size(const Source& source, std::span<const ByteRange> ranges, const TileCoding& coding);

// Returns a tile's stream: in place if it is contiguous in memory, else in `buffer` if it fits, else as a Reader.
// `prefetcher` may be null. The result refers to it and to `coding`.
Source open_tile_stream(const Input& input, std::span<const ByteRange> ranges, const TileCoding& coding,
                        std::span<uint8_t> buffer, Prefetcher* prefetcher);

// Returns the color with which to decode `stream`.
ColorDecision resolve_tile_color(const TileCoding& coding, const Source& stream);

// Returns the range of each of `tile_ids`, which are sorted and belong to one grid, from `input`, the grid's source.
std::vector<ByteRange> read_stored_ranges(const TileLevel& level, std::span<const uint32_t> tile_ids,
                                          const Input& input);

}  // namespace subband
