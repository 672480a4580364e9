#include "runtime/device_decode.h"

#include <ranges>

#include "runtime/batch_decode.h"
#include "runtime/execute_tasks.h"
#include "runtime/result_memory.h"

namespace subband {

std::vector<std::expected<Image, Error>> decode_to_device_scratch(std::span<const DecodePlan* const> plans,
                                                                  const ExecutionContext& context) {
  constexpr size_t kAlignment = 16;
  uint64_t byte_count = 0;
  size_t output_count = 0;
  for (const DecodePlan* plan : plans) {
    byte_count += plan->get_output_bytes();
    output_count += plan->outputs.size();
  }
  const std::shared_ptr<void> memory = context.device->allocate_scratch(byte_count + (output_count * kAlignment));
  const Device device = Device::cuda(context.device->get_index());
  auto* next = static_cast<std::byte*>(memory.get());
  std::vector<std::expected<Image, Error>> results;
  std::vector<PixelView> views;
  std::vector<DecodeTask> tasks;
  results.reserve(plans.size());
  views.reserve(output_count);
  tasks.reserve(plans.size());
  for (const DecodePlan* plan : plans) {
    Image& image = *results.emplace_back(Image{{}, plan->rect, plan->info, {}, {}});
    tasks.emplace_back(*plan, views.data() + views.size());
    image.tensors.reserve(plan->outputs.size());
    for (const Output& output : plan->outputs) {
      image.tensors.push_back({next,
                               {1, output.box.y.size(), output.box.x.size(), output.channels},
                               output.type,
                               Layout::nhwc,
                               device,
                               memory});
      views.push_back(make_dense_view(next, output, output.type));
      next += round_up<uint64_t>(output.get_byte_count(), kAlignment);
    }
  }
  const Route route = execute_tasks(tasks, context);
  for (auto&& [task, result] : std::views::zip(tasks, results)) {
    result->route = route;
    if (const auto error = get_task_error(task, result->warnings)) result = std::unexpected(*error);
  }
  return results;
}

}  // namespace subband
