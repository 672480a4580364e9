
#include <algorithm>
#include <deque>
#include <functional>
#include <optional>

#include "base/text.h"
#include "benchmarks.h"
#include "reference.h"
#include "subband/decoder.h"
#include "subband/system.h"

#ifdef SUBBAND_BENCH_CUDA
#include "device.h"
#endif
#ifdef SUBBAND_BENCH_CUBLAS
#include "matrix_load.h"
#endif
#ifdef SUBBAND_BENCH_NVJPEG
#include "nvjpeg_baseline.h"
#endif
#ifdef SUBBAND_BENCH_NVJPEG2000
#include "nvjpeg2000.h"
#endif

namespace subband::bench {
namespace {

/// Copies the codestreams into one pinned buffer, in reverse order so that their H2D copies cannot be coalesced.
std::vector<Item> copy_to_pinned_memory([[maybe_unused]] std::vector<Item> items) {
#ifdef SUBBAND_BENCH_CUDA
  size_t remaining_bytes = 0;
  for (const Item& item : items) remaining_bytes += std::get<Bytes>(item.source).data.size();
  const std::shared_ptr<void> owner = allocate_pinned_memory(remaining_bytes);
  auto* const memory = static_cast<uint8_t*>(owner.get());
  for (Item& item : items) {
    const std::span<const uint8_t> stream = std::get<Bytes>(item.source).data;
    std::ranges::copy(stream, memory + (remaining_bytes -= stream.size()));
    item.source = Bytes{{memory + remaining_bytes, stream.size()}, owner};
  }
#endif
  return items;
}

#ifdef SUBBAND_BENCH_CUDA
/// Returns the PCIe bandwidth from pinned host memory to the device, in bytes per second.
double measure_h2d_bandwidth() {
  constexpr size_t kBytes = 128 << 20;
  const PinnedMemory host = allocate_pinned_memory(kBytes);
  const DeviceMemory device = allocate_device_memory(kBytes);
  std::vector<double> rates(5);
  for (double& rate : rates) {
    const double start = get_wall_seconds();
    check_cuda(cudaMemcpy(device.get(), host.get(), kBytes, cudaMemcpyHostToDevice));
    rate = kBytes / (get_wall_seconds() - start);
  }
  return compute_percentiles(rates).median;
}
#endif

/// Keeps `depth` batches in flight. Each starts one image later than the previous one, so that a stale pooled buffer
/// fails verification.
class Pipeline {
 public:
  Pipeline(const Decoder& decoder, const Workload& workload, Mode mode, size_t depth)
      : decoder_(decoder),
        items_(mode == Mode::pinned ? copy_to_pinned_memory(workload.make_items()) : workload.make_items()),
        depth_(depth) {
    if (mode == Mode::device_resident) device_resident_ = decoder.prepare_on_device(items_);
  }

  /// Fills the pipeline and waits for its oldest batch.
  void advance() {
    while (pending_.size() < depth_) submit();
    require_success(pop_result());
  }

  /// Fills the pipeline, and checks every sample of all the batches in it.
  void drain(const Reference& reference) {
    while (pending_.size() < depth_) submit();
    while (!pending_.empty()) {
      const size_t rotation = submitted_ - pending_.size();
      reference.check(pop_result(), rotation);
    }
  }

 private:
  void submit() {
    std::vector<size_t> order(items_.size());
    for (size_t next = submitted_++; size_t& index : order) index = next++ % order.size();
    if (device_resident_.size() != 0) return pending_.push_back(decoder_.submit(device_resident_.select(order)));
    std::vector<Item> items;
    items.reserve(order.size());
    for (const size_t index : order) items.push_back(items_[index]);
    pending_.push_back(decoder_.submit(std::move(items)));
  }

  Batch pop_result() {
    Batch batch = pending_.front().result();
    pending_.pop_front();
    return batch;
  }

