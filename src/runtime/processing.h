// Runs tasks whose results need a ProcessStage. Their codecs decode into scratch memory, a bounded chunk of tasks at a
// time.
#pragma once

#include <span>

#include "core/codec.h"
#include "runtime/result_format.h"

namespace subband {

// As `execute_tasks`, where `stages` has an element for each task. A task with a stage has one output, which views the
// processed result. Requires `context.decoder`.
Route execute_with_stages(std::span<DecodeTask> tasks, std::span<const ProcessStage* const> stages,
                          const ExecutionContext& context);

}  // namespace subband
