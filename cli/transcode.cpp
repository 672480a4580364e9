// `subband transcode`.
#include <mutex>
#include <set>

#include "base/extract_if.h"
#include "base/fail.h"
#include "base/file_checks.h"
#include "base/input.h"
#include "base/text.h"
#include "commands.h"
#include "containers.h"
#include "conversion_pipeline.h"
#include "transcode_summary.h"

namespace subband::cli {
namespace {

namespace fs = std::filesystem;

void copy_content(const fs::path& source, OutputFile& file) {
  constexpr uint64_t kChunkBytes = 1 << 20;
  const Input input(source);
  RangeReader range_reader(input);
  for (uint64_t offset = 0; offset < input.size; offset += kChunkBytes) {
    const size_t size = std::min(kChunkBytes, input.size - offset);
    file.write(range_reader.peek(offset, size).data(), size);
  }
}

bool is_data_error(ErrorCode code) {
  return code == ErrorCode::invalid_data || code == ErrorCode::truncated || code == ErrorCode::unsupported;
}

// The output is not replaced, because it may be a valid copy of another source or with other options.
[[noreturn]] void fail_mismatch(const Output& output, std::string_view difference) {
  fail(ErrorCode::invalid_data, "{} exists but does not match its source; remove or overwrite it: {}",
       output.path.native(), difference);
}

class TranscodePipeline : public ConversionPipeline {
 public:
  // `all_jobs` includes those that this object does not run.
  TranscodePipeline(const TranscodeCommand& options, const TranscodeOptions& coding,
                    std::vector<std::span<const Job>> all_jobs, Console& console, TranscodeSummary& summary)
      : ConversionPipeline(options, console),
        options_(options),
        coding_(coding),
        all_jobs_(std::move(all_jobs)),
        summary_(summary) {}

 private:
  void create_codec() override {
    encoder_.emplace(EncoderOptions{.backend = options_.backend, .threads = options_.threads});
  }

  // The output is assumed to be no larger than the samples.
  double estimate_memory_bytes(const Job& job) override {
    auto bytes = static_cast<double>(std::filesystem::file_size(job.input));
    try {
      for (const ComponentInfo& component : info(job.input, options_.limits).components)
        bytes += static_cast<double>(component.width) * static_cast<double>(component.height) * component.bits / 8;
    } catch (const Error& error) {
      // `convert_batch` copies an unsupported image unchanged.
      if (error.code() != ErrorCode::unsupported) throw;
    }
    return bytes;
  }

  std::vector<ConvertedJob> convert_batch(std::span<const Job* const> jobs) override {
    std::vector<ConvertedJob> converted;
    std::vector<const Job*> new_jobs;
    std::vector<Item> items;
    for (const Job* job : jobs) {
      if (job->outputs.front().is_skipped) {
        converted.push_back({job, [this, job] { verify_existing_output(*job); }});
      } else {
        new_jobs.push_back(job);
        items.push_back({job->input, options_.request});
      }
    }
    const auto batch = std::make_shared<const TranscodedBatch>(encoder_->transcode_batch(items, coding_));
    for (const ItemError& error : batch->errors) {
      const Job* job = new_jobs[error.index];
      if (error.code == ErrorCode::unsupported) {
        converted.push_back({job, [this, job, reason = error.message] { copy_input(*job, reason); }});
      } else {
        console_.report_error(job->input, error.message);
      }
    }
    for (size_t index = 0; index < new_jobs.size(); ++index) {
      if (batch->outputs[index].data.empty()) continue;
      converted.push_back({new_jobs[index], [this, job = new_jobs[index], batch, index] {
                             const TranscodeReport& report = batch->reports[index];
                             if (const auto loss = find_loss(report)) return copy_input(*job, *loss);
                             write_output(*job, batch->outputs[index].data, report);
                           }});
    }
    return converted;
  }

  // A raw codestream cannot have boxes, so requesting one accepts their loss, which the report notes.
  [[nodiscard]] std::optional<std::string> find_loss(const TranscodeReport& report) const {
    if (report.lost.empty() || coding_.format == Format::j2k) return std::nullopt;
    return format_text("when converted, {}", describe_loss(report.lost.front()));
  }

  void verify_existing_output(const Job& job) {
    const Output& output = job.outputs.front();
    if (!have_equal_content(job.input, output.path)) {
      std::optional<std::string> difference;
      try {
        difference = find_loss(encoder_->verify_copy({job.input, options_.request}, output.path, coding_));
      } catch (const Error& error) {
        if (!is_data_error(error.code())) throw;
        difference = error.what();
      }
      if (difference) fail_mismatch(output, *difference);
    }
    summary_.add_skipped(true);
  }

  void write_output(const Job& job, std::span<const uint8_t> bytes, const TranscodeReport& report) {
    OutputFiles files;
    OutputFile& file = files.emplace_back(job.outputs.front(), output_directories_);
    file.write(bytes.data(), bytes.size());
    file.close();
    if (coding_.verify && !has_content(file.get_temporary_path(), bytes)) {
      fail(ErrorCode::io, "the output does not read back as it was written");
    }
    commit_outputs(job, std::move(files), [this, &job, report] { summary_.add_converted(job.input, report); });
  }

