#include "base/file_checks.h"

#include "base/file_view.h"

namespace subband {

namespace fs = std::filesystem;

std::string read_prefix(const fs::path& path, size_t max_size) {
  return std::string(FileView(path).read_up_to(0, max_size));
}

bool has_content(const fs::path& path, std::span<const uint8_t> expected) {
  FileView file(path);
  if (file.size() != expected.size()) return false;
  const std::string_view bytes(reinterpret_cast<const char*>(expected.data()), expected.size());
  for (size_t offset = 0; offset < bytes.size(); offset += FileView::kCompareBytes) {
    if (file.read_up_to(offset, FileView::kCompareBytes) != bytes.substr(offset, FileView::kCompareBytes)) return false;
  }
  return true;
}

bool have_equal_content(const fs::path& first, const fs::path& second) {
  FileView first_file(first);
  FileView second_file(second);
  return first_file.size() == second_file.size() && first_file.matches_range(0, second_file, {0, second_file.size()});
}

}  // namespace subband
