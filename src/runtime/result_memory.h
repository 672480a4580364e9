// Allocates the outputs of one call on the host or the device, and moves them there from the backend that decodes them.
#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "core/decode_task.h"
#include "runtime/context.h"

namespace subband {

struct ProcessStage;

// Returns a view of `output` whose samples are contiguous at `data`.
PixelView make_dense_view(std::byte* data, const Output& output, SampleType type, Layout layout = Layout::nhwc);

struct OutputBuffer {
  Tensor tensor;
  // The scratch memory that CUDA writes if `tensor` is on the host, and otherwise null.
  std::shared_ptr<void> device_memory;

  [[nodiscard]] PixelView get_view(size_t image_index, const Output& output) const;
};

class ResultMemory {
 public:
  // Selects the backend for `cost`.
  ResultMemory(Decoder::Context& decoder_context, const CostEstimate& cost, const CallContext& call);

  [[nodiscard]] Route get_route() const { return route_; }

  // Allocates `tensor.data` unless the caller has provided it.
  [[nodiscard]] OutputBuffer allocate_output(Tensor tensor) const;
  // `stages` has an element for each task, which is null if its codec writes the outputs.
  void execute(std::span<DecodeTask> tasks, std::span<const ProcessStage* const> stages);
  [[nodiscard]] Tensor collect_output(const OutputBuffer& buffer) const;

  void move_image(const Tensor& tensor, size_t source_index, size_t destination_index) const;
  void zero_image(const Tensor& tensor, size_t image_index) const;

 private:
  [[nodiscard]] bool is_device_resident() const { return device_.kind == Device::Kind::cuda; }

  HostPool& host_pool_;
  Device device_;
  ExecutionContext context_;
  Route route_;
};

}  // namespace subband
