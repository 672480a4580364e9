#include <openjpeg.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <stdexcept>

#include "base/text.h"
#include "baselines.h"

namespace subband::bench {
namespace {

using Codec = std::unique_ptr<opj_codec_t, decltype(&opj_destroy_codec)>;
using IoStream = std::unique_ptr<opj_stream_t, decltype(&opj_stream_destroy)>;
using Planes = std::unique_ptr<opj_image_t, decltype(&opj_image_destroy)>;

// OpenJPEG bypasses its buffer for longer reads.
constexpr size_t kIoBufferBytes = 4096;

void check_openjpeg(OPJ_BOOL succeeded, std::string_view action) {
  if (succeeded == OPJ_FALSE) throw std::runtime_error(format_text("OpenJPEG could not {}", action));
}

struct Cursor {
  std::span<const uint8_t> stream;
  size_t position = 0;
};

OPJ_SIZE_T read_bytes(void* destination, OPJ_SIZE_T requested_bytes, void* context) {
  auto& [stream, position] = *static_cast<Cursor*>(context);
  if (position >= stream.size()) return static_cast<OPJ_SIZE_T>(-1);
  const size_t count = std::min(requested_bytes, stream.size() - position);
  std::memcpy(destination, &stream[position], count);
  position += count;
  return count;
}

OPJ_OFF_T skip_bytes(OPJ_OFF_T count, void* context) {
  static_cast<Cursor*>(context)->position += static_cast<size_t>(count);
  return count;
}

OPJ_BOOL seek(OPJ_OFF_T position, void* context) {
  static_cast<Cursor*>(context)->position = static_cast<size_t>(position);
  return OPJ_TRUE;
}

OPJ_SIZE_T write_bytes(void* source, OPJ_SIZE_T count, void* context) {
  auto& stream = *static_cast<Codestream*>(context);
  stream.insert(stream.end(), static_cast<uint8_t*>(source), static_cast<uint8_t*>(source) + count);
  return count;
}

class OpenJpeg final : public BaselineDecoder {
 public:
  OpenJpeg(const CodingParameters& coding, int threads) : coding_(coding), threads_(threads) {}

  void decode(std::span<const uint8_t> stream, const Request& request, const HostImage& layout, uint8_t* out) override {
    Cursor cursor{stream};
    const IoStream io(opj_stream_create(kIoBufferBytes, OPJ_TRUE), opj_stream_destroy);
    opj_stream_set_user_data(io.get(), &cursor, nullptr);
    opj_stream_set_user_data_length(io.get(), stream.size());
    opj_stream_set_read_function(io.get(), read_bytes);
    opj_stream_set_skip_function(io.get(), skip_bytes);
    opj_stream_set_seek_function(io.get(), seek);

    const Codec codec(opj_create_decompress(stream[0] == 0xFF ? OPJ_CODEC_J2K : OPJ_CODEC_JP2), opj_destroy_codec);
    opj_dparameters_t parameters;
    opj_set_default_decoder_parameters(&parameters);
    parameters.cp_reduce = static_cast<OPJ_UINT32>(request.reduce);
    check_openjpeg(opj_setup_decoder(codec.get(), &parameters), "create a decoder");
    if (threads_ > 1) opj_codec_set_threads(codec.get(), threads_);
    opj_image_t* header = nullptr;
    check_openjpeg(opj_read_header(io.get(), codec.get(), &header), "read a header");
    const Planes image(header, opj_image_destroy);
    if (request.region) {
      const auto [x, y, width, height] = *request.region;
      check_openjpeg(opj_set_decode_area(codec.get(), image.get(), static_cast<int>(x), static_cast<int>(y),
                                         static_cast<int>(x + width), static_cast<int>(y + height)),
                     "set the decode area");
    }
    check_openjpeg(opj_decode(codec.get(), io.get(), image.get()), "decode");
    if (coding_.is_external) return;

    std::array<const int32_t*, kMaxChannels> storage{};
    const auto planes = std::span(storage).first(layout.channels);
    for (size_t channel = 0; channel < layout.channels; ++channel) planes[channel] = image->comps[channel].data;
    const size_t pixels = layout.width * layout.height;
    coding_.ycbcr422 ? convert_ycbcr422(planes, pixels, out) : interleave(planes, pixels, layout, out);
  }

