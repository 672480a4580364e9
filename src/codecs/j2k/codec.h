// JPEG 2000 Part 1 (T.800) and HTJ2K (T.814), in JP2, JPH and JPX files and as raw codestreams.
#pragma once

#include "core/codec.h"

namespace subband::j2k {

const Codec& get_codec();

inline bool is_jpeg2000(Format format) {
  return format == Format::j2k || format == Format::jp2 || format == Format::jph;
}

}  // namespace subband::j2k
