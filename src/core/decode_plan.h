#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/geometry.h"
#include "core/cost_estimate.h"
#include "subband/info.h"
#include "subband/request.h"
#include "subband/tensor.h"

namespace subband {

class Codec;

// Whether a plan has one output with all channels, or one output for each component of the codestream.
enum class OutputKind : uint8_t { image, components };

// An array that a plan fills.
struct Output {
  // The coordinates are those of the reduced image or component. Only a component's box may be empty.
  Box box;
  uint32_t channels;
  SampleType type;

  [[nodiscard]] uint64_t get_byte_count() const { return box.area() * channels * size_of(type); }
};

// The result of parsing one image for one request. Each codec derives from it to add its jobs, which are validated
// so that kernels need to check only the entropy-coded bytes. A plan is immutable while it is decoded, and may outlive
// its ImageReader.
struct DecodePlan {
  explicit DecodePlan(const Codec* codec = nullptr) : codec(codec) {}
  virtual ~DecodePlan() = default;

  // Releases the source, and keeps the capacity of the arrays for `reuse_plan`.
  virtual void clear() {
    outputs.clear();
    warnings.clear();
    owners.clear();
    info.reset();
    color = ColorSpace::unknown;
    cost = {};
    source_device.reset();
    processing = {};
  }

  // Returns the approximate memory that the plan retains after `clear`.
  [[nodiscard]] virtual size_t get_retained_bytes() const { return sizeof *this; }

  [[nodiscard]] uint64_t get_output_bytes() const {
    uint64_t byte_count = 0;
    for (const Output& output : outputs) byte_count += output.get_byte_count();
    return byte_count;
  }

  // Returns `cost` for outputs in their stored type.
  [[nodiscard]] CostEstimate get_total_cost() const {
    CostEstimate total = cost;
    total.sample_bytes = get_output_bytes();
    return total;
  }

  // Null if no codec writes the outputs, as for a patch that is composited from tiles.
  const Codec* codec;
  std::vector<Output> outputs;
  std::shared_ptr<const Info> info;
  // The decoded pixels, relative to the top left of the reduced image.
  Rect rect;
  // The color space of the output.
  ColorSpace color = ColorSpace::unknown;
  std::vector<std::string> warnings;
  // Whether corrupt entropy-coded data causes a warning instead of an error (Request::partial).
  bool allows_corrupt_data = false;
  // It leaves out `sample_bytes`, which depends on the call's `dtype`.
  CostEstimate cost;
  // These keep alive the compressed bytes that the jobs point to.
  std::vector<std::shared_ptr<const void>> owners;
  // The CUDA device whose memory contains those bytes, or nothing for host memory.
  std::optional<int> source_device;
  // The runtime applies it to the output (runtime/processing.h). Codecs neither set nor read it.
  Processing processing;
  // Whether plans of this kind share decoding work when they run together, as patches that show the same tile do.
  bool shares_decoding = false;

 protected:
  // Only a concrete plan may be copied, since copying the base would slice it.
  DecodePlan(const DecodePlan&) = default;
  DecodePlan(DecodePlan&&) = default;
  DecodePlan& operator=(const DecodePlan&) = default;
  DecodePlan& operator=(DecodePlan&&) = default;
};

using DecodePlanPtr = std::unique_ptr<DecodePlan>;

// Returns `recycled` if it is a cleared Plan, and otherwise a new Plan.
template <class Plan>
std::unique_ptr<Plan> reuse_plan(DecodePlanPtr recycled) {
  if (dynamic_cast<Plan*>(recycled.get()) == nullptr) return std::make_unique<Plan>();
  return std::unique_ptr<Plan>(static_cast<Plan*>(recycled.release()));
}

}  // namespace subband
