// Output formatting (T.832 9.10) and reduced-resolution decoding, for any lane type.
#if defined(SUBBAND_JXR_OUTPUT_FORMAT_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SUBBAND_JXR_OUTPUT_FORMAT_INL_H
#undef SUBBAND_JXR_OUTPUT_FORMAT_INL_H
#else
#define SUBBAND_JXR_OUTPUT_FORMAT_INL_H
#endif

#include <cstdint>

#include "base/geometry.h"
#include "base/portable.h"
#include "codecs/jxr/decode_job.h"
#include "codecs/jxr/job_view.h"
#include "pixels/jobs.h"
#include "simd/target-inl.h"

SUBBAND_BEGIN_TARGET
namespace subband::SUBBAND_TARGET_NAMESPACE {
namespace {

using namespace jxr;

// Returns the weight, in eighths, of the farther of the two chroma samples from which `pixel` is interpolated (T.832
// Tables 180 and 181).
SUBBAND_INLINE int32_t get_far_weight(uint32_t centering, uint32_t pixel) {
  return as_signed(pixel % 2 == 0 ? centering : 4 - centering);
}

SUBBAND_INLINE uint32_t get_far_sample_index(uint32_t pixel, uint32_t sample_count) {
  return pixel % 2 == 0 ? max(pixel / 2, 1) - 1 : min((pixel / 2) + 1, sample_count - 1);
}

template <class Int>
SUBBAND_INLINE Int interpolate_chroma(Int near_sample, Int far_sample, int32_t weight) {
  return near_sample + ((((far_sample - near_sample) * weight) + 4) >> 3);
}

// The position of an output pixel along one axis, in full-resolution pixels from the job's first macroblock.
struct PixelPosition {
  uint32_t offset;
  // The output pixel covers 2^`log2_size` full-resolution pixels.
  uint32_t log2_size;
  uint32_t macroblock_count;
  // The last pixel of the job that is inside the image. The encoder's padding after it is arbitrary.
  uint32_t last;
  const uint8_t* edges;
};

SUBBAND_INLINE PixelPosition make_position(uint32_t pixel, uint32_t log2_size, Range window, Range macroblocks,
                                           const uint8_t* edges) {
  const uint32_t origin = 16 * macroblocks.begin;
  return {window.begin + (pixel << log2_size) - origin, log2_size, macroblocks.size(),
          min(window.end, 16 * macroblocks.end) - 1 - origin, edges};
}

SUBBAND_INLINE PixelPosition get_column_position(const JobView& job, const OutputFormatJob& format, uint32_t x) {
  return make_position(x, job.coding.reduce + format.log2_subsampling_x, job.coding.window.x, job.macroblocks.x,
                       job.edges_x);
}

SUBBAND_INLINE PixelPosition get_row_position(const JobView& job, const OutputFormatJob& format, uint32_t y) {
  return make_position(y, job.coding.reduce + format.log2_subsampling_y, job.coding.window.y, job.macroblocks.y,
                       job.edges_y);
}

SUBBAND_INLINE int32_t get_sample(const ComponentView& component, uint32_t x, uint32_t y) {
  return *component.get_sample(x / 4, y / 4, (4 * (y % 4)) + (x % 4));
}

// The samples or blocks, along one axis, that are averaged into one reduced pixel. The skipped second-level overlap
// filter would move 3/32 of a block's mean to each neighbor, so `compute_sum` applies that weight.
struct Footprint {
  SUBBAND_INLINE Footprint(const Coding& coding, PixelPosition position, uint32_t log2_subsampling) {
    const uint32_t log2_unit = log2_subsampling + (coding.is_lowpass_only() ? 2 : 0);
    first = min(position.offset + ((1U << min(log2_unit, position.log2_size)) / 2), position.last) >> log2_unit;
    shift = max(position.log2_size, log2_unit) - log2_unit;
    end = min(first + (1U << shift), (position.last >> log2_unit) + 1);
    const auto get_overlap_width = [&](uint32_t boundary) -> uint32_t {
      const bool is_edge = (boundary << log2_unit) % 16 == 0 && position.edges[(boundary << log2_unit) / 16] != 0;
      return coding.is_lowpass_only() && coding.overlap_mode != 0 && !is_edge ? 1 : 0;
    };
    before = first - get_overlap_width(first);
    after = end - 1 + get_overlap_width(end);
  }

