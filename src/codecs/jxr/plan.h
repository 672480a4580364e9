// The JPEG XR decode plan and the drivers that run it.
#pragma once

#include <cstddef>
#include <vector>

#include "codecs/jxr/codec.h"
#include "codecs/jxr/decode_job.h"

namespace subband::jxr {

struct JxrDecodePlan final : DecodePlan {
  JxrDecodePlan() : DecodePlan(&get_codec()) {}

  void clear() override {
    DecodePlan::clear();
    jobs.clear();
  }

  // One job for the image's codestream, and one for a separate alpha codestream. `owners` keeps them alive.
  std::vector<const DecodeJob*> jobs;
};

// The unit that the drivers schedule: one codestream of a task, or a crop of it.
struct WorkItem {
  DecodeTask* task;
  const DecodeJob* job;
};

inline std::vector<WorkItem> make_work_items(DecodeTasks tasks) {
  std::vector<WorkItem> items;
  items.reserve(tasks.size());
  for (DecodeTask* task : tasks) {
    for (const DecodeJob* job : task->get_plan<JxrDecodePlan>().jobs) items.push_back({task, job});
  }
  return items;
}

// The result leaves out the bytes of the outputs.
CostEstimate estimate_cost(const DecodeJob& job);

void decode_on_cpu(DecodeTasks tasks, size_t thread_count);

// This exists only in a build with CUDA.
Route decode_on_cuda(DecodeTasks tasks, cuda::SubBatchQueue& queue);

}  // namespace subband::jxr
