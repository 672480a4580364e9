#include "runtime/execute_tasks.h"

#include <algorithm>
#include <optional>
#include <vector>

#include "bands/gather.h"
#include "base/trace.h"
#include "codecs/registry.h"
#include "pixels/blit.h"
#include "pixels/process.h"
#include "runtime/context.h"

namespace subband {
namespace {

const Codec* get_codec(const DecodePlan* plan) { return plan->codec; }
const Codec* get_codec(const DecodeTask* task) { return task->plan->codec; }

// Calls `visit(codec, span)` once for each codec among `elements`. It keeps their order, because the drivers merge the
// H2D copies of sources that are adjacent in memory.
template <class Element, class Visit>
void for_each_codec(std::vector<Element*>& elements, const Visit& visit) {
  for (auto begin = elements.begin(); begin != elements.end();) {
    const Codec* const codec = get_codec(*begin);
    const auto has_codec = [&](const Element* element) { return get_codec(element) == codec; };
    const auto end = std::stable_partition(begin, elements.end(), has_codec);
    visit(*codec, std::span<Element* const>(begin, end));
    begin = end;
  }
}

bool should_decode_on_host(DecodeTasks tasks, const ExecutionContext& context) {
  return tasks.size() == 1 && context.decoder != nullptr &&
         context.decoder->get_options().backend == Backend::automatic && is_host_faster_than_kernels(*tasks[0]->plan);
}

}  // namespace

Route merge_routes(Route first, Route second) {
  const auto merge = [&](Backend Route::* stage) {
    return second.*stage == Backend::cpu ? Backend::cpu : first.*stage;
  };
  return {merge(&Route::parse), merge(&Route::entropy), merge(&Route::transform), merge(&Route::store)};
}

Route execute_tasks(std::span<DecodeTask> tasks, const ExecutionContext& context) {
  const TraceRange range("subband decode");
  Route route = get_default_route(context);
  std::vector<DecodeTask*> pointers(tasks.size());
  std::ranges::transform(tasks, pointers.begin(), [](DecodeTask& task) { return &task; });
  // A composite codec makes device calls of its own, so it cannot run within `run_sub_batches`.
  std::optional<Route> composite_route;
  std::vector<DecodeTask*> leaf_tasks;
  for_each_codec(pointers, [&](const Codec& codec, DecodeTasks run) {
    if (const auto* const composite = dynamic_cast<const CompositeCodec*>(&codec)) {
      const Route run_route = composite->decode_composite(run, context);
      composite_route = merge_routes(composite_route.value_or(run_route), run_route);
    } else {
      leaf_tasks.insert(leaf_tasks.end(), run.begin(), run.end());
    }
  });
  if (leaf_tasks.empty()) return composite_route.value_or(route);
  if (context.device == nullptr) {
    for_each_codec(leaf_tasks,
                   [&](const Codec& codec, DecodeTasks run) { codec.decode_on_cpu(run, context.thread_count); });
  } else {
    context.device->run_sub_batches(context.thread_count, context.ready_event, [&](cuda::SubBatchQueue& queue) {
      for_each_codec(leaf_tasks, [&](const Codec& codec, DecodeTasks run) {
        // The base class decodes on the host and uploads the samples.
        const Route run_route = should_decode_on_host(leaf_tasks, context) ? codec.Codec::decode_on_cuda(run, queue)
                                                                           : codec.decode_on_cuda(run, queue);
        route = merge_routes(route, run_route);
      });
    });
  }
  return merge_routes(route, composite_route.value_or(route));
}

void upload_sources(std::vector<DecodePlan*> plans, const ExecutionContext& context) {
  for_each_codec(plans,
                 [&](const Codec& codec, std::span<DecodePlan* const> run) { codec.upload_sources(run, context); });
}

std::shared_ptr<cuda::Device> create_cuda_device(int device_index, size_t scratch_bytes) {
  return cuda::Device::create(device_index, scratch_bytes, [] {
    for (const Codec* codec : get_codecs()) codec->preload_cuda_kernels();
    pixels::preload_cuda_kernels();
    pixels::preload_process_stage();
    bands::preload_cuda_kernels();
  });
}

}  // namespace subband
