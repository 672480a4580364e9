// Georeferencing, and stacks of bands.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "bands/band_stack.h"
#include "geo/geo_keys.h"
#include "geo/geojp2.h"
#include "geo/georeference.h"
#include "native_source.h"
#include "options.h"
#include "sources.h"

namespace subband::python {
namespace {

using geo::Georeference;

// `tags` maps TIFF tag codes to bytes or to lists of numbers.
Georeference to_georeference(const nb::dict& tags) {
  Georeference georeference;
  const auto get_tag = [&](uint16_t tag) { return tags.get(nb::int_(tag), nb::none()); };
  nb::try_cast(get_tag(geo::kKeyDirectoryTag), georeference.key_directory);
  for (const auto& [tag, member] : geo::kDoubleTags) nb::try_cast(get_tag(tag), georeference.*member);
  for (const auto& [tag, member] : geo::kAsciiTags) {
    if (nb::bytes text; nb::try_cast(get_tag(tag), text))
      georeference.*member = geo::normalize_ascii_tag({text.c_str(), text.size()});
  }
  return georeference;
}

std::optional<Georeference> find_box_georeference(const std::vector<std::pair<nb::bytes, nb::bytes>>& uuids,
                                                  const std::vector<std::pair<nb::str, nb::bytes>>& xml) {
  std::vector<UuidBox> uuid_boxes;
  for (const auto& [id, data] : uuids) {
    UuidBox& box = uuid_boxes.emplace_back();
    std::copy_n(id.c_str(), std::min(id.size(), box.id.size()), box.id.begin());
    box.data.assign(data.c_str(), data.c_str() + data.size());
  }
  std::vector<XmlBox> xml_boxes(xml.size());
  for (size_t index = 0; const auto& [label, text] : xml) {
    // A label that is not valid UTF-8 stays empty.
    nb::try_cast(label, xml_boxes[index].label);
    xml_boxes[index++].text.assign(text.c_str(), text.size());
  }
  return call_without_gil([&] { return geo::find_georeference(uuid_boxes, xml_boxes); });
}

// `fields` is a `subband.Info`.
nb::tuple get_item_grid(nb::handle fields, nb::handle item) {
  Info header;
  header.width = nb::cast<int64_t>(fields.attr("width"));
  header.height = nb::cast<int64_t>(fields.attr("height"));
  header.levels = nb::cast<int>(fields.attr("levels"));
  std::tie(header.origin_x, header.origin_y) = nb::cast<std::pair<int64_t, int64_t>>(fields.attr("origin"));
  const geo::PixelGrid grid = geo::get_decoded_grid(header, to_request(item));
  return nb::make_tuple(grid.x, grid.y, grid.pixel_width, grid.pixel_height);
}

nb::bytes to_geojp2_bytes(const Georeference& georeference) {
  const UuidBox box = geo::make_geojp2_box(georeference);
  return nb::bytes(box.data.data(), box.data.size());
}

// Returns a GeoTIFF file that depends only on the CRS. It has a transform because rasterio warns otherwise.
nb::bytes make_crs_geotiff(const Georeference& georeference) {
  Georeference crs;
  crs.key_directory = georeference.key_directory;
  crs.ascii_parameters = georeference.ascii_parameters;
  crs.double_parameters = georeference.double_parameters;
  geo::set_transform(crs, {2, 0, 0, 0, -2, 0});
  return to_geojp2_bytes(crs);
}

// Each of `band_fields` is (name, [(source, reduce)], (scale, offset) of x, (scale, offset) of y).
NativeSource make_band_stack_source(const nb::list& band_fields, int64_t width, int64_t height, int max_reduce,
                                    const Decoder& decoder) {
  using Pair = std::pair<double, double>;
  using Fields = std::tuple<nb::str, std::vector<std::pair<const NativeSource*, int>>, Pair, Pair>;
  bands::BandStack stack{{}, width, height, max_reduce};
  for (const nb::handle fields : band_fields) {
    const auto [name, levels, x, y] = nb::cast<Fields>(fields);
    const nb::bytes encoded_name(name.attr("encode")("utf-8", "backslashreplace"));
    stack.bands.push_back({encoded_name.c_str(), {}, {x.first, x.second}, {y.first, y.second}});
    for (const auto& [source, reduce] : levels) stack.bands.back().levels.push_back({source->source, reduce});
  }
  return {call_without_gil([&] { return bands::make_stack_source(stack, decoder.options().limits); }), band_fields};
}

}  // namespace

void bind_scenes(nb::module_& module) {
  nb::class_<Georeference>(module, "Georeference")
      .def("__init__", [](Georeference* self, const nb::dict& tags) { new (self) Georeference(to_georeference(tags)); })
      .def("get_transform",
           [](const Georeference& self) -> nb::object {
             const auto transform = geo::get_transform(self);
             if (!transform) return nb::none();
             return std::apply([](auto... coefficients) { return nb::make_tuple(coefficients...); }, *transform);
           })
      .def("has_crs", [](const Georeference& self) { return geo::has_crs(self) && !geo::has_control_points(self); })
      .def("find_epsg_code", geo::find_epsg_code)
      .def("get_unresolved_srs_name", [](const Georeference& self) { return self.unresolved_srs_name; })
      .def("apply_grid", [](const Georeference& self, double x, double y, double pixel_width,
                            double pixel_height) { return geo::apply_grid(self, {x, y, pixel_width, pixel_height}); })
      .def("make_crs_geotiff", make_crs_geotiff)
      .def("make_geojp2_box", to_geojp2_bytes);
  module.def("make_stack_source", make_band_stack_source);
  module.def("find_georeference", find_box_georeference);
  module.def("get_decoded_grid", get_item_grid);
}

}  // namespace subband::python
