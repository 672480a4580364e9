#include <algorithm>
#include <array>

#include "api/openjpeg_client.h"
#include "call_result.h"
#include "targets.h"

namespace subband::fuzz {
namespace {

using openjpeg::Planes;
using openjpeg::TestClient;

// Returns whether the header is valid, and describes an image that is quick to decode.
bool open_small_image(TestClient& client, uint64_t hash) {
  constexpr double kMaxSamples = 1 << 17;
  opj_dparameters_t parameters;
  opj_set_default_decoder_parameters(&parameters);
  parameters.cp_reduce = hash % 4 == 0 ? 1 : 0;
  parameters.cp_layer = (hash >> 8) % 3;
  parameters.flags = (hash >> 24) % 8 == 0 ? OPJ_DPARAMETERS_IGNORE_PCLR_CMAP_CDEF_FLAG : 0;
  opj_setup_decoder(client.codec, &parameters);
  opj_decoder_set_strict_mode(client.codec, static_cast<int>((hash >> 16) % 2));
  if (!client.read_header()) {
    require(!client.errors.empty() && client.image == nullptr, "opj_read_header failed without a message");
    return false;
  }
  opj_codestream_info_v2_t* info = opj_get_cstr_info(client.codec);
  require(info != nullptr, "opj_get_cstr_info failed after opj_read_header");
  const double tile_component_count = 1.0 * info->tw * info->th * info->nbcomps;
  opj_destroy_cstr_info(&info);
  const opj_image_t& image = *client.image;
  return tile_component_count <= 1024 &&
         1.0 * (image.x1 - image.x0) * (image.y1 - image.y0) * image.numcomps <= kMaxSamples;
}

// Checks that each component of `window` equals its crop of `full`.
void check_window_samples(const opj_image_t& window, const opj_image_t& full) {
  require(window.numcomps == full.numcomps, "the window has a different number of components");
  for (uint32_t index = 0; index < window.numcomps; ++index) {
    const opj_image_comp_t& actual = window.comps[index];
    const opj_image_comp_t& expected = full.comps[index];
    const auto reduce = [&](uint64_t origin) { return (origin + (1U << actual.factor) - 1) >> actual.factor; };
    const uint64_t left = reduce(actual.x0) - reduce(expected.x0);
    const uint64_t top = reduce(actual.y0) - reduce(expected.y0);
    require(left + actual.w <= expected.w && top + actual.h <= expected.h, "the window exceeds the image");
    for (size_t y = 0; y < actual.h; ++y) {
      const OPJ_INT32* const row = actual.data + (y * actual.w);
      require(std::equal(row, row + actual.w, expected.data + ((top + y) * expected.w) + left),
              "the window differs from the crop of the full image");
    }
  }
}

// Decodes windows in raster order, which starts the read-ahead, and then a tile. `expected` may be null.
void check_windows(TestClient& client, const opj_image_t* expected, DataProvider& provider) {
  const opj_image_t bounds = *client.image;
  const int64_t width = 1 + ((bounds.x1 - bounds.x0) / provider.draw_in_range(1, 3));
  const int64_t height = 1 + ((bounds.y1 - bounds.y0) / provider.draw_in_range(1, 3));
  const auto narrow = [](int64_t coordinate) { return static_cast<OPJ_INT32>(coordinate); };
  for (int64_t y = bounds.y0; y < bounds.y1; y += height) {
    for (int64_t x = bounds.x0; x < bounds.x1; x += width) {
      if (opj_set_decode_area(client.codec, client.image, narrow(x), narrow(y), narrow(x + width),
                              narrow(y + height)) == 0) {
        continue;
      }
      const bool is_decoded = client.decode();
      if (expected == nullptr) continue;
      require(is_decoded, "a window of a valid image failed: " + client.errors);
      check_window_samples(*client.image, *expected);
    }
  }
  if (opj_get_decoded_tile(client.codec, client.stream, client.image, provider.draw_below(3)) != 0 &&
      expected != nullptr) {
    check_window_samples(*client.image, *expected);
  }
}

// These calls may fail, but must not access invalid memory.
void call_remaining_decoder_functions(TestClient& client, uint32_t component_count, DataProvider& provider) {
  opj_set_decoded_resolution_factor(client.codec, provider.draw_below(4));
  uint32_t index = 0;
  uint32_t size = 0;
  uint32_t count = 0;
  int32_t corner = 0;
  OPJ_BOOL has_tile = 0;
  for (int remaining = 2; remaining > 0; --remaining) {
    if (opj_read_tile_header(client.codec, client.stream, &index, &size, &corner, &corner, &corner, &corner, &count,
                             &has_tile) == 0) {
      break;
    }
    ByteVector samples(size);
    opj_decode_tile_data(client.codec, index, samples.data(), size, client.stream);
  }
  std::array<uint32_t, 3> components{};
  for (uint32_t& component : components) component = provider.draw_below(component_count);
  opj_set_decoded_components(client.codec, provider.draw_log_uniform(3), components.data(), OPJ_FALSE);
  opj_get_decoded_tile(client.codec, client.stream, client.image, provider.draw_below(3));
}

void check_openjpeg_decode(ByteSpan file, OPJ_CODEC_FORMAT format) {
  const uint64_t hash = compute_hash(file);
  DataProvider provider(hash);
  TestClient seekable(format, file);
  TestClient sequential(format, file, false);
  const bool is_open = open_small_image(seekable, hash);
  require(is_open == open_small_image(sequential, hash), "the header depends on the stream's type");
  if (!is_open) return;
  const uint32_t component_count = sequential.image->numcomps;

  const bool is_decoded = seekable.decode();
  require(is_decoded == seekable.errors.empty(), "opj_decode must report an error if and only if it fails");
  // TLM lets the seekable stream skip corrupt data, so only it may succeed.
  const bool is_valid = sequential.decode() && sequential.warnings.empty();
  require(!is_valid || (is_decoded && seekable.copy_planes() == sequential.copy_planes()),
          "the samples depend on the stream's type");
  if (provider.draw_one_in(4)) {
    // TLM or PLT lengths that contradict the headers can yield a second valid parse, which only windows follow.
    const auto has_marker = [&](uint8_t code) { return !std::ranges::search(file, ByteVector{0xFF, code}).empty(); };
    check_windows(seekable, is_valid && !has_marker(0x55) && !has_marker(0x58) ? sequential.image : nullptr, provider);
  }
  call_remaining_decoder_functions(provider.draw_one_in(2) ? seekable : sequential, component_count, provider);
}

opj_image_t* draw_openjpeg_image(DataProvider& provider) {
  const auto draw_origin = [&] { return provider.draw_one_in(3) ? provider.draw_log_uniform(INT32_MAX) : 0; };
  const int64_t x0 = draw_origin();
  const int64_t y0 = draw_origin();
  const int64_t x1 = x0 + provider.draw_log_uniform(40);
  const int64_t y1 = y0 + provider.draw_log_uniform(40);
  std::vector<opj_image_cmptparm_t> headers(provider.draw_in_range(1, 4));
  for (opj_image_cmptparm_t& header : headers) {
    header = headers.front();
    if (header.prec != 0 && !provider.draw_one_in(3)) continue;
    header.dx = provider.draw_from({1, 1, 1, 1, 1, 2, 2, 5});
    header.dy = provider.draw_from({1, 1, 1, 1, 1, 2, 2, 5});
    header.w = ceil_div<int64_t>(x1, header.dx) - ceil_div<int64_t>(x0, header.dx);
    header.h = ceil_div<int64_t>(y1, header.dy) - ceil_div<int64_t>(y0, header.dy);
    header.prec = provider.draw_in_range(1, 31);
    header.sgnd = provider.draw_below(2);
  }
  opj_image_t* const image =
      opj_image_create(headers.size(), headers.data(), static_cast<OPJ_COLOR_SPACE>(provider.draw_in_range(-1, 5)));
  std::tie(image->x0, image->y0, image->x1, image->y1) = std::tuple(x0, y0, x1, y1);
  std::minstd_rand random(provider.draw_below(256));
  for (opj_image_comp_t& component : std::span(image->comps, image->numcomps)) {
    component.alpha = provider.draw_one_in(8) ? provider.draw_in_range(1, 2) : 0;
    const int64_t value_count = int64_t{1} << component.prec;
    for (OPJ_INT32& sample : std::span(component.data, size_t{component.w} * component.h))
      sample = static_cast<OPJ_INT32>((random() % value_count) - (component.sgnd * value_count / 2));
  }
  return image;
}

// The parameters are usually valid for `image`.
opj_cparameters_t draw_openjpeg_parameters(const opj_image_t& image, DataProvider& provider) {
  const auto draw_int = [&](int64_t min_value, int64_t max_value) {
    return provider.draw_one_in(100) ? provider.draw_from({0, -1, 33, 100, INT32_MIN, INT32_MAX})
                                     : static_cast<int>(provider.draw_in_range(min_value, max_value));
  };
  opj_cparameters_t parameters;
  opj_set_default_encoder_parameters(&parameters);
  parameters.numresolution = draw_int(1, 6);
  parameters.cblockw_init = 4 << provider.draw_below(5);
  parameters.cblockh_init = provider.draw_one_in(8) ? draw_int(4, 64) : 4 << provider.draw_below(5);
  parameters.prog_order = static_cast<OPJ_PROG_ORDER>(provider.draw_below(5));
  parameters.tcp_mct = static_cast<char>(draw_int(0, 1));
  parameters.csty = draw_int(0, 7);
  parameters.res_spec = draw_int(1, 2);
  for (int* side : {parameters.prcw_init, parameters.prcw_init + 1, parameters.prch_init, parameters.prch_init + 1})
    *side = draw_int(8, 99);
  parameters.tile_size_on = provider.draw_one_in(3) ? OPJ_TRUE : OPJ_FALSE;
  if (parameters.tile_size_on != 0) {
    parameters.cp_tdx = draw_int(8, 40);
    parameters.cp_tdy = draw_int(8, 40);
    parameters.cp_tx0 = static_cast<int>(image.x0 - std::min<uint32_t>(image.x0, provider.draw_below(8)));
    parameters.cp_ty0 = provider.draw_one_in(16) ? draw_int(0, 9) : static_cast<int>(image.y0);
  }
  parameters.tp_flag = parameters.tp_on = provider.draw_from<char>({0, 0, 0, 'R', 'L', 'C'});
  if (!provider.draw_one_in(2)) return parameters;

  // These may lose information.
  parameters.irreversible = draw_int(0, 1);
  parameters.tcp_numlayers = std::max(draw_int(1, 3), 1);
  parameters.cp_fixed_quality = draw_int(0, 1);
  for (int layer = 0; layer < 3; ++layer) {
    parameters.tcp_rates[layer] = static_cast<float>(draw_int(0, 2) + (2.0 * (2 - layer)));
    parameters.tcp_distoratio[layer] = static_cast<float>(draw_int(0, 20) + (20.0 * layer));
  }
  if (provider.draw_one_in(8)) parameters.max_cs_size = draw_int(1, 2000);
  if (provider.draw_one_in(8)) parameters.rsiz = draw_int(1, 5);
  if (provider.draw_one_in(4)) parameters.numpocs = draw_int(1, 3);
  for (opj_poc_t& change : std::span(parameters.POC).first(3)) {
    change.tile = 1;
    for (uint32_t* start : {&change.resno0, &change.compno0}) *start = draw_int(0, 3) / 3;
    for (uint32_t* end : {&change.resno1, &change.compno1, &change.layno1}) *end = draw_int(1, 9);
    change.prg1 = static_cast<OPJ_PROG_ORDER>(provider.draw_below(5));
  }
  return parameters;
}

void check_openjpeg_encode(DataProvider& provider) {
  const OPJ_CODEC_FORMAT format = provider.draw_from({OPJ_CODEC_J2K, OPJ_CODEC_JP2});
  TestClient encoder(format);
  encoder.image = draw_openjpeg_image(provider);
  const Planes expected = encoder.copy_planes();
  opj_cparameters_t parameters = draw_openjpeg_parameters(*encoder.image, provider);
  const std::array<const char*, 3> options{"PLT=YES", "TLM=YES", nullptr};
  const bool is_encoded = opj_setup_encoder(encoder.codec, &parameters, encoder.image) != 0 &&
                          opj_encoder_set_extra_options(encoder.codec, &options[provider.draw_below(3)]) != 0 &&
                          opj_start_compress(encoder.codec, encoder.image, encoder.stream) != 0 &&
                          opj_encode(encoder.codec, encoder.stream) != 0 &&
                          opj_end_compress(encoder.codec, encoder.stream) != 0;
  require(is_encoded == encoder.errors.empty(), "encoding must report an error if and only if it fails");
  if (!is_encoded) return;
  TestClient decoder(format, encoder.file);
  const bool is_decoded = decoder.read_header() && decoder.decode();
  require(is_decoded, "the encoded file does not decode: " + decoder.errors);
  require(parameters.tcp_numlayers != 0 || decoder.copy_planes() == expected, "the round trip is not lossless");
}

}  // namespace

void check_openjpeg(ByteSpan data) {
  const auto starts_with = [&](uint8_t first, uint8_t second) {
    return data.size() >= 2 && data[0] == first && data[1] == second;
  };
  if (starts_with(0xFF, 0x4F)) return check_openjpeg_decode(data, OPJ_CODEC_J2K);
  if (starts_with(0, 0)) return check_openjpeg_decode(data, OPJ_CODEC_JP2);
  DataProvider provider(compute_hash(data), data);
  check_openjpeg_encode(provider);
}

}  // namespace subband::fuzz
