// Measurement loops that several kinds of benchmark case share.
#include "benchmarks.h"

#include <algorithm>
#include <atomic>
#include <mutex>
#include <stdexcept>

#include "base/text.h"
#include "subband/system.h"

namespace subband::bench {

Result measure_interleaved(const std::function<double()>& measure_subband, std::function<double()> measure_baseline,
                           double seconds) {
  constexpr size_t kMinRuns = 3;
  Result result;
  std::vector<double> subband_rates;
  std::vector<double> baseline_rates;
  const double deadline = get_wall_seconds() + (measure_baseline != nullptr ? 2 * seconds : seconds);
  // Runs that outlast this deadline need neither repetition nor a warm-up.
  const double max_deadline = get_wall_seconds() + (10 * seconds);
  while (subband_rates.empty() || get_wall_seconds() < (subband_rates.size() <= kMinRuns ? max_deadline : deadline)) {
    subband_rates.push_back(measure_subband());
    try {
      if (measure_baseline != nullptr) baseline_rates.push_back(measure_baseline());
    } catch (const std::exception& error) {
      result.notes.push_back(format_text("baseline failed: {}", error.what()));
      measure_baseline = nullptr;
    }
  }
  const int warm_up_count = subband_rates.size() > 1 ? 1 : 0;
  result.subband = compute_percentiles({subband_rates.begin() + warm_up_count, subband_rates.end()});
  if (measure_baseline != nullptr)
    result.baseline = compute_percentiles({baseline_rates.begin() + warm_up_count, baseline_rates.end()});
  return result;
}

void add_cpu_baseline(const Workload& workload, const Settings& settings, const std::string& name,
                      const std::function<void(size_t, size_t)>& job, Result& result) {
  if (!settings.times_baselines || result.baseline) return;
  const int threads = std::min(get_core_count(), static_cast<int>(workload.get_call_size()));
  const auto run = [&] {
    return measure_rate(workload.get_sample_count(), get_wall_seconds,
                        [&] { parallel_for(workload.size(), threads, job); });
  };
  try {
    result.baseline = measure_interleaved(run, nullptr, settings.seconds / 2).subband;
    result.baseline_name = format_text("{} on {} cores", name, get_core_count());
  } catch (const std::exception& error) {
    result.notes.push_back(format_text("{} failed: {}", name, error.what()));
  }
}

Result measure_thread_scaling(const std::function<double()>& multi_threaded,
                              const std::function<double()>& single_threaded, const Settings& settings) {
  Result result = measure_interleaved(multi_threaded, single_threaded, settings.seconds);
  if (!result.baseline) throw std::runtime_error(result.notes.front());
  result.baseline_name = "one thread";
  result.notes.push_back(format_text("{} threads", settings.get_thread_count()));
  return result;
}

Files extract_files(EncodedBatch batch) {
  if (!batch.errors.empty()) throw std::runtime_error(batch.errors.front().message);
  return std::move(batch.outputs);
}

void require_equal_files(const Files& outputs, const Files& expected, size_t rotation) {
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (!std::ranges::equal(outputs[i].data, expected[(i + rotation) % expected.size()].data))
      throw std::runtime_error(format_text("output {} differs from that of the CPU", i));
  }
}

Result time_in_flight(const Workload& workload, const Settings& settings, const Files& expected,
                      const std::function<Files(size_t)>& make_files) {
  std::atomic<size_t> batches = 0;
  const auto run = [&](double seconds) {
    std::vector<Completion> completions;
    std::mutex mutex;
    const double deadline = get_wall_seconds() + seconds;
    parallel_for(settings.in_flight, static_cast<int>(settings.in_flight), [&](size_t, size_t) {
      for (int count = 1;; ++count) {
        const size_t rotation = batches++ % workload.size();
        const auto outputs = make_files(rotation);
        if (count > 3 && get_wall_seconds() > deadline) return require_equal_files(outputs, expected, rotation);
        const std::lock_guard lock(mutex);
        completions.push_back({.time = get_wall_seconds(), .samples = workload.get_sample_count()});
      }
    });
    return completions;
  };
  run(settings.seconds / 2);
  const uint64_t allocations = cuda_allocation_count();
  Result result;
  result.subband = compute_steady_rate(run(settings.seconds), settings.in_flight);
  result.notes.push_back(format_text("{} allocations", cuda_allocation_count() - allocations));
  return result;
}

}  // namespace subband::bench
