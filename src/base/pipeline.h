// Schedules the tasks of row bands, each of which passes through the same stages, on the thread pool.
#pragma once

#include <cstddef>
#include <functional>
#include <span>

namespace subband {

struct PipelineStage {
  // The index of this stage's first task in each row band, followed by the end index of the last row band.
  std::span<const size_t> starts;
  // The maximum number of row bands by which this stage may run ahead of those that have completed all stages.
  size_t window;
};

// Calls `run(stage, task)` for all tasks. A stage starts on a row band once the preceding stage has finished that row
// band and all earlier ones.
void run_pipeline(std::span<const PipelineStage> stages, size_t thread_count,
                  const std::function<void(size_t, size_t)>& run);

}  // namespace subband
