#include "runtime/result_memory.h"

#include <cstring>

#include "runtime/execute_tasks.h"
#include "runtime/processing.h"

namespace subband {
namespace {

std::byte* get_image_address(void* data, const Tensor& tensor, size_t image_index) {
  return static_cast<std::byte*>(data) + (image_index * tensor.image_bytes());
}

}  // namespace

PixelView make_dense_view(std::byte* data, const Output& output, SampleType type, Layout layout) {
  const size_t sample_bytes = size_of(type);
  const bool is_planar = layout == Layout::nchw;
  const size_t pixel_stride = is_planar ? sample_bytes : sample_bytes * output.channels;
  const size_t row_stride = pixel_stride * output.box.x.size();
  return {.data = data,
          .row_stride = row_stride,
          .pixel_stride = pixel_stride,
          .channel_stride = is_planar ? row_stride * output.box.y.size() : sample_bytes,
          .x = output.box.x.begin,
          .y = output.box.y.begin,
          .sample_bytes = static_cast<uint32_t>(sample_bytes)};
}

PixelView OutputBuffer::get_view(size_t image_index, const Output& output) const {
  std::byte* const data = get_image_address(device_memory ? device_memory.get() : tensor.data, tensor, image_index);
  return make_dense_view(data, output, tensor.type, tensor.layout);
}

ResultMemory::ResultMemory(Decoder::Context& decoder_context, const CostEstimate& cost, const CallContext& call)
    : host_pool_(decoder_context.get_host_pool()),
      device_(decoder_context.get_options().device),
      context_{decoder_context.select_device(cost), decoder_context.get_thread_count(), call.ready_event,
               &decoder_context},
      route_(get_default_route(context_)) {}

OutputBuffer ResultMemory::allocate_output(Tensor tensor) const {
  if (tensor.data == nullptr) {
    tensor.owner =
        is_device_resident() ? context_.device->allocate_result(tensor.bytes()) : host_pool_.allocate(tensor.bytes());
    tensor.data = tensor.owner.get();
    tensor.device = device_;
  }
  std::shared_ptr<void> device_memory =
      context_.device != nullptr && !is_device_resident() ? context_.device->allocate_scratch(tensor.bytes()) : nullptr;
  return {std::move(tensor), std::move(device_memory)};
}

void ResultMemory::execute(std::span<DecodeTask> tasks, std::span<const ProcessStage* const> stages) {
  // The pool may reuse a released tensor that the caller's kernels still read, on any stream, so wait for all of them.
  if (is_device_resident() && !context_.ready_event) context_.ready_event = context_.device->record_event(std::nullopt);
  route_ = execute_with_stages(tasks, stages, context_);
}

Tensor ResultMemory::collect_output(const OutputBuffer& buffer) const {
  if (buffer.device_memory)
    context_.device->download(buffer.tensor.data, buffer.device_memory.get(), buffer.tensor.bytes(),
                              context_.thread_count);
  return buffer.tensor;
}

void ResultMemory::move_image(const Tensor& tensor, size_t source_index, size_t destination_index) const {
  if (is_device_resident())
    return context_.device->copy(get_image_address(tensor.data, tensor, destination_index),
                                 get_image_address(tensor.data, tensor, source_index), tensor.image_bytes());
  std::memcpy(get_image_address(tensor.data, tensor, destination_index),
              get_image_address(tensor.data, tensor, source_index), tensor.image_bytes());
}

void ResultMemory::zero_image(const Tensor& tensor, size_t image_index) const {
  if (is_device_resident())
    return context_.device->zero(get_image_address(tensor.data, tensor, image_index), tensor.image_bytes(),
                                 context_.ready_event);
  std::memset(get_image_address(tensor.data, tensor, image_index), 0, tensor.image_bytes());
}

}  // namespace subband
