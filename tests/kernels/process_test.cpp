// Compares the variants of the kernels that resample, map values and convert to sRGB. The Python tests compare their
// results with Pillow, lcms2 and pydicom.
#include <gtest/gtest.h>

#include <algorithm>
#include <cstring>
#include <memory>
#include <random>

#include "kernels/icc_writer.h"
#include "kernels/variants.h"
#include "pixels/resample_filter.h"
#include "runtime/execute_tasks.h"
#include "runtime/result_format.h"
#include "runtime/result_memory.h"

namespace subband::test {
namespace {

// A decoded image of random bits, and the job that processes it.
struct ProcessCase {
  ProcessCase(const Output& decoded, Info info, const Processing& processing, const BatchOptions& options,
              std::mt19937& random)
      : layout(options.layout), source(decoded.get_byte_count() + kRowMargin) {
    DecodePlan plan;
    plan.outputs = {decoded};
    plan.info = std::make_shared<const Info>(std::move(info));
    plan.processing = processing;
    format = make_result_format(plan, options, {});
    std::ranges::generate(source, [&] { return static_cast<std::byte>(random()); });
    if (!format.stage) return;
    const pixels::ProcessJob& job = format.stage->job;
    const bool is_fixed_point = job.arithmetic == pixels::Arithmetic::fixed_point;
    horizontal = pixels::make_filter_table({job.source_width, job.width, processing.resample, is_fixed_point});
    vertical = pixels::make_filter_table({job.source_height, job.height, processing.resample, is_fixed_point});
  }

  [[nodiscard]] pixels::ProcessJob make_job(const void* source_address, void* result_address) const {
    pixels::ProcessJob job = format.stage->job;
    job.source = static_cast<const std::byte*>(source_address);
    job.destination =
        make_dense_view(static_cast<std::byte*>(result_address), format.output, format.output.type, layout);
    job.destination.conversions = format.get_conversions();
    job.horizontal = horizontal.get_filter();
    job.vertical = vertical.get_filter();
    return job;
  }

