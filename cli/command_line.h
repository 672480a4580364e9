// Parses the command line and reports fatal errors, for the executable and for `python -m subband._transcode`.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <variant>

#include "commands.h"

namespace subband::cli {

// std::monostate means that a flag such as --help or --version has printed its text, and nothing remains to run.
using Command = std::variant<std::monostate, InfoCommand, DecodeCommand, EncodeCommand, TranscodeCommand>;

// `arguments` excludes the program name. Throws UsageError.
Command parse_command_line(std::span<const std::string> arguments);

// Returns the exit status of `run_command`, or prints its exception and returns kExitUsage or kExitFailure. If a signal
// was deferred, it terminates the process instead.
int run_with_error_reporting(const std::function<int()>& run_command);

}  // namespace subband::cli
