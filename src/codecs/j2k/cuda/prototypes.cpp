#include "codecs/j2k/cuda/prototypes.h"

#include <algorithm>
#include <bit>
#include <string_view>
#include <tuple>
#include <unordered_map>

#include "base/cache_prefetch.h"
#include "base/thread_pool.h"
#include "codecs/j2k/plan/invariants.h"

namespace subband::j2k {
namespace {

// The floating-point members are compared by their bits, so that the sign of a zero counts.
auto get_conversion_fields(const ChannelConversion& conversion) {
  const auto& [mean, deviation, source_type, destination_type, linear_map] = conversion;
  const auto& [origin, slope, intercept, is_enabled, is_clamped] = linear_map;
  return std::tuple(std::bit_cast<std::array<uint32_t, 5>>(std::array{mean, deviation, origin, slope, intercept}),
                    source_type, destination_type, is_enabled, is_clamped);
}

// Returns whether the outputs of two tasks with equal SharedJobs differ only in their address.
bool has_same_output_layout(const DecodeTask& task, const DecodeTask& other) {
  const auto get_layout = [](const PixelView& view) {
    const auto& [data, row_stride, pixel_stride, channel_stride, x, y, sample_bytes, conversions] = view;
    return std::tuple(row_stride, pixel_stride, channel_stride, x, y, sample_bytes, conversions != nullptr);
  };
  if (get_layout(*task.outputs) != get_layout(*other.outputs)) return false;
  if (task.outputs->conversions == other.outputs->conversions) return true;
  const uint32_t channel_count = other.plan->outputs.front().channels;
  return std::ranges::equal(std::span(task.outputs->conversions, channel_count),
                            std::span(other.outputs->conversions, channel_count), {}, get_conversion_fields,
                            get_conversion_fields);
}

void measure_prototype(Prototype& prototype, uint32_t max_strip_pairs) {
  const std::span<const DecodeWorkItem> items(&prototype.item, 1);
  assert_invariants(items);
  prototype.chunk = measure_chunk(items, max_strip_pairs);
  ArraySizes sizes = prototype.chunk.size;
  sizes.wavelets = sizes.planes;
  sizes.scratch_bytes = 0;
  prototype.descriptor_bytes = Sections(sizes).size;
  for (uint32_t list = 0; list < kListCount; ++list) {
    if (sizes.warp_tasks_by_list[list] != 0) prototype.nonempty_lists.push_back(list);
  }
  for (const BlockJob& job : prototype.item.get_blocks())
    prototype.block_maxima.update_maxima(job.width, job.bit_planes, 0, job.roi_shift);
}

}  // namespace

CompactBatch::CompactBatch(DecodeTasks tasks, size_t thread_count) {
  constexpr size_t kPrefetchDistance = 4;
  constexpr size_t kMinPrototypesPerThread = 16;
  // A task is compared only with the latest prototype for its jobs, so that the time is linear.
  std::unordered_map<std::string_view, const Prototype*> latest_by_key;
  std::unordered_map<const SharedJobs*, const Prototype**> latest_by_address;
  items.reserve(tasks.size());
  for (size_t index = 0; index < tasks.size(); ++index) {
    if (index + kPrefetchDistance < tasks.size())
      prefetch_memory(std::span(&tasks[index + kPrefetchDistance]->get_plan<CompactPlan>(), 1));
    DecodeTask& task = *tasks[index];
    const auto& plan = task.get_plan<CompactPlan>();
    const Prototype**& entry = latest_by_address[plan.shared.get()];
    if (entry == nullptr) entry = &latest_by_key[plan.shared->key];
    const Prototype*& prototype = *entry;
    if (prototype == nullptr || !has_same_output_layout(task, *prototype->item.task))
      prototype = &prototypes.emplace_back(DecodeWorkItem(task, plan.shared->jobs, plan.shared->jobs.tiles.front()));
    items.push_back({&task, prototype, plan.records, plan.codewords, plan.scratch_unit_count, plan.max_passes_by_coder,
                     plan.source_device.has_value()});
    sample_count += prototype->item.sample_count;
    block_count += plan.records.size();
  }
  max_strip_pairs = wavelet::choose_max_strip_pairs(sample_count);
  parallel_for(prototypes.size(), std::min(thread_count, prototypes.size() / kMinPrototypesPerThread),
               [&](size_t index) { measure_prototype(prototypes[index], max_strip_pairs); });
}

}  // namespace subband::j2k
