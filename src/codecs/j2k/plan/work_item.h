// A work item is one tile of a task: the unit that the CPU and CUDA drivers schedule.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include "codecs/j2k/plan/tasks.h"
#include "core/codec.h"

namespace subband::j2k {

// The planes, code-blocks and DWT jobs of one tile.
struct TileView {
  const JobArrays* arrays;
  const TilePlan* tile;

  [[nodiscard]] std::span<const Plane> get_planes() const { return slice(arrays->planes, tile->planes); }
  [[nodiscard]] std::span<const BlockJob> get_blocks() const { return slice(arrays->blocks, tile->blocks); }
  [[nodiscard]] std::span<const WaveletJob> get_wavelets() const { return slice(arrays->wavelets, tile->wavelets); }

  // Converts a plane's index in the plan to its index in `get_planes()`.
  [[nodiscard]] uint32_t get_local_index(uint32_t plane) const { return plane - tile->planes.begin; }

  // For each plane, finds the index in `get_wavelets()` of the job whose resolution plane it is, or kNone.
  void find_dwt_jobs(std::span<uint32_t> job_indices) const {
    std::ranges::fill(job_indices, kNone);
    for (uint32_t index = 0; const WaveletJob& job : get_wavelets()) job_indices[get_local_index(job.output)] = index++;
  }

  template <class T>
  static std::span<const T> slice(const std::vector<T>& elements, Range range) {
    return {elements.data() + range.begin, range.size()};
  }
};

template <class Task, class Plan>
struct WorkItem : TileView {
  static constexpr bool kHasPixelJobs = requires(Plan plan) { plan.pixel_jobs; };
  static constexpr bool kDecodesBlocks = requires(Plan plan) { plan.block_offsets; };

  WorkItem(Task& task, const Plan& plan, const TilePlan& tile) : TileView{&plan, &tile}, task(&task), plan(&plan) {
    if constexpr (kHasPixelJobs) {
      for (const auto& job : get_pixel_jobs()) sample_count += job.box.area() * job.channel_count;
    } else {
      for (const Plane& plane : get_planes()) sample_count += plane.box.area();
    }
  }

  [[nodiscard]] auto get_pixel_jobs() const
    requires kHasPixelJobs
  {
    return slice(plan->pixel_jobs, tile->pixel_jobs);
  }

  // `block` is an index into `get_blocks()`.
  void record_block_error(uint32_t block, BlockError error) const
    requires kDecodesBlocks
  {
    task->record_error(error, plan->block_offsets[tile->blocks.begin + block]);
  }

  Task* task;
  // These are the task's jobs, or a cropped copy of one tile of them.
  const Plan* plan;
  uint64_t sample_count = 0;
};

using DecodeWorkItem = WorkItem<DecodeTask, DecodeJobs>;
using EncodeWorkItem = WorkItem<EncodeTask, EncodePlan>;
using RecodeWorkItem = WorkItem<RecodeTask, RecodePlan>;

inline std::vector<DecodeWorkItem> make_work_items(DecodeTasks tasks) {
  std::vector<DecodeWorkItem> items;
  items.reserve(tasks.size());
  for (DecodeTask* task : tasks) {
    const auto& plan = task->get_plan<J2kDecodePlan>();
    for (const TilePlan& tile : plan.tiles) items.emplace_back(*task, plan, tile);
  }
  return items;
}

// For EncodeTask and RecodeTask. It also allocates `blocks` in each task that returns them.
template <class Item, class Task>
std::vector<Item> make_coding_work_items(std::span<Task> tasks) {
  std::vector<Item> items;
  items.reserve(tasks.size());
  for (Task& task : tasks) {
    if (task.packet_sequence == nullptr) task.blocks.resize(task.plan->blocks.size());
    for (const TilePlan& tile : task.plan->tiles) items.emplace_back(task, *task.plan, tile);
  }
  return items;
}

}  // namespace subband::j2k
