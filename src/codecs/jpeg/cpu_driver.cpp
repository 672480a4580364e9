// Decodes a batch of JPEG images on the CPU.
#include <algorithm>

#include "base/thread_pool.h"
#include "codecs/jpeg/cpu_decoder.h"
#include "codecs/jpeg/plan.h"

namespace subband::jpeg {

void decode_on_cpu(DecodeTasks tasks, size_t thread_count) {
  const size_t threads_per_image = std::max<size_t>(thread_count / tasks.size(), 1);
  parallel_for(tasks.size(), thread_count, [&](size_t index) {
    DecodeTask& task = *tasks[index];
    const auto& plan = task.get_plan<JpegDecodePlan>();
    task.run_and_capture(
        [&] { return decode_on_host(plan.job, {task.outputs, plan.outputs.size()}, threads_per_image); });
  });
}

}  // namespace subband::jpeg