 private:
  CodingParameters coding_;
  int threads_;
};

Planes make_planes(const HostImage& source_image, const CodingParameters& coding) {
  opj_image_cmptparm_t component{};
  component.dx = component.dy = 1;
  component.w = static_cast<OPJ_UINT32>(source_image.width);
  component.h = static_cast<OPJ_UINT32>(source_image.height);
  component.prec = static_cast<OPJ_UINT32>(source_image.get_bit_depth());
  std::array<opj_image_cmptparm_t, kMaxChannels> components{};
  components.fill(component);
  if (coding.ycbcr422) {
    components[1].dx = components[2].dx = 2;
    components[1].w = components[2].w = component.w / 2;
  }
  Planes image(
      opj_image_create(static_cast<OPJ_UINT32>(source_image.channels), components.data(), OPJ_CLRSPC_UNSPECIFIED),
      opj_image_destroy);
  check_openjpeg(image ? OPJ_TRUE : OPJ_FALSE, "allocate an image");
  image->x1 = component.w;
  image->y1 = component.h;
  for (size_t y = 0; y < source_image.height; ++y) {
    for (size_t channel = 0; channel < source_image.channels; ++channel) {
      read_coded_row(source_image, coding, y, channel, image->comps[channel].data + (y * components[channel].w));
    }
  }
  return image;
}

opj_cparameters_t make_encoder_parameters(const HostImage& source_image, const CodingParameters& coding) {
  opj_cparameters_t parameters;
  opj_set_default_encoder_parameters(&parameters);
  parameters.numresolution = kLevels + 1;
  parameters.cblockw_init = parameters.cblockh_init = coding.block;
  parameters.irreversible = coding.lossless ? 0 : 1;
  parameters.tcp_mct = source_image.channels == 3 && !coding.ycbcr422 ? 1 : 0;
  parameters.tile_size_on = coding.tile != 0 ? OPJ_TRUE : OPJ_FALSE;
  parameters.cp_tdx = parameters.cp_tdy = coding.tile;
  if (coding.precinct != 0) {
    parameters.csty |= 1;
    parameters.res_spec = kLevels + 1;
    for (int i = 0; i <= kLevels; ++i) parameters.prcw_init[i] = parameters.prch_init[i] = coding.precinct;
  }
  parameters.cp_disto_alloc = 1;
  parameters.tcp_numlayers = coding.layers;
  // Rates are compression ratios, and 0 means no truncation. The layers span a factor of 16 in size.
  const double ratio = static_cast<double>(source_image.channels * source_image.get_bit_depth()) / coding.bpp;
  for (int layer = 0; layer < coding.layers; ++layer) {
    parameters.tcp_rates[layer] =
        static_cast<float>(ratio * std::pow(16, (coding.layers - 1.0 - layer) / std::max(coding.layers - 1, 1)));
  }
  if (coding.lossless) parameters.tcp_rates[coding.layers - 1] = 0;
  return parameters;
}

}  // namespace

std::string get_openjpeg_version() { return opj_version(); }

std::unique_ptr<BaselineDecoder> make_openjpeg(const CodingParameters& coding, int threads) {
  return std::make_unique<OpenJpeg>(coding, threads);
}

Codestream encode_with_openjpeg(const HostImage& source_image, const CodingParameters& coding, int threads) {
  Codestream stream;
  const IoStream io(opj_stream_create(kIoBufferBytes, OPJ_FALSE), opj_stream_destroy);
  opj_stream_set_user_data(io.get(), &stream, nullptr);
  opj_stream_set_write_function(io.get(), write_bytes);

  const Planes image = make_planes(source_image, coding);
  const Codec codec(opj_create_compress(OPJ_CODEC_J2K), opj_destroy_codec);
  opj_cparameters_t parameters = make_encoder_parameters(source_image, coding);
  check_openjpeg(opj_setup_encoder(codec.get(), &parameters, image.get()), "create an encoder");
  if (threads > 1) opj_codec_set_threads(codec.get(), threads);
  check_openjpeg(opj_start_compress(codec.get(), image.get(), io.get()), "write a header");
  check_openjpeg(opj_encode(codec.get(), io.get()), "encode");
  check_openjpeg(opj_end_compress(codec.get(), io.get()), "end a stream");
  return stream;
}

}  // namespace subband::bench
