#pragma once

namespace subband {

// Whether the calling thread belongs to the thread pool, and therefore runs until the process exits.
bool is_pool_worker();

}  // namespace subband
