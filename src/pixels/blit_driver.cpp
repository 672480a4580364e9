#include <algorithm>

#include "base/thread_pool.h"
#include "base/trace.h"
#include "device/cuda/device.h"
#include "pixels/blit.h"

#ifdef SUBBAND_WITH_CUDA
#include "device/cuda/sub_batch.h"
#endif

namespace subband::pixels {
namespace {

#ifdef SUBBAND_WITH_CUDA
class BlitSubBatch final : public cuda::SubBatch {
 public:
  explicit BlitSubBatch(std::span<const BlitJob> jobs) : jobs_(jobs) {}

  void enqueue(const cuda::SubBatchContext& context) override {
    size_t conversion_count = 0;
    for (const BlitJob& job : jobs_) conversion_count += has_new_conversions(job) ? job.channel_count : 0;
    cuda::BufferLayout layout;
    const auto jobs = layout.add<BlitJob>(jobs_.size());
    const auto conversions = layout.add<ChannelConversion>(conversion_count);
    const cuda::UploadBuffer buffer = context.make_upload_buffer(layout.size(), layout.size());
    BlitJob* uploaded = buffer.get_host(jobs);
    for (size_t end = 0; const BlitJob& job : jobs_) {
      if (has_new_conversions(job)) {
        std::copy_n(job.destination.conversions, job.channel_count, buffer.get_host(conversions) + end);
        end += job.channel_count;
      }
      *uploaded = job;
      if (job.destination.conversions != nullptr)
        uploaded->destination.conversions = buffer.get_device(conversions) + (end - job.channel_count);
      ++uploaded;
    }
    buffer.upload(0, conversions.get_end());
    context.wait_for_ready_event();
    launch_blit(buffer.get_device(jobs), static_cast<uint32_t>(jobs_.size()), context.get_launch_context());
  }

 private:
  // Consecutive jobs with the same conversions share one copy of them. `job` is an element of `jobs_`.
  [[nodiscard]] bool has_new_conversions(const BlitJob& job) const {
    if (job.destination.conversions == nullptr) return false;
    if (&job == jobs_.data()) return true;
    const BlitJob& previous = *(&job - 1);
    return job.destination.conversions != previous.destination.conversions ||
           job.channel_count != previous.channel_count;
  }

  std::span<const BlitJob> jobs_;
};
#endif

}  // namespace

void run_blits(std::span<const BlitJob> jobs, const ExecutionContext& context) {
  if (jobs.empty()) return;
  const TraceRange range("subband blit");
#ifdef SUBBAND_WITH_CUDA
  if (context.device != nullptr) {
    return context.device->run_sub_batches(context.thread_count, context.ready_event, [&](cuda::SubBatchQueue& queue) {
      queue.submit(std::make_unique<BlitSubBatch>(jobs));
    });
  }
#endif
  constexpr size_t kMinJobsPerThread = 32;
  const size_t thread_count = std::min(context.thread_count, ceil_div(jobs.size(), kMinJobsPerThread));
  parallel_for(thread_count, thread_count, [&](size_t thread) {
    const size_t end = jobs.size() * (thread + 1) / thread_count;
    for (size_t i = jobs.size() * thread / thread_count; i < end; ++i) blit(jobs[i]);
  });
}

void preload_cuda_kernels() {
#ifdef SUBBAND_WITH_CUDA
  preload_blit_kernel();
#endif
}

}  // namespace subband::pixels
