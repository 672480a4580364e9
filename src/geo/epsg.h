// What reading and writing a georeference must know about an EPSG code, without a CRS database.
#pragma once

#include <cstdint>
#include <optional>

namespace subband::geo {

// The EPSG codes of units of measure.
enum class Unit : uint16_t { other = 0, meter = 9001, foot = 9002, us_survey_foot = 9003, degree = 9102 };

struct EpsgCrs {
  bool is_geographic;
  // Whether the first axis is the latitude or northing.
  bool is_north_first;
  Unit unit;
};

// Returns nothing unless `code` is a geographic or projected CRS that a GeoTIFF key can hold.
std::optional<EpsgCrs> find_epsg_crs(uint32_t code);

}  // namespace subband::geo
