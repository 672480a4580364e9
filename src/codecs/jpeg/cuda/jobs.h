// The jobs of the JPEG kernels, and their launchers. README.md explains the pipeline.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "base/geometry.h"
#include "base/portable.h"
#include "codecs/jpeg/decode_job.h"
#include "codecs/jpeg/symbol_decoder.h"
#include "pixels/channel_conversion.h"

namespace subband::cuda {
struct LaunchContext;
}

namespace subband::jpeg::gpu {

// The size of every thread block. In the entropy kernels, a thread block is called a group, because a block is 8x8
// coefficients, and each of its threads decodes one subsequence.
inline constexpr uint32_t kGroupThreads = 128;
inline constexpr uint32_t kMaxScanTables = 2 * kMaxComponents;

// The work of one thread block: the `index`th of the parts into which a kernel divides a job.
struct GroupTask {
  uint32_t job_index;
  uint32_t index;
};

// An array in the scratch memory of a sub-batch. Offsets let the host build jobs before that memory is allocated.
template <class T>
struct ScratchArray {
  uint64_t offset = 0;

  [[nodiscard]] SUBBAND_INLINE T* get(std::byte* scratch) const { return reinterpret_cast<T*>(scratch + offset); }
};

// Decodes a symbol with one load, because a search for long codes would make the whole warp wait. The first
// kShortCount entries are indexed by the next 10 bits. The others are indexed by the 9 bits after 7 leading ones, which
// is where nearly all longer codes lie. Where an entry is invalid, `decode_symbol` decides.
struct alignas(16) FlatHuffmanTable {
  static constexpr uint32_t kShortCount = 1016;
  static constexpr uint32_t kFirstLongWindow = kShortCount << 6;
  static constexpr uint32_t kCount = kShortCount + 512;

  Symbol symbols[kCount];
};

// `get_raster_index` as an array, for indices that are not constant.
struct alignas(16) RasterOrder {
  uint8_t indices[kBlockCoefficients];
};

constexpr RasterOrder make_raster_order() {
  RasterOrder order{};
  for (uint32_t i = 0; i < kBlockCoefficients; ++i) order.indices[i] = static_cast<uint8_t>(get_raster_index(i));
  return order;
}

// The decoder's state at a subsequence boundary.
//   bit  15 ............. 11  10 ........ 5  4 ..................... 0
//        position in the MCU  zigzag index   bits after the boundary
using DecoderState = uint16_t;

struct Subsequence {
  DecoderState start_state;
  DecoderState end_state;
  // The data units that end in it.
  uint32_t unit_count;
};

// For each component of a scan, a sum of DC differences modulo 2^16.
struct alignas(8) DcSums {
  uint16_t values[kMaxComponents];
};

// What one group passes to later groups of its scan.
struct GroupSummary {
  // Of its stuffed bytes.
  uint32_t data_byte_count;
  uint32_t restart_count;
  uint32_t has_scan_end;
  // Of its last subsequence, indexed by the parity of the synchronization pass.
  DecoderState end_states[2];
  // Of its subsequences in the restart interval of the last one.
  uint32_t unit_count;
  DcSums dc_sums;
};

// Lets a thread decode one block without the blocks before it.
struct alignas(8) BlockEntry {
  // The bit offset of its first AC symbol in `ScanJob::words`.
  uint32_t ac_bit_offset;
  // The sum of its component's DC differences from the start of the subsequence, including its own.
  uint16_t dc_sum;
  uint16_t dc_bit_count;
};

// The host uploads zeros and downloads the result. Each flag is read only by later kernels than those that set it.
struct ScanStatus {
  // The offset in `ScanJob::source` of the marker that ends the scan, or `source_size`.
  uint32_t end_offset;
  uint8_t end_marker;
  bool has_marker_error;
  // Also set if the groups have not synchronized.
  bool has_code_error;

