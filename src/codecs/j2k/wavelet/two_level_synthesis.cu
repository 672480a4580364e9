// The last two levels of the inverse DWT (T.800 F.3) and the output stage in one CUDA kernel, for whole resolutions
// with aligned bounds. Neither of the two resolutions is written to memory, and all loads are vectors.
//
// A thread block moves down a strip with one warp per channel. In each iteration, a lane turns one row of two samples
// of each coarse subband into two rows of four LL samples, and those into four rows of eight samples. The warps then
// exchange these rows through shared memory for the inverse MCT.
#include <cstdint>
#include <type_traits>

#include "codecs/j2k/wavelet/lifting-inl.h"
#include "codecs/j2k/wavelet/pixel_output.cuh"
#include "codecs/j2k/wavelet/strips.cuh"
#include "simd/instructions.cuh"

namespace subband::cuda {
namespace {

using pixels::WarpTask;
using wavelet::DeviceJobs;
using wavelet::TwoLevelPartition;

constexpr int kLaneColumns = TwoLevelPartition::kLaneColumns;
constexpr int kRowsPerIteration = 4;

// kCount adjacent samples of a subband, which one instruction loads.
template <class Stored, int kCount>
struct PackedSamples {
  static constexpr int kWordCount = kCount * sizeof(Stored) / 4;

  __device__ __forceinline__ void load(const std::byte* address) {
    if constexpr (kWordCount == 1) {
      words[0] = __ldg(reinterpret_cast<const uint32_t*>(address));
    } else if constexpr (kWordCount == 2) {
      const uint2 vector = __ldg(reinterpret_cast<const uint2*>(address));
      words[0] = vector.x, words[1] = vector.y;
    } else {
      const uint4 vector = __ldg(reinterpret_cast<const uint4*>(address));
      words[0] = vector.x, words[1] = vector.y, words[2] = vector.z, words[3] = vector.w;
    }
  }

  [[nodiscard]] __device__ __forceinline__ auto get_sample(int index) const {
    if constexpr (std::is_same_v<Stored, float>) {
      return bits_to_float(as_signed(words[index]));
    } else if constexpr (sizeof(Stored) == 2) {
      return index % 2 == 0 ? int32_t{static_cast<int16_t>(words[index / 2])} : as_signed(words[index / 2]) >> 16;
    } else {
      return as_signed(words[index]);
    }
  }

  uint32_t words[kWordCount];
};

// A lane's kCount columns of a subband.
template <class Stored, int kCount>
class SubbandColumns {
 public:
  __device__ __forceinline__ SubbandColumns(const WaveletJob& job, Orientation band, const PlaneView* planes,
                                            uint32_t lane_column)
      : scale_(job.scales[static_cast<int>(band)]) {
    const PlaneView& plane = planes[job.bands[static_cast<int>(band)]];
    first_row_ = make_opaque(plane.data + (size_t{lane_column} * kCount * sizeof(Stored)));
    stride_ = static_cast<uint32_t>(plane.stride);
  }

  __device__ __forceinline__ void load_row(uint32_t row) { row_.load(first_row_ + (size_t{row} * stride_)); }

  template <class Work>
  __device__ __forceinline__ void dequantize_row(Work (&samples)[kCount]) const {
    SUBBAND_UNROLL
    for (int i = 0; i < kCount; ++i) samples[i] = dequantize<Work>(row_.get_sample(i), scale_);
  }

 private:
  const std::byte* first_row_;
  uint32_t stride_;
  float scale_;
  PackedSamples<Stored, kCount> row_;
};

// The subband rows of one row pair, with symmetric extension. The subbands have `row_count` rows, and `pair` must be
// less than `row_count` outside them.
struct MirroredRows {
  __device__ __forceinline__ MirroredRows(int pair, int row_count)
      : low(min(max(pair, -pair), (2 * row_count) - 1 - pair)),
        high(min(max(pair, ~pair), (2 * row_count) - 2 - pair)) {}

