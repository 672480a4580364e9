#include "transcode/frame_samples.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <limits>
#include <span>
#include <vector>

#include "base/fail.h"
#include "encoder/sample_range.h"
#include "transcode/psnr.h"

namespace subband {
namespace {

bool has_packed_rows(const Samples& samples) {
  return samples.channel_stride == samples.sample_bytes &&
         samples.pixel_stride == samples.channels * samples.sample_bytes;
}

const std::byte* get_row_data(const Samples& samples, int64_t y) {
  return static_cast<const std::byte*>(samples.data) + (y * samples.row_stride);
}

// Calls `visit(y, channel, row)` for each row of each channel, until it returns false. Returns whether none did.
template <class Visit>
bool visit_rows(const Samples& samples, const Visit& visit) {
  std::vector<int64_t> row;
  for (int64_t y = 0; y < samples.height; ++y) {
    for (int64_t channel = 0; channel < samples.channels; ++channel) {
      load_row(samples, y, channel, row);
      if (!visit(y, channel, row)) return false;
    }
  }
  return true;
}

template <class Compare>
bool compare_rows(const Samples& first, const Samples& second, const Compare& compare) {
  std::vector<int64_t> second_row;
  return visit_rows(first, [&](int64_t y, int64_t channel, std::span<const int64_t> first_row) {
    load_row(second, y, channel, second_row);
    return std::ranges::equal(first_row, second_row, compare);
  });
}

// The loop has no branches, so that the compiler vectorizes it.
template <class Sample>
void extend_range(std::span<const Sample> values, ValueRange& range) {
  Sample min = std::numeric_limits<Sample>::max();
  Sample max = std::numeric_limits<Sample>::min();
  for (const Sample value : values) {
    min = std::min(min, value);
    max = std::max(max, value);
  }
  range = {std::min<int64_t>(range.min, min), std::max<int64_t>(range.max, max)};
}

ValueRange find_value_range(const Samples& samples) {
  ValueRange range{INT64_MAX, INT64_MIN};
  if (has_packed_rows(samples)) {
    visit_sample_type(samples, [&]<class Sample>(Sample) {
      const auto row_length = static_cast<size_t>(samples.width * samples.channels);
      for (int64_t y = 0; y < samples.height; ++y)
        extend_range<Sample>({reinterpret_cast<const Sample*>(get_row_data(samples, y)), row_length}, range);
    });
  } else {
    visit_rows(samples, [&](int64_t, int64_t, std::span<const int64_t> row) {
      extend_range(row, range);
      return true;
    });
  }
  return range;
}

}  // namespace

OwnedSamples reinterpret_samples(const Samples& samples, int precision, IntegerType type) {
  Samples result = samples;
  result.sample_bytes = type.byte_count;
  result.is_signed = type.is_signed;
  result.channel_stride = type.byte_count;
  result.pixel_stride = result.channel_stride * samples.channels;
  result.row_stride = result.pixel_stride * samples.width;
  const std::shared_ptr<std::byte[]> memory =
      std::make_unique_for_overwrite<std::byte[]>(result.row_stride * samples.height);
  result.data = memory.get();
  const int64_t mask = (int64_t{1} << precision) - 1;
  const int64_t sign_bit = type.is_signed ? int64_t{1} << (precision - 1) : 0;
  visit_sample_type(result, [&]<class Sample>(Sample) {
    visit_rows(samples, [&](int64_t y, int64_t channel, std::span<const int64_t> row) {
      Sample* const output = reinterpret_cast<Sample*>(memory.get() + (y * result.row_stride)) + channel;
      for (size_t x = 0; x < row.size(); ++x)
        output[x * samples.channels] = static_cast<Sample>(((row[x] & mask) ^ sign_bit) - sign_bit);
      return true;
    });
  });
  return {result, memory};
}

int compute_bit_depth(const Samples& samples) {
  const auto [min, max] = find_value_range(samples);
  return static_cast<int>(std::bit_width(static_cast<uint64_t>(std::max(max, ~min)))) + (samples.is_signed ? 1 : 0);
}

bool contains_value(const Samples& samples, int64_t value) {
  return !visit_rows(samples, [&](int64_t, int64_t, std::span<const int64_t> row) {
    return std::ranges::find(row, value) == row.end();
  });
}

bool have_equal_values(const Samples& first, const Samples& second) {
  const bool have_same_type = first.sample_bytes == second.sample_bytes && first.is_signed == second.is_signed;
  if (!have_same_type || !has_packed_rows(first) || !has_packed_rows(second))
    return compare_rows(first, second, std::ranges::equal_to());
  for (int64_t y = 0; y < first.height; ++y) {
    if (std::memcmp(get_row_data(first, y), get_row_data(second, y), first.width * first.pixel_stride) != 0)
      return false;
  }
  return true;
}

bool have_value_at_same_positions(const Samples& first, const Samples& second, int64_t value) {
  return compare_rows(first, second, [&](int64_t left, int64_t right) { return (left == value) == (right == value); });
}

std::optional<OwnedSamples> SampleExtractor::extract_samples(const Samples& words, const StreamHeader* header) {
  const IntegerType type{words.sample_bytes, words.is_signed};
  std::optional<OwnedSamples> result;
  // JPEG has no signed samples, so writers store two's complement values of the stream's precision.
  if (words.is_signed && header != nullptr &&
      (header->process == CodingProcess::jpeg_ls || header->precision > bits_stored_)) {
    result = reinterpret_samples(words, header->precision, type);
  }
  if (bits_stored_ == 8 * words.sample_bytes) return result;
  const Samples samples = result ? result->samples : words;
  const auto [min, max] = find_value_range(samples);
  const int64_t max_sample = (int64_t{1} << (bits_stored_ - (words.is_signed ? 1 : 0))) - 1;
  const bool is_sign_extended = min < 0;
  const bool is_zero_extended = max > max_sample;
  if (!is_sign_extended && !is_zero_extended) return result;
  if (is_sign_extended == is_zero_extended || min < ~max_sample || max >> bits_stored_ > 0 ||
      is_sign_extended_.value_or(is_sign_extended) != is_sign_extended) {
    fail(ErrorCode::unsupported, "its words range from {} to {}, and have nonzero bits above Bits Stored ({})", min,
         max, bits_stored_);
  }
  is_sign_extended_ = is_sign_extended;
  if (is_zero_extended) return reinterpret_samples(samples, bits_stored_, type);
  return result;
}

}  // namespace subband
