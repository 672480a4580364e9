// Device functions that pin down single instructions, where nvcc would emit a branch, a selection or a blocking load.
#pragma once

#include <cstdint>

#include "simd/cuda.cuh"

namespace subband::cuda {

// Returns `value`, a 32-bit word or a pointer, but hides its origin from the compiler's front end. That would otherwise
// replace a multiplication by a power of two with a shift, or recompute the value in a loop.
template <class T>
__device__ __forceinline__ T make_opaque(T value) {
#ifdef __CUDA_ARCH__
  if constexpr (sizeof(T) == 8) {
    asm("" : "+l"(value));
  } else {
    asm("" : "+r"(value));
  }
#endif
  return value;
}

#ifdef __CUDA_ARCH__
__device__ __forceinline__ uint32_t get_shared_offset(const void* address) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(address));
}
#endif

// Returns the bits of `if_true` where `mask` has ones, and those of `if_false` elsewhere.
__device__ __forceinline__ uint32_t select_bits(uint32_t mask, uint32_t if_true, uint32_t if_false) {
#ifdef __CUDA_ARCH__
  uint32_t bits;
  asm("lop3.b32 %0, %1, %2, %3, 0xE2;" : "=r"(bits) : "r"(if_true), "r"(mask), "r"(if_false));
  return bits;
#else
  return (if_true & mask) | (if_false & ~mask);
#endif
}

// Returns 0 if `count` exceeds 31.
__device__ __forceinline__ uint32_t shift_right_clamped(uint32_t word, uint32_t count) {
#ifdef __CUDA_ARCH__
  asm("shr.u32 %0, %0, %1;" : "+r"(word) : "r"(count));
  return word;
#else
  return count < 32 ? word >> count : 0;
#endif
}

// Returns byte (index mod 4) of `bytes`, copied to all four bytes.
__device__ __forceinline__ uint32_t broadcast_byte(uint32_t bytes, uint32_t index) {
#ifdef __CUDA_ARCH__
  asm("prmt.b32.rc8 %0, %0, 0, %1;" : "+r"(bytes) : "r"(index));
  return bytes;
#else
  return ((bytes >> (8 * (index % 4))) & 0xFF) * 0x01010101;
#endif
}

__device__ __forceinline__ void add_if(bool mask, uint32_t addend, uint32_t& word) {
#ifdef __CUDA_ARCH__
  asm("{ .reg .pred p; setp.ne.u32 p, %1, 0; @p add.u32 %0, %0, %2; }" : "+r"(word) : "r"(uint32_t{mask}), "r"(addend));
#else
  word += mask ? addend : 0;
#endif
}

// Returns 0 if `mask` is false.
__device__ __forceinline__ uint32_t load_shared_if(bool mask, const uint32_t& source) {
#ifdef __CUDA_ARCH__
  uint32_t word = 0;
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %1, 0; @p ld.shared.u32 %0, [%2]; }"
               : "+r"(word)
               : "r"(uint32_t{mask}), "r"(get_shared_offset(&source))
               : "memory");
  return word;
#else
  return mask ? source : 0;
#endif
}

__device__ __forceinline__ void store_shared_if(bool mask, uint32_t word, uint32_t& destination) {
#ifdef __CUDA_ARCH__
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %0, 0; @p st.shared.u32 [%1], %2; }"
               :
               : "r"(uint32_t{mask}), "r"(get_shared_offset(&destination)), "r"(word)
               : "memory");
#else
  destination = mask ? word : destination;
#endif
}

// Starts to copy a word from global memory. The thread must call `wait_for_async_copies` before it accesses
// `destination` again. GPUs before Ampere copy at once.
__device__ __forceinline__ void copy_to_shared_async(const uint32_t* source, uint32_t& destination) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4;"
               :
               : "r"(get_shared_offset(&destination)), "l"(__cvta_generic_to_global(source))
               : "memory");
#else
  destination = *source;
#endif
}

__device__ __forceinline__ void wait_for_async_copies() {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_all;" : : : "memory");
#endif
}

}  // namespace subband::cuda
