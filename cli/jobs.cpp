#include "jobs.h"

#include <sys/stat.h>

#include <algorithm>
#include <optional>
#include <set>
#include <unordered_map>
#include <unordered_set>

#include "base/extract_if.h"
#include "base/fail.h"
#include "base/text.h"
#include "truncation.h"

namespace subband::cli {
namespace {

namespace fs = std::filesystem;

// Equal for all hard and symbolic links to one file.
using FileIdentity = std::pair<dev_t, ino_t>;

std::optional<FileIdentity> get_file_identity(const fs::path& path) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0) return std::nullopt;
  return FileIdentity{status.st_dev, status.st_ino};
}

std::optional<FileIdentity> get_file_identity(const Output& output) {
  return output.is_absent ? std::nullopt : get_file_identity(output.path);
}

// Follows symbolic links. Each directory is resolved once, since that takes a system call for each path component.
class OutputResolver {
 public:
  Output resolve_output(const std::string& name, const fs::path& source) {
    const size_t file_name_offset = name.rfind('/') + 1;
    Directory& directory = directories_[name.substr(0, file_name_offset)];
    if (directory.prefix.empty()) {
      directory.prefix = fs::weakly_canonical(fs::absolute(name).parent_path()) / "";
      directory.exists = fs::exists(directory.prefix);
    }
    Output output{{directory.prefix + name.substr(file_name_offset), source}};
    const fs::file_status status =
        directory.exists ? fs::symlink_status(output.path) : fs::file_status(fs::file_type::not_found);
    output.is_absent = !fs::exists(status);
    if (fs::is_symlink(status)) output.path = fs::weakly_canonical(output.path);
    return output;
  }

 private:
  struct Directory {
    // The canonical path with a trailing separator.
    std::string prefix;
    bool exists = false;
  };

  std::unordered_map<std::string, Directory> directories_;
};

Job make_job(const InputPath& input, const std::string& output_name, const OutputCounter& count_outputs,
             OutputResolver& resolver) {
  Job job{input.path, {}, input.keeps_format};
  const fs::path source = is_url(input.path) ? fs::path() : input.path;
  if (!count_outputs) {
    job.outputs.push_back(resolver.resolve_output(output_name, source));
    return job;
  }
  const fs::path output = output_name;
  const size_t output_count = count_outputs(input.path);
  for (size_t index = 0; index < output_count; ++index) {
    const std::string file_name = format_text("{}_{}{}", output.stem().native(), index, output.extension().native());
    job.outputs.push_back(resolver.resolve_output(output.parent_path() / file_name, source));
  }
  return job;
}

// DICOM files are often named by their UID, whose last number is not a suffix.
fs::path make_output_name(const InputPath& input, const InputKind& kind, std::string_view suffix) {
  fs::path name = input.relative_path;
  if (input.keeps_format) return name;
  const std::string extension = name.extension();
  const bool is_number = !extension.empty() && extension.find_first_not_of(".0123456789") == std::string::npos;
  if (is_number && kind.uses_container_reader && kind.has_signature(input.path)) name += ".dcm";
  return name.replace_extension(suffix);
}

// A directory often holds a.tif beside a.jp2, as its source or as an earlier output. Both cannot have the one output.
void remove_containers_beside_images(std::vector<InputPath>& inputs, const InputKind& kind, Console& console) {
  const auto get_stem = [&](const InputPath& input) { return make_output_name(input, kind, "").native(); };
  std::unordered_map<std::string, std::vector<fs::path>> paths_by_stem;
  for (const InputPath& input : inputs) paths_by_stem[get_stem(input)].push_back(input.path);
  std::erase_if(inputs, [&](const InputPath& input) {
    const std::vector<fs::path>& paths = paths_by_stem[get_stem(input)];
    if (paths.size() == 1 || input.is_argument || !kind.has_signature(input.path)) return false;
    const auto image = std::ranges::find_if_not(paths, kind.has_signature);
    if (image == paths.end()) return false;
    console.report_warning(input.path, format_text("left out: {} has the same output", image->native()));
    return true;
  });
}

// With the input directory as the output directory, a resumed run finds its own outputs among the inputs.
void remove_previous_outputs(std::vector<InputPath>& inputs, std::vector<Job>& jobs) {
  std::set<FileIdentity> output_files;
  for (const Job& job : jobs) {
    for (const Output& output : job.outputs) {
      const auto identity = get_file_identity(output);
      if (identity && identity != get_file_identity(job.input)) output_files.insert(*identity);
    }
  }
  if (output_files.empty()) return;
  std::unordered_set<std::string> removed_paths;
  std::erase_if(inputs, [&](const InputPath& input) {
    const auto identity = get_file_identity(input.path);
    if (input.is_argument || !identity || !output_files.contains(*identity)) return false;
    removed_paths.insert(input.path);
    return true;
  });
  std::erase_if(jobs, [&](const Job& job) { return removed_paths.contains(job.input); });
}

