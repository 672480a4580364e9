// One picture, or one strip of it, with its plan, inputs and result.
#pragma once

#include <cstdint>
#include <exception>
#include <memory>
#include <string>
#include <vector>

#include "base/host_pool.h"
#include "core/decode_task.h"
#include "device/cuda/device.h"
#include "encoder/codestream_plan.h"

namespace subband {

struct EncodeItem {
  std::shared_ptr<const CodestreamPlan> plan;
  std::vector<Samples> planes;
  // If not null, its outputs, which are uint8 components, replace `planes`.
  const DecodePlan* sample_source = nullptr;
  bool is_on_device = false;
  // A strip's output has only tile-parts, without the file prefix and the EOC marker.
  bool is_strip = false;
  std::vector<uint8_t> boxes;
  // The byte budget of each layer, for `assign_layers`. It is empty if all layers are unlimited.
  std::vector<uint64_t> byte_budgets;
  // The `distortion_limits` of `assign_layers`. It is empty without EncodeOptions::layer_targets.
  std::vector<double> distortion_limits;
  // Rate control accepts tiles that are up to this much smaller than the last layer's budget.
  uint64_t tolerance_bytes = 0;

  Bytes output;
  uint64_t tile_bytes = 0;
  // Whether the last layer's budget excluded any coding pass.
  bool was_truncated = false;
  std::vector<std::string> warnings;
  std::exception_ptr exception;

  [[nodiscard]] j2k::FilePrefix make_file_prefix() const;
  // Sets `distortion_limits` for the tiles of `plan`.
  void set_distortion_limits(std::span<const LayerTarget> targets);
  // Appends `output` to `batch`, or the error and an empty output.
  void append_result(EncodedBatch& batch);

  // Runs `step` unless an earlier step failed, and stores the exception that it throws.
  void run_and_capture(const auto& step) {
    try {
      if (!exception) step();
    } catch (const std::exception&) {
      exception = std::current_exception();
    }
  }
};

// If `device` is set, the planes of the items that are encoded must be in device memory.
struct EncodeContext : ExecutionContext {
  HostPool* host_pool = nullptr;
};

}  // namespace subband
