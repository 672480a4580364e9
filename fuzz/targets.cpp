#include "targets.h"

#include <sys/mman.h>
#include <unistd.h>
#include <zlib.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/fail.h"
#include "base/text.h"
#include "call_result.h"
#include "codecs/jpeg/codec.h"
#include "codecs/jxr/reader.h"
#include "codecs/registry.h"
#include "kernels/jpeg_writer.h"
#include "kernels/variants.h"
#include "parser/plan_rules.h"
#include "pixels/channel_conversion.h"
#include "readers.h"
#include "runtime/batch_decode.h"
#include "runtime/execute_tasks.h"
#include "runtime/result_memory.h"
#include "simd/targets.h"
#include "transcode/output_metadata.h"

namespace subband::fuzz {
namespace {

// Small outputs keep the runs fast, but they may be regions of huge images.
constexpr Limits kLimits{
    .output_bytes = 1 << 17, .tiles = 4096, .packets = 1 << 13, .blocks = 2048, .resolutions = 2048};

// Catches only `subband::Error`. Any other exception is a finding.
CallResult capture_result(const auto& call) {
  CallResult result;
  try {
    call(result);
  } catch (const Error& error) {
    result = {format_error_text(error.code(), error.what()), {}, {}};
  }
  return result;
}

// Writes `data` to a memfd, and returns its path.
std::filesystem::path write_memory_file(ByteSpan data) {
  static const int descriptor = memfd_create("input", 0);
  require(pwrite(descriptor, data.data(), data.size(), 0) == std::ssize(data) &&
              ftruncate(descriptor, std::ssize(data)) == 0,
          "writing the input to the memfd failed");
  return format_text("/proc/self/fd/{}", descriptor);
}

using test::Variant;

const Variant kScalarVariant{"scalar", HWY_STATIC_TARGET};
// It must be initialized before `run_on_variant`, which restricts the targets that Highway reports.
const std::vector<int64_t> kSupportedSimdTargets = hwy::SupportedAndGeneratedTargets();
constexpr size_t kSmallScratchBytes = 1 << 20;

// The CUDA emulator is slow, so its probability decreases with `samples`.
std::vector<Variant> draw_other_variants(uint64_t samples, DataProvider& provider) {
  std::vector<Variant> variants;
  for (const int64_t target : kSupportedSimdTargets) {
    if (target != kScalarVariant.target)
      variants.push_back({hwy::TargetName(target), target, provider.draw_one_in(16) ? 3U : 1U});
  }
  if (provider.draw_one_in(static_cast<int>(2 + (samples / 2000))))
    variants.push_back({"CUDA", 0, 1, provider.draw_one_in(4) ? kSmallScratchBytes : 0, provider.draw_one_in(2)});
  return variants;
}

CallResult run_on_variant(const Variant& variant, const auto& call) {
  hwy::SetSupportedTargetsForTest(variant.target);
  const std::clock_t start = std::clock();
  CallResult result = capture_result(call);
  if (variant.target == 0) cuda_emulator_time += std::clock() - start;
  return result;
}

// Each run prefills the output with a different byte, so that an unwritten sample causes a mismatch.
CallResult execute_plan(const DecodePlan& plan, const Variant& variant, const BatchOptions& format = {}) {
  static const std::shared_ptr<cuda::Device> devices[] = {create_cuda_device(0, 0),
                                                          create_cuda_device(0, kSmallScratchBytes)};
  static uint8_t poison_byte = 0;
  return run_on_variant(variant, [&](CallResult& result) {
    std::vector<PixelView> views;
    std::vector<ChannelConversion> conversions;
    for (const ChannelInfo& channel : plan.info->channel_info) {
      if (format.dtype) conversions.push_back(make_channel_conversion(format, plan.outputs[0].type, channel, 0, 1));
    }
    ++poison_byte;
    for (const Output& output : plan.outputs) {
      OutputBuffer buffer;
      buffer.tensor.type = format.dtype.value_or(output.type);
      buffer.tensor.layout = format.layout;
      // The emulator's device memory is the host's.
      buffer.tensor.data =
          result.arrays.emplace_back(output.box.area() * output.channels * size_of(buffer.tensor.type), poison_byte)
              .data();
      views.emplace_back(buffer.get_view(0, output)).conversions = format.dtype ? conversions.data() : nullptr;
    }
    cuda::Device* const device = variant.target == 0 ? devices[variant.scratch_bytes != 0 ? 1 : 0].get() : nullptr;
    const DecodePlanPtr jxr_plan = test::force_entropy_backend(plan, variant);
    DecodeTask task(jxr_plan ? *jxr_plan : plan, views.data());
    execute_tasks({&task, 1}, {device, variant.threads});
    if (const auto error = get_task_error(task, result.warnings)) throw Error(*error);
  });
}

// Checks that a region equals the crop of the full image. PLT lengths that contradict the packet headers can yield a
// second valid parse, which only region decoding follows, so PLT markers are first replaced with COM.
void check_crop(ByteSpan input, Request request) {
  ByteVector data(input.begin(), input.end());
  for (size_t offset = 1; offset < data.size(); ++offset) {
    if (data[offset - 1] == 0xFF && data[offset] == 0x58) data[offset] = 0x64;
  }
  const DecodePlanPtr region_plan = try_make_plan(Bytes{data, nullptr}, request, OutputKind::image);
  request.region.reset();
  const DecodePlanPtr full_plan = try_make_plan(Bytes{data, nullptr}, request, OutputKind::image);
  if (!region_plan || !full_plan) return;
  const CallResult full_result = execute_plan(*full_plan, kScalarVariant);
  if (!full_result.error.empty() || !full_result.warnings.empty()) return;
  CallResult crop{{}, {}, {{}}};
  const size_t pixel_bytes = full_plan->outputs[0].channels * size_of(full_plan->outputs[0].type);
  for (int64_t y = region_plan->rect.y; y < region_plan->rect.y + region_plan->rect.height; ++y) {
    const auto row = ByteSpan(full_result.arrays[0])
                         .subspan(((y * full_plan->rect.width) + region_plan->rect.x) * pixel_bytes,
                                  region_plan->rect.width * pixel_bytes);
    crop.arrays[0].insert(crop.arrays[0].end(), row.begin(), row.end());
  }
  expect_equal(crop, execute_plan(*region_plan, kScalarVariant), "the region");
}

// Checks that a JPEG stream that both subband and libjpeg-turbo decode without a warning has the same pixels in both.
// The IDCT of a corrupt stream may overflow, and subband then matches only the x86 kernels.
void check_against_libjpeg(ByteSpan data, const Info& info, int reduce) {
  const bool is_comparable = HWY_ARCH_X86 != 0 && info.format == Format::jpeg && info.levels != 0 &&
                             info.type == SampleType::uint8 && (info.channels == 1 || info.channels == 3);
  Request request;
  request.reduce = reduce;
  const DecodePlanPtr plan = is_comparable ? try_make_plan(Bytes{data, nullptr}, request, OutputKind::image) : nullptr;
  if (!plan) return;
  const CallResult result = execute_plan(*plan, kScalarVariant);
  if (!result.error.empty() || !result.warnings.empty()) return;
  if (auto pixels = test::decode_with_libjpeg(data, reduce))
    expect_equal({{}, {}, {std::move(*pixels)}}, result, "subband, compared with libjpeg-turbo,");
}

void check_decode(ByteSpan data) {
  const std::optional<Info> info = try_read_info(Bytes{data, nullptr});
  if (!info) return;
  DataProvider provider(compute_hash(data));
  const Request request = draw_request(*info, provider);
  const OutputKind kind = provider.draw_one_in(5) ? OutputKind::components : OutputKind::image;
  const BatchOptions format = kind == OutputKind::image ? draw_batch_options(provider) : BatchOptions{};
  const DecodePlanPtr plan = try_make_plan(Bytes{data, nullptr}, request, kind);
  if (!plan) return;
  decode_on_all_variants(*plan, format, provider);
  if (request.region && kind == OutputKind::image) check_crop(data, request);
  check_against_libjpeg(data, *info, request.reduce);
}

// Recomputes the chunk CRCs, without which libpng would reject every mutated chunk.
ByteVector fix_png_checksums(ByteSpan data) {
  ByteVector file(data.begin(), data.end());
  for (size_t offset = 8; file.size() >= offset + 12 && file[1] == 'P';) {
    const size_t length = (file[offset + 2] << 8) | file[offset + 3];
    if (file.size() < offset + 12 + length) break;
    std::ranges::copy(test::encode_big_endian(crc32(0, &file[offset + 4], length + 4), 4), &file[offset + 8 + length]);
    offset += length + 12;
  }
  return file;
}

// Checks that the CLI's image readers return the same samples for any strip height and any previous buffer contents.
void check_image_reader(ByteSpan data, DataProvider& provider) {
  const std::filesystem::path path = write_memory_file(fix_png_checksums(data));
  const auto read = [&](int64_t rows, int poison_byte) {
    return capture_result([&](CallResult& result) {
      const auto reader = cli::open_row_reader(path, {.output_bytes = 1 << 18, .samples = 1 << 14});
      const Samples shape = reader->get_shape();
      ByteVector& samples = result.arrays.emplace_back();
      for (int64_t y = 0; y < shape.height; y += rows) {
        cli::Strip strip{nullptr, shape};
        strip.samples.height = std::min(rows, shape.height - y);
        strip.memory = std::make_unique<uint8_t[]>(strip.samples.height * shape.row_stride);
        std::memset(strip.memory.get(), poison_byte, strip.samples.height * shape.row_stride);
        strip = reader->read_strip(std::min(rows, shape.height - y), std::move(strip));
        const Samples& strip_samples = strip.samples;
        for (int64_t i = 0; i < strip_samples.height * strip_samples.width * strip_samples.channels; ++i) {
          const uint8_t* sample = static_cast<const uint8_t*>(strip_samples.data) +
                                  (i % strip_samples.channels * strip_samples.channel_stride) +
                                  (i / strip_samples.channels % strip_samples.width * strip_samples.pixel_stride) +
                                  (i / strip_samples.channels / strip_samples.width * strip_samples.row_stride);
          samples.insert(samples.end(), sample, sample + strip_samples.sample_bytes);
        }
      }
    });
  };
  const CallResult full_result = read(1 << 14, 0);
  if (full_result.error.empty())
    expect_equal(full_result, read(provider.draw_log_uniform(16), 0xFF), "reading in strips");
}

// Checks that a plan satisfies the kernels' invariants, and is identical from memory, a file and the plan cache.
void check_parse(ByteSpan data) {
  DataProvider provider(compute_hash(data));
  const std::optional<Info> info = try_read_info(Bytes{data, nullptr});
  if (!info) return check_image_reader(data, provider);
  const Request request = draw_request(*info, provider);
  const OutputKind kind = provider.draw_one_in(5) ? OutputKind::components : OutputKind::image;
  const auto run_planner = [&](const Source& source, bool may_use_cache = false) {
    return capture_result([&](CallResult& result) {
      const DecodePlanPtr any_plan = may_use_cache ? make_plan(source, request, kind, kLimits)
                                                   : open_image(source, kLimits)->make_plan(request, kind, nullptr);
      result.warnings = any_plan->warnings;
      if (!j2k::is_jpeg2000(info->format)) return;
      const j2k::J2kDecodePlan plan = test::to_j2k_plan(any_plan);
      const std::string violation = test::find_violated_invariant(plan);
      require(violation.empty(), violation);
      for (test::ExpectedBlock& block : test::get_coded_blocks(plan)) result.arrays.push_back(std::move(block.bytes));
    });
  };
  const CallResult in_memory = run_planner(Bytes{data, nullptr});
  if (j2k::is_jpeg2000(info->format))
    expect_equal(in_memory, run_planner(Bytes{data, nullptr}, true), "the plan cache");
  // With TLM, a request for a subset of a file skips tile-parts, and so does not detect their corruption.
  const bool may_skip = (request.region || request.reduce != 0 || request.layers) &&
                        !std::ranges::search(data, ByteVector{0xFF, 0x55}).empty();
  if (may_skip && !(in_memory.error.empty() && in_memory.warnings.empty())) return;
  if (provider.draw_one_in(4)) expect_equal(in_memory, run_planner(write_memory_file(data)), "the file");
}

// Expects identical output from every variant, and returns it.
CallResult encode_on_all_variants(uint64_t samples, DataProvider& provider, const auto& call) {
  static const Encoder on_device({.backend = Backend::cuda, .threads = 1});
  const auto run_on = [&](const Variant& variant) {
    return run_on_variant(variant, [&](CallResult& result) {
      const EncoderOptions on_host{.backend = Backend::cpu, .threads = static_cast<int>(variant.threads)};
      result = get_call_results(call(variant.target == 0 ? on_device : Encoder(on_host))).front();
    });
  };
  CallResult reference = run_on(kScalarVariant);
  for (const Variant& variant : draw_other_variants(2 * samples, provider))
    expect_equal(reference, run_on(variant), variant.name);
  return reference;
}

CallResult decode_components(ByteSpan file, const Limits& limits) {
  return capture_result([&](CallResult& result) {
    result = execute_plan(*make_plan(Bytes{file, nullptr}, {}, OutputKind::components, limits), kScalarVariant);
  });
}

// Returns one array for each channel of the decoded image.
CallResult decode_channels(const Item& item) {
  return capture_result([&](CallResult& result) {
    const DecodePlanPtr plan = make_plan(item.source, item.request, OutputKind::image, kLimits);
    BatchOptions format;
    format.layout = Layout::nchw;
    result = execute_plan(*plan, kScalarVariant, format);
    if (!result.error.empty()) return;
    const ByteVector image = std::exchange(result.arrays, {}).front();
    const ptrdiff_t channel_bytes = std::ssize(image) / plan->outputs[0].channels;
    for (auto begin = image.begin(); begin != image.end(); begin += channel_bytes)
      result.arrays.emplace_back(begin, begin + channel_bytes);
  });
}

void check_transcode(ByteSpan data, const Info& info, DataProvider& provider) {
  TranscodeOptions options;
  options.limits = kLimits;
  options.limits.samples = 1 << 15;
  options.format =
      provider.draw_from({Format::jph, Format::jph, info.format == Format::jxr ? Format::jxr : Format::j2k});
  if (provider.draw_one_in(6)) options.quality = provider.draw_in_range(1, 100);
  if (options.format != Format::jxr && provider.draw_one_in(4)) options.coder = Coder::classic;
  options.container_has_color = provider.draw_one_in(2);
  options.verify = provider.draw_one_in(8);
  Item item{Bytes{data, nullptr}, {}};
  if (provider.draw_one_in(8)) item.request.color = provider.draw_from({Color::ycbcr, Color::rgb});
  const CallResult encoded = encode_on_all_variants(
      std::min<uint64_t>(info.width, 1 << 15) * std::min<uint64_t>(info.height, 1 << 15), provider,
      [&](const Encoder& encoder) { return encoder.transcode_batch({&item, 1}, options); });
  if (!encoded.error.empty()) return;
  // Format jxr only wraps the codestream.
  const bool stores_pixels =
      options.format != Format::jxr && requires_decoded_pixels(info, item.request.color, options);
  CallResult source_samples = stores_pixels ? decode_channels(item) : decode_components(data, kLimits);
  if (!source_samples.error.empty()) return;
  const CallResult transcoded_samples = decode_components(encoded.arrays[0], {});
  require(transcoded_samples.error.empty(), "the transcoded file does not decode: " + transcoded_samples.error);
  source_samples.warnings = transcoded_samples.warnings;
  if (!options.quality) expect_equal(source_samples, transcoded_samples, "the transcoded file");
}

void check_round_trip(DataProvider& provider) {
  const EncodeInput job(provider, 100);
  const EncodeOptions& options = job.options;
  const CallResult encoded =
      encode_on_all_variants(job.components.size() * job.components[0].size(), provider,
                             [&](const Encoder& encoder) { return encoder.encode_batch({&job.picture, 1}, options); });
  if (!encoded.error.empty()) return;
  const CallResult decoded = decode_components(encoded.arrays[0], {});
  require(decoded.error.empty(), "the file does not decode: " + decoded.error);
  require(decoded.warnings.empty(), "the file decodes with a warning");
  const auto pixels = static_cast<double>(job.components[0].size());
  require(8.0 * static_cast<double>(encoded.arrays[0].size()) <= options.bpp.value_or(HUGE_VAL) * pixels,
          "the file size exceeds options.bpp");
  if (options.quality || options.step || options.bpp) return;
  CallResult expected;
  for (const std::vector<int64_t>& values : job.components) {
    const size_t bytes = decoded.arrays.at(expected.arrays.size()).size() / values.size();
    ByteVector& array = expected.arrays.emplace_back(values.size() * bytes);
    for (size_t i = 0; i < values.size(); ++i) std::memcpy(&array[i * bytes], &values[i], bytes);
  }
  expect_equal(expected, decoded, "the round trip");
}

// Transcodes `data` if it is an image. Otherwise its bytes determine a source image and encoding options.
void check_encode(ByteSpan data) {
  if (const std::optional<Info> info = try_read_info(Bytes{data, nullptr})) {
    DataProvider provider(compute_hash(data));
    return check_transcode(data, *info, provider);
  }
  DataProvider provider(compute_hash(data), data);
  check_round_trip(provider);
}

// Restricts a fuzz target to one format.
template <Coder kCoder>
void check_decode_of_coder(ByteSpan data) {
  const Coder coder = jxr::has_signature(data) ? Coder::jxr : jpeg::has_signature(data) ? Coder::jpeg : Coder::mixed;
  if (coder == kCoder) check_decode(data);
}

}  // namespace

std::optional<Info> try_read_info(const Source& source) {
  std::optional<Info> found;
  capture_result([&](CallResult&) { found = info(source, kLimits); });
  return found;
}

DecodePlanPtr try_make_plan(const Source& source, const Request& request, OutputKind kind) {
  DecodePlanPtr plan;
  capture_result([&](CallResult&) { plan = make_plan(source, request, kind, kLimits); });
  return plan;
}

CallResult decode_on_all_variants(const DecodePlan& plan, const BatchOptions& format, DataProvider& provider) {
  CallResult reference = execute_plan(plan, kScalarVariant, format);
  for (const Variant& variant : draw_other_variants(plan.cost.coefficient_count + plan.get_output_bytes(), provider)) {
    const CallResult result = execute_plan(plan, variant, format);
    if (!result.is_out_of_scratch_memory()) expect_equal(reference, result, variant.name);
  }
  return reference;
}

const std::vector<Target> kTargets = {{"parse", check_parse, {"j2k", "jxr", "jpeg", "images"}},
                                      {"scan_dicom", check_dicom_scan, {"dicom"}},
                                      {"decode_j2k", check_decode_of_coder<Coder::mixed>, {"j2k"}},
                                      {"decode_jxr", check_decode_of_coder<Coder::jxr>, {"jxr"}},
                                      {"decode_jpeg", check_decode_of_coder<Coder::jpeg>, {"jpeg"}},
                                      {"decode_raw", check_raw_decode, {"scripts"}},
#ifdef SUBBAND_WITH_OPENJPEG
                                      {"openjpeg", check_openjpeg, {"j2k", "scripts"}},
#endif
                                      {"encode", check_encode, {"scripts", "j2k", "jxr", "jpeg"}}};

}  // namespace subband::fuzz
