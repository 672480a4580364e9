#include <fcntl.h>
#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>
#include <malloc.h>
#include <pthread.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <fstream>
#include <random>
#include <span>
#include <string_view>
#include <thread>

#include "base/geometry.h"
#include "base/platform.h"

namespace subband::platform {
namespace {

constexpr const char* kAccessAcl = "system.posix_acl_access";

}  // namespace

void advise_huge_pages(void* memory, size_t bytes) { madvise(memory, bytes, MADV_HUGEPAGE); }

void advise_unused_pages(void* memory, size_t bytes) { madvise(memory, bytes, MADV_FREE); }

void retain_freed_memory() {
  // NOLINTBEGIN(concurrency-mt-unsafe): no other thread exists yet
  mallopt(M_MMAP_THRESHOLD, 4 << 20);
  mallopt(M_TRIM_THRESHOLD, 128 << 20);
  // NOLINTEND(concurrency-mt-unsafe)
}

size_t count_available_cores() {
  cpu_set_t mask;
  const size_t cores =
      sched_getaffinity(0, sizeof mask, &mask) == 0 ? CPU_COUNT(&mask) : std::thread::hardware_concurrency();
  // The CPU quota of cgroup v2, or else v1. Without a quota, their files contain "max" and -1.
  long quota = 0;
  long period = 0;
  if (!(std::ifstream("/sys/fs/cgroup/cpu.max") >> quota >> period)) {
    std::ifstream("/sys/fs/cgroup/cpu/cpu.cfs_quota_us") >> quota;
    std::ifstream("/sys/fs/cgroup/cpu/cpu.cfs_period_us") >> period;
  }
  return std::max<size_t>(1, quota > 0 && period > 0 ? std::min<size_t>(cores, ceil_div(quota, period)) : cores);
}

void set_thread_name(const char* name) { pthread_setname_np(pthread_self(), name); }

std::string get_pid_namespace_id() {
  std::string boot_id;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot_id;
  struct stat pid_namespace{};
  if (stat("/proc/self/ns/pid", &pid_namespace) != 0) pid_namespace.st_ino = std::random_device{}();
  return boot_id.substr(0, 8) + std::to_string(pid_namespace.st_ino);
}

std::string get_executable_path() {
  return std::string_view(program_invocation_name).contains('/') ? program_invocation_name : "/proc/self/exe";
}

void terminate_with_parent() { prctl(PR_SET_PDEATHSIG, SIGTERM); }

void prefetch_file_range(int descriptor, uint64_t offset, uint64_t size) {
  posix_fadvise(descriptor, static_cast<off_t>(offset), static_cast<off_t>(size), POSIX_FADV_WILLNEED);
}

ssize_t read_cached_range(int descriptor, void* destination, size_t size, uint64_t offset) {
  const iovec buffer{destination, size};
  return preadv2(descriptor, &buffer, 1, static_cast<off_t>(offset), RWF_NOWAIT);
}

int open_unnamed_file(const char* directory, mode_t mode) {
  // An unnamed file can only be linked through /proc.
  static const bool has_proc = access("/proc/self/fd", F_OK) == 0;
  return has_proc ? open(directory, O_TMPFILE | O_WRONLY | O_CLOEXEC, mode) : -1;
}

std::string get_descriptor_path(int descriptor) { return "/proc/self/fd/" + std::to_string(descriptor); }

bool rename_exclusively(const char* from, const char* to) {
  return renameat2(AT_FDCWD, from, AT_FDCWD, to, RENAME_NOREPLACE) == 0;
}

bool sync_file(int descriptor) { return fsync(descriptor) == 0; }

bool can_sync_file_system() { return true; }

bool sync_file_system(int descriptor) { return syncfs(descriptor) == 0; }

// Before Linux 5.8 syncfs reports no write-back errors. This call has nothing left to write, and does report them.
bool check_write_back(int descriptor) { return sync_file_range(descriptor, 0, 0, SYNC_FILE_RANGE_WAIT_AFTER) == 0; }

// umask(2) can only read the mask by changing it, which would race with other threads.
mode_t get_umask() {
  std::ifstream status("/proc/self/status");
  for (std::string line; std::getline(status, line);) {
    if (line.starts_with("Umask:")) return static_cast<mode_t>(std::strtoul(&line[6], nullptr, 8));
  }
  return 0077;
}

// With an ACL the group bits of st_mode are only its mask, and a named entry can deny what `other_bits` allows.
bool restrict_to_acl(const char* path, mode_t& group_bits, mode_t& other_bits) {
  struct {
    posix_acl_xattr_header header;
    std::array<posix_acl_xattr_entry, 64> entries;
  } acl{};
  const ssize_t size = getxattr(path, kAccessAcl, &acl, sizeof(acl));
  if (size < 0 && errno != ENODATA && errno != ENOTSUP) {
    group_bits = other_bits = 0;
    return true;
  }
  if (size <= 0) return false;
  const mode_t mask = group_bits;
  for (const auto& entry : std::span(acl.entries).first((size - sizeof(acl.header)) / sizeof(acl.entries[0]))) {
    if (entry.e_tag == ACL_USER || entry.e_tag == ACL_GROUP_OBJ) group_bits &= entry.e_perm;
    if (entry.e_tag == ACL_USER || entry.e_tag == ACL_GROUP) other_bits &= entry.e_perm & mask;
  }
  return true;
}

bool remove_acl(int descriptor) {
  return fremovexattr(descriptor, kAccessAcl) == 0 || errno == ENODATA || errno == ENOTSUP;
}

}  // namespace subband::platform