void reject_collisions(const std::vector<InputPath>& inputs, const std::vector<Job>& jobs) {
  std::set<FileIdentity> input_files;
  if (std::ranges::any_of(jobs, [](const Job& job) { return !std::ranges::all_of(job.outputs, &Output::is_absent); })) {
    for (const InputPath& input : inputs) {
      if (const auto identity = get_file_identity(input.path)) input_files.insert(*identity);
    }
  }
  std::unordered_map<std::string_view, const Job*> writers(jobs.size());
  for (const Job& job : jobs) {
    for (const Output& destination : job.outputs) {
      const fs::path& output = destination.path;
      if (const auto identity = get_file_identity(destination); identity && input_files.contains(*identity)) {
        throw UsageError(format_text("the output {} is also an input", output.native()));
      }
      if (const auto [first, is_new] = writers.emplace(output.native(), &job); !is_new) {
        throw UsageError(format_text("{} and {} would both be written to {}", first->second->input.native(),
                                     job.input.native(), output.native()));
      }
    }
  }
}

bool is_skipped(const Job& job) { return std::ranges::all_of(job.outputs, &Output::is_skipped); }

// A killed run may have named outputs that it did not sync. Skipping one reports it as a success too.
void sync_skipped_outputs(const std::vector<Job>& jobs, const fs::path& output_argument, Console& console) {
  std::vector<fs::path> paths;
  for (const Job& job : jobs) {
    for (const Output& output : job.outputs) {
      if (output.is_skipped) paths.push_back(output.path);
    }
  }
  console.try_run(output_argument, [&] { sync_file_systems(paths); });
}

bool is_output_an_input_directory(const JobOptions& options) {
  return std::ranges::any_of(options.inputs, [&](const fs::path& input) {
    std::error_code absent;
    return fs::equivalent(input, options.output, absent);
  });
}

}  // namespace

bool JobOptions::is_output_directory() const { return output.native().ends_with('/') || fs::is_directory(output); }

std::vector<Job> plan_jobs(const JobOptions& options, const InputKind& kind, std::string_view suffix,
                           const OutputCounter& count_outputs, Console& console, std::vector<Job>* skipped_jobs) {
  // These messages omit the URL, which may contain credentials.
  if (is_url(options.output)) throw UsageError("--output is a URL, but must be a local path");
  if (!kind.uses_container_reader && std::ranges::any_of(options.inputs, is_url))
    throw UsageError("an input is a URL, which only the commands info and decode accept");
  const bool to_directory = options.is_output_directory();
  if (!to_directory &&
      (options.inputs.size() > 1 || (!kind.reads_directory_as_slide && fs::is_directory(options.inputs.front())))) {
    throw UsageError(
        format_text("--output must be a directory for multiple inputs: write -o {}/", options.output.native()));
  }
  std::vector<InputPath> inputs = find_inputs(options.inputs, kind, console, options.output);
  if (kind.uses_container_reader) remove_containers_beside_images(inputs, kind, console);
  std::vector<Job> jobs;
  jobs.reserve(inputs.size());
  OutputResolver resolver;
  const std::string output_prefix = options.output / "";
  for (const InputPath& input : inputs) {
    const fs::path name = make_output_name(input, kind, suffix);
    const std::string output = to_directory ? output_prefix + name.native() : options.output.native();
    console.try_run(input.path, [&] { jobs.push_back(make_job(input, output, count_outputs, resolver)); });
  }
  if (options.skip_existing && is_output_an_input_directory(options)) remove_previous_outputs(inputs, jobs);
  reject_collisions(inputs, jobs);
  std::vector<Job> valid_jobs;
  valid_jobs.reserve(jobs.size());
  for (Job& job : jobs) {
    const bool is_valid = console.try_run(job.input, [&] {
      for (Output& output : job.outputs) resolve_existing_output(output, options);
    });
    if (is_valid) valid_jobs.push_back(std::move(job));
  }
  sync_skipped_outputs(valid_jobs, options.output, console);
  std::vector<Job> complete_jobs = extract_if(valid_jobs, is_skipped);
  if (skipped_jobs != nullptr) *skipped_jobs = std::move(complete_jobs);
  return valid_jobs;
}

void resolve_existing_output(Output& output, const JobOptions& options) {
  output.overwrite = options.overwrite;
  if (output.is_absent) return;
  const fs::file_status status = fs::status(output.path);
  if (!fs::exists(status)) return;
  if (!fs::is_regular_file(status)) fail(ErrorCode::io, "{} is not a regular file", output.path.native());
  if (options.overwrite) return;
  if (!options.skip_existing)
    fail(ErrorCode::io, "{} exists; use --overwrite or --skip-existing", output.path.native());
  output.overwrite = is_incomplete_output(output.path, options.keeps_trailers ? output.source : fs::path());
  output.is_skipped = !output.overwrite;
}

}  // namespace subband::cli
