#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <filesystem>
#include <string_view>
#include <vector>

namespace subband::bench {

/// Interleaved unsigned samples.
struct HostImage {
  size_t width = 0;
  size_t height = 0;
  size_t channels = 0;
  size_t sample_bytes = 0;
  std::vector<uint8_t> bytes;
  /// The number of unused high bits in each sample.
  size_t unused_bits = 0;

  [[nodiscard]] size_t get_bit_depth() const { return (8 * sample_bytes) - unused_bits; }
  [[nodiscard]] size_t get_sample_count() const { return width * height * channels; }
  [[nodiscard]] size_t get_pixel_bytes() const { return channels * sample_bytes; }
  [[nodiscard]] size_t get_row_bytes() const { return width * get_pixel_bytes(); }

  /// Returns sample `index` of `data`, which has this image's format.
  [[nodiscard]] int32_t read_sample(const uint8_t* data, size_t index) const {
    if (sample_bytes == 1) return data[index];
    uint16_t value = 0;
    std::memcpy(&value, data + (2 * index), 2);
    return value;
  }

  void read_row(size_t y, size_t channel, int32_t* row) const {
    for (size_t x = 0; x < width; ++x) row[x] = read_sample(bytes.data(), (((y * width) + x) * channels) + channel);
  }
};

HostImage make_blank_image(size_t width, size_t height, size_t channels, size_t sample_bytes);

enum class Effect : uint8_t {
  none,
  /// Reduced to four bright levels, like a slide without tissue.
  glass,
  /// Extended from 8 to 12 bits with noise in the low bits.
  twelve_bits,
  /// 13 channels, each from a different crop.
  bands,
};

/// The parameters for generating any number of distinct images from a few source images.
struct Dataset {
  std::string_view name;
  /// A regular expression for the file names of the source images.
  std::string_view source_pattern;
  size_t width = 0;
  size_t height = 0;
  /// The width and the height each increase by a random even number up to this value.
  size_t max_size_increase = 0;
  /// The number of pixels by which a crop may extend into the source's symmetric extension.
  size_t padding = 0;
  /// If not 0, each image is a mosaic of square crops of this size.
  size_t crop_size = 0;
  /// The number of images used for single-core cases and for choosing the quantization step size.
  size_t subset_size = 1;
  Effect effect = Effect::none;
};

/// Extends `images` to the first `count` images of `dataset`. Each is a different seeded crop, rotation and flip.
void generate_images(const Dataset& dataset, const std::filesystem::path& directory, size_t count,
                     std::vector<HostImage>& images);

}  // namespace subband::bench
