// The GeoKey directory (OGC GeoTIFF 1.1, section 7.1.3), which describes the CRS.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "geo/epsg.h"
#include "geo/georeference.h"

namespace subband::geo {

std::vector<uint16_t> make_key_directory(uint16_t epsg_code, const EpsgCrs& crs);

// Whether raster coordinates refer to pixel centers instead of corners.
bool is_pixel_is_point(const Georeference& georeference);
// Changes the raster type to PixelIsArea, and no coordinate.
void clear_pixel_is_point(Georeference& georeference);
// Declares GeoTIFF 1.1 if there is a vertical CRS, which GDAL ignores in a TIFF file of version 1.0.
void enable_vertical_crs(Georeference& georeference);

// Whether any key describes a CRS, even a local one.
bool has_crs(const Georeference& georeference);
// Whether the CRS is projected or geographic.
bool has_earth_crs(const Georeference& georeference);
// Returns the EPSG code of the CRS, unless it is user-defined or other keys modify it.
std::optional<uint16_t> find_epsg_code(const Georeference& georeference);

}  // namespace subband::geo
