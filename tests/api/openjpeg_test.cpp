// Tests of the drop-in libopenjp2 through openjpeg.h. tests/python/test_openjpeg.py compares it with the real library.
#include <gtest/gtest.h>

#include <array>
#include <cmath>
#include <cstdlib>
#include <functional>
#include <random>

#include "api/openjpeg_client.h"
#include "base/geometry.h"
#include "subband/encoder.h"

namespace subband::openjpeg {
namespace {

using Random = std::mt19937;

uint32_t draw_in_range(Random& random, uint32_t min_value, uint32_t max_value) {
  return min_value + (random() % (max_value - min_value + 1));
}

#define EXPECT_ERROR(client, call, text)                            \
  do {                                                              \
    (client).errors.clear();                                        \
    EXPECT_FALSE(call);                                             \
    EXPECT_TRUE((client).errors.contains(text)) << (client).errors; \
  } while (false)

// An image whose samples are a function of their position, and the parameters to encode it with.
struct EncodeCase {
  EncodeCase() { opj_set_default_encoder_parameters(&parameters); }

  void add_components(size_t count, uint32_t bits, bool is_signed = false, uint32_t dx = 1, uint32_t dy = 1) {
    opj_image_cmptparm_t component{};
    component.dx = dx;
    component.dy = dy;
    component.prec = bits;
    component.sgnd = is_signed ? 1 : 0;
    components.insert(components.end(), count, component);
    component.w = get_sample_box(bounds, components.size() - 1).x.size();
    component.h = get_sample_box(bounds, components.size() - 1).y.size();
    std::fill_n(components.rbegin(), count, component);
  }

  void set_tile_size(int width, int height) {
    parameters.tile_size_on = OPJ_TRUE;
    parameters.cp_tdx = width;
    parameters.cp_tdy = height;
  }

  [[nodiscard]] Box get_sample_box(Box area, size_t index) const {
    const opj_image_cmptparm_t& component = components[index];
    return {{ceil_div(area.x.begin, component.dx), ceil_div(area.x.end, component.dx)},
            {ceil_div(area.y.begin, component.dy), ceil_div(area.y.end, component.dy)}};
  }

  [[nodiscard]] Planes make_planes(Box area) const {
    Planes planes(components.size());
    for (size_t index = 0; index < components.size(); ++index) {
      const Box box = get_sample_box(area, index);
      const double range = std::ldexp(1, static_cast<int>(components[index].prec));
      for (uint32_t y = box.y.begin; y < box.y.end; ++y) {
        for (uint32_t x = box.x.begin; x < box.x.end; ++x) {
          const uint32_t hash = (x * 2654435761U ^ y * 2246822519U ^ index) * 3266489917U;
          const double value = 0.4 + (0.39 * std::sin((x / 9.0) + (y / 14.0))) + (0.2 * hash / 0x1p32);
          planes[index].push_back(static_cast<int32_t>(std::floor(range * (value - (0.5 * components[index].sgnd)))));
        }
      }
    }
    return planes;
  }

  // Returns the samples of `area` as opj_write_tile and opj_decode_tile_data pack them.
  [[nodiscard]] FileBytes pack_samples(Box area) const {
    FileBytes bytes;
    for (size_t index = 0; const auto& plane : make_planes(area)) {
      const uint32_t bits = components[index++].prec;
      for (const int32_t sample : plane) {
        for (uint32_t shift = 0; shift < (bits > 16 ? 32 : bits); shift += 8) bytes.push_back(sample >> shift);
      }
    }
    return bytes;
  }

  [[nodiscard]] std::vector<Box> list_tiles() const {
    if (parameters.tile_size_on == 0) return {bounds};
    std::vector<Box> tiles;
    for (uint32_t y = parameters.cp_ty0; y < bounds.y.end; y += parameters.cp_tdy) {
      for (uint32_t x = parameters.cp_tx0; x < bounds.x.end; x += parameters.cp_tdx)
        tiles.push_back(intersect(bounds, {{x, x + parameters.cp_tdx}, {y, y + parameters.cp_tdy}}));
    }
    return tiles;
  }

