// Packs the arrays of a sub-batch into one pinned buffer and one device buffer, at equal offsets, so that one
// host-to-device (H2D) copy uploads any number of consecutive arrays.
#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

#include "base/assert.h"
#include "base/geometry.h"
#include "device/cuda/stream_pool.h"

namespace subband::cuda {

// An array within an UploadBuffer.
template <class T>
struct Section {
  size_t offset = 0;
  size_t count = 0;

  [[nodiscard]] size_t get_byte_count() const { return count * sizeof(T); }
  [[nodiscard]] size_t get_end() const { return offset + get_byte_count(); }
};

// Assigns offsets to sections. Sections that exist on the host must precede those that exist only on the device.
class BufferLayout {
 public:
  // Each section starts at a multiple of `alignment` and is followed by at least `padding` unused bytes.
  explicit BufferLayout(size_t alignment = 256, size_t padding = 16, size_t first_offset = 0)
      : alignment_(alignment), padding_(padding), size_(first_offset) {}

  template <class T>
  Section<T> add(size_t count) {
    return {std::exchange(size_, size_ + round_up((count * sizeof(T)) + padding_, alignment_)), count};
  }

  [[nodiscard]] size_t size() const { return size_; }

 private:
  size_t alignment_;
  size_t padding_;
  size_t size_;
};

// A view of a stream's BufferPair. All copies are asynchronous on that stream.
class UploadBuffer {
 public:
  UploadBuffer() = default;
  // Only the first `host_bytes` exist on the host. Rounding does not grow the device buffer past `max_device_bytes`.
  UploadBuffer(BufferPair& buffers, cudaStream_t stream, size_t host_bytes, size_t device_bytes,
               size_t max_device_bytes = SIZE_MAX)
      : host_(buffers.pinned.reserve(host_bytes)),
        device_(buffers.device.reserve(device_bytes, max_device_bytes)),
        host_bytes_(host_bytes),
        stream_(stream) {}

  template <class T>
  [[nodiscard]] T* get_host(Section<T> section) const {
    SUBBAND_ASSERT(section.get_end() <= host_bytes_);
    return reinterpret_cast<T*>(host_ + section.offset);
  }

  template <class T>
  [[nodiscard]] T* get_device(Section<T> section) const {
    return reinterpret_cast<T*>(device_ + section.offset);
  }

  [[nodiscard]] cudaStream_t get_stream() const { return stream_; }

  // Uploads the bytes at offsets [begin, end).
  void upload(size_t begin, size_t end) const {
    SUBBAND_ASSERT(begin <= end && end <= host_bytes_);
    check_status(cudaMemcpyAsync(device_ + begin, host_ + begin, end - begin, cudaMemcpyHostToDevice, stream_));
  }

  template <class T>
  void download(Section<T> section) const {
    check_status(cudaMemcpyAsync(get_host(section), get_device(section), section.get_byte_count(),
                                 cudaMemcpyDeviceToHost, stream_));
  }

 private:
  std::byte* host_ = nullptr;
  std::byte* device_ = nullptr;
  size_t host_bytes_ = 0;
  cudaStream_t stream_ = nullptr;
};

}  // namespace subband::cuda
