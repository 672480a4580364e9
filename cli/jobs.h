// Assigns outputs to inputs, and validates them before anything is written.
#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "base/output_file.h"
#include "base/text.h"
#include "console.h"
#include "inputs.h"
#include "subband/batch.h"

namespace subband::cli {

// The options that `decode`, `encode` and `transcode` share.
struct JobOptions {
  std::vector<std::filesystem::path> inputs;
  std::filesystem::path output;
  // A suffix without its dot, or empty.
  std::string format;
  Backend backend = Backend::automatic;
  int threads = 0;
  Limits limits;
  bool overwrite = false;
  bool skip_existing = false;
  // Whether a DICOM or TIFF output ends with the trailing data of its source, which `skip_existing` then compares.
  bool keeps_trailers = true;
  bool quiet = false;

  [[nodiscard]] bool is_output_directory() const;
};

// Returns the key of `formats` that the output's suffix and --format select. Throws UsageError, quoting `suffix_list`,
// if they select none or contradict each other.
template <class Format>
std::string choose_suffix(const JobOptions& options, const std::map<std::string, Format>& formats,
                          const std::string& default_suffix, std::string_view suffix_list) {
  const std::string& requested_suffix = options.format;
  if (options.is_output_directory()) return requested_suffix.empty() ? default_suffix : requested_suffix;
  const auto named_format = formats.find(get_lowercase_suffix(options.output));
  if (named_format == formats.end() && requested_suffix.empty()) {
    throw UsageError(format_text("cannot infer the format of --output {}: end it in {}, or in / for a directory",
                                 options.output.native(), suffix_list));
  }
  if (named_format != formats.end() && !requested_suffix.empty() &&
      named_format->second != formats.at(requested_suffix)) {
    throw UsageError(
        format_text("--format {} contradicts the suffix of --output {}", requested_suffix, options.output.native()));
  }
  return requested_suffix.empty() ? named_format->first : requested_suffix;
}

struct Output : Destination {
  // With --skip-existing: the file exists and is complete, so it is not written.
  bool is_skipped = false;
  // Nothing was at `path` when the job was planned, so the later planning steps need no system call.
  bool is_absent = false;
};

struct Job {
  std::filesystem::path input;
  // One output, or one for each component with --planes, or for each frame with --frame all.
  std::vector<Output> outputs;
  bool keeps_format = false;
};

// Returns the number of outputs of an input: its components or its frames.
using OutputCounter = std::function<size_t(const std::filesystem::path& input)>;

// Returns the jobs that have an output to write, and puts the others in `skipped_jobs`. In a directory, outputs are
// named STEM.SUFFIX, or STEM_N.SUFFIX with `count_outputs`. Throws UsageError if outputs collide with each other or
// with inputs.
std::vector<Job> plan_jobs(const JobOptions& options, const InputKind& kind, std::string_view suffix,
                           const OutputCounter& count_outputs, Console& console,
                           std::vector<Job>* skipped_jobs = nullptr);

// Decides whether to skip or replace a file that exists at `output.path`. Throws the `io` error if neither is allowed.
void resolve_existing_output(Output& output, const JobOptions& options);

}  // namespace subband::cli
