#pragma once

#include <cstddef>
#include <cstdlib>
#include <memory>
#include <new>

#include "base/platform.h"

namespace subband {

inline constexpr size_t kHugePage = size_t{2} << 20;

struct FreeHostMemory {
  void operator()(std::byte* memory) const { std::free(memory); }  // NOLINT(*-no-malloc)
};

using HostMemory = std::unique_ptr<std::byte[], FreeHostMemory>;

// Returns uninitialized memory that is aligned for any SIMD vector. Large allocations request transparent huge pages,
// because the page faults of small pages cost about half as much time as decoding into them.
inline HostMemory allocate_host(size_t bytes) {
  const bool is_large = bytes >= 2 * kHugePage;
  void* memory = nullptr;
  if (posix_memalign(&memory, is_large ? kHugePage : 64, bytes) != 0) throw std::bad_alloc();
  if (is_large) platform::advise_huge_pages(memory, bytes);
  return HostMemory(static_cast<std::byte*>(memory));
}

// Makes the calling thread's arena use huge pages from now on. Its first block has small pages by default, because a
// thread that only runs parts of other threads' tiles touches a fraction of a huge page.
void use_huge_pages_for_arena();

}  // namespace subband
