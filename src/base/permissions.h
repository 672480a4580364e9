// Permissions for new files and directories that grant no more read access than existing ones do.
#pragma once

#include <sys/stat.h>

#include <filesystem>
#include <map>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

namespace subband {

// An upper bound on the group and other permissions of a new file or directory. Its owner is not restricted.
class PermissionLimit {
 public:
  // `default_mode` is 0666 for a file and 0777 for a directory. The umask applies as well.
  explicit PermissionLimit(mode_t default_mode) : default_mode_(default_mode) {}

  // Lowers the limit to the permissions of `path`. Returns false and sets errno if `path` cannot be examined.
  bool restrict_to(const std::filesystem::path& path);
  // Like the above, with the result of stat(2) for `path`.
  void restrict_to(const std::filesystem::path& path, const struct stat& status);
  // Lowers the limit to the users who can search `source_directory` and all its ancestors. It ignores a directory if
  // `output_directory`, which must exist and be canonical, or one of its ancestors excludes the same users.
  void restrict_to_searchers(const std::filesystem::path& source_directory,
                             const std::filesystem::path& output_directory);

  // A mode that is within the limit whichever group the new file gets.
  [[nodiscard]] mode_t get_creation_mode() const { return compute_mode(kUnknownGroup); }
  // Whether `grant_group_access` can add anything to `get_creation_mode`.
  [[nodiscard]] bool depends_on_group() const;
  // Moves a new file to the reference file's group and widens its mode to match. On failure the mode stays narrow.
  void grant_group_access(int descriptor) const;

 private:
  static constexpr auto kUnknownGroup = static_cast<gid_t>(-1);

  struct Reference {
    gid_t group = 0;
    // Each holds the three rwx bits of its permission class.
    mode_t group_bits = 0;
    mode_t other_bits = 0;
  };

  [[nodiscard]] mode_t compute_mode(gid_t group) const;
  [[nodiscard]] gid_t choose_group() const;

  mode_t default_mode_;
  std::vector<Reference> references_;
};

// Creates output directories, and remembers the limit for each pair of a source and an output directory. An instance
// serves one run, since it does not notice a later change of permissions. Thread-safe.
class OutputDirectories {
 public:
  // Creates the missing ancestors of the canonical path `output`, and returns the limit for that file. A new directory
  // is limited by the ancestor of `source` at the same height. An empty `source` stands for unknown permissions, and
  // limits the file to its owner. Throws the `io` error.
  PermissionLimit prepare_output(const std::filesystem::path& output, const std::filesystem::path& source);

 private:
  std::mutex mutex_;
  std::map<std::pair<std::string, std::string>, PermissionLimit> limits_;
};

}  // namespace subband
