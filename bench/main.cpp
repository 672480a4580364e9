#include <hwy/targets.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <regex>
#include <stdexcept>
#include <string>

#include "base/text.h"
#include "benchmarks.h"
#include "catalog.h"
#include "report.h"
#include "subband/system.h"
#include "workloads.h"

namespace subband::bench {
namespace {

struct Options {
  std::string image_directory;
  std::string external_directory;
  std::string slide_path;
  std::string results_path;
  std::string name_pattern;
  std::string save_directory;
  std::string load_directory;
  std::string simd = "best";
  bool list = false;
  Settings settings;
};

void add_options(CLI::App& app, Options& options) {
  app.option_defaults()->always_capture_default();
  app.add_option("--pictures", options.image_directory,
                 "A directory of PNGs named he_*, ct_*, mr_*, photo_*, sat_* and xray_*")
      ->check(CLI::ExistingDirectory);
  app.add_option("--field", options.external_directory, "A directory of third-party files to decode")
      ->check(CLI::ExistingDirectory);
  app.add_option("--slide", options.slide_path, "An Aperio slide with JPEG 2000 RGB tiles to decode")
      ->check(CLI::ExistingFile);
  app.add_option("--results", options.results_path, "Append each result to this file of tab-separated values");
  app.add_option("--only", options.name_pattern, "Run the cases whose names match this regular expression");
  app.add_flag("--list", options.list, "Print the case names and exit");
  app.add_option("--save", options.save_directory, "Write the cases' codestreams to this directory and exit");
  app.add_option("--load", options.load_directory, "Read codestreams that --save wrote from the same images")
      ->check(CLI::ExistingDirectory);
  app.add_flag("!--no-peers", options.settings.times_baselines, "Time subband alone");
  app.add_option("--seconds", options.settings.seconds, "The duration of each measurement")
      ->check(CLI::Range(0.0, 3600.0));
  app.add_option("--simd", options.simd, "The instruction set of subband and OpenJPH")
      ->check(CLI::IsMember({"best", "avx2"}));
  app.add_option("--threads", options.settings.threads, "Host threads of subband outside the cpu cases; 0 is all")
      ->check(CLI::Range(0, 1024));
  app.add_option("--in-flight", options.settings.in_flight, "Batches in flight in the gpu cases")
      ->check(CLI::Range(1, 64));
}

void limit_simd_to_avx2() {
  if ((hwy::SupportedTargets() & HWY_AVX2) == 0) throw std::runtime_error("--simd avx2 requires a processor with AVX2");
  hwy::SetSupportedTargetsForTest(HWY_AVX2);
  limit_openjph_to_avx2();
}

void remove_gpu_cases_without_cuda(std::vector<BenchmarkCase>& cases) {
  if (std::ranges::none_of(cases, needs_device)) return;
  const auto reason = cuda_unavailable_reason();
  if (!reason) return;
  std::erase_if(cases, needs_device);
  if (cases.empty()) throw std::runtime_error(*reason);
  print_text("- No gpu or latency cases: {}\n", *reason);
}

Result measure_case(const BenchmarkCase& benchmark, Workload workload, Settings settings) {
  if (benchmark.mode == Mode::routing) return time_routing(benchmark, workload, settings);
  if (benchmark.is_encoding && needs_device(benchmark) && benchmark.batch_size != 0) {
    workload = workload.get_prefix(benchmark.batch_size);
    settings.in_flight = 1;
  }
  if (benchmark.transcoding != Transcoding::none) {
    const bool lossless = benchmark.transcoding == Transcoding::lossless;
    if (benchmark.mode == Mode::cpu) return time_transcoding_on_one_core(workload, lossless, settings);
    return time_transcoding_on_device(workload, lossless, benchmark.dataset->subset_size, settings);
  }
  if (benchmark.is_encoding) {
    if (benchmark.mode == Mode::cpu) return time_encoding_on_one_core(workload, settings);
    return (needs_device(benchmark) ? time_encoding_on_device : time_encoding_on_threads)(
        workload, benchmark.dataset->subset_size, settings);
  }
  if (needs_device(benchmark)) return time_decoding_on_device(workload, benchmark.mode, settings);
  if (benchmark.mode == Mode::cpu) return time_decoding_on_one_core(workload, settings);
  return time_decoding_on_threads(workload, benchmark.dataset->subset_size, settings);
}

/// Returns whether every output was correct.
bool measure_all(std::vector<BenchmarkCase> cases, WorkloadFactory& factory, const Options& options) {
  remove_gpu_cases_without_cuda(cases);
  Report report(options.simd == "avx2", std::ranges::any_of(cases, needs_device), options.results_path);
  bool is_correct = true;
  for (const BenchmarkCase& benchmark : cases) {
    try {
      const Workload workload = factory.make_workload(benchmark);
      report.add(benchmark, workload, measure_case(benchmark, workload, options.settings));
    } catch (const std::exception& error) {
      report.add_failure(benchmark, error.what());
      is_correct = false;
    }
  }
  report.print_sorted();
  return is_correct;
}

bool run_benchmarks(const Options& options) {
  std::vector<BenchmarkCase> cases = make_all_cases(options.external_directory, options.slide_path);
  const std::regex name_regex(options.name_pattern);
  std::erase_if(cases, [&](const BenchmarkCase& benchmark) { return !std::regex_search(benchmark.name, name_regex); });
  if (cases.empty())
    throw std::runtime_error(format_text("no case matches --only '{}'; --list prints all names", options.name_pattern));
  if (options.list) {
    for (const BenchmarkCase& benchmark : cases) print_text("{}\n", benchmark.name);
    return true;
  }
  if (options.image_directory.empty()) throw std::runtime_error("--pictures is required");
  if (options.simd == "avx2") limit_simd_to_avx2();
  WorkloadFactory factory(options.image_directory, options.load_directory);
  if (options.save_directory.empty()) return measure_all(std::move(cases), factory, options);
  for (const BenchmarkCase& benchmark : cases) factory.make_workload(benchmark);
  factory.save(options.save_directory);
  return true;
}

}  // namespace
}  // namespace subband::bench

int main(int argc, char** argv) try {
  // Allows 32 streams to run concurrently. It must be set before CUDA is initialized.
  setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 0);  // NOLINT(concurrency-mt-unsafe): no other thread exists yet.
  CLI::App app(
      "Times subband against OpenHTJ2K, OpenJPH, OpenJPEG, jxrlib, libjpeg-turbo, nvJPEG and nvJPEG2000, and verifies "
      "its output.");
  subband::bench::Options options;
  subband::bench::add_options(app, options);
  CLI11_PARSE(app, argc, argv);
  return subband::bench::run_benchmarks(options) ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "subband-bench: %s\n", error.what());
  return 1;
}
