// Detection of multi-file slide formats, some of whose files look like standalone images.
#pragma once

#include <filesystem>
#include <map>
#include <string>

namespace subband {

// An instance caches its directory listings, so it reads each directory at most once.
class SlideFileDetector {
 public:
  // Throws `unsupported` if `path` is the index file of such a slide, or one of its data files that is not an image.
  static void reject_index_file(const std::filesystem::path& path);
  // As `reject_index_file`, and also throws for an image that an index file in the same directory lists.
  void reject_slide_file(const std::filesystem::path& path);

 private:
  // Maps a directory and the lowercase name of a listed file to the name of the index file.
  std::map<std::string, std::map<std::string, std::string>> listed_files_;
};

// Whether `path` has the suffix of the index file of an MRXS or VMS slide.
bool is_slide_index(const std::filesystem::path& path);

// Returns the extension without its dot, such as "jp2" for "a.JP2".
std::string get_lowercase_suffix(const std::filesystem::path& path);

}  // namespace subband
