// Resolves a plan's Processing and a call's options into the shape and type of the result, and the steps that produce
// it.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "core/decode_plan.h"
#include "pixels/channel_conversion.h"
#include "pixels/process.h"
#include "pixels/srgb_table.h"
#include "pixels/value_map.h"
#include "subband/decoder.h"

namespace subband {

// The processing that follows decoding into scratch memory.
struct ProcessStage {
  // It has neither pixel addresses nor filters yet. Its other tables point to the members below.
  pixels::ProcessJob job;
  Resample resample = Resample::bilinear;
  std::vector<int32_t> bounds;
  pixels::ValueMapTables value_tables;
  std::shared_ptr<const pixels::SrgbTable> srgb_table;
};

struct ResultFormat {
  Output output{};
  // For PixelView::conversions. It is empty if the codec writes samples in their stored type.
  std::vector<ChannelConversion> conversions;
  // Null if the codec writes the result.
  std::unique_ptr<ProcessStage> stage;

  [[nodiscard]] const ChannelConversion* get_conversions() const {
    return conversions.empty() ? nullptr : conversions.data();
  }
};

// Returns the format of `plan.outputs[output_index]`. `kind` matters only with `options.dtype`.
// Throws if the image does not allow the processing or the options.
ResultFormat make_result_format(const DecodePlan& plan, const BatchOptions& options, const Limits& limits,
                                OutputKind kind = OutputKind::image, size_t output_index = 0);

// Returns the cost that a result adds to that of its plan.
CostEstimate estimate_result_cost(const ResultFormat& format);

}  // namespace subband
