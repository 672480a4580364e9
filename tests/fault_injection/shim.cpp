#include "shim.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>

extern "C" {
void* __libc_malloc(size_t bytes);
void* __libc_memalign(size_t alignment, size_t bytes);
// These are defined if a sanitizer runtime is linked.
[[gnu::weak]] void* __interceptor_malloc(size_t bytes);
[[gnu::weak]] void* __interceptor_memalign(size_t alignment, size_t bytes);
}

namespace shim {
namespace {

std::atomic<Kind> armed_kind = Kind::none;
std::atomic<int64_t> remaining_calls = 0;
std::atomic<bool> is_preloaded = false;

bool should_fail(Kind kind) {
  if (armed_kind != kind) return false;
  const int64_t remaining = remaining_calls--;
  if (remaining == 0 && is_preloaded) syscall(SYS_write, 1, "[fault]", 7);
  return remaining == 0 || (remaining < 0 && (kind == Kind::exhaustion || kind == Kind::thread_exhaustion));
}

bool set_errno_if(int error, bool condition) {
  if (condition) errno = error;
  return condition;
}

bool should_fail_allocation() {
  return set_errno_if(ENOMEM, should_fail(Kind::allocation) || should_fail(Kind::exhaustion));
}

bool should_fail_file_call(int error) {
  if (should_fail(Kind::kill)) std::raise(SIGKILL);
  return set_errno_if(error, should_fail(Kind::file));
}

template <class Result, class... Arguments>
Result call_next(const char* interceptor, const char* name, Arguments... arguments) {
  // A failed `dlsym` allocates, so look for the interceptor only if a sanitizer is present.
  void* const function = __interceptor_malloc != nullptr ? dlsym(RTLD_DEFAULT, interceptor) : nullptr;
  return reinterpret_cast<Result (*)(Arguments...)>(function != nullptr ? function
                                                                        : dlsym(RTLD_NEXT, name))(arguments...);
}

const char* get_environment_variable(const char* name) { return getenv(name); }  // NOLINT(concurrency-mt-unsafe)

// The functions below use raw system calls, which bypass fault injection and counting.

// Appends `call` and `path` to the SUBBAND_TRACE file if `result` is 0. Returns `result`.
int trace_call(int result, const char* call, const char* path) {
  const char* const trace_path = get_environment_variable("SUBBAND_TRACE");
  if (trace_path == nullptr || result != 0) return result;
  std::array<char, 8192> line{};
  const int size = snprintf(line.data(), line.size(), "%s %s\n", call, path);
  const long trace = syscall(SYS_openat, AT_FDCWD, trace_path, O_WRONLY | O_CREAT | O_APPEND, 0600);
  syscall(SYS_write, trace, line.data(), size);
  syscall(SYS_close, trace);
  return result;
}

// Traces the inode number and size of a file, which identify it before it has a name.
int trace_descriptor(int result, const char* call, int descriptor) {
  if (result != 0) return result;
  struct stat status{};
  fstat(descriptor, &status);
  std::array<char, 64> text{};
  snprintf(text.data(), text.size(), "%ju:%jd", static_cast<uintmax_t>(status.st_ino),
           static_cast<intmax_t>(status.st_size));
  return trace_call(result, call, text.data());
}

void create_conflicting_file(const char* path) {
  if (get_environment_variable("SUBBAND_RACE") == nullptr || strstr(path, ".part") != nullptr) return;
  const long file = syscall(SYS_openat, AT_FDCWD, path, O_WRONLY | O_CREAT | O_EXCL, 0600);
  if (file < 0) return;
  syscall(SYS_write, file, "rival", 5);
  syscall(SYS_close, file);
}

}  // namespace

void fail_after(Kind kind, int64_t calls) {
  remaining_calls = calls;
  armed_kind = kind;
}

bool disarm() { return armed_kind.exchange(Kind::none) != Kind::none && remaining_calls < 0; }

}  // namespace shim

#define NEXT(Result, name, ...) shim::call_next<Result>("__interceptor_" #name, #name, __VA_ARGS__)

// Defines the symbol under another C++ name, so that its signature need not match the C library's declaration.
#define REPLACE(Result, name, ...)                                              \
  [[gnu::visibility("default")]] Result replace_##name(__VA_ARGS__) asm(#name); \
  Result replace_##name(__VA_ARGS__)

REPLACE(void*, malloc, size_t bytes) {
  if (shim::should_fail_allocation()) return nullptr;
  return __interceptor_malloc != nullptr ? __interceptor_malloc(bytes) : __libc_malloc(bytes);
}

REPLACE(int, posix_memalign, void** memory, size_t alignment, size_t bytes) {
  if (shim::should_fail_allocation()) return ENOMEM;
  *memory = (__interceptor_memalign != nullptr ? __interceptor_memalign : __libc_memalign)(alignment, bytes);
  return *memory != nullptr ? 0 : ENOMEM;
}

REPLACE(int, pthread_create, void* thread, const void* attributes, void* (*start)(void*), void* argument) {
  if (shim::should_fail(shim::Kind::thread) || shim::should_fail(shim::Kind::thread_exhaustion)) return EAGAIN;
  return NEXT(int, pthread_create, thread, attributes, start, argument);
}

