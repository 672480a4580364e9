// Partitions the work of the CPU drivers: a batch into tile groups, a group into row bands, and those into tasks for
// the thread pool.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <mutex>
#include <numeric>
#include <span>
#include <vector>

#include "base/arena.h"
#include "base/thread_pool.h"
#include "codecs/j2k/block_coders.h"
#include "codecs/j2k/plan/work_item.h"

namespace subband::j2k {

// A range of rows of one job of the group's work item `item`: a pixel job if `depth` is 0, and otherwise a DWT job.
struct RowTask {
  uint32_t depth;
  uint32_t item;
  uint32_t job;
  Range rows;
  uint64_t row_samples;
  // Only decoding splits rows into strips of columns.
  Range columns = {};
};

// A code-block of the group's work item `item`.
struct BlockIndex {
  uint32_t item;
  uint32_t block;
};

// The stages that a driver (decode, encode or recode) runs for a group.
struct StageCallbacks {
  // Appends the row tasks of (depth, row band). It may be null.
  std::function<void(uint32_t, uint32_t, std::vector<RowTask>&)> list_row_tasks;
  std::function<void(const RowTask&)> run_row_task;
  // Codes a run of the sorted code-blocks, given as (coder, first index, count).
  std::function<void(BlockCoder, size_t, size_t)> run_blocks;
  size_t max_run_length = SIZE_MAX;
};

// One large work item, or several small ones that run together so that their code-blocks fill the SIMD lanes. A row
// band has one stage for its code-blocks and one for each depth. With several threads, several row bands are in flight,
// so that no thread waits for the end of a stage.
template <class Item>
class TileGroup {
 public:
  // Groups `items`, and calls `run` for each group on the thread pool. A group that runs out of memory fails only its
  // own tasks.
  static void for_each(std::span<const Item> items, size_t threads, const std::function<void(TileGroup&)>& run);

  [[nodiscard]] std::span<const Item> get_items() const { return items_; }
  [[nodiscard]] std::span<const Range> get_row_bands() const { return row_bands_; }
  [[nodiscard]] bool has_several_threads() const { return thread_quota_ > 1; }
  // Returns the maximum number of row bands in flight. The ring buffers must hold the rows of that many.
  [[nodiscard]] uint32_t get_window() const { return window_; }
  // In decoding, only the code-block stage uses the full window, because the output rows of the DWT take more memory.
  [[nodiscard]] uint32_t get_wavelet_window() const { return kIsDecoding ? std::max(window_ - 1, 1U) : window_; }
  // Groups can share a task, and must hold this mutex to write to it.
  [[nodiscard]] std::mutex& get_task_mutex() const { return task_mutex_; }

  // Counting-sorts all code-blocks by `get_row_band(index)` and then by `get_key(job)`, which is less than
  // kSortKeyCount.
  template <class GetRowBand, class GetKey>
  std::span<const BlockIndex> sort_blocks(const GetRowBand& get_row_band, const GetKey& get_key, ArenaScope& arena) {
    size_t count = 0;
    for (const Item& item : items_) count += item.get_blocks().size();
    order_ = arena.allocate<BlockIndex>(count);
    starts_ = arena.allocate<size_t>((row_bands_.size() * kSortKeyCount) + 2);
    std::ranges::fill(starts_, 0);
    ArenaScope scratch;
    size_t* const keys = scratch.allocate<size_t>(count).data();
    const auto for_each_block = [&](const auto& visit) {
      size_t* key = keys;
      for (uint32_t item = 0; item < items_.size(); ++item) {
        for (uint32_t block = 0; const BlockJob& job : items_[item].get_blocks())
          visit(BlockIndex{item, block++}, job, *key++);
      }
    };
    for_each_block([&](BlockIndex index, const BlockJob& job, size_t& key) {
      key = (size_t{get_row_band(index)} * kSortKeyCount) + get_key(job);
      ++starts_[key + 2];
    });
    std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
    for_each_block([&](BlockIndex index, const BlockJob&, size_t key) { order_[starts_[key + 1]++] = index; });
    return order_;
  }

  [[nodiscard]] const BlockJob& get_job(BlockIndex index) const { return items_[index.item].get_blocks()[index.block]; }

  // Records a decoded code-block's error, if there is one, in its task.
  void record_error(BlockIndex index, BlockError error) const
    requires Item::kDecodesBlocks
  {
    if (error == BlockError::none) return;
    const std::lock_guard lock(task_mutex_);
    items_[index.item].record_block_error(index.block, error);
  }

  // Runs all stages. Call `sort_blocks` first.
  void run(const StageCallbacks& callbacks) const;

 private:
  // Decoding runs the code-block stage first, and the other directions run it last.
  static constexpr bool kIsDecoding = std::is_same_v<Item, DecodeWorkItem>;

  struct BlockRun {
    BlockCoder coder;
    size_t first;
    size_t count;
  };

  // `thread_quota` threads work on this group, and up to `max_threads` if the others are idle.
  TileGroup(std::span<const Item> items, size_t thread_quota, size_t max_threads, std::mutex& mutex);

  void split_into_row_bands()
    requires Item::kHasPixelJobs;

  // Both append the tasks of `row_band`, and return the number of threads that those can use.
  size_t add_block_runs(uint32_t row_band, size_t max_length, std::vector<BlockRun>& runs) const;
  size_t add_row_tasks(const StageCallbacks& callbacks, uint32_t depth, uint32_t row_band,
                       std::vector<RowTask>& row_tasks) const;

  std::span<const Item> items_;

  size_t thread_quota_;
  size_t max_threads_;
  std::mutex& task_mutex_;
  std::vector<Range> row_bands_;
  uint32_t window_ = 1;
  uint32_t max_depth_ = 0;
  std::span<BlockIndex> order_;
  // The start index in `order_` for each pair of row band and sort key.
  std::span<size_t> starts_;
};

extern template class TileGroup<DecodeWorkItem>;
extern template class TileGroup<EncodeWorkItem>;
extern template class TileGroup<RecodeWorkItem>;

inline bool has_same_rows(const BlockJob& first, const BlockJob& second) {
  return first.plane == second.plane && first.y == second.y && first.height == second.height;
}

// Sets each code-block's element of `row_bands` to `find(job)`, which is called once per row of code-blocks.
template <class Find>
void assign_block_row_bands(std::span<const BlockJob> blocks, std::span<uint32_t> row_bands, const Find& find) {
  for (size_t index = 0; index < blocks.size(); ++index) {
    const BlockJob& job = blocks[index];
    row_bands[index] = index != 0 && has_same_rows(blocks[index - 1], job) ? row_bands[index - 1] : find(job);
  }
}

// Returns `job`, or if its data is fragmented, a copy whose data is contiguous in `arena`.
const BlockJob* join_fragments(const BlockJob& job, ArenaScope& arena);

// Allocates a ring buffer of `rows` rows. Kernels that write full vectors need margins between the rows.
PlaneView make_ring_buffer(const Plane& plane, uint32_t rows, bool has_margins, ArenaScope& arena);

}  // namespace subband::j2k
