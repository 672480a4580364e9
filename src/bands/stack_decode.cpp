// Decodes the bands of all tasks into scratch memory, in batches of bounded size, and gathers them into the outputs.
// Each band's own codec applies `dtype`, `mean` and `std`, before upsampling multiplies the samples.
#include <algorithm>
#include <utility>

#include "bands/stack_plan.h"
#include "base/arena.h"
#include "base/text.h"
#include "pixels/channel_conversion.h"
#include "runtime/batch_decode.h"
#include "runtime/execute_tasks.h"
#include "runtime/result_memory.h"

namespace subband::bands {
namespace {

// The scratch memory of a batch, unless one band needs more.
constexpr size_t kHostBandBatchBytes = size_t{32} << 20;
constexpr size_t kDeviceBandBatchBytes = size_t{512} << 20;
constexpr size_t kBandAlignment = 256;

// One band of one task.
struct BandDecode {
  DecodeTask* parent;
  const BandPlan* band;
  // The type in scratch memory.
  SampleType type;
  std::vector<ChannelConversion> conversions;
  size_t scratch_offset = 0;
  PixelView view{};
};

BandDecode make_band_decode(DecodeTask& task, const BandPlan& band) {
  const Output& output = band.plan->outputs.front();
  const SampleType stack_type = task.plan->outputs.front().type;
  BandDecode decode{&task, &band, output.type, {}};
  if (const ChannelConversion* const conversions = task.outputs->conversions) {
    decode.conversions.assign(conversions + band.first_channel, conversions + band.first_channel + output.channels);
  } else if (is_float(stack_type) && stack_type != output.type && size_of(output.type) <= 2) {
    // Codecs convert only to float32, which holds these samples. The gather converts to float64.
    decode.conversions.assign(output.channels, {.destination_type = SampleType::float32});
  }
  for (ChannelConversion& conversion : decode.conversions) {
    conversion.source_type = output.type;
    decode.type = conversion.destination_type;
  }
  return decode;
}

// Passes the error or the warnings of `task` to the stack's task.
void report_band_status(const BandDecode& decode, const DecodeTask& task) {
  DecodeTask& parent = *decode.parent;
  std::vector<std::string> warnings;
  const std::optional<Error> error = get_task_error(task, warnings);
  if (error && !parent.exception)
    parent.exception = std::make_exception_ptr(make_band_error(*decode.band->name, *error));
  for (const std::string& warning : warnings)
    parent.warning += format_text("{}{}: {}", parent.warning.empty() ? "" : "; ", *decode.band->name, warning);
}

// `decodes` belong to one task.
void add_gather_jobs(std::span<const BandDecode> decodes, std::vector<GatherJob>& jobs) {
  const DecodeTask& task = *decodes.front().parent;
  const Box box = task.plan->outputs.front().box;
  const bool writes_float64 =
      task.outputs->conversions == nullptr && task.plan->outputs.front().type == SampleType::float64;
  for (uint32_t y = box.y.begin; y < box.y.end; y += kMaxGatherHeight) {
    for (uint32_t x = box.x.begin; x < box.x.end; x += kMaxGatherWidth) {
      for (const BandDecode& decode : decodes) {
        PixelView destination = *task.outputs;
        destination.data = destination.get_address(destination.x, destination.y, decode.band->first_channel);
        jobs.push_back({.source = decode.view.data,
                        .source_stride = decode.view.row_stride,
                        .destination = destination,
                        .box = intersect(box, {{x, x + kMaxGatherWidth}, {y, y + kMaxGatherHeight}}),
                        .x = decode.band->x,
                        .y = decode.band->y,
                        .channel_count = decode.band->plan->outputs.front().channels,
                        .source_type = decode.type,
                        .writes_float64 = writes_float64});
      }
    }
  }
}

Route run_band_batch(std::span<BandDecode> decodes, size_t scratch_bytes, const ExecutionContext& context) {
  ArenaScope arena;
  const std::shared_ptr<void> device_memory =
      context.device != nullptr ? context.device->allocate_scratch(scratch_bytes) : nullptr;
  std::byte* const scratch =
      device_memory ? static_cast<std::byte*>(device_memory.get()) : arena.allocate<std::byte>(scratch_bytes).data();
  std::vector<DecodeTask> tasks;
  for (BandDecode& decode : decodes) {
    const DecodePlan& plan = *decode.band->plan;
    decode.view = make_dense_view(scratch + decode.scratch_offset, plan.outputs.front(), decode.type);
    if (!decode.conversions.empty()) decode.view.conversions = decode.conversions.data();
    tasks.emplace_back(plan, &decode.view);
  }
  ExecutionContext scratch_context = context;
  scratch_context.ready_event = nullptr;
  const Route route = execute_tasks(tasks, scratch_context);
  for (size_t index = 0; index < tasks.size(); ++index) report_band_status(decodes[index], tasks[index]);

  std::vector<GatherJob> jobs;
  for (auto begin = decodes.begin(); begin != decodes.end();) {
    const auto end =
        std::find_if(begin, decodes.end(), [&](const BandDecode& decode) { return decode.parent != begin->parent; });
    if (!begin->parent->exception) add_gather_jobs({begin, end}, jobs);
    begin = end;
  }
  run_gathers(jobs, context);
  return route;
}

size_t get_band_batch_bytes(const ExecutionContext& context) {
  if (context.device == nullptr) return kHostBandBatchBytes;
  const size_t scratch_limit = context.decoder->get_options().scratch_bytes;
  return scratch_limit != 0 ? scratch_limit / 8 : kDeviceBandBatchBytes;
}

class StackCodec final : public CompositeCodec {
 public:
  [[nodiscard]] Route decode_composite(DecodeTasks tasks, const ExecutionContext& context) const override {
    const size_t max_batch_bytes = get_band_batch_bytes(context);
    std::optional<Route> route;
    std::vector<BandDecode> decodes;
    size_t batch_bytes = 0;
    const auto flush_batch = [&] {
      const Route batch_route = run_band_batch(decodes, std::exchange(batch_bytes, 0), context);
      route = merge_routes(route.value_or(batch_route), batch_route);
      decodes.clear();
      return *route;
    };
    for (DecodeTask* const task : tasks) {
      for (const BandPlan& band : task->get_plan<StackPlan>().bands) {
        BandDecode decode = make_band_decode(*task, band);
        const Output& output = band.plan->outputs.front();
        const size_t byte_count =
            round_up<size_t>(output.box.area() * output.channels * size_of(decode.type), kBandAlignment);
        if (!decodes.empty() && batch_bytes + byte_count > max_batch_bytes) flush_batch();
        decode.scratch_offset = std::exchange(batch_bytes, batch_bytes + byte_count);
        decodes.push_back(std::move(decode));
      }
    }
    return flush_batch();
  }

  void upload_sources(std::span<DecodePlan* const> plans, const ExecutionContext& context) const override {
    std::vector<DecodePlan*> band_plans;
    for (DecodePlan* const plan : plans) {
      for (const BandPlan& band : static_cast<StackPlan*>(plan)->bands) band_plans.push_back(band.plan.get());
    }
    subband::upload_sources(std::move(band_plans), context);
    for (DecodePlan* const plan : plans) {
      for (const BandPlan& band : static_cast<StackPlan*>(plan)->bands) {
        if (band.plan->source_device) plan->source_device = band.plan->source_device;
      }
    }
  }
};

}  // namespace

const Codec& get_stack_codec() {
  static constexpr StackCodec kCodec;
  return kCodec;
}

Error make_band_error(const std::string& name, const Error& error) {
  return {error.code(), format_text("{}: {}", name, error.what())};
}

}  // namespace subband::bands
