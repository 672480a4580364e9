#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <string>
#include <vector>

#include "base/platform.h"
#include "command_line.h"
#include "python_launcher.h"

namespace subband::cli {
namespace {

// Otherwise an output file could reuse a closed standard descriptor, and receive the messages meant for that stream.
// O_RDONLY makes a write fail with EBADF, as it would on the closed descriptor.
void reserve_standard_descriptors() {
  for (const int descriptor : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (fcntl(descriptor, F_GETFD) < 0) open("/dev/null", O_RDONLY);
  }
}

int run_command(const std::vector<std::string>& arguments) {
  const Command command = parse_command_line(arguments);
  if (const auto* info = std::get_if<InfoCommand>(&command)) return run_info(*info);
  if (const auto* decode = std::get_if<DecodeCommand>(&command)) return run_decode(*decode);
  if (const auto* encode = std::get_if<EncodeCommand>(&command)) return run_encode(*encode);
  if (const auto* transcode = std::get_if<TranscodeCommand>(&command)) {
    PythonLauncher launcher(arguments);
    return run_transcode(*transcode, launcher);
  }
  return 0;
}

}  // namespace
}  // namespace subband::cli

int main(int argc, char** argv) {
  subband::cli::reserve_standard_descriptors();
  // By default malloc returns each batch's small buffers to the kernel, and the next batch page-faults them in again.
  subband::platform::retain_freed_memory();
  return subband::cli::run_with_error_reporting(
      [&] { return subband::cli::run_command({argv + std::min(argc, 1), argv + argc}); });
}
