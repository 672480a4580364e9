#include "runtime/batch_decode.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <tuple>

#include "base/fail.h"
#include "base/text.h"
#include "core/codec.h"
#include "runtime/errors.h"
#include "runtime/result_format.h"
#include "runtime/result_memory.h"

namespace subband {
namespace {

Tensor make_tensor_shape(const Output& output, size_t image_count, const BatchOptions& options) {
  const Layout layout = options.layout;
  const int64_t height = output.box.y.size();
  const int64_t width = output.box.x.size();
  const int64_t channels = output.channels;
  Tensor tensor;
  tensor.shape = {static_cast<int64_t>(image_count), height, width, channels};
  if (layout == Layout::nchw) tensor.shape = {static_cast<int64_t>(image_count), channels, height, width};
  tensor.type = output.type;
  tensor.layout = layout;
  return tensor;
}

void validate_out_shape(const Output& output, const BatchOptions& options) {
  if (!options.out) return;
  const Tensor& out = *options.out;
  const Tensor required = make_tensor_shape(output, out.images(), options);
  if (required.shape == out.shape && required.type == out.type) return;
  const auto format_shape = [](const Tensor& tensor) {
    return format_text("{}x{} pixels with {} channels of {}", tensor.width(), tensor.height(), tensor.channels(),
                       to_string(tensor.type));
  };
  fail(ErrorCode::invalid_argument, "the image is {}, but out holds {}", format_shape(required), format_shape(out));
}

class BatchDecoder {
 public:
  BatchDecoder(Decoder::Context& context, const Entries& entries, const CallContext& call)
      : entries_(entries),
        call_(call),
        device_(context.get_options().device),
        limits_(context.get_options().limits),
        formats_(entries.size()),
        memory_(context, validate_items(), call) {}

  Batch run() && {
    allocate_groups();
    std::vector<PixelView> views(entries_.size());
    std::vector<DecodeTask> tasks;
    std::vector<const ProcessStage*> stages;
    tasks.reserve(entries_.size());
    stages.reserve(entries_.size());
    for (const PendingGroup& group : groups_) {
      for (size_t row = 0; const size_t index : group.indices) {
        const ResultFormat& format = formats_[index];
        views[index] = group.buffer->get_view(call_.options.out ? index : row++, format.output);
        views[index].conversions = format.get_conversions();
        tasks.emplace_back(*entries_[index]->plan, &views[index]);
        stages.push_back(format.stage.get());
      }
    }
    std::exception_ptr exception;
    try {
      memory_.execute(tasks, stages);
    } catch (const std::exception&) {
      exception = std::current_exception();
    }
    batch_.route = memory_.get_route();
    for (const DecodeTask* next = tasks.data(); const PendingGroup& group : groups_) {
      try {
        if (exception) std::rethrow_exception(exception);
        finish_group(group, {next, group.indices.size()});
      } catch (const std::exception&) {
        fail_group(group);
      }
      next += group.indices.size();
    }
    if (call_.options.out && !batch_.group_errors.empty()) zero_out_images();
    std::ranges::sort(batch_.errors, {}, &ItemError::index);
    return std::move(batch_);
  }

 private:
  struct PendingGroup {
    std::vector<size_t> indices;
    Tensor shape;
    // It is empty if the allocation failed.
    std::optional<OutputBuffer> buffer;
  };

  // Fills `formats_` and `groups_`, and returns the cost of the valid items.
  CostEstimate validate_items() {
    sort_into_groups();
    CostEstimate cost;
    for (const PendingGroup& group : groups_) {
      for (const size_t index : group.indices)
        (cost += entries_[index]->plan->cost) += estimate_result_cost(formats_[index]);
    }
    return cost;
  }

  void fail_item(size_t index, const Error& error) { batch_.errors.push_back({index, error.code(), error.what()}); }

  // Zeroes all images of `out`, so that none holds partial output or that of an earlier batch.
  void zero_out_images() const try {
    for (size_t row = 0; row < entries_.size(); ++row) memory_.zero_image(*call_.options.out, row);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the group's error already reports the device failure
  }

  void fail_group(const PendingGroup& group) {
    const Error error = to_error(std::current_exception());
    std::erase_if(batch_.errors,
                  [&](const ItemError& item) { return std::ranges::binary_search(group.indices, item.index); });
    batch_.group_errors.push_back({group.indices, error.code(), error.what()});
  }

  std::optional<Error> validate_item(size_t index) try {
    const Prepared::Entry& entry = *entries_[index];
    if (entry.error) return entry.error;
    if (entry.plan->source_device && Device::cuda(*entry.plan->source_device) != device_)
      fail(ErrorCode::invalid_argument, "the item was prepared on cuda:{}, which is not this decoder's device",
           *entry.plan->source_device);
    formats_[index] = make_result_format(*entry.plan, call_.options, limits_);
    validate_out_shape(formats_[index].output, call_.options);
    return std::nullopt;
  } catch (const Error& error) {
    return error;
  }