  uint32_t low;
  uint32_t high;
};

// Whether a lane has the first or the last columns of the resolution.
struct LaneEdges {
  bool is_first;
  bool is_last;
};

// Applies one update and one predict step along a row. Unlike the streaming filter, it does not delay the signal, so
// both its input and its output are aligned. `update` and `predict` take a sample and the sum of its neighbors.
template <class Work, int kPairs, class Update, class Predict>
__device__ __forceinline__ void apply_row_steps(Work (&low)[kPairs], Work (&high)[kPairs], LaneEdges edges,
                                                const Update& update, const Predict& predict) {
  const Work left = __shfl_up_sync(kFullWarpMask, high[kPairs - 1], 1);
  SUBBAND_UNROLL
  for (int i = 0; i < kPairs; ++i)
    low[i] = update(low[i], (i > 0 ? high[i - 1] : (edges.is_first ? high[0] : left)) + high[i]);
  const Work right = __shfl_down_sync(kFullWarpMask, low[0], 1);
  SUBBAND_UNROLL
  for (int i = 0; i < kPairs; ++i)
    high[i] = predict(high[i], low[i] + (i + 1 < kPairs ? low[i + 1] : (edges.is_last ? low[i] : right)));
}

template <class Work, int kPairs>
__device__ __forceinline__ void synthesize_row(Work (&low)[kPairs], Work (&high)[kPairs], LaneEdges edges,
                                               Work (&row)[2 * kPairs]) {
  using Filter = Lifting<Work>;
  if constexpr (Filter::kIrreversible) {
    const auto make_step = [](float factor) {
      return [=](float sample, float sum) { return multiply_add(sum, factor, sample); };
    };
    apply_row_steps(low, high, edges, make_step(-Filter::kDelta), make_step(-Filter::kGamma));
    apply_row_steps(low, high, edges, make_step(-Filter::kBeta), make_step(-Filter::kAlpha));
  } else {
    // The update equals sample - ((sum + 2) >> 2), in one instruction less.
    apply_row_steps(
        low, high, edges, [](Work sample, Work sum) { return sample + ((1 - sum) >> 2); },
        [](Work sample, Work sum) { return sample + (sum >> 1); });
  }
  SUBBAND_UNROLL
  for (int i = 0; i < 2 * kPairs; ++i) row[i] = (i % 2 == 0 ? low : high)[i / 2];
}

// The HL, LH and HH samples of one row pair.
template <class Detail, int kPairs>
struct DetailRows {
  __device__ __forceinline__ DetailRows(const WaveletJob& job, const PlaneView* planes, uint32_t lane_column)
      : hl(job, Orientation::hl, planes, lane_column),
        lh(job, Orientation::lh, planes, lane_column),
        hh(job, Orientation::hh, planes, lane_column) {}

  __device__ __forceinline__ void load_rows(MirroredRows rows) {
    hl.load_row(rows.low);
    lh.load_row(rows.high);
    hh.load_row(rows.high);
  }

  // Consumes row pair n, whose LL row is `ll`, and produces the rows of pair n - kFilterRadius.
  template <class Work>
  __device__ __forceinline__ void synthesize_rows(const Work (&ll)[kPairs], LaneEdges edges,
                                                  Lifting<Work> (&vertical)[2 * kPairs],
                                                  Work (&rows)[2][2 * kPairs]) const {
    Work bands[4][kPairs];
    SUBBAND_UNROLL
    for (int i = 0; i < kPairs; ++i) bands[0][i] = ll[i];
    hl.dequantize_row(bands[1]);
    lh.dequantize_row(bands[2]);
    hh.dequantize_row(bands[3]);
    synthesize_row(bands[0], bands[1], edges, rows[0]);
    synthesize_row(bands[2], bands[3], edges, rows[1]);
    SUBBAND_UNROLL
    for (int i = 0; i < 2 * kPairs; ++i) vertical[i].template synthesize<RegisterDelay>(rows[0][i], rows[1][i], false);
  }

  SubbandColumns<Detail, kPairs> hl;
  SubbandColumns<Detail, kPairs> lh;
  SubbandColumns<Detail, kPairs> hh;
};

// One row of a strip in shared memory, as groups of four columns. The even groups precede the odd ones, and the padding
// puts them in different banks, so neither a lane's two adjacent groups nor the warp's consecutive groups conflict.
template <class Work>
struct SharedRow {
  [[nodiscard]] __device__ __forceinline__ FourColumns<Work>& get_group(uint32_t index) {
    return groups[index % 2][index / 2];
  }

  FourColumns<Work> groups[2][kWarpSize + 4];
};

// Reconstructs one lane's columns of one channel. Iteration n produces the LL rows 2n and 2n + 1 of the fine level, and
// from them the four output rows from 4n - 2 * kFilterRadius.
template <class Work, class Detail>
class TwoLevelSynthesis {
  static constexpr int kFilterRadius = Lifting<Work>::kFilterRadius;

