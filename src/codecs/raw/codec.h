// Uncompressed samples, which a RawLayout describes (subband/raw.h).
#pragma once

#include "core/codec.h"

namespace subband::raw {

const Codec& get_codec();

}  // namespace subband::raw
