// Transcodes a batch: advances all sources together, so that they share the decoding and encoding launches.
#pragma once

#include <span>

#include "runtime/context.h"
#include "subband/encoder.h"

namespace subband {

TranscodedBatch transcode_items(Decoder::Context& decoder_context, std::span<const Item> items,
                                const TranscodeOptions& options);

}  // namespace subband
