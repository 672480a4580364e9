#include "transcode/transcode.h"

#include <algorithm>
#include <utility>

#include "base/parallel_reads.h"
#include "base/thread_pool.h"
#include "encoder/encode_batch.h"
#include "runtime/batch_decode.h"
#include "runtime/device_decode.h"
#include "transcode/source_transcoder.h"

namespace subband {
namespace {

// The encoder cannot split a tile, so Backend::automatic keeps a tile that might not fit a small device on the CPU.
bool is_large(const SourceTranscoder& transcoder) {
  constexpr uint64_t kLargeTileSize = uint64_t{1} << 27;
  if (transcoder.decode_plan) return transcoder.decode_plan->get_output_bytes() > kLargeTileSize;
  const CodestreamPlan* const plan = transcoder.item.plan.get();
  return plan != nullptr && plan->cost.coefficient_count / plan->tiles.size() > kLargeTileSize;
}

// On CUDA, small images are decoded as one batch to share kernel launches. All others are decoded individually.
void decode_sources(std::span<SourceTranscoder> transcoders, Decoder::Context& decoder_context) {
  constexpr uint64_t kMaxBatchBytes = uint64_t{1} << 30;
  std::vector<SourceTranscoder*> batched;
  std::vector<const DecodePlan*> plans;
  CostEstimate cost;
  // Samples in device memory would force the whole batch onto CUDA, including a large item.
  const bool has_large = std::ranges::any_of(transcoders, is_large);
  for (uint64_t total_bytes = 0; SourceTranscoder& transcoder : transcoders) {
    if (has_large || !transcoder.decode_plan ||
        (total_bytes += transcoder.decode_plan->get_output_bytes()) > kMaxBatchBytes)
      continue;
    batched.push_back(&transcoder);
    plans.push_back(transcoder.decode_plan.get());
    cost += transcoder.decode_plan->get_total_cost();
  }
  try {
    std::vector<std::expected<Image, Error>> results;
    if (cuda::Device* const device = plans.empty() ? nullptr : decoder_context.select_device(cost))
      results = decode_to_device_scratch(plans, {device, decoder_context.get_thread_count()});
    parallel_for(results.size(), decoder_context.get_thread_count(), [&](size_t i) {
      batched[i]->item.run_and_capture([&] {
        if (!results[i]) throw Error(results[i].error());
        batched[i]->resume(std::move(*results[i]));
      });
    });
  } catch (const Error&) {
    for (SourceTranscoder* transcoder : batched) transcoder->item.exception = std::current_exception();
  }
  parallel_for(transcoders.size(), decoder_context.get_thread_count(), [&](size_t i) {
    if (transcoders[i].decode_plan)
      transcoders[i].item.run_and_capture(
          [&] { transcoders[i].resume(decode_plan(decoder_context, *transcoders[i].decode_plan, {})); });
  });
}

// Encodes the sources whose plans match `is_recoding`, because `encode_items` cannot mix recode and encode plans.
void encode_sources(std::span<SourceTranscoder> transcoders, bool is_recoding, Decoder::Context& decoder_context,
                    const EncodeOptions& encode_options, std::optional<Route>& route) {
  std::vector<EncodeItem*> items;
  CostEstimate cost;
  bool has_large = false;
  bool has_entropy_on_host = route && route->entropy == Backend::cpu;
  for (SourceTranscoder& transcoder : transcoders) {
    const CodestreamPlan* const plan = transcoder.item.plan.get();
    if (transcoder.item.exception || plan == nullptr || plan->is_recoding() != is_recoding) continue;
    items.push_back(&transcoder.item);
    cost += plan->cost;
    if (transcoder.item.sample_source != nullptr) cost += transcoder.item.sample_source->cost;
    has_entropy_on_host |= transcoder.has_entropy_on_host();
    has_large |= is_large(transcoder);
  }
  if (items.empty()) return;
  Route encode_route = encode_items(items, has_large ? CostEstimate{} : cost, encode_options, decoder_context);
  if (has_entropy_on_host) encode_route.entropy = Backend::cpu;
  route = encode_route;
}

}  // namespace

TranscodedBatch transcode_items(Decoder::Context& decoder_context, std::span<const Item> items,
                                const TranscodeOptions& options) {
  TranscodeContext context(options, decoder_context);
  std::vector<SourceTranscoder> transcoders(items.size());
  const size_t thread_count = decoder_context.get_thread_count();
  parallel_for(transcoders.size(), thread_count, [&](size_t i) {
    const ParallelReadScope reads(thread_count / transcoders.size());
    transcoders[i].item.run_and_capture([&] { transcoders[i].start(items[i], context); });
  });
  decode_sources(transcoders, decoder_context);
  std::optional<Route> route;
  for (const bool is_recoding : {true, false})
    encode_sources(transcoders, is_recoding, decoder_context, context.encode_options, route);
  parallel_for(transcoders.size(), thread_count,
               [&](size_t i) { transcoders[i].item.run_and_capture([&] { transcoders[i].finish(); }); });

  TranscodedBatch batch;
  batch.route = route.value_or(Route{});
  for (SourceTranscoder& transcoder : transcoders) {
    transcoder.item.append_result(batch);
    batch.reports.push_back(transcoder.item.exception ? TranscodeReport{} : std::move(transcoder.report));
  }
  return batch;
}

}  // namespace subband
