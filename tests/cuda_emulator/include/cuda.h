// An emulator of the parts of the CUDA driver that the library uses.
#pragma once

#include <cuda_runtime.h>

// NOLINTBEGIN(readability-identifier-naming): CUDA's names
using CUcontext = struct CUctx_st*;
using CUdeviceptr = unsigned long long;

enum CUpointer_attribute : unsigned {
  CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
  CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
  CU_POINTER_ATTRIBUTE_RANGE_SIZE,
  CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
};
inline constexpr unsigned CU_MEMORYTYPE_HOST = 1, CU_MEMCPY_SRC_ACCESS_ORDER_STREAM = 1;

struct CUmemcpyAttributes {
  unsigned srcAccessOrder;
};

cudaError_t cuPointerGetAttribute(void* ordinal, CUpointer_attribute attribute, CUdeviceptr address);
cudaError_t cuPointerGetAttributes(unsigned count, CUpointer_attribute* attributes, void** values, CUdeviceptr address);
cudaError_t cuMemcpyBatchAsync(CUdeviceptr* destinations, CUdeviceptr* sources, size_t* bytes, size_t count,
                               CUmemcpyAttributes* attributes, size_t* attribute_indices, size_t attribute_count,
                               size_t* failed_index, cudaStream_t stream);
cudaError_t cuCtxGetCurrent(CUcontext* context);
cudaError_t cuCtxSetCurrent(CUcontext context);
cudaError_t cuCtxRecordEvent(CUcontext context, cudaEvent_t event);
// NOLINTEND(readability-identifier-naming)
