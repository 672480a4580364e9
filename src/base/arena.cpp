#include "base/arena.h"

#include <algorithm>
#include <vector>

#include "base/assert.h"
#include "base/geometry.h"
#include "base/host_memory.h"

#ifdef __SANITIZE_ADDRESS__
constexpr bool kBlockForEachRequest = true;  // Separate allocations let AddressSanitizer detect every overrun.
#else
constexpr bool kBlockForEachRequest = false;
#endif

namespace subband {
namespace {

thread_local bool uses_huge_pages = false;

}  // namespace

void use_huge_pages_for_arena() { uses_huge_pages = true; }

struct ArenaScope::Stack {
  static constexpr size_t kBlockBytes = size_t{4} << 20;
  // This size is below the threshold at which `allocate_host` requests huge pages.
  static constexpr size_t kSmallPagesBytes = size_t{3} << 20;
  // The memory that a thread retains after its outermost scope ends.
  static constexpr size_t kRetainedBytes = kBlockForEachRequest ? 0 : size_t{64} << 20;

  struct Block {
    HostMemory memory;
    size_t bytes = 0;
  };

  static Stack& get_thread_local() {
    thread_local Stack stack;
    return stack;
  }

  std::vector<Block> blocks;
  size_t total_bytes = 0;
  // `used_bytes` counts only the last block in use.
  size_t used_block_count = 0;
  size_t used_bytes = 0;
};

ArenaScope::ArenaScope()
    : stack_(Stack::get_thread_local()),
      saved_block_count_(stack_.used_block_count),
      saved_used_bytes_(stack_.used_bytes) {}

ArenaScope::~ArenaScope() {
  // Scopes end in the reverse order of their creation.
  SUBBAND_ASSERT(stack_.used_block_count > saved_block_count_ ||
                 (stack_.used_block_count == saved_block_count_ && stack_.used_bytes >= saved_used_bytes_));
  stack_.used_block_count = saved_block_count_;
  stack_.used_bytes = saved_used_bytes_;
  if (saved_block_count_ != 0) return;
  for (; stack_.total_bytes > Stack::kRetainedBytes; stack_.blocks.pop_back())
    stack_.total_bytes -= stack_.blocks.back().bytes;
}

void* ArenaScope::allocate_bytes(size_t bytes) {
  SUBBAND_ASSERT(&stack_ == &Stack::get_thread_local());
  bytes = round_up(std::max<size_t>(bytes, 1), kAlignment);
  if (stack_.used_block_count == 0 || bytes > stack_.blocks[stack_.used_block_count - 1].bytes - stack_.used_bytes) {
    if (stack_.used_block_count == stack_.blocks.size()) stack_.blocks.emplace_back();
    Stack::Block& next_block = stack_.blocks[stack_.used_block_count];
    const size_t min_bytes =
        stack_.used_block_count == 0 && !uses_huge_pages ? Stack::kSmallPagesBytes : Stack::kBlockBytes;
    const size_t size = kBlockForEachRequest ? bytes : std::max(bytes, min_bytes);
    if (next_block.bytes < size || kBlockForEachRequest) {
      next_block.memory = allocate_host(size);
      stack_.total_bytes += size - next_block.bytes;
      next_block.bytes = size;
    }
    ++stack_.used_block_count;
    stack_.used_bytes = 0;
  }
  stack_.used_bytes += bytes;
  return stack_.blocks[stack_.used_block_count - 1].memory.get() + (stack_.used_bytes - bytes);
}

}  // namespace subband