  [[nodiscard]] SUBBAND_INLINE bool is_regular() const { return !has_marker_error && !has_code_error; }
};

struct ScanJob {
  // One data unit of an MCU. The tables are indices into `tables`.
  struct Unit {
    uint8_t component;
    uint8_t dc_table;
    uint8_t ac_table;
  };

  // Stuffed bytes in device memory. Kernels read the 16-byte words that contain them and the byte after them.
  const uint8_t* source;
  uint32_t source_size;
  uint32_t group_count;
  // Odd, so that the threads of a warp start in different shared memory banks.
  uint32_t subsequence_words;
  uint32_t mcu_columns;
  uint32_t unit_count;
  uint32_t units_per_interval;
  uint32_t interval_count;
  uint8_t units_per_mcu;
  uint8_t table_period;
  uint8_t table_count;
  bool is_lossless;
  Unit units[10];
  // Indices into the tables of the sub-batch.
  uint32_t tables[kMaxScanTables];

  // The unstuffed bytes as big-endian words, followed by kWordPadding words.
  ScratchArray<uint32_t> words;
  // The byte offset in `words` of each restart interval, and of the end.
  ScratchArray<uint32_t> interval_offsets;
  ScratchArray<GroupSummary> groups;
  ScratchArray<Subsequence> subsequences;
  // For each subsequence of a DCT scan, the DC predictions at its start.
  ScratchArray<DcSums> dc_predictions;
  // In scan order: a BlockEntry for each block, or a uint16_t difference for each sample of a lossless scan.
  ScratchArray<std::byte> decoded_units;

  // Covers a symbol that crosses the end, the bit reader's prefetch, and 16-byte alignment on both sides.
  static constexpr uint32_t kWordPadding = 12;

  [[nodiscard]] SUBBAND_INLINE uint32_t get_group_words() const {
    return (kGroupThreads * subsequence_words) + kWordPadding;
  }
  [[nodiscard]] SUBBAND_INLINE uint32_t get_table_bytes() const { return table_count * sizeof(FlatHuffmanTable); }
};

// Where the data units of a component lie in its scan.
struct UnitLocator {
  uint32_t scan_index;
  uint8_t first_unit;
  uint8_t units_x;
  uint8_t units_y;

  // The index in scan order of data unit (x, y) is `get_row_offset(scan, y) + get_column_offset(scan, x)`.
  [[nodiscard]] SUBBAND_INLINE uint32_t get_row_offset(const ScanJob& scan, uint32_t y) const {
    return (y / units_y * scan.mcu_columns * scan.units_per_mcu) + first_unit + (y % units_y * units_x);
  }
  [[nodiscard]] SUBBAND_INLINE uint32_t get_column_offset(const ScanJob& scan, uint32_t x) const {
    return units_x == 1 ? x * scan.units_per_mcu : (x / units_x * scan.units_per_mcu) + (x % units_x);
  }
};

// The uint8_t or uint16_t samples of a component in scratch memory.
struct SamplePlane {
  // `box.x.begin` and the row length are multiples of this many samples, so that kernels can use wide accesses.
  static constexpr uint32_t kAlignment = 16;

  ScratchArray<std::byte> samples;
  Box box;
  uint32_t sample_bytes;

  [[nodiscard]] SUBBAND_INLINE size_t get_stride() const {
    return size_t{round_up(box.x.size(), kAlignment)} * sample_bytes;
  }
  template <class Sample>
  [[nodiscard]] SUBBAND_INLINE Sample* get_address(std::byte* scratch, uint32_t x, uint32_t y) const {
    return reinterpret_cast<Sample*>(samples.get(scratch) + ((y - box.y.begin) * get_stride())) + (x - box.x.begin);
  }
};

// Decodes and transforms `blocks` of one component.
struct IdctJob {
  static constexpr uint32_t kBlocksPerTask = 4 * kGroupThreads;

