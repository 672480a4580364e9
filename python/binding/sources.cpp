#include "sources.h"

#include <nanobind/stl/filesystem.h>

#include "gil.h"
#include "native_source.h"
#include "processing.h"
#include "python_reader.h"

namespace subband::python {
namespace {

// The fields of `subband.Item`, which is a named tuple.
enum ItemField : uint8_t { kSource, kRegion, kReduce, kLayers, kColor, kPartial, kTables, kSize };

Rect to_rect(nb::handle region) {
  const nb::object values = nb::steal(PySequence_Tuple(region.ptr()));
  if (!values.is_valid() || nb::len(values) != 4) {
    PyErr_Clear();
    fail(ErrorCode::invalid_argument, "region must be (x, y, width, height), not {}", nb::repr(region).c_str());
  }
  const auto get_coordinate = [&](int index) {
    return to_integer<int64_t>(PyTuple_GetItem(values.ptr(), index), "each element of region");
  };
  return {get_coordinate(0), get_coordinate(1), get_coordinate(2), get_coordinate(3)};
}

// Reads from the file's position and then restores it, so that the file object can be reused.
nb::object read_remaining_bytes(nb::handle file) {
  try {
    const bool seekable = nb::hasattr(file, "seekable") && nb::bool_(call_method(file, "seekable"));
    const nb::object start = seekable ? call_method(file, "tell") : nb::none();
    nb::object data = call_method(file, "read");
    if (seekable) call_method(file, "seek", "(O)", start.ptr());
    if (!PyObject_CheckBuffer(data.ptr())) fail(ErrorCode::invalid_argument, "a file must be open in binary mode");
    if (seekable && nb::len(data) == 0 && nb::bool_(start)) {
      fail(ErrorCode::invalid_argument, "the file object is at its end: seek to the start of the image");
    }
    return data;
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_Exception)) throw;
    if (error.matches(PyExc_UnicodeError)) fail(ErrorCode::invalid_argument, "a file must be open in binary mode");
    fail(ErrorCode::io, "cannot read the file object: {}", nb::repr(error.value()).c_str());
  }
}

// Returns a copy, since tables are small and the library's threads must not release Python objects.
Bytes to_tables(nb::handle tables) {
  if (!PyObject_CheckBuffer(tables.ptr()) || PyUnicode_Check(tables.ptr()))
    fail(ErrorCode::invalid_argument, "tables must be bytes-like, not {}", get_type_name(tables));
  const nb::bytes bytes(tables);
  const auto* const data = static_cast<const uint8_t*>(bytes.data());
  const auto copy = std::make_shared<const std::vector<uint8_t>>(data, data + bytes.size());
  return {*copy, copy};
}

// A read-only memoryview or array may be a view of a writable buffer.
bool is_mutable(const Py_buffer& view) {
  if (view.readonly == 0) return true;
  if (view.obj == nullptr || PyBytes_Check(view.obj)) return false;
  const nb::object base = nb::getattr(view.obj, PyMemoryView_Check(view.obj) ? "obj" : "base", nb::none());
  Py_buffer base_view;
  if (base.ptr() == view.obj || PyObject_GetBuffer(base.ptr(), &base_view, PyBUF_FULL_RO) != 0) {
    PyErr_Clear();
    return false;
  }
  const bool is_base_mutable = is_mutable(base_view);
  PyBuffer_Release(&base_view);
  return is_base_mutable;
}

// Makes the library copy the bytes that it needs, since a plan owns all that it reads from a `Reader`.
class CopyingReader final : public Reader {
 public:
  explicit CopyingReader(std::span<const uint8_t> bytes) : bytes_(bytes) {}
  [[nodiscard]] uint64_t size() const override { return bytes_.size(); }
  void read(uint64_t offset, std::span<uint8_t> destination) const override {
    std::ranges::copy(bytes_.subspan(offset, destination.size()), destination.begin());
  }

 private:
  std::span<const uint8_t> bytes_;
};

}  // namespace

