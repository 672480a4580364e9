// GMLJP2 versions 1 (OGC 05-047r3) and 2 (OGC 08-085).
#pragma once

#include <optional>
#include <string_view>

#include "geo/georeference.h"

namespace subband::geo {

// Converts the first RectifiedGrid of a root instance, and returns nothing if it has none. Throws `invalid_data` if the
// grid or the XML is malformed, and `unsupported` if the axis order of its CRS is unknown.
std::optional<Georeference> read_gml(std::string_view xml);

}  // namespace subband::geo
