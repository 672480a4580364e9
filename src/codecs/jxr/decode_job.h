// The job that decodes a region of one JPEG XR codestream. The planner validates everything but the contents of the
// tile packets.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "base/geometry.h"
#include "base/portable.h"
#include "pixels/jobs.h"

namespace subband::jxr {

// UpdateModelMB (T.832 Table 116) defines weights for at most 16 components.
inline constexpr uint32_t kMaxComponents = 16;

// INTERNAL_CLR_FMT (T.832 8.4.2).
enum class InternalColorFormat : uint8_t { y_only, yuv420, yuv422, yuv444, yuvk, n_components = 6 };

// The frequency bands (DC, LP, HP, flexbits) in coding order. BANDS_PRESENT drops them from the end.
enum Band : uint8_t { kDc, kLowpass, kHighpass, kFlexbits, kBandCount };

// The IMAGE_PLANE_HEADER (T.832 8.4) of the primary image plane or of the interleaved alpha plane.
struct PlaneCoding {
  InternalColorFormat color_format;
  uint8_t component_count;
  // The index of the plane's first component among all components of the job.
  uint8_t first_component;
  // The number of bands that are parsed.
  uint8_t band_count;
  // SCALED_FLAG.
  bool is_scaled;
  // Whether the quantization parameters (QPs) in `quantizers` apply to all tiles, for each band.
  bool is_uniform[kFlexbits];
  uint8_t quantizers[kFlexbits][kMaxComponents];

  [[nodiscard]] SUBBAND_INLINE bool is_subsampled() const {
    return color_format == InternalColorFormat::yuv420 || color_format == InternalColorFormat::yuv422;
  }
  [[nodiscard]] SUBBAND_INLINE bool is_yuv() const {
    return is_subsampled() || color_format == InternalColorFormat::yuv444;
  }
  // Returns whether components 1 and 2 contribute to the choice of the prediction mode.
  [[nodiscard]] SUBBAND_INLINE bool has_chroma() const { return is_yuv() || color_format == InternalColorFormat::yuvk; }
  [[nodiscard]] SUBBAND_INLINE uint32_t get_log2_subsampling_x(uint32_t component) const {
    return component > 0 && is_subsampled() ? 1 : 0;
  }
  [[nodiscard]] SUBBAND_INLINE uint32_t get_log2_subsampling_y(uint32_t component) const {
    return component > 0 && color_format == InternalColorFormat::yuv420 ? 1 : 0;
  }
};

// The IMAGE_HEADER fields (T.832 8.3) that the kernels need, and the requested reduction.
struct Coding {
  PlaneCoding planes[2];
  uint8_t plane_count;
  // The total over both image planes.
  uint8_t component_count;
  // OVERLAP_MODE: 0 for no overlap filter, 1 for the second level only, 2 for both levels.
  uint8_t overlap_mode;
  // Whether the codestream uses the overlap filters of HD Photo, which predate T.832.
  bool uses_hd_photo_filters;
  bool is_frequency_mode;
  bool trims_flexbits;
  // CHROMA_CENTERING_X and CHROMA_CENTERING_Y, from 0 to 4.
  uint8_t centering_x;
  uint8_t centering_y;
  uint8_t reduce;
  // The bounds of the image within the coded area, which includes the margins.
  Box window;

  // Returns whether the output is computed from the DC and LP bands alone.
  [[nodiscard]] SUBBAND_INLINE bool is_lowpass_only() const { return reduce >= 2; }
};

// Why entropy decoding of a tile stopped. The rest of that tile is blank.
enum class TileError : uint8_t { none, overrun, start_code, syntax };

struct Packet {
  // `data` is null for a flexbits packet that the index table omits. Host code must not read outside the packet.
  const uint8_t* data;
  uint64_t length;
};

struct Tile {
  Box macroblocks;
  // Frequency mode has one packet for each band. Spatial mode uses only the first.
  Packet packets[kBandCount];
  // The offset of the first packet in the source, for error messages.
  uint64_t offset;
};

enum class ColorTransform : uint8_t { none, rgb, rgbe, cmyk };
enum class SampleEncoding : uint8_t { integer, half, single };

inline constexpr uint8_t kNoComponent = UINT8_MAX;

// Output formatting (T.832 9.10) of up to four channels. `output_job` performs the final clipping.
struct OutputFormatJob {
  // The plane indices of this job are unused.
  OutputJob output_job;
  // The component index of each channel, before the color transform. kNoComponent yields zeros.
  uint8_t sources[kMaxJobChannels];
  // Each channel becomes `(sample + offset) >> scale << shift`, minus the DC level shift that `output_job` adds back.
  int32_t offsets[kMaxJobChannels];
  uint8_t scales[kMaxJobChannels];
  uint8_t shift;
  ColorTransform transform;
  bool swaps_red_and_blue;
  // Whether signed YCbCr is converted to RGB here, since `output_job` converts only unsigned samples.
  bool converts_fixed_ycbcr;
  SampleEncoding encoding;
  uint8_t mantissa_bits;
  int8_t exponent_bias;
  // These are nonzero for subsampled chroma that is written without upsampling.
  uint8_t log2_subsampling_x;
  uint8_t log2_subsampling_y;
};

// The geometry of a job along one axis.
struct Axis {
  // The first macroblock of each tile, followed by the end of the last tile.
  std::vector<uint32_t> tile_boundaries;
  // The requested pixels, in coordinates of the reduced image.
  Range pixels;
  // The macroblocks on which `pixels` depend, and the tiles that contain those macroblocks.
  Range macroblocks;
  Range tiles;
  // A flag for each boundary of `macroblocks`: whether the overlap filters stop there. They stop at both ends and at
  // hard tile boundaries.
  std::vector<uint8_t> edges;
};

struct DecodeJob {
  Coding coding;
  bool has_hard_tiles;
  Axis x;
  Axis y;
  // The tiles in `x.tiles` and `y.tiles`, in raster order.
  std::vector<Tile> tiles;
  std::vector<OutputFormatJob> formats;

  // Sets the boxes of `formats` and computes `x` and `y`, whose `tile_boundaries` must already be set.
  void select_region(Box pixels);
  // Returns a copy of the job that is restricted to `pixels`.
  [[nodiscard]] DecodeJob crop(Box pixels) const;

  [[nodiscard]] uint64_t count_samples_in(Box macroblocks) const;
  [[nodiscard]] uint64_t count_samples() const { return count_samples_in({x.macroblocks, y.macroblocks}); }
};

}  // namespace subband::jxr
