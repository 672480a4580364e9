#include "base/output_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <map>
#include <mutex>
#include <random>
#include <set>
#include <system_error>
#include <utility>

#include "base/fail.h"
#include "base/file_descriptor.h"
#include "base/fork.h"
#include "base/platform.h"
#include "base/text.h"

namespace subband {
namespace {

namespace fs = std::filesystem;

// More files than this share a syncfs. Fewer get an fsync each, which does not wait for other programs' writes.
constexpr size_t kMaxFsyncCount = 16;
constexpr size_t kBufferBytes = 16 << 10;

class TemporaryNames {
 public:
  fs::path make_path(const fs::path& directory) {
    const std::scoped_lock lock(mutex_);
    if (cleaned_directories_.insert(directory).second) remove_abandoned_files(directory);
    return directory / format_text("{}{}-{:x}.part", prefix_, getpid(), random_());
  }

 private:
  // A file is abandoned if its process is gone or, if that ran on another host, has not written to it for a day.
  void remove_abandoned_files(const fs::path& directory) const {
    std::error_code ignored;
    for (fs::directory_iterator entry(directory, ignored); entry != fs::end(entry); entry.increment(ignored)) {
      const std::string name = entry->path().filename();
      if (!is_temporary_name(name)) continue;
      const auto write_time = entry->last_write_time(ignored);
      const bool is_abandoned =
          name.starts_with(prefix_)
              ? kill(static_cast<pid_t>(std::strtol(&name[prefix_.size()], nullptr, 10)), 0) != 0 && errno == ESRCH
              : !ignored && write_time < fs::file_time_type::clock::now() - std::chrono::days(1);
      if (is_abandoned) fs::remove(entry->path(), ignored);
    }
  }

