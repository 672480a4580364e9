// Translates OpenJPEG's encoding parameters into those of the encoder.
#pragma once

#include <openjpeg.h>

#include <vector>

#include "codec.h"
#include "codecs/j2k/codestream/parameters.h"
#include "subband/encoder.h"

namespace subband::openjpeg {

struct EncodeSettings {
  // It has one plane without samples for each component.
  Picture picture;
  EncodeOptions options;
  std::vector<j2k::ProgressionVolume> progression_changes;
};

// Throws an error that names the field if one is invalid or unsupported. Adjustments that OpenJPEG also makes are
// reported to the warning handler of `codec`.
EncodeSettings translate_parameters(const opj_cparameters_t& parameters, const opj_image_t& image,
                                    const OpjCodec& codec);

}  // namespace subband::openjpeg
