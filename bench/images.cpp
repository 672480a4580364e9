#include "images.h"

#include <png.h>

#include <algorithm>
#include <compare>
#include <random>
#include <regex>
#include <set>
#include <stdexcept>
#include <string>

#include "base/text.h"
#include "measure.h"

namespace subband::bench {
namespace {

constexpr size_t kBandCount = 13;

HostImage read_png(const std::filesystem::path& path) {
  png_image png{};
  png.version = PNG_IMAGE_VERSION;
  if (png_image_begin_read_from_file(&png, path.c_str()) != 0) {
    const bool color = (png.format & PNG_FORMAT_FLAG_COLOR) != 0;
    png.format = color ? PNG_FORMAT_RGB : PNG_FORMAT_LINEAR_Y;
    HostImage source_image = make_blank_image(png.width, png.height, color ? 3 : 1, color ? 1 : 2);
    if (png_image_finish_read(&png, nullptr, source_image.bytes.data(), 0, nullptr) != 0) return source_image;
  }
  throw std::runtime_error(format_text("{}: {}", path.string(), static_cast<const char*>(png.message)));
}

std::vector<HostImage> read_source_images(const std::filesystem::path& directory, std::string_view names) {
  const std::regex pattern(format_text("({})\\.png", names));
  std::vector<std::filesystem::path> paths;
  for (const auto& entry : std::filesystem::directory_iterator(directory)) {
    if (std::regex_match(entry.path().filename().string(), pattern)) paths.push_back(entry.path());
  }
  if (paths.empty()) throw std::runtime_error(format_text("{} has no PNG named {}", directory.string(), names));
  std::ranges::sort(paths);
  std::vector<HostImage> sources(paths.size());
  parallel_for(paths.size(), get_core_count(), [&](size_t i, size_t) { sources[i] = read_png(paths[i]); });
  for (const HostImage& source_image : sources) {
    if (source_image.channels != sources[0].channels)
      throw std::runtime_error(format_text("the PNGs named {} mix gray and RGB", names));
  }
  return sources;
}

struct Crop {
  size_t source_index = 0;
  int64_t x = 0;
  int64_t y = 0;
  bool transposed = false;
  bool flip_x = false;
  bool flip_y = false;
  auto operator<=>(const Crop&) const = default;
};

struct MosaicLayout {
  size_t width = 0;
  size_t height = 0;
  size_t cell_width = 0;
  size_t cell_height = 0;
  /// One crop for each mosaic cell, in row-major order.
  std::vector<Crop> crops;
};

/// Generates mosaic layouts deterministically, without repeating a crop. The source images alternate, so that any
/// prefix of the dataset is representative.
class MosaicGenerator {
 public:
  MosaicGenerator(const Dataset& dataset, const std::vector<HostImage>& sources)
      : dataset_(dataset), sources_(sources) {}

  MosaicLayout generate_layout() {
    MosaicLayout layout;
    layout.width = dataset_.width + (2 * draw_up_to(dataset_.max_size_increase / 2));
    layout.height = dataset_.height + (2 * draw_up_to(dataset_.max_size_increase / 2));
    layout.cell_width = dataset_.crop_size != 0 ? dataset_.crop_size : layout.width;
    layout.cell_height = dataset_.crop_size != 0 ? dataset_.crop_size : layout.height;
    if (dataset_.effect == Effect::bands) layout.height *= kBandCount;
    for (size_t y = 0; y < layout.height; y += layout.cell_height) {
      for (size_t x = 0; x < layout.width; x += layout.cell_width) {
        layout.crops.push_back(draw_crop(layout.cell_width, layout.cell_height));
      }
    }
    return layout;
  }

 private:
  size_t draw_up_to(size_t max_value) { return random_() % (max_value + 1); }

  int64_t draw_offset(size_t crop_size, size_t available) {
    const size_t max_offset = std::max(available + (2 * dataset_.padding), crop_size) - crop_size;
    return static_cast<int64_t>(draw_up_to(max_offset)) - static_cast<int64_t>(dataset_.padding);
  }

  Crop draw_crop(size_t width, size_t height) {
    constexpr int kMaxAttempts = 1000;
    Crop crop{.source_index = used_.size() % sources_.size()};
    const HostImage& source_image = sources_[crop.source_index];
    const bool can_transpose =
        std::max(width, height) <= std::min(source_image.width, source_image.height) + (2 * dataset_.padding);
    for (int attempt = 0; attempt < kMaxAttempts; ++attempt) {
      crop.transposed = draw_up_to(1) != 0 && can_transpose;
      crop.flip_x = draw_up_to(1) != 0;
      crop.flip_y = draw_up_to(1) != 0;
      crop.x = draw_offset(crop.transposed ? height : width, source_image.width);
      crop.y = draw_offset(crop.transposed ? width : height, source_image.height);
      if (used_.insert(crop).second) return crop;
    }
    throw std::runtime_error(
        format_text("the source images are too small for enough distinct crops for dataset {}", dataset_.name));
  }

