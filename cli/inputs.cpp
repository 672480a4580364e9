#include "inputs.h"

#include <algorithm>
#include <system_error>

#include "base/fail.h"
#include "base/file_checks.h"
#include "base/output_file.h"
#include "base/signatures.h"
#include "base/text.h"
#include "omitted_files.h"

namespace subband::cli {
namespace {

namespace fs = std::filesystem;

bool is_compressed_image_file(const fs::path& path) {
  return is_compressed_image(read_prefix(path, kJp2Signature.size()));
}

// A file with an image suffix is accepted even if it is corrupt, so that its error is reported. Hidden files are
// exempt, because macOS writes "._NAME.jp2" next to images.
bool is_image(const fs::directory_entry& entry, const InputKind& kind) {
  const fs::path& path = entry.path();
  if (!is_hidden(path) && std::ranges::count(kind.suffixes, get_lowercase_suffix(path)) != 0) return true;
  if (kind.included_kind != nullptr && is_image(entry, *kind.included_kind)) return true;
  return entry.is_regular_file() && kind.has_signature(path);
}

// Such a directory is read through its index file.
bool is_mrxs_data_directory(const fs::path& path) {
  std::error_code absent;
  return fs::exists(path / "Slidedat.ini", absent) && fs::exists(path.native() + ".mrxs", absent);
}

// For a chain such as zip://NAME::URL, this is the file name of NAME.
fs::path get_url_file_name(std::string_view url) {
  const size_t path_offset = url.find("://") + 3;
  if (url.starts_with("zip://")) url = url.substr(0, url.find("::", path_offset));
  while (url.ends_with('/')) url.remove_suffix(1);
  const std::string_view name = url.substr(url.rfind('/') + 1);
  return name == "." || name == ".." ? "index" : name;
}

class InputFinder {
 public:
  InputFinder(const InputKind& kind, Console& console, const fs::path& output_directory)
      : kind_(kind), console_(console), output_directory_(output_directory) {}

  void add_argument(const fs::path& argument) {
    if (kind_.uses_container_reader && is_url(argument)) {
      inputs.push_back({argument, get_url_file_name(argument.native()), true});
      return;
    }
    if (std::error_code ignored; kind_.reads_directory_as_slide || !fs::is_directory(argument, ignored)) {
      console_.try_run(argument, [&] {
        reject_slide_file(argument);
        inputs.push_back({argument, argument.filename(), true, keeps_format(argument)});
      });
      return;
    }
    const size_t previous_count = inputs.size();
    search_directory({argument, {}});
    if (inputs.size() == previous_count) {
      console_.report_error(argument, format_text("the directory contains no {} file", kind_.name));
    }
  }

  std::vector<InputPath> inputs;

 private:
  void search_directory(const InputPath& directory) {
    std::vector<fs::directory_entry> entries;
    console_.try_run(directory.path, [&] { entries.assign(fs::directory_iterator(directory.path), {}); });
    // Comparing strings gives the same order as comparing paths, which iterates over their components.
    std::ranges::sort(entries, {}, [](const fs::directory_entry& entry) -> auto& { return entry.path().native(); });
    for (const fs::directory_entry& entry : entries) {
      console_.try_run(entry.path(), [&] { add_entry(entry, directory.relative_path / entry.path().filename()); });
    }
  }

  void add_entry(const fs::directory_entry& entry, fs::path relative_path) {
    const fs::path& path = entry.path();
    if (entry.is_directory()) {
      if (entry.is_symlink()) return console_.report_warning(path, "left out: a link to a directory may form a loop");
      if (std::error_code absent; fs::equivalent(path, output_directory_, absent)) {
        return console_.report_warning(path, "left out: this is the output directory");
      }
      if (kind_.uses_container_reader && is_mrxs_data_directory(path)) return;
      return search_directory({path, std::move(relative_path)});
    }
    if (is_temporary_name(path.filename().native()))
      return console_.report_warning(path, "left out: an unfinished output");
    if (!is_hidden(path)) reject_slide_file(path);
    if (is_image(entry, kind_)) {
      inputs.push_back({path, std::move(relative_path), false, keeps_format(path)});
    } else if (const auto symptom = find_corruption_symptom(entry)) {
      console_.report_error(path, format_text("left out, and may be a corrupt image: {}", *symptom));
    } else {
      console_.report_warning(path, format_text("left out: not {}", kind_.name));
    }
  }

  [[nodiscard]] bool keeps_format(const fs::path& path) const { return kind_.keeps_format && kind_.keeps_format(path); }

  void reject_slide_file(const fs::path& path) {
    if (kind_.uses_container_reader && is_slide_index(path)) return;
    kind_.rejects_slide_parts ? slide_detector_.reject_slide_file(path) : SlideFileDetector::reject_index_file(path);
  }

  const InputKind& kind_;
  Console& console_;
  const fs::path& output_directory_;
  SlideFileDetector slide_detector_;
};

}  // namespace

const InputKind kCompressedImages{"JPEG 2000, JPEG XR or JPEG", kCompressedImageSuffixes, is_compressed_image_file};

bool is_url(const fs::path& argument) {
  const size_t scheme_end = argument.native().find("://");
  return scheme_end != std::string::npos && scheme_end >= 2 && argument.native().find('/') == scheme_end + 1;
}

std::vector<InputPath> find_inputs(std::span<const fs::path> arguments, const InputKind& kind, Console& console,
                                   const fs::path& output_directory) {
  InputFinder finder(kind, console, output_directory);
  for (const fs::path& argument : arguments) finder.add_argument(argument);
  return std::move(finder.inputs);
}

}  // namespace subband::cli