 public:
  __device__ __forceinline__ TwoLevelSynthesis(const WaveletJob& coarse, const WaveletJob& fine,
                                               const PlaneView* planes, uint32_t lane_column, LaneEdges edges)
      : ll_(coarse, Orientation::ll, planes, lane_column),
        coarse_(coarse, planes, lane_column),
        fine_{{fine, planes, lane_column}, {fine, planes, lane_column}},
        fine_ll_scale_(fine.scales[0]),
        coarse_row_count_(static_cast<int>(fine.bounds.y.size() / kRowsPerIteration)),
        edges_(edges) {}

  // Fills the coarse level's vertical filter.
  __device__ __forceinline__ void prime_filter(int first_iteration) {
    SUBBAND_NO_UNROLL
    for (int iteration = first_iteration - (2 * kFilterRadius); iteration < first_iteration; ++iteration) {
      load_coarse_rows(iteration);
      synthesize_coarse_rows();
    }
  }

  __device__ __forceinline__ void load_rows(int iteration) {
    load_coarse_rows(iteration);
    fine_[0].load_rows({2 * iteration, 2 * coarse_row_count_});
    fine_[1].load_rows({(2 * iteration) + 1, 2 * coarse_row_count_});
  }

  __device__ __forceinline__ void synthesize_rows(int iteration, SharedRow<Work> (&destination)[kRowsPerIteration]) {
    if (iteration < coarse_row_count_) {
      synthesize_coarse_rows();
    } else {
      // The fine level's extension repeats the last LL row, which the coarse level's extension would not.
      SUBBAND_UNROLL
      for (int i = 0; i < kLaneColumns / 2; ++i) {
        const Work upper = fine_ll_[0][i];
        fine_ll_[0][i] = fine_ll_[1][i];
        fine_ll_[1][i] = upper;
      }
    }
    SUBBAND_UNROLL
    for (int pair = 0; pair < 2; ++pair) {
      Work rows[2][kLaneColumns];
      fine_[pair].synthesize_rows(fine_ll_[pair], edges_, fine_filters_, rows);
      SUBBAND_UNROLL
      for (int i = 0; i < 4; ++i) {
        const Work* const samples = rows[i / 2] + (i % 2 * kColumns);
        destination[(2 * pair) + (i / 2)].groups[i % 2][get_lane_index()] = {samples[0], samples[1], samples[2],
                                                                             samples[3]};
      }
    }
  }

 private:
  __device__ __forceinline__ void load_coarse_rows(int iteration) {
    const MirroredRows rows(iteration + kFilterRadius, coarse_row_count_);
    ll_.load_row(rows.low);
    coarse_.load_rows(rows);
  }

  __device__ __forceinline__ void synthesize_coarse_rows() {
    Work ll[kLaneColumns / 4];
    ll_.dequantize_row(ll);
    coarse_.synthesize_rows(ll, edges_, coarse_filters_, fine_ll_);
    SUBBAND_UNROLL
    for (int i = 0; i < kLaneColumns; ++i) {
      Work& sample = fine_ll_[i % 2][i / 2];
      sample = dequantize<Work>(sample, fine_ll_scale_);
    }
  }

  SubbandColumns<Work, kLaneColumns / 4> ll_;
  DetailRows<Detail, kLaneColumns / 4> coarse_;
  DetailRows<Detail, kLaneColumns / 2> fine_[2];
  Lifting<Work> coarse_filters_[kLaneColumns / 2] = {};
  Lifting<Work> fine_filters_[kLaneColumns] = {};
  Work fine_ll_[2][kLaneColumns / 2];
  float fine_ll_scale_;
  int coarse_row_count_;
  LaneEdges edges_;
};

// Clamps four samples to -128 to 127, and returns them as unsigned bytes with the DC level shift.
__device__ __forceinline__ uint32_t pack_clamped_bytes(const int32_t* samples) {
  uint32_t bytes = 0;
  SUBBAND_UNROLL
  for (int i = 2; i >= 0; i -= 2) {
#ifdef __CUDA_ARCH__
    asm("cvt.pack.sat.s8.s32.b32 %0, %1, %2, %0;" : "+r"(bytes) : "r"(samples[i + 1]), "r"(samples[i]));
#else
    for (const int j : {i + 1, i}) bytes = (bytes << 8) | static_cast<uint8_t>(min(max(samples[j], -128), 127));
#endif
  }
  return bytes ^ 0x80808080;
}

// Converts four columns of each channel to pixels, and writes them. It keeps the descriptor's fields in registers,
// because the compiler must assume that pixel stores change memory.
template <class Work, int kChannels>
class PixelWriter {
 public:
  using Columns = FourColumns<Work>[kChannels];

