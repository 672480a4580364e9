#pragma once

#include <cstdint>
#include <filesystem>
#include <span>

#include "base/file_descriptor.h"
#include "base/input.h"

namespace subband {

// Reads a file with pread instead of mmap, because truncating a mapped file would kill the process with SIGBUS.
class FileReader final : public Reader {
 public:
  explicit FileReader(const std::filesystem::path& path);

  [[nodiscard]] uint64_t size() const override;
  void read(uint64_t offset, std::span<uint8_t> destination) const override;
  // At the first range that is not in the page cache, it requests all remaining ranges from the kernel.
  void read_ranges(std::span<RangeRead> ranges) const override;

  // Returns false instead of waiting for storage. For a cached range it costs as much as `read`.
  [[nodiscard]] bool try_read_cached(uint64_t offset, std::span<uint8_t> destination) const;
  // Starts reading a range into the page cache.
  void prefetch(uint64_t offset, uint64_t size) const;

 private:
  FileDescriptor descriptor_;
};

// Returns whether `input` is a local file whose byte at `offset` is not in the page cache.
bool is_cold_file(const Input& input, uint64_t offset);

}  // namespace subband
