#include "kernels/variants.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdlib>

#include "base/text.h"
#include "runtime/execute_tasks.h"
#include "runtime/result_memory.h"
#include "simd/targets.h"

namespace subband::test {
namespace {

const char* const kTimingTileCount = std::getenv("SUBBAND_TIME_KERNELS");  // NOLINT(concurrency-mt-unsafe)
KernelTimer* active_timer = nullptr;

std::string describe_error(const DecodeResult& result) {
  if (!result.stream_error) return "none";
  return format_text("code {} at byte {}", result.stream_error->code, result.stream_error->offset);
}

}  // namespace

std::vector<Variant> get_variants() {
  // Order the targets from scalar to the widest SIMD.
  std::vector<Variant> variants;
  for (const int64_t target : hwy::SupportedAndGeneratedTargets())
    variants.insert(variants.begin(), {hwy::TargetName(target), target});
  EXPECT_GE(variants.size(), 2U) << "no SIMD target is both built and supported, so none would be compared";
  EXPECT_TRUE(variants.front().target == HWY_SCALAR || variants.front().target == HWY_EMU128)
      << "the reference is " << variants.front().name << ", not a scalar target";
  if (!cuda::get_unavailable_reason(0)) variants.push_back({"CUDA", 0});
  return variants;
}

int64_t get_best_target() { return hwy::SupportedAndGeneratedTargets().front(); }

void run_on_variant(const Variant& variant, const std::function<void()>& run_kernels) {
  hwy::SetSupportedTargetsForTest(variant.target);
  active_timer != nullptr ? active_timer->measure(variant, run_kernels) : run_kernels();
  hwy::SetSupportedTargetsForTest(0);
}

KernelTimer::KernelTimer(std::string kernel_name, uint64_t sample_count)
    : kernel_name_(std::move(kernel_name)), sample_count_(sample_count) {
  if (kTimingTileCount != nullptr) active_timer = this;
}

KernelTimer::~KernelTimer() { active_timer = nullptr; }

size_t KernelTimer::get_tile_count() { return kTimingTileCount != nullptr ? std::stoul(kTimingTileCount) : 1; }

void KernelTimer::measure(const Variant& variant, const std::function<void()>& run_kernels) {
  // Taking the minimum discards the first run, which resolves the dispatch tables and fills the memory pools.
  constexpr int kRunCount = 8;
  double seconds = HUGE_VAL;
  for (int run = 0; run < kRunCount; ++run) {
    const auto start = std::chrono::steady_clock::now();
    run_kernels();
    seconds = std::min(seconds, std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  if (reference_seconds_ == 0) reference_seconds_ = seconds;
  print_text("{:<40} {:<8} {:10.1f} us {:10.1f} MS/s {:8.2f}x\n", kernel_name_, variant.name, 1e6 * seconds,
             static_cast<double>(sample_count_) / seconds / 1e6, reference_seconds_ / seconds);
}

PixelView make_output_view(void* data, const Output& output, size_t index) {
  return make_dense_view(static_cast<std::byte*>(data), output, output.type,
                         index % 2 == 0 ? Layout::nhwc : Layout::nchw);
}

std::vector<DecodeResult> decode_plans(const PlanList& plans, const Variant& variant) {
  const auto device = variant.target == 0 ? create_cuda_device(0, variant.scratch_bytes) : nullptr;
  std::vector<DecodeResult> results(plans.size());
  std::vector<std::shared_ptr<void>> device_buffers(plans.size());
  std::vector<PixelView> views(plans.size());
  std::vector<DecodePlanPtr> jxr_plans(plans.size());
  std::vector<DecodeTask> tasks;
  for (size_t i = 0; i < plans.size(); ++i) {
    const Output& output = plans[i]->outputs.front();
    results[i].bytes.resize(output.get_byte_count());
    if (device) {
      device_buffers[i] = device->allocate_scratch(results[i].bytes.size());
      device->zero(device_buffers[i].get(), results[i].bytes.size(), nullptr);
    }
    views[i] = make_output_view(device ? device_buffers[i].get() : results[i].bytes.data(), output, i);
    if (device) jxr_plans[i] = force_entropy_backend(*plans[i], variant);
    tasks.emplace_back(jxr_plans[i] ? *jxr_plans[i] : *plans[i], &views[i]);
  }
  Route route;
  run_on_variant(variant, [&] { route = execute_tasks(tasks, {device.get(), variant.threads}); });
  if (!plans.empty() && std::ranges::all_of(jxr_plans, [](const auto& plan) { return plan != nullptr; })) {
    EXPECT_EQ(route.entropy, variant.entropy_on_host ? Backend::cpu : Backend::cuda) << variant.name;
  }
  for (size_t i = 0; i < plans.size(); ++i) {
    if (tasks[i].exception) std::rethrow_exception(tasks[i].exception);
    if (device)
      device->download(results[i].bytes.data(), device_buffers[i].get(), results[i].bytes.size(), variant.threads);
    results[i].stream_error = tasks[i].stream_error;
  }
  return results;
}

std::vector<DecodeResult> expect_agreement(const PlanList& plans, std::span<const Variant> others) {
  EXPECT_FALSE(plans.empty() || others.empty())
      << plans.size() << " plans and " << others.size() << " variants to compare";
  std::vector<DecodeResult> reference = decode_plans(plans, get_variants().front());
  for (const Variant& variant : others) {
    const std::vector<DecodeResult> results = decode_plans(plans, variant);
    for (size_t i = 0; i < plans.size(); ++i) {
      SCOPED_TRACE(variant.name + ", plan " + std::to_string(i));
      EXPECT_EQ(describe_error(results[i]), describe_error(reference[i]));
      const auto first_mismatch = static_cast<size_t>(std::ranges::mismatch(results[i].bytes, reference[i].bytes).in2 -
                                                      reference[i].bytes.begin());
      EXPECT_EQ(first_mismatch, reference[i].bytes.size()) << "the first byte that differs";
    }
  }
  return reference;
}

std::vector<DecodeResult> time_decoding(const std::string& kernel_name, const PlanList& plans) {
  uint64_t sample_count = 0;
  for (const DecodePlan* plan : plans)
    sample_count += plan->outputs.front().box.area() * plan->outputs.front().channels;
  const std::vector<Variant> variants = get_variants();
  KernelTimer timer(kernel_name, sample_count);
  return expect_agreement(plans, std::span(variants).subspan(1));
}

}  // namespace subband::test
