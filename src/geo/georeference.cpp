#include "geo/georeference.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <exception>

#include "base/fail.h"
#include "core/request.h"
#include "geo/geo_keys.h"
#include "geo/geojp2.h"
#include "geo/gml.h"

namespace subband::geo {
namespace {

// (column, row, value, x, y, z).
constexpr size_t kTiePointSize = 6;
constexpr size_t kMatrixSize = 16;
constexpr size_t kRpcCoefficientCount = 92;
constexpr std::array<uint8_t, 16> kWorldFileId{0x96, 0xA9, 0xF1, 0xF1, 0xDC, 0x98, 0x40, 0x2D,
                                               0xA7, 0xAE, 0xD6, 0x8E, 0x34, 0x45, 0x18, 0x09};

bool has_pixel_scale(const Georeference& georeference) {
  const std::vector<double>& scale = georeference.pixel_scale;
  return scale.size() >= 2 && scale[0] != 0 && scale[1] != 0;
}

// Returns the position within a pixel that the tags' raster coordinates refer to.
double get_raster_offset(const Georeference& georeference) { return is_pixel_is_point(georeference) ? 0.5 : 0; }

AffineTransform transform_grid(const AffineTransform& transform, const PixelGrid& grid) {
  const auto [a, b, c, d, e, f] = transform;
  return {a * grid.pixel_width, b * grid.pixel_height, c + ((a * grid.x) + (b * grid.y)),
          d * grid.pixel_width, e * grid.pixel_height, f + ((d * grid.x) + (e * grid.y))};
}

// The box has a world file's six numbers, whose origin is a pixel center, as little-endian doubles.
std::optional<Georeference> read_world_file_box(const UuidBox& box) {
  constexpr size_t kValuesOffset = 22;
  if (box.id != kWorldFileId || box.data.size() < kValuesOffset + (6 * sizeof(double))) return std::nullopt;
  const auto read_value = [&](size_t index) {
    uint64_t bits = 0;
    for (size_t byte = 8; byte-- > 0;) bits = bits << 8 | box.data[kValuesOffset + (8 * index) + byte];
    return std::bit_cast<double>(bits);
  };
  const AffineTransform centers{read_value(0), read_value(2), read_value(4),
                                read_value(1), read_value(3), read_value(5)};
  Georeference georeference;
  set_transform(georeference, transform_grid(centers, {-0.5, -0.5}));
  return georeference;
}

}  // namespace

std::optional<Georeference> find_georeference(const std::vector<UuidBox>& uuids, const std::vector<XmlBox>& xml) {
  std::optional<Georeference> found;
  std::exception_ptr first_error;
  const auto try_read = [&](const auto& read) -> std::optional<Georeference> {
    try {
      return read();
    } catch (const Error&) {
      if (!first_error) first_error = std::current_exception();
      return std::nullopt;
    }
  };
  for (const UuidBox& box : uuids) {
    if (box.id != kGeoJp2Id) continue;
    // ERDAS writes two boxes, of which the first has only a local CRS.
    auto candidate = try_read([&] { return read_geojp2(box.data); });
    if (!candidate || !has_coordinates(*candidate)) continue;
    if (has_earth_crs(*candidate)) return candidate;
    if (!found) found = std::move(candidate);
  }
  for (const XmlBox& box : xml) {
    if (!found && box.label == "gml.root-instance") found = try_read([&] { return read_gml(box.text); });
  }
  for (const UuidBox& box : uuids) {
    if (!found) found = read_world_file_box(box);
  }
  if (!found && first_error) std::rethrow_exception(first_error);
  return found;
}

std::optional<AffineTransform> get_transform(const Georeference& georeference) {
  const std::vector<double>& tie_point = georeference.tie_points;
  const std::vector<double>& matrix = georeference.transformation;
  AffineTransform transform;
  if (has_pixel_scale(georeference) && tie_point.size() >= kTiePointSize) {
    // GDAL takes a negative ScaleY for a writer's mistake: the image is north-up all the same.
    const double a = georeference.pixel_scale[0];
    const double e = -std::abs(georeference.pixel_scale[1]);
    transform = {a, 0, tie_point[3] - (tie_point[0] * a), 0, e, tie_point[4] - (tie_point[1] * e)};
  } else if (matrix.size() == kMatrixSize) {
    transform = {matrix[0], matrix[1], matrix[3], matrix[4], matrix[5], matrix[7]};
  } else {
    return std::nullopt;
  }
  for (const double coefficient : transform) {
    if (!std::isfinite(coefficient))
      fail(ErrorCode::invalid_data, "a coefficient of the geotransform is {}; expected a finite number", coefficient);
  }
  const double offset = get_raster_offset(georeference);
  return transform_grid(transform, {-offset, -offset});
}

void set_transform(Georeference& georeference, const AffineTransform& transform) {
  const double offset = get_raster_offset(georeference);
  const auto [a, b, c, d, e, f] = transform_grid(transform, {offset, offset});
  std::vector<double>& scale = georeference.pixel_scale;
  std::vector<double>& tie_point = georeference.tie_points;
  std::vector<double>& matrix = georeference.transformation;
  const bool has_matrix = matrix.size() == kMatrixSize && !has_pixel_scale(georeference);
  scale.resize(3);
  tie_point.resize(kTiePointSize);
  // The map from sample values to heights stays as it is.
  const double z_scale = has_matrix ? matrix[10] : scale[2];
  const double z_offset = has_matrix ? matrix[11] : tie_point[5] - (tie_point[2] * z_scale);
  if (b == 0 && d == 0 && a > 0 && e < 0) {
    scale = {a, -e, z_scale};
    tie_point = {0, 0, 0, c, f, z_offset};
    matrix.clear();
  } else {
    matrix = {a, b, 0, c, d, e, 0, f, 0, 0, z_scale, z_offset, 0, 0, 0, 1};
    scale.clear();
    tie_point.clear();
  }
}

bool has_control_points(const Georeference& georeference) {
  return georeference.tie_points.size() >= kTiePointSize && !get_transform(georeference);
}

bool has_coordinates(const Georeference& georeference) {
  return has_crs(georeference) || georeference.tie_points.size() >= kTiePointSize ||
         georeference.transformation.size() == kMatrixSize ||
         georeference.rpc_coefficients.size() == kRpcCoefficientCount;
}

PixelGrid get_decoded_grid(const Info& info, const Request& request, int subsampling_x, int subsampling_y) {
  const Box box = subsample_box(compute_requested_box(info, request), subsampling_x, subsampling_y);
  const auto step_x = static_cast<double>(int64_t{subsampling_x} << request.reduce);
  const auto step_y = static_cast<double>(int64_t{subsampling_y} << request.reduce);
  const Size size = request.processing.size.value_or(Size{box.x.size(), box.y.size()});
  return {(box.x.begin * step_x) - static_cast<double>(info.origin_x),
          (box.y.begin * step_y) - static_cast<double>(info.origin_y),
          step_x * box.x.size() / static_cast<double>(size.width),
          step_y * box.y.size() / static_cast<double>(size.height)};
}

Georeference apply_grid(Georeference georeference, const PixelGrid& grid) {
  const auto transform = get_transform(georeference);
  if (grid.x == 0 && grid.y == 0 && grid.pixel_width == 1 && grid.pixel_height == 1) return georeference;
  // `offset` is the position within a pixel that integer coordinates refer to.
  const auto convert_position = [&](double& column, double& row, double offset) {
    column = ((column + offset - grid.x) / grid.pixel_width) - offset;
    row = ((row + offset - grid.y) / grid.pixel_height) - offset;
  };
  if (transform) {
    set_transform(georeference, transform_grid(*transform, grid));
  } else {
    std::vector<double>& points = georeference.tie_points;
    const double offset = get_raster_offset(georeference);
    for (size_t index = 0; index + kTiePointSize <= points.size(); index += kTiePointSize)
      convert_position(points[index], points[index + 1], offset);
  }
  if (std::vector<double>& rpc = georeference.rpc_coefficients; rpc.size() == kRpcCoefficientCount) {
    // These are SAMP_OFF and LINE_OFF, which refer to pixel centers, then SAMP_SCALE and LINE_SCALE.
    convert_position(rpc[3], rpc[2], 0.5);
    rpc[8] /= grid.pixel_width;
    rpc[7] /= grid.pixel_height;
  }
  return georeference;
}

}  // namespace subband::geo
