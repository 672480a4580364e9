// Atomic and durable outputs, for the CLI and the Python package. The library itself writes no file.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <exception>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/permissions.h"

namespace subband {

struct Destination {
  // Absolute, with symbolic links resolved.
  std::filesystem::path path;
  // The output is no more readable than this file, nor than the file that it replaces.
  std::filesystem::path source;
  bool overwrite = false;
};

// A file that has no name until it is committed, so that even a killed process leaves nothing. On a file system without
// O_TMPFILE it has a temporary name beside its destination, and is removed unless it is committed.
class OutputFile {
 public:
  OutputFile(const Destination& destination, OutputDirectories& directories);
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();

  void write(const void* data, size_t size);
  void seek(uint64_t offset);
  // For a library that writes and seeks by itself. Its writes must not be mixed with `write`, which buffers.
  [[nodiscard]] int descriptor() const { return descriptor_; }
  // Flushes the buffer. No write may follow.
  void close();
  // A path under which the closed file can be opened for reading until it is committed.
  [[nodiscard]] std::filesystem::path get_temporary_path() const;

  // Syncs the data of closed files, gives them their names, and syncs their directories. Many files share each sync.
  // Returns each file's failure, or null.
  static std::vector<std::exception_ptr> commit_all(std::span<OutputFile* const> files);

  // Throws the `io` error that errno describes.
  [[noreturn]] void fail_with_errno() const;

 private:
  class CommitGroup;

  void write_unbuffered(std::span<const char> bytes) const;
  void flush_buffer();
  void release_file() const;
  void link_to_temporary_path();
  void publish();

  // A string, because copying a std::filesystem::path allocates each component.
  std::string path_;
  bool overwrite_;
  // Empty for a file without a name.
  std::filesystem::path temporary_path_;
  // It keeps an unnamed file alive after `close`. It is -1 once the file is closed and synced under `temporary_path_`.
  int descriptor_ = -1;
  std::vector<char> buffer_;
  dev_t device_ = 0;
};

// Whether `get_file_name` is that of an uncommitted OutputFile.
bool is_temporary_name(std::string_view file_name);

// Syncs each file system that holds one of `paths`, once. Throws the `io` error.
void sync_file_systems(std::span<const std::filesystem::path> paths);

}  // namespace subband
