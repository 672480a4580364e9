// Validates a RawLayout and resolves its defaults.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "codecs/raw/row_layout.h"
#include "codecs/raw/unpack.h"
#include "subband/info.h"
#include "subband/raw.h"

namespace subband::raw {

// Blocks of pixels that share their chroma. Positions are in bytes.
struct ChromaBlocks {
  uint32_t width;
  uint32_t height;
  uint64_t offset;
  uint64_t row_stride;
};

// An interleaved image has one plane with all channels, and a planar image has one plane for each. The positions are
// those in the result of `normalize_input` (input_filters.h).
struct ResolvedLayout {
  [[nodiscard]] uint32_t get_pixel_bits() const { return channels_per_plane * coding.bits_allocated; }
  [[nodiscard]] bool needs_input_filter() const { return chroma_blocks || has_swapped_bytes; }
  // Whether `copy_samples` turns a row into its pixels in place, unless YCbCr is converted.
  [[nodiscard]] bool can_decode_in_place() const {
    return coding.has_vector_kernel() && coding.is_idempotent() && coding.bits_allocated == 8 * size_of(info->type) &&
           plane_count == 1 && !is_bgr && !needs_input_filter();
  }

  SampleCoding coding;
  uint32_t plane_count;
  uint32_t channels_per_plane;
  // The rows of the first plane. No plane ends after bit 2^62, so positions cannot overflow.
  RowLayout rows;
  uint64_t plane_stride_bits;
  std::shared_ptr<const Info> info;
  std::optional<ChromaBlocks> chroma_blocks;
  bool has_swapped_bytes;
  bool is_bgr;
  // The size of a source that contains all samples.
  uint64_t source_bytes;
};

// Throws `invalid_argument`, `unsupported` or `limit_exceeded`.
ResolvedLayout resolve_layout(const RawLayout& layout, const Limits& limits);

}  // namespace subband::raw
