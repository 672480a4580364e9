// Encodes a batch of planned items: selects the backend, groups the items, and moves their inputs to it.
#pragma once

#include <span>

#include "encoder/encode_item.h"
#include "runtime/context.h"

namespace subband {

// Selects the backend for `cost`, and sets each item's `output` or `exception`.
Route encode_items(std::span<EncodeItem* const> items, const CostEstimate& cost, const EncodeOptions& options,
                   Decoder::Context& decoder_context);

}  // namespace subband
