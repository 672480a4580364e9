// JPEG XR (T.832), in Annex A files and as raw codestreams.
#pragma once

#include "core/codec.h"

namespace subband::jxr {

const Codec& get_codec();

}  // namespace subband::jxr
