#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>

namespace subband {

// Starts loading the first `max_bytes` of `elements` into the L2 cache.
template <class T>
void prefetch_memory(std::span<const T> elements, size_t max_bytes = 4096) {
  constexpr size_t kCacheLineBytes = 64;
  const std::span bytes = std::as_bytes(elements);
  for (size_t offset = 0; offset < std::min(bytes.size(), max_bytes); offset += kCacheLineBytes)
    __builtin_prefetch(&bytes[offset], 0, 2);
}

// For a loop that writes an array: starts loading the cache line 2 KiB after `element`, which need not exist.
inline void prefetch_ahead_of_write(const void* element) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): pointer arithmetic must not leave the array
  __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(element) + 2048), 1);
}

}  // namespace subband
