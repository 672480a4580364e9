// The jobs that move samples between coefficient planes and the caller's pixels. A planner validates every field.
#pragma once

#include <cstdint>

#include "base/geometry.h"
#include "base/portable.h"

namespace subband {

// The element type of a plane. All but `int16` are also working types, in which the transforms compute.
enum class CoefficientType : uint8_t { int16, int32, float32, int64 };

SUBBAND_INLINE constexpr uint32_t size_of(CoefficientType coefficient_type) {
  if (coefficient_type == CoefficientType::int16) return 2;
  return coefficient_type == CoefficientType::int64 ? 8 : 4;
}

// Whether arithmetic on samples of `bits` bits needs 64-bit lanes. A float32 represents integers exactly only up to 24
// bits.
constexpr bool needs_int64_lanes(CoefficientType coefficient_type, uint32_t bits) {
  return coefficient_type == CoefficientType::int64 || (coefficient_type == CoefficientType::float32 && bits > 24);
}

// A window of a subband, a resolution or a component, in its own coordinates (T.800 B.5). It may be empty. Exactly one
// job writes each of its samples. The drivers allocate its memory.
struct Plane {
  Box box;
  CoefficientType coefficient_type;
};

// The multiple component transform (MCT, T.800 Annex G) of the first three channels of a job: the RCT or the ICT.
enum class ComponentTransform : uint8_t { none, reversible, irreversible };

// The value of an optional index that is absent.
inline constexpr uint32_t kNone = UINT32_MAX;

inline constexpr int kMaxJobChannels = 4;

// The mapping from a plane to one channel of an output. Its steps are, in order: scale, inverse MCT, rounding, clamping
// to `bits`, sign mapping, DC level shift, palette lookup, and YCbCr to RGB.
struct Channel {
  // The plane has a working type and is not empty. Pixel (x, y) reads its sample (x / subsampling_x,
  // y / subsampling_y), clamped to the plane's box.
  uint32_t plane;
  // The quantization step size of a `float32` plane that code-blocks write directly, and otherwise 1.
  float scale;
  // The offset of this channel's column in the plan's `palettes`, or kNone. Indices are clamped to `palette_size`.
  uint32_t palette;
  uint16_t palette_size;
  uint8_t subsampling_x;
  uint8_t subsampling_y;
  // An index into the plan's `outputs`, or kNone if the channel is only an input of the MCT.
  uint32_t output;
  uint16_t output_channel;
  // 1 to 38. Above 30 bits, an integer plane is `int64`.
  uint8_t bits;
  bool is_signed;
  // The type 3 non-linearity of T.801, which maps negative values from two's complement to sign and magnitude.
  bool sign_magnitude;
  // For unsigned 32-bit samples: 2^32 is added to a value below the range, because OpenJPH writes them modulo 2^32.
  bool wraps_around = false;
};

// Writes up to four channels of a box of pixels. The output jobs of a plan write each output sample exactly once.
struct OutputJob {
  // It is not empty, and lies inside the box of each output that the job writes.
  Box box;
  Channel channels[kMaxJobChannels];
  uint8_t channel_count;
  // The planes of the three transformed channels have the same box, subsampling and type: `float32` for the ICT, and
  // an integer type for the RCT.
  ComponentTransform transform;
  // If not 0, output channels 0, 1 and 2 all belong to this job, and are unsigned Y, Cb and Cr with this many bits (at
  // most 16), which are converted to RGB.
  uint8_t ycbcr_bits;
};

// The mapping from one channel of an encoder's input to a plane: DC level shift, forward MCT, and scale.
struct InputChannel {
  // The plane has a working type and the box of the job.
  uint32_t plane;
  // The factor for a `float32` plane: the reciprocal of the step size if code-blocks read it directly, and otherwise 1.
  float scale;
  // An index into the task's `inputs`.
  uint32_t input;
  uint16_t input_channel;
  uint8_t bits;
  bool is_signed;
};

// Reads up to four channels of a box of pixels. The channels are in the order of their inputs. Their planes are all
// `float32` or all integers, and either all or none of them are split by a DWT level.
struct InputJob {
  Box box;
  InputChannel channels[kMaxJobChannels];
  uint8_t channel_count;
  ComponentTransform transform;
};

}  // namespace subband
