// Tensors in DLPack's binary layout (https://dmlc.github.io/dlpack/latest/c_api.html).
#pragma once

#include "subband.h"
#include "subband/tensor.h"

namespace subband::c {

// The exported tensor retains `tensor.owner` until the consumer calls its deleter.
void export_dlpack(const Tensor& tensor, DLManagedTensorVersioned*& exported);
void export_dlpack(const Tensor& tensor, DLManagedTensor*& exported);

}  // namespace subband::c
