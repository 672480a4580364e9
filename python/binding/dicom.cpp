// The DICOM scanner, for subband._containers.dicom.instances and the converter.
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <cmath>
#include <string>

#include "base/blocking_loop.h"
#include "base/thread_pool.h"
#include "dicom/scanner.h"
#include "options.h"
#include "python_reader.h"
#include "results.h"
#include "sources.h"

namespace subband::python {
namespace {

using namespace nb::literals;
using FragmentPairs = std::vector<std::pair<uint64_t, uint64_t>>;

// `opened` is an `OpenedSource`, which must outlive the result.
Source to_scanner_source(nb::handle opened, Sources& sources) {
  const nb::object source = opened[0];
  if (const nb::object size = opened[1]; !size.is_none()) return make_python_reader(source, nb::cast<uint64_t>(size));
  sources.add(source);
  return sources.items.back().source;
}

dicom::Query to_dicom_query(nb::handle attribute_tuples) {
  std::vector<dicom::Attribute> attributes;
  for (const nb::handle fields : attribute_tuples) {
    attributes.push_back({dicom::make_vr(nb::cast<std::string>(fields[0])), nb::cast<uint32_t>(fields[1]),
                          nb::cast<bool>(fields[2]), nb::cast<std::vector<std::vector<dicom::Tag>>>(fields[3])});
  }
  return dicom::Query(std::move(attributes));
}

template <class Container>
nb::bytes copy_to_bytes(const Container& elements) {
  return nb::bytes(elements.data(), elements.size() * sizeof(typename Container::value_type));
}

// The strings of a file, and their values in the dictionary that all files share.
struct InternedStrings {
  std::vector<std::string> strings;
  std::vector<double> indices;
};

// Replaces the indices of a file's strings by their values in `string_indices`, which it extends. `previous` has those
// of the preceding file, which are mostly the same, and receives this file's.
void intern_strings(dicom::ScannedFile& file, const dicom::Query& query, const nb::dict& string_indices,
                    InternedStrings& previous) {
  std::vector<double>& shared_indices = previous.indices;
  shared_indices.resize(file.strings.size());
  for (size_t i = 0; i < file.strings.size(); ++i) {
    if (i < previous.strings.size() && previous.strings[i] == file.strings[i]) continue;
    const nb::bytes key = copy_to_bytes(file.strings[i]);
    if (!string_indices.contains(key)) string_indices[key] = string_indices.size();
    shared_indices[i] = nb::cast<double>(string_indices[key]);
  }
  previous.strings = std::move(file.strings);
  const auto replace_indices = [&](std::vector<double>& rows, size_t column_count) {
    for (size_t row = 0; row < rows.size(); row += column_count) {
      for (const size_t column : query.get_string_columns()) {
        if (column >= column_count) break;
        double& value = rows[row + column];
        if (!std::isnan(value)) value = shared_indices[static_cast<size_t>(value)];
      }
    }
  };
  replace_indices(file.values, query.get_column_count());
  replace_indices(file.frame_values, query.get_frame_column_count());
}

// Returns the fields of `subband._containers.dicom.scanner.ScannedFile`.
nb::tuple to_scanned_fields(const dicom::ScannedFile& file) {
  const dicom::FileStructure& structure = file.structure;
  const nb::object error =
      file.error ? get_exception_type(file.error->code())(to_text(file.error->what())) : nb::none();
  return nb::make_tuple(structure.is_dicom, structure.file_size, structure.data_set_offset, structure.is_deflated,
                        structure.is_big_endian, structure.top_level_element_count, structure.pixel_tag,
                        structure.pixel_vr, structure.pixel_element_offset, structure.pixel_value_offset,
                        structure.pixel_value_length, structure.declared_frame_count, copy_to_bytes(file.frame_values),
                        copy_to_bytes(file.frames.ranges), copy_to_bytes(file.frames.range_counts),
                        file.frames.has_item_headers, copy_to_bytes(file.header), error);
}

// Returns the rows of all files as one float64 matrix, and the other fields of each file.
nb::tuple scan_dicom_files(nb::handle opened_sources, nb::handle attributes, const nb::dict& string_indices,
                           bool finds_frames, bool keeps_header, nb::handle threads) {
  const nb::tuple source_tuple(opened_sources);
  const dicom::Query query = to_dicom_query(attributes);
  const size_t thread_count = to_thread_count(threads);
  Sources retained_sources(source_tuple.size());
  std::vector<Source> sources(source_tuple.size());
  std::vector<dicom::ScannedFile> files(sources.size());
  for (size_t index = 0; index < sources.size(); ++index) {
    try {
      sources[index] = to_scanner_source(nb::object(source_tuple[index]), retained_sources);
    } catch (const Error& error) {
      files[index].error = error;
      files[index].values.assign(query.get_column_count(), NAN);
    }
  }
  call_without_gil([&] {
    blocking_parallel_for(files.size(), thread_count != 0 ? thread_count : get_available_threads(), [&](size_t index) {
      if (!files[index].error) files[index] = dicom::scan_file(sources[index], query, {finds_frames, keeps_header});
    });
  });
  std::vector<double> rows;
  rows.reserve(files.size() * query.get_column_count());
  nb::list results;
  for (InternedStrings previous; dicom::ScannedFile& file : files) {
    intern_strings(file, query, string_indices, previous);
    rows.insert(rows.end(), file.values.begin(), file.values.end());
    results.append(to_scanned_fields(file));
    file = {};
  }
  return nb::make_tuple(copy_to_bytes(rows), results);
}

template <class Function>
auto call_with_window(nb::handle opened, const Function& function) {
  Sources retained_sources(1);
  const Source source = to_scanner_source(opened, retained_sources);
  return call_without_gil([&] {
    dicom::SlidingWindow file(source);
    return function(file);
  });
}

FragmentPairs read_dicom_items(nb::handle opened, uint64_t offset) {
  return call_with_window(opened, [&](dicom::SlidingWindow& file) {
    FragmentPairs items;
    for (const dicom::Fragment item : dicom::read_fragment_headers(file, offset))
      items.emplace_back(item.offset, item.size);
    return items;
  });
}

std::vector<uint32_t> group_dicom_fragments(nb::handle opened, const FragmentPairs& pairs, uint64_t expected_count) {
  std::vector<dicom::Fragment> fragments;
  fragments.reserve(pairs.size());
  for (const auto& [offset, size] : pairs) fragments.push_back({offset, size});
  return call_with_window(
      opened, [&](dicom::SlidingWindow& file) { return dicom::group_by_signature(file, fragments, expected_count); });
}

}  // namespace

void bind_dicom(nb::module_& module) {
  module.def("scan_dicom", scan_dicom_files, "sources"_a, "attributes"_a, "string_indices"_a, "finds_frames"_a,
             "keeps_header"_a, "threads"_a.none());
  module.def("read_dicom_items", read_dicom_items, "source"_a, "offset"_a);
  module.def("group_dicom_fragments", group_dicom_fragments, "source"_a, "fragments"_a, "expected_count"_a);
}

}  // namespace subband::python
