// The plan of a region of a band stack, and the codec that runs it.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "bands/gather.h"
#include "core/codec.h"

namespace subband::bands {

struct BandPlan {
  // It points into an object in the stack plan's `owners`.
  const std::string* name = nullptr;
  DecodePlanPtr plan;
  // Their ranges are the pixels that `plan` decodes.
  AxisMap x{};
  AxisMap y{};
  uint32_t first_channel = 0;
};

const Codec& get_stack_codec();

struct StackPlan final : DecodePlan {
  StackPlan() : DecodePlan(&get_stack_codec()) {}

  void clear() override {
    DecodePlan::clear();
    for (const BandPlan& band : bands) {
      if (band.plan) band.plan->clear();
    }
  }

  [[nodiscard]] size_t get_retained_bytes() const override {
    size_t byte_count = sizeof *this;
    for (const BandPlan& band : bands) byte_count += sizeof band + (band.plan ? band.plan->get_retained_bytes() : 0);
    return byte_count;
  }

  std::vector<BandPlan> bands;
};

// Returns `error` with the band's name at the start of its message.
Error make_band_error(const std::string& name, const Error& error);

}  // namespace subband::bands
