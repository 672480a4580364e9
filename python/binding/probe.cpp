// Finds the items of a batch that the package must resolve before the library can decode them.
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "base/file_checks.h"
#include "base/signatures.h"
#include "base/slide_files.h"
#include "base/thread_pool.h"
#include "gil.h"
#include "options.h"
#include "processing.h"
#include "sources.h"

namespace subband::python {
namespace {

namespace fs = std::filesystem;

// The number of fields of `subband.Item` up to `tables`, and the index of its `frame`.
constexpr Py_ssize_t kRequestFieldCount = 7;
constexpr Py_ssize_t kFrameField = kRequestFieldCount + kProcessingFieldCount;

constexpr std::string_view kZipSignature = "PK\3\4";

bool has_container_signature(std::string_view prefix) {
  if (is_compressed_image(prefix)) return false;
  return is_dicom(prefix) || is_tiff(prefix) || starts_with_any(prefix, {kCziSignature, kZipSignature});
}

bool is_container_buffer(nb::handle buffer) {
  Py_buffer view;
  if (PyObject_GetBuffer(buffer.ptr(), &view, PyBUF_SIMPLE) != 0) {
    PyErr_Clear();  // Decoding reports it.
    return false;
  }
  const bool is_container =
      has_container_signature({static_cast<const char*>(view.buf), static_cast<size_t>(view.len)});
  PyBuffer_Release(&view);
  return is_container;
}

bool is_container_path(const fs::path& path) try {
  std::error_code absent;
  const fs::file_status status = fs::status(path, absent);
  if (!fs::is_regular_file(status)) return fs::is_directory(status);
  return is_slide_index(path) || has_container_signature(read_prefix(path, kSignatureBytes));
} catch (const Error&) {
  return false;  // Decoding reports it.
}

bool has_codestream_suffix(const fs::path& path) {
  return std::ranges::contains(kCompressedImageSuffixes, get_lowercase_suffix(path));
}

// Returns the indices of the containers, and of the items that only Python can inspect: URLs, file objects, opened
// files and items that select a frame.
//
// With `trusts_suffixes`, a path with the suffix of a codestream is not opened, provided that all sources are paths or
// `bytes`. The caller can then repeat the batch if such a file turns out to be a container.
std::vector<size_t> find_containers(const nb::tuple& items, nb::handle threads, bool trusts_suffixes) {
  std::vector<size_t> indices;
  std::vector<std::pair<size_t, fs::path>> paths;
  const nb::str url_separator("://");
  for (size_t index = 0; index < items.size(); ++index) {
    nb::handle source = items[index];
    const Py_ssize_t field_count = PyTuple_Check(source.ptr()) ? PyTuple_Size(source.ptr()) : 0;
    const bool has_frame = field_count > kFrameField && PyTuple_GetItem(source.ptr(), kFrameField) != Py_None;
    if (field_count >= kRequestFieldCount) source = PyTuple_GetItem(source.ptr(), 0);
    const bool is_text = PyUnicode_Check(source.ptr());
    const bool is_buffer = !is_text && PyObject_CheckBuffer(source.ptr());
    const bool is_url = is_text && PyUnicode_Contains(source.ptr(), url_separator.ptr()) == 1;
    fs::path path;
    const bool is_path = !is_buffer && !is_url && nb::try_cast(source, path);
    trusts_suffixes &= is_path || PyBytes_Check(source.ptr());
    if (is_path && !has_frame) {
      paths.emplace_back(index, std::move(path));
    } else if (has_frame || !is_buffer || is_container_buffer(source)) {
      indices.push_back(index);
    }
  }
  if (trusts_suffixes) std::erase_if(paths, [](const auto& entry) { return has_codestream_suffix(entry.second); });
  if (paths.empty()) return indices;

  const auto thread_count = static_cast<size_t>(to_thread_count(threads));
  std::vector<uint8_t> is_container(paths.size());
  call_without_gil([&] {
    parallel_for(paths.size(), thread_count != 0 ? thread_count : get_available_threads(),
                 [&](size_t index) { is_container[index] = is_container_path(paths[index].second); });
  });
  for (size_t index = 0; index < paths.size(); ++index) {
    if (is_container[index] != 0) indices.push_back(paths[index].first);
  }
  std::ranges::sort(indices);
  return indices;
}

}  // namespace

void bind_probe(nb::module_& module) {
  using namespace nb::literals;
  module.def("find_containers", find_containers, "items"_a, "threads"_a.none(), "trusts_suffixes"_a);
  module.def("validate_item_types", [](const nb::tuple& item) { static_cast<void>(to_request(item)); });
}

}  // namespace subband::python