// Arm the fault at the CLI's first `stat`, which skips the thousands of allocations of argument parsing.
REPLACE(int, stat, const char* path, void* status) {
  char* fault = getenv("SUBBAND_FAULT");  // NOLINT(concurrency-mt-unsafe)
  if (fault != nullptr && !shim::is_preloaded.exchange(true)) {
    const auto kind = static_cast<shim::Kind>(strtol(fault, &fault, 10));
    shim::fail_after(kind, strtol(fault, nullptr, 10));
  }
  return NEXT(int, stat, path, status);
}

REPLACE(int, open, const char* path, int flags, mode_t mode) {
  const bool is_unnamed = (flags & O_TMPFILE) == O_TMPFILE;
  const bool emulates_nfs = shim::get_environment_variable("SUBBAND_LIKE_NFS") != nullptr;
  if ((flags & O_EXCL) != 0) shim::create_conflicting_file(path);
  if (shim::set_errno_if(EOPNOTSUPP, is_unnamed && emulates_nfs)) return -1;
  return shim::should_fail_file_call(EMFILE) ? -1 : NEXT(int, open, path, flags, mode);
}

REPLACE(void*, fopen, const char* path, const char* mode) {
  return shim::should_fail_file_call(EMFILE) ? nullptr : NEXT(void*, fopen, path, mode);
}

REPLACE(ssize_t, pread, int file, void* to, size_t bytes, off_t offset) {
  return shim::should_fail_file_call(EIO) ? -1 : NEXT(ssize_t, pread, file, to, bytes, offset);
}

REPLACE(ssize_t, read, int file, void* to, size_t bytes) {
  return shim::should_fail_file_call(EIO) ? -1 : NEXT(ssize_t, read, file, to, bytes);
}

REPLACE(ssize_t, write, int file, const void* from, size_t bytes) {
  return shim::should_fail_file_call(ENOSPC) ? -1 : NEXT(ssize_t, write, file, from, bytes);
}

REPLACE(size_t, fwrite, const void* from, size_t size, size_t count, void* stream) {
  return stream != stdout && shim::should_fail_file_call(ENOSPC) ? 0 : NEXT(size_t, fwrite, from, size, count, stream);
}

REPLACE(int, fflush, void* stream) {
  return stream != stdout && shim::should_fail_file_call(ENOSPC) ? -1 : NEXT(int, fflush, stream);
}

// OutputFile::close calls this after its last write.
REPLACE(int, fstat, int file, struct stat* status) {
  const bool is_output = (fcntl(file, F_GETFL) & O_ACCMODE) == O_WRONLY && file > STDERR_FILENO;
  if (shim::get_environment_variable("SUBBAND_CORRUPT") != nullptr && is_output) syscall(SYS_pwrite64, file, "?", 1, 0);
  return NEXT(int, fstat, file, status);
}

REPLACE(int, fclose, void* stream) {
  const int status = NEXT(int, fclose, stream);
  return shim::should_fail_file_call(EDQUOT) ? -1 : status;
}

REPLACE(int, mkdir, const char* path, mode_t mode) {
  return shim::should_fail_file_call(ENOSPC) ? -1 : NEXT(int, mkdir, path, mode);
}

REPLACE(int, fsync, int file) {
  return shim::should_fail_file_call(EIO) ? -1 : shim::trace_descriptor(NEXT(int, fsync, file), "fsync", file);
}

REPLACE(int, syncfs, int file) {
  return shim::should_fail_file_call(EIO) ? -1 : shim::trace_descriptor(NEXT(int, syncfs, file), "syncfs", file);
}

REPLACE(int, linkat, int from_directory, const char* from, int to_directory, const char* to, int flags) {
  if (shim::should_fail_file_call(ENOSPC)) return -1;
  shim::create_conflicting_file(to);
  return shim::trace_call(NEXT(int, linkat, from_directory, from, to_directory, to, flags), "name", to);
}

REPLACE(int, link, const char* from, const char* to) {
  if (shim::set_errno_if(EPERM, shim::get_environment_variable("SUBBAND_NO_LINKS") != nullptr) ||
      shim::should_fail_file_call(ENOSPC))
    return -1;
  shim::create_conflicting_file(to);
  return shim::trace_call(NEXT(int, link, from, to), "name", to);
}

REPLACE(int, rename, const char* from, const char* to) {
  if (shim::should_fail_file_call(EIO)) return -1;
  shim::create_conflicting_file(to);
  return shim::trace_call(NEXT(int, rename, from, to), "name", to);
}

REPLACE(int, renameat2, int from_directory, const char* from, int to_directory, const char* to, unsigned flags) {
  if (shim::set_errno_if(EINVAL, shim::get_environment_variable("SUBBAND_LIKE_NFS") != nullptr) ||
      shim::should_fail_file_call(EIO))
    return -1;
  shim::create_conflicting_file(to);
  return shim::trace_call(NEXT(int, renameat2, from_directory, from, to_directory, to, flags), "name", to);
}
