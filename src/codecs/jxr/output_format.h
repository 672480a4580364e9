// Maps the output format of a codestream to an Info and to output formatting jobs (T.832 9.10).
#pragma once

#include <cstdint>
#include <vector>

#include "codecs/jxr/codestream.h"
#include "core/decode_plan.h"
#include "subband/info.h"

namespace subband::jxr {

// The result lacks alpha and the fields that come from the container.
Info make_info(const Codestream& stream);

void add_alpha_channel(Info& info, OutputBitDepth depth, bool is_premultiplied);

// Appends the jobs for image plane `plane`, whose channels start at `first_channel` of the output.
// `DecodeJob::select_region` sets their boxes later.
void add_output_format_jobs(const Codestream& stream, uint32_t plane, uint32_t first_channel, OutputKind kind,
                            std::vector<OutputFormatJob>& formats);

}  // namespace subband::jxr