  // In zigzag order.
  alignas(16) uint16_t quantization_table[kBlockCoefficients];
  UnitLocator locator;
  // Unless `coefficient_columns` is 0, this replaces `quantization_table` and `locator`: the component's part of the
  // buffer that `read_coefficients` fills, and its blocks in a row.
  ScratchArray<int16_t> coefficients;
  uint32_t coefficient_columns;
  Box blocks;
  Scale scale;
  // If not null, the caller's memory for `plane.box`, which replaces `plane.samples`.
  std::byte* output;
  size_t output_stride;
  SamplePlane plane;

  [[nodiscard]] SUBBAND_INLINE bool has_host_coefficients() const { return coefficient_columns != 0; }
};

// Reconstructs `plane` of one component of a lossless scan. The plane starts at column 0.
struct PredictionJob {
  // With predictor 1. Any other predictor needs one task for the entire job.
  static constexpr uint32_t kRowsPerTask = 64;

  UnitLocator locator;
  // The rows of the component in each restart interval.
  uint32_t interval_rows;
  uint32_t initial_prediction;
  uint32_t predictor;
  SamplePlane plane;
};

// Upsamples, converts and stores one output.
struct alignas(16) OutputJob {
  // All layouts but `general` process runs of kRunPixels aligned pixels. The last three have three 8-bit components.
  enum class Layout : uint8_t { general, single_component, h1v1, h2v1, h2v2 };

  static constexpr uint32_t kRunPixels = 8;
  static constexpr uint32_t kRunsPerTask = 8 * kGroupThreads;

  struct Source {
    SamplePlane plane;
    Sampling sampling;
    uint32_t point_transform;
    ChannelConversion conversion;
  };

  Source sources[kMaxComponents];
  // Its `conversions` point to host memory, so kernels use those of `sources`.
  PixelView output;
  Box box;
  uint8_t component_count;
  uint8_t precision;
  ColorTransform color_transform;
  Layout layout;
  bool has_conversion;

  [[nodiscard]] SUBBAND_INLINE uint32_t get_runs_per_row() const {
    return ceil_div(box.x.end, kRunPixels) - (box.x.begin / kRunPixels);
  }
};

// The arrays of a sub-batch in device memory that kernels of several stages use.
struct ScanArrays {
  const ScanJob* jobs;
  ScanStatus* statuses;
  const HuffmanTable* tables;
  FlatHuffmanTable* flat_tables;
  std::byte* scratch;
};

// The properties of a sub-batch's scans that determine its launches.
struct ScanRequirements {
  uint32_t max_group_count = 0;
  uint32_t max_shared_bytes = 0;
};

// The stages, in order. `tasks` is in device memory.
void launch_unstuffing(std::span<const GroupTask> tasks, const ScanArrays& scans, ScanRequirements requirements,
                       const cuda::LaunchContext& launch_context);
void launch_table_flattening(uint32_t table_count, const ScanArrays& scans, const cuda::LaunchContext& launch_context);
void launch_synchronization(std::span<const GroupTask> tasks, const ScanArrays& scans, ScanRequirements requirements,
                            const cuda::LaunchContext& launch_context);
void launch_unit_decoding(std::span<const GroupTask> tasks, const ScanArrays& scans, ScanRequirements requirements,
                          const cuda::LaunchContext& launch_context);
void launch_prediction(std::span<const GroupTask> tasks, const PredictionJob* jobs, const ScanArrays& scans,
                       const cuda::LaunchContext& launch_context);
void launch_idct(std::span<const GroupTask> tasks, const IdctJob* jobs, const ScanArrays& scans,
                 const cuda::LaunchContext& launch_context);
void launch_output(std::span<const GroupTask> tasks, const OutputJob* jobs, std::byte* scratch,
                   const cuda::LaunchContext& launch_context);

void preload_unstuffing_kernels();
void preload_synchronization_kernels();
void preload_unit_decoding_kernels();
void preload_prediction_kernel();
void preload_idct_kernel();
void preload_output_kernel();

}  // namespace subband::jpeg::gpu
