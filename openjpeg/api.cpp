// The functions of openjpeg.h. They check the handles, and turn exceptions into calls of the error handler.
#include <openjpeg.h>

#include <algorithm>
#include <cstdlib>
#include <exception>
#include <string_view>
#include <type_traits>

#include "base/fail.h"
#include "base/thread_pool.h"
#include "codestream_info.h"
#include "decoder.h"
#include "encoder.h"
#include "image.h"
#include "stream.h"

#define SUBBAND_STRINGIFY(value) #value
#define SUBBAND_JOIN_VERSION(major, minor, build) \
  SUBBAND_STRINGIFY(major) "." SUBBAND_STRINGIFY(minor) "." SUBBAND_STRINGIFY(build)

static_assert(OPJ_VERSION_MAJOR == 2 && OPJ_VERSION_MINOR == 5, "the adapter implements the ABI of OpenJPEG 2.5");

namespace subband::openjpeg {
namespace {

OpjCodec* to_codec(opj_codec_t* handle) { return reinterpret_cast<OpjCodec*>(handle); }

template <class T>
T& require_argument(T* pointer, const char* name) {
  if (pointer == nullptr) fail(ErrorCode::invalid_argument, "{} is null", name);
  return *pointer;
}

Stream& require_stream(opj_stream_t* handle) { return require_argument(reinterpret_cast<Stream*>(handle), "p_stream"); }

// Calls `function` with the codec as a `Derived`, and returns whether it succeeded. Only std::exception is caught, so
// that pthread_exit in a client's callback can still unwind the stack.
template <class Derived, class Function>
OPJ_BOOL call_codec(opj_codec_t* handle, const Function& function) {
  OpjCodec* const codec = to_codec(handle);
  if (codec == nullptr) return OPJ_FALSE;
  try {
    auto* const derived = dynamic_cast<Derived*>(codec);
    if (derived == nullptr) {
      fail(ErrorCode::invalid_argument, "this function requires a codec from {}",
           std::is_same_v<Derived, OpjDecoder> ? "opj_create_decompress" : "opj_create_compress");
    }
    function(*derived);
    return OPJ_TRUE;
  } catch (const std::bad_alloc&) {
    codec->error_handler.report("out of memory");
  } catch (const std::exception& error) {
    codec->error_handler.report(error.what());
  }
  return OPJ_FALSE;
}

void report_unsupported_function(opj_codec_t* handle, const char* name) {
  call_codec<OpjCodec>(handle, [&](OpjCodec&) { fail(ErrorCode::unsupported, "{} is not supported", name); });
}

// Returns the object that `create` returns as a unique_ptr, or null if it throws.
template <class Handle, class Function>
Handle* create_handle(const Function& create) {
  try {
    return reinterpret_cast<Handle*>(create().release());
  } catch (const std::exception&) {
    return nullptr;
  }
}

size_t clamp_thread_count(long count) { return std::clamp<size_t>(std::max(count, 0L), 1, get_available_threads()); }

// As in OpenJPEG, a codec starts no thread unless the client or OPJ_NUM_THREADS requests it.
size_t get_default_thread_count() {
  const char* const value = std::getenv("OPJ_NUM_THREADS");  // NOLINT(concurrency-mt-unsafe)
  if (value == nullptr) return 1;
  if (std::string_view(value) == "ALL_CPUS") return get_available_threads();
  return clamp_thread_count(std::strtol(value, nullptr, 10));
}

template <class Derived>
opj_codec_t* create_codec(OPJ_CODEC_FORMAT format) {
  if (format != OPJ_CODEC_J2K && format != OPJ_CODEC_JP2) return nullptr;
  return create_handle<opj_codec_t>([&] {
    std::unique_ptr<OpjCodec> codec = std::make_unique<Derived>(format == OPJ_CODEC_JP2);
    codec->thread_count = get_default_thread_count();
    return codec;
  });
}

opj_image_t* create_image_handle(const opj_image_cmptparm_t* parameters, size_t count, OPJ_COLOR_SPACE color_space,
                                 bool has_samples) {
  if (parameters == nullptr && count != 0) return nullptr;
  return create_handle<opj_image_t>([&] { return create_image({parameters, count}, color_space, has_samples); });
}

template <class Field>
void set_stream_field(opj_stream_t* handle, Field Stream::* field, Field value) {
  if (handle != nullptr) reinterpret_cast<Stream*>(handle)->*field = value;
}

OPJ_BOOL set_handler(opj_codec_t* handle, MessageHandler OpjCodec::* field, MessageHandler handler) {
  return call_codec<OpjCodec>(handle, [&](OpjCodec& codec) { codec.*field = handler; });
}

}  // namespace
}  // namespace subband::openjpeg

