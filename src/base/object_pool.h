#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <new>
#include <span>
#include <type_traits>
#include <vector>

namespace subband {

// A bump allocator for many small objects that have stable addresses and are freed together.
class ObjectPool {
 public:
  // Returns `count` default-initialized objects: a field without an initializer is indeterminate.
  template <class T>
  std::span<T> create_array(size_t count) {
    static_assert(std::is_trivially_destructible_v<T> && alignof(T) <= kAlignment);
    const size_t bytes = (count * sizeof(T) + kAlignment - 1) / kAlignment * kAlignment;
    if (bytes > static_cast<size_t>(end_ - next_)) grow(bytes);
    T* objects = reinterpret_cast<T*>(next_);
    next_ += bytes;
    std::uninitialized_default_construct_n(objects, count);
    return {objects, count};
  }

  template <class T, class... Fields>
  T* create(Fields... fields) {
    return new (create_array<T>(1).data()) T{fields...};
  }

  // Frees all objects. The newest chunk is retained for reuse unless it exceeds kMaxChunkBytes.
  void reset() {
    if (chunks_.empty()) return;
    chunks_.erase(chunks_.begin(), chunks_.end() - 1);
    next_ = chunks_.back().get();
    if (static_cast<size_t>(end_ - next_) > kMaxChunkBytes) *this = {};
  }

 private:
  static constexpr size_t kAlignment = 8;
  static constexpr size_t kMaxChunkBytes = size_t{2} << 20;

  [[gnu::noinline]] void grow(size_t bytes) {
    const size_t size = std::max(bytes, chunk_size_);
    chunks_.push_back(std::make_unique_for_overwrite<std::byte[]>(size));
    next_ = chunks_.back().get();
    end_ = next_ + size;
    chunk_size_ = std::min(2 * size, kMaxChunkBytes);
  }

  std::byte* next_ = nullptr;
  std::byte* end_ = nullptr;
  size_t chunk_size_ = 4096;
  std::vector<std::unique_ptr<std::byte[]>> chunks_;
};

}  // namespace subband
