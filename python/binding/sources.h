// Converts Python sources and arguments to the library's types.
#pragma once

#include <nanobind/nanobind.h>

#include <algorithm>
#include <initializer_list>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "base/fail.h"
#include "base/text.h"
#include "subband/request.h"

namespace subband::python {

namespace nb = nanobind;

// Items, and references to the Python buffers that they point into. The library receives no owners, so its threads
// never need the GIL. Instead this object must outlive their work, and must be destroyed with the GIL held.
class Sources {
 public:
  explicit Sources(size_t count);
  // Takes an iterable of sources and `Item`s. An invalid one becomes an empty item, which the library rejects.
  // With `outlives_call`, the library copies the bytes that it needs from each mutable buffer.
  explicit Sources(nb::handle iterable, bool outlives_call = false);
  Sources(const Sources&) = delete;
  Sources& operator=(const Sources&) = delete;

  // Appends a source or an `Item`. It may be called at most `count` times.
  void add(nb::handle item);

  // Mutable buffers must be parsed before the Python call returns, and are then released.
  [[nodiscard]] bool has_mutable_buffers() const { return !mutable_views_.empty(); }
  void release_mutable_buffers();

  std::vector<Item> items;
  // The conversion error of each invalid item, by index.
  std::map<size_t, Error> failures;

 private:
  Source to_source(nb::handle source);
  Source acquire_buffer(nb::handle buffer);

  struct Buffers {
    // This is never reallocated, because an exporter may point into its view.
    std::vector<Py_buffer> views;
    ~Buffers();
  } buffers_;
  // The objects that the items' readers call.
  std::vector<nb::object> retained_objects_;
  std::vector<Py_buffer*> mutable_views_;
  std::vector<nb::object> native_sources_;
  bool outlives_call_ = false;
};

// `item` is a tuple with the fields of an `Item`. Its first field is ignored. It may end before `tables` or `size`.
Request to_request(nb::handle item);

std::string get_type_name(nb::handle object);

template <class Value>
Value to_choice(nb::handle choice_name, std::string_view parameter_name,
                std::initializer_list<std::pair<const char*, Value>> choices) {
  for (const auto& [name, value] : choices) {
    if (PyUnicode_Check(choice_name.ptr()) && PyUnicode_CompareWithASCIIString(choice_name.ptr(), name) == 0)
      return value;
  }
  std::string names;
  for (const auto& choice : choices) names += format_text("{}'{}'", names.empty() ? "" : ", ", choice.first);
  fail(ErrorCode::invalid_argument, "{} must be one of {}, not {}", parameter_name, names,
       nb::repr(choice_name).c_str());
}

// Accepts any object that `operator.index` accepts.
template <class Integer>
Integer to_integer(nb::handle number, std::string_view parameter_name) {
  const nb::object index = nb::steal(PyNumber_Index(number.ptr()));
  if (!index.is_valid()) {
    PyErr_Clear();
    fail(ErrorCode::invalid_argument, "{} must be an integer, not {}", parameter_name, get_type_name(number));
  }
  Integer value = 0;
  if (!nb::try_cast(index, value))
    fail(ErrorCode::invalid_argument, "{} is out of range: {}", parameter_name, nb::str(index).c_str());
  return value;
}

}  // namespace subband::python
