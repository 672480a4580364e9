#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include "base/text.h"

namespace subband::bench {

template <class Handle, auto Destroy>
struct HandleDeleter {
  void operator()(Handle handle) const { Destroy(handle); }
};

template <class Handle, auto Destroy>
using UniqueHandle = std::unique_ptr<std::remove_pointer_t<Handle>, HandleDeleter<Handle, Destroy>>;

inline void check_cuda(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(format_text("CUDA: {}", cudaGetErrorString(status)));
}

using DeviceMemory = UniqueHandle<void*, cudaFree>;
using PinnedMemory = UniqueHandle<void*, cudaFreeHost>;
using CudaStream = UniqueHandle<cudaStream_t, cudaStreamDestroy>;

inline DeviceMemory allocate_device_memory(size_t size) {
  void* memory = nullptr;
  check_cuda(cudaMalloc(&memory, size));
  return DeviceMemory(memory);
}

inline PinnedMemory allocate_pinned_memory(size_t size) {
  void* memory = nullptr;
  check_cuda(cudaMallocHost(&memory, size));
  return PinnedMemory(memory);
}

inline CudaStream create_cuda_stream() {
  cudaStream_t stream = nullptr;
  check_cuda(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  return CudaStream(stream);
}

inline std::vector<uint8_t> download(const void* device, size_t size) {
  std::vector<uint8_t> bytes(size);
  check_cuda(cudaMemcpy(bytes.data(), device, size, cudaMemcpyDeviceToHost));
  return bytes;
}

inline std::string get_device_description() {
  cudaDeviceProp properties{};
  int driver = 0;
  check_cuda(cudaGetDeviceProperties(&properties, 0));
  check_cuda(cudaDriverGetVersion(&driver));
  return format_text("{}, driver for CUDA {}.{}", static_cast<const char*>(properties.name), driver / 1000,
                     driver % 1000 / 10);
}

}  // namespace subband::bench
