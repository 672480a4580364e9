#include "readers.h"

#include <algorithm>
#include <array>
#include <bit>

#include "base/fail.h"
#include "base/file_view.h"
#include "base/signatures.h"
#include "base/text.h"
#include "input_metadata.h"

namespace subband::cli {
namespace {

using std::literals::operator""sv;
using Opener = decltype(&open_png);

constexpr std::array kReadableSuffixes = {"npy"sv, "pam"sv, "pbm"sv, "pgm"sv, "png"sv,
                                          "pnm"sv, "ppm"sv, "tif"sv, "tiff"sv};

// Returns null for an unknown signature.
Opener find_opener(const std::filesystem::path& path) {
  InputFile file(path);
  if (file.size() < 8) return nullptr;
  const std::string_view prefix(reinterpret_cast<const char*>(file.read_bytes(8).data()), 8);
  if (prefix.starts_with("\x89PNG")) return open_png;
  if (prefix.starts_with(kNpySignature)) return open_npy;
  if (is_tiff(prefix)) return open_tiff;
  return is_pnm(prefix) ? open_pnm : nullptr;
}

static_assert(std::endian::native == std::endian::little);

template <size_t kBytes>
void reverse_words(std::span<uint8_t> words) {
  for (size_t offset = 0; offset < words.size(); offset += kBytes) std::ranges::reverse(words.subspan(offset, kBytes));
}

}  // namespace

const InputKind kEncoderInputs{"PNG, TIFF, PNM or NPY", kReadableSuffixes,
                               [](const std::filesystem::path& file) { return find_opener(file) != nullptr; }};

void InputFile::require_bytes(uint64_t count) const {
  if (count > size() - position) {
    fail(ErrorCode::truncated, "the file ends at byte {}, and {} more are needed", size(), count - (size() - position));
  }
}

std::span<const uint8_t> InputFile::read_bytes(size_t count) {
  require_bytes(count);
  return range_reader_.peek(std::exchange(position, position + count), count).first(count);
}

void InputFile::read_into(std::span<uint8_t> destination) {
  require_bytes(destination.size());
  input_.reader->read(std::exchange(position, position + destination.size()), destination);
}

void RowReader::set_shape(int64_t width, int64_t height, int64_t channels, int bits, bool is_signed) {
  if (std::min({width, height, channels}) < 1) {
    fail(ErrorCode::invalid_data, "the image is empty: {}x{} with {} channels", width, height, channels);
  }
  // The cap of 2^59 keeps byte sizes from overflowing, whatever `limits_.samples` is.
  const uint64_t max_samples = std::min(limits_.samples, uint64_t{1} << 59);
  if (std::cmp_greater(width, max_samples / height / channels)) {
    fail(ErrorCode::limit_exceeded, "{}x{} with {} channels exceeds the limit samples={}", width, height, channels,
         max_samples);
  }
  const int bytes = static_cast<int>(std::bit_ceil((bits + 7U) / 8));
  picture.planes = {{.width = width,
                     .height = height,
                     .channels = channels,
                     .row_stride = width * channels * bytes,
                     .pixel_stride = channels * bytes,
                     .channel_stride = bytes,
                     .sample_bytes = bytes,
                     .is_signed = is_signed,
                     .bits = bits < 32 ? bits : 0}};
}

void RowReader::set_metadata(std::vector<UuidBox> boxes) {
  picture.uuids = std::move(boxes);
  if (const int orientation = find_orientation(picture.uuids); orientation > 1) {
    warnings.push_back(format_text("orientation {} is not applied, and most JPEG 2000 readers ignore it", orientation));
  }
}

std::unique_ptr<uint8_t[]> RowReader::allocate_rows(uint64_t row_count, uint64_t size) const {
  if (size > limits_.output_bytes / row_count) {
    fail(ErrorCode::limit_exceeded, "a buffer of {} rows of {} bytes exceeds the limit output_bytes={}", row_count,
         size, limits_.output_bytes);
  }
  return std::make_unique_for_overwrite<uint8_t[]>(row_count * size);
}

Strip RowReader::read_strip(int64_t row_count, Strip recycled_strip) {
  if (recycled_strip.samples.height < row_count) recycled_strip.memory.reset();
  Strip strip{
      recycled_strip.memory ? std::move(recycled_strip.memory) : allocate_rows(row_count, get_shape().row_stride),
      get_shape()};
  strip.samples.data = strip.memory.get();
  strip.samples.height = row_count;
  fill_strip(std::exchange(next_row_, next_row_ + row_count), strip.memory.get(), strip.samples);
  return strip;
}

std::unique_ptr<RowReader> open_row_reader(const std::filesystem::path& path, const Limits& limits) {
  const Opener open = find_opener(path);
  if (open == nullptr) {
    const std::string prefix(FileView(path).read_up_to(0, kSignatureBytes));
    fail(ErrorCode::invalid_data, "the signature is not that of a {} file{}", kEncoderInputs.name,
         is_compressed_image(prefix) || is_dicom(prefix) ? ": use subband transcode for this format" : "");
  }
  return open(path, limits);
}

void swap_from_big_endian(std::span<uint8_t> words, int word_bytes) {
  if (word_bytes == 2) reverse_words<2>(words);
  if (word_bytes == 4) reverse_words<4>(words);
  if (word_bytes == 8) reverse_words<8>(words);
}

void reject_floats() {
  fail(ErrorCode::unsupported, "floating-point samples cannot be encoded: convert them to integers");
}

void reject_multiple_images(std::string_view kind) {
  fail(ErrorCode::unsupported, "{} cannot be encoded: put each image in a file of its own", kind);
}

}  // namespace subband::cli
