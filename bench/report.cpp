#include "report.h"

#include <cmath>
#include <cstdio>
#include <fstream>
#include <string>

#include "subband/system.h"

#ifdef SUBBAND_BENCH_CUDA
#include "device.h"
#endif
#ifdef SUBBAND_BENCH_NVJPEG
#include "nvjpeg_baseline.h"
#endif
#ifdef SUBBAND_BENCH_NVJPEG2000
#include "base/text.h"
#include "nvjpeg2000.h"
#endif

namespace subband::bench {
namespace {

std::string get_processor_name() {
  std::ifstream file("/proc/cpuinfo");
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with("model name")) return line.substr(line.find(':') + 2);
  }
  return "unnamed processor";
}

std::string format_percentiles(const Percentiles& percentiles) {
  const int decimals =
      (percentiles.median < 100 ? 1 : 0) + (percentiles.median < 10 ? 1 : 0) + (percentiles.median < 1 ? 1 : 0);
  return format_text("{1:.{0}f} ({2:.{0}f}-{3:.{0}f})", decimals, percentiles.median, percentiles.low,
                     percentiles.high);
}

std::string format_table_row(std::string_view name, std::string_view unit, std::string_view subband_rate,
                             std::string_view baseline, std::string_view ratio, std::string_view bits,
                             std::string_view notes) {
  return format_text("| {:<48} | {:<4} | {:<19} | {:<28} | {:<5} | {:<4} | {} |\n", name, unit, subband_rate, baseline,
                     ratio, bits, notes);
}

}  // namespace

Report::Report(bool is_limited_to_avx2, [[maybe_unused]] bool with_device, const std::string& results_path)
    : versions_(format_text("{}, {} cores; subband {} with {}; OpenJPH {}{}; OpenJPEG {}; libjpeg-turbo {}",
                            get_processor_name(), get_core_count(), version(), simd_target(), get_openjph_version(),
                            is_limited_to_avx2 ? " limited to AVX2" : "", get_openjpeg_version(),
                            get_libjpeg_version())) {
  if constexpr (kHasOpenHtj2k) versions_ += "; OpenHTJ2K " + get_openhtj2k_version();
#ifdef SUBBAND_BENCH_CUDA
  if (with_device) versions_ += "; " + get_device_description();
#endif
#ifdef SUBBAND_BENCH_NVJPEG
  if (with_device) versions_ += "; nvJPEG " + get_nvjpeg_version();
#endif
#ifdef SUBBAND_BENCH_NVJPEG2000
  if (with_device) versions_ += "; nvJPEG2000 " + get_nvjpeg2000_version();
#endif
  if (results_path.empty()) return;
  results_.open(results_path, std::ios::app | std::ios::ate);
  if (!results_) throw std::runtime_error(format_text("cannot write {}", results_path));
  if (results_.tellp() == 0)
    results_ << "row\tunit\tsubband\tpeer\tpeer_name\tratio\tlow\thigh\tversions\n" << std::flush;
}

void Report::add(const BenchmarkCase& benchmark, const Workload& workload, const Result& result) {
  const bool is_latency = benchmark.mode == Mode::latency;
  const bool on_gpu = needs_device(benchmark);
  const std::string_view unit = is_latency ? "ms" : (on_gpu ? "GS/s" : "MS/s");
  const auto convert_to_unit = [&](const Percentiles& rate) -> Percentiles {
    const double milli = 1e3 * static_cast<double>(workload.images.front().get_sample_count());
    if (is_latency) return {milli / rate.high, milli / rate.median, milli / rate.low};
    const double scale = on_gpu ? 1e-9 : 1e-6;
    return {scale * rate.low, scale * rate.median, scale * rate.high};
  };
  const Percentiles subband_rate = convert_to_unit(result.subband);
  double ratio = HUGE_VAL;
  std::string baseline;
  std::string baseline_columns = "\t\t";
  if (result.baseline) {
    ratio = result.subband.median / result.baseline->median;
    baseline = format_text("{} {}", format_percentiles(convert_to_unit(*result.baseline)), result.baseline_name);
    baseline_columns =
        format_text("{:.4g}\t{}\t{:.2f}", convert_to_unit(*result.baseline).median, result.baseline_name, ratio);
  }
  results_ << format_text("{}\t{}\t{:.4g}\t{}\t{:.4g}\t{:.4g}\t{}\n", benchmark.name, unit, subband_rate.median,
                          baseline_columns, subband_rate.low, subband_rate.high, versions_)
           << std::flush;
  add_line(ratio,
           format_table_row(benchmark.name, unit, format_percentiles(subband_rate), baseline,
                            result.baseline ? format_text("{:.2f}", ratio) : "",
                            format_text("{:.2f}", result.bits_per_sample.value_or(workload.get_bits_per_sample())),
                            join_strings(result.notes, "; ")));
}

void Report::add_failure(const BenchmarkCase& benchmark, std::string_view cause) {
  add_line(0, format_table_row(benchmark.name, "", "FAILED", "", "", "", cause));
}

void Report::add_line(double ratio, const std::string& line) {
  std::fputs(line.c_str(), stderr);
  lines_.emplace(ratio, line);
}

void Report::print_sorted() const {
  print_text("\n- {}\n", versions_);
  print_text("- Median (10th-90th percentile); a ratio above 1 favors subband; bits are per sample\n\n");
  print_text("{}", format_table_row("Case", "Unit", "subband", "Baseline", "Ratio", "Bits", "Notes"));
  print_text("{}", format_table_row("---", "---", "---", "---", "---", "---", "---"));
  for (const auto& [ratio, line] : lines_) print_text("{}", line);
}

}  // namespace subband::bench