  // Returns the weighted sum, scaled by 32.
  template <class GetValue>
  SUBBAND_INLINE int64_t compute_sum(const GetValue& get_value) const {
    const int64_t head = get_value(first);
    int64_t tail = head;
    int64_t inner_sum = head;
    for (uint32_t index = first + 1; index < end; ++index) inner_sum += tail = get_value(index);
    return (32 * inner_sum) +
           (3 * ((before == first ? 0 : get_value(before) - head) + (after < end ? 0 : get_value(after) - tail)));
  }

  uint32_t first;
  // The footprint has 2^`shift` elements, or fewer at the image edge.
  uint32_t shift;
  uint32_t end;
  // The adjacent elements, or the outermost elements of the footprint where the overlap filter does not cross.
  uint32_t before;
  uint32_t after;
};

// Normalizes `sum`, the result of `Footprint::compute_sum` over both axes.
SUBBAND_INLINE int32_t compute_mean(const Coding& coding, int64_t sum, const Footprint& columns,
                                    const Footprint& rows) {
  const uint32_t full_count = 1U << (columns.shift + rows.shift);
  if (const uint32_t count = (columns.end - columns.first) * (rows.end - rows.first); count < full_count)
    sum = sum * full_count / count;
  // The gains have 15 fraction bits. The inverse transform scales a block's DC by 1/4, and `invert_scaling` in the
  // overlap filter amplifies a flat area.
  const int64_t overlap_gain = coding.uses_hd_photo_filters ? 11894 : 11973;
  const int64_t gain = !coding.is_lowpass_only() ? 1 << 15 : (coding.overlap_mode == 0 ? 1 << 13 : overlap_gain);
  const uint32_t shift = 15 + 10 + columns.shift + rows.shift;
  return static_cast<int32_t>(((sum * gain) + (int64_t{1} << (shift - 1))) >> shift);
}

SUBBAND_INLINE int64_t sum_column(const Coding& coding, const ComponentView& component, uint32_t column,
                                  const Footprint& rows) {
  return rows.compute_sum([&](uint32_t row) SUBBAND_LAMBDA {
    return coding.is_lowpass_only() ? *component.get_lowpass(column, row) : get_sample(component, column, row);
  });
}

SUBBAND_INLINE int32_t compute_reduced_sample(const Coding& coding, const ComponentView& component, PixelPosition x,
                                              PixelPosition y) {
  const Footprint columns(coding, x, component.log2_subsampling_x);
  const Footprint rows(coding, y, component.log2_subsampling_y);
  const auto get_column_sum = [&](uint32_t column)
                                  SUBBAND_LAMBDA { return sum_column(coding, component, column, rows); };
  return compute_mean(coding, columns.compute_sum(get_column_sum), columns, rows);
}

// PostScalingFl (T.832 Table 192).
template <class Int>
SUBBAND_INLINE Int to_float32(Int sample, uint32_t mantissa_bits, int32_t exponent_bias) {
  const int32_t one = 1 << mantissa_bits;
  const Int magnitude = max(sample, 0 - sample);
  Int exponent = magnitude >> mantissa_bits;
  Int mantissa = (magnitude & (one - 1)) | select(exponent == 0, Int(0), one);
  exponent = max(exponent, 1) + (127 - exponent_bias);
  const Int leading_zeros = as_signed(mantissa_bits + 1) - as_signed(bit_width(as_unsigned(mantissa)));
  const Int shift = max(min(leading_zeros, exponent - 1), 0);
  mantissa = mantissa << shift;
  exponent = select(mantissa < one, Int(0), exponent - shift);
  return (sample & INT32_MIN) | (exponent << 23) | ((mantissa & (one - 1)) << (23 - mantissa_bits));
}

// PostScalingF2 (T.832 Table 193).
template <class Int>
SUBBAND_INLINE void to_rgbe(Int (&samples)[kMaxJobChannels]) {
  Int exponents[3];
  SUBBAND_UNROLL
  for (int c = 0; c < 3; ++c) {
    exponents[c] = select(samples[c] > 0, max(samples[c] >> 7, 1), 0);
    samples[c] = select(exponents[c] > 1, (samples[c] & 0x7F) | 0x80, max(samples[c], 0));
  }
  samples[3] = max(max(exponents[0], exponents[1]), exponents[2]);
  SUBBAND_UNROLL
  for (int c = 0; c < 3; ++c) samples[c] = samples[c] >> min(samples[3] - exponents[c], 31);
}

// InvColorFmtConvert2 and InvColorFmtConvert3 (T.832 Tables 185 and 186).
template <class Int>
SUBBAND_INLINE void transform_color(Int (&samples)[kMaxJobChannels], const OutputFormatJob& format) {
  const Int y = samples[0];
  const Int u = samples[1];
  const Int v = samples[2];
  if (format.transform == ColorTransform::cmyk) {
    samples[3] += y >> 1;
    samples[1] = samples[3] - y - (u >> 1);
    samples[0] = samples[1] + u + (v >> 1);
    samples[2] = samples[0] - v;
  } else if (format.transform != ColorTransform::none) {
    samples[1] = y - ((0 - u) >> 1);
    const Int first = samples[1] - u - ((v + 1) >> 1);
    samples[0] = format.swaps_red_and_blue ? first + v : first;
    samples[2] = format.swaps_red_and_blue ? first : first + v;
  }
}

// Converts signed 16-bit fixed-point samples with the BT.601 matrix, whose coefficients have 15 fraction bits.
template <class Int>
SUBBAND_INLINE void fixed_ycbcr_to_rgb(Int (&samples)[kMaxJobChannels]) {
  const Int y = min(max(samples[0], INT16_MIN), INT16_MAX);
  const Int cb = min(max(samples[1], INT16_MIN), INT16_MAX);
  const Int cr = min(max(samples[2], INT16_MIN), INT16_MAX);
  samples[0] = y + (((cr * 45941) + 16384) >> 15);
  samples[1] = y - (((cb * 11277) + (cr * 23401) + 16384) >> 15);
  samples[2] = y + (((cb * 58065) + 16384) >> 15);
}

// Converts `samples` to the input of `format.output_job`: integers are centered on zero, and floats are their bit
// patterns as signed integers.
template <class Int>
SUBBAND_INLINE void format_samples(Int (&samples)[kMaxJobChannels], const OutputFormatJob& format) {
  transform_color(samples, format);
  SUBBAND_UNROLL
  for (int c = 0; c < kMaxJobChannels; ++c) {
    if (c >= format.output_job.channel_count) break;
    const Int sample = (samples[c] + format.offsets[c]) >> format.scales[c];
    if (format.encoding == SampleEncoding::integer) {
      samples[c] = sample << format.shift;
    } else if (format.encoding == SampleEncoding::half) {
      samples[c] = min(max(sample, 0 - sample), 0x7FFF) | ((sample >> 31) << 15);
    } else {
      samples[c] = to_float32(sample, format.mantissa_bits, format.exponent_bias);
    }
  }
  if (format.transform == ColorTransform::rgbe) to_rgbe(samples);
  if (format.converts_fixed_ycbcr) fixed_ycbcr_to_rgb(samples);
  SUBBAND_UNROLL
  for (int c = 0; c < kMaxJobChannels; ++c) {
    const Channel& channel = format.output_job.channels[c];
    if (c < format.output_job.channel_count && !channel.is_signed) samples[c] -= 1 << (channel.bits - 1);
  }
}

}  // namespace
}  // namespace subband::SUBBAND_TARGET_NAMESPACE
SUBBAND_END_TARGET

#endif
