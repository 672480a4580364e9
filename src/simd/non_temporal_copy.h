#pragma once

#include <cstddef>

namespace subband {

// Copies with non-temporal stores, for data that this core will not read again. They skip the read for ownership of
// each cache line, which halves the cost of staging data for an H2D copy.
void copy_non_temporal(void* destination, const void* source, size_t byte_count);

// Makes the calling thread's earlier `copy_non_temporal` calls visible to other threads and to devices.
void store_fence();

}  // namespace subband
