#include "subband/image_file.h"

#include <nanobind/stl/optional.h>

#include <utility>

#include "native_source.h"
#include "options.h"
#include "python_reader.h"
#include "results.h"
#include "sources.h"
#include "subband/tiled_image.h"
#include "tile_map.h"

namespace subband::python {
namespace {

using namespace nb::literals;

// If `size` is set, `source` is a function `read(offset, count)`.
Source to_source(nb::handle source, std::optional<uint64_t> size, Sources& sources) {
  if (size) return make_python_reader(source, size);
  sources.add(source);
  return sources.items.back().source;
}

class ImageFileWrapper {
 public:
  ImageFileWrapper(nb::handle source, std::optional<uint64_t> size, const Decoder& decoder)
      : source_(nb::borrow(source)), sources_(1), file_(open_file(size, decoder)) {}

  [[nodiscard]] nb::dict get_info() const { return to_fields(*file_.info()); }
  [[nodiscard]] NativeSource make_source() const { return {file_.make_source(), nb::find(this)}; }

  [[nodiscard]] nb::list get_strips(const nb::tuple& item, nb::handle bytes) const {
    nb::list regions;
    for (const Request& strip : file_.strips(to_request(item), to_integer<size_t>(bytes, "strip_bytes"))) {
      regions.append(strip.region ? to_tuple(*strip.region) : nb::none());
    }
    return regions;
  }

  [[nodiscard]] nb::bytes build_index() const {
    const std::vector<uint8_t> index = call_without_gil([&] { return file_.build_index(); });
    return nb::bytes(index.data(), index.size());
  }

  void use_index(const nb::bytes& index) const {
    const std::span bytes(static_cast<const uint8_t*>(index.data()), index.size());
    call_without_gil([&] { file_.use_index(bytes); });
  }

 private:
  ImageFile open_file(std::optional<uint64_t> size, const Decoder& decoder) {
    const Source source = to_source(source_, size, sources_);
    return call_without_gil([&] { return ImageFile(source, decoder); });
  }

  nb::object source_;
  Sources sources_;
  ImageFile file_;
};

template <class Record>
nb::bytes pack_records(const std::vector<Record>& records) {
  return nb::bytes(records.data(), records.size() * sizeof(Record));
}

class TiledImageWrapper {
 public:
  // `sources` has (source, size) pairs, and `map` is a `subband._containers.tile_map.TileMap`.
  TiledImageWrapper(const nb::tuple& sources, nb::handle map, const Decoder& decoder)
      : source_objects_(sources),
        codings_(nb::getattr(map, "codings")),
        sources_(sources.size()),
        image_(open_image(map, decoder)) {}

  [[nodiscard]] nb::dict get_info() const { return to_fields(*image_.info()); }
  [[nodiscard]] double get_downsample(int level) const { return image_.downsample(level); }

  // Returns copies of a level's tiles and ranges.
  [[nodiscard]] nb::tuple get_level(size_t index) const {
    const TileLevel& level = image_.get_map().levels.at(index);
    return nb::make_tuple(pack_records(level.tiles), pack_records(level.ranges));
  }

  // Includes the spatial index, which has one entry for each of a level's `tiles`.
  [[nodiscard]] size_t get_index_bytes() const {
    size_t bytes = 0;
    for (const TileLevel& level : image_.get_map().levels) {
      bytes += (level.tiles.size() * (sizeof(Tile) + sizeof(uint32_t))) + (level.ranges.size() * sizeof(ByteRange)) +
               (level.stored_ranges.size() * sizeof(StoredRanges));
    }
    return bytes;
  }

  [[nodiscard]] NativeSource make_source(nb::handle level, nb::handle frame, bool in_level_pixels,
                                         bool allows_outside) const {
    return {image_.make_source({to_integer<int>(level, "level"), to_integer<uint32_t>(frame, "frame"), in_level_pixels,
                                allows_outside}),
            nb::find(this)};
  }

  [[nodiscard]] nb::object locate_region(const nb::tuple& item) const {
    const Request request = to_request(item);
    return to_tuple(image_.locate(request.region, request.reduce));
  }

 private:
  TiledImage open_image(nb::handle tile_map, const Decoder& decoder) {
    TileMap map = to_tile_map(tile_map);
    for (const nb::handle pair : source_objects_)
      map.sources.push_back(to_source(nb::object(pair[0]), nb::cast<std::optional<uint64_t>>(pair[1]), sources_));
    return call_without_gil([&] { return TiledImage(std::move(map), decoder); });
  }

  nb::tuple source_objects_;
  // The decompressors of `image_` call these.
  nb::tuple codings_;
  Sources sources_;
  TiledImage image_;
};

}  // namespace

void bind_image_file(nb::module_& module) {
  static_cast<void>(nb::class_<NativeSource>(module, "NativeSource"));
  nb::class_<TiledImageWrapper>(module, "TiledImage")
      .def(nb::init<const nb::tuple&, nb::handle, const Decoder&>())
      .def("info", &TiledImageWrapper::get_info)
      .def("downsample", &TiledImageWrapper::get_downsample)
      .def("get_level", &TiledImageWrapper::get_level)
      .def("get_index_bytes", &TiledImageWrapper::get_index_bytes)
      .def("make_source", &TiledImageWrapper::make_source, "level"_a.none() = 0, "frame"_a.none() = 0,
           "in_level_pixels"_a = true, "allows_outside"_a = false)
      .def("locate", &TiledImageWrapper::locate_region);
  nb::class_<ImageFileWrapper>(module, "ImageFile")
      .def(nb::init<nb::handle, std::optional<uint64_t>, const Decoder&>(), "source"_a.none(), "size"_a.none(),
           "decoder"_a)
      .def("info", &ImageFileWrapper::get_info)
      .def("make_source", &ImageFileWrapper::make_source)
      .def("build_index", &ImageFileWrapper::build_index)
      .def("use_index", &ImageFileWrapper::use_index)
      .def("strips", &ImageFileWrapper::get_strips, "item"_a, "size"_a.none());
}

}  // namespace subband::python
