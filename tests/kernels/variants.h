// The harness that checks and times each variant of the kernels: scalar, each Highway target, and CUDA.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <ranges>
#include <span>
#include <string>
#include <vector>

#include "codecs/j2k/plan/block_views.h"
#include "codecs/jxr/plan.h"
#include "core/decode_task.h"

namespace subband::test {

struct Variant {
  std::string name;
  // A Highway target, or 0 for CUDA.
  int64_t target;
  size_t threads = 1;
  size_t scratch_bytes = 0;
  // For JPEG XR on CUDA.
  bool entropy_on_host = false;
};

// Returns a copy of a JPEG XR plan whose cost makes the CUDA driver decode the entropy-coded data where `variant`
// specifies. Returns null for a plan of another codec.
inline DecodePlanPtr force_entropy_backend(const DecodePlan& plan, const Variant& variant) {
  const auto* const jxr_plan = dynamic_cast<const jxr::JxrDecodePlan*>(&plan);
  if (jxr_plan == nullptr) return nullptr;
  auto copy = std::make_unique<jxr::JxrDecodePlan>(*jxr_plan);
  MovableEntropyCost& cost = copy->cost.movable_entropy = {};
  (variant.entropy_on_host ? cost.on_device : cost.on_host) = {1, 1};
  return copy;
}

// The addresses of the plans of one batch. It converts from one plan, or from a range of plans or of pointers to them.
struct PlanList : std::vector<const DecodePlan*> {
  PlanList(const DecodePlan& plan) { push_back(&plan); }

  PlanList(const std::ranges::range auto& plans) {
    for (const auto& plan : plans) {
      if constexpr (requires { *plan; }) {
        push_back(&*plan);
      } else {
        push_back(&plan);
      }
    }
  }
};

struct DecodeResult {
  std::vector<uint8_t> bytes;
  std::optional<StreamError> stream_error;

  // `Code` is the codec's error enumeration.
  template <class Code = BlockError>
  [[nodiscard]] Code get_error() const {
    return stream_error ? static_cast<Code>(stream_error->code) : Code::none;
  }
};

// Returns the scalar reference variant first. CUDA is included if it is usable, which the emulator always is. Fails the
// calling test if there is no SIMD variant.
std::vector<Variant> get_variants();

int64_t get_best_target();

// Calls `run_kernels` with SIMD dispatch restricted to `variant`. It must wait for its device work, and be idempotent,
// because a `KernelTimer` repeats it.
void run_on_variant(const Variant& variant, const std::function<void()>& run_kernels);

// Per-kernel timing, which SUBBAND_TIME_KERNELS=N in the environment enables:
//
//     SUBBAND_TIME_KERNELS=16 build/release/tests/kernels_test --gtest_filter='KernelTiming.*'
//
// While a timer exists, each `run_on_variant` prints the minimum wall-clock time of several runs, and the speed-up over
// the first variant. Without the variable, the same tests only check their results. No test asserts on a time.
class KernelTimer {
 public:
  // One run processes `sample_count` samples.
  KernelTimer(std::string kernel_name, uint64_t sample_count);
  ~KernelTimer();
  KernelTimer(const KernelTimer&) = delete;
  KernelTimer& operator=(const KernelTimer&) = delete;

  // The workload size in tiles of about 256 x 256 pixels: N, or 1 if timing is disabled.
  static size_t get_tile_count();

  void measure(const Variant& variant, const std::function<void()>& run_kernels);

 private:
  std::string kernel_name_;
  uint64_t sample_count_;
  double reference_seconds_ = 0;
};

// Returns the output view for plan `index` of a batch. Odd indices are planar, even ones interleaved.
PixelView make_output_view(void* data, const Output& output, size_t index);

// Decodes `plans` as one batch.
std::vector<DecodeResult> decode_plans(const PlanList& plans, const Variant& variant);

// Expects each of `others` to match the scalar variant's samples and error. Returns the scalar results.
std::vector<DecodeResult> expect_agreement(const PlanList& plans, std::span<const Variant> others);

// Like `expect_agreement` on all variants, under a `KernelTimer` for `kernel_name`.
std::vector<DecodeResult> time_decoding(const std::string& kernel_name, const PlanList& plans);

}  // namespace subband::test
