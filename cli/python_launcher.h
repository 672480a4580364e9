// Hands the command line of `subband transcode` over to the Python package if an input is a container.
#pragma once

#include <span>
#include <string>

#include "containers.h"

namespace subband::cli {

class PythonLauncher final : public ContainerTranscoder {
 public:
  // `arguments` excludes the program name.
  explicit PythonLauncher(std::span<const std::string> arguments) : arguments_(arguments) {}

  // Runs `python -m subband._transcode ARGUMENTS`, which repeats the entire command, and exits with its status. Returns
  // only if Python fails, so that this process can still convert the standalone images.
  void notify_container_found() override;
  // Reports Python's failure for each job.
  void transcode_containers(std::span<const Job> jobs, const TranscodeCommand& options, Console& console,
                            TranscodeSummary& summary) override;

 private:
  std::span<const std::string> arguments_;
  // Empty until Python has failed.
  std::string failure_message_;
};

}  // namespace subband::cli
