// Converts the library's results to built-in Python values, which the package wraps in its own classes.
#pragma once

#include <nanobind/nanobind.h>

#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "subband/decoder.h"

namespace subband::python {

namespace nb = nanobind;

template <class Value>
nb::capsule make_owning_capsule(Value value) {
  auto owned_value = std::make_unique<Value>(std::move(value));
  nb::capsule capsule(owned_value.get(), [](void* pointer) noexcept { delete static_cast<Value*>(pointer); });
  static_cast<void>(owned_value.release());  // NOLINT(bugprone-unused-return-value): the capsule owns it.
  return capsule;
}

// Escapes invalid UTF-8, since a message may contain a file name.
nb::str to_text(std::string_view text);
nb::list to_texts(std::span<const std::string> texts);

// Returns the subclass of `subband.Error` for `code`.
nb::object get_exception_type(ErrorCode code);

nb::object to_tuple(const Rect& rect);
nb::object to_tuple(const Route& route);
nb::list to_tuples(std::span<const ItemError> errors);

// The library receives an empty item for each argument that could not be converted. This replaces the library's error
// for such an item with the conversion error in `failures`.
void restore_conversion_errors(std::span<ItemError> errors, const std::map<size_t, Error>& failures);

// Returns the fields of `subband.Info`, by name.
nb::dict to_fields(const Info& info);

// Returns a view of the samples: a NumPy array, or the arguments of `DeviceTensor` or `HostTensor`.
nb::object to_array(const Tensor& tensor, std::span<const int64_t> shape);
// Like `to_array` for a tensor of one image, with the shape (height, width) or (height, width, channels).
nb::object to_image_array(const Tensor& tensor);

// Returns the image as an array (None unless `with_samples`), and its warnings.
nb::tuple to_result(const Image& image, bool with_samples);

// Returns an object that keeps the memory of the DLPack `capsule` alive, and an array interface dictionary for it.
nb::tuple make_array_interface(nb::handle capsule, bool writable);

void bind_batch(nb::module_& module);

}  // namespace subband::python
