// Quantization step sizes and bit-plane counts (T.800 Annex E), and the distortion weights for rate control.
#pragma once

#include <cstdint>

#include "codecs/j2k/writer/parameters.h"

namespace subband::j2k {

struct VisualWeighting {
  // The exponent of the contrast sensitivity function (CSF) weights: 0 for unweighted MSE, up to 1 for full weighting.
  double strength = 0;
  // Whether components 1 and 2 are coded as Cb and Cr.
  bool has_chroma = false;
};

// Sets QCD and QCC with enough bit-planes for any input. With `has_roi`, it also sets a Maxshift value (RGN) that
// exceeds them. `base_step` is a fraction of the sample range, and applies only to the irreversible DWT.
void assign_quantization(CodestreamParameters& parameters, double base_step, const VisualWeighting& weighting,
                         bool has_roi);

// Returns the weighted squared error in the image, with the sample range normalized to 1, that an error of one
// quantization step in subband `band` causes.
double compute_distortion_weight(const CodestreamParameters& parameters, const TileLayout& tile,
                                 const Resolution& resolution, uint32_t band, const VisualWeighting& weighting);

}  // namespace subband::j2k
