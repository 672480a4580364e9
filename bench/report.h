#pragma once

#include <fstream>
#include <map>
#include <string>
#include <string_view>

#include "benchmarks.h"
#include "catalog.h"

namespace subband::bench {

/// Prints each result to stderr as it completes, and a Markdown table at the end.
class Report {
 public:
  /// If `results_path` is not empty, results are also appended to that file. Several processes may share it.
  Report(bool is_limited_to_avx2, bool with_device, const std::string& results_path);

  void add(const BenchmarkCase& benchmark, const Workload& workload, const Result& result);
  void add_failure(const BenchmarkCase& benchmark, std::string_view cause);
  /// Prints the table in ascending order of speed-up.
  void print_sorted() const;

 private:
  void add_line(double ratio, const std::string& line);

  std::string versions_;
  std::ofstream results_;
  std::multimap<double, std::string> lines_;
};

}  // namespace subband::bench
