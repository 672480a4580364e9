// The calls for which POSIX has no counterpart, or only a slower one. platform/linux.cpp and platform/posix.cpp each
// implement all of them. A function that returns bool sets errno when it returns false.
#pragma once

#include <sys/types.h>

#include <cstddef>
#include <cstdint>
#include <string>

namespace subband::platform {

// Memory and threads.

// Requests huge pages for a page-aligned range.
void advise_huge_pages(void* memory, size_t bytes);
// Declares that the contents of a page-aligned range are no longer needed, so the system may reclaim its pages.
void advise_unused_pages(void* memory, size_t bytes);
// Makes malloc retain freed blocks of a few MiB for reuse. Call it before any other thread exists.
void retain_freed_memory();
// Returns the number of cores that this process may use, at least 1.
size_t count_available_cores();
void set_thread_name(const char* name);

// Processes.

// Returns a string that is equal for processes in which a PID names the same process. It may also differ for those.
std::string get_pid_namespace_id();
// Returns argv[0] if it contains a directory, or else the path of the executable. It is empty if neither is known.
std::string get_executable_path();
// Requests SIGTERM for this process when its parent terminates, where the system offers that. It is async-signal-safe.
void terminate_with_parent();

// Files.

// Starts reading a range into the page cache, and returns immediately.
void prefetch_file_range(int descriptor, uint64_t offset, uint64_t size);
// As pread, but does not wait for storage: the result is short, or -1, unless the range is known to be in the page
// cache.
ssize_t read_cached_range(int descriptor, void* destination, size_t size, uint64_t offset);
// Opens a new file without a name in `directory`, for writing. Returns -1 if the system or file system has none.
int open_unnamed_file(const char* directory, mode_t mode);
// Returns a path through which an unnamed file can be reopened, and linked with AT_SYMLINK_FOLLOW.
std::string get_descriptor_path(int descriptor);
// Renames atomically unless `to` exists (EEXIST). Fails with EINVAL or ENOSYS where that is not available.
bool rename_exclusively(const char* from, const char* to);

// Durability.

// Writes the file or directory to permanent storage.
bool sync_file(int descriptor);
// Whether `sync_file_system` waits for permanent storage and reports errors, so that it can replace `sync_file`.
bool can_sync_file_system();
// Writes the file system that contains `descriptor` to permanent storage.
bool sync_file_system(int descriptor);
// Returns false if writing the file failed during an earlier `sync_file_system`.
bool check_write_back(int descriptor);

// Permissions.

// Returns the umask without changing it, or 0077 if it is unknown.
mode_t get_umask();
// Lowers the rwx bits of the group class and of others to those that the ACL of `path` grants to all of that class.
// Returns whether `path` has an ACL.
bool restrict_to_acl(const char* path, mode_t& group_bits, mode_t& other_bits);
// Removes the ACL entries that a wider group mode would enable. Returns true if none remains.
bool remove_acl(int descriptor);

}  // namespace subband::platform
