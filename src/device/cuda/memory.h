#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <list>
#include <memory>
#include <mutex>

#include "base/geometry.h"
#include "device/cuda/runtime.h"

namespace subband::cuda {

// Rounds up to one of four size classes per power of two, and to at least 4 KiB, so that similar batches reuse memory.
inline size_t round_up_to_size_class(size_t bytes) {
  return round_up(bytes, std::max<size_t>(std::bit_floor(bytes) / 4, 4096));
}

// A buffer that only grows. Growing discards its contents.
template <class Memory, Memory (*kAllocate)(size_t)>
class GrowableBuffer {
 public:
  std::byte* reserve(size_t bytes, size_t max_bytes = SIZE_MAX) {
    if (bytes > capacity_) {
      memory_.reset();
      capacity_ = 0;
      const size_t capacity = std::max(bytes, std::min(round_up_to_size_class(bytes + (bytes / 16)), max_bytes));
      memory_ = kAllocate(capacity);
      capacity_ = capacity;
    }
    return static_cast<std::byte*>(memory_.get());
  }

 private:
  Memory memory_;
  size_t capacity_ = 0;
};

// A thread-safe caching allocator for device memory. Each allocation trims the idle blocks to `idle_limit` bytes.
class DeviceMemoryPool : public std::enable_shared_from_this<DeviceMemoryPool> {
 public:
  // A request gets the smallest idle block that fits, unless that exceeds both twice the request and `max_spare_bytes`.
  DeviceMemoryPool(size_t idle_limit, size_t max_spare_bytes)
      : idle_limit_(idle_limit), max_spare_bytes_(max_spare_bytes) {}

  std::shared_ptr<void> allocate(size_t bytes);

 private:
  struct Block {
    DeviceMemory memory;
    size_t bytes;
  };

  // Frees the least recently released blocks until at most `retained_bytes` are idle.
  void trim(size_t retained_bytes);

  const size_t idle_limit_;
  const size_t max_spare_bytes_;
  std::mutex mutex_;
  std::list<Block> idle_blocks_;
  size_t idle_bytes_ = 0;
};

// Pinned host memory that serves as both the D2H destination and the caller's output, which saves a copy and the page
// faults of new memory. It is thread-safe.
class PinnedMemoryPool : public std::enable_shared_from_this<PinnedMemoryPool> {
 public:
  // Returns null if `bytes` is too small to be worth pinning, the pool would exceed 2 GiB, or pinning fails.
  std::shared_ptr<void> acquire(size_t bytes);

 private:
  struct Block {
    RegisteredMemory memory;
    size_t bytes;
    // The fork count at allocation. After a fork the child shares the pages, so the block must not be reused.
    uint64_t fork_count;
  };

  std::mutex mutex_;
  std::list<Block> idle_blocks_;
  // The size of all blocks, idle or in use.
  size_t total_bytes_ = 0;
};

}  // namespace subband::cuda
