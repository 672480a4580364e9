#include "measure.h"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <ctime>
#include <future>

namespace subband::bench {

double get_wall_seconds() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

double get_cpu_seconds() {
  timespec time{};
  clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &time);
  return static_cast<double>(time.tv_sec) + (1e-9 * static_cast<double>(time.tv_nsec));
}

int get_core_count() {
  cpu_set_t cores{};
  sched_getaffinity(0, sizeof cores, &cores);
  return std::max(CPU_COUNT(&cores), 1);
}

int get_threads_per_job(size_t count) { return std::max(get_core_count() / static_cast<int>(count), 1); }

void parallel_for(size_t count, int threads, const std::function<void(size_t, size_t)>& work) {
  std::atomic<size_t> next = 0;
  const auto run_worker = [&](size_t thread) {
    for (size_t index = next++; index < count; index = next++) work(index, thread);
  };
  std::vector<std::future<void>> workers;
  for (size_t thread = 1; thread < std::min(count, static_cast<size_t>(threads)); ++thread) {
    workers.push_back(std::async(std::launch::async, run_worker, thread));
  }
  run_worker(0);
  for (auto& worker : workers) worker.get();
}

Percentiles compute_percentiles(std::vector<double> values) {
  std::ranges::sort(values);
  const size_t last = values.size() - 1;
  const size_t tenth = values.size() / 10;
  return {
      .low = values.at(tenth), .median = (values[last / 2] + values[(last + 1) / 2]) / 2, .high = values[last - tenth]};
}

Percentiles compute_steady_rate(std::span<const Completion> completions, size_t depth) {
  constexpr size_t kWindows = 9;
  const size_t window = depth * std::max<size_t>((completions.size() - 1) / (kWindows * depth), 1);
  std::vector<double> rates;
  for (size_t start = 0; start + window < completions.size(); start += window) {
    size_t samples = 0;
    for (const Completion& completion : completions.subspan(start + 1, window)) samples += completion.samples;
    rates.push_back(static_cast<double>(samples) / (completions[start + window].time - completions[start].time));
  }
  return compute_percentiles(std::move(rates));
}

Percentiles compute_per_call_rate(std::span<const Completion> completions) {
  std::vector<double> rates;
  for (size_t i = 1; i < completions.size(); ++i)
    rates.push_back(static_cast<double>(completions[i].samples) / (completions[i].time - completions[i - 1].time));
  return compute_percentiles(std::move(rates));
}

}  // namespace subband::bench
