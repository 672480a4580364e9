#include "processing.h"

#include <nanobind/ndarray.h>

#include "sources.h"

namespace subband::python {
namespace {

// Returns the elements of a sequence, or an empty tuple for any other object.
nb::tuple to_element_tuple(nb::handle sequence) {
  if (PyUnicode_Check(sequence.ptr()) || PyBytes_Check(sequence.ptr())) return {};
  PyObject* const elements = PySequence_Tuple(sequence.ptr());
  if (elements != nullptr) return nb::steal<nb::tuple>(elements);
  PyErr_Clear();
  return {};
}

double to_real_number(nb::handle number, std::string_view parameter_name) {
  const double value = PyFloat_AsDouble(number.ptr());
  if (PyErr_Occurred() != nullptr) {
    PyErr_Clear();
    fail(ErrorCode::invalid_argument, "{} must be a number, not {}", parameter_name, get_type_name(number));
  }
  return value;
}

// Returns the value of a Python or NumPy boolean, and nothing for any other object.
std::optional<bool> to_boolean(nb::handle object) {
  if (PyBool_Check(object.ptr())) return object.ptr() == Py_True;
  if (PyTuple_Check(object.ptr()) || !get_type_name(object).starts_with("numpy.bool")) return std::nullopt;
  return static_cast<bool>(nb::bool_(object));
}

Size to_image_size(nb::handle size) {
  const nb::tuple values = PyLong_Check(size.ptr()) ? nb::tuple() : to_element_tuple(size);
  if (values.size() == 2) return {to_integer<int64_t>(values[0], "size[0]"), to_integer<int64_t>(values[1], "size[1]")};
  if (!values.empty() || PyIndex_Check(size.ptr()) == 0 || PyBool_Check(size.ptr()))
    fail(ErrorCode::invalid_argument, "size must be an integer or (width, height), not {}", nb::repr(size).c_str());
  const auto side = to_integer<int64_t>(size, "size");
  return {side, side};
}

std::shared_ptr<const LookupTable> to_lookup_table(nb::handle table) {
  if (table.is_none()) return nullptr;
  const nb::tuple fields = to_element_tuple(table);
  nb::ndarray<const uint16_t, nb::ndim<1>, nb::device::cpu> entries;
  if (fields.size() != 3 || !nb::try_cast(fields[1], entries, false))
    fail(ErrorCode::invalid_argument, "table must be a LookupTable whose entries are a 1-D array of native uint16");
  auto result = std::make_shared<LookupTable>();
  result->first_input = to_integer<int32_t>(fields[0], "LookupTable.first_input");
  result->bits = to_integer<int>(fields[2], "LookupTable.bits");
  result->entries.resize(entries.shape(0));
  for (size_t index = 0; index < result->entries.size(); ++index) result->entries[index] = entries(index);
  return result;
}

std::optional<Rescale> to_rescale(nb::handle rescale) {
  if (rescale.is_none()) return std::nullopt;
  // An image without DICOM attributes has a slope of 1 and an intercept of 0.
  if (const auto is_enabled = to_boolean(rescale)) return *is_enabled ? std::optional(Rescale{}) : std::nullopt;
  const nb::tuple fields = to_element_tuple(rescale);
  if (fields.size() != 3)
    fail(ErrorCode::invalid_argument, "rescale must be a bool or a Rescale, not {}", nb::repr(rescale).c_str());
  return Rescale{to_real_number(fields[0], "the rescale slope"), to_real_number(fields[1], "the rescale intercept"),
                 to_lookup_table(fields[2])};
}

std::optional<Window> to_window(nb::handle window) {
  if (window.is_none()) return std::nullopt;
  if (const auto is_enabled = to_boolean(window)) {
    if (!*is_enabled) return std::nullopt;
    fail(ErrorCode::invalid_argument,
         "window is True, but the image has no window of its own: pass window=(center, width)");
  }
  const nb::tuple fields = to_element_tuple(window);
  if (fields.size() != 2 && fields.size() != 5) {
    fail(ErrorCode::invalid_argument, "window must be True, (center, width) or a Window, not {}",
         nb::repr(window).c_str());
  }
  Window result{to_real_number(fields[0], "the window center"), to_real_number(fields[1], "the window width")};
  if (fields.size() == 2) return result;
  result.function = to_choice<WindowFunction>(fields[2], "Window.function",
                                              {{"linear", WindowFunction::linear},
                                               {"linear_exact", WindowFunction::linear_exact},
                                               {"sigmoid", WindowFunction::sigmoid}});
  result.is_inverted = static_cast<bool>(nb::bool_(fields[3]));
  result.table = to_lookup_table(fields[4]);
  return result;
}

}  // namespace

Processing to_processing(nb::handle item, int first_index) {
  const auto get_field = [&](int offset) { return nb::handle(PyTuple_GetItem(item.ptr(), first_index + offset)); };
  return {.size = get_field(0).is_none() ? std::nullopt : std::optional(to_image_size(get_field(0))),
          .resample = get_field(1).is_none() ? Resample::bilinear
                                             : to_choice<Resample>(get_field(1), "resample",
                                                                   {{"bilinear", Resample::bilinear},
                                                                    {"nearest", Resample::nearest},
                                                                    {"box", Resample::box},
                                                                    {"bicubic", Resample::bicubic},
                                                                    {"lanczos", Resample::lanczos}}),
          .srgb = static_cast<bool>(nb::bool_(get_field(2))),
          .rescale = to_rescale(get_field(3)),
          .window = to_window(get_field(4))};
}

}  // namespace subband::python
