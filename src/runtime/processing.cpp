#include "runtime/processing.h"

#include <algorithm>
#include <functional>
#include <map>
#include <utility>
#include <vector>

#include "base/arena.h"
#include "base/thread_pool.h"
#include "pixels/resample_filter.h"
#include "runtime/context.h"
#include "runtime/execute_tasks.h"
#include "runtime/result_memory.h"

namespace subband {
namespace {

// A chunk ends once it has `target_bytes` and `min_task_count` tasks, or before it would exceed `max_bytes`.
struct ChunkLimits {
  uint64_t target_bytes;
  size_t min_task_count;
  uint64_t max_bytes;
};

class StagedExecution {
 public:
  StagedExecution(std::span<DecodeTask> tasks, std::span<const ProcessStage* const> stages,
                  const ExecutionContext& context)
      : tasks_(tasks),
        stages_(stages),
        context_(context),
        max_scratch_bytes_(std::min(kMaxScratchBytes, context.decoder->get_options().limits.output_bytes)) {}

  Route run() && {
    make_filters();
    const bool shares_decoding =
        std::ranges::any_of(tasks_, [](const DecodeTask& task) { return task.plan->shares_decoding; });
    return context_.device != nullptr || shares_decoding ? run_chunks_in_sequence() : run_chunks_in_parallel();
  }

 private:
  static constexpr uint64_t kMaxScratchBytes = uint64_t{1} << 30;

  static std::pair<pixels::FilterParameters, pixels::FilterParameters> get_filter_parameters(
      const ProcessStage& stage) {
    const pixels::ProcessJob& job = stage.job;
    const bool is_fixed_point = job.arithmetic == pixels::Arithmetic::fixed_point;
    return {{job.source_width, job.width, stage.resample, is_fixed_point},
            {job.source_height, job.height, stage.resample, is_fixed_point}};
  }

  void make_filters() {
    std::vector<decltype(filters_)::iterator> entries;
    uint64_t position_count = 0;
    for (const ProcessStage* stage : stages_) {
      if (stage == nullptr) continue;
      const auto [horizontal, vertical] = get_filter_parameters(*stage);
      for (const pixels::FilterParameters& parameters : {horizontal, vertical}) {
        const auto [entry, is_new] = filters_.try_emplace(parameters);
        if (!is_new) continue;
        entries.push_back(entry);
        position_count += std::max(parameters.source_size, parameters.result_size);
      }
    }
    constexpr uint64_t kMinPositionsPerThread = 4096;
    parallel_for(entries.size(), std::min<uint64_t>(context_.thread_count, position_count / kMinPositionsPerThread),
                 [&](size_t index) { entries[index]->second = pixels::make_filter_table(entries[index]->first); });
  }

  [[nodiscard]] pixels::ProcessJob make_job(size_t index) const {
    pixels::ProcessJob job = stages_[index]->job;
    const auto [horizontal, vertical] = get_filter_parameters(*stages_[index]);
    job.horizontal = filters_.at(horizontal).get_filter();
    job.vertical = filters_.at(vertical).get_filter();
    job.destination = *tasks_[index].outputs;
    return job;
  }

  // Returns the memory into which the task is decoded.
  [[nodiscard]] uint64_t get_scratch_bytes(size_t index) const {
    if (stages_[index] == nullptr) return 0;
    return round_up<uint64_t>(tasks_[index].plan->get_output_bytes() + kRowMargin, ArenaScope::kAlignment);
  }

  [[nodiscard]] uint64_t get_scratch_bytes(Range chunk) const {
    uint64_t bytes = 0;
    for (size_t index = chunk.begin; index < chunk.end; ++index) bytes += get_scratch_bytes(index);
    return bytes;
  }

  [[nodiscard]] uint64_t get_max_scratch_bytes(std::span<const Range> chunks) const {
    uint64_t bytes = 0;
    for (const Range chunk : chunks) bytes = std::max(bytes, get_scratch_bytes(chunk));
    return bytes;
  }

  [[nodiscard]] std::vector<Range> split_into_chunks(const ChunkLimits& limits,
                                                     const std::function<uint64_t(size_t)>& get_task_bytes) const {
    std::vector<Range> chunks{{}};
    uint64_t bytes = 0;
    for (uint32_t index = 0; index < tasks_.size(); ++index) {
      const uint64_t task_bytes = get_task_bytes(index);
      const bool is_complete = bytes >= limits.target_bytes && chunks.back().size() >= limits.min_task_count;
      if (bytes != 0 && (is_complete || bytes + task_bytes > limits.max_bytes)) {
        chunks.push_back({index, index});
        bytes = 0;
      }
      bytes += task_bytes;
      ++chunks.back().end;
    }
    return chunks;
  }

