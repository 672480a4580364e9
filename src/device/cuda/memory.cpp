#include "device/cuda/memory.h"

#include <algorithm>

#include "subband/error.h"

namespace subband::cuda {

std::shared_ptr<void> DeviceMemoryPool::allocate(size_t bytes) {
  // The block is held in a one-element list, so that the destructor can splice it into the pool without allocating.
  struct Lease {
    std::weak_ptr<DeviceMemoryPool> pool;
    std::list<Block> block;

    ~Lease() {
      const std::shared_ptr<DeviceMemoryPool> owner = pool.lock();
      if (!owner || block.empty() || is_forked_child()) return;
      const std::lock_guard lock(owner->mutex_);
      owner->idle_bytes_ += block.front().bytes;
      owner->idle_blocks_.splice(owner->idle_blocks_.end(), block);
    }
  };
  const auto lease = std::make_shared<Lease>();
  lease->pool = weak_from_this();
  bytes = round_up_to_size_class(std::max<size_t>(bytes, 1));
  {
    const std::lock_guard lock(mutex_);
    auto found = idle_blocks_.end();
    for (auto block = idle_blocks_.begin();
         block != idle_blocks_.end() && (found == idle_blocks_.end() || found->bytes != bytes); ++block) {
      if (block->bytes >= bytes && (found == idle_blocks_.end() || block->bytes < found->bytes)) found = block;
    }
    if (found != idle_blocks_.end() && found->bytes <= std::max(2 * bytes, max_spare_bytes_)) {
      idle_bytes_ -= found->bytes;
      lease->block.splice(lease->block.end(), idle_blocks_, found);
    }
  }
  trim(idle_limit_);
  if (lease->block.empty()) {
    try {
      lease->block.push_back({allocate_device(bytes), bytes});
    } catch (const Error&) {
      trim(0);
      lease->block.push_back({allocate_device(bytes), bytes});
    }
  }
  return {lease, lease->block.front().memory.get()};
}

void DeviceMemoryPool::trim(size_t retained_bytes) {
  // cudaFree synchronizes the device, so `freed` is declared first and destroyed after the mutex is released.
  std::list<Block> freed;
  const std::lock_guard lock(mutex_);
  while (idle_bytes_ > retained_bytes) {
    idle_bytes_ -= idle_blocks_.front().bytes;
    freed.splice(freed.end(), idle_blocks_, idle_blocks_.begin());
  }
}

std::shared_ptr<void> PinnedMemoryPool::acquire(size_t bytes) {
  constexpr size_t kMinBytes = 512 << 10;
  constexpr size_t kMaxTotalBytes = size_t{2} << 30;
  struct Lease {
    std::weak_ptr<PinnedMemoryPool> pool;
    std::list<Block> block;

    ~Lease() {
      const std::shared_ptr<PinnedMemoryPool> owner = pool.lock();
      if (!owner || is_forked_child()) return;
      const std::lock_guard lock(owner->mutex_);
      owner->idle_blocks_.splice(owner->idle_blocks_.begin(), block);
    }
  };
  if (bytes < kMinBytes) return nullptr;
  const auto lease = std::make_shared<Lease>();
  lease->pool = weak_from_this();
  const size_t capacity = round_up_to_size_class(bytes + (bytes / 16));
  const uint64_t fork_count = get_fork_count();
  std::list<Block> freed;
  const std::lock_guard lock(mutex_);
  const auto is_reusable = [&](const Block& block) {
    return block.fork_count == fork_count && block.bytes >= bytes && block.bytes <= 2 * capacity;
  };
  if (const auto found = std::ranges::find_if(idle_blocks_, is_reusable); found != idle_blocks_.end()) {
    lease->block.splice(lease->block.end(), idle_blocks_, found);
  } else {
    while (!idle_blocks_.empty() &&
           (total_bytes_ + capacity > kMaxTotalBytes || idle_blocks_.back().fork_count != fork_count)) {
      total_bytes_ -= idle_blocks_.back().bytes;
      freed.splice(freed.end(), idle_blocks_, std::prev(idle_blocks_.end()));
    }
    RegisteredMemory memory = total_bytes_ + capacity <= kMaxTotalBytes ? allocate_registered(capacity) : nullptr;
    if (!memory) return nullptr;
    lease->block.push_back({std::move(memory), capacity, fork_count});
    total_bytes_ += capacity;
  }
  return {lease, lease->block.front().memory.get()};
}

}  // namespace subband::cuda
