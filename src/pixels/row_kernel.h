#pragma once

#include <cstddef>
#include <cstdint>

#include "pixels/store.h"

namespace subband::pixels {

using RowKernel = void (*)(const OutputDescriptor& descriptor, const std::byte* const* rows, uint32_t y);

// Returns the function that `store_row` calls for `descriptor`. A caller with many short rows selects it only once.
RowKernel select_row_kernel(const OutputDescriptor& descriptor);

}  // namespace subband::pixels
