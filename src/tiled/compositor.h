// Composites patches: decodes their visible tiles in bounded memory, and writes those into the outputs.
#pragma once

#include "core/codec.h"

namespace subband {

// The plan of each task is a PatchPlan, of any image.
Route composite_patches(DecodeTasks tasks, const ExecutionContext& context);

}  // namespace subband
