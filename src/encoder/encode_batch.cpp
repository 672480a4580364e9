#include "encoder/encode_batch.h"

#include <algorithm>
#include <utility>

#include "base/thread_pool.h"
#include "encoder/input_upload.h"
#include "encoder/output_assembly.h"
#include "encoder/rate_control.h"
#include "runtime/device_decode.h"
#include "runtime/execute_tasks.h"

namespace subband {
namespace {

// Decodes the items' sample sources into planes on the device, which the returned images own. `route` is updated.
std::vector<std::expected<Image, Error>> decode_sample_sources(std::span<EncodeItem* const> items,
                                                               const EncodeContext& context, Route& route) {
  std::vector<const DecodePlan*> plans;
  for (const EncodeItem* item : items) {
    if (item->sample_source != nullptr) plans.push_back(item->sample_source);
  }
  if (plans.empty()) return {};
  auto results = decode_to_device_scratch(plans, context);
  for (auto result = results.begin(); EncodeItem* item : items) {
    if (std::exchange(item->sample_source, nullptr) == nullptr) continue;
    if (auto& image = *result++; image) {
      item->planes.resize(image->tensors.size());
      std::ranges::transform(image->tensors, item->planes.begin(),
                             [](const Tensor& tensor) { return Samples::of(tensor); });
      item->is_on_device = true;
      item->warnings = std::move(image->warnings);
      if (image->route.entropy == Backend::cpu) route.entropy = Backend::cpu;
    } else {
      item->exception = std::make_exception_ptr(image.error());
    }
  }
  return results;
}

// Splits `items` into consecutive groups of about `target_samples` samples.
std::vector<std::span<EncodeItem* const>> split_into_groups(std::span<EncodeItem* const> items,
                                                            uint64_t target_samples) {
  std::vector<std::span<EncodeItem* const>> groups;
  while (!items.empty()) {
    size_t count = 0;
    for (uint64_t samples = 0; count < items.size() && samples < target_samples;)
      samples += items[count++]->plan->cost.coefficient_count;
    groups.push_back(items.first(count));
    items = items.subspan(count);
  }
  return groups;
}

void encode_group(std::span<EncodeItem* const> items, const EncodeOptions& options, const EncodeContext& context,
                  Route& route) {
  try {
    const auto encode = options.bpp ? run_rate_control : run_codestream_plans;
    if (context.device == nullptr) return encode(items, context);
    const auto decoded_sources = decode_sample_sources(items, context, route);
    std::vector<EncodeItem*> valid_items(items.begin(), items.end());
    std::erase_if(valid_items, [](const EncodeItem* item) { return item->exception != nullptr; });
    if (valid_items.empty()) return;
    const std::shared_ptr<void> uploaded = upload_planes(valid_items, context);
    encode(valid_items, context);
  } catch (const std::exception&) {
    for (EncodeItem* item : items) item->exception = std::current_exception();
  }
}

}  // namespace

Route encode_items(std::span<EncodeItem* const> items, const CostEstimate& cost, const EncodeOptions& options,
                   Decoder::Context& decoder_context) {
  if (items.empty()) return {};
  const bool is_resident = std::ranges::any_of(items, &EncodeItem::is_on_device);
  EncodeContext context{{decoder_context.select_device(cost, is_resident ? Device::Kind::cuda : Device::Kind::cpu),
                         decoder_context.get_thread_count()},
                        &decoder_context.get_host_pool()};
  if (is_resident) context.ready_event = context.device->record_event(options.stream);
  Route route = get_default_route(context);
  if (!items.front()->plan->packetizes_on_host()) route.parse = route.store;
  // With enough small groups, each runs on one thread and stays in its cache until its codestreams are assembled.
  if (const auto groups = split_into_groups(items, 1 << 20);
      context.device == nullptr && groups.size() >= 8 * context.thread_count) {
    parallel_for(groups.size(), context.thread_count,
                 [&](size_t index) { encode_group(groups[index], options, {{}, context.host_pool}, route); });
  } else {
    for (const auto group : split_into_groups(items, 1 << 30)) encode_group(group, options, context, route);
  }
  return route;
}

}  // namespace subband