  void copy_input(const Job& job, const std::string& reason) {
    const Output output = options_.is_output_directory() ? plan_copy(job, reason) : job.outputs.front();
    if (output.is_skipped) {
      if (coding_.verify && !have_equal_content(job.input, output.path)) fail_mismatch(output, "their bytes differ");
      sync_file_systems({&output.path, 1});
      return summary_.add_skipped(coding_.verify);
    }
    OutputFiles files;
    OutputFile& file = files.emplace_back(output, output_directories_);
    copy_content(job.input, file);
    file.close();
    if (coding_.verify && !have_equal_content(job.input, file.get_temporary_path())) {
      fail(ErrorCode::io, "the copy does not read back equal to its source");
    }
    commit_outputs(job, std::move(files),
                   [this, &job, reason] { summary_.add_copied(job.input, reason, coding_.verify); });
  }

  // In a directory a copy keeps its source's file name, since the planned suffix would misstate its format.
  Output plan_copy(const Job& job, const std::string& reason) {
    Output output{{fs::weakly_canonical(job.outputs.front().path.parent_path() / job.input.filename()), job.input}};
    if (output.path == job.outputs.front().path) return job.outputs.front();
    if (!reserve_path(output.path)) {
      fail(ErrorCode::io, "{}; and it cannot be copied to {}, which is an input or another output", reason,
           output.path.native());
    }
    resolve_existing_output(output, options_);
    return output;
  }

  // Returns false if `path` is an input or an output of this run.
  bool reserve_path(const fs::path& path) {
    const std::scoped_lock lock(mutex_);
    // Filled on first use, since most runs copy nothing.
    for (; !all_jobs_.empty(); all_jobs_.pop_back()) {
      for (const Job& job : all_jobs_.back()) {
        reserved_paths_.insert({fs::weakly_canonical(fs::absolute(job.input)), job.outputs.front().path});
      }
    }
    return reserved_paths_.insert(path).second;
  }

  // Transcoding cannot stream, so a large file is a batch of its own.
  void convert_streaming(const Job& job) override {
    for (const ConvertedJob& converted : convert_batch(std::array{&job})) converted.write();
  }

  const TranscodeCommand& options_;
  TranscodeOptions coding_;
  std::vector<std::span<const Job>> all_jobs_;
  TranscodeSummary& summary_;
  std::optional<Encoder> encoder_;
  std::mutex mutex_;
  std::set<fs::path> reserved_paths_;
};

}  // namespace

int run_transcode(const TranscodeCommand& options, ContainerTranscoder& container_transcoder) {
  const auto formats = make_format_table(Format::jxr);
  const bool is_container_argument = !options.is_output_directory() && is_container(options.inputs.front());
  if (is_container_argument && (!options.format.empty() || formats.contains(get_lowercase_suffix(options.output))))
    throw UsageError(
        format_text("a DICOM or TIFF file keeps its format, so --format and an image suffix in --output {} are invalid",
                    options.output.native()));
  const std::string default_suffix = options.coding.coder == Coder::classic ? "jp2" : "jph";
  const std::string suffix = is_container_argument
                                 ? default_suffix
                                 : choose_suffix(options, formats, default_suffix, ".jph, .jp2, .j2k or .jxr");
  TranscodeOptions coding = options.coding;
  coding.format = formats.at(suffix);
  coding.limits = options.limits;
  validate_options([&](const Encoder& encoder) { return encoder.transcode_batch({}, coding); });
  std::optional<Console> console(std::in_place, options.quiet);
  std::vector<Job> skipped_jobs;
  // Planning may hand the command over to another process, which would print the same messages.
  console->defer_messages();
  std::vector<Job> jobs =
      plan_jobs(options, make_transcode_input_kind(container_transcoder), suffix, nullptr, *console, &skipped_jobs);
  console->flush_messages();
  TranscodeSummary summary;
  if (coding.verify) {
    std::ranges::copy(skipped_jobs, std::back_inserter(jobs));
  } else {
    for (size_t index = 0; index < skipped_jobs.size(); ++index) summary.add_skipped(false);
  }
  const std::vector<Job> containers = extract_if(jobs, &Job::keeps_format);
  // Containers come first, because the pipeline's signal handlers would keep Python from seeing an interrupt.
  if (!containers.empty()) container_transcoder.transcode_containers(containers, options, *console, summary);
  TranscodePipeline(options, coding, {jobs, containers, skipped_jobs}, *console, summary).run(jobs);
  const int status = console->get_exit_status();
  console.reset();  // This erases the progress bar.
  if (!options.quiet) summary.print();
  if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0) fail(ErrorCode::io, "cannot write to standard output");
  return status;
}

}  // namespace subband::cli
