#pragma once

#include <chrono>
#include <cstddef>
#include <filesystem>
#include <mutex>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>

namespace subband::cli {

constexpr int kExitFailure = 1;
constexpr int kExitUsage = 2;

// The command line is invalid. It is thrown before any output is written.
class UsageError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// Keeps a file name on one line, and prevents it from injecting terminal escape sequences.
std::string escape_control_characters(std::string_view text);

// Prints one line to standard error for each error and warning, above a progress bar on a terminal. Thread-safe.
class Console {
 public:
  explicit Console(bool quiet) : is_quiet_(quiet) {}
  Console(const Console&) = delete;
  Console& operator=(const Console&) = delete;
  ~Console();

  void report_error(const std::filesystem::path& file, std::string_view message);
  void report_warning(const std::filesystem::path& file, std::string_view message);

  // Calls `function`. If it throws, reports the exception as an error of `file` and returns false.
  template <class Function>
  bool try_run(const std::filesystem::path& file, Function&& function) {
    try {
      function();
      return true;
    } catch (const std::bad_alloc&) {
      report_error(file, "out of memory");
    } catch (const std::exception& failure) {
      report_error(file, failure.what());
    }
    return false;
  }

  // Buffers errors and warnings until `flush_messages` or destruction.
  void defer_messages();
  void flush_messages();

  void start_progress(size_t total_count);
  void advance_progress();

  [[nodiscard]] int get_exit_status() const { return has_failed_ ? kExitFailure : 0; }

 private:
  using Clock = std::chrono::steady_clock;

  void print_line(const std::filesystem::path& file, std::string_view prefix, std::string_view message);
  void erase_bar() const;
  void draw_bar();

  std::mutex mutex_;
  bool is_quiet_;
  bool has_failed_ = false;
  bool has_bar_ = false;
  std::optional<std::string> deferred_text_;
  size_t done_count_ = 0;
  size_t total_count_ = 0;
  Clock::time_point last_draw_time_;
};

}  // namespace subband::cli
