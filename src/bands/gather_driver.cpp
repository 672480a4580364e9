#include <algorithm>

#include "bands/gather.h"
#include "base/thread_pool.h"
#include "base/trace.h"
#include "device/cuda/device.h"

#ifdef SUBBAND_WITH_CUDA
#include "device/cuda/sub_batch.h"
#endif

namespace subband::bands {
namespace {

#ifdef SUBBAND_WITH_CUDA
class GatherSubBatch final : public cuda::SubBatch {
 public:
  explicit GatherSubBatch(std::span<const GatherJob> jobs) : jobs_(jobs) {}

  void enqueue(const cuda::SubBatchContext& context) override {
    cuda::BufferLayout layout;
    const auto jobs = layout.add<GatherJob>(jobs_.size());
    const cuda::UploadBuffer buffer = context.make_upload_buffer(layout.size(), layout.size());
    std::ranges::copy(jobs_, buffer.get_host(jobs));
    buffer.upload(0, jobs.get_end());
    context.wait_for_ready_event();
    launch_gather(buffer.get_device(jobs), static_cast<uint32_t>(jobs_.size()), context.get_launch_context());
  }

 private:
  std::span<const GatherJob> jobs_;
};
#endif

}  // namespace

void run_gathers(std::span<const GatherJob> jobs, const ExecutionContext& context) {
  if (jobs.empty()) return;
  const TraceRange range("subband gather");
#ifdef SUBBAND_WITH_CUDA
  if (context.device != nullptr) {
    return context.device->run_sub_batches(context.thread_count, context.ready_event, [&](cuda::SubBatchQueue& queue) {
      queue.submit(std::make_unique<GatherSubBatch>(jobs));
    });
  }
#endif
  // Consecutive jobs write interleaved channels of the same pixels, so they should run on one thread.
  constexpr size_t kJobsPerRun = 64;
  parallel_for(ceil_div(jobs.size(), kJobsPerRun), context.thread_count, [&](size_t run) {
    const size_t end = std::min(jobs.size(), (run + 1) * kJobsPerRun);
    for (size_t index = run * kJobsPerRun; index < end; ++index) gather_samples(jobs[index]);
  });
}

void preload_cuda_kernels() {
#ifdef SUBBAND_WITH_CUDA
  preload_gather_kernel();
#endif
}

}  // namespace subband::bands
