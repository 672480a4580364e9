// Decodes plans: groups the items by shape, allocates their outputs, runs the tasks, and collects each item's result.
#pragma once

#include "runtime/context.h"

namespace subband {

// Returns the error of a finished task. If there is none, it sets `warnings`.
std::optional<Error> get_task_error(const DecodeTask& task, std::vector<std::string>& warnings);

Batch decode_entries(Decoder::Context& context, const Entries& entries, const CallContext& call);

// Returns a tensor for each of `plan.outputs`. Unlike `decode_entries`, it throws the item's error.
Image decode_plan(Decoder::Context& context, const DecodePlan& plan, const CallContext& call,
                  OutputKind kind = OutputKind::image);

}  // namespace subband
