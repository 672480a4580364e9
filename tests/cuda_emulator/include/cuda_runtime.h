// An emulator of the parts of the CUDA runtime that the library uses. Device memory is host memory, each thread of a
// kernel is a fiber, and asynchronous calls are queued until the host waits for them (streams.h).
#pragma once

#define SUBBAND_CUDA_EMULATOR

#include <bit>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <type_traits>
#include <utility>

// NOLINTBEGIN(readability-identifier-naming,bugprone-reserved-identifier,performance-enum-size): CUDA's names

#define __global__
#define __device__
#define __host__
#define __constant__
#define __forceinline__ inline
#define __launch_bounds__(...)
// One host thread runs one thread block at a time.
#define __shared__ static thread_local

struct dim3 {
  constexpr dim3(unsigned x = 1) : x(x) {}  // NOLINT(google-explicit-constructor)
  unsigned x;
};

struct alignas(16) uint4 {
  unsigned x, y, z, w;
};

struct alignas(8) uint2 {
  unsigned x, y;
};

inline thread_local constinit dim3 threadIdx, blockIdx, blockDim, gridDim;

enum cudaError_t {
  cudaSuccess = 0,
  cudaErrorInvalidValue = 1,
  cudaErrorMemoryAllocation = 2,
  cudaErrorInitializationError = 3,
  cudaErrorLaunchFailure = 719,
  cudaErrorUnknown = 999,
};
enum cudaMemcpyKind { cudaMemcpyHostToDevice, cudaMemcpyDeviceToHost, cudaMemcpyDeviceToDevice };
enum cudaDeviceAttr { cudaDevAttrMultiProcessorCount };
inline constexpr unsigned cudaStreamNonBlocking = 1, cudaEventBlockingSync = 1, cudaEventDisableTiming = 2;
inline constexpr unsigned cudaHostAllocDefault = 0, cudaHostRegisterDefault = 0, cudaEnableDefault = 0;

using cudaStream_t = struct CUstream_st*;
using cudaEvent_t = struct CUevent_st*;

struct cudaFuncAttributes {};

struct cudaLaunchConfig_t {
  dim3 gridDim;
  dim3 blockDim;
  size_t dynamicSmemBytes;
  cudaStream_t stream;
};

const char* cudaGetErrorString(cudaError_t status);
cudaError_t cudaGetLastError();
cudaError_t cudaDriverGetVersion(int* version);
cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned version, unsigned flags,
                                             void* result);
cudaError_t cudaGetDeviceCount(int* count);
cudaError_t cudaSetDevice(int device);
cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int device);
cudaError_t cudaMemGetInfo(size_t* free, size_t* total);
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void* kernel);
cudaError_t cudaMalloc(void** memory, size_t bytes);
cudaError_t cudaFree(void* memory);
cudaError_t cudaHostAlloc(void** memory, size_t bytes, unsigned flags);
cudaError_t cudaFreeHost(void* memory);
cudaError_t cudaHostRegister(void* memory, size_t bytes, unsigned flags);
cudaError_t cudaHostUnregister(void* memory);
cudaError_t cudaMemcpyAsync(void* destination, const void* source, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream);
cudaError_t cudaMemsetAsync(void* destination, int value, size_t bytes, cudaStream_t stream);
cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags);
cudaError_t cudaStreamDestroy(cudaStream_t stream);
cudaError_t cudaStreamSynchronize(cudaStream_t stream);
cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags);
cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags);
cudaError_t cudaEventDestroy(cudaEvent_t event);
cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream);
cudaError_t cudaEventSynchronize(cudaEvent_t event);

namespace cuda_emulator {

cudaError_t launch(const cudaLaunchConfig_t& config, std::function<void()> kernel);
void* get_dynamic_shared_memory();

// Waits for the warp's other running threads, and returns the `value` of all 32 lanes. Lanes that have exited
// contribute 0.
const uint64_t* exchange_in_warp(uint64_t value);

}  // namespace cuda_emulator

template <class... Parameters, class... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...),
                               const Arguments&... arguments) {
  // As in CUDA, the launch copies the arguments.
  return cuda_emulator::launch(*config, [=] { kernel(arguments...); });
}

void __syncthreads();
inline void __syncwarp(unsigned /*mask*/ = ~0U) { cuda_emulator::exchange_in_warp(0); }

template <class T>
T __shfl_sync(unsigned /*mask*/, T value, unsigned lane) {
  using Bits = std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>;
  return std::bit_cast<T>(static_cast<Bits>(cuda_emulator::exchange_in_warp(std::bit_cast<Bits>(value))[lane % 32]));
}

template <class T>
T __shfl_up_sync(unsigned mask, T value, unsigned delta) {
  const unsigned lane = threadIdx.x % 32;
  return __shfl_sync(mask, value, lane >= delta ? lane - delta : lane);
}

template <class T>
T __shfl_down_sync(unsigned mask, T value, unsigned delta) {
  const unsigned lane = threadIdx.x % 32;
  return __shfl_sync(mask, value, lane + delta < 32 ? lane + delta : lane);
}

inline unsigned __ballot_sync(unsigned /*mask*/, bool predicate) {
  const uint64_t* const votes = cuda_emulator::exchange_in_warp(predicate ? 1 : 0);
  unsigned ballot = 0;
  for (unsigned lane = 0; lane < 32; ++lane) ballot |= static_cast<unsigned>(votes[lane]) << lane;
  return ballot;
}

inline int __any_sync(unsigned mask, bool predicate) { return __ballot_sync(mask, predicate) != 0 ? 1 : 0; }

inline int __syncthreads_or(int predicate) {
  static thread_local bool is_any;
  __syncthreads();
  is_any = false;
  __syncthreads();
  is_any |= predicate != 0;
  __syncthreads();
  return is_any ? 1 : 0;
}

inline unsigned __funnelshift_l(unsigned low, unsigned high, unsigned count) {
  return static_cast<unsigned>(((uint64_t{high} << 32) | low) << (count % 32) >> 32);
}

inline unsigned __funnelshift_lc(unsigned low, unsigned high, unsigned count) {
  return count < 32 ? __funnelshift_l(low, high, count) : low;
}

inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selector) {
  unsigned bytes = 0;
  for (unsigned i = 0; i < 4; ++i)
    bytes |= static_cast<unsigned>((((uint64_t{high} << 32) | low) >> (8 * ((selector >> (4 * i)) & 7))) & 0xFF)
             << (8 * i);
  return bytes;
}

inline unsigned __umulhi(unsigned a, unsigned b) { return static_cast<unsigned>((uint64_t{a} * b) >> 32); }

inline unsigned __brev(unsigned word) {
  unsigned reversed = 0;
  for (unsigned bit = 0; bit < 32; ++bit) reversed |= ((word >> bit) & 1U) << (31 - bit);
  return reversed;
}

template <class T>
T __ldg(const T* address) {
  return *address;
}

template <class T>
T atomicAdd(T* address, std::type_identity_t<T> value) {
  return std::exchange(*address, *address + value);
}

inline void atomicOr(unsigned* address, unsigned bits) { *address |= bits; }

// NOLINTEND(readability-identifier-naming,bugprone-reserved-identifier,performance-enum-size)
