// GeoTIFF tags in a TIFF file, and in a GeoJP2 box, which holds a TIFF file of one pixel.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "geo/georeference.h"
#include "subband/source.h"

namespace subband::geo {

inline constexpr std::array<uint8_t, 16> kGeoJp2Id{0xB1, 0x4B, 0xF8, 0xBD, 0x08, 0x3D, 0x4B, 0x43,
                                                   0xA5, 0xAE, 0x8C, 0xD7, 0xD5, 0xA6, 0xCE, 0x03};

// Returns the value of an ASCII tag without any NUL.
std::string normalize_ascii_tag(std::string_view stored);

// Reads the first IFD. Throws `invalid_data` if it is corrupt.
Georeference read_geotiff(const Source& source);
// As `read_geotiff`, for the data of a GeoJP2 box.
Georeference read_geojp2(std::span<const uint8_t> data);

UuidBox make_geojp2_box(Georeference georeference);

}  // namespace subband::geo
