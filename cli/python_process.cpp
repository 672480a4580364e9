#include "python_process.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <filesystem>
#include <system_error>
#include <utility>

#include "base/fail.h"
#include "base/platform.h"
#include "base/text.h"
#include "interrupts.h"

namespace subband::cli {
namespace {

constexpr int kImportErrorStatus = 1;
// Python rejects -P before version 3.11, which imagecodecs requires too.
constexpr int kUnknownOptionStatus = 2;
constexpr int kExecFailureStatus = 127;
// Standard output is not used, because a wrapper script or a library may print to it.
constexpr int kChildSocket = 3;
constexpr int kInterruptCheckMilliseconds = 100;

// pip installs the executable next to its interpreter. In a repaired wheel that is a launcher script, which runs this
// program from site-packages and leaves its own path in argv[0].
std::string find_python() {
  // NOLINTNEXTLINE(concurrency-mt-unsafe): nothing sets the environment.
  if (const char* const configured_path = std::getenv("SUBBAND_PYTHON")) return configured_path;
  std::error_code error;
  const std::filesystem::path executable = std::filesystem::canonical(platform::get_executable_path(), error);
  const std::filesystem::path sibling = executable.parent_path() / "python3";
  return !error && std::filesystem::exists(sibling, error) ? sibling : "python3";
}

}  // namespace

std::vector<std::string> make_python_command(std::string_view module) {
  // -P keeps the working directory, which may contain untrusted files, off sys.path.
  return {find_python(), "-P", "-m", std::string(module)};
}

pid_t start_process(std::vector<std::string> command_line, int socket) {
  std::vector<char*> argv(command_line.size() + 1);
  std::ranges::transform(command_line, argv.begin(), [](std::string& argument) { return argument.data(); });
  std::signal(SIGCHLD, SIG_DFL);  // An inherited SIG_IGN would discard the status.
  const pid_t child = fork();
  if (child != 0) return child;
  if (socket == -1) {
    platform::terminate_with_parent();
  } else {
    dup2(socket, kChildSocket);
    fcntl(kChildSocket, F_SETFD, 0);
    dup2(STDERR_FILENO, STDOUT_FILENO);  // The parent's standard output may be JSON.
    std::signal(SIGINT, SIG_IGN);        // The parent handles Ctrl-C.
  }
  execvp(argv.front(), argv.data());
  _exit(kExecFailureStatus);
}

int wait_for_process(pid_t child) {
  int status = 0;
  return child > 0 && waitpid(child, &status, 0) == child ? status : -1;
}

std::string format_python_failure(const std::string& python, int status) {
  if (status == -1) return format_text("cannot start {}: {}", python, std::generic_category().message(errno));
  if (WIFSIGNALED(status)) return format_text("{} was ended by signal {}", python, WTERMSIG(status));
  const int code = WEXITSTATUS(status);
  std::string_view cause;
  switch (code) {
    case kImportErrorStatus: cause = "cannot import it"; break;
    case kUnknownOptionStatus: cause = "is older than Python 3.11"; break;
    case kExecFailureStatus: cause = "cannot be run"; break;
    default: return format_text("{} exited early with status {}", python, code);
  }
  return format_text(
      "DICOM and TIFF files need the Python package subband[dicom,tiff], and {} {}; set SUBBAND_PYTHON to use another "
      "interpreter",
      python, cause);
}

PythonProcess::PythonProcess(std::string_view module) {
  std::vector<std::string> command_line = make_python_command(module);
  python_ = command_line.front();
  std::array<int, 2> sockets{};
  if (socketpair(AF_UNIX, SOCK_STREAM, 0, sockets.data()) != 0) fail_with_exit_status();
  for (const int socket : sockets) fcntl(socket, F_SETFD, FD_CLOEXEC);
  socket_ = sockets[0];
  child_ = start_process(std::move(command_line), sockets[1]);
  close(sockets[1]);  // If the child did not start, the first message fails.
}

PythonProcess::~PythonProcess() {
  if (child_ > 0) kill(child_, SIGKILL);
  close(socket_);
  wait_for_process(child_);
}

void PythonProcess::send_message(std::string_view message) {
  const uint64_t size = message.size();
  send_bytes(&size, sizeof size);
  send_bytes(message.data(), message.size());
}

std::vector<uint8_t> PythonProcess::receive_message() {
  uint64_t size = 0;
  receive_bytes(&size, sizeof size);
  std::vector<uint8_t> message(size);
  receive_bytes(message.data(), message.size());
  return message;
}

void PythonProcess::send_bytes(const void* data, size_t size) {
  for (size_t offset = 0; offset < size;) {
    const ssize_t count = send(socket_, static_cast<const uint8_t*>(data) + offset, size - offset, MSG_NOSIGNAL);
    if (count <= 0) fail_with_exit_status();
    offset += count;
  }
}

void PythonProcess::receive_bytes(void* data, size_t size) {
  for (size_t offset = 0; offset < size;) {
    if (is_interrupted()) fail(ErrorCode::io, "interrupted");
    // The timeout is necessary because another thread may handle the signal.
    pollfd request{socket_, POLLIN, 0};
    if (poll(&request, 1, kInterruptCheckMilliseconds) <= 0) continue;
    const ssize_t count = recv(socket_, static_cast<uint8_t*>(data) + offset, size - offset, 0);
    if (count <= 0) fail_with_exit_status();
    offset += count;
  }
}

void PythonProcess::fail_with_exit_status() {
  // After a socket error the child may still be running. It exits when it reads the end of the stream.
  if (child_ > 0) shutdown(socket_, SHUT_RDWR);
  throw Error(ErrorCode::io, format_python_failure(python_, wait_for_process(std::exchange(child_, -1))));
}

}  // namespace subband::cli
