// Applies the boxes of a JP2 header to an opj_image_t.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "codecs/j2k/container/file_headers.h"
#include "image.h"

namespace subband::openjpeg {

// Sets the color space and profile of `image` from the contents of a color specification box, which may be empty.
void apply_color_box(std::span<const uint8_t> box, opj_image_t& image);

// Returns the channels that the palette, component mapping and channel definition boxes make of `components`.
std::vector<OwnedComponent> map_channels(const j2k::FileHeaders& headers, std::vector<OwnedComponent> components);

}  // namespace subband::openjpeg
