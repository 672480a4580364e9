// Expands file and directory arguments into a list of input files.
#pragma once

#include <filesystem>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/slide_files.h"
#include "console.h"

namespace subband::cli {

struct InputPath {
  std::filesystem::path path;
  // Relative to the directory argument, or the file name of a file argument.
  std::filesystem::path relative_path;
  bool is_argument = false;
  bool keeps_format = false;
};

// Describes the files that a subcommand accepts from a directory.
struct InputKind {
  std::string_view name;
  std::span<const std::string_view> suffixes;
  // Reads the start of a regular file.
  bool (*has_signature)(const std::filesystem::path& file);
  // If this returns true, the output has the input's format and, in a directory, its file name.
  std::function<bool(const std::filesystem::path& file)> keeps_format = nullptr;
  // The files of this kind are accepted too.
  const InputKind* included_kind = nullptr;
  // Whether to reject an image that is one part of a multi-file slide.
  bool rejects_slide_parts = false;
  // Whether URLs, and the index file of an MRXS or VMS slide, are inputs.
  bool uses_container_reader = false;
  // Whether a directory argument is one input, the files of a DICOM slide, instead of being searched.
  bool reads_directory_as_slide = false;
};

extern const InputKind kCompressedImages;

// Whether an argument has a URL scheme.
bool is_url(const std::filesystem::path& argument);

// Returns each file argument and, sorted by name, the images below each directory argument. Reports every file that it
// omits. It does not descend into `output_directory`.
std::vector<InputPath> find_inputs(std::span<const std::filesystem::path> arguments, const InputKind& kind,
                                   Console& console, const std::filesystem::path& output_directory = {});

}  // namespace subband::cli