using namespace subband;            // NOLINT(google-build-using-namespace)
using namespace subband::openjpeg;  // NOLINT(google-build-using-namespace)

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name, readability-non-const-parameter)

// Clients copy this into buffers of a dozen bytes, so it cannot name subband.
const char* opj_version() { return SUBBAND_JOIN_VERSION(OPJ_VERSION_MAJOR, OPJ_VERSION_MINOR, OPJ_VERSION_BUILD); }

OPJ_BOOL opj_has_thread_support() { return OPJ_TRUE; }

int opj_get_num_cpus() {
  try {
    return static_cast<int>(get_available_threads());
  } catch (const std::exception&) {
    return 1;
  }
}

// Images.

opj_image_t* opj_image_create(OPJ_UINT32 count, opj_image_cmptparm_t* parameters, OPJ_COLOR_SPACE color_space) {
  return create_image_handle(parameters, count, color_space, true);
}

opj_image_t* opj_image_tile_create(OPJ_UINT32 count, opj_image_cmptparm_t* parameters, OPJ_COLOR_SPACE color_space) {
  return create_image_handle(parameters, count, color_space, false);
}

void opj_image_destroy(opj_image_t* image) { const ImagePtr owner(image); }

void* opj_image_data_alloc(OPJ_SIZE_T size) {
  if (size == 0) return nullptr;
  return create_handle<void>([&] { return allocate_samples(ceil_div(size, sizeof(OPJ_INT32))); });
}

void opj_image_data_free(void* data) { FreeMemory()(data); }

// Streams.

opj_stream_t* opj_stream_create(OPJ_SIZE_T buffer_size, OPJ_BOOL is_input) {
  return create_handle<opj_stream_t>([&] { return std::make_unique<Stream>(buffer_size, is_input != 0); });
}

opj_stream_t* opj_stream_default_create(OPJ_BOOL is_input) {
  return opj_stream_create(OPJ_J2K_STREAM_CHUNK_SIZE, is_input);
}

opj_stream_t* opj_stream_create_file_stream(const char* path, OPJ_SIZE_T buffer_size, OPJ_BOOL is_input) {
  if (path == nullptr) return nullptr;
  return create_handle<opj_stream_t>([&] { return Stream::open_file(path, buffer_size, is_input != 0); });
}

opj_stream_t* opj_stream_create_default_file_stream(const char* path, OPJ_BOOL is_input) {
  return opj_stream_create_file_stream(path, OPJ_J2K_STREAM_CHUNK_SIZE, is_input);
}

void opj_stream_destroy(opj_stream_t* stream) { delete reinterpret_cast<Stream*>(stream); }

void opj_stream_set_read_function(opj_stream_t* stream, opj_stream_read_fn function) {
  set_stream_field(stream, &Stream::read_function, function);
}

void opj_stream_set_write_function(opj_stream_t* stream, opj_stream_write_fn function) {
  set_stream_field(stream, &Stream::write_function, function);
}

void opj_stream_set_seek_function(opj_stream_t* stream, opj_stream_seek_fn function) {
  set_stream_field(stream, &Stream::seek_function, function);
}

// No skip function is needed: a stream is either accessed with its seek function, or sequentially in full.
void opj_stream_set_skip_function(opj_stream_t* /*stream*/, opj_stream_skip_fn /*function*/) {}

void opj_stream_set_user_data(opj_stream_t* stream, void* data, opj_stream_free_user_data_fn function) {
  set_stream_field(stream, &Stream::user_data, data);
  set_stream_field(stream, &Stream::free_function, function);
}

void opj_stream_set_user_data_length(opj_stream_t* stream, OPJ_UINT64 length) {
  set_stream_field(stream, &Stream::length, length);
}

// Codecs.

opj_codec_t* opj_create_decompress(OPJ_CODEC_FORMAT format) { return create_codec<OpjDecoder>(format); }

opj_codec_t* opj_create_compress(OPJ_CODEC_FORMAT format) { return create_codec<OpjEncoder>(format); }

void opj_destroy_codec(opj_codec_t* codec) { delete to_codec(codec); }

OPJ_BOOL opj_set_info_handler(opj_codec_t* codec, opj_msg_callback callback, void* user_data) {
  return set_handler(codec, &OpjCodec::info_handler, {callback, user_data});
}

OPJ_BOOL opj_set_warning_handler(opj_codec_t* codec, opj_msg_callback callback, void* user_data) {
  return set_handler(codec, &OpjCodec::warning_handler, {callback, user_data});
}

OPJ_BOOL opj_set_error_handler(opj_codec_t* codec, opj_msg_callback callback, void* user_data) {
  return set_handler(codec, &OpjCodec::error_handler, {callback, user_data});
}

