#pragma once

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <optional>
#include <span>
#include <stdexcept>
#include <vector>

// jpeglib.h requires <cstdio> first.
#include <jpeglib.h>

#include "subband/source.h"

namespace subband::test {

// Encodes packed gray or RGB samples with libjpeg.
inline Bytes write_jpeg(uint8_t* samples, uint32_t width, uint32_t height, int channels, int quality,
                        bool is_progressive = false) {
  jpeg_compress_struct state{};
  jpeg_error_mgr errors{};
  state.err = jpeg_std_error(&errors);
  jpeg_create_compress(&state);
  unsigned char* bytes = nullptr;
  unsigned long size = 0;
  jpeg_mem_dest(&state, &bytes, &size);
  state.image_width = width;
  state.image_height = height;
  state.input_components = channels;
  state.in_color_space = channels == 1 ? JCS_GRAYSCALE : JCS_RGB;
  jpeg_set_defaults(&state);
  jpeg_set_quality(&state, quality, TRUE);
  if (is_progressive) jpeg_simple_progression(&state);
  jpeg_start_compress(&state, TRUE);
  for (JSAMPROW row = samples; state.next_scanline < height; row += size_t{width} * channels)
    jpeg_write_scanlines(&state, &row, 1);
  jpeg_finish_compress(&state);
  jpeg_destroy_compress(&state);
  return {{bytes, size}, std::shared_ptr<void>(bytes, std::free)};
}

// Decodes packed gray or RGB pixels with libjpeg. Returns nothing if it reports an error or a warning.
inline std::optional<std::vector<uint8_t>> decode_with_libjpeg(std::span<const uint8_t> stream, int reduce) {
  jpeg_decompress_struct state{};
  jpeg_error_mgr errors{};
  state.err = jpeg_std_error(&errors);
  errors.error_exit = [](j_common_ptr) { throw std::runtime_error("libjpeg failed"); };
  errors.output_message = [](j_common_ptr) {};
  jpeg_create_decompress(&state);
  const std::unique_ptr<jpeg_decompress_struct, decltype(&jpeg_destroy_decompress)> owner(&state,
                                                                                          jpeg_destroy_decompress);
  try {
    jpeg_mem_src(&state, stream.data(), stream.size());
    jpeg_read_header(&state, TRUE);
    state.scale_denom = 1U << reduce;
    state.do_block_smoothing = FALSE;
    jpeg_start_decompress(&state);
    const size_t row_bytes = size_t{state.output_width} * state.output_components;
    std::vector<uint8_t> pixels(row_bytes * state.output_height);
    for (JSAMPROW row = pixels.data(); state.output_scanline < state.output_height; row += row_bytes)
      jpeg_read_scanlines(&state, &row, 1);
    return errors.num_warnings == 0 ? std::optional(std::move(pixels)) : std::nullopt;
  } catch (const std::runtime_error&) {
    return std::nullopt;
  }
}

}  // namespace subband::test
