#include "transcode_summary.h"

#include <algorithm>

#include "base/text.h"
#include "console.h"

namespace subband::cli {
namespace {

std::string format_file_count(size_t count) { return format_text("{} file{}", count, count == 1 ? "" : "s"); }

}  // namespace

void TranscodeSummary::add_converted(const std::filesystem::path& input, const TranscodeReport& report) {
  const std::scoped_lock lock(mutex_);
  ++converted_count_;
  bytes_in_ += report.bytes_in;
  bytes_out_ += report.bytes_out;
  exact_count_ += report.exact ? 1 : 0;
  verified_count_ += report.verified ? 1 : 0;
  min_psnr_ = std::min(min_psnr_, report.psnr.value_or(HUGE_VAL));
  has_exact_jpeg_ |= report.exact && report.method == TranscodeMethod::coefficients;
  for (const std::string& note : report.notes) add_note(input, note);
  if (report.bytes_out > report.bytes_in) add_note(input, "the output is larger than its source");
}

void TranscodeSummary::add_note(const std::filesystem::path& input, const std::string& note) {
  NoteInputs& inputs = notes_[note];
  if (inputs.count++ == 0) inputs.first_input = input;
}

void TranscodeSummary::add_copied(const std::filesystem::path& input, const std::string& reason, bool is_verified) {
  const std::scoped_lock lock(mutex_);
  copy_reasons_.emplace(input, reason);
  verified_copy_count_ += is_verified ? 1 : 0;
}

void TranscodeSummary::add_skipped(bool is_verified) {
  const std::scoped_lock lock(mutex_);
  ++skipped_count_;
  verified_skipped_count_ += is_verified ? 1 : 0;
}

void TranscodeSummary::print() const {
  if (converted_count_ != 0) print_converted();
  if (!copy_reasons_.empty()) {
    print_text("{} copied unchanged; {} verified\n", format_file_count(copy_reasons_.size()), verified_copy_count_);
  }
  for (const auto& [input, reason] : copy_reasons_) {
    print_text("{}: copied unchanged: {}\n", escape_control_characters(input), escape_control_characters(reason));
  }
  if (skipped_count_ != 0) {
    print_text("{} skipped; {} verified\n", format_file_count(skipped_count_), verified_skipped_count_);
  }
}

void TranscodeSummary::print_converted() const {
  print_text("{}: {} bytes in, {} bytes out ({:.2f} times); {} exact, {} lossy; {} verified\n",
             format_file_count(converted_count_), bytes_in_, bytes_out_,
             static_cast<double>(bytes_out_) / static_cast<double>(bytes_in_), exact_count_,
             converted_count_ - exact_count_, verified_count_);
  if (min_psnr_ != HUGE_VAL) print_text("the lowest PSNR against a source is {:.2f} dB\n", min_psnr_);
  if (has_exact_jpeg_) {
    print_text("a reversible copy of a JPEG is often three to five times its size; --quality makes a lossy one\n");
  }
  for (const auto& [note, inputs] : notes_) {
    const std::string subject = inputs.count == 1 ? inputs.first_input : format_file_count(inputs.count);
    print_text("{}: {}\n", escape_control_characters(subject), escape_control_characters(note));
  }
}

}  // namespace subband::cli
