#include "python_launcher.h"

#include <sys/wait.h>

#include <vector>

#include "python_process.h"

namespace subband::cli {

void PythonLauncher::notify_container_found() {
  if (!failure_message_.empty()) return;
  std::vector<std::string> command_line = make_python_command("subband._transcode");
  command_line.insert(command_line.end(), arguments_.begin(), arguments_.end());
  const int status = wait_for_process(start_process(command_line));
  if (status != -1 && WIFEXITED(status)) {
    const int command_status = WEXITSTATUS(status) - kPythonExitStatusOffset;
    // _Exit discards the console's deferred messages, which the child has printed too.
    if (command_status >= 0 && command_status <= kExitUsage) std::_Exit(command_status);
  }
  failure_message_ = format_python_failure(command_line.front(), status);
}

void PythonLauncher::transcode_containers(std::span<const Job> jobs, const TranscodeCommand& /*options*/,
                                          Console& console, TranscodeSummary& /*summary*/) {
  for (const Job& job : jobs) console.report_error(job.input, failure_message_);
}

}  // namespace subband::cli