OPJ_BOOL opj_codec_set_threads(opj_codec_t* handle, int count) {
  return call_codec<OpjCodec>(handle, [&](OpjCodec& codec) {
    if (count < 0) fail(ErrorCode::invalid_argument, "num_threads is {}, but must not be negative", count);
    codec.thread_count = clamp_thread_count(count);
  });
}

// Decoding.

void opj_set_default_decoder_parameters(opj_dparameters_t* parameters) {
  if (parameters == nullptr) return;
  *parameters = {};
  parameters->decod_format = parameters->cod_format = -1;
}

OPJ_BOOL opj_setup_decoder(opj_codec_t* codec, opj_dparameters_t* parameters) {
  return call_codec<OpjDecoder>(
      codec, [&](OpjDecoder& decoder) { decoder.setup_decoder(require_argument(parameters, "parameters")); });
}

OPJ_BOOL opj_decoder_set_strict_mode(opj_codec_t* codec, OPJ_BOOL is_strict) {
  return call_codec<OpjDecoder>(codec, [&](OpjDecoder& decoder) { decoder.set_strict_mode(is_strict != 0); });
}

OPJ_BOOL opj_read_header(opj_stream_t* stream, opj_codec_t* codec, opj_image_t** image) {
  return call_codec<OpjDecoder>(codec, [&](OpjDecoder& decoder) {
    require_argument(image, "p_image") = nullptr;
    *image = decoder.read_header(require_stream(stream)).release();
  });
}

OPJ_BOOL opj_set_decoded_resolution_factor(opj_codec_t* codec, OPJ_UINT32 reduce) {
  return call_codec<OpjDecoder>(codec, [&](OpjDecoder& decoder) { decoder.set_decoded_resolution_factor(reduce); });
}

OPJ_BOOL opj_set_decoded_components(opj_codec_t* codec, OPJ_UINT32 count, const OPJ_UINT32* indices,
                                    OPJ_BOOL applies_color_transforms) {
  return call_codec<OpjDecoder>(codec, [&](OpjDecoder& decoder) {
    if (applies_color_transforms != 0) fail(ErrorCode::unsupported, "apply_color_transforms is not supported");
    if (count != 0) require_argument(indices, "comps_indices");
    decoder.set_decoded_components({indices, count});
  });
}

OPJ_BOOL opj_set_decode_area(opj_codec_t* codec, opj_image_t* image, OPJ_INT32 x0, OPJ_INT32 y0, OPJ_INT32 x1,
                             OPJ_INT32 y1) {
  return call_codec<OpjDecoder>(
      codec, [&](OpjDecoder& decoder) { decoder.set_decode_area(require_argument(image, "p_image"), x0, y0, x1, y1); });
}

OPJ_BOOL opj_decode(opj_codec_t* codec, opj_stream_t* stream, opj_image_t* image) {
  return call_codec<OpjDecoder>(
      codec, [&](OpjDecoder& decoder) { decoder.decode(require_stream(stream), require_argument(image, "p_image")); });
}

OPJ_BOOL opj_get_decoded_tile(opj_codec_t* codec, opj_stream_t* stream, opj_image_t* image, OPJ_UINT32 tile_index) {
  return call_codec<OpjDecoder>(codec, [&](OpjDecoder& decoder) {
    decoder.get_decoded_tile(require_stream(stream), require_argument(image, "p_image"), tile_index);
  });
}

OPJ_BOOL opj_read_tile_header(opj_codec_t* codec, opj_stream_t* /*stream*/, OPJ_UINT32* tile_index,
                              OPJ_UINT32* data_size, OPJ_INT32* x0, OPJ_INT32* y0, OPJ_INT32* x1, OPJ_INT32* y1,
                              OPJ_UINT32* component_count, OPJ_BOOL* has_tile) {
  return call_codec<OpjDecoder>(codec, [&](OpjDecoder& decoder) {
    const auto tile = decoder.read_tile_header();
    require_argument(has_tile, "p_should_go_on") = tile ? OPJ_TRUE : OPJ_FALSE;
    if (!tile) return;
    require_argument(tile_index, "p_tile_index") = tile->index;
    require_argument(data_size, "p_data_size") = tile->byte_count;
    require_argument(x0, "p_tile_x0") = static_cast<OPJ_INT32>(tile->bounds.x.begin);
    require_argument(y0, "p_tile_y0") = static_cast<OPJ_INT32>(tile->bounds.y.begin);
    require_argument(x1, "p_tile_x1") = static_cast<OPJ_INT32>(tile->bounds.x.end);
    require_argument(y1, "p_tile_y1") = static_cast<OPJ_INT32>(tile->bounds.y.end);
    require_argument(component_count, "p_nb_comps") = tile->component_count;
  });
}