  __device__ __forceinline__ explicit PixelWriter(const pixels::OutputDescriptor& descriptor)
      : descriptor_(descriptor),
        job_(descriptor.job),
        view_(descriptor.channel_views[0]),
        has_conversion_(descriptor.has_conversion),
        is_packed_(descriptor.is_interleaved && view_.pixel_stride == size_t{kChannels} * view_.sample_bytes &&
                   (reinterpret_cast<uintptr_t>(view_.origin) | view_.row_stride) % 4 == 0),
        has_packed_bytes_(is_packed_ && view_.sample_bytes == 1) {
    SUBBAND_UNROLL
    for (int c = 0; c < kChannels; ++c) has_packed_bytes_ &= job_.channels[c].bits == 8 && !job_.channels[c].is_signed;
  }

  // Whether the output is interleaved, unsigned and has 8 bits, so that `write_packed_bytes` applies.
  [[nodiscard]] __device__ __forceinline__ bool has_packed_bytes() const { return has_packed_bytes_; }

  // `x` and `y` are relative to the job's box.
  __device__ __forceinline__ void write_any_format(const Columns& columns, uint32_t x, uint32_t y) const {
    PixelVector<int32_t, kChannels> pixels[kColumns] = {};
    convert_to_pixels<Work>([&](int c, int i) { return columns[c].values[i]; }, job_, pixels);
    if (has_conversion_) normalize_pixels(pixels, descriptor_);
    if (is_packed_) {
      write_packed_pixels(pixels, get_address(x * view_.pixel_stride, y), view_.sample_bytes);
    } else {
      write_pixels(pixels, descriptor_, job_.box.x.begin + x, job_.box.y.begin + y);
    }
  }

  __device__ __forceinline__ void write_packed_bytes(Columns& columns, uint32_t x, uint32_t y) const {
    if constexpr (kChannels == 3) {
      if (job_.transform != ComponentTransform::none) apply_inverse_mct(columns);
    }
    int32_t samples[kColumns * kChannels];
    SUBBAND_UNROLL
    for (int i = 0; i < kColumns * kChannels; ++i)
      samples[i] = round_with_saturation(columns[i % kChannels].values[i / kChannels]);
    auto* const words = reinterpret_cast<uint32_t*>(get_address(size_t{x} * kChannels, y));
    SUBBAND_UNROLL
    for (int i = 0; i < kChannels; ++i) words[i] = pack_clamped_bytes(samples + (4 * i));
  }

 private:
  [[nodiscard]] __device__ __forceinline__ std::byte* get_address(size_t column_offset, uint32_t y) const {
    return add_offset(view_.origin, (y * view_.row_stride) + column_offset);
  }

  static __device__ __forceinline__ void apply_inverse_mct(Columns& columns) {
    SUBBAND_UNROLL
    for (int i = 0; i < kColumns; ++i) {
      if constexpr (std::is_same_v<Work, float>) {
        apply_inverse_ict(columns[0].values[i], columns[1].values[i], columns[2].values[i]);
      } else {
        apply_inverse_rct(columns[0].values[i], columns[1].values[i], columns[2].values[i]);
      }
    }
  }

  static __device__ __forceinline__ int32_t round_with_saturation(Work sample) {
    if constexpr (std::is_same_v<Work, float>) {
#ifdef __CUDA_ARCH__
      return __float2int_rn(sample);
#else
      return round_and_clamp<int32_t>(sample, -128, 127);
#endif
    } else {
      return sample;
    }
  }