  bool setup_encoder(TestClient& client) {
    client.image = opj_image_create(components.size(), components.data(), color_space);
    client.image->x0 = bounds.x.begin;
    client.image->y0 = bounds.y.begin;
    client.image->x1 = bounds.x.end;
    client.image->y1 = bounds.y.end;
    for (size_t index = 0; const auto& plane : make_planes(bounds))
      std::ranges::copy(plane, client.image->comps[index++].data);
    return opj_setup_encoder(client.codec, &parameters, client.image) != 0 &&
           opj_encoder_set_extra_options(client.codec, extra_options.data()) != 0;
  }

  bool start_compress(TestClient& client) {
    return setup_encoder(client) && opj_start_compress(client.codec, client.image, client.stream) != 0;
  }

  FileBytes encode(bool uses_tiles = false) {
    TestClient client(format);
    bool succeeded = start_compress(client);
    if (uses_tiles) {
      for (uint32_t index = 0; const Box tile : list_tiles()) {
        FileBytes bytes = pack_samples(tile);
        bytes.reserve(1);
        succeeded = succeeded && opj_write_tile(client.codec, index++, bytes.data(), bytes.size(), client.stream) != 0;
      }
    } else {
      succeeded = succeeded && opj_encode(client.codec, client.stream) != 0;
    }
    EXPECT_TRUE(succeeded && opj_end_compress(client.codec, client.stream) != 0) << client.errors;
    EXPECT_EQ(client.position, client.file.size());
    return client.file;
  }

