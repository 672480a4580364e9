// A client of openjpeg.h with a stream in memory, for the tests and the fuzzer of the drop-in libopenjp2.
#pragma once

#include <openjpeg.h>

#include <algorithm>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace subband::openjpeg {

using FileBytes = std::vector<uint8_t>;
using Planes = std::vector<std::vector<int32_t>>;

// Owns a codec, a stream and an image.
struct TestClient {
  // Makes a decoder of `bytes`, or an encoder if there are none.
  explicit TestClient(OPJ_CODEC_FORMAT format, std::span<const uint8_t> bytes = {}, bool can_seek = true)
      : file(bytes.begin(), bytes.end()),
        codec(bytes.empty() ? opj_create_compress(format) : opj_create_decompress(format)),
        stream(opj_stream_create(bytes.size(), bytes.empty() ? OPJ_FALSE : OPJ_TRUE)) {
    const auto append_message = [](const char* message, void* text) { *static_cast<std::string*>(text) += message; };
    opj_set_error_handler(codec, append_message, &errors);
    opj_set_warning_handler(codec, append_message, &warnings);
    opj_stream_set_user_data(stream, this, nullptr);
    opj_stream_set_user_data_length(stream, file.size());
    opj_stream_set_read_function(stream, read_bytes);
    opj_stream_set_write_function(stream, write_bytes);
    if (!can_seek) return;
    opj_stream_set_seek_function(stream, [](OPJ_OFF_T offset, void* self) {
      static_cast<TestClient*>(self)->position = offset;
      return OPJ_TRUE;
    });
  }
  ~TestClient() {
    opj_stream_destroy(stream);
    opj_destroy_codec(codec);
    opj_image_destroy(image);
  }
  TestClient(const TestClient&) = delete;
  TestClient& operator=(const TestClient&) = delete;

  bool read_header() { return opj_read_header(stream, codec, &image) != 0; }
  [[nodiscard]] bool decode() const { return opj_decode(codec, stream, image) != 0; }

  [[nodiscard]] Planes copy_planes() const {
    Planes planes;
    for (const opj_image_comp_t& component : std::span(image->comps, image->numcomps))
      planes.emplace_back(component.data, component.data + (size_t{component.w} * component.h));
    return planes;
  }

  static size_t read_bytes(void* data, size_t size, void* self) {
    TestClient& client = *static_cast<TestClient*>(self);
    if (client.position >= client.file.size()) return SIZE_MAX;
    size = std::min(size, client.file.size() - client.position);
    std::copy_n(&client.file[client.position], size, static_cast<uint8_t*>(data));
    client.position += size;
    client.bytes_read += size;
    return size;
  }

  static size_t write_bytes(void* data, size_t size, void* self) {
    TestClient& client = *static_cast<TestClient*>(self);
    if (client.position >= client.capacity) return SIZE_MAX;
    size = std::min(size, client.capacity - client.position);
    client.file.resize(std::max(client.file.size(), client.position + size));
    std::copy_n(static_cast<const uint8_t*>(data), size, &client.file[client.position]);
    client.position += size;
    return size;
  }

  FileBytes file;
  size_t position = 0;
  size_t bytes_read = 0;
  // Writes fail beyond this size.
  size_t capacity = SIZE_MAX;
  std::string errors;
  std::string warnings;
  opj_codec_t* codec;
  opj_stream_t* stream;
  opj_image_t* image = nullptr;
};

}  // namespace subband::openjpeg
