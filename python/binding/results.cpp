#include "results.h"

#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <functional>
#include <memory>
#include <vector>

#include "base/fail.h"
#include "base/text.h"
#include "subband/system.h"

namespace subband::python {
namespace {

template <class Range, class Convert>
nb::list to_list(const Range& values, Convert convert) {
  nb::list list;
  for (const auto& value : values) list.append(convert(value));
  return list;
}

nb::list to_indices(const std::vector<size_t>& indices) { return to_list(indices, std::identity()); }

nb::object to_bytes(const auto& bytes) { return nb::bytes(bytes.data(), bytes.size()); }

nb::object to_pair(const std::optional<PixelDensity>& density) {
  if (!density) return nb::none();
  return nb::make_tuple(density->x, density->y);
}

nb::dlpack::dtype to_dlpack(SampleType type) {
  using Code = nb::dlpack::dtype_code;
  if (type == SampleType::bfloat16) return {static_cast<uint8_t>(Code::Bfloat), 16, 1};
  const char kind = to_string(type).front();
  const Code code = kind == 'f' ? Code::Float : (kind == 'u' ? Code::UInt : Code::Int);
  return {static_cast<uint8_t>(code), static_cast<uint8_t>(8 * size_of(type)), 1};
}

}  // namespace

nb::str to_text(std::string_view text) {
  // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): the size is passed too.
  PyObject* result = PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "backslashreplace");
  if (result == nullptr) throw nb::python_error();
  return nb::steal<nb::str>(result);
}

nb::list to_texts(std::span<const std::string> texts) { return to_list(texts, to_text); }

nb::object get_exception_type(ErrorCode code) {
  return nb::module_::import_("subband._errors").attr("ERROR_TYPES")[to_text(to_string(code))];
}

nb::object to_tuple(const Rect& rect) { return nb::make_tuple(rect.x, rect.y, rect.width, rect.height); }

nb::object to_tuple(const Route& route) {
  return nb::make_tuple(to_string(route.parse), to_string(route.entropy), to_string(route.transform),
                        to_string(route.store));
}

nb::list to_tuples(std::span<const ItemError> errors) {
  return to_list(errors, [](const ItemError& error) {
    return nb::make_tuple(error.index, to_string(error.code), to_text(error.message));
  });
}

void restore_conversion_errors(std::span<ItemError> errors, const std::map<size_t, Error>& failures) {
  for (ItemError& error : errors) {
    if (const auto failure = failures.find(error.index); failure != failures.end()) {
      error = {error.index, failure->second.code(), failure->second.what()};
    }
  }
}

nb::dict to_fields(const Info& info) {
  nb::dict fields;
  fields["format"] = to_string(info.format);
  fields["orientation"] = info.orientation;
  fields["coder"] = to_string(info.coder);
  fields["width"] = info.width;
  fields["height"] = info.height;
  fields["channels"] = info.channels;
  fields["dtype"] = to_string(info.type);
  fields["components"] = to_list(info.components, [](const ComponentInfo& component) {
    return nb::make_tuple(component.width, component.height, component.bits, component.is_signed,
                          nb::make_tuple(component.subsampling_x, component.subsampling_y));
  });
  fields["channel_info"] = to_list(info.channel_info, [](const ChannelInfo& channel) {
    const nb::object alpha = channel.alpha == Alpha::none
                                 ? nb::none()
                                 : nb::object(nb::str(channel.alpha == Alpha::straight ? "straight" : "premultiplied"));
    return nb::make_tuple(channel.bits, channel.is_signed, alpha);
  });
  fields["origin"] = nb::make_tuple(info.origin_x, info.origin_y);
  fields["tile_width"] = info.tile_width;
  fields["tile_height"] = info.tile_height;
  fields["tiles"] = info.tiles;
  fields["levels"] = info.levels;
  fields["layers"] = info.layers;
  fields["reversible"] = info.reversible;
  fields["color"] = to_string(info.color);
  fields["icc"] = info.icc.empty() ? nb::none() : to_bytes(info.icc);
  fields["lab_axes"] = to_list(info.lab_axes, [](LabAxis axis) { return nb::make_tuple(axis.range, axis.offset); });
  fields["has_palette"] = info.has_palette;
  fields["capture_resolution"] = to_pair(info.capture_resolution);
  fields["display_resolution"] = to_pair(info.display_resolution);
  fields["xml"] =
      to_list(info.xml, [](const XmlBox& box) { return nb::make_tuple(to_text(box.label), to_bytes(box.text)); });
  fields["uuids"] =
      to_list(info.uuids, [](const UuidBox& box) { return nb::make_tuple(to_bytes(box.id), to_bytes(box.data)); });
  return fields;
}

