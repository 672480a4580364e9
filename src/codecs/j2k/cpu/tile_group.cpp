#include "codecs/j2k/cpu/tile_group.h"

#include <memory>

#include "base/assert.h"
#include "base/host_memory.h"
#include "base/pipeline.h"
#include "codecs/j2k/plan/fragments.h"
#include "codecs/j2k/plan/invariants.h"

namespace subband::j2k {
namespace {

// Small work items are grouped up to this size, which fits the L2 cache.
constexpr uint64_t kMaxGroupSamples = 160 << 10;
// However small a plane is, its rows and margins take about the memory of this many samples.
constexpr uint64_t kPlaneSamples = 256;
// A large work item is split into row bands of at least this many samples.
constexpr uint64_t kRowBandSamples = 512 << 10;
// Classic decoding gains more from similar code-blocks in its lanes than from the cache. Items above this size have row
// bands, and so must not be grouped.
constexpr uint64_t kMaxClassicGroupSamples = 2 * kRowBandSamples;
// The row bands in flight have about this many samples per thread.
constexpr uint64_t kWindowSamples = 768 << 10;
constexpr uint64_t kMaxWindowSamples = 10 << 20;
// Less work than this does not pay for a task of its own.
constexpr uint64_t kThreadSamples = 32 << 10;
// The time that the classic block coder takes for a sample, relative to HT.
constexpr uint64_t kClassicCost = 16;

template <class Item>
uint64_t count_samples(std::span<const Item> items) {
  uint64_t samples = 0;
  for (const Item& item : items) samples += item.sample_count;
  return samples;
}

// Returns the number of threads, up to `max_threads`, that each get enough work to outweigh their wake-up latency and
// their cold caches.
template <class Item>
size_t choose_thread_count(std::span<const Item> items, uint64_t sample_count, size_t max_threads) {
  constexpr uint64_t kMinCostPerThread = 96 << 10;
  uint64_t block_cost = 0;
  for (const Item& item : items) {
    if (max_threads == 1 || std::max(sample_count, block_cost) / kMinCostPerThread >= max_threads) break;
    for (const BlockJob& job : item.get_blocks()) {
      const bool uses_classic_coder = job.coder == BlockCoder::classic || std::is_same_v<Item, RecodeWorkItem>;
      block_cost += uint64_t{job.width} * job.height * (uses_classic_coder ? kClassicCost : 1);
    }
  }
  return std::clamp<uint64_t>(std::max(sample_count, block_cost) / kMinCostPerThread, 1, max_threads);
}

// Returns the item's memory per sample, relative to that of a typical tile. It is 1 unless the item is tall and narrow,
// in which case its planes are mostly row margins and the parts of code-blocks outside the region.
template <class Item>
uint64_t compute_memory_overhead(const Item& item) {
  constexpr uint64_t kMarginSamples = 64;
  constexpr uint64_t kTypicalOverhead = 4;
  bool is_tall = false;
  if constexpr (Item::kHasPixelJobs) {
    constexpr uint32_t kMaxShortTileRows = 1024;
    is_tall = std::ranges::any_of(item.get_pixel_jobs(),
                                  [](const auto& job) { return job.box.y.size() > kMaxShortTileRows; });
  }
  if (!is_tall) return 1;
  uint64_t allocated_samples = 0;
  for (const Plane& plane : item.get_planes())
    allocated_samples += (plane.box.x.size() + kMarginSamples) * plane.box.y.size();
  return std::max<uint64_t>(allocated_samples / ((kTypicalOverhead * item.sample_count) + 1), 1);
}

// Returns the number of samples up to which small items are grouped.
template <class Item>
uint64_t choose_group_size(std::span<const Item> items, uint64_t total_samples, size_t threads) {
  constexpr uint64_t kMinGroupsPerThread = 3;
  const uint64_t size = std::clamp(total_samples / threads, kThreadSamples, kMaxGroupSamples);
  const auto is_classic = [](const BlockJob& job) { return job.coder == BlockCoder::classic; };
  if (!Item::kDecodesBlocks || items.size() < 2 || std::ranges::none_of(items.front().get_blocks(), is_classic))
    return size;
  return std::clamp(threads == 1 ? total_samples : total_samples / (kMinGroupsPerThread * threads), size,
                    kMaxClassicGroupSamples);
}

}  // namespace

template <class Item>
TileGroup<Item>::TileGroup(std::span<const Item> items, size_t thread_quota, size_t max_threads, std::mutex& mutex)
    : items_(items), thread_quota_(thread_quota), max_threads_(max_threads), task_mutex_(mutex) {
  if constexpr (Item::kHasPixelJobs) {
    if (items.front().sample_count * compute_memory_overhead(items.front()) > 2 * kRowBandSamples)
      split_into_row_bands();
  }
  if (row_bands_.empty()) row_bands_ = {{0, UINT32_MAX}};
  for (const Item& item : items) {
    for (const WaveletJob& job : item.get_wavelets()) max_depth_ = std::max(max_depth_, job.depth);
  }
}

// Row bands end kFilterRadius rows before a multiple of 128, so that their DWT support region ends with a row of 64-row
// code-blocks.
template <class Item>
void TileGroup<Item>::split_into_row_bands()
  requires Item::kHasPixelJobs
{
  constexpr uint64_t kRowAlignment = 128;
  constexpr uint64_t kFilterRadius = 4;
  uint64_t row_samples = 0;
  std::vector<Range> occupied;
  for (const auto& job : items_.front().get_pixel_jobs()) {
    row_samples += uint64_t{job.box.x.size()} * job.channel_count;
    occupied.push_back(job.box.y);
  }
  row_samples *= compute_memory_overhead(items_.front());
  const uint64_t height = std::max(kRowBandSamples / row_samples / kRowAlignment, uint64_t{1}) * kRowAlignment;
  const uint64_t budget = std::min(thread_quota_ * kWindowSamples, kMaxWindowSamples);
  window_ = static_cast<uint32_t>(std::clamp<uint64_t>(budget / (height * row_samples), 1, thread_quota_));
  // The rows of components with different subsampling may be disjoint, and the gaps get no row bands.
  std::ranges::sort(occupied, {}, &Range::begin);
  uint32_t y = 0;
  for (const Range rows : occupied) {
    for (y = std::max(y, rows.begin); y < rows.end; y = row_bands_.back().end) {
      const uint64_t end = ((y + kFilterRadius) / kRowAlignment * kRowAlignment) + height - kFilterRadius;
      row_bands_.push_back({y, end + (kRowAlignment / 2) >= rows.end ? rows.end : static_cast<uint32_t>(end)});
    }
  }
}

template <class Item>
size_t TileGroup<Item>::add_block_runs(uint32_t row_band, size_t max_length, std::vector<BlockRun>& runs) const {
  constexpr uint64_t kMaxLaneCount = 16;
  size_t max_thread_count = 1;
  for (const BlockCoder coder : {BlockCoder::classic, BlockCoder::ht}) {
    const size_t key = (size_t{row_band} * kSortKeyCount) + (static_cast<size_t>(coder) * kBlockRanks);
    const size_t begin = starts_[key];
    const size_t end = starts_[key + kBlockRanks];
    if (begin == end) continue;
    const BlockJob& costliest_job = get_job(order_[begin]);
    const uint64_t cost =
        uint64_t{costliest_job.width} * costliest_job.height * (coder == BlockCoder::classic ? kClassicCost : 1);
    const size_t threads = std::clamp<uint64_t>((end - begin) * cost * window_ / kThreadSamples, 1, max_threads_);
    size_t length = round_up(ceil_div(kThreadSamples, cost), kMaxLaneCount);
    if (Item::kDecodesBlocks && coder == BlockCoder::classic) {
      // This decoder has twice the lanes, and serial code for the shorter runs that keep all threads busy.
      const uint64_t thread_share =
          std::max<uint64_t>(ceil_div((end - begin) * window_, thread_quota_), ceil_div(kThreadSamples, cost));
      length = std::min<uint64_t>(thread_share, round_up<uint64_t>(length, 2 * kMaxLaneCount));
    } else if (kIsDecoding && window_ > 1) {
      // Sparse HT code-blocks take no lane, so longer runs fill more of them. Other row bands keep the threads busy.
      length *= 2;
    }
    length = std::min(threads == 1 ? end - begin : length, max_length);
    for (size_t first = begin; first < end; first += length)
      runs.push_back({coder, first, std::min(length, end - first)});
    max_thread_count = std::max(max_thread_count, threads);
  }
  return max_thread_count;
}

// Each split repeats a few rows of lifting, so jobs are split only as far as the threads need. The last row bands get
// more splits, because fewer row bands are then in flight.
template <class Item>
size_t TileGroup<Item>::add_row_tasks(const StageCallbacks& callbacks, uint32_t depth, uint32_t row_band,
                                      std::vector<RowTask>& row_tasks) const {
  constexpr uint64_t kMinRows = 16;
  const size_t first = row_tasks.size();
  if (callbacks.list_row_tasks) callbacks.list_row_tasks(depth, row_band, row_tasks);
  row_tasks.erase(std::remove_if(row_tasks.begin() + static_cast<ptrdiff_t>(first), row_tasks.end(),
                                 [](const RowTask& row_task) { return row_task.rows.empty(); }),
                  row_tasks.end());
  if (max_threads_ == 1) return 1;
  uint64_t samples = 0;
  for (const RowTask& row_task : std::span(row_tasks).subspan(first))
    samples += row_task.rows.size() * row_task.row_samples;
  const size_t in_flight_count = std::min<size_t>(get_wavelet_window(), row_bands_.size() - row_band);
  const size_t split_count =
      std::clamp<uint64_t>(samples / (2 * kThreadSamples), 1, ceil_div(2 * thread_quota_, in_flight_count));
  for (size_t i = first, end = row_tasks.size(); i < end && split_count > 1; ++i) {
    const uint64_t target_size = std::max(kMinRows, samples / split_count / row_tasks[i].row_samples);
    for (uint64_t remaining_splits = (row_tasks[i].rows.size() + (target_size / 2)) / target_size; remaining_splits > 1;
         --remaining_splits) {
      row_tasks.push_back(row_tasks[i]);
      row_tasks.back().rows.end = row_tasks[i].rows.begin +=
          static_cast<uint32_t>(row_tasks[i].rows.size() / remaining_splits / 2 * 2);
    }
  }
  return std::min(split_count * in_flight_count, max_threads_);
}

template <class Item>
void TileGroup<Item>::run(const StageCallbacks& callbacks) const {
  ArenaScope arena;
  const std::span<PipelineStage> stages = arena.allocate<PipelineStage>(max_depth_ + 2);
  const size_t block_stage = kIsDecoding ? 0 : stages.size() - 1;
  std::vector<RowTask> row_tasks;
  std::vector<BlockRun> runs;
  size_t threads = 1;
  for (uint32_t stage = 0; stage < stages.size(); ++stage) {
    const bool has_blocks = stage == block_stage;
    const std::span<size_t> starts = arena.allocate<size_t>(row_bands_.size() + 1);
    starts[0] = has_blocks ? 0 : row_tasks.size();
    for (uint32_t row_band = 0; row_band < row_bands_.size(); ++row_band) {
      threads = std::max(threads, has_blocks ? add_block_runs(row_band, callbacks.max_run_length, runs)
                                             : add_row_tasks(callbacks, kIsDecoding ? max_depth_ + 1 - stage : stage,
                                                             row_band, row_tasks));
      starts[row_band + 1] = has_blocks ? runs.size() : row_tasks.size();
    }
    stages[stage] = {starts, has_blocks ? window_ : get_wavelet_window()};
  }
  run_pipeline(stages, threads, [&](size_t stage, size_t task) {
    stage == block_stage ? callbacks.run_blocks(runs[task].coder, runs[task].first, runs[task].count)
                         : callbacks.run_row_task(row_tasks[task]);
  });
}

template <class Item>
void TileGroup<Item>::for_each(std::span<const Item> items, size_t threads,
                               const std::function<void(TileGroup&)>& run) {
  SUBBAND_ASSERT(threads >= 1);
  assert_invariants(items);
  const uint64_t total = count_samples(items) + 1;
  threads = choose_thread_count(items, total, threads);
  const uint64_t target_size = choose_group_size(items, total, threads);
  std::vector<std::span<const Item>> groups;
  for (uint64_t samples = target_size; const Item& item : items) {
    const uint64_t item_samples = item.sample_count * compute_memory_overhead(item);
    if (samples >= target_size || item_samples >= target_size) {
      groups.emplace_back(&item, 0);
      samples = 0;
    }
    groups.back() = {groups.back().data(), &item + 1};
    samples += item_samples + (kPlaneSamples * item.get_planes().size());
  }
  // If the call uses the entire pool, threads that have run out of groups can join the last large ones.
  const bool uses_all_threads = threads >= get_available_threads();
  if (uses_all_threads && groups.size() < threads && total > threads * kThreadSamples) wake_workers();
  std::mutex mutex;
  parallel_for(groups.size(), threads, [&](size_t index) {
    use_huge_pages_for_arena();
    const uint64_t samples = count_samples(groups[index]);
    const size_t thread_quota = std::max<uint64_t>(1, ((threads * samples) + (total / 2)) / total);
    try {
      TileGroup group(groups[index], thread_quota,
                      uses_all_threads && samples > kRowBandSamples ? threads : thread_quota, mutex);
      run(group);
    } catch (const std::bad_alloc&) {
      const std::lock_guard lock(mutex);
      for (const Item& item : groups[index]) item.task->exception = std::current_exception();
    }
  });
}

const BlockJob* join_fragments(const BlockJob& job, ArenaScope& arena) {
  if (!is_fragmented(job)) return &job;
  uint8_t* next = arena.allocate<uint8_t>(job.length).data();
  const BlockJob* joined = std::construct_at(arena.allocate<BlockJob>(1).data(), make_contiguous_job(job, next));
  for_each_fragment(job, [&](Fragment fragment) { next = std::ranges::copy(fragment, next).out; });
  return joined;
}

template class TileGroup<DecodeWorkItem>;
template class TileGroup<EncodeWorkItem>;
template class TileGroup<RecodeWorkItem>;

PlaneView make_ring_buffer(const Plane& plane, uint32_t rows, bool has_margins, ArenaScope& arena) {
  PlaneView view{.data = nullptr,
                 .stride = 0,
                 .box = plane.box,
                 .row_count = std::max(rows, 1U),
                 .coefficient_type = plane.coefficient_type};
  if (plane.box.empty() || rows == 0) return view;
  view.stride = round_up(size_t{plane.box.x.size()} * size_of(plane.coefficient_type), ArenaScope::kAlignment) +
                (has_margins ? kRowMargin : 0);
  view.data = arena.allocate<std::byte>((rows * view.stride) + (2 * kRowMargin)).data() + kRowMargin;
  return view;
}

}  // namespace subband::j2k
