#include "base/host_pool.h"

#include "base/geometry.h"
#include "base/host_memory.h"
#include "base/platform.h"

namespace subband {

struct HostPool::Block {
  HostMemory memory;
  size_t bytes;
};

HostPool::~HostPool() {
  for (const std::atomic<Block*>& block : idle_blocks_) delete block.load();
}

std::shared_ptr<void> HostPool::allocate(size_t bytes) {
  // malloc already reuses smaller blocks.
  constexpr size_t kMinPooledBytes = 4 << 20;
  constexpr size_t kMaxPooledBytes = 512 << 20;
  if (bytes < kMinPooledBytes || bytes > kMaxPooledBytes) return allocate_host(bytes);
  bytes = round_up(bytes, kHugePage);
  std::unique_ptr<Block> block;
  for (std::atomic<Block*>& idle : idle_blocks_) {
    // A block of unsuitable size is freed, so that it does not add to peak memory use.
    if (!block) block.reset(idle.exchange(nullptr));
    if (block && (block->bytes < bytes || block->bytes > 2 * bytes)) block.reset();
  }
  if (!block) block = std::make_unique<Block>(allocate_host(bytes), bytes);
  void* const memory = block->memory.get();
  const std::shared_ptr<Block> lease(block.release(), [pool = weak_from_this()](Block* released) {
    std::unique_ptr<Block> owned(released);
    if (const std::shared_ptr<HostPool> owner = pool.lock()) owner->recycle(std::move(owned));
  });
  return {lease, memory};
}

void HostPool::recycle(std::unique_ptr<Block> block) {
  platform::advise_unused_pages(block->memory.get(), block->bytes);
  for (std::atomic<Block*>& idle : idle_blocks_) {
    if (block) block.reset(idle.exchange(block.release()));
  }
}

}  // namespace subband