Request to_request(nb::handle item) {
  const auto get_field = [&](ItemField index) { return nb::handle(PyTuple_GetItem(item.ptr(), index)); };
  Request request;
  if (!get_field(kRegion).is_none()) request.region = to_rect(get_field(kRegion));
  request.reduce = to_integer<int>(get_field(kReduce), "reduce");
  if (!get_field(kLayers).is_none()) request.layers = to_integer<int>(get_field(kLayers), "layers");
  request.color = to_choice<Color>(
      get_field(kColor), "color",
      {{"auto", Color::automatic}, {"stored", Color::stored}, {"ycbcr", Color::ycbcr}, {"rgb", Color::rgb}});
  request.partial = static_cast<bool>(nb::bool_(get_field(kPartial)));
  if (nb::len(item) > kTables && !get_field(kTables).is_none()) request.tables = to_tables(get_field(kTables));
  if (nb::len(item) > kSize) request.processing = to_processing(item, kSize);
  return request;
}

std::string get_type_name(nb::handle object) { return nb::inst_name(object).c_str(); }

Sources::Sources(size_t count) {
  items.reserve(count);
  buffers_.views.reserve(count);
}

Sources::Sources(nb::handle iterable, bool outlives_call) : outlives_call_(outlives_call) {
  // The items are copied to a tuple, because other threads may change a list while a file object is read.
  nb::tuple item_tuple;
  run_unless_exiting([&] { item_tuple = nb::tuple(iterable); });
  items.reserve(item_tuple.size());
  buffers_.views.reserve(item_tuple.size());
  for (const nb::handle item : item_tuple) {
    try {
      add(item);
    } catch (const Error& error) {
      failures.emplace(items.size(), error);
      items.emplace_back();
    }
  }
}

Sources::Buffers::~Buffers() {
  for (Py_buffer& view : views) PyBuffer_Release(&view);
}

// The destructor releases these views again, which has no effect.
void Sources::release_mutable_buffers() {
  for (Py_buffer* view : mutable_views_) PyBuffer_Release(view);
}

void Sources::add(nb::handle item) {
  const Py_ssize_t field_count = PyTuple_Check(item.ptr()) ? PyTuple_Size(item.ptr()) : 0;
  if (field_count == kSize || field_count >= kSize + kProcessingFieldCount) {
    items.push_back({to_source(PyTuple_GetItem(item.ptr(), kSource)), to_request(item)});
  } else {
    items.push_back({to_source(item), {}});
  }
}

Source Sources::to_source(nb::handle source) {
  if (nb::isinstance<NativeSource>(source)) {
    native_sources_.push_back(nb::borrow(source));
    return nb::inst_ptr<NativeSource>(source)->source;
  }
  // NumPy's string scalars also implement the buffer protocol.
  const bool is_text = PyUnicode_Check(source.ptr());
  if (!is_text && PyObject_CheckBuffer(source.ptr())) return acquire_buffer(source);
  // Only a string with "://" can be a URL, so other paths need no call into Python.
  if (is_text && PyUnicode_Contains(source.ptr(), nb::str("://").ptr()) == 1) {
    source = retained_objects_.emplace_back(
        call_method(nb::module_::import_("subband._storage.resolve"), "resolve_source", "(O)", source.ptr()));
  }
  if (!PyUnicode_Check(source.ptr()) && !nb::hasattr(source, "__fspath__")) {
    // The package substitutes a `subband.Error` for a container that it could not open.
    if (is_subband_error(source)) throw to_library_error(source);
    if (nb::hasattr(source, "read_ranges"))
      return make_python_reader(retained_objects_.emplace_back(nb::borrow(source)));
    if (nb::hasattr(source, "read")) return acquire_buffer(read_remaining_bytes(source));
    fail(ErrorCode::invalid_argument, "a source is bytes-like, a path or a binary file, not {}", get_type_name(source));
  }
  std::filesystem::path path;
  if (!nb::try_cast(source, path))
    fail(ErrorCode::invalid_argument, "{} is not a valid path", nb::repr(source).c_str());
  return path;
}

Source Sources::acquire_buffer(nb::handle buffer) {
  Py_buffer& view = buffers_.views.emplace_back();
  if (PyObject_GetBuffer(buffer.ptr(), &view, PyBUF_SIMPLE) != 0) {
    buffers_.views.pop_back();
    const nb::python_error error;
    fail(ErrorCode::invalid_argument, "cannot use this {} as bytes: {}", get_type_name(buffer),
         nb::str(error.value()).c_str());
  }
  const std::span bytes(static_cast<const uint8_t*>(view.buf), static_cast<size_t>(view.len));
  if (!outlives_call_ || !is_mutable(view)) return Bytes{bytes, nullptr};
  mutable_views_.push_back(&view);
  return std::make_shared<CopyingReader>(bytes);
}

}  // namespace subband::python
