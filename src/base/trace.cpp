#include "base/trace.h"

#ifdef SUBBAND_WITH_NVTX
#include <nvtx3/nvToolsExt.h>

subband::TraceRange::TraceRange(const char* name) { nvtxRangePushA(name); }
subband::TraceRange::~TraceRange() { nvtxRangePop(); }
#else
subband::TraceRange::TraceRange(const char* /*name*/) {}
subband::TraceRange::~TraceRange() = default;
#endif
