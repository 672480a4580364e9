// The map coordinates of an image. GeoTIFF's tags are the one representation: GeoJP2 embeds them, and GMLJP2 is
// converted to them. They are kept as stored, so that a user-defined CRS survives without being interpreted.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "subband/info.h"
#include "subband/request.h"

namespace subband::geo {

// (a, b, c, d, e, f): the corner of a pixel at (column, row) is at x = a * column + b * row + c and
// y = d * column + e * row + f, where x is the easting or longitude.
using AffineTransform = std::array<double, 6>;

// The pixels of a result in those of the full-resolution image: the top left corner, and the size of one.
struct PixelGrid {
  double x = 0;
  double y = 0;
  double pixel_width = 1;
  double pixel_height = 1;
};

// Each member but the last is a tag of OGC GeoTIFF 1.1 or of GDAL, and is empty if that is absent.
struct Georeference {
  std::vector<uint16_t> key_directory;
  std::string ascii_parameters;
  std::vector<double> double_parameters;
  std::vector<double> pixel_scale;
  std::vector<double> tie_points;
  std::vector<double> transformation;
  std::vector<double> rpc_coefficients;
  std::string nodata;
  // A GML srsName that the keys cannot express.
  std::string unresolved_srs_name;
};

inline constexpr uint16_t kKeyDirectoryTag = 34735;
inline constexpr std::array<std::pair<uint16_t, std::string Georeference::*>, 2> kAsciiTags{{
    {34737, &Georeference::ascii_parameters},
    {42113, &Georeference::nodata},
}};
inline constexpr std::array<std::pair<uint16_t, std::vector<double> Georeference::*>, 5> kDoubleTags{{
    {33550, &Georeference::pixel_scale},
    {33922, &Georeference::tie_points},
    {34264, &Georeference::transformation},
    {34736, &Georeference::double_parameters},
    {50844, &Georeference::rpc_coefficients},
}};

// Returns the georeference of a JPEG 2000 file's boxes: GeoJP2, else GMLJP2, else MapInfo's world file, as in GDAL.
// Throws `invalid_data` or `unsupported` if such boxes exist, but none can be read.
std::optional<Georeference> find_georeference(const std::vector<UuidBox>& uuids, const std::vector<XmlBox>& xml);

// Returns nothing if there is no affine transform, as with ground control points. Throws `invalid_data` if a
// coefficient is not finite.
std::optional<AffineTransform> get_transform(const Georeference& georeference);
// Replaces the tie points, pixel scale and transformation matrix.
void set_transform(Georeference& georeference, const AffineTransform& transform);
// Whether the tie points are ground control points, instead of the origin of a transform.
bool has_control_points(const Georeference& georeference);

// Whether there is a CRS, a transform, a control point or an RPC model.
bool has_coordinates(const Georeference& georeference);

// Returns the grid of a component that is decoded with `request`. Throws if that is invalid for `info`.
PixelGrid get_decoded_grid(const Info& info, const Request& request, int subsampling_x = 1, int subsampling_y = 1);
// Returns the georeference of an image whose pixels are `grid`.
Georeference apply_grid(Georeference georeference, const PixelGrid& grid);

}  // namespace subband::geo