  const Dataset& dataset_;
  const std::vector<HostImage>& sources_;
  std::mt19937_64 random_{2000};  // NOLINT(bugprone-random-generator-seed): workloads must repeat.
  std::set<Crop> used_;
};

/// Returns the byte offsets of `count` positions from `start`, along an axis with symmetric extension at both ends.
std::vector<size_t> compute_mirrored_offsets(int64_t start, size_t count, bool flip, size_t length, size_t stride) {
  std::vector<size_t> offsets(count);
  for (size_t i = 0; i < count; ++i) {
    const size_t folded = static_cast<size_t>(std::abs(start + static_cast<int64_t>(i))) % (2 * length);
    offsets[flip ? count - 1 - i : i] = std::min(folded, (2 * length) - 1 - folded) * stride;
  }
  return offsets;
}

void blit_crop(const HostImage& source_image, const Crop& crop, const MosaicLayout& layout, size_t left, size_t top,
               HostImage& mosaic) {
  const size_t width = std::min(layout.cell_width, mosaic.width - left);
  const size_t height = std::min(layout.cell_height, mosaic.height - top);
  const size_t pixel = source_image.get_pixel_bytes();
  auto columns =
      compute_mirrored_offsets(crop.x, crop.transposed ? height : width, crop.flip_x, source_image.width, pixel);
  auto rows = compute_mirrored_offsets(crop.y, crop.transposed ? width : height, crop.flip_y, source_image.height,
                                       source_image.get_row_bytes());
  if (crop.transposed) columns.swap(rows);
  for (size_t y = 0; y < height; ++y) {
    const uint8_t* source = source_image.bytes.data() + rows[y];
    uint8_t* target = mosaic.bytes.data() + ((top + y) * mosaic.get_row_bytes()) + (left * pixel);
    for (const size_t column : columns) {
      // A pixel has two or three bytes. A fixed-size copy is inlined, unlike a variable one.
      std::memcpy(target, source + column, 2);
      target[pixel - 1] = source[column + pixel - 1];
      target += pixel;
    }
  }
}

HostImage render_mosaic(const MosaicLayout& layout, const std::vector<HostImage>& sources) {
  HostImage image = make_blank_image(layout.width, layout.height, sources[0].channels, sources[0].sample_bytes);
  auto crop = layout.crops.begin();
  for (size_t y = 0; y < image.height; y += layout.cell_height) {
    for (size_t x = 0; x < image.width; x += layout.cell_width, ++crop) {
      blit_crop(sources[crop->source_index], *crop, layout, x, y, image);
    }
  }
  return image;
}

HostImage apply_effect(HostImage image, Effect effect, size_t seed) {
  if (effect == Effect::glass) {
    for (uint8_t& sample : image.bytes) sample = static_cast<uint8_t>(240 + (sample / 64));
  }
  if (effect == Effect::none || effect == Effect::glass) return image;
  const size_t bands = effect == Effect::bands ? kBandCount : 1;
  HostImage result = make_blank_image(image.width, image.height / bands, image.channels * bands, 2);
  result.unused_bits = effect == Effect::twelve_bits ? 4 : 0;
  std::minstd_rand noise(seed + 1);
  for (size_t i = 0; i < result.get_sample_count(); ++i) {
    const int32_t sample =
        image.read_sample(image.bytes.data(), (i % bands * (image.get_sample_count() / bands)) + (i / bands));
    const auto value = static_cast<uint16_t>(bands > 1 ? sample : (16 * sample) + static_cast<int32_t>(noise() % 16));
    std::memcpy(&result.bytes[2 * i], &value, 2);
  }
  return result;
}

}  // namespace

HostImage make_blank_image(size_t width, size_t height, size_t channels, size_t sample_bytes) {
  return {.width = width,
          .height = height,
          .channels = channels,
          .sample_bytes = sample_bytes,
          .bytes = std::vector<uint8_t>(width * height * channels * sample_bytes)};
}

void generate_images(const Dataset& dataset, const std::filesystem::path& directory, size_t count,
                     std::vector<HostImage>& images) {
  const size_t first = images.size();
  if (count <= first) return;
  const std::vector<HostImage> sources = read_source_images(directory, dataset.source_pattern);
  MosaicGenerator generator(dataset, sources);
  std::vector<MosaicLayout> layouts(count);
  for (MosaicLayout& layout : layouts) layout = generator.generate_layout();
  images.resize(count);
  parallel_for(count - first, get_core_count(), [&](size_t i, size_t) {
    images[first + i] = apply_effect(render_mosaic(layouts[first + i], sources), dataset.effect, first + i);
  });
}

}  // namespace subband::bench
