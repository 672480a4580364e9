// The constants in src/runtime/backend_selection.cpp are fitted to what these benchmarks print.

#include <array>
#include <functional>
#include <stdexcept>

#include "base/text.h"
#include "benchmarks.h"
#include "reference.h"
#include "subband/decoder.h"
#include "subband/encoder.h"

namespace subband::bench {
namespace {

/// Processes the first n images from host memory to host memory, and returns the backend that ran.
using Job = std::function<Backend(size_t)>;

template <class AnyBatch>
Backend get_backend(const AnyBatch& batch) {
  if (!batch.errors.empty()) throw std::runtime_error(batch.errors.front().message);
  return batch.route.transform;
}

Job make_job(const BenchmarkCase& benchmark, const Workload& workload, Backend backend, int threads) {
  if (!benchmark.is_encoding && benchmark.transcoding == Transcoding::none) {
    DecoderOptions options;
    options.backend = backend;
    options.threads = threads;
    return [decoder = Decoder(options), items = workload.make_items()](size_t count) {
      return get_backend(decoder.decode_batch(std::span(items).first(count)));
    };
  }
  EncoderOptions options;
  options.backend = backend;
  options.threads = threads;
  if (benchmark.is_encoding) {
    return [encoder = Encoder(options), inputs = make_host_inputs(workload), coding = make_encode_options(workload)](
               size_t count) { return get_backend(encoder.encode_batch(std::span(inputs).first(count), coding)); };
  }
  return [encoder = Encoder(options), items = workload.make_items()](size_t count) {
    return get_backend(encoder.transcode_batch(std::span(items).first(count)));
  };
}

double time_job(const Job& job, size_t count) {
  const double start = get_wall_seconds();
  job(count);
  return get_wall_seconds() - start;
}

/// The jobs alternate in rounds of several calls, so that changes in the host's load affect both.
std::array<double, 2> measure_median_seconds(const std::array<Job, 2>& jobs, size_t count, double seconds) {
  constexpr size_t kRounds = 6;
  std::array<std::vector<double>, 2> times;
  for (const Job& job : jobs) job(count);
  for (size_t round = 0; round < kRounds; ++round) {
    const double deadline = get_wall_seconds() + (seconds / kRounds);
    for (bool first = true; first || get_wall_seconds() < deadline; first = false)
      times.at(round % 2).push_back(time_job(jobs.at(round % 2), count));
  }
  return {compute_percentiles(times[0]).median, compute_percentiles(times[1]).median};
}

}  // namespace

Result time_routing(const BenchmarkCase& benchmark, const Workload& workload, const Settings& settings) {
  const auto make_job_on = [&](Backend backend) { return make_job(benchmark, workload, backend, settings.threads); };
  const double start = get_wall_seconds();
  const Job cuda = make_job_on(Backend::cuda);
  cuda(workload.size());
  Result result;
  result.notes.push_back(format_text("first CUDA call {:.0f} ms", 1e3 * (get_wall_seconds() - start)));
  const Job cpu = make_job_on(Backend::cpu);
  const Job automatic = make_job_on(Backend::automatic);
  double worst_ratio = 0;
  for (size_t count = 1; count <= workload.size(); count *= 2) {
    const auto [cpu_time, cuda_time] = measure_median_seconds({cpu, cuda}, count, settings.seconds / 5);
    const bool selects_cuda = automatic(count) == Backend::cuda;
    result.notes.push_back(format_text("{}: {:.3f}{} / {:.3f}{}", count, 1e3 * cpu_time, selects_cuda ? "" : "*",
                                       1e3 * cuda_time, selects_cuda ? "*" : ""));
    const double selected_time = selects_cuda ? cuda_time : cpu_time;
    const double best_time = std::min(cpu_time, cuda_time);
    if (selected_time / best_time > worst_ratio) {
      worst_ratio = selected_time / best_time;
      const auto samples = static_cast<double>(workload.get_prefix(count).get_sample_count());
      result.subband = compute_percentiles({samples / selected_time});
      result.baseline = compute_percentiles({samples / best_time});
    }
    // Larger batches would only favor CUDA more.
    if (selects_cuda && cpu_time > 3 * cuda_time) break;
  }
  result.baseline_name = "the better backend";
  return result;
}

}  // namespace subband::bench