  const Decoder& decoder_;
  std::vector<Item> items_;
  Prepared device_resident_;
  size_t depth_;
  size_t submitted_ = 0;
  std::deque<Pending> pending_;
};

/// Calls `step` for a warm-up and then for the measurement, each at least `min_count` times. Records the number of CUDA
/// allocations after the warm-up.
std::vector<Completion> run_repeatedly(const std::function<void()>& step, size_t samples, size_t min_count,
                                       double seconds, Result& result) {
  const auto run = [&](double duration) {
    std::vector<Completion> completions{{.time = get_wall_seconds()}};
    while (completions.size() <= min_count || completions.back().time < completions.front().time + duration) {
      step();
      completions.push_back({.time = get_wall_seconds(), .samples = samples});
    }
    return completions;
  };
  run(seconds / 5);
  const uint64_t allocations = cuda_allocation_count();
  std::vector<Completion> completions = run(seconds);
  result.notes.push_back(format_text("{} allocations", cuda_allocation_count() - allocations));
  return completions;
}

Result time_batches(const Decoder& decoder, const Workload& workload, const Reference& reference, Mode mode,
                    const Settings& settings) {
  Result result;
  Pipeline pipeline(decoder, workload, mode, settings.in_flight);
  const auto completions = run_repeatedly([&] { pipeline.advance(); }, workload.get_sample_count(),
                                          3 * settings.in_flight, settings.seconds, result);
  pipeline.drain(reference);
  result.subband = compute_steady_rate(completions, settings.in_flight);
  return result;
}

Result time_calls(const Decoder& decoder, const Workload& workload, const Reference& reference,
                  const Settings& settings) {
  Result result;
  const std::vector<Item> items = workload.make_items();
  const size_t call_count = items.size() / workload.get_call_size();
  const auto call = [&](size_t iteration) {
    return decoder.decode_batch(
        std::span(items).subspan(iteration % call_count * workload.get_call_size(), workload.get_call_size()));
  };
  size_t iteration = 0;
  result.subband = compute_per_call_rate(run_repeatedly([&] { require_success(call(iteration++)); },
                                                        workload.get_sample_count() / call_count,
                                                        std::max<size_t>(call_count, 5), settings.seconds, result));
  for (size_t i = 0; i < call_count; ++i) reference.check(call(i), i * workload.get_call_size());
  return result;
}

}  // namespace

Result time_decoding_on_device(const Workload& workload, Mode mode, const Settings& settings) {
  Reference reference(workload);
  reference.require_cpu_equality();
  DecoderOptions options;
  options.device = Device::cuda();
  options.backend = workload.batch_size != 0 ? Backend::automatic : Backend::cuda;
  options.threads = settings.threads;
#ifdef SUBBAND_BENCH_CUBLAS
  std::optional<MatrixLoad> load;
  if (mode == Mode::matmul) load.emplace();
#endif
  Result result = workload.batch_size != 0 ? time_calls(Decoder(options), workload, reference, settings)
                                           : time_batches(Decoder(options), workload, reference, mode, settings);
#ifdef SUBBAND_BENCH_CUDA
  if (mode == Mode::pinned)
    result.notes.push_back(format_text("PCIe bandwidth {:.1f} GB/s", measure_h2d_bandwidth() / 1e9));
#endif
#ifdef SUBBAND_BENCH_CUBLAS
  if (load) result.notes.push_back(format_text("beside {:.0f} TFLOP/s", load->measure_teraflops()));
#endif
  if (mode == Mode::device_resident) return result;
#ifdef SUBBAND_BENCH_NVJPEG
  if (settings.times_baselines && workload.coding.jpeg && !workload.coding.is_external && workload.is_full_image())
    time_nvjpeg(workload, reference, settings.seconds, result);
#endif
#ifdef SUBBAND_BENCH_NVJPEG2000
  if (settings.times_baselines && !workload.coding.is_external && !workload.coding.jxr && !workload.coding.jpeg)
    time_nvjpeg2000(workload, reference, settings.seconds, result);
#endif
  add_cpu_decoder_baseline(workload, settings, result);
  return result;
}

}  // namespace subband::bench
