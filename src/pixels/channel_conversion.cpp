#include "pixels/channel_conversion.h"

#include <algorithm>
#include <cmath>
#include <format>
#include <limits>

#include "base/fail.h"
#include "subband/decoder.h"

namespace subband {
namespace {

template <class... Arguments>
void require(bool condition, std::format_string<Arguments...> message, Arguments&&... arguments) {
  if (!condition) fail(ErrorCode::invalid_argument, message, std::forward<Arguments>(arguments)...);
}

float get_channel_value(const std::vector<float>& values, const char* name, float default_value, size_t channel_index,
                        size_t channel_count) {
  if (values.size() <= 1) return values.empty() ? default_value : values.front();
  require(values.size() == channel_count, "`{}` has {} values, but the image has {} channels", name, values.size(),
          channel_count);
  return values[channel_index];
}

// Returns the smallest magnitude that rounds to infinity in `type`.
float get_overflow_threshold(SampleType type) {
  if (type == SampleType::float16) return 65520;
  return type == SampleType::bfloat16 ? 0x1.FFp127F : std::numeric_limits<float>::infinity();
}

}  // namespace

std::pair<float, float> get_sample_range(SampleType stored_type, const ChannelInfo& channel) {
  if (is_float(stored_type)) {
    const float max_value = stored_type == SampleType::float16 ? 65504 : std::numeric_limits<float>::max();
    return {-max_value, max_value};
  }
  // An integer would overflow for 63 or 64 bits.
  const double value_count = std::ldexp(1.0, channel.bits);
  const double min_value = channel.is_signed ? -value_count / 2 : 0;
  return {static_cast<float>(min_value), static_cast<float>(min_value + value_count - 1)};
}

void resolve_conversion_options(BatchOptions& options) {
  const bool normalizes = !options.mean.empty() || !options.std.empty();
  if (normalizes && !options.dtype) options.dtype = options.out ? options.out->type : SampleType::float32;
  if (!options.dtype) return;
  const SampleType type = *options.dtype;
  require(!normalizes || is_float(type), "`mean` and `std` need a floating-point result, not {}", to_string(type));
  require(type == SampleType::int32 || (is_float(type) && type != SampleType::float64),
          "`dtype` is {}, but must be int32, float16, bfloat16 or float32", to_string(type));
  if (options.out) {
    require(options.out->type == type, "`dtype` is {}, but `out` has type {}", to_string(type),
            to_string(options.out->type));
  }
  const size_t mean_count = options.mean.size();
  const size_t std_count = options.std.size();
  require(mean_count <= 1 || std_count <= 1 || mean_count == std_count, "`mean` has {} values, but `std` has {}",
          mean_count, std_count);
  for (const float mean : options.mean) require(std::isfinite(mean), "`mean` contains {}, which is not finite", mean);
  for (const float divisor : options.std)
    require(std::isfinite(divisor) && divisor != 0, "`std` contains {}, but must be finite and not 0", divisor);
}

ChannelConversion add_normalization(ChannelConversion conversion, const BatchOptions& options,
                                    std::pair<float, float> range, size_t channel_index, size_t channel_count) {
  conversion.mean = get_channel_value(options.mean, "mean", 0, channel_index, channel_count);
  conversion.std = get_channel_value(options.std, "std", 1, channel_index, channel_count);
  for (const float value : {range.second, range.first}) {
    // float32 samples span their whole type, so only a narrower exponent range counts as an overflow.
    if (std::abs(value) == std::numeric_limits<float>::max() && conversion.destination_type != SampleType::float16)
      continue;
    require(std::abs((value - conversion.mean) / conversion.std) < get_overflow_threshold(conversion.destination_type),
            "channel {} has the range limit {}, which would overflow {}: use a larger `std` or another `dtype`",
            channel_index, value, to_string(conversion.destination_type));
  }
  return conversion;
}

ChannelConversion make_channel_conversion(const BatchOptions& options, SampleType stored_type,
                                          const ChannelInfo& channel, size_t channel_index, size_t channel_count) {
  const ChannelConversion conversion{.source_type = stored_type,
                                     .destination_type = options.dtype.value_or(stored_type)};
  if (conversion.changes_bits())
    return add_normalization(conversion, options, get_sample_range(stored_type, channel), channel_index, channel_count);
  require(!is_float(stored_type), "`dtype` int32 cannot represent samples of type {}", to_string(stored_type));
  require(channel.bits <= (channel.is_signed ? 32 : 31),
          "`dtype` int32 cannot represent the {} {}-bit samples of channel {}",
          channel.is_signed ? "signed" : "unsigned", channel.bits, channel_index);
  return conversion;
}

}  // namespace subband
