// Fetches all byte ranges of a job concurrently, from any number of sources, ahead of the threads that decode them.
#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "base/input.h"

namespace subband {

// Call `add` for each range in the order of use, then `start`, and then `read` from any thread.
//
//   remote source    Background threads issue merged, vectored reads, and hold about 256 MiB ahead of `read`.
//   file             `read` is one system call while ranges are in the page cache. At the first that is not, it
//   requests
//                    the following ranges from the kernel.
//   any other        `read` reads directly.
class Prefetcher {
 public:
  Prefetcher();
  // Cancels the reads that have not completed.
  ~Prefetcher();
  Prefetcher(const Prefetcher&) = delete;
  Prefetcher& operator=(const Prefetcher&) = delete;

  // `input.reader` must outlive this object. A range that exceeds the input is ignored.
  void add(const Input& input, ByteInterval range);
  void start();

  // Fills `destination` with the bytes at `offset`, which must exist. It waits only for the request that contains them,
  // and throws only if these bytes cannot be read. Each `add` serves one `read` of exactly that range; any other range
  // is read directly.
  void read(const Input& input, uint64_t offset, std::span<uint8_t> destination);

 private:
  class FileRanges;
  class RemoteRanges;
  std::unique_ptr<FileRanges> file_ranges_;
  std::unique_ptr<RemoteRanges> remote_ranges_;
};

}  // namespace subband
