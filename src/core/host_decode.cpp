#include "core/host_decode.h"

#include <utility>
#include <vector>

#include "device/cuda/sub_batch.h"

namespace subband {
namespace {

// Small sub-batches overlap the H2D copy with decoding, and bound the pinned memory.
constexpr uint64_t kTargetSubBatchBytes = 64 << 20;

uint64_t get_output_bytes(const DecodeTask& task, size_t index) {
  const Output& output = task.plan->outputs[index];
  return output.box.area() * output.channels * task.outputs[index].sample_bytes;
}

class HostDecodeSubBatch final : public cuda::SubBatch {
 public:
  explicit HostDecodeSubBatch(const Codec& codec) : codec_(codec) {}

  void add(DecodeTask& task) {
    tasks_.push_back(&task);
    for (size_t index = 0; index < task.plan->outputs.size(); ++index) {
      device_views_.push_back(task.outputs[index]);
      sections_.push_back(layout_.add<std::byte>(get_output_bytes(task, index)));
    }
  }

  [[nodiscard]] bool is_full(size_t thread_count) const {
    return layout_.size() >= kTargetSubBatchBytes && tasks_.size() >= thread_count;
  }

  void enqueue(const cuda::SubBatchContext& context) override {
    std::byte* const pinned = context.resources.main_buffers.pinned.reserve(layout_.size());
    std::vector<PixelView> host_views = device_views_;
    for (size_t i = 0; i < host_views.size(); ++i) host_views[i].data = pinned + sections_[i].offset;
    std::vector<DecodeTask> host_tasks;
    std::vector<DecodeTask*> host_task_pointers;
    host_tasks.reserve(tasks_.size());
    for (const PixelView* views = host_views.data(); const DecodeTask* task : tasks_) {
      host_task_pointers.push_back(&host_tasks.emplace_back(*task->plan, views));
      views += task->plan->outputs.size();
    }
    codec_.decode_on_cpu(host_task_pointers, context.thread_count);
    for (size_t i = 0; i < tasks_.size(); ++i) static_cast<TaskStatus&>(*tasks_[i]) = std::move(host_tasks[i]);
    context.wait_for_ready_event();
    for (size_t i = 0; i < host_views.size(); ++i) {
      if (sections_[i].count == 0) continue;
      cuda::check_status(cudaMemcpyAsync(device_views_[i].data, host_views[i].data, sections_[i].count,
                                         cudaMemcpyHostToDevice, context.get_stream()));
    }
  }

 private:
  const Codec& codec_;
  std::vector<DecodeTask*> tasks_;
  // One element for each output of each task.
  std::vector<PixelView> device_views_;
  std::vector<cuda::Section<std::byte>> sections_;
  cuda::BufferLayout layout_;
};

}  // namespace

void decode_on_host_and_upload(const Codec& codec, DecodeTasks tasks, cuda::SubBatchQueue& queue) {
  for (size_t index = 0; index < tasks.size();) {
    auto sub_batch = std::make_unique<HostDecodeSubBatch>(codec);
    while (index < tasks.size() && !sub_batch->is_full(queue.get_thread_count())) sub_batch->add(*tasks[index++]);
    queue.submit(std::move(sub_batch));
  }
}

}  // namespace subband
