// Validates the encoder's input image and options, and derives the codestream parameters.
#pragma once

#include "codecs/j2k/writer/parameters.h"
#include "codecs/j2k/writer/quantization.h"
#include "subband/encoder.h"

namespace subband::j2k {

// A larger image is tiled by default in every format.
inline constexpr uint64_t kMaxUntiledSamples = uint64_t{1} << 27;

// Validates the options that do not depend on the image, and sets `coder`, `format` and `layers` in the result.
EncodeOptions resolve_options(EncodeOptions options);

inline bool is_lossy(const EncodeOptions& options) { return options.quality || options.step || options.bpp; }

struct EncodeParameters {
  CodestreamParameters codestream;
  VisualWeighting weighting;
  // The base quantization step as a fraction of the sample range. Without `quality` or `step`, it is one least
  // significant bit of the deepest component.
  double base_step = 0;
  // The region of interest (ROI), on the reference grid.
  std::optional<Box> region;
};

// Returns the base step for `quality` over a range of `range_bits` bits, as a fraction of the range of `precision`
// bits.
double get_quality_step(double quality, int range_bits, int precision);

// Validates the geometry of `picture` against `options`, which must come from `resolve_options`. It does not read the
// samples. `range_bits` is the range to which `quality` refers, and is limited to the precision of the deepest
// component.
EncodeParameters derive_encode_parameters(const Picture& picture, const EncodeOptions& options,
                                          int range_bits = kMaxSampleBits);

}  // namespace subband::j2k
