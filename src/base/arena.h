#pragma once

#include <cstddef>
#include <cstring>
#include <span>
#include <type_traits>

namespace subband {

// Allocates uninitialized scratch memory from a thread-local bump allocator, and releases it when the scope ends. The
// memory is reused, so the steady state makes no heap allocation. Only a thread's innermost scope may allocate.
class ArenaScope {
 public:
  static constexpr size_t kAlignment = 64;

  ArenaScope();
  ~ArenaScope();
  ArenaScope(const ArenaScope&) = delete;
  ArenaScope& operator=(const ArenaScope&) = delete;

  template <class T>
  std::span<T> allocate(size_t count) {
    static_assert(std::is_trivially_destructible_v<T>);
    return {static_cast<T*>(allocate_bytes(count * sizeof(T))), count};
  }

  std::byte* allocate_zeroed(size_t bytes) {
    return static_cast<std::byte*>(std::memset(allocate_bytes(bytes), 0, bytes));
  }

 private:
  struct Stack;
  void* allocate_bytes(size_t bytes);

  Stack& stack_;
  size_t saved_block_count_;
  size_t saved_used_bytes_;
};

}  // namespace subband
