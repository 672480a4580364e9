// A JPEG stream and a request for it, as the CPU and CUDA drivers receive them. README.md explains the method.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

#include "base/geometry.h"
#include "codecs/jpeg/symbol_decoder.h"
#include "pixels/views.h"

namespace subband::jpeg {

inline constexpr uint32_t kMaxComponents = 4;
// The most blocks that the CPU's IDCT processes in one vector.
inline constexpr uint32_t kMaxVectorLanes = 16;

// The coding process. subband entropy-decodes the first two, and libjpeg-turbo the others.
enum class Process : uint8_t { sequential, lossless, progressive, arithmetic };

// Adobe stores CMYK inverted, also within YCCK. Both transforms yield CMYK in which 0 means no ink.
enum class ColorTransform : uint8_t { none, ycbcr_to_rgb, invert_cmyk, ycck_to_cmyk };

struct Component {
  // The frame header's C, H, V and Tq (T.81 B.2.2).
  uint8_t identifier = 0;
  uint8_t factor_x = 1;
  uint8_t factor_y = 1;
  uint8_t quantization_destination = 0;
  uint8_t subsampling_x = 1;
  uint8_t subsampling_y = 1;
  // The size in blocks, rounded up to complete MCUs. In a lossless frame, a block is one sample.
  uint32_t block_columns = 0;
  uint32_t block_rows = 0;
  // The index of its quantization table in the coefficient buffer. Its blocks follow the table in raster order.
  size_t coefficient_offset = 0;
};

// The output size of the IDCT: 8, 4, 2 or 1 samples on each side of a block. A lossless frame uses `eighth`.
enum class Scale : uint8_t { full, half, quarter, eighth };

SUBBAND_INLINE constexpr uint32_t get_block_size(Scale scale) { return 8U >> static_cast<uint32_t>(scale); }

// The IDCT scale and the upsampling of one component for a request.
struct Sampling {
  // The blocks on which the requested region depends.
  Box blocks;
  // The size of the entire component at `scale`. Set only for pixel output.
  uint32_t width;
  uint32_t height;
  Scale scale;
  uint8_t subsampling_x;
  uint8_t subsampling_y;
  // Whether upsampling interpolates (libjpeg's "fancy upsampling") or replicates samples.
  bool is_interpolated;
};

class IndexCache;

struct DecodeJob {
  enum class OutputMode : uint8_t { pixels, components };

  std::span<const uint8_t> bytes;
  std::span<const uint8_t> tables;
  Process process = Process::sequential;
  // In bits: 8 or 12, or 2 to 16 in a lossless frame. Samples of over 8 bits are uint16_t.
  uint8_t precision = 8;
  uint32_t width = 0;
  uint32_t height = 0;
  uint32_t component_count = 0;
  Component components[kMaxComponents];
  // The size of the coefficient buffer, including kMaxVectorLanes blocks that kernels may read past the end.
  size_t coefficient_count = 0;

  // In pixels of the reduced image.
  Box region;
  uint8_t reduce = 0;
  OutputMode output_mode = OutputMode::components;
  ColorTransform color_transform = ColorTransform::none;
  bool allow_corrupt_data = false;
  // Null unless the request is for part of a large image. The plan keeps it alive.
  IndexCache* index_cache = nullptr;

  [[nodiscard]] bool has_pixel_output() const { return output_mode == OutputMode::pixels; }
  [[nodiscard]] bool is_lossless() const { return process == Process::lossless; }
  [[nodiscard]] bool needs_libjpeg() const { return process >= Process::progressive; }
  // The part of the image's area that `region` covers.
  [[nodiscard]] double get_region_fraction() const {
    return static_cast<double>(region.area() << (2 * reduce)) / width / height;
  }
  // `region` in the samples of `component`, for OutputMode::components.
  [[nodiscard]] Box get_component_region(uint32_t component) const;
  [[nodiscard]] Sampling compute_sampling(uint32_t component) const;
};

// Entropy-decodes the entire stream with libjpeg-turbo on the calling thread, into `job.coefficient_count` values.
// Throws, or returns a warning or "".
std::string read_coefficients(const DecodeJob& job, int16_t* coefficients);

}  // namespace subband::jpeg
