#include "geo/gml.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <string>
#include <utility>
#include <vector>

#include "base/fail.h"
#include "geo/epsg.h"
#include "geo/geo_keys.h"
#include "geo/xml.h"

namespace subband::geo {
namespace {

constexpr std::string_view kXmlWhitespace = " \t\r\n";

// GML coordinates, in the axis order of the CRS.
using GmlVector = std::array<double, 2>;

struct RectifiedGrid {
  bool is_complete = false;
  // The center of the top left pixel.
  std::optional<GmlVector> origin;
  // The steps to the next column and to the next row.
  std::vector<GmlVector> offsets;
  std::vector<std::string> axis_names;
  // The srsName of the origin, the document's envelope and the grid, in descending priority.
  std::array<std::string, 3> srs_names;
};

// Returns the start of untrusted `text` for a message.
std::string quote_gml_text(std::string_view text) {
  std::string quoted(text.substr(0, 120));
  std::ranges::replace_if(quoted, [](char character) { return character < ' ' || character > '~'; }, '?');
  return '"' + quoted + '"';
}

// Returns the start of `text` without surrounding whitespace, in lower case.
std::string normalize_gml_name(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(kXmlWhitespace), text.size()));
  std::string name(text.substr(0, std::min<size_t>(text.find_last_not_of(kXmlWhitespace) + 1, 256)));
  for (char& character : name) {
    if (character >= 'A' && character <= 'Z') character += 'a' - 'A';
  }
  return name;
}

// A third coordinate is ignored.
GmlVector parse_gml_vector(std::string_view element_name, std::string_view text) {
  static constexpr std::string_view kSeparators = ", \t\r\n";
  GmlVector vector{};
  std::string_view remaining = text;
  for (double& value : vector) {
    remaining.remove_prefix(std::min(remaining.find_first_not_of(kSeparators), remaining.size()));
    std::string_view token = remaining.substr(0, remaining.find_first_of(kSeparators));
    remaining.remove_prefix(token.size());
    if (token.starts_with('+')) token.remove_prefix(1);
    const auto [end, error] = std::from_chars(token.data(), token.data() + token.size(), value);
    if (error != std::errc() || end != token.data() + token.size())
      fail(ErrorCode::invalid_data, "GMLJP2's {} is {}; expected two numbers", element_name, quote_gml_text(text));
  }
  return vector;
}

bool has_path_suffix(std::span<const XmlElement> path, std::initializer_list<std::string_view> names) {
  return path.size() >= names.size() && std::ranges::equal(path.last(names.size()), names, {}, &XmlElement::name);
}

void read_grid_element(std::span<const XmlElement> path, std::string_view text, RectifiedGrid& grid) {
  const XmlElement& element = path.back();
  if (path.size() == 3 && has_path_suffix(path, {"FeatureCollection", "boundedBy", "Envelope"}))
    grid.srs_names[1] = element.attribute;
  if (grid.is_complete) return;
  if (has_path_suffix(path, {"RectifiedGrid", "origin", "Point", "pos"}) ||
      has_path_suffix(path, {"RectifiedGrid", "origin", "Point", "coordinates"})) {
    grid.origin = parse_gml_vector("origin", text);
  } else if (has_path_suffix(path, {"RectifiedGrid", "origin", "Point"})) {
    grid.srs_names[0] = element.attribute;
  } else if (has_path_suffix(path, {"RectifiedGrid", "offsetVector"}) && grid.offsets.size() < 2) {
    grid.offsets.push_back(parse_gml_vector(element.name, text));
  } else if (has_path_suffix(path, {"RectifiedGrid", "axisName"}) && grid.axis_names.size() < 2) {
    grid.axis_names.push_back(normalize_gml_name(text));
  } else if (element.name == "RectifiedGrid") {
    grid.srs_names[2] = element.attribute;
    grid.is_complete = true;
  }
}

// Sets the CRS of `georeference`, and returns whether coordinates have the latitude or northing first.
bool resolve_srs_name(std::string_view srs_name, Georeference& georeference) {
  const std::string name = normalize_gml_name(srs_name);
  // A URN or URL implies the authority's axis order. "EPSG:4326" traditionally means longitude first.
  const bool has_authority_order =
      (name.starts_with("urn:") && name.contains(":def:")) || name.contains("://www.opengis.net/def/crs");
  const std::string_view suffix = std::string_view(name).substr(name.find_last_of(":/#") + 1);
  const bool is_crs84 = suffix == "crs84";
  uint32_t code = is_crs84 ? 4326 : 0;
  // A compound CRS is a list of URNs or URLs.
  if (name.contains("epsg") && !name.contains(',') && !name.contains("compound") &&
      std::from_chars(suffix.data(), suffix.data() + suffix.size(), code).ptr != suffix.data() + suffix.size()) {
    code = 0;
  }
  if (const std::optional<EpsgCrs> crs = find_epsg_crs(code)) {
    georeference.key_directory = make_key_directory(static_cast<uint16_t>(code), *crs);
    return has_authority_order && crs->is_north_first && !is_crs84;
  }
  if (has_authority_order) {
    fail(ErrorCode::unsupported,
         "GMLJP2's srsName {} is not a known projected or geographic EPSG code, so its axis order is unknown",
         quote_gml_text(srs_name));
  }
  georeference.unresolved_srs_name = quote_gml_text(srs_name);
  return false;
}

// Pleiades products have easting first whatever their CRS, and say so in the grid's axis names.
bool declares_east_first(const RectifiedGrid& grid) {
  const std::vector<std::string>& names = grid.axis_names;
  return names.size() == 2 && (names[0].starts_with("east") || names[0].starts_with("long")) &&
         (names[1].starts_with("north") || names[1].starts_with("lat"));
}

}  // namespace

std::optional<Georeference> read_gml(std::string_view xml) {
  RectifiedGrid grid;
  visit_xml(xml, "srsName",
            [&](std::span<const XmlElement> path, std::string_view text) { read_grid_element(path, text, grid); });
  if (!grid.is_complete) return std::nullopt;
  if (!grid.origin || grid.offsets.size() < 2)
    fail(ErrorCode::invalid_data, "GMLJP2's RectifiedGrid lacks its origin or one of its two offsetVector elements");
  Georeference georeference;
  const auto srs_name = std::ranges::find_if_not(grid.srs_names, &std::string::empty);
  const bool is_north_first =
      srs_name != grid.srs_names.end() && resolve_srs_name(*srs_name, georeference) && !declares_east_first(grid);
  // GDAL writes this comment if it is configured to put the step between rows first.
  if (is_north_first && xml.contains("GDAL_JP2K_ALT_OFFSETVECTOR_ORDER=TRUE"))
    std::swap(grid.offsets[0], grid.offsets[1]);
  AffineTransform transform;
  for (size_t axis = 0; axis < 2; ++axis) {
    const size_t index = is_north_first ? 1 - axis : axis;
    const double column_step = transform[3 * axis] = grid.offsets[0][index];
    const double row_step = transform[(3 * axis) + 1] = grid.offsets[1][index];
    transform[(3 * axis) + 2] = (*grid.origin)[index] - (0.5 * column_step) - (0.5 * row_step);
  }
  set_transform(georeference, transform);
  return georeference;
}

}  // namespace subband::geo
