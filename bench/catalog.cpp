#include "catalog.h"

#include <algorithm>
#include <array>
#include <map>
#include <set>
#include <string_view>
#include <utility>

#include "base/text.h"
#include "subband/error.h"
#include "subband/info.h"

namespace subband::bench {
namespace {

constexpr Dataset kTiles{.name = "tiles", .source_pattern = "he_.*", .width = 256, .height = 256, .subset_size = 32};
constexpr Dataset kSlices{
    .name = "slices", .source_pattern = "(ct|mr)_.*", .width = 512, .height = 512, .padding = 16, .subset_size = 24};
constexpr Dataset k4kFrames{
    .name = "frames", .source_pattern = "photo_.*", .width = 3840, .height = 2160, .crop_size = 480};
constexpr Dataset kTiles240{
    .name = "tiles240", .source_pattern = "he_.*", .width = 240, .height = 240, .subset_size = 32};
constexpr Dataset kMixed{
    .name = "mixed", .source_pattern = "he_.*", .width = 97, .height = 97, .max_size_increase = 320, .subset_size = 32};
constexpr Dataset kXray{.name = "xray", .source_pattern = "xray_.*", .width = 1760, .height = 2140};
constexpr Dataset kTiles32{.name = "tiles32", .source_pattern = "he_.*", .width = 32, .height = 32, .subset_size = 512};
constexpr Dataset kGlass{.name = "glass",
                         .source_pattern = "he_.*",
                         .width = 256,
                         .height = 256,
                         .subset_size = 32,
                         .effect = Effect::glass};
constexpr Dataset kBlank{.name = "blank",
                         .source_pattern = "he_.*",
                         .width = 2048,
                         .height = 2048,
                         .crop_size = 256,
                         .effect = Effect::glass};
constexpr Dataset kRgb12{.name = "rgb12",
                         .source_pattern = "photo_.*",
                         .width = 1920,
                         .height = 1080,
                         .crop_size = 480,
                         .effect = Effect::twelve_bits};
constexpr Dataset kBands{.name = "bands13",
                         .source_pattern = "sat_.*",
                         .width = 256,
                         .height = 256,
                         .subset_size = 4,
                         .effect = Effect::bands};
constexpr Dataset kSatelliteScene{
    .name = "scene", .source_pattern = "sat_.*", .width = 10980, .height = 10980, .crop_size = 915};

/// Each entry generates cases for every coder, lossless and lossy, on the GPU and on one core.
struct BatchShape {
  std::string_view name;
  const Dataset* dataset = nullptr;
  size_t image_count = 0;
  /// One image per call. Several images alternate, so that the branch predictor cannot memorize one.
  bool is_single_image = false;
  /// Whether to also measure the scaling from one core to all cores.
  bool has_thread_case = false;
  /// Whether to also time encoding.
  bool has_encode_case = false;
  int block = CodingParameters{}.block;
  int layers = CodingParameters{}.layers;
  bool ycbcr422 = false;
};

constexpr std::array kBatchShapes{
    BatchShape{
        .name = "tiles", .dataset = &kTiles, .image_count = 1024, .has_thread_case = true, .has_encode_case = true},
    BatchShape{.name = "slices", .dataset = &kSlices, .image_count = 512, .has_encode_case = true},
    BatchShape{.name = "frames", .dataset = &k4kFrames, .image_count = 16, .has_encode_case = true},
    BatchShape{.name = "tile", .dataset = &kTiles, .image_count = 32, .is_single_image = true},
    BatchShape{.name = "slice", .dataset = &kSlices, .image_count = 24, .is_single_image = true},
    BatchShape{.name = "frame",
               .dataset = &k4kFrames,
               .image_count = 2,
               .is_single_image = true,
               .has_thread_case = true,
               .has_encode_case = true},
    BatchShape{.name = "xray", .dataset = &kXray, .image_count = 1, .is_single_image = true, .has_thread_case = true},
    BatchShape{.name = "tiles240", .dataset = &kTiles240, .image_count = 1024},
    BatchShape{.name = "mixed", .dataset = &kMixed, .image_count = 1024},
    BatchShape{.name = "blocks32", .dataset = &kTiles, .image_count = 1024, .block = 32},
    BatchShape{.name = "layers5", .dataset = &kTiles, .image_count = 1024, .layers = 5},
    BatchShape{.name = "ycbcr422", .dataset = &kTiles, .image_count = 1024, .ycbcr422 = true},
};

struct ModeSpec {
  std::string_view name;
  Mode mode;
  bool encodes = false;
};

constexpr std::array kModeSpecs{ModeSpec{"gpu", Mode::gpu},
                                ModeSpec{"pinned", Mode::pinned},
                                ModeSpec{"kept", Mode::device_resident},
                                ModeSpec{"latency", Mode::latency},
                                ModeSpec{"cpu", Mode::cpu},
                                ModeSpec{"threads", Mode::threads},
                                ModeSpec{"gpu-encode", Mode::gpu, true},
                                ModeSpec{"cpu-encode", Mode::cpu, true},
                                ModeSpec{"threads-encode", Mode::threads, true},
                                ModeSpec{"auto", Mode::routing},
                                ModeSpec{"auto-encode", Mode::routing, true}};

#ifdef SUBBAND_BENCH_CUBLAS
constexpr bool kHasCublas = true;
#else
constexpr bool kHasCublas = false;
#endif

constexpr CodingParameters kJpeg{.ht = false, .lossless = false, .jpeg = true};
constexpr std::array kCoders{CodingParameters{}, CodingParameters{.ht = false},
                             CodingParameters{.ht = false, .jxr = true}};

bool is_applicable(Mode mode, const BatchShape& shape, const CodingParameters& coder) {
  if (coder.jxr && (!kHasJxrlib || shape.ycbcr422 || shape.layers > 1 || shape.block != CodingParameters{}.block))
    return false;
  if (coder.ht && shape.layers > 1) return false;  // OpenJPH writes one layer.
  switch (mode) {
    case Mode::gpu: return !shape.is_single_image;
    case Mode::pinned:
    case Mode::device_resident: return coder.ht && shape.has_encode_case && !shape.is_single_image;
    case Mode::matmul: return false;
    case Mode::routing: return shape.has_encode_case && !shape.is_single_image;
    case Mode::latency: return shape.is_single_image;
    case Mode::cpu: return !shape.is_single_image || shape.dataset != &k4kFrames;  // One core would repeat "frames".
    case Mode::threads: break;
  }
  return shape.has_thread_case;
}

void add_jpeg_cases(Mode mode, std::string_view mode_name, std::vector<BenchmarkCase>& cases) {
  const auto add_case = [&](std::string_view name, const Dataset& dataset, size_t image_count,
                            JpegLayout layout) -> BenchmarkCase& {
    CodingParameters coding = kJpeg;
    coding.lossless = &dataset == &kSlices;
    coding.jpeg_layout = layout;
    cases.push_back({.name = format_text("{}/jpeg/{}/{}", mode_name, name, coding.lossless ? "lossless" : "lossy"),
                     .mode = mode,
                     .dataset = &dataset,
                     .coding = coding,
                     .image_count = mode == Mode::cpu ? dataset.subset_size : image_count});
    return cases.back();
  };
  add_case("tiles", kTiles, 1024, JpegLayout::ycbcr420);
  if (mode == Mode::threads) {
    add_case("frame", k4kFrames, 2, JpegLayout::ycbcr420).batch_size = 1;
    return;
  }
  add_case("aperio", kTiles240, 1024, JpegLayout::aperio);
  add_case("tiles422", kTiles, 1024, JpegLayout::ycbcr422);
  add_case("frames", k4kFrames, 16, JpegLayout::ycbcr420);
  add_case("slices", kSlices, 512, JpegLayout::ycbcr420);
  if (mode != Mode::cpu) return;
  BenchmarkCase& region = add_case("indexed512", k4kFrames, 1, JpegLayout::ycbcr420);
  region.request.region = {1700, 800, 512, 512};
  region.reopens_images = false;
}

/// Adds lossy JPEG 2000 cases over the range of bit rates that users have. Slides have about 0.5 bits a sample.
void add_bit_rate_cases(const std::filesystem::path& slide_path, std::vector<BenchmarkCase>& cases) {
  const auto add_case = [&](Mode mode, bool ht, std::string_view name, const Dataset& dataset,
                            double bits_per_sample) -> BenchmarkCase& {
    const CodingParameters coding{.ht = ht, .lossless = false, .bpp = 3 * bits_per_sample};
    cases.push_back(
        {.name = format_text("{}/{}/{}/lossy", mode == Mode::cpu ? "cpu" : "gpu", get_coder_name(coding), name),
         .mode = mode,
         .dataset = &dataset,
         .coding = coding,
         .image_count = mode == Mode::cpu ? dataset.subset_size : 1024});
    return cases.back();
  };
  for (const bool ht : {true, false}) {
    for (const double bits : {0.1, 0.5, 2.5}) {
      for (const Dataset* dataset : {&kTiles, &k4kFrames})
        add_case(Mode::cpu, ht, format_text("{}-{}bits", dataset->name, bits), *dataset, bits);
    }
    add_case(Mode::cpu, ht, "blank", kBlank, 0.01);
    add_case(Mode::gpu, ht, "tiles-0.5bits", kTiles, 0.5);
  }
  if (slide_path.empty()) return;
  for (const Mode mode : {Mode::cpu, Mode::gpu}) {
    BenchmarkCase& benchmark = add_case(mode, false, "aperio", kTiles, 0);
    benchmark.slide_path = slide_path;
    // The first tiles of a slide are not representative, so the single-core case takes more than `subset_size`.
    benchmark.image_count = 1024;
  }
}

/// Adds the cases for transcoding from JPEG and classic JPEG 2000. They use only the tile dataset.
void add_transcode_cases(Mode mode, std::string_view mode_name, std::vector<BenchmarkCase>& cases) {
  const auto add_case = [&](std::string_view name, CodingParameters coding, Transcoding transcoding) {
    cases.push_back({.name = format_text("{}{}", mode_name, name),
                     .mode = mode,
                     .dataset = &kTiles,
                     .coding = coding,
                     .image_count = mode == Mode::cpu ? kTiles.subset_size : 1024,
                     .transcoding = transcoding});
  };
  add_case("-transcode/jpeg/tiles/lossless", kJpeg, Transcoding::lossless);
  add_case("-transcode/jpeg/tiles/lossy", kJpeg, Transcoding::lossy);
  add_case("-transcode/classic/tiles/lossless", {.ht = false}, Transcoding::lossless);
}

/// An input for which nothing was tuned, and the operations to time on it.
struct IrregularInput {
  std::string_view name;
  const Dataset* dataset = nullptr;
  /// The image count of the GPU cases.
  size_t image_count = 0;
  /// One letter per case: H for HT, C for classic, X for JPEG XR, J for JPEG. Lower case means lossy.
  std::string_view decode = {};
  std::string_view encode = {};
  std::string_view transcode = {};
  size_t batch_size = 0;
  CodingParameters coding = {};
  Rect region = {};
  int reduce = 0;
};

constexpr CodingParameters kTiled{.tile = 1024};

constexpr std::array kIrregularInputs{
    IrregularInput{"tiles32", &kTiles32, 4096, "HcXj", "HC", "JC"},
    IrregularInput{"tiles240", &kTiles240, 256, "hcx", "h", "jX"},
    IrregularInput{"batch1", &kTiles, 32, "hcxj", "H", "", 1},
    IrregularInput{"batch8", &kTiles, 32, "hc", "H", "", 8},
    IrregularInput{"batch64", &kTiles, 64, "hc", "", "", 64},
    IrregularInput{"mixed", &kMixed, 256, "HC", "H"},
    IrregularInput{"blocks32", &kTiles, 256, "h", "H", "", 0, {.block = 32}},
    IrregularInput{"blocks4", &kTiles, 32, "HC", "HC", "", 0, {.block = 4}},
    IrregularInput{"precincts32", &kTiles, 64, "h", "H", "", 0, {.precinct = 32}},
    IrregularInput{"layers12", &kTiles, 64, "c", "c", "C", 0, {.layers = 12, .precinct = 64}},
    IrregularInput{"ycbcr422", &kTiles, 256, "hc", "", "", 0, {.ycbcr422 = true}},
    IrregularInput{"rgb12", &kRgb12, 8, "HcX", "H"},
    IrregularInput{"bands13", &kBands, 32, "HC", "H"},
    IrregularInput{"scene", &kSatelliteScene, 1, "HC", "H", "", 1, kTiled},
    IrregularInput{"glass", &kGlass, 256, "hcxj", "h", "j", 0, {.bpp = 0.05}},
    IrregularInput{
        .name = "crop224", .dataset = &kTiles, .image_count = 256, .decode = "hc", .region = {19, 13, 224, 224}},
    IrregularInput{
        .name = "frame512", .dataset = &k4kFrames, .image_count = 4, .decode = "hxj", .region = {1700, 800, 512, 512}},
    IrregularInput{"scene512", &kSatelliteScene, 1, "HC", "", "", 1, kTiled, {4900, 5900, 512, 512}},
    IrregularInput{.name = "tiles-by4", .dataset = &kTiles, .image_count = 256, .decode = "hcxj", .reduce = 2},
    IrregularInput{"scene-by16", &kSatelliteScene, 1, "HC", "", "", 1, kTiled, {}, 4},
};

void add_irregular_cases(Mode mode, std::string_view mode_name, const IrregularInput& input,
                         std::vector<BenchmarkCase>& cases) {
  const std::string_view decode_feature =
      input.region.width != 0 ? "region" : (input.reduce != 0 ? "reduce" : "decode");
  for (const auto& [feature, coder_codes] :
       {std::pair(decode_feature, input.decode), {"encode", input.encode}, {"transcode", input.transcode}}) {
    for (const char coder_code : coder_codes) {
      const bool lossless = coder_code < 'a';
      const auto has_code = [&](char upper_case) {
        return coder_code == (lossless ? upper_case : upper_case - 'A' + 'a');
      };
      if (has_code('X') && !kHasJxrlib) continue;
      BenchmarkCase benchmark{
          .name = {}, .mode = mode, .dataset = input.dataset, .coding = input.coding, .batch_size = input.batch_size};
      benchmark.coding.ht = has_code('H');
      benchmark.coding.jxr = has_code('X');
      benchmark.coding.jpeg = has_code('J');
      benchmark.coding.lossless = lossless && !has_code('J');
      benchmark.name = format_text("wide/{}/{}/{}/{}/{}", mode_name, feature, get_coder_name(benchmark.coding),
                                   input.name, lossless ? "lossless" : "lossy");
      benchmark.image_count =
          mode == Mode::cpu ? std::max(input.dataset->subset_size, input.batch_size) : input.image_count;
      benchmark.is_encoding = feature == "encode";
      if (feature == "transcode") benchmark.transcoding = lossless ? Transcoding::lossless : Transcoding::lossy;
      if (input.region.width != 0) benchmark.request.region = input.region;
      benchmark.request.reduce = input.reduce;
      cases.push_back(std::move(benchmark));
    }
  }
}

/// Adds a case for each coder's files as one batch on each backend, and a single-core case for each file.
void add_external_file_cases(const std::filesystem::path& directory, std::vector<BenchmarkCase>& cases) {
  std::map<std::string, BenchmarkCase> cases_by_name;
  for (const auto& path : std::set<std::filesystem::path>(std::filesystem::directory_iterator(directory), {})) {
    Coder coder{};
    try {
      coder = info(path).coder;
    } catch (const Error&) {
      continue;  // The file is not a supported image.
    }
    if (coder == Coder::jxr && !kHasJxrlib) continue;
    const CodingParameters coding{
        .ht = coder == Coder::ht, .jxr = coder == Coder::jxr, .jpeg = coder == Coder::jpeg, .is_external = true};
    cases_by_name["field/" + path.filename().string()] = {.name = {}, .coding = coding, .files = {path}};
    for (const auto& [mode_name, mode] : {std::pair("cpu", Mode::cpu), {"gpu", Mode::gpu}}) {
      BenchmarkCase& benchmark =
          cases_by_name[format_text("wide/{}/decode/{}/field", mode_name, get_coder_name(coding))];
      benchmark.mode = mode;
      benchmark.coding = coding;
      benchmark.files.push_back(path);
    }
  }
  for (const auto& [name, benchmark] : cases_by_name) cases.emplace_back(benchmark).name = name;
}

}  // namespace

std::vector<BenchmarkCase> make_all_cases(const std::filesystem::path& external_directory,
                                          const std::filesystem::path& slide_path) {
  std::vector<BenchmarkCase> cases;
  for (const auto& [mode_name, mode, encodes] : kModeSpecs) {
    for (const CodingParameters& coder : kCoders) {
      for (const BatchShape& shape : kBatchShapes) {
        if (!is_applicable(mode, shape, coder) || (encodes && (!shape.has_encode_case || coder.jxr))) continue;
        for (const bool lossless : {true, false}) {
          cases.push_back({.name = format_text("{}/{}/{}/{}", mode_name, get_coder_name(coder), shape.name,
                                               lossless ? "lossless" : "lossy"),
                           .mode = mode,
                           .dataset = shape.dataset,
                           .coding = {.ht = coder.ht,
                                      .lossless = lossless,
                                      .block = shape.block,
                                      .layers = shape.layers,
                                      .ycbcr422 = shape.ycbcr422,
                                      .jxr = coder.jxr},
                           .image_count = mode == Mode::cpu ? shape.dataset->subset_size : shape.image_count,
                           .batch_size = shape.is_single_image ? 1U : 0U,
                           .is_encoding = encodes});
        }
      }
    }
  }
  add_bit_rate_cases(slide_path, cases);
  add_jpeg_cases(Mode::gpu, "gpu", cases);
  add_jpeg_cases(Mode::pinned, "pinned", cases);
  add_jpeg_cases(Mode::device_resident, "kept", cases);
  if (kHasCublas) add_jpeg_cases(Mode::matmul, "matmul", cases);
  add_jpeg_cases(Mode::cpu, "cpu", cases);
  add_jpeg_cases(Mode::threads, "threads", cases);
  add_jpeg_cases(Mode::routing, "auto", cases);
  add_transcode_cases(Mode::gpu, "gpu", cases);
  add_transcode_cases(Mode::cpu, "cpu", cases);
  add_transcode_cases(Mode::routing, "auto", cases);
  for (const IrregularInput& input : kIrregularInputs) add_irregular_cases(Mode::gpu, "gpu", input, cases);
  for (const IrregularInput& input : kIrregularInputs) add_irregular_cases(Mode::cpu, "cpu", input, cases);
  if (!external_directory.empty()) add_external_file_cases(external_directory, cases);
  return cases;
}

}  // namespace subband::bench
