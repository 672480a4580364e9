// The stage that follows decoding if an item's Processing cannot be fused into the store: value mapping, resampling,
// conversion to sRGB and normalization. It reads a decoded image in scratch memory, and writes the caller's pixels.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "base/geometry.h"
#include "base/portable.h"
#include "pixels/channel_conversion.h"
#include "pixels/views.h"
#include "subband/tensor.h"

namespace subband {
struct ExecutionContext;
}

namespace subband::cuda {
struct LaunchContext;
}

namespace subband::pixels {

// A table of integers or of the bits of floats. All tables have this type, so that the CUDA driver uploads them alike.
struct WordTable {
  WordTable() = default;
  explicit WordTable(std::span<const int32_t> words) : data(words.data()), size(words.size()) {}

  const int32_t* data = nullptr;
  size_t size = 0;
};

enum class Arithmetic : uint8_t {
  // Pillow's arithmetic for uint8 samples.
  fixed_point,
  floating_point,
  // Nearest-neighbor resampling that keeps each sample's bits.
  copy,
};

inline constexpr int kWeightFractionBits = 22;
// SIMD multiplies 16-bit lanes, so a fixed-point weight is stored as its low kWeightLowBits bits and its other bits.
inline constexpr int kWeightLowBits = 8;

// The resampling filter of one axis. For each output position, `table` has a record of `record_size` words: the first
// source position, the tap count, and the weights. Floating-point weights take a word each. Each two fixed-point
// weights take two words, the first with their low parts and the second with their high parts.
struct AxisFilter {
  WordTable table;
  uint32_t record_size = 0;

  // An axis that keeps its size has no filter.
  [[nodiscard]] SUBBAND_INLINE bool is_enabled() const { return table.size != 0; }
  [[nodiscard]] SUBBAND_INLINE const int32_t* get_weights(size_t position) const {
    return table.data + (position * record_size) + 2;
  }
  // Both ends of the range are nondecreasing in `position`.
  [[nodiscard]] SUBBAND_INLINE Range get_taps(size_t position) const {
    const auto* const record = reinterpret_cast<const uint32_t*>(table.data + (position * record_size));
    return {record[0], record[0] + record[1]};
  }
  [[nodiscard]] SUBBAND_INLINE uint32_t get_nearest(uint32_t position) const {
    return is_enabled() ? get_taps(position).begin : position;
  }
};

struct ValueTable {
  // Floats.
  WordTable entries;
  float first_input = 0;
};

// A Rescale and a Window. The steps apply in the order of the members, and each is optional.
struct ValueMap {
  ValueTable modality_table;
  LinearMap linear_map;
  ValueTable voi_table;
  // Whether the last step is `1 / (1 + 2^value)`.
  bool is_sigmoid = false;

  [[nodiscard]] bool is_linear() const {
    return modality_table.entries.size == 0 && voi_table.entries.size == 0 && !is_sigmoid;
  }
};

// A transform from an ICC profile's RGB to sRGB: a curve for each channel, and then a matrix, a 3-D table or neither.
struct SrgbTransform {
  static constexpr int kNodeBits = 10;

  // Three curves of `curve_size` floats, and then `grid_size`^3 nodes of three kNodeBits-bit values, with red in the
  // lowest bits. The blue index varies fastest.
  WordTable table;
  uint32_t curve_size = 0;
  uint32_t grid_size = 0;
  // The largest sample, in the input and in the output.
  float max_sample = 0;
  bool has_matrix = false;
  // It yields linear sRGB. The last column is an offset.
  float matrix[3][4] = {};

  [[nodiscard]] SUBBAND_INLINE bool is_enabled() const { return table.size != 0; }
};

struct ProcessJob {
  // Dense interleaved samples. The CPU kernel may read kRowMargin bytes past the last one.
  const std::byte* source = nullptr;
  uint32_t source_width = 0;
  uint32_t source_height = 0;
  uint32_t channel_count = 0;
  uint32_t source_sample_bytes = 0;
  SampleType source_type = SampleType::uint8;

  // Its `x` and `y` are 0. It always has `conversions`, whose source type is float32.
  PixelView destination = {};
  uint32_t width = 0;
  uint32_t height = 0;
  SampleType result_type = SampleType::uint8;

  Arithmetic arithmetic = Arithmetic::fixed_point;
  ValueMap value_map;
  AxisFilter horizontal;
  AxisFilter vertical;
  // Whether each filter has one tap, whose weight is implied.
  bool is_nearest = false;
  bool is_vertical_first = false;
  // Whether the last of 2 or 4 uint8 channels is straight alpha, by which the others are multiplied for filtering.
  bool premultiplies_alpha = false;
  // For each channel, two floats to which filtered values are clamped.
  WordTable bounds;
  // Whether filtered values are rounded to integers.
  bool rounds_values = false;
  SrgbTransform srgb;

  // For CUDA only: the result of the first of two passes, and the job's first thread block in each launch.
  std::byte* intermediate = nullptr;
  uint32_t first_blocks[2] = {};

  [[nodiscard]] SUBBAND_INLINE size_t get_source_stride() const {
    return size_t{source_width} * channel_count * source_sample_bytes;
  }
  [[nodiscard]] SUBBAND_INLINE bool has_two_passes() const {
    return !is_nearest && horizontal.is_enabled() && vertical.is_enabled();
  }
  [[nodiscard]] SUBBAND_INLINE uint32_t get_intermediate_width() const {
    return is_vertical_first ? source_width : width;
  }
  [[nodiscard]] SUBBAND_INLINE uint32_t get_intermediate_height() const {
    return is_vertical_first ? height : source_height;
  }
  [[nodiscard]] uint64_t get_intermediate_bytes() const {
    if (!has_two_passes()) return 0;
    return uint64_t{get_intermediate_width()} * get_intermediate_height() * channel_count *
           (arithmetic == Arithmetic::fixed_point ? 1 : sizeof(float));
  }
};

// CPU kernel. Writes `rows` of the destination.
void process_rows(const ProcessJob& job, Range rows);

// The pixels of a thread block in the CUDA kernels.
inline constexpr uint32_t kProcessBlockWidth = 32;
inline constexpr uint32_t kProcessBlockHeight = 32;

// CUDA launcher. `jobs` and all that they point to must be in device memory. `block_counts` has the total of each
// launch.
void launch_process(const ProcessJob* jobs, uint32_t job_count, std::span<const uint32_t, 2> block_counts,
                    const cuda::LaunchContext& launch_context);
void preload_process_kernels();

// Runs `jobs` on the context's backend. Their pixels are in that backend's memory, and their tables on the host.
void run_process_jobs(std::span<const ProcessJob> jobs, const ExecutionContext& context);

// Calls `preload_process_kernels`. It does nothing in a build without CUDA.
void preload_process_stage();

}  // namespace subband::pixels