  Box bounds{{0, 96}, {0, 80}};
  std::vector<opj_image_cmptparm_t> components;
  OPJ_COLOR_SPACE color_space = OPJ_CLRSPC_UNSPECIFIED;
  OPJ_CODEC_FORMAT format = OPJ_CODEC_J2K;
  opj_cparameters_t parameters{};
  std::array<const char*, 3> extra_options{};
};

EncodeCase make_rgb_case() {
  EncodeCase source;
  source.add_components(3, 8);
  source.parameters.tcp_mct = 1;
  return source;
}

EncodeCase draw_lossless_case(Random& random) {
  const auto draw = [&](uint32_t min_value, uint32_t max_value) {
    return static_cast<int>(draw_in_range(random, min_value, max_value));
  };
  EncodeCase source;
  for (Range* range : {&source.bounds.x, &source.bounds.y}) {
    range->begin = draw(0, 1) * draw(0, 9);
    range->end = range->begin + draw(3, 50);
  }
  source.add_components(draw(1, 3), draw(1, 16), draw(0, 1) != 0);
  source.add_components(draw(0, 2), draw(1, 24), draw(0, 1) != 0, draw(1, 2), draw(1, 2));
  source.format = draw(0, 1) != 0 ? OPJ_CODEC_JP2 : OPJ_CODEC_J2K;
  opj_cparameters_t& parameters = source.parameters;
  if (draw(0, 3) != 0) source.set_tile_size(draw(10, 40), draw(10, 40));
  parameters.cp_tx0 = draw(0, source.bounds.x.begin);
  parameters.cp_ty0 = draw(0, source.bounds.y.begin);
  parameters.numresolution = draw(1, 4);
  parameters.prog_order = static_cast<OPJ_PROG_ORDER>(draw(0, 4));
  parameters.tcp_mct = static_cast<char>(draw(0, 1));
  parameters.csty = draw(0, 7);
  parameters.res_spec = 1;
  parameters.prcw_init[0] = parameters.prch_init[0] = 32;
  parameters.tcp_numlayers = draw(0, 2);
  parameters.cp_disto_alloc = 1;
  if (parameters.tcp_numlayers == 2) parameters.tcp_rates[0] = 4;
  if (draw(0, 1) != 0) source.extra_options = {"TLM=YES", "PLT=YES", nullptr};
  return source;
}

Planes decode_file(const EncodeCase& source, const FileBytes& file, uint32_t layer_count = 0) {
  TestClient client(source.format, file);
  opj_dparameters_t parameters;
  opj_set_default_decoder_parameters(&parameters);
  parameters.cp_layer = layer_count;
  opj_setup_decoder(client.codec, &parameters);
  if (client.read_header() && client.decode()) return client.copy_planes();
  ADD_FAILURE() << client.errors;
  return {};
}

double compute_8_bit_psnr(const Planes& expected, const Planes& actual) {
  double squared_error = 0;
  double count = 0;
  for (size_t plane = 0; plane < expected.size(); ++plane) {
    for (size_t index = 0; index < expected[plane].size(); ++index, ++count)
      squared_error += std::pow(expected[plane][index] - actual.at(plane).at(index), 2);
  }
  return 10 * std::log10(255 * 255 * count / squared_error);
}

void expect_packed_tiles(const EncodeCase& source, TestClient& client) {
  const std::vector<Box> tiles = source.list_tiles();
  for (uint32_t expected_index = 0;; ++expected_index) {
    uint32_t index = 0;
    uint32_t size = 0;
    uint32_t component_count = 0;
    std::array<int32_t, 4> corners{};
    OPJ_BOOL has_tile = 0;
    ASSERT_TRUE(opj_read_tile_header(client.codec, client.stream, &index, &size, corners.data(), &corners[1],
                                     &corners[2], &corners[3], &component_count, &has_tile));
    ASSERT_EQ(has_tile != 0, expected_index < tiles.size());
    if (has_tile == 0) return;
    ASSERT_EQ(index, expected_index);
    EXPECT_EQ(corners[0], tiles[index].x.begin);
    EXPECT_EQ(corners[3], tiles[index].y.end);
    FileBytes bytes(size);
    ASSERT_TRUE(opj_decode_tile_data(client.codec, index, bytes.data(), size, client.stream)) << client.errors;
    EXPECT_EQ(bytes, source.pack_samples(tiles[index]));
  }
}

TEST(OpenJpeg, RoundTripsAnyLosslessLayoutThroughEachInterface) {
  for (uint32_t seed = 0; seed < 60; ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    EncodeCase source = draw_lossless_case(random);
    const FileBytes file = source.encode();
    EXPECT_EQ(source.encode(true), file);

    TestClient client(source.format, file, seed % 2 == 0);
    opj_codec_set_threads(client.codec, static_cast<int>(seed % 3));
    ASSERT_TRUE(client.read_header()) << client.errors;
    expect_packed_tiles(source, client);
    ASSERT_TRUE(client.decode()) << client.errors;
    EXPECT_EQ(client.copy_planes(), source.make_planes(source.bounds));
    const std::vector<Box> tiles = source.list_tiles();
    for (int iteration = 0; iteration < 3; ++iteration) {
      // GDAL reuses the codec and the image, and moves the file position between calls.
      client.position = random() % file.size();
      Box area;
      for (const auto axis : {&Box::x, &Box::y}) {
        (area.*axis).begin = draw_in_range(random, (source.bounds.*axis).begin, (source.bounds.*axis).end - 1);
        (area.*axis).end = draw_in_range(random, (area.*axis).begin + 1, (source.bounds.*axis).end);
      }
      ASSERT_TRUE(opj_set_decode_area(client.codec, client.image, area.x.begin, area.y.begin, area.x.end, area.y.end));
      ASSERT_TRUE(client.decode()) << client.errors;
      EXPECT_EQ(client.copy_planes(), source.make_planes(area));
      const uint32_t tile = random() % tiles.size();
      ASSERT_TRUE(opj_get_decoded_tile(client.codec, client.stream, client.image, tile)) << client.errors;
      EXPECT_EQ(client.copy_planes(), source.make_planes(tiles[tile]));
    }

    opj_codestream_info_v2_t* info = opj_get_cstr_info(client.codec);
    EXPECT_EQ(info->tw * info->th, tiles.size());
    EXPECT_EQ(info->tx0, source.parameters.cp_tx0);
    EXPECT_EQ(info->m_default_tile_info.csty, source.parameters.csty);
    EXPECT_EQ(info->m_default_tile_info.prg, source.parameters.prog_order);
    EXPECT_EQ(info->m_default_tile_info.tccp_info->numresolutions, source.parameters.numresolution);
    opj_destroy_cstr_info(&info);
    EXPECT_EQ(info, nullptr);
  }
}

TEST(OpenJpeg, RewritesHeadersAfterSeveralBatchesOfTiles) {
  EncodeCase source;
  source.add_components(3, 8);
  source.set_tile_size(4, 5);
  source.parameters.numresolution = 1;
  source.format = OPJ_CODEC_JP2;
  source.extra_options = {"TLM=YES"};
  EXPECT_EQ(decode_file(source, source.encode(true)), source.make_planes(source.bounds));

  TestClient client(source.format, {}, false);
  ASSERT_TRUE(source.start_compress(client));
  EXPECT_ERROR(client, opj_encode(client.codec, client.stream), "no seek function");
}

TEST(OpenJpeg, MeetsRateAndPsnrTargetsOfEachLayer) {
  for (const int irreversible : {0, 1}) {
    EncodeCase source = make_rgb_case();
    const Planes expected = source.make_planes(source.bounds);
    opj_cparameters_t& parameters = source.parameters;
    parameters.irreversible = irreversible;
    parameters.cp_disto_alloc = parameters.tcp_numlayers = 1;
    parameters.tcp_rates[0] = 10;
    const size_t max_size = 3 * source.bounds.area() / 10;
    const size_t size = source.encode().size();
    EXPECT_LE(size, max_size);
    EXPECT_GE(size, max_size * 97 / 100);
    parameters.max_cs_size = 1000;
    EXPECT_LE(source.encode().size(), 1000);

    parameters.max_cs_size = 0;
    parameters.cp_fixed_quality = 1;
    parameters.tcp_numlayers = 3;
    std::ranges::copy(std::array{27.F, 33.F, 39.F}, parameters.tcp_distoratio);
    const FileBytes file = source.encode();
    for (uint32_t layer = 0; layer < 3; ++layer) {
      EXPECT_NEAR(compute_8_bit_psnr(expected, decode_file(source, file, layer + 1)), parameters.tcp_distoratio[layer],
                  1);
    }
  }
}

// The samples lie around a bit-plane boundary, so refining that bit-plane alone would lower the PSNR to 25 dB.
TEST(OpenJpeg, DoesNotFillALayerWithPassesThatAddError) {
  EncodeCase source;
  source.bounds = {{0, 32}, {0, 32}};
  source.add_components(1, 8);
  source.parameters.numresolution = 1;
  Planes planes = source.make_planes(source.bounds);
  for (int32_t& sample : planes[0]) sample = 30 + (sample % 4);
  for (int size = 160; size < 600; size += 20) {
    source.parameters.max_cs_size = size;
    TestClient client(source.format);
    ASSERT_TRUE(source.setup_encoder(client));
    std::ranges::copy(planes[0], client.image->comps[0].data);
    ASSERT_TRUE(opj_start_compress(client.codec, client.image, client.stream) &&
                opj_encode(client.codec, client.stream));
    EXPECT_GT(compute_8_bit_psnr(planes, decode_file(source, client.file)), 35) << size;
  }
}

TEST(OpenJpeg, DecodesSelectedComponentsWithoutTheMct) {
  EncodeCase source = make_rgb_case();
  source.add_components(1, 12, false, 2, 2);
  source.set_tile_size(50, 50);
  const Planes planes = source.make_planes(source.bounds);
  std::vector<int32_t> luma;
  for (size_t index = 0; index < planes[0].size(); ++index)
    luma.push_back((planes[0][index] + (2 * planes[1][index]) + planes[2][index]) / 4);
  TestClient client(source.format, source.encode());
  ASSERT_TRUE(client.read_header());
  EXPECT_ERROR(client, opj_set_decoded_components(client.codec, 2, std::array{1U, 1U}.data(), 0), "comps_indices");
  EXPECT_ERROR(client, opj_set_decoded_components(client.codec, 0, nullptr, 1), "apply_color_transforms");
  ASSERT_TRUE(opj_set_decoded_components(client.codec, 2, std::array{3U, 0U}.data(), 0));
  ASSERT_TRUE(client.decode()) << client.errors;
  EXPECT_EQ(client.copy_planes(), (Planes{planes[3], luma}));
  ASSERT_TRUE(opj_set_decoded_components(client.codec, 0, nullptr, 0));
  ASSERT_TRUE(client.decode());
  EXPECT_EQ(client.copy_planes(), planes);
}

TEST(OpenJpeg, DecodesWindowsOfAnHtTileAndReadsOnlyTheirBytes) {
  EncodeCase source;
  source.bounds = {{0, 640}, {0, 640}};
  source.add_components(1, 12);
  const Planes planes = source.make_planes(source.bounds);
  Picture picture;
  picture.planes = {{.data = planes[0].data(),
                     .width = 640,
                     .height = 640,
                     .row_stride = int64_t{4} * 640,
                     .pixel_stride = 4,
                     .sample_bytes = 4,
                     .bits = 12}};
  const Bytes file = Encoder({.backend = Backend::cpu}).encode(picture);
  TestClient client(OPJ_CODEC_JP2, file.data);
  ASSERT_TRUE(client.read_header());
  ASSERT_TRUE(opj_set_decode_area(client.codec, client.image, 600, 590, 640, 700));
  EXPECT_TRUE(client.warnings.contains("clipped"));
  ASSERT_TRUE(client.decode());
  EXPECT_EQ(client.copy_planes(), source.make_planes({{600, 640}, {590, 640}}));
  EXPECT_LT(client.bytes_read, file.data.size() / 2);
}

TEST(OpenJpeg, DecodesARasterOfWindowsWithReadAhead) {
  EncodeCase source;
  source.bounds = {{3, 150}, {2, 70}};
  source.add_components(1, 8);
  source.add_components(1, 10, true, 2, 3);
  const FileBytes file = source.encode();
  TestClient client(source.format, file);
  ASSERT_TRUE(client.read_header());
  int cached_window_count = 0;
  for (uint32_t y = 2, index = 0; y < 70; y += 13) {
    for (uint32_t x = 3; x < 150; x += 21, ++index) {
      // A decoder's first window is never read ahead, so a new one gives the expected samples.
      TestClient reference(source.format, file);
      ASSERT_TRUE(reference.read_header());
      const size_t previous_bytes_read = client.bytes_read;
      for (const TestClient* decoder : {&client, &reference}) {
        ASSERT_TRUE(opj_set_decoded_resolution_factor(decoder->codec, index < 24 ? 0 : 1));
        ASSERT_TRUE(opj_set_decode_area(decoder->codec, decoder->image, x, y, x + 21, y + 13) && decoder->decode());
      }
      EXPECT_EQ(client.copy_planes(), reference.copy_planes()) << index;
      cached_window_count += client.bytes_read == previous_bytes_read ? 1 : 0;
    }
  }
  EXPECT_GE(cached_window_count, 30);
}

TEST(OpenJpeg, AcceptsTruncationOnlyOutsideStrictMode) {
  EncodeCase source = make_rgb_case();
  const FileBytes file = source.encode();
  for (const bool can_seek : {false, true}) {
    // The declared length is that of the complete file.
    TestClient client(source.format, file, can_seek);
    client.file.resize(file.size() / 2);
    ASSERT_TRUE(client.read_header());
    EXPECT_ERROR(client, client.decode(), "truncated");
    EXPECT_EQ(client.image->comps[0].data, nullptr);
    opj_decoder_set_strict_mode(client.codec, OPJ_FALSE);
    ASSERT_TRUE(client.decode()) << client.errors;
    EXPECT_TRUE(client.warnings.contains("partial"));
    EXPECT_GT(compute_8_bit_psnr(source.make_planes(source.bounds), client.copy_planes()), 20);
  }
}

TEST(OpenJpeg, DecodesOnlyTheCompleteTilesOfATruncatedStreamInStrictMode) {
  EncodeCase source = make_rgb_case();
  source.set_tile_size(48, 40);
  source.parameters.tp_on = 1;
  source.parameters.tp_flag = 'R';
  const std::vector<Box> tiles = source.list_tiles();
  for (const OPJ_CODEC_FORMAT format : {OPJ_CODEC_J2K, OPJ_CODEC_JP2}) {
    source.format = format;
    const FileBytes file = source.encode();
    // The last tile-part of tile 1 starts with this SOT marker segment, except for Psot.
    auto sot = file.begin();
    const std::array<uint8_t, 6> prefix{0xFF, 0x90, 0, 10, 0, 1};
    do sot = std::search(sot + 1, file.end(), prefix.begin(), prefix.end());
    while (sot[10] + 1 != sot[11]);
    for (const int offset : {0, 5, 100}) {
      TestClient client(format, FileBytes(file.begin(), sot + offset));
      ASSERT_TRUE(client.read_header());
      ASSERT_TRUE(opj_get_decoded_tile(client.codec, client.stream, client.image, 0)) << client.errors;
      EXPECT_EQ(client.copy_planes(), source.make_planes(tiles[0]));
      for (const uint32_t tile : {1, 2})
        EXPECT_FALSE(opj_get_decoded_tile(client.codec, client.stream, client.image, tile)) << offset;
      ASSERT_TRUE(opj_set_decode_area(client.codec, client.image, 0, 0, 49, 40));
      EXPECT_FALSE(client.decode()) << offset;
    }
  }
}

// libvips reads these samples. Under ASan, a plane without them aborts.
TEST(OpenJpeg, PadsPlanesToTheRequestedSizeInAnImageWithAnOffset) {
  EncodeCase source;
  source.bounds = {{17, 96}, {12, 80}};
  source.add_components(1, 8);
  source.set_tile_size(37, 37);
  TestClient client(source.format, source.encode());
  const auto expect_padding = [&](size_t side) {
    const opj_image_comp_t& component = client.image->comps[0];
    const size_t sample_count = size_t{component.w} * component.h;
    EXPECT_EQ(std::count(component.data + sample_count, component.data + (side * side), 0), side * side - sample_count);
    EXPECT_EQ(client.copy_planes(), source.make_planes({{17, client.image->x1}, {12, client.image->y1}}));
  };
  ASSERT_TRUE(client.read_header() && opj_get_decoded_tile(client.codec, client.stream, client.image, 0));
  expect_padding(37);
  ASSERT_TRUE(opj_set_decode_area(client.codec, client.image, 0, 0, 60, 60) && client.decode());
  expect_padding(60);
}

TEST(OpenJpeg, RejectsInvalidDecodingCalls) {
  EXPECT_EQ(opj_create_decompress(OPJ_CODEC_JPT), nullptr);
  EXPECT_FALSE(opj_decode(nullptr, nullptr, nullptr));
  EncodeCase source = make_rgb_case();
  const FileBytes file = source.encode();
  TestClient wrong_format(OPJ_CODEC_JP2, file);
  EXPECT_ERROR(wrong_format, wrong_format.read_header(), "raw codestream");
  EXPECT_EQ(wrong_format.image, nullptr);

  TestClient client(source.format, file);
  EXPECT_ERROR(client, opj_get_cstr_info(client.codec), "opj_read_header");
  ASSERT_TRUE(client.read_header());
  EXPECT_ERROR(client, opj_encode(client.codec, client.stream), "opj_create_compress");
  EXPECT_ERROR(client, opj_decode(client.codec, nullptr, client.image), "p_stream is null");
  EXPECT_ERROR(client, opj_set_decoded_resolution_factor(client.codec, 6), "0 to 5");
  EXPECT_ERROR(client, opj_set_decode_area(client.codec, client.image, 96, 0, 100, 10), "outside");
  EXPECT_ERROR(client, opj_set_decode_area(client.codec, client.image, 0, 0, -1, 10), "negative");
  EXPECT_ERROR(client, opj_get_decoded_tile(client.codec, client.stream, client.image, 1), "tile_index is 1");
  uint8_t byte = 0;
  EXPECT_ERROR(client, opj_decode_tile_data(client.codec, 0, &byte, 1, client.stream), "data size is 1");
  EXPECT_ERROR(client, opj_get_cstr_index(client.codec), "opj_get_cstr_index is not supported");
  client.file.resize(file.size() / 2);
  EXPECT_ERROR(client, client.decode(), "cannot be read");
  client.file = file;
  ASSERT_TRUE(client.decode()) << client.errors;
  EXPECT_EQ(client.copy_planes(), source.make_planes(source.bounds));
}

TEST(OpenJpeg, RejectsEncodingParametersByName) {
  const std::vector<std::pair<const char*, std::function<void(opj_cparameters_t&)>>> cases{
      {"mode", [](auto& parameters) { parameters.mode = 1; }},
      {"roi_compno", [](auto& parameters) { parameters.roi_compno = parameters.roi_shift = 1; }},
      {"cp_fixed_alloc", [](auto& parameters) { parameters.cp_fixed_alloc = 1; }},
      {"opj_set_MCT", [](auto& parameters) { EXPECT_FALSE(opj_set_MCT(&parameters, nullptr, nullptr, 3)); }},
      {"rsiz", [](auto& parameters) { parameters.rsiz = OPJ_PROFILE_IMF_2K; }},
      {"max_comp_size", [](auto& parameters) { parameters.max_comp_size = 1000; }},
      {"tp_flag", [](auto& parameters) { parameters.tp_on = 1; }},
      {"numresolution", [](auto& parameters) { parameters.numresolution = 34; }},
      {"tcp_numlayers", [](auto& parameters) { parameters.tcp_numlayers = 101; }},
      {"res_spec", [](auto& parameters) { parameters.csty = 1; }},
      {"numpocs", [](auto& parameters) { parameters.numpocs = 33; }},
      {"block", [](auto& parameters) { parameters.cblockw_init = 48; }},
      {"tile", [](auto& parameters) { parameters.tile_size_on = 1; }}};
  for (const auto& [name, change] : cases) {
    EncodeCase source = make_rgb_case();
    change(source.parameters);
    TestClient client(source.format);
    EXPECT_ERROR(client, source.setup_encoder(client), name);
    // Pillow and GDCM ignore the result of opj_setup_encoder.
    EXPECT_ERROR(client, opj_start_compress(client.codec, client.image, client.stream), "opj_setup_encoder");
  }
  TestClient client(OPJ_CODEC_J2K);
  const std::array<const char*, 2> options{"GUARD_BITS=1"};
  EXPECT_ERROR(client, opj_encoder_set_extra_options(client.codec, options.data()), "GUARD_BITS");
}

TEST(OpenJpeg, NeverReportsSuccessForAnIncompleteFile) {
  EncodeCase source = make_rgb_case();
  source.set_tile_size(48, 80);
  FileBytes bytes = source.pack_samples(source.list_tiles()[0]);
  TestClient client(source.format);
  const auto write_tile = [&](uint32_t index, size_t size) {
    return opj_write_tile(client.codec, index, bytes.data(), size, client.stream);
  };
  ASSERT_TRUE(source.start_compress(client));
  EXPECT_ERROR(client, write_tile(1, bytes.size()), "raster order");
  EXPECT_ERROR(client, write_tile(0, bytes.size() - 1), "data size");
  ASSERT_TRUE(write_tile(0, bytes.size()));
  EXPECT_ERROR(client, opj_end_compress(client.codec, client.stream), "only 1 of 2 tiles");
  client.capacity = 1000;
  EXPECT_ERROR(client, write_tile(1, bytes.size()), "failed at byte 1000");
  EXPECT_ERROR(client, opj_end_compress(client.codec, client.stream), "has failed");

  TestClient out_of_range(source.format);
  ASSERT_TRUE(source.setup_encoder(out_of_range));
  out_of_range.image->comps[2].data[5] = 256;
  ASSERT_TRUE(opj_start_compress(out_of_range.codec, out_of_range.image, out_of_range.stream));
  EXPECT_ERROR(out_of_range, opj_encode(out_of_range.codec, out_of_range.stream), "8 bits");
}

// libvips does this. Under ASan, a mismatch of allocator and deallocator aborts.
TEST(OpenJpeg, EncodesAndDestroysAnImageThatTheClientAllocated) {
  // NOLINTBEGIN(*-no-malloc)
  TestClient client(OPJ_CODEC_JP2);
  opj_image_t& image = *(client.image = static_cast<opj_image_t*>(std::calloc(1, sizeof(opj_image_t))));
  image.comps = static_cast<opj_image_comp_t*>(std::calloc(2, sizeof(opj_image_comp_t)));
  // NOLINTEND(*-no-malloc)
  image.numcomps = 2;
  image.x1 = image.y1 = 4;
  image.color_space = OPJ_CLRSPC_GRAY;
  for (opj_image_comp_t& component : std::span(image.comps, 2)) {
    component.dx = component.dy = 1;
    component.w = component.h = component.prec = 4;
    component.data = static_cast<int32_t*>(opj_image_data_alloc(16 * sizeof(int32_t)));
    std::fill_n(component.data, 16, 7);
  }
  image.comps[1].alpha = 1;
  opj_cparameters_t parameters;
  opj_set_default_encoder_parameters(&parameters);
  ASSERT_TRUE(opj_setup_encoder(client.codec, &parameters, &image) &&
              opj_start_compress(client.codec, &image, client.stream) && opj_encode(client.codec, client.stream));

  TestClient decoder(OPJ_CODEC_JP2, client.file);
  ASSERT_TRUE(decoder.read_header() && decoder.decode());
  EXPECT_EQ(decoder.copy_planes(), Planes(2, std::vector(16, 7)));
  EXPECT_EQ(decoder.image->color_space, OPJ_CLRSPC_GRAY);
  EXPECT_EQ(decoder.image->comps[1].alpha, 1);
}

}  // namespace
}  // namespace subband::openjpeg