nb::object to_array(const Tensor& tensor, std::span<const int64_t> shape) {
  const std::vector<size_t> sizes(shape.begin(), shape.end());
  const nb::capsule owner = make_owning_capsule(tensor.owner);
  const bool on_host = tensor.device.kind == Device::Kind::cpu;
  if (on_host && tensor.type != SampleType::bfloat16) {
    return nb::ndarray<nb::numpy>(tensor.data, shape.size(), sizes.data(), owner, nullptr, to_dlpack(tensor.type))
        .cast();
  }
  nb::ndarray<nb::array_api> exporter(tensor.data, shape.size(), sizes.data(), owner, nullptr, to_dlpack(tensor.type),
                                      on_host ? nb::device::cpu::value : nb::device::cuda::value, tensor.device.index);
  return nb::make_tuple(exporter.cast(), reinterpret_cast<uintptr_t>(tensor.data), to_list(shape, std::identity()),
                        to_string(tensor.type));
}

nb::object to_image_array(const Tensor& tensor) {
  return to_array(tensor, std::span(tensor.shape).subspan(1, tensor.channels() == 1 ? 2 : 3));
}

nb::tuple to_result(const Image& image, bool with_samples) {
  return nb::make_tuple(with_samples ? to_image_array(image.tensor()) : nb::none(), to_texts(image.warnings));
}

nb::tuple make_array_interface(nb::handle capsule, bool writable) {
  nb::ndarray<nb::ro> array;
  if (nb::ndarray<> writable_array; writable) {
    if (!nb::try_cast(capsule, writable_array, false)) fail(ErrorCode::invalid_argument, "out is read-only");
    array = nb::ndarray<nb::ro>(writable_array);
  } else if (!nb::try_cast(capsule, array, false)) {
    fail(ErrorCode::invalid_argument, "the tensor's __dlpack__ returned no usable DLPack capsule");
  }
  nb::list shape;
  nb::list strides;
  for (size_t axis = 0; axis < array.ndim(); ++axis) {
    shape.append(array.shape(axis));
    strides.append(array.stride(axis) * static_cast<int64_t>(array.itemsize()));
  }
  // NumPy's kind characters, indexed by DLPack type code. NumPy has none for bfloat.
  constexpr std::string_view kKinds = "iufVfcbV";
  const char kind = kKinds[std::min<size_t>(array.dtype().code, kKinds.size() - 1)];
  nb::dict interface;
  interface["data"] = nb::make_tuple(reinterpret_cast<uintptr_t>(array.data()), false);
  interface["typestr"] = to_text(format_text("<{}{}", kind, array.itemsize()));
  interface["bfloat16"] = array.dtype() == to_dlpack(SampleType::bfloat16);
  interface["shape"] = shape;
  interface["strides"] = strides;
  return nb::make_tuple(make_owning_capsule(std::move(array)), interface);
}

void bind_batch(nb::module_& module) {
  module.def("find_cuda_device", [](uintptr_t address) { return find_cuda_device(reinterpret_cast<void*>(address)); });

  // Each list is built on demand, since most callers use only the tensor.
  nb::class_<Group>(module, "Group")
      .def("tensor", [](const Group& group) { return to_array(group.tensor, group.tensor.shape); })
      .def("reshape",
           [](const Group& group, const std::vector<int64_t>& shape) {
             const auto count_samples = [](std::span<const int64_t> sizes) {
               return std::ranges::fold_left(sizes, int64_t{1}, std::multiplies());
             };
             if (count_samples(shape) != count_samples(group.tensor.shape))
               fail(ErrorCode::invalid_argument, "shape does not have the {} samples of the tensor",
                    count_samples(group.tensor.shape));
             return to_array(group.tensor, shape);
           })
      // NHWC frames, without the channel axis if there is one channel.
      .def("stack",
           [](const Group& group) {
             return to_array(group.tensor, std::span(group.tensor.shape).first(group.tensor.channels() == 1 ? 3 : 4));
           })
      .def("indices", [](const Group& group) { return to_indices(group.indices); })
      .def("rects",
           [](const Group& group) { return to_list(group.rects, [](const Rect& rect) { return to_tuple(rect); }); })
      .def("info",
           [](const Group& group) { return to_list(group.info, [](const auto& info) { return to_fields(*info); }); })
      .def("warnings", [](const Group& group) { return to_list(group.warnings, to_texts); });

  nb::class_<Batch>(module, "Batch")
      .def("take_groups",
           [](Batch& batch) {
             nb::list groups;
             for (Group& group : std::exchange(batch.groups, {})) groups.append(std::move(group));
             return groups;
           })
      .def("errors", [](const Batch& batch) { return to_tuples(batch.errors); })
      .def("group_errors",
           [](const Batch& batch) {
             return to_list(batch.group_errors, [](const GroupError& error) {
               return nb::make_tuple(to_indices(error.indices), to_string(error.code), to_text(error.message));
             });
           })
      .def("route", [](const Batch& batch) { return to_tuple(batch.route); });
}

}  // namespace subband::python
