#include "base/slide_files.h"

#include <algorithm>
#include <fstream>
#include <system_error>

#include "base/fail.h"

namespace subband {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMaxIndexBytes = 64 << 10;

std::string to_lower_case(std::string text) {
  for (char& letter : text) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return text;
}

// Returns an empty string if `suffix` is not that of an index file.
std::string_view get_format_name(std::string_view suffix) {
  if (suffix == "mrxs") return "MIRAX (MRXS)";
  if (suffix == "vms") return "Hamamatsu VMS";
  if (suffix == "vmu") return "Hamamatsu VMU";
  return suffix == "vsi" ? "Olympus VSI" : "";
}

// A Hamamatsu index is an INI file with entries such as "ImageFile(1,0)=slide(1,0).jpg".
void add_listed_files(const fs::path& index_path, std::map<std::string, std::string>& listed_files) {
  std::string text(kMaxIndexBytes, '\0');
  text.resize(std::ifstream(index_path, std::ios::binary).read(text.data(), kMaxIndexBytes).gcount());
  for (size_t offset = text.find('='); offset != std::string::npos; offset = text.find('=', offset)) {
    const size_t begin = std::min(text.find_first_not_of(" \t", offset + 1), text.size());
    offset = std::min(text.find_first_of("\r\n", begin), text.size());
    std::string name = text.substr(begin, offset - begin);
    name.erase(name.find_last_not_of(" \t") + 1);
    listed_files.emplace(to_lower_case(name), index_path.filename());
  }
}

std::map<std::string, std::string> find_listed_files(const fs::path& directory) {
  std::map<std::string, std::string> listed_files;
  std::error_code ignored;
  for (fs::directory_iterator entry(directory, ignored); entry != fs::end(entry); entry.increment(ignored)) {
    const std::string suffix = get_lowercase_suffix(entry->path());
    if ((suffix == "vms" || suffix == "vmu") && entry->is_regular_file(ignored)) {
      add_listed_files(entry->path(), listed_files);
    }
  }
  return listed_files;
}

}  // namespace

void SlideFileDetector::reject_index_file(const fs::path& path) {
  const std::string suffix = get_lowercase_suffix(path);
  if (const std::string_view format = get_format_name(suffix); !format.empty()) {
    fail(ErrorCode::unsupported,
         "{} slides are not supported: this file holds at most a preview, and the image is in other files", format);
  }
  if (std::error_code absent; suffix == "dat" && fs::exists(path.parent_path() / "Slidedat.ini", absent)) {
    fail(ErrorCode::unsupported, "{} slides are not supported, and this is a data file of one",
         get_format_name("mrxs"));
  }
}

void SlideFileDetector::reject_slide_file(const fs::path& path) {
  reject_index_file(path);
  const std::string suffix = get_lowercase_suffix(path);
  if (suffix != "jpg" && suffix != "jpeg") return;
  const auto [directory, is_new] = listed_files_.try_emplace(path.parent_path());
  if (is_new) directory->second = find_listed_files(path.parent_path() / ".");
  if (const auto found = directory->second.find(to_lower_case(path.filename())); found != directory->second.end()) {
    fail(ErrorCode::unsupported, "{} slides are not supported, and this file is part of {}",
         get_format_name(get_lowercase_suffix(found->second)), found->second);
  }
}

bool is_slide_index(const fs::path& path) {
  const std::string suffix = get_lowercase_suffix(path);
  return suffix == "mrxs" || suffix == "vms";
}

std::string get_lowercase_suffix(const fs::path& path) { return to_lower_case(path.extension().string().erase(0, 1)); }

}  // namespace subband
