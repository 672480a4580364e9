#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <vector>

namespace subband::bench {

using Clock = double (*)();

double get_wall_seconds();
/// Returns the CPU time of the process, which other programs affect less than wall-clock time.
double get_cpu_seconds();

/// Runs `work` once, and returns samples per second.
double measure_rate(size_t samples, Clock clock, const auto& work) {
  const double start = clock();
  work();
  return static_cast<double>(samples) / (clock() - start);
}

/// Returns the number of cores in the process's affinity mask.
int get_core_count();

/// Returns the cores available to each of `count` concurrent jobs, at least 1.
int get_threads_per_job(size_t count);

/// Calls `work(index, thread)` for every index below `count`, and rethrows the first failure.
void parallel_for(size_t count, int threads, const std::function<void(size_t, size_t)>& work);

/// The median, with the 10th and 90th percentiles.
struct Percentiles {
  double low = 0;
  double median = 0;
  double high = 0;
};

Percentiles compute_percentiles(std::vector<double> values);

/// The completion of a batch or an image.
struct Completion {
  double time = 0;
  size_t samples = 0;
};

/// Returns samples per second after the first completion. The `depth` jobs in flight may complete in bursts, so each
/// measurement window spans a multiple of `depth` completions.
Percentiles compute_steady_rate(std::span<const Completion> completions, size_t depth);

/// Returns samples per second between consecutive completions.
Percentiles compute_per_call_rate(std::span<const Completion> completions);

}  // namespace subband::bench
