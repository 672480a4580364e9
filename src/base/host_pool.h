#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <memory>

namespace subband {

// Host memory for outputs. The pool caches the last two large blocks that were released, because the page faults of new
// memory take half as long as decoding on 16 threads. The kernel may reclaim cached pages (MADV_FREE). The pool is
// lock-free, and therefore safe to use after a fork.
class HostPool : public std::enable_shared_from_this<HostPool> {
 public:
  HostPool() = default;
  ~HostPool();
  HostPool(const HostPool&) = delete;
  HostPool& operator=(const HostPool&) = delete;

  // The result may outlive the pool.
  std::shared_ptr<void> allocate(size_t bytes);

 private:
  struct Block;
  void recycle(std::unique_ptr<Block> block);

  std::array<std::atomic<Block*>, 2> idle_blocks_{};
};

}  // namespace subband