  void sort_into_groups() {
    const std::optional<Tensor>& out = call_.options.out;
    if (out) groups_.push_back({{}, *out, {}});
    std::map<std::tuple<uint32_t, uint32_t, uint32_t, SampleType, ColorSpace>, size_t> group_indices;
    for (size_t index = 0; index < entries_.size(); ++index) {
      const Prepared::Entry& entry = *entries_[index];
      if (const auto error = validate_item(index)) {
        fail_item(index, *error);
        continue;
      }
      size_t group_index = 0;
      if (!out) {
        const Output& output = formats_[index].output;
        const std::tuple key(output.box.x.size(), output.box.y.size(), output.channels, output.type, entry.plan->color);
        group_index = group_indices.try_emplace(key, groups_.size()).first->second;
        if (group_index == groups_.size()) groups_.push_back({{}, make_tensor_shape(output, 0, call_.options), {}});
        ++groups_[group_index].shape.shape[0];
      }
      groups_[group_index].indices.push_back(index);
    }
  }

  // Allocates the smallest groups first, so that one huge image cannot exhaust `output_bytes` for the others.
  void allocate_groups() {
    std::vector<PendingGroup*> by_size;
    for (PendingGroup& group : groups_) by_size.push_back(&group);
    std::ranges::stable_sort(by_size, {}, [](const PendingGroup* group) { return group->shape.bytes(); });
    uint64_t bytes = 0;
    for (PendingGroup* group : by_size) {
      try {
        if (!call_.options.out && (bytes += group->shape.bytes()) > limits_.output_bytes) {
          fail(ErrorCode::limit_exceeded, "the batch's output would take {} bytes, and the limit `output_bytes` is {}",
               bytes, limits_.output_bytes);
        }
        group->buffer = memory_.allocate_output(group->shape);
      } catch (const std::exception&) {
        fail_group(*group);
      }
    }
    std::erase_if(groups_, [](const PendingGroup& group) { return !group.buffer; });
  }

  void finish_group(const PendingGroup& pending, std::span<const DecodeTask> tasks) {
    Group group;
    group.tensor = memory_.collect_output(*pending.buffer);
    for (size_t row = 0; row < tasks.size(); ++row) {
      std::vector<std::string> warnings;
      if (const auto error = get_task_error(tasks[row], warnings)) {
        fail_item(pending.indices[row], *error);
        continue;
      }
      if (!call_.options.out && row != group.indices.size())
        memory_.move_image(group.tensor, row, group.indices.size());
      group.indices.push_back(pending.indices[row]);
      group.rects.push_back(tasks[row].plan->rect);
      group.info.push_back(tasks[row].plan->info);
      group.warnings.push_back(std::move(warnings));
    }
    if (call_.options.out) {
      for (const ItemError& error : batch_.errors) memory_.zero_image(group.tensor, error.index);
    } else {
      group.tensor.shape[0] = static_cast<int64_t>(group.indices.size());
    }
    if (!group.indices.empty()) batch_.groups.push_back(std::move(group));
  }

  const Entries& entries_;
  const CallContext& call_;
  Device device_;
  const Limits& limits_;
  std::vector<ResultFormat> formats_;
  std::vector<PendingGroup> groups_;
  Batch batch_;
  // It is last, because its constructor takes the result of `validate_items`.
  ResultMemory memory_;
};

}  // namespace

std::optional<Error> get_task_error(const DecodeTask& task, std::vector<std::string>& warnings) {
  if (task.exception) return to_error(task.exception);
  warnings = task.plan->warnings;
  if (!task.warning.empty()) warnings.push_back(task.warning);
  if (!task.stream_error) return std::nullopt;
  Error error = task.plan->codec->format_error(*task.stream_error);
  if (!task.plan->allows_corrupt_data) return error;
  warnings.push_back(format_text("{}; corrupt blocks are left blank", error.what()));
  return std::nullopt;
}

Batch decode_entries(Decoder::Context& context, const Entries& entries, const CallContext& call) {
  return BatchDecoder(context, entries, call).run();
}

Image decode_plan(Decoder::Context& context, const DecodePlan& plan, const CallContext& call, OutputKind kind) {
  const std::optional<Tensor>& out = call.options.out;
  if (out && kind == OutputKind::components) fail(ErrorCode::invalid_argument, "planes cannot be decoded into out");
  const Limits& limits = context.get_options().limits;
  std::vector<ResultFormat> formats;
  CostEstimate cost = plan.cost;
  for (size_t index = 0; index < plan.outputs.size(); ++index)
    cost += estimate_result_cost(formats.emplace_back(make_result_format(plan, call.options, limits, kind, index)));
  validate_out_shape(formats.front().output, call.options);
  // The codec has checked the size of the samples in their stored type.
  if (formats.front().get_conversions() != nullptr && cost.sample_bytes > limits.output_bytes) {
    fail(ErrorCode::limit_exceeded, "the result would have {} bytes, and the limit `output_bytes` is {}",
         cost.sample_bytes, limits.output_bytes);
  }
  ResultMemory memory(context, cost, call);
  std::vector<OutputBuffer> buffers;
  std::vector<PixelView> views;
  for (const ResultFormat& format : formats) {
    buffers.push_back(memory.allocate_output(out ? *out : make_tensor_shape(format.output, 1, call.options)));
    views.push_back(buffers.back().get_view(0, format.output));
    views.back().conversions = format.get_conversions();
  }
  const ProcessStage* const stage = formats.front().stage.get();
  DecodeTask task(plan, views.data());
  memory.execute({&task, 1}, {&stage, 1});
  Image image{{}, plan.rect, plan.info, {}, memory.get_route()};
  if (const auto error = get_task_error(task, image.warnings)) {
    if (out) memory.zero_image(*out, 0);
    throw Error(*error);
  }
  for (const OutputBuffer& buffer : buffers) image.tensors.push_back(memory.collect_output(buffer));
  return image;
}

}  // namespace subband