  // Each thread decodes and processes chunks that stay in its cache.
  Route run_chunks_in_parallel() {
    constexpr uint64_t kCachedBytes = 2 << 20;
    constexpr size_t kChunksPerThread = 4;
    const auto get_task_bytes = [&](size_t index) { return tasks_[index].plan->get_output_bytes(); };
    uint64_t total_bytes = 0;
    for (size_t index = 0; index < tasks_.size(); ++index) total_bytes += get_task_bytes(index);
    const size_t thread_count = context_.thread_count;
    const uint64_t target_bytes = std::min(kCachedBytes, total_bytes / (kChunksPerThread * thread_count));
    const std::vector<Range> chunks = split_into_chunks({target_bytes, 1, kCachedBytes}, get_task_bytes);
    // With few chunks the threads would finish far apart, and large ones would take too much memory at once.
    const bool has_enough_chunks = thread_count == 1 || chunks.size() >= (kChunksPerThread - 1) * thread_count;
    if (!has_enough_chunks || get_max_scratch_bytes(chunks) > max_scratch_bytes_ / thread_count)
      return run_chunks_in_sequence();
    ExecutionContext chunk_context = context_;
    chunk_context.thread_count = 1;
    parallel_for(chunks.size(), thread_count, [&](size_t index) {
      ArenaScope arena;
      run_chunk(chunks[index], arena.allocate<std::byte>(get_scratch_bytes(chunks[index])).data(), chunk_context);
    });
    return {};
  }

  // All threads, or the device, work on one large chunk at a time.
  Route run_chunks_in_sequence() {
    // The arena retains this much between calls, beside the memory of the codecs.
    constexpr uint64_t kSharedBytes = 40 << 20;
    cuda::Device* const device = context_.device;
    // On the device, the codecs need the other half of `scratch_bytes`.
    const uint64_t device_limit = context_.decoder->get_options().scratch_bytes / 2;
    const uint64_t max_bytes = device != nullptr && device_limit != 0 ? device_limit : max_scratch_bytes_;
    const std::vector<Range> chunks = split_into_chunks(
        {device != nullptr ? max_bytes : kSharedBytes, context_.thread_count, max_bytes}, [&](size_t index) {
          const bool has_intermediate = device != nullptr && stages_[index] != nullptr;
          return get_scratch_bytes(index) + (has_intermediate ? make_job(index).get_intermediate_bytes() : 0);
        });
    const uint64_t scratch_bytes = get_max_scratch_bytes(chunks);
    ArenaScope arena;
    const std::shared_ptr<void> device_memory = device != nullptr ? device->allocate_scratch(scratch_bytes) : nullptr;
    std::byte* const scratch = device != nullptr ? static_cast<std::byte*>(device_memory.get())
                                                 : arena.allocate<std::byte>(scratch_bytes).data();
    Route route = get_default_route(context_);
    for (const Range chunk : chunks) route = merge_routes(route, run_chunk(chunk, scratch, context_));
    return route;
  }

  Route run_chunk(Range chunk, std::byte* scratch, const ExecutionContext& context) const {
    std::vector<PixelView> scratch_views(chunk.size());
    std::vector<DecodeTask> decode_tasks;
    decode_tasks.reserve(chunk.size());
    for (size_t index = chunk.begin; index < chunk.end; ++index) {
      const DecodeTask& task = tasks_[index];
      PixelView& view = scratch_views[index - chunk.begin];
      view = make_dense_view(scratch, task.plan->outputs.front(), task.plan->outputs.front().type);
      decode_tasks.emplace_back(*task.plan, stages_[index] != nullptr ? &view : task.outputs);
      scratch += get_scratch_bytes(index);
    }
    const Route route = execute_tasks(decode_tasks, context);
    std::vector<pixels::ProcessJob> jobs;
    for (size_t index = chunk.begin; index < chunk.end; ++index) {
      static_cast<TaskStatus&>(tasks_[index]) = std::move(decode_tasks[index - chunk.begin]);
      if (stages_[index] == nullptr || tasks_[index].exception) continue;
      jobs.emplace_back(make_job(index)).source = scratch_views[index - chunk.begin].data;
    }
    pixels::run_process_jobs(jobs, context);
    return route;
  }

  std::span<DecodeTask> tasks_;
  std::span<const ProcessStage* const> stages_;
  const ExecutionContext& context_;
  // The bound on all chunks that exist at once. A single task may exceed it.
  uint64_t max_scratch_bytes_;
  std::map<pixels::FilterParameters, pixels::FilterTable> filters_;
};

}  // namespace

Route execute_with_stages(std::span<DecodeTask> tasks, std::span<const ProcessStage* const> stages,
                          const ExecutionContext& context) {
  if (std::ranges::all_of(stages, std::logical_not())) return execute_tasks(tasks, context);
  return StagedExecution(tasks, stages, context).run();
}

}  // namespace subband