  const pixels::OutputDescriptor& descriptor_;
  OutputJob job_;
  pixels::ChannelView view_;
  bool has_conversion_;
  bool is_packed_;
  bool has_packed_bytes_;
};

// The launch bounds allow about as many registers as the filter states need.
template <class Work>
constexpr int kWarpsPerSm = std::is_same_v<Work, float> ? 15 : 18;

// Each thread block takes one task. A DWT job directly follows the job of the level below it.
template <class Work, class Detail, int kChannels>
__global__ void __launch_bounds__(kChannels* kWarpSize, kWarpsPerSm<Work> / kChannels)
    two_level_inverse_dwt_kernel(const WarpTask* tasks, DeviceJobs jobs) {
  __shared__ SharedRow<Work> rows[kChannels][kRowsPerIteration];
  const WarpTask task = tasks[blockIdx.x];
  const pixels::OutputDescriptor& descriptor = jobs.output_descriptors[task.job_index];
  const Box box = descriptor.job.box;
  const TwoLevelPartition partition(box, Lifting<Work>::kWorkingType, jobs.max_strip_pairs);
  const uint32_t first_lane = task.warp_index % partition.strip_columns * (kWarpSize - (2 * partition.halo_lanes));
  const uint32_t top = task.warp_index / partition.strip_columns * partition.strip_height;
  const uint32_t height = min(partition.strip_height, box.y.size() - top);
  // Halo lanes are written only at the edges of the resolution.
  const uint32_t remaining_lanes = partition.lane_count - first_lane;
  const Range groups{first_lane == 0 ? 0 : 2 * partition.halo_lanes,
                     2 * (remaining_lanes <= kWarpSize ? remaining_lanes : kWarpSize - partition.halo_lanes)};

  const uint32_t channel = kChannels == 1 ? 0 : __shfl_sync(kFullWarpMask, threadIdx.x / kWarpSize, 0);
  const WaveletJob* const fine = jobs.wavelets + descriptor.job.channels[channel].plane;
  const uint32_t lane_column = min(first_lane + get_lane_index(), partition.lane_count - 1);
  TwoLevelSynthesis<Work, Detail> synthesis(fine[-1], *fine, jobs.planes, lane_column,
                                            {lane_column == 0, lane_column == partition.lane_count - 1});
  const PixelWriter<Work, kChannels> writer(descriptor);

  int iteration = static_cast<int>(top / kRowsPerIteration) - 1;
  const auto last_iteration = static_cast<int>((top + height) / kRowsPerIteration);
  synthesis.prime_filter(iteration);
  synthesis.load_rows(iteration);
  SUBBAND_NO_UNROLL
  for (; iteration <= last_iteration; ++iteration) {
    synthesis.synthesize_rows(iteration, rows[channel]);
    if (iteration < last_iteration) synthesis.load_rows(iteration + 1);
    __syncthreads();
    // The warps take turns over the left and right halves of the rows.
    const auto write_rows = [&](const auto& write) {
      SUBBAND_NO_UNROLL
      for (uint32_t half_row = channel; half_row < 2 * kRowsPerIteration; half_row += kChannels) {
        const uint32_t y = (kRowsPerIteration * iteration) - (2 * Lifting<Work>::kFilterRadius) + (half_row / 2);
        const uint32_t group = (half_row % 2 * kWarpSize) + get_lane_index();
        if (y - top >= height || !groups.contains(group)) continue;
        FourColumns<Work> columns[kChannels];
        SUBBAND_UNROLL
        for (int c = 0; c < kChannels; ++c) columns[c] = rows[c][half_row / 2].get_group(group);
        write(columns, (first_lane * kLaneColumns) + (group * kColumns), y);
      }
    };
    if (writer.has_packed_bytes()) {
      write_rows([&](auto& columns, uint32_t x, uint32_t y) { writer.write_packed_bytes(columns, x, y); });
    } else {
      write_rows([&](auto& columns, uint32_t x, uint32_t y) { writer.write_any_format(columns, x, y); });
    }
    __syncthreads();
  }
}

using TwoLevelKernel = void (*)(const WarpTask*, DeviceJobs);

// The null entries are those that `has_two_level_kernel` excludes.
const TwoLevelKernel kTwoLevelKernels[wavelet::kFusedVariantCount] = {
    two_level_inverse_dwt_kernel<int32_t, int16_t, 1>, two_level_inverse_dwt_kernel<int32_t, int16_t, 3>,
    two_level_inverse_dwt_kernel<int32_t, int32_t, 1>, nullptr,
    two_level_inverse_dwt_kernel<float, int16_t, 1>,   two_level_inverse_dwt_kernel<float, int16_t, 3>,
    two_level_inverse_dwt_kernel<float, float, 1>,     nullptr};

}  // namespace
}  // namespace subband::cuda

namespace subband::wavelet {

void launch_two_level_inverse_dwt(uint32_t fused_variant, std::span<const pixels::WarpTask> tasks,
                                  const DeviceJobs& jobs, const cuda::LaunchContext& launch_context) {
  const uint32_t channel_count = fused_variant % 2 == 0 ? 1 : 3;
  cuda::launch_kernel(cuda::kTwoLevelKernels[fused_variant],
                      {static_cast<uint32_t>(tasks.size()), channel_count * cuda::kWarpSize}, launch_context,
                      tasks.data(), jobs);
}

void preload_two_level_inverse_dwt_kernels() {
  for (const cuda::TwoLevelKernel kernel : cuda::kTwoLevelKernels) {
    if (kernel != nullptr) cuda::preload_kernels(kernel);
  }
}

}  // namespace subband::wavelet
