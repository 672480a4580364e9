// What the package shares with the CLI: recognizing files, and writing and checking outputs.
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/vector.h>

#include "base/file_checks.h"
#include "base/output_file.h"
#include "base/signatures.h"
#include "base/slide_files.h"
#include "gil.h"
#include "options.h"
#include "truncation.h"

namespace subband::python {
namespace {

namespace fs = std::filesystem;

// Returns each file's error message, or None. Messages are bytes because file names need not be UTF-8.
nb::list commit_files(const std::vector<OutputFile*>& files) {
  nb::list messages;
  for (const std::exception_ptr& failure : call_without_gil([&] { return OutputFile::commit_all(files); })) {
    try {
      if (failure) std::rethrow_exception(failure);
      messages.append(nb::none());
    } catch (const Error& error) {
      messages.append(nb::bytes(error.what()));
    }
  }
  return messages;
}

}  // namespace

void bind_files(nb::module_& module) {
  module.attr("SIGNATURE_BYTES") = kSignatureBytes;
  module.def("is_dicom", [](const nb::bytes& start) { return is_dicom({start.c_str(), start.size()}); });
  module.def("is_tiff", [](const nb::bytes& start) { return is_tiff({start.c_str(), start.size()}); });
  module.def("is_incomplete_output", [](const fs::path& output, const fs::path& source) {
    return call_without_gil([&] { return cli::is_incomplete_output(output, source); });
  });
  module.def("have_equal_content", [](const fs::path& first, const fs::path& second) {
    return call_without_gil([&] { return have_equal_content(first, second); });
  });
  module.def("sync_file_systems",
             [](const std::vector<fs::path>& paths) { call_without_gil([&] { sync_file_systems(paths); }); });
  module.def("commit_files", commit_files);
  nb::class_<SlideFileDetector>(module, "SlideFileDetector")
      .def(nb::init<>())
      .def("reject_slide_file", &SlideFileDetector::reject_slide_file);
  nb::class_<OutputFile>(module, "OutputFile")
      .def("__init__",
           [](OutputFile* file, const fs::path& path, const fs::path& source, bool overwrite) {
             OutputDirectories directories;  // Not shared, since a process may outlive a change of permissions.
             new (file) OutputFile({path, source, overwrite}, directories);
           })
      .def("descriptor", &OutputFile::descriptor)
      .def("close", [](OutputFile& file) { call_without_gil([&] { file.close(); }); })
      .def("get_temporary_path", &OutputFile::get_temporary_path);
}

}  // namespace subband::python
