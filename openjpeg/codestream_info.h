// The result of opj_get_cstr_info.
#pragma once

#include <openjpeg.h>

#include "codecs/j2k/codestream/header.h"

namespace subband::openjpeg {

// The caller owns the result, and its array `m_default_tile_info.tccp_info`.
opj_codestream_info_v2_t* create_codestream_info(const j2k::MainHeader& main_header);

}  // namespace subband::openjpeg
