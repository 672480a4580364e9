#include "geo/geo_keys.h"

#include <algorithm>
#include <span>
#include <string_view>
#include <utility>

namespace subband::geo {
namespace {

enum GeoKeyId : uint16_t {
  kModelTypeKey = 1024,
  kRasterTypeKey = 1025,
  kCitationKey = 1026,
  kGeodeticCrsKey = 2048,
  kGeodeticCitationKey = 2049,
  kEllipsoidUnitsKey = 2052,
  kAngularUnitsKey = 2054,
  kSemiMajorAxisKey = 2057,
  kSemiMinorAxisKey = 2058,
  kInverseFlatteningKey = 2059,
  kPrimeMeridianLongitudeKey = 2061,
  kToWgs84Key = 2062,
  kProjectedCrsKey = 3072,
  kProjectedCitationKey = 3073,
  kLinearUnitsKey = 3076,
  kVerticalCrsKey = 4096,
  kVerticalDatumKey = 4098,
  kVerticalUnitsKey = 4099,
};

constexpr uint16_t kProjectedModel = 1;
constexpr uint16_t kGeographicModel = 2;
constexpr uint16_t kPixelIsArea = 1;
constexpr uint16_t kPixelIsPoint = 2;
constexpr uint16_t kUserDefinedCode = 32767;
constexpr uint16_t kWgs84Code = 4326;
// The header and each key have four entries.
constexpr size_t kGeoKeySize = 4;
constexpr size_t kMinorRevisionIndex = 2;

struct GeoKey {
  uint16_t id;
  // 0 if the value is in another tag. That is also GeoTIFF's code for "undefined".
  uint16_t value;
  size_t value_index;
};

std::vector<GeoKey> read_geo_keys(const Georeference& georeference) {
  const std::vector<uint16_t>& directory = georeference.key_directory;
  std::vector<GeoKey> keys;
  for (size_t index = kGeoKeySize; index + kGeoKeySize <= directory.size() && keys.size() < directory[3];
       index += kGeoKeySize) {
    keys.push_back({directory[index], directory[index + 1] == 0 ? directory[index + 3] : uint16_t{0}, index + 3});
  }
  return keys;
}

uint16_t get_key_value(std::span<const GeoKey> keys, GeoKeyId id) {
  const auto key = std::ranges::find(keys, id, &GeoKey::id);
  return key != keys.end() ? key->value : 0;
}

bool is_wgs84_utm_code(uint16_t code) { return code > 32600 && code < 32800; }

// Whether `key` only names or repeats what `code` defines.
bool is_redundant_key(const GeoKey& key, uint16_t code, const EpsgCrs& crs, bool is_geotiff_1_0) {
  switch (key.id) {
    case kModelTypeKey: return key.value == (crs.is_geographic ? kGeographicModel : kProjectedModel);
    case kGeodeticCrsKey: return key.value == code || (key.value == kWgs84Code && is_wgs84_utm_code(code));
    case kProjectedCrsKey: return key.value == code;
    case kAngularUnitsKey: return !crs.is_geographic || key.value == std::to_underlying(crs.unit);
    case kLinearUnitsKey: return crs.is_geographic || key.value == std::to_underlying(crs.unit);
    case kEllipsoidUnitsKey: return key.value == std::to_underlying(Unit::meter);
    case kRasterTypeKey:
    case kCitationKey:
    case kGeodeticCitationKey:
    case kProjectedCitationKey:
    case kSemiMajorAxisKey:
    case kSemiMinorAxisKey:
    case kInverseFlatteningKey:
    case kPrimeMeridianLongitudeKey:
    case kToWgs84Key: return true;
    // GDAL reports a compound CRS only for GeoTIFF 1.1, since version 1.0 left the vertical keys unclear.
    default: return is_geotiff_1_0 && key.id >= kVerticalCrsKey && key.id <= kVerticalUnitsKey;
  }
}

// ERDAS and Esri name a linear unit in a citation, which then overrides that of the EPSG code.
bool may_override_unit(std::string_view citations, Unit unit) {
  constexpr std::string_view kLabel = "Units = ";
  for (size_t index = citations.find(kLabel); index != std::string_view::npos; index = citations.find(kLabel)) {
    citations.remove_prefix(index + kLabel.size());
    if (unit != Unit::meter || !(citations.starts_with("met") || citations.starts_with("Met"))) return true;
  }
  return false;
}

}  // namespace

std::vector<uint16_t> make_key_directory(uint16_t epsg_code, const EpsgCrs& crs) {
  std::vector<uint16_t> directory{1, 1, 0, 3};
  const auto add_key = [&](uint16_t id, uint16_t value) { directory.insert(directory.end(), {id, 0, 1, value}); };
  add_key(kModelTypeKey, crs.is_geographic ? kGeographicModel : kProjectedModel);
  add_key(kRasterTypeKey, kPixelIsArea);
  add_key(crs.is_geographic ? kGeodeticCrsKey : kProjectedCrsKey, epsg_code);
  return directory;
}

bool is_pixel_is_point(const Georeference& georeference) {
  return get_key_value(read_geo_keys(georeference), kRasterTypeKey) == kPixelIsPoint;
}

void clear_pixel_is_point(Georeference& georeference) {
  for (const GeoKey& key : read_geo_keys(georeference)) {
    if (key.id == kRasterTypeKey && key.value == kPixelIsPoint)
      georeference.key_directory[key.value_index] = kPixelIsArea;
  }
}

void enable_vertical_crs(Georeference& georeference) {
  const std::vector<GeoKey> keys = read_geo_keys(georeference);
  if (get_key_value(keys, kVerticalCrsKey) != 0 || get_key_value(keys, kVerticalDatumKey) != 0)
    georeference.key_directory[kMinorRevisionIndex] = 1;
}

bool has_crs(const Georeference& georeference) {
  return std::ranges::any_of(read_geo_keys(georeference), [](const GeoKey& key) { return key.id != kRasterTypeKey; });
}

bool has_earth_crs(const Georeference& georeference) {
  const std::vector<GeoKey> keys = read_geo_keys(georeference);
  const uint16_t model = get_key_value(keys, kModelTypeKey);
  return model == kProjectedModel || model == kGeographicModel || find_epsg_code(georeference);
}

std::optional<uint16_t> find_epsg_code(const Georeference& georeference) {
  const std::vector<GeoKey> keys = read_geo_keys(georeference);
  const uint16_t projected_code = get_key_value(keys, kProjectedCrsKey);
  const bool is_geographic = get_key_value(keys, kModelTypeKey) == kGeographicModel;
  const uint16_t code = is_geographic ? get_key_value(keys, kGeodeticCrsKey) : projected_code;
  if (code == 0 || code >= kUserDefinedCode) return std::nullopt;
  const std::optional<EpsgCrs> crs = find_epsg_crs(code);
  if (!crs || crs->is_geographic != is_geographic) return std::nullopt;
  if (!is_geographic && may_override_unit(georeference.ascii_parameters, crs->unit)) return std::nullopt;
  const bool is_geotiff_1_0 = georeference.key_directory[kMinorRevisionIndex] == 0;
  const auto is_redundant = [&](const GeoKey& key) { return is_redundant_key(key, code, *crs, is_geotiff_1_0); };
  return std::ranges::all_of(keys, is_redundant) ? std::optional(code) : std::nullopt;
}

}  // namespace subband::geo
