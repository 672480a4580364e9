// Runs the CLI's `subband transcode` in the Python process, where it can convert containers.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include "base/limit_names.h"
#include "command_line.h"
#include "containers.h"
#include "options.h"

namespace subband::python {
namespace {

using nb::literals::operator""_a;

// Carries SystemExit or KeyboardInterrupt past the CLI's handlers for std::exception.
struct InterpreterExit {
  nb::python_error error;
};

nb::bytes encode_path(const std::filesystem::path& path) { return nb::bytes(path.c_str()); }

// A message may contain a file name that is not UTF-8.
std::string to_message(nb::handle text) {
  return nb::bytes(nb::str(text).attr("encode")("utf-8", "backslashreplace")).c_str();
}

void record_report(const cli::Job& job, nb::handle report, cli::Console& console, cli::TranscodeSummary& summary) {
  if (const nb::object error = report.attr("error"); !error.is_none())
    return console.report_error(job.input, to_message(error));
  TranscodeReport result;
  result.bytes_in = nb::cast<uint64_t>(report.attr("bytes_in"));
  result.bytes_out = nb::cast<uint64_t>(report.attr("bytes_out"));
  result.exact = nb::cast<bool>(report.attr("exact"));
  result.verified = nb::cast<bool>(report.attr("verified"));
  result.psnr = nb::cast<std::optional<double>>(report.attr("psnr"));
  for (const nb::handle note : nb::list(report.attr("notes"))) result.notes.push_back(to_message(note));
  const auto status = nb::cast<std::string>(report.attr("status"));
  if (status == "skipped") return summary.add_skipped(result.verified);
  if (status == "copied") return summary.add_copied(job.input, result.notes.at(0), result.verified);
  summary.add_converted(job.input, result);
}

class CallbackTranscoder final : public cli::ContainerTranscoder {
 public:
  explicit CallbackTranscoder(nb::callable convert_containers) : convert_containers_(std::move(convert_containers)) {}

  void transcode_containers(std::span<const cli::Job> jobs, const cli::TranscodeCommand& options, cli::Console& console,
                            cli::TranscodeSummary& summary) override {
    console.start_progress(jobs.size());
    size_t index = 0;
    try {
      for (const nb::handle report : start_conversion(jobs, options)) {
        record_report(jobs[index], report, console, summary);
        ++index;
        console.advance_progress();
      }
    } catch (nb::python_error& error) {
      if (!error.matches(PyExc_Exception)) throw InterpreterExit{std::move(error)};
      // The error concerns the entire run, such as an unavailable backend.
      for (const cli::Job& job : jobs.subspan(index)) console.report_error(job.input, to_message(error.value()));
    }
  }

 private:
  // Returns a generator of one FileReport for each job.
  [[nodiscard]] nb::object start_conversion(std::span<const cli::Job> jobs,
                                            const cli::TranscodeCommand& options) const {
    nb::list files;
    for (const cli::Job& job : jobs)
      files.append(nb::make_tuple(encode_path(job.input), encode_path(job.outputs.front().path)));
    const nb::dict limits;
    for (const auto& [name, field] : kLimitFields) limits[nb::cast(name)] = options.limits.*field;
    const TranscodeOptions& coding = options.coding;
    return convert_containers_(
        files, "quality"_a = coding.quality, "coder"_a = to_string(coding.coder.value_or(Coder::ht)),
        "bits"_a = coding.bits, "verify"_a = coding.verify, "overwrite"_a = options.overwrite,
        "skip_existing"_a = options.skip_existing, "backend"_a = to_string(options.backend),
        "threads"_a = options.threads > 0 ? std::optional(options.threads) : std::nullopt, "limits"_a = limits);
  }

  nb::callable convert_containers_;
};

// Holds the GIL throughout, since the process has no other Python work.
int run_transcode_command(const nb::list& encoded_arguments, nb::callable convert_containers) try {
  std::vector<std::string> arguments;
  for (const nb::handle argument : encoded_arguments) arguments.emplace_back(nb::cast<nb::bytes>(argument).c_str());
  CallbackTranscoder transcoder(std::move(convert_containers));
  return cli::kPythonExitStatusOffset + cli::run_with_error_reporting([&] {
           const cli::Command command = cli::parse_command_line(arguments);
           if (std::holds_alternative<std::monostate>(command)) return 0;
           const auto* options = std::get_if<cli::TranscodeCommand>(&command);
           if (options == nullptr)
             throw cli::UsageError(format_text("the subcommand is {}, expected transcode", arguments.front()));
           return cli::run_transcode(*options, transcoder);
         });
} catch (InterpreterExit& exit) {
  throw std::move(exit.error);
}

}  // namespace

void bind_transcode_command(nb::module_& module) { module.def("run_transcode_command", run_transcode_command); }

}  // namespace subband::python
