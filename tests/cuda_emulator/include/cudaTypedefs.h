#pragma once

#include <cuda.h>

using PFN_cuMemcpyBatchAsync_v12080 = decltype(&cuMemcpyBatchAsync);  // NOLINT(readability-identifier-naming)