  Layout layout;
  std::vector<std::byte> source;
  ResultFormat format;
  pixels::FilterTable horizontal;
  pixels::FilterTable vertical;
};

Info make_process_info(SampleType type, uint32_t channel_count, const std::vector<uint8_t>& icc) {
  Info info;
  const bool is_signed = type != SampleType::uint8 && type != SampleType::uint16 && type != SampleType::uint32;
  info.channel_info.assign(channel_count, {static_cast<int>(8 * size_of(type)), is_signed});
  info.icc = icc;
  return info;
}

// Each result is followed by guard bytes, which are compared too.
std::vector<std::vector<std::byte>> process_cases(const std::vector<ProcessCase>& cases, const Variant& variant) {
  constexpr std::byte kGuard{0xA5};
  const auto device = variant.target == 0 ? create_cuda_device(0, 0) : nullptr;
  std::vector<std::shared_ptr<void>> device_buffers;
  const auto get_address = [&](const std::vector<std::byte>& bytes) {
    if (!device) return static_cast<void*>(const_cast<std::byte*>(bytes.data()));
    void* const address = device_buffers.emplace_back(device->allocate_scratch(bytes.size())).get();
    device->upload(address, bytes.size(), 1, [&](size_t offset, std::span<std::byte> slice) {
      std::memcpy(slice.data(), &bytes[offset], slice.size());
    });
    return address;
  };
  std::vector<std::vector<std::byte>> results;
  std::vector<pixels::ProcessJob> jobs;
  for (const ProcessCase& test_case : cases) {
    results.emplace_back(test_case.format.output.get_byte_count() + 64, kGuard);
    jobs.push_back(test_case.make_job(get_address(test_case.source), get_address(results.back())));
  }
  run_on_variant(variant, [&] { pixels::run_process_jobs(jobs, {device.get(), variant.threads}); });
  for (size_t i = 0; i < jobs.size(); ++i) {
    if (device) device->download(results[i].data(), jobs[i].destination.data, results[i].size(), 1);
    EXPECT_EQ(std::count(results[i].end() - 64, results[i].end(), kGuard), 64) << variant.name << ", case " << i;
  }
  return results;
}

void expect_process_agreement(const std::vector<ProcessCase>& cases) {
  const std::vector<Variant> variants = get_variants();
  const auto expected = process_cases(cases, variants.front());
  for (const Variant& variant : std::span(variants).subspan(1)) {
    const auto results = process_cases(cases, variant);
    for (size_t i = 0; i < cases.size(); ++i) EXPECT_TRUE(results[i] == expected[i]) << variant.name << ", case " << i;
  }
}

TEST(Process, VariantsAgreeOnRandomJobs) {
  using enum SampleType;
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  const auto draw = [&](uint32_t count) { return static_cast<uint32_t>(random() % count); };
  const auto draw_side = [&] { return 1 + draw(draw(4) == 0 ? 150 : 20); };
  const std::vector<uint8_t> profiles[] = {write_wide_gamut_profile(false), write_wide_gamut_profile(true)};
  const auto table = std::make_shared<const LookupTable>(LookupTable{-2, {7, 900, 0, 65535, 31, 4000}});
  std::vector<ProcessCase> cases;
  size_t grid_count = 0;
  size_t matrix_count = 0;
  while (cases.size() < 600) {
    const SampleType type = std::array{uint8,  uint8, uint8, uint8,   uint16,  uint16, int16,
                                       uint32, int32, int64, float16, float32, float64}[draw(13)];
    const Output decoded{{{0, draw_side()}, {0, draw_side()}}, 1 + draw(5), type};
    Processing processing{.size = Size{draw(5) == 0 ? decoded.box.x.size() : draw_side(),
                                       draw(5) == 0 ? decoded.box.y.size() : draw_side()},
                          .resample = static_cast<Resample>(draw(5))};
    if (draw(3) == 0) {
      processing.rescale = Rescale{-0.75, 3, draw(3) == 0 ? table : nullptr};
      if (draw(2) == 0)
        processing.window =
            Window{-40, 300, static_cast<WindowFunction>(draw(3)), draw(2) == 0, draw(3) == 0 ? table : nullptr};
    } else {
      processing.srgb = (type == uint8 || type == uint16) && draw(2) == 0;
    }
    BatchOptions options;
    options.layout = static_cast<Layout>(draw(2));
    if (draw(2) == 0) {
      options.dtype = type == uint8 && draw(2) == 0 ? float16 : std::array{bfloat16, float32}[draw(2)];
      options.mean = {3};
      options.std = {7};
    }
    Info info = make_process_info(type, decoded.channels, profiles[draw(2)]);
    if (draw(2) == 0) info.channel_info.back().alpha = Alpha::straight;
    ProcessCase test_case(decoded, std::move(info), processing, options, random);
    if (!test_case.format.stage) continue;
    grid_count += test_case.format.stage->job.srgb.grid_size != 0 ? 1 : 0;
    matrix_count += test_case.format.stage->job.srgb.has_matrix ? 1 : 0;
    cases.push_back(std::move(test_case));
  }
  EXPECT_GE(std::min(grid_count, matrix_count), 10U);
  expect_process_agreement(cases);
}

TEST(KernelTiming, Process) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  const auto time_processing = [&](const char* name, const Output& decoded, const Processing& processing,
                                   bool needs_table = false) {
    const Info info = make_process_info(decoded.type, decoded.channels, write_wide_gamut_profile(needs_table));
    std::vector<ProcessCase> cases;
    cases.reserve(KernelTimer::get_tile_count());
    while (cases.size() < KernelTimer::get_tile_count())
      cases.emplace_back(decoded, info, processing, BatchOptions(), random);
    const KernelTimer timer(name, cases.size() * decoded.box.area() * decoded.channels);
    expect_process_agreement(cases);
  };
  const Output patch{{{0, 443}, {0, 443}}, 3, SampleType::uint8};
  const Output resized_patch{{{0, 224}, {0, 224}}, 3, SampleType::uint8};
  const Size size{224, 224};
  time_processing("RGB 443 to 224, bilinear", patch, {.size = size});
  time_processing("RGB 443 to 224, lanczos", patch, {.size = size, .resample = Resample::lanczos});
  time_processing("uint16 512 to 224, bilinear", {{{0, 512}, {0, 512}}, 1, SampleType::uint16}, {.size = size});
  time_processing("sRGB 224, matrix", resized_patch, {.srgb = true});
  time_processing("sRGB 224, 3-D table", resized_patch, {.srgb = true}, true);
}

}  // namespace
}  // namespace subband::test
