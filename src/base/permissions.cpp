#include "base/permissions.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <string>
#include <system_error>

#include "base/fail.h"
#include "base/file_descriptor.h"
#include "base/platform.h"

namespace subband {
namespace {

namespace fs = std::filesystem;

constexpr mode_t kGroupAndOtherRead = 0055;

bool has_acl(const fs::path& path) {
  mode_t unused_bits = 0;
  return platform::restrict_to_acl(path.c_str(), unused_bits, unused_bits);
}

// Whether the directory `guard` denies search permission to everyone to whom `directory` denies it.
bool excludes_same_users(const fs::path& guard, const struct stat& directory, mode_t search_bits) {
  struct stat status{};
  if (stat(guard.c_str(), &status) != 0) return false;
  if (status.st_uid != directory.st_uid && status.st_uid != geteuid()) return false;
  const mode_t guard_bits = status.st_mode & (S_IXGRP | S_IXOTH);
  // With an ACL, the group bits admit named users too.
  return guard_bits == 0 || ((guard_bits & ~search_bits) == 0 && status.st_gid == directory.st_gid && !has_acl(guard));
}

// Returns `directory` and its ancestors. `directory` must be absolute.
std::vector<fs::path> list_ancestors(const fs::path& directory) {
  std::vector<fs::path> ancestors{directory};
  while (ancestors.back().has_relative_path()) ancestors.push_back(ancestors.back().parent_path());
  return ancestors;
}

void create_restricted_directories(const fs::path& directory, const fs::path& source_directory) {
  if (std::error_code absent; !directory.has_relative_path() || fs::is_directory(directory, absent)) return;
  create_restricted_directories(directory.parent_path(), source_directory / "..");
  PermissionLimit limit(0777);
  limit.restrict_to_searchers(source_directory, directory.parent_path());
  const mode_t mode = limit.restrict_to(source_directory) ? limit.get_creation_mode() : S_IRWXU;
  if (mkdir(directory.c_str(), mode) != 0) {
    const int error = errno;
    if (std::error_code absent; error == EEXIST && fs::is_directory(directory, absent)) return;
    fail(ErrorCode::io, "cannot create the directory {}: {}", directory.native(),
         std::generic_category().message(error));
  }
  if (!limit.depends_on_group()) return;
  const FileDescriptor created(open(directory.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
  if (created.is_open()) limit.grant_group_access(created.get());
}

// Includes the last separator. Unlike fs::path::parent_path, this does not allocate each component.
std::string get_directory_prefix(const fs::path& path) { return path.native().substr(0, path.native().rfind('/') + 1); }

}  // namespace

bool PermissionLimit::restrict_to(const fs::path& path) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0) return false;
  restrict_to(path, status);
  return true;
}

void PermissionLimit::restrict_to(const fs::path& path, const struct stat& status) {
  Reference& reference = references_.emplace_back(status.st_gid, (status.st_mode >> 3) & 7, status.st_mode & 7);
  if ((status.st_mode & kGroupAndOtherRead) != 0)
    platform::restrict_to_acl(path.c_str(), reference.group_bits, reference.other_bits);
}

void PermissionLimit::restrict_to_searchers(const fs::path& source_directory, const fs::path& output_directory) {
  // A default Reference admits only the owner, which is the safe answer for a directory that cannot be examined.
  std::error_code error;
  const fs::path canonical_directory = fs::canonical(source_directory, error);
  if (error) references_.emplace_back();
  if (error) return;
  std::vector<fs::path> directories = list_ancestors(canonical_directory);
  std::vector<fs::path> guards = list_ancestors(output_directory);
  // A common ancestor protects both files alike, so it neither restricts the output nor excuses a difference below it.
  while (!directories.empty() && !guards.empty() && directories.back() == guards.back()) {
    directories.pop_back();
    guards.pop_back();
  }
  for (const fs::path& directory : directories) {
    struct stat status{};
    if (stat(directory.c_str(), &status) != 0) status = {};
    restrict_to(directory, status);
    Reference& reference = references_.back();
    const mode_t search_bits = (reference.group_bits & S_IXOTH) << 3 | (reference.other_bits & S_IXOTH);
    // Search permission alone gives access to a file whose name is known.
    reference.group_bits = (search_bits & S_IXGRP) != 0 ? 7 : 0;
    reference.other_bits = (search_bits & S_IXOTH) != 0 ? 7 : 0;
    const auto is_guard = [&](const fs::path& guard) { return excludes_same_users(guard, status, search_bits); };
    if (search_bits == (S_IXGRP | S_IXOTH) || std::ranges::any_of(guards, is_guard)) references_.pop_back();
  }
}

mode_t PermissionLimit::compute_mode(gid_t group) const {
  mode_t group_bits = 7;
  mode_t other_bits = 7;
  for (const Reference& reference : references_) {
    // Under another group, a user of either class may belong to either class of the reference.
    const mode_t common_bits = (reference.group_bits & reference.other_bits) | S_IWOTH;
    const mode_t allowed_bits = group == reference.group ? 7 : common_bits;
    group_bits &= reference.group_bits & allowed_bits;
    other_bits &= reference.other_bits & allowed_bits;
  }
  const auto drop_write_only = [](mode_t bits) { return (bits & S_IROTH) != 0 ? bits : bits & S_IXOTH; };
  return default_mode_ & (S_IRWXU | drop_write_only(group_bits) << 3 | drop_write_only(other_bits));
}

gid_t PermissionLimit::choose_group() const {
  for (const Reference& reference : references_) {
    if (compute_mode(reference.group) != get_creation_mode()) return reference.group;
  }
  return kUnknownGroup;
}

bool PermissionLimit::depends_on_group() const { return choose_group() != kUnknownGroup; }

void PermissionLimit::grant_group_access(int descriptor) const {
  const gid_t group = choose_group();
  struct stat status{};
  if (group == kUnknownGroup || fchown(descriptor, static_cast<uid_t>(-1), group) != 0) return;
  // Some file systems accept fchown and ignore it.
  if (fstat(descriptor, &status) != 0 || status.st_gid != group) return;
  // The group bits would also enable the named entries of an inherited ACL.
  if (!platform::remove_acl(descriptor)) return;
  fchmod(descriptor, (compute_mode(group) & ~platform::get_umask()) | (status.st_mode & S_ISGID));
}

PermissionLimit OutputDirectories::prepare_output(const fs::path& output, const fs::path& source) {
  if (source.empty()) {
    create_restricted_directories(output.parent_path(), source);
    return PermissionLimit(S_IRUSR | S_IWUSR);
  }
  struct stat status{};
  const bool is_link = lstat(source.c_str(), &status) == 0 && S_ISLNK(status.st_mode);
  if ((is_link || status.st_mode == 0) && stat(source.c_str(), &status) != 0) {
    fail(ErrorCode::io, "cannot open {}: {}", source.native(), std::generic_category().message(errno));
  }
  // The directories that protect a link's target are its own. If it has no path, those of the link apply.
  std::error_code error;
  const fs::path target = is_link ? fs::canonical(source, error) : fs::path();
  std::pair key(get_directory_prefix(target.empty() ? source : target), get_directory_prefix(output));

  std::unique_lock lock(mutex_);
  auto entry = limits_.find(key);
  if (entry == limits_.end()) {
    create_restricted_directories(output.parent_path(), get_directory_prefix(source) + ".");
    PermissionLimit directory_limit(0666);
    directory_limit.restrict_to_searchers(key.first + ".", output.parent_path());
    entry = limits_.emplace(std::move(key), std::move(directory_limit)).first;
  }
  PermissionLimit limit = entry->second;
  lock.unlock();
  limit.restrict_to(source, status);
  return limit;
}

}  // namespace subband