OPJ_BOOL opj_decode_tile_data(opj_codec_t* codec, OPJ_UINT32 tile_index, OPJ_BYTE* data, OPJ_UINT32 size,
                              opj_stream_t* stream) {
  return call_codec<OpjDecoder>(codec, [&](OpjDecoder& decoder) {
    if (size != 0) require_argument(data, "p_data");
    decoder.decode_tile_data(require_stream(stream), tile_index, {data, size});
  });
}

// The boxes after the codestream have been parsed with the header.
OPJ_BOOL opj_end_decompress(opj_codec_t* codec, opj_stream_t* stream) {
  return call_codec<OpjDecoder>(codec, [&](OpjDecoder&) { require_stream(stream); });
}

opj_codestream_info_v2_t* opj_get_cstr_info(opj_codec_t* codec) {
  opj_codestream_info_v2_t* info = nullptr;
  call_codec<OpjDecoder>(codec, [&](OpjDecoder& decoder) { info = create_codestream_info(decoder.get_main_header()); });
  return info;
}

void opj_destroy_cstr_info(opj_codestream_info_v2_t** info) {
  if (info == nullptr || *info == nullptr) return;
  FreeMemory()((*info)->m_default_tile_info.tccp_info);
  FreeMemory()(std::exchange(*info, nullptr));
}

opj_codestream_index_t* opj_get_cstr_index(opj_codec_t* codec) {
  report_unsupported_function(codec, "opj_get_cstr_index");
  return nullptr;
}

// No index exists, since opj_get_cstr_index returns none.
void opj_destroy_cstr_index(opj_codestream_index_t** /*index*/) {}

void opj_dump_codec(opj_codec_t* codec, OPJ_INT32 /*flags*/, FILE* /*file*/) {
  report_unsupported_function(codec, "opj_dump_codec");
}

// openjpeg.h declares these two, but OpenJPEG does not define them.

opj_jp2_metadata_t* opj_get_jp2_metadata(opj_codec_t* codec) {
  report_unsupported_function(codec, "opj_get_jp2_metadata");
  return nullptr;
}

opj_jp2_index_t* opj_get_jp2_index(opj_codec_t* codec) {
  report_unsupported_function(codec, "opj_get_jp2_index");
  return nullptr;
}

// Encoding.

void opj_set_default_encoder_parameters(opj_cparameters_t* parameters) {
  if (parameters == nullptr) return;
  *parameters = {};
  parameters->numresolution = 6;
  parameters->cblockw_init = parameters->cblockh_init = 64;
  parameters->roi_compno = -1;
  parameters->subsampling_dx = parameters->subsampling_dy = 1;
  parameters->decod_format = parameters->cod_format = -1;
}

// There is no error handler here, so opj_setup_encoder reports that `tcp_mct` 2 is not supported.
OPJ_BOOL opj_set_MCT(opj_cparameters_t* parameters, OPJ_FLOAT32* /*matrix*/, OPJ_INT32* /*shifts*/,
                     OPJ_UINT32 /*component_count*/) {
  if (parameters != nullptr) parameters->tcp_mct = 2;
  return OPJ_FALSE;
}

OPJ_BOOL opj_setup_encoder(opj_codec_t* codec, opj_cparameters_t* parameters, opj_image_t* image) {
  return call_codec<OpjEncoder>(codec, [&](OpjEncoder& encoder) {
    encoder.setup_encoder(require_argument(parameters, "parameters"), require_argument(image, "image"));
  });
}

OPJ_BOOL opj_encoder_set_extra_options(opj_codec_t* codec, const char* const* options) {
  return call_codec<OpjEncoder>(codec, [&](OpjEncoder& encoder) {
    for (; options != nullptr && *options != nullptr; ++options) encoder.set_extra_option(*options);
  });
}

OPJ_BOOL opj_start_compress(opj_codec_t* codec, opj_image_t* image, opj_stream_t* stream) {
  return call_codec<OpjEncoder>(codec, [&](OpjEncoder& encoder) {
    require_stream(stream);
    encoder.start_compress(require_argument(image, "p_image"));
  });
}

OPJ_BOOL opj_encode(opj_codec_t* codec, opj_stream_t* stream) {
  return call_codec<OpjEncoder>(codec, [&](OpjEncoder& encoder) { encoder.encode(require_stream(stream)); });
}

OPJ_BOOL opj_write_tile(opj_codec_t* codec, OPJ_UINT32 tile_index, OPJ_BYTE* data, OPJ_UINT32 size,
                        opj_stream_t* stream) {
  return call_codec<OpjEncoder>(codec, [&](OpjEncoder& encoder) {
    encoder.write_tile(require_stream(stream), tile_index, {&require_argument(data, "p_data"), size});
  });
}

OPJ_BOOL opj_end_compress(opj_codec_t* codec, opj_stream_t* /*stream*/) {
  return call_codec<OpjEncoder>(codec, [](OpjEncoder& encoder) { encoder.end_compress(); });
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name, readability-non-const-parameter)
