// The summary that `subband transcode` prints.
#pragma once

#include <cmath>
#include <filesystem>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "subband/encoder.h"

namespace subband::cli {

// The add_* functions are thread-safe.
class TranscodeSummary {
 public:
  void add_converted(const std::filesystem::path& input, const TranscodeReport& report);
  void add_copied(const std::filesystem::path& input, const std::string& reason, bool is_verified);
  void add_skipped(bool is_verified);

  void print() const;

 private:
  // The first input that has a note, and the number of inputs that have it.
  struct NoteInputs {
    std::string first_input;
    size_t count = 0;
  };

  void add_note(const std::filesystem::path& input, const std::string& note);
  void print_converted() const;

  std::mutex mutex_;
  size_t converted_count_ = 0;
  size_t exact_count_ = 0;
  size_t verified_count_ = 0;
  uint64_t bytes_in_ = 0;
  uint64_t bytes_out_ = 0;
  double min_psnr_ = HUGE_VAL;
  bool has_exact_jpeg_ = false;
  std::map<std::string, NoteInputs> notes_;
  // Keyed by input path.
  std::map<std::string, std::string> copy_reasons_;
  size_t verified_copy_count_ = 0;
  size_t skipped_count_ = 0;
  size_t verified_skipped_count_ = 0;
};

}  // namespace subband::cli
