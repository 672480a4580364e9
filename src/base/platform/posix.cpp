// The platform layer for macOS and other POSIX systems. It ignores the advisory calls.
#include <fcntl.h>
#include <unistd.h>
#ifdef __APPLE__
#include <sys/acl.h>
#endif

#include <algorithm>
#include <array>
#include <cerrno>
#include <functional>
#include <string_view>
#include <thread>

#include "base/platform.h"

namespace subband::platform {

void advise_huge_pages(void* /*memory*/, size_t /*bytes*/) {}

void advise_unused_pages(void* /*memory*/, size_t /*bytes*/) {}

void retain_freed_memory() {}

size_t count_available_cores() { return std::max(std::thread::hardware_concurrency(), 1U); }

void set_thread_name(const char* /*name*/) {}

std::string get_pid_namespace_id() {
  std::array<char, 256> host_name{};
  gethostname(host_name.data(), host_name.size() - 1);
  return std::to_string(std::hash<std::string_view>{}(host_name.data()));
}

std::string get_executable_path() { return {}; }

void terminate_with_parent() {}

void prefetch_file_range(int /*descriptor*/, uint64_t /*offset*/, uint64_t /*size*/) {}

ssize_t read_cached_range(int /*descriptor*/, void* /*destination*/, size_t /*size*/, uint64_t /*offset*/) {
  return -1;
}

int open_unnamed_file(const char* /*directory*/, mode_t /*mode*/) { return -1; }

std::string get_descriptor_path(int descriptor) { return "/dev/fd/" + std::to_string(descriptor); }

bool rename_exclusively(const char* /*from*/, const char* /*to*/) {
  errno = ENOSYS;
  return false;
}

bool sync_file(int descriptor) {
#ifdef F_FULLFSYNC
  // On macOS, fsync leaves the data in the drive's cache. Some file systems do not support the full sync.
  if (fcntl(descriptor, F_FULLFSYNC) == 0) return true;
  if (errno != ENOTSUP && errno != EINVAL && errno != ENOTTY) return false;
#endif
  return fsync(descriptor) == 0;
}

// POSIX allows sync to return before the data is written.
bool can_sync_file_system() { return false; }

bool sync_file_system(int /*descriptor*/) {
  sync();
  return true;
}

bool check_write_back(int descriptor) { return sync_file(descriptor); }

mode_t get_umask() { return 0077; }

// POSIX itself has only the mode bits. An ACL of macOS may deny anyone what they allow.
bool restrict_to_acl([[maybe_unused]] const char* path, [[maybe_unused]] mode_t& group_bits,
                     [[maybe_unused]] mode_t& other_bits) {
#ifdef __APPLE__
  if (const acl_t acl = acl_get_file(path, ACL_TYPE_EXTENDED)) {
    acl_free(acl);
    group_bits = other_bits = 0;
    return true;
  }
#endif
  return false;
}

bool remove_acl(int /*descriptor*/) {
  errno = ENOSYS;
  return false;
}

}  // namespace subband::platform