  std::mutex mutex_;
  std::set<fs::path> cleaned_directories_;
  std::string prefix_ = format_text(".subband-{}-", platform::get_pid_namespace_id());
  std::mt19937_64 random_{std::random_device{}()};
};

ProcessLocal<TemporaryNames> temporary_names;

// The functions below that return bool set errno when they return false.

// Fails with EEXIST if `path` exists.
bool link_unnamed_file(int descriptor, const std::string& path) {
  const std::string descriptor_path = platform::get_descriptor_path(descriptor);
  return linkat(AT_FDCWD, descriptor_path.c_str(), AT_FDCWD, path.c_str(), AT_SYMLINK_FOLLOW) == 0;
}

// Fails with EEXIST if `to` exists. In each branch the file system makes that decision atomically.
bool rename_without_replacing(const fs::path& from, const fs::path& to) {
  if (platform::rename_exclusively(from.c_str(), to.c_str())) return true;
  // NFS and many FUSE file systems lack that operation.
  if (errno != EINVAL && errno != ENOSYS) return false;
  const int error = link(from.c_str(), to.c_str()) == 0 ? 0 : errno;
  // NFS reports EEXIST for a retransmitted request that has succeeded.
  if (std::error_code ignored; error == 0 || fs::equivalent(from, to, ignored)) {
    unlink(from.c_str());
    return true;
  }
  errno = error;
  if (error != EPERM && error != ENOTSUP && error != ENOSYS) return false;
  // Without hard links, as on exFAT and object stores, an empty file reserves the name.
  if (!FileDescriptor(open(to.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600)).is_open()) return false;
  if (std::rename(from.c_str(), to.c_str()) == 0) return true;
  const int rename_error = errno;
  unlink(to.c_str());
  errno = rename_error;
  return false;
}

bool sync_directory(const fs::path& directory) {
  const FileDescriptor descriptor(open(directory.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  // EINVAL: this file system, such as SMB, has no directory state to sync.
  if (descriptor.is_open()) return platform::sync_file(descriptor.get()) || errno == EINVAL;
  if (errno != EACCES) return false;
  sync();  // A write-only directory cannot be opened.
  return true;
}

// An ancestor may have been created for this output by any thread or worker, so all that could have been are synced.
bool sync_ancestors(const fs::path& path, dev_t device, std::set<fs::path>& synced_directories) {
  const fs::path directory = path.parent_path();
  if (synced_directories.contains(directory)) return true;
  if (!sync_directory(directory)) return false;
  const fs::path parent = directory.parent_path();
  struct stat status{};
  const bool may_be_new = directory.has_relative_path() && stat(parent.c_str(), &status) == 0 &&
                          status.st_dev == device && faccessat(AT_FDCWD, parent.c_str(), W_OK, AT_EACCESS) == 0;
  if (may_be_new && !sync_ancestors(directory, device, synced_directories)) return false;
  synced_directories.insert(directory);
  return true;
}

}  // namespace

// The files of one `commit_all` that share a file system.
class OutputFile::CommitGroup {
 public:
  void add(OutputFile& file, std::exception_ptr& failure) {
    members_.emplace_back(&file, &failure);
    if (file.descriptor_ >= 0) descriptors_.push_back(file.descriptor());
  }

  void commit() {
    const bool syncs_file_system = descriptors_.size() > kMaxFsyncCount && platform::can_sync_file_system();
    const auto sync_file = [](OutputFile& file) {
      return file.descriptor_ < 0 || platform::sync_file(file.descriptor());
    };
    if (syncs_file_system) {
      sync_file_system();
      run_step([](OutputFile& file) { return file.descriptor_ < 0 || platform::check_write_back(file.descriptor()); });
    } else {
      run_step(sync_file);
    }
    run_step([](OutputFile& file) {
      file.publish();
      return true;
    });
    if (syncs_file_system) return sync_file_system();
    run_step(sync_file);  // The link count has changed.
    std::set<fs::path> synced_directories;
    run_step([&](OutputFile& file) {
      struct stat status{};  // On overlayfs a directory's device differs from that of its files.
      return stat(fs::path(file.path_).parent_path().c_str(), &status) == 0 &&
             sync_ancestors(file.path_, status.st_dev, synced_directories);
    });
  }

 private:
  // Calls `step` with each file that has not failed. It fails the file by throwing, or by returning false with errno.
  void run_step(const auto& step) {
    for (const auto& [file, failure] : members_) {
      try {
        if (!*failure && !step(*file)) file->fail_with_errno();
      } catch (const std::exception&) {
        *failure = std::current_exception();
      }
    }
  }

  void sync_file_system() {
    if (platform::sync_file_system(descriptors_.front())) return;
    run_step([error = errno](OutputFile&) {
      errno = error;
      return false;
    });
  }

  std::vector<std::pair<OutputFile*, std::exception_ptr*>> members_;
  std::vector<int> descriptors_;
};

OutputFile::OutputFile(const Destination& destination, OutputDirectories& directories)
    : path_(destination.path), overwrite_(destination.overwrite) {
  PermissionLimit limit = directories.prepare_output(destination.path, destination.source);
  if (overwrite_ && !limit.restrict_to(destination.path) && errno != ENOENT) fail_with_errno();

  const std::string directory = path_.substr(0, path_.rfind('/') + 1);
  const mode_t mode = limit.get_creation_mode();
  descriptor_ = platform::open_unnamed_file(directory.c_str(), mode);
  if (descriptor_ < 0) {
    temporary_path_ = temporary_names.get().make_path(destination.path.parent_path());
    descriptor_ = open(temporary_path_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    if (descriptor_ < 0) fail_with_errno();
  }
  try {
    limit.grant_group_access(descriptor_);
  } catch (const std::exception&) {
    release_file();  // The destructor does not run if a constructor throws.
    throw;
  }
}

OutputFile::~OutputFile() { release_file(); }

void OutputFile::release_file() const {
  if (descriptor_ >= 0) ::close(descriptor_);
  if (!temporary_path_.empty()) unlink(temporary_path_.c_str());
}

void OutputFile::write(const void* data, size_t size) {
  const std::span bytes(static_cast<const char*>(data), size);
  if (buffer_.size() + size > kBufferBytes) flush_buffer();
  if (size > kBufferBytes) return write_unbuffered(bytes);
  buffer_.insert(buffer_.end(), bytes.begin(), bytes.end());
}

void OutputFile::write_unbuffered(std::span<const char> bytes) const {
  while (!bytes.empty()) {
    const ssize_t count = ::write(descriptor_, bytes.data(), bytes.size());
    if (count < 0 && errno != EINTR) fail_with_errno();
    bytes = bytes.subspan(std::max<ssize_t>(count, 0));
  }
}

void OutputFile::flush_buffer() {
  write_unbuffered(buffer_);
  buffer_.clear();
}

void OutputFile::seek(uint64_t offset) {
  flush_buffer();
  if (lseek(descriptor_, static_cast<off_t>(offset), SEEK_SET) < 0) fail_with_errno();
}

void OutputFile::close() {
  write_unbuffered(std::exchange(buffer_, {}));
  struct stat status{};
  if (fstat(descriptor_, &status) != 0) fail_with_errno();
  device_ = status.st_dev;
  // An unnamed file exists only while it is open, and an image can have more planes than there are descriptors.
  int duplicate = temporary_path_.empty() ? fcntl(descriptor_, F_DUPFD_CLOEXEC, 0) : -1;
  if (duplicate >= sysconf(_SC_OPEN_MAX) / 2) ::close(std::exchange(duplicate, -1));
  if (duplicate < 0) {
    if (temporary_path_.empty()) link_to_temporary_path();
    // Network and FUSE file systems do not all pass syncfs on, and flush on close anyway.
    if (!platform::sync_file(descriptor_)) fail_with_errno();
  }
  // Some file systems report a failed write only here.
  if (::close(std::exchange(descriptor_, duplicate)) != 0) fail_with_errno();
}

fs::path OutputFile::get_temporary_path() const {
  return temporary_path_.empty() ? fs::path(platform::get_descriptor_path(descriptor())) : temporary_path_;
}

void OutputFile::link_to_temporary_path() {
  temporary_path_ = temporary_names.get().make_path(fs::path(path_).parent_path());
  if (!link_unnamed_file(descriptor(), temporary_path_)) fail_with_errno();
}

void OutputFile::publish() {
  if (temporary_path_.empty()) {
    if (link_unnamed_file(descriptor(), path_)) return;
    if (errno != EEXIST || !overwrite_) fail_with_errno();
    link_to_temporary_path();  // Only a rename replaces a file atomically.
  }
  const bool is_renamed = overwrite_ ? std::rename(temporary_path_.c_str(), path_.c_str()) == 0
                                     : rename_without_replacing(temporary_path_, path_);
  if (!is_renamed) fail_with_errno();
  temporary_path_.clear();
}

std::vector<std::exception_ptr> OutputFile::commit_all(std::span<OutputFile* const> files) {
  std::vector<std::exception_ptr> failures(files.size());
  std::map<dev_t, CommitGroup> groups;
  for (size_t index = 0; index < files.size(); ++index)
    groups[files[index]->device_].add(*files[index], failures[index]);
  for (auto& [device, group] : groups) group.commit();
  return failures;
}

void OutputFile::fail_with_errno() const {
  fail(ErrorCode::io, "cannot write {}: {}", path_, std::generic_category().message(errno));
}

bool is_temporary_name(std::string_view file_name) {
  return file_name.starts_with(".subband-") && file_name.ends_with(".part");
}

void sync_file_systems(std::span<const fs::path> paths) {
  std::set<dev_t> synced_devices;
  for (const fs::path& path : paths) {
    struct stat status{};
    if (stat(path.c_str(), &status) == 0 && !synced_devices.insert(status.st_dev).second) continue;
    const FileDescriptor descriptor(open(path.c_str(), O_RDONLY | O_CLOEXEC));
    if (!descriptor.is_open() || !platform::sync_file_system(descriptor.get())) {
      fail(ErrorCode::io, "cannot sync {}: {}", path.native(), std::generic_category().message(errno));
    }
  }
}

}  // namespace subband
