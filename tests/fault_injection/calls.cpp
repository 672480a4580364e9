#include "calls.h"

#include <gtest/gtest.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <memory>
#include <random>

#include "dicom/scanner.h"
#include "kernels/icc_writer.h"
#include "kernels/jpeg_writer.h"
#include "kernels/jxr_writer.h"
#include "runtime/errors.h"

namespace subband::test {
namespace {

using std::literals::operator""s;
using Buffer = std::vector<uint8_t>;

struct TestImage {
  explicit TestImage(int64_t side) : samples(side * side * 3) {
    std::minstd_rand random(1);  // NOLINT(bugprone-random-generator-seed)
    for (size_t index = 0; uint8_t& sample : samples) sample = (index++ / 16) + (random() % 8);
    picture = Picture::of({.data = samples.data(), .shape = {1, side, side, 3}});
  }

  Buffer samples;
  Picture picture;
};

Bytes make_jpeg(TestImage& input) {
  const auto side = static_cast<uint32_t>(input.picture.planes.front().width);
  return write_jpeg(input.samples.data(), side, side, 3, 75);
}

Bytes make_bytes(std::string_view text) {
  const auto buffer = std::make_shared<Buffer>(text.begin(), text.end());
  return {*buffer, buffer};
}

// Returns a lossless JPEG of 16 x 16 equal samples. Its only Huffman code is a 0 bit, for a difference of 0.
Bytes make_lossless_jpeg() {
  const std::string frame_header = "\xFF\xC3\0\x0B\x08\0\x10\0\x10\1\1\x11\0"s;
  const std::string huffman_table = "\xFF\xC4\0\x14\0\1"s + std::string(16, '\0');
  const std::string scan = "\xFF\xDA\0\x08\1\1\0\1\0\0"s + std::string(16 * 16 / 8, '\0');
  return make_bytes("\xFF\xD8" + frame_header + huffman_table + scan + "\xFF\xD9");
}

// Returns the first random codestream that has several tiles, is valid, and can be transcoded.
Bytes make_jxr(int64_t side) {
  const Encoder encoder({.backend = Backend::cpu, .threads = 1});
  for (uint64_t seed = 0;; ++seed) {
    const auto stream = std::make_shared<Buffer>(JxrWriter(seed).make_stream(2, side < 64 ? 1 : 4));
    const Item item{Bytes{*stream, stream}, {}};
    if (!encoder.transcode_batch({&item, 1}).errors.empty()) continue;
    if (const Info header = info(item.source); header.tiles > 1 && std::min(header.width, header.height) >= 16)
      return {*stream, stream};
  }
}

// Returns the path of a memfd that stays open until the process exits.
std::filesystem::path write_memory_file(const Bytes& bytes) {
  const int descriptor = memfd_create("image", 0);
  EXPECT_EQ(write(descriptor, bytes.data.data(), bytes.data.size()), std::ssize(bytes.data));
  return "/proc/self/fd/" + std::to_string(descriptor);
}

const Decoder& get_decoder(Fixture& fixture) {
  if (!fixture.decoder) {
    fixture.decoder.emplace(DecoderOptions{.device = fixture.device,
                                           .backend = fixture.backend,
                                           .threads = fixture.threads,
                                           .scratch_bytes = fixture.scratch_bytes});
  }
  return *fixture.decoder;
}

const Encoder& get_encoder(Fixture& fixture) {
  if (!fixture.encoder) fixture.encoder.emplace(EncoderOptions{.backend = fixture.backend, .threads = fixture.threads});
  return *fixture.encoder;
}

void add_decode_calls(std::vector<ApiCall>& calls, const std::string& format, const Bytes& bytes) {
  const auto add_call = [&](const char* name, const std::vector<Item>& items, bool is_new_to_cuda, auto body) {
    calls.push_back({name + format, items.size(), body, items, is_new_to_cuda});
  };
  const Item item{write_memory_file(bytes), {}};
  const Item truncated{write_memory_file({bytes.data.first(bytes.data.size() - 12), nullptr}), {.partial = true}};
  const std::vector<Item> pair = {item, {bytes, {.reduce = 1}}};
  add_call("Batch", pair, true, [](Fixture& fixture, auto& items) { return get_decoder(fixture).decode_batch(items); });
  add_call("Partial", {truncated}, false,
           [](Fixture& fixture, auto& items) { return get_decoder(fixture).decode(items[0]); });
  add_call("Planes", {item}, format == "Jpeg",
           [](Fixture& fixture, auto& items) { return get_decoder(fixture).decode_planes(items[0]); });
  add_call("Submit", {item}, format == "Ht",
           [](Fixture& fixture, auto& items) { return get_decoder(fixture).submit(std::move(items)).result(); });
  add_call("Prepare", {item}, format == "Ht", [](Fixture& fixture, auto& items) {
    const Decoder& decoder = get_decoder(fixture);
    const Prepared prepared =
        fixture.device == Device::cpu() ? decoder.prepare(items) : decoder.prepare_on_device(items);
    return decoder.submit(prepared.select(std::array{size_t{0}})).result();
  });
  add_call("Windows", {item, item}, false, [](Fixture& fixture, auto& items) {
    if (!fixture.file) fixture.file.emplace(items[0].source, get_decoder(fixture));
    return fixture.file->read_regions(std::array<Request, 2>{{{Rect{1, 1, 4, 4}}, {Rect{4, 5, 12, 11}}}});
  });
  add_call("Transcode", {item}, format == "Classic" || format == "Jpeg", [](Fixture& fixture, auto& items) {
    return get_encoder(fixture).transcode_batch(items, {.verify = fixture.backend == Backend::cpu});
  });
}

// The decoders that `make_files` does not reach: uncompressed samples, and lossless and progressive JPEG.
void add_other_codec_calls(std::vector<ApiCall>& calls, int64_t side) {
  TestImage input(side);
  const auto add_call = [&](const char* name, const Source& source) {
    const auto body = [](Fixture& fixture, auto& items) { return get_decoder(fixture).decode_batch(items); };
    calls.push_back({name, 1, body, {{source, {}}}, true});
  };
  add_call("Raw", make_raw_source(write_memory_file({input.samples, nullptr}), {side, side, 2, {}, 12}));
  const RawLayout filtered{
      .width = side, .height = side, .channels = 3, .chroma_block_width = 2, .has_swapped_bytes = true};
  add_call("RawWithInputFilters", make_raw_source(write_memory_file({input.samples, nullptr}), filtered));
  add_call("LosslessJpeg", make_lossless_jpeg());
  add_call("ProgressiveJpeg", write_jpeg(input.samples.data(), side, side, 3, 75, true));
}

// The plan cache creates a template for the first item, and replaces its geometry for the second.
void add_plan_cache_call(std::vector<ApiCall>& calls, const Bytes& file) {
  const auto body = [](Fixture& fixture, auto& items) { return get_decoder(fixture).decode_batch(items); };
  calls.push_back({"PlanCache", 2, body, {{file, {}}, {file, {Rect{1, 2, 5, 4}}}}});
}

class CopyingDecompressor : public Decompressor {
  [[nodiscard]] size_t decompress(std::span<const uint8_t> stream, const RawLayout&,
                                  std::span<uint8_t> destination) const override {
    std::ranges::copy(stream, destination.begin());
    return stream.size();
  }
};

// Reads a level that is derived from an uncompressed tile, and from a masked and decompressed one that overlaps it.
void add_derived_level_call(std::vector<ApiCall>& calls, int32_t side) {
  const TestImage input(side);
  const TileCoding masked_coding{.mask = std::vector<Rect>{{0, 0, 5, 3}, {2, 3, 9, 4}},
                                 .raw = RawLayout{},
                                 .decompressor = std::make_shared<CopyingDecompressor>()};
  const TileLevel base{side, side, {{0, 0, side, side}, {4, 4, side, side, 0, 0, 0, 1}}, {{0, input.samples.size()}}};
  const TileLevel derived{side / 2, side / 2, {{0, 0, side / 2, side / 2, 0, 0, 0, 2, 0, 0}}, {}};
  const TiledImage slide({.sources = {write_memory_file({input.samples, nullptr})},
                          .codings = {{.raw = RawLayout{}}, masked_coding, {.is_derived = true}},
                          .levels = {base, derived},
                          .channels = 3,
                          .cache_bytes = 0});
  const auto body = [=](Fixture& fixture, auto&) {
    return slide.with(get_decoder(fixture)).read_regions(std::array<Patch, 1>{}, {.level = 1});
  };
  calls.push_back({"DerivedLevel", 1, body, {}, true});
}

// Returns the header of a DICOM file with a sequence, and with one frame in two fragments.
void add_dicom_scan_call(std::vector<ApiCall>& calls) {
  const std::string item = "\xFE\xFF\0\xE0"s;
  const std::string delimiter = "\xFE\xFF\xDD\xE0\0\0\0\0"s;
  const std::string uid = "\x08\0\x18\0UI\x12\0"s + "1.2.3.4.5.6.7.8.90";
  const std::string sequence = "\0\x52\x30\x92SQ\0\0\xFF\xFF\xFF\xFF"s + item + "\x1A\0\0\0"s + uid + delimiter;
  const std::string fragment = item + "\2\0\0\0\xFF\xD8"s;
  const std::string pixels = "\xE0\x7F\x10\0OB\0\0\xFF\xFF\xFF\xFF"s + item + "\0\0\0\0"s + fragment + fragment;
  const Source file = write_memory_file(make_bytes(std::string(128, 0) + "DICM" + uid + sequence + pixels + delimiter));
  const dicom::Query query(
      {{.vr = dicom::make_vr("UI"),
        .paths = {{dicom::kSopInstanceUidTag}, {dicom::kPerFrameGroupsTag, dicom::kSopInstanceUidTag}}}});
  const auto body = [=](Fixture&, auto&) {
    try {
      const dicom::ScannedFile scanned = dicom::scan_file(file, query, {.keeps_header = true, .scans_trailer = true});
      if (scanned.error) throw Error(*scanned.error);
      return make_bytes(scanned.header + scanned.strings.at(0) + std::to_string(scanned.frames.ranges.size()));
    } catch (const std::bad_alloc&) {
      fail_out_of_memory();
    }
  };
  calls.push_back({"DicomScan", 1, body});
}

void add_tiled_image_call(std::vector<ApiCall>& calls, const std::vector<Bytes>& files, int32_t side) {
  const TileLevel level{2 * side,
                        side,
                        {{0, 0, side, side}, {side, 0, side, side, 0, 0, 1, 0, 1}},
                        {{0, files[0].data.size()}, {0, files[2].data.size()}}};
  // If one patch fails, the other is read alone, and its entries in the tile cache would count as leaks.
  const TiledImage slide({.sources = {write_memory_file(files[0]), write_memory_file(files[2])},
                          .levels = {level},
                          .channels = 3,
                          .cache_bytes = 0});
  const auto body = [=](Fixture& fixture, auto&) {
    return slide.with(get_decoder(fixture))
        .read_regions(std::array<Patch, 2>{{{Rect{1, 1, 8, 8}}, {Rect{side - 4, 0, 8, 8}}}});
  };
  calls.push_back({"Slide", 2, body, {}, true});
}

void add_processing_call(std::vector<ApiCall>& calls, int64_t side) {
  TestImage input(side);
  input.picture.icc = write_wide_gamut_profile(false);
  const ImageFile file(Encoder({.backend = Backend::cpu, .threads = 1}).encode(input.picture));
  const Rescale rescale{.table = std::make_shared<LookupTable>(LookupTable{0, {9, 50, 200}})};
  const std::array<Request, 3> requests{{{.processing = {.size = Size{7, 9}, .srgb = true}},
                                         {.processing = {.size = Size{7, 9}, .rescale = rescale}},
                                         {.processing = {.window = Window{8, 16}}}}};
  const auto body = [=](Fixture& fixture, auto&) { return file.with(get_decoder(fixture)).read_regions(requests); };
  calls.push_back({"Processing", requests.size(), body, {}, true});
}

void add_encode_calls(std::vector<ApiCall>& calls, int64_t side) {
  const auto input = std::make_shared<TestImage>(side);
  const auto add_call = [&](const char* name, bool is_new_to_cuda, const auto& configure) {
    EncodeOptions options;
    options.levels = 1;
    configure(options);
    const auto body = [=](Fixture& fixture, auto&) {
      return get_encoder(fixture).encode_batch(std::span(&input->picture, 1), options);
    };
    calls.push_back({name, 1, body, {}, is_new_to_cuda});
  };
  add_call("EncodeHt", true, [](EncodeOptions& options) { options.tlm = true; });
  add_call("EncodeLayers", true, [](EncodeOptions& options) { options.coder = Coder::classic, options.layers = 2; });
  add_call("EncodeHtWithRateControl", false, [&](EncodeOptions& options) { options.bpp = side < 64 ? 9 : 2; });
  add_call("EncodeClassicWithRateControl", false,
           [&](EncodeOptions& options) { options.coder = Coder::classic, options.bpp = side < 64 ? 9 : 2; });
  calls.push_back(
      {"EncodeOne", 1, [=](Fixture& fixture, auto&) { return get_encoder(fixture).encode(input->picture); }});
}

// The emulator's device memory is host memory.
Buffer copy_samples(const Tensor& tensor, size_t image) {
  const uint8_t* const begin = static_cast<const uint8_t*>(tensor.data) + (image * tensor.image_bytes());
  return {begin, begin + tensor.image_bytes()};
}

}  // namespace

std::vector<Bytes> make_files(int64_t side) {
  TestImage input(side);
  const Encoder encoder({.backend = Backend::cpu, .threads = 1});
  EncodeOptions options;
  options.levels = 2;
  const Bytes ht = encoder.encode(input.picture, options);
  options.coder = Coder::classic;
  options.levels = 1;
  options.layers = 2;
  options.tile = {side, side / 2};
  options.tlm = options.plt = true;
  return {ht, encoder.encode(input.picture, options), make_jpeg(input), make_jxr(side)};
}

std::vector<ApiCall> make_calls(int64_t side) {
  std::vector<ApiCall> calls;
  const std::vector<Bytes> files = make_files(side);
  for (size_t index = 0; const char* format : {"Ht", "Classic", "Jpeg", "Jxr"})
    add_decode_calls(calls, format, files[index++]);
  add_plan_cache_call(calls, files[0]);
  add_tiled_image_call(calls, files, static_cast<int32_t>(side));
  add_derived_level_call(calls, static_cast<int32_t>(side));
  add_other_codec_calls(calls, side);
  add_dicom_scan_call(calls);
  add_processing_call(calls, side);
  add_encode_calls(calls, side);
  return calls;
}

ApiCall make_tile_cache_call() {
  constexpr int32_t kSide = 16;
  TestImage input(kSide);
  const Bytes tile = make_jpeg(input);
  const TileMap map{.sources = {write_memory_file(tile)},
                    .levels = {{kSide, kSide, {{0, 0, kSide, kSide}}, {{0, tile.data.size()}}}},
                    .channels = 3,
                    .cache_bytes = 1 << 20};
  const auto copy_map = [=] {
    try {
      return TileMap(map);
    } catch (const std::bad_alloc&) {
      fail_out_of_memory();
    }
  };
  const auto body = [=](Fixture& fixture, auto&) {
    if (!fixture.cached_slide) fixture.cached_slide.emplace(copy_map(), get_decoder(fixture));
    const auto read_patch = [&](int64_t x) {
      return fixture.cached_slide->read_regions(std::array<Patch, 1>{{{Rect{x, 1, 4, 4}}}});
    };
    // The first read records the tile, the second caches it, and the third is a hit.
    for (const int64_t x : {0, 4}) static_cast<void>(read_patch(x));
    return read_patch(8);
  };
  return {"TileCache", 1, body};
}

ApiCall make_tile_batches_call() {
  constexpr int32_t kSide = 56;
  // Only a batch in pinned memory gets a thread, and that requires more than 256 KiB. So the rows are padded.
  constexpr uint64_t kRowStride = 5000;
  constexpr uint64_t kTileBytes = kSide * kRowStride;
  const TestImage input(306);
  const TileLevel level{.width = 3 * kSide,
                        .height = kSide,
                        .tiles = {{.width = kSide, .height = kSide}},
                        .ranges = {{0, kTileBytes}, {100, kTileBytes}, {200, kTileBytes}},
                        .is_grid = true};
  const TiledImage slide({.sources = {write_memory_file({input.samples, nullptr})},
                          .codings = {{.raw = RawLayout{.row_stride_bits = 8 * kRowStride}}},
                          .levels = {level},
                          .channels = 3});
  const auto body = [=](Fixture& fixture, auto&) {
    return slide.with(get_decoder(fixture)).read_regions(std::array<Patch, 1>{});
  };
  return {"TileBatches", 1, body};
}

ItemResults ApiCall::run(Fixture& fixture) const {
  std::vector<Item> source_copies = sources;
  return get_results(invoke(fixture, source_copies));
}

ReturnValue ApiCall::invoke(Fixture& fixture, std::vector<Item>& source_copies) const try {
  return body(fixture, source_copies);
} catch (const Error& error) {
  return error;
}

ItemResults ApiCall::get_results(const ReturnValue& return_value) const {
  ItemResults results(item_count);
  std::vector<int> occurrences(item_count);
  const auto set_result = [&](size_t index, auto value) { results.at(index) = std::move(value), ++occurrences[index]; };
  const auto set_file = [&](size_t index, const Bytes& file) {
    if (!file.data.empty()) set_result(index, Buffer(file.data.begin(), file.data.end()));
  };
  std::visit(
      [&]<class T>(const T& result) {
        if constexpr (std::is_same_v<T, Batch>) {
          for (const Group& group : result.groups) {
            EXPECT_EQ(group.tensor.images(), std::ssize(group.indices));
            for (size_t row = 0; const size_t index : group.indices)
              set_result(index, copy_samples(group.tensor, row++));
          }
          for (const GroupError& error : result.group_errors) {
            for (const size_t index : error.indices) set_result(index, error.code);
          }
        } else if constexpr (std::is_same_v<T, Image>) {
          Buffer samples_of_all_planes;
          for (const Tensor& tensor : result.tensors)
            std::ranges::copy(copy_samples(tensor, 0), std::back_inserter(samples_of_all_planes));
          set_result(0, samples_of_all_planes);
        } else if constexpr (std::is_same_v<T, Bytes>) {
          set_file(0, result);
        } else if constexpr (std::is_same_v<T, Error>) {
          for (size_t index = 0; index < item_count; ++index) set_result(index, result.code());
        } else {
          for (size_t index = 0; index < result.outputs.size(); ++index) set_file(index, result.outputs[index]);
        }
        if constexpr (requires { result.errors; }) {
          for (const ItemError& error : result.errors) set_result(error.index, error.code);
        }
      },
      return_value);
  EXPECT_EQ(occurrences, std::vector<int>(item_count, 1));
  return results;
}

}  // namespace subband::test
