#include "base/file_reader.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <system_error>
#include <utility>

#include "base/fail.h"
#include "base/forwarding_reader.h"
#include "base/parallel_reads.h"
#include "base/platform.h"
#include "base/thread_pool.h"

namespace subband {
namespace {

[[noreturn]] void fail_io(std::string_view action, int error, std::string_view file = "the file") {
  fail(ErrorCode::io, "cannot {} {}: {}", action, file, std::generic_category().message(error));
}

void read_file_range(int descriptor, uint64_t offset, std::span<uint8_t> destination) {
  while (!destination.empty()) {
    const ssize_t count = ::pread(descriptor, destination.data(), destination.size(), static_cast<off_t>(offset));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail_io("read", errno);
    if (count == 0) fail(ErrorCode::io, "the file shrank while it was open: byte {} is gone", offset);
    offset += static_cast<uint64_t>(count);
    destination = destination.subspan(static_cast<size_t>(count));
  }
}

}  // namespace

// Without O_NONBLOCK, opening a pipe would wait for a writer.
FileReader::FileReader(const std::filesystem::path& path)
    : descriptor_(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  if (!descriptor_.is_open()) fail_io("open", errno, path.native());
}

uint64_t FileReader::size() const {
  struct stat status{};
  if (::fstat(descriptor_.get(), &status) != 0) fail_io("stat", errno);
  if (S_ISDIR(status.st_mode)) fail_io("read", EISDIR);
  if (!S_ISREG(status.st_mode)) fail(ErrorCode::io, "cannot seek in a pipe or a device: pass its bytes instead");
  return static_cast<uint64_t>(status.st_size);
}

void FileReader::read(uint64_t offset, std::span<uint8_t> destination) const {
  constexpr size_t kMinPartBytes = 512 << 10;
  const size_t part_count = std::min(ParallelReadScope::get_thread_count(), destination.size() / kMinPartBytes);
  if (part_count < 2) return read_file_range(descriptor_.get(), offset, destination);
  // Each thread has one contiguous part, so that the kernel's read-ahead works for a file that is not cached.
  parallel_for(part_count, part_count, [&](size_t index) {
    const size_t begin = destination.size() * index / part_count;
    const size_t end = destination.size() * (index + 1) / part_count;
    read_file_range(descriptor_.get(), offset + begin, destination.subspan(begin, end - begin));
  });
}

void FileReader::read_ranges(std::span<RangeRead> ranges) const {
  while (ranges.size() > 1 && try_read_cached(ranges.front().offset, ranges.front().destination))
    ranges = ranges.subspan(1);
  if (ranges.size() > 1) {
    for (const RangeRead& range : ranges) prefetch(range.offset, range.destination.size());
  }
  Reader::read_ranges(ranges);
}

bool FileReader::try_read_cached(uint64_t offset, std::span<uint8_t> destination) const {
  return std::cmp_equal(platform::read_cached_range(descriptor_.get(), destination.data(), destination.size(), offset),
                        destination.size());
}

void FileReader::prefetch(uint64_t offset, uint64_t size) const {
  // For posix_fadvise, a size of 0 extends to the end of the file.
  if (size != 0) platform::prefetch_file_range(descriptor_.get(), offset, size);
}

bool is_cold_file(const Input& input, uint64_t offset) {
  if (const auto* forwarding = dynamic_cast<const ForwardingReader*>(input.reader.get()))
    return is_cold_file(forwarding->input, offset);
  const auto* const file = dynamic_cast<const FileReader*>(input.reader.get());
  uint8_t byte = 0;
  return file != nullptr && !file->try_read_cached(offset, {&byte, 1});
}

}  // namespace subband
