#include "console.h"

#include <unistd.h>

#include <cstdio>

#include "base/text.h"

namespace subband::cli {
namespace {

constexpr size_t kBarWidth = 30;
constexpr auto kRedrawInterval = std::chrono::milliseconds(100);

// Ignores errors: a closed standard error must not stop the work.
void write_stderr(const std::string& text) { std::fputs(text.c_str(), stderr); }

}  // namespace

std::string escape_control_characters(std::string_view text) {
  std::string result;
  unsigned char previous = 0;
  for (const unsigned char byte : text) {
    const bool is_c1_control = previous == 0xC2 && byte >= 0x80 && byte < 0xA0;  // U+0080 to U+009F in UTF-8.
    if (is_c1_control) result.pop_back();
    if (byte < 0x20 || byte == 0x7F || is_c1_control) {
      result += format_text("\\x{:02x}", byte);
    } else {
      result += static_cast<char>(byte);
    }
    previous = byte;
  }
  return result;
}

Console::~Console() {
  flush_messages();
  erase_bar();
}

void Console::defer_messages() {
  const std::scoped_lock lock(mutex_);
  deferred_text_.emplace();
}

void Console::flush_messages() {
  const std::scoped_lock lock(mutex_);
  if (deferred_text_) write_stderr(*deferred_text_);
  deferred_text_.reset();
}

void Console::report_error(const std::filesystem::path& file, std::string_view message) {
  const std::scoped_lock lock(mutex_);
  has_failed_ = true;
  print_line(file, "", message);
}

void Console::report_warning(const std::filesystem::path& file, std::string_view message) {
  const std::scoped_lock lock(mutex_);
  if (!is_quiet_) print_line(file, "warning: ", message);
}

void Console::start_progress(size_t total_count) {
  const std::scoped_lock lock(mutex_);
  erase_bar();
  done_count_ = 0;
  total_count_ = total_count;
  has_bar_ = !is_quiet_ && total_count > 1 && isatty(STDERR_FILENO) != 0;
  draw_bar();
}

void Console::advance_progress() {
  const std::scoped_lock lock(mutex_);
  if (++done_count_ == total_count_ || Clock::now() - last_draw_time_ >= kRedrawInterval) draw_bar();
}

void Console::print_line(const std::filesystem::path& file, std::string_view prefix, std::string_view message) {
  const std::string line = format_text("subband: {}: {}{}\n", escape_control_characters(file.native()), prefix,
                                       escape_control_characters(message));
  if (deferred_text_) {
    *deferred_text_ += line;
    return;
  }
  erase_bar();
  write_stderr(line);
  draw_bar();
}

void Console::erase_bar() const {
  if (has_bar_) write_stderr("\r\033[K");
}

void Console::draw_bar() {
  if (!has_bar_) return;
  last_draw_time_ = Clock::now();
  write_stderr(format_text("\r[{:<{}}] {}/{}", std::string(done_count_ * kBarWidth / total_count_, '#'), kBarWidth,
                           done_count_, total_count_));
}

}  // namespace subband::cli
