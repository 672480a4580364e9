// Runs a module of the Python package as a child process, and exchanges messages with it over a socket.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace subband::cli {

// Returns the command line that runs `module` with the package's interpreter.
std::vector<std::string> make_python_command(std::string_view module);

// Returns the process ID, or -1 with errno set. If `socket` is -1, the child receives SIGTERM when the calling thread
// terminates. Otherwise `socket` becomes its descriptor 3, and it is expected to exit when the peer closes.
pid_t start_process(std::vector<std::string> command_line, int socket = -1);
// Returns the wait status, or -1 with errno set if `child` is -1 or the wait fails.
int wait_for_process(pid_t child);
// Explains a `status` that is not a result of the module.
std::string format_python_failure(const std::string& python, int status);

// A message is a little-endian 64-bit length and that many bytes. If the child exits or an interrupt arrives, a method
// throws the `io` error, and the object is no longer usable.
class PythonProcess {
 public:
  explicit PythonProcess(std::string_view module);
  PythonProcess(const PythonProcess&) = delete;
  PythonProcess& operator=(const PythonProcess&) = delete;
  // Kills the child, which writes no files.
  ~PythonProcess();

  void send_message(std::string_view message);
  std::vector<uint8_t> receive_message();

 private:
  void send_bytes(const void* data, size_t size);
  void receive_bytes(void* data, size_t size);
  [[noreturn]] void fail_with_exit_status();

  std::string python_;
  pid_t child_ = -1;
  int socket_ = -1;
};

}  // namespace subband::cli
