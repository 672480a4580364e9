#include "base/pipeline.h"

#include <algorithm>
#include <mutex>

#include "base/arena.h"
#include "base/assert.h"
#include "base/spin_lock.h"
#include "base/thread_pool.h"

namespace subband {
namespace {

class PipelineState {
 public:
  struct TaskId {
    size_t stage;
    size_t task_index;
  };

  PipelineState(std::span<const PipelineStage> stages, ArenaScope& arena)
      : row_band_count_(stages.front().starts.size() - 1), stages_(arena.allocate<Stage>(stages.size())) {
    for (size_t index = 0; const auto& [starts, window] : stages) {
      const std::span<size_t> unfinished = arena.allocate<size_t>(row_band_count_);
      std::transform(starts.begin() + 1, starts.end(), starts.begin(), unfinished.begin(), std::minus());
      stages_[index++] = {starts, window, unfinished, starts.front(), starts.front(), 0};
    }
  }

  // Requires a ready task. Late stages have priority, because they free ring buffer rows for another row band. Once all
  // row bands have started, early stages have priority, so that the last tasks are independent of each other.
  TaskId acquire_task() {
    const auto is_ready = [](const Stage& stage) { return stage.next < stage.ready_end; };
    SUBBAND_ASSERT(std::ranges::any_of(stages_, is_ready));
    Stage& stage = stages_.front().ready_end == stages_.front().starts.back()
                       ? *std::ranges::find_if(stages_, is_ready)
                       : *std::find_if(stages_.rbegin(), stages_.rend(), is_ready);
    return {static_cast<size_t>(&stage - stages_.data()), stage.next++};
  }

  // `finish_task` and `advance` return the number of tasks that have become ready.
  size_t finish_task(TaskId task) {
    const Stage& stage = stages_[task.stage];
    const auto row_band = std::ranges::upper_bound(stage.starts, task.task_index) - stage.starts.begin() - 1;
    SUBBAND_ASSERT(stage.unfinished[row_band] > 0);
    return --stage.unfinished[row_band] == 0 ? advance() : 0;
  }

  size_t advance() {
    size_t added = 0;
    for (size_t completed_row_bands = SIZE_MAX; completed_row_bands != stages_.back().finished_row_bands;) {
      completed_row_bands = stages_.back().finished_row_bands;
      size_t ready_row_bands = row_band_count_;
      for (Stage& stage : stages_) {
        ready_row_bands = std::min(ready_row_bands, completed_row_bands + stage.window);
        added += stage.starts[ready_row_bands] - stage.ready_end;
        stage.ready_end = stage.starts[ready_row_bands];
        while (stage.finished_row_bands < ready_row_bands && stage.unfinished[stage.finished_row_bands] == 0)
          ++stage.finished_row_bands;
        ready_row_bands = stage.finished_row_bands;
      }
    }
    return added;
  }

 private:
  struct Stage {
    std::span<const size_t> starts;
    size_t window;
    // The number of unfinished tasks in each row band.
    std::span<size_t> unfinished;
    // The tasks from `next` to `ready_end` are ready.
    size_t next;
    size_t ready_end;
    // The number of leading row bands that this stage has finished.
    size_t finished_row_bands;
  };

  size_t row_band_count_;
  std::span<Stage> stages_;
};

}  // namespace

void run_pipeline(std::span<const PipelineStage> stages, size_t thread_count,
                  const std::function<void(size_t, size_t)>& run) {
  if (thread_count == 1) {
    for (size_t row_band = 0; row_band + 1 < stages.front().starts.size(); ++row_band) {
      for (size_t stage = 0; stage < stages.size(); ++stage) {
        const std::span<const size_t> starts = stages[stage].starts;
        parallel_for(starts[row_band + 1] - starts[row_band], 1,
                     [&](size_t task) { run(stage, starts[row_band] + task); });
      }
    }
    return;
  }
  ArenaScope arena;
  PipelineState state(stages, arena);
  SpinLock spin_lock;
  dynamic_parallel_for(state.advance(), thread_count, [&](size_t) {
    std::unique_lock lock(spin_lock);
    const PipelineState::TaskId task = state.acquire_task();
    lock.unlock();
    run(task.stage, task.task_index);
    lock.lock();
    return state.finish_task(task);
  });
}

}  // namespace subband
