// The `dtype`, `mean` and `std` of BatchOptions in the form that kernels use. The arithmetic is in
// channel_conversion-inl.h.
#pragma once

#include <cstddef>
#include <utility>

#include "base/portable.h"
#include "subband/tensor.h"

namespace subband {

struct BatchOptions;
struct ChannelInfo;

// `(value - origin) * slope + intercept`: a rescale, a linear window, or both in one.
struct LinearMap {
  float origin = 0;
  float slope = 1;
  float intercept = 0;
  bool is_enabled = false;
  // Whether the result is clamped to the range 0 to 1.
  bool is_clamped = false;
};

// The normalization and dtype conversion of one output channel. The default value is the identity.
struct ChannelConversion {
  float mean = 0;
  float std = 1;
  SampleType source_type = SampleType::int32;
  SampleType destination_type = SampleType::int32;
  // It precedes `mean` and `std`, and differs between the items of a batch.
  LinearMap linear_map = {};

  // A conversion to int32 only widens an integer, so it needs no arithmetic.
  [[nodiscard]] SUBBAND_INLINE bool changes_bits() const { return destination_type != SampleType::int32; }
};

// Sets `options.dtype` where `mean` or `std` implies it. Throws `invalid_argument` for options that no image could
// satisfy.
void resolve_conversion_options(BatchOptions& options);

// Returns the conversion of channel `channel_index`. `options` must have passed `resolve_conversion_options` and have a
// `dtype`. Throws `invalid_argument` if that type cannot represent the channel's range.
ChannelConversion make_channel_conversion(const BatchOptions& options, SampleType stored_type,
                                          const ChannelInfo& channel, size_t channel_index, size_t channel_count);

// Returns the smallest and the largest sample of `channel`.
std::pair<float, float> get_sample_range(SampleType stored_type, const ChannelInfo& channel);

// Returns `conversion` with the `mean` and `std` of channel `channel_index`. Its destination must be a floating-point
// type. Throws `invalid_argument` if a value in `range`, which is that after the linear map, would overflow it.
ChannelConversion add_normalization(ChannelConversion conversion, const BatchOptions& options,
                                    std::pair<float, float> range, size_t channel_index, size_t channel_count);

}  // namespace subband
