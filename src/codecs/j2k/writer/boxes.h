// Writes the boxes of a JP2 or JPH file (T.800 Annex I, T.814 Annex D).
#pragma once

#include "base/byte_writer.h"
#include "codecs/j2k/codestream/parameters.h"
#include "codecs/j2k/container/boxes.h"
#include "subband/encoder.h"

namespace subband::j2k {

// Returns `picture.color`, or the inferred default if that is `unknown`. Multiband images stay `unknown`.
ColorSpace resolve_color_space(const Picture& picture, const ReferenceGrid& grid);

// Writes all boxes that precede the codestream box, from the color and metadata fields of `picture`. `rgb_profile` is
// the ICC profile of the RGB samples to which a YCbCr image converts.
void write_boxes(const Picture& picture, const ReferenceGrid& grid, Format format, ByteWriter& writer,
                 std::span<const uint8_t> rgb_profile = {});

void write_uuid_box(const UuidBox& uuid, ByteWriter& writer);

// Returns the boxes that precede the codestream box, copied from `file` with corrected lengths. If `color` is set, it
// replaces their color specification.
std::vector<uint8_t> copy_boxes(std::span<const uint8_t> file, const Container& container, Format format,
                                std::optional<ColorSpace> color);

// Lists the boxes that `copy_boxes` copies. The JP2 header box and its resolution box are each followed by their
// children. The list is empty for a raw codestream.
std::vector<BoxHeader> list_copied_boxes(std::span<const uint8_t> file, const Container& container);

}  // namespace subband::j2k
