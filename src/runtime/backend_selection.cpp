// The constants are fitted to an H100 and its 16 host cores, with the result on the host, so that a wrong choice costs
// least. docs/performance.md has the measurements.
#include "runtime/backend_selection.h"

#include <algorithm>

#include "core/decode_plan.h"

namespace subband {
namespace {

double get_parallel_speedup(size_t thread_count) { return std::max(1.0, 0.85 * static_cast<double>(thread_count)); }

double estimate_cpu_seconds(const CostEstimate& cost, size_t thread_count) {
  const double parallel_time = cost.cpu_time / get_parallel_speedup(thread_count);
  const double wake_up_time = thread_count == 1 ? 0 : std::min(cost.cpu_time, 250e3);
  const MovableEntropyCost& entropy = cost.movable_entropy;
  const double serial_time = entropy.on_host.get_makespan(thread_count) *
                             (1 + (entropy.cpu_reconstruction_time / std::max(entropy.on_host.total, 1.0)));
  return 1e-9 * (wake_up_time + cost.cpu_latency + serial_time + parallel_time);
}

double estimate_cuda_seconds(const CostEstimate& cost, size_t thread_count, CudaState cuda_state) {
  constexpr double kFixedTime = 210e3;
  const auto transferred_bytes = static_cast<double>(cost.sample_bytes + cost.coded_bytes);
  // Either PCIe or the host threads that stage the bytes limit the transfers.
  const double transfer_time = transferred_bytes * std::max(0.053, 0.22 / static_cast<double>(thread_count));
  const MovableEntropyCost& entropy = cost.movable_entropy;
  const double entropy_time = std::min(entropy.get_host_time(thread_count), entropy.get_device_time()) +
                              (cost.host_entropy_time / get_parallel_speedup(thread_count));
  // The pool's threads are asleep again when there are samples to download or entropy-coded data to decode.
  const bool wakes_threads = thread_count > 1 && (!cost.includes_encoding || cost.host_entropy_time > 0);
  const double wake_up_time = wakes_threads ? std::min(0.27 * static_cast<double>(cost.sample_bytes), 510e3) : 0;
  // This covers context creation and the first allocations.
  const double start_time = cuda_state == CudaState::started ? 0 : 0.3e9 + (0.25 * transferred_bytes);
  return 1e-9 *
         (kFixedTime + transfer_time + cost.kernel_time.get_makespan(1) + entropy_time + wake_up_time + start_time);
}

}  // namespace

double estimate_cuda_savings_seconds(const CostEstimate& cost, size_t thread_count) {
  // Without this minimum, each DataLoader worker that decodes single images would eventually create a CUDA context.
  constexpr double kMinSeconds = 0.005;
  const double seconds =
      estimate_cpu_seconds(cost, thread_count) - estimate_cuda_seconds(cost, thread_count, CudaState::started);
  return seconds >= kMinSeconds ? seconds : 0;
}

std::expected<Backend, ErrorCode> select_backend(Backend requested_backend, Device::Kind pixel_memory,
                                                 CudaState cuda_state, const CostEstimate& cost, size_t thread_count,
                                                 double accumulated_savings_seconds) {
  const bool is_device_resident = pixel_memory == Device::Kind::cuda;
  if (requested_backend == Backend::metal) return std::unexpected(ErrorCode::unsupported_backend);
  if (requested_backend == Backend::cpu) {
    if (is_device_resident) return std::unexpected(ErrorCode::resident_output_requires_cuda);
    return Backend::cpu;
  }
  if (requested_backend == Backend::cuda || is_device_resident) {
    if (cuda_state == CudaState::unusable) return std::unexpected(ErrorCode::backend_unavailable);
    return Backend::cuda;
  }
  if (cuda_state == CudaState::unusable) return Backend::cpu;
  const bool counts_savings =
      cuda_state == CudaState::not_started && estimate_cuda_savings_seconds(cost, thread_count) > 0;
  const double cuda_seconds =
      estimate_cuda_seconds(cost, thread_count, cuda_state) - (counts_savings ? accumulated_savings_seconds : 0);
  return cuda_seconds < estimate_cpu_seconds(cost, thread_count) ? Backend::cuda : Backend::cpu;
}

bool is_host_faster_than_kernels(const DecodePlan& plan) {
  // Only JPEG's estimate includes the latency of a single small image.
  if (plan.source_device || !plan.info || plan.info->format != Format::jpeg) return false;
  return plan.cost.cpu_time < plan.cost.host_entropy_time + plan.cost.kernel_time.longest;
}

}  // namespace subband
