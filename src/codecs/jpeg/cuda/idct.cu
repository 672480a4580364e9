// Decodes the AC coefficients of the blocks that a request needs, and applies the IDCT.
#include <cstdint>
#include <cstring>
#include <span>

#include "codecs/jpeg/cuda/group.cuh"
#include "codecs/jpeg/cuda/jobs.h"
#include "codecs/jpeg/cuda/symbol_reader.cuh"
#include "codecs/jpeg/dct-inl.h"
#include "simd/cuda.cuh"

namespace subband::jpeg::gpu {
namespace {

constexpr uint32_t kBlockVectors = kBlockCoefficients * sizeof(int16_t) / sizeof(uint4);

__device__ const RasterOrder kDeviceRasterOrder = make_raster_order();

struct SharedMemory {
  // One block for each thread. The unused vector prevents bank conflicts between 16-byte accesses.
  uint4 blocks[kGroupThreads][kBlockVectors + 1];
  FlatHuffmanTable ac_table;
  alignas(16) int16_t quantization_table[kBlockCoefficients];
  RasterOrder raster_order;
};

// Decodes block (x, y) into `coefficients`, which are zero. `jpeg_decode_units` has checked its symbols.
__device__ __forceinline__ void decode_block(const IdctJob& job, const ScanArrays& scans, const SharedMemory& shared,
                                             uint32_t x, uint32_t y, int16_t* coefficients) {
  const ScanJob& scan = scans.jobs[job.locator.scan_index];
  const ScanJob::Unit unit = scan.units[job.locator.first_unit];
  const uint32_t unit_index = job.locator.get_row_offset(scan, y) + job.locator.get_column_offset(scan, x);
  const BlockEntry entry = reinterpret_cast<const BlockEntry*>(scan.decoded_units.get(scans.scratch))[unit_index];
  const uint32_t cell = (entry.ac_bit_offset - entry.dc_bit_count) / (32 * scan.subsequence_words);
  const uint32_t interval = scan.interval_count == 1 ? 0 : unit_index / scan.units_per_interval;
  const uint16_t prediction = scan.dc_predictions.get(scans.scratch)[cell + interval].values[unit.component];
  if (job.scale != Scale::eighth) {
    BitReader reader(scan.words.get(scans.scratch), 0, entry.ac_bit_offset);
    for (uint32_t zigzag_index = 0; zigzag_index < kBlockCoefficients - 1;) {
      const uint32_t window = reader.peek();
      Symbol symbol = shared.ac_table.symbols[get_flat_index(window)];
      if (!symbol.is_valid()) [[unlikely]] {
        symbol = decode_symbol(scans.tables[scan.tables[unit.ac_table]], window);
        // This occurs only if the caller has overwritten the DC table during the call.
        if (!symbol.is_valid()) break;
      }
      reader.skip(symbol.get_total_bits());
      zigzag_index += symbol.get_advance();
      if (zigzag_index < kBlockCoefficients)
        coefficients[shared.raster_order.indices[zigzag_index]] = static_cast<int16_t>(decode_value(symbol, window));
    }
  }
  coefficients[0] = static_cast<int16_t>(prediction + entry.dc_sum);
}

template <size_t kBytes>
struct alignas(kBytes) AlignedRow {
  uint8_t values[kBytes];
};

// Transforms the block at (x, y), and writes those of its samples that lie in the job's plane.
template <Scale kScale, class Sample>
__device__ __forceinline__ void transform_block(const IdctJob& job, std::byte* scratch, const int32_t* pairs,
                                                const int16_t* quantization_table, uint32_t x, uint32_t y) {
  constexpr uint32_t kSize = get_block_size(kScale);
  constexpr uint32_t kSamplesPerWord = 4 / sizeof(Sample);
  using Row = AlignedRow<kSize * sizeof(Sample)>;
  const Box box = job.plane.box;
  // Negative if the block starts before the plane.
  const int32_t left = as_signed((x * kSize) - box.x.begin);
  const int32_t top = as_signed((y * kSize) - box.y.begin);
  std::byte* const origin = job.output != nullptr ? job.output : job.plane.samples.get(scratch);
  const size_t stride = job.output != nullptr ? job.output_stride : job.plane.get_stride();
  const size_t offset = (top * stride) + (left * sizeof(Sample));
  const bool has_aligned_rows = left >= 0 && left + kSize <= box.x.size() &&
                                ((reinterpret_cast<uintptr_t>(origin) + offset) | stride) % sizeof(Row) == 0;
  const auto write_row = [&](uint32_t row_index, const int32_t* words) {
    if (top + row_index >= box.y.size()) return;
    const size_t row_offset = offset + (row_index * stride);
    if (has_aligned_rows) {
      Row row;
      memcpy(&row, words, sizeof row);
      *reinterpret_cast<Row*>(add_offset(origin, row_offset)) = row;
      return;
    }
    SUBBAND_UNROLL
    for (uint32_t i = 0; i < kSize; ++i) {
      if (left + i >= box.x.size()) continue;
      *reinterpret_cast<Sample*>(add_offset(origin, row_offset + (i * sizeof(Sample)))) =
          static_cast<Sample>(words[i / kSamplesPerWord] >> (8 * sizeof(Sample) * (i % kSamplesPerWord)));
    }
  };
  scalar::compute_idct_block<kScale, sizeof(Sample) == 1 ? 8 : 12, int32_t>(scalar::CoefficientPairs<int32_t>{pairs},
                                                                            quantization_table, write_row);
}

template <class Sample, class... Arguments>
__device__ __forceinline__ void transform_block_at_scale(const IdctJob& job, Arguments... arguments) {
  switch (job.scale) {
    case Scale::full: return transform_block<Scale::full, Sample>(job, arguments...);
    case Scale::half: return transform_block<Scale::half, Sample>(job, arguments...);
    case Scale::quarter: return transform_block<Scale::quarter, Sample>(job, arguments...);
    case Scale::eighth: return transform_block<Scale::eighth, Sample>(job, arguments...);
  }
}

// Each thread scatters one block's coefficients in shared memory, and transforms them in registers. A warp has adjacent
// blocks of one component, so their symbol counts are similar and their row stores coalesce.
__global__ void __launch_bounds__(kGroupThreads)
    jpeg_idct(const GroupTask* tasks, const IdctJob* __restrict__ jobs, ScanArrays scans) {
  __shared__ SharedMemory shared;
  const GroupTask task = tasks[blockIdx.x];
  const IdctJob& job = jobs[task.job_index];
  if (!job.has_host_coefficients()) {
    if (!scans.statuses[job.locator.scan_index].is_regular()) return;
    const ScanJob& scan = scans.jobs[job.locator.scan_index];
    copy_vectors(&shared.ac_table, scans.flat_tables + scan.tables[scan.units[job.locator.first_unit].ac_table],
                 sizeof(FlatHuffmanTable) / sizeof(uint4));
    copy_vectors(&shared.raster_order, &kDeviceRasterOrder, sizeof(RasterOrder) / sizeof(uint4));
    if (threadIdx.x < kBlockCoefficients) {
      shared.quantization_table[kDeviceRasterOrder.indices[threadIdx.x]] =
          static_cast<int16_t>(job.quantization_table[threadIdx.x]);
    }
  } else {
    copy_vectors(shared.quantization_table, job.coefficients.get(scans.scratch), kBlockVectors);
  }
  __syncthreads();

  uint4* const block = shared.blocks[threadIdx.x];
  const uint32_t first = task.index * IdctJob::kBlocksPerTask;
  const uint32_t end = subband::min(first + IdctJob::kBlocksPerTask, static_cast<uint32_t>(job.blocks.area()));
  for (uint32_t index = first + threadIdx.x; index < end; index += kGroupThreads) {
    const uint32_t x = job.blocks.x.begin + (index % job.blocks.x.size());
    const uint32_t y = job.blocks.y.begin + (index / job.blocks.x.size());
    if (!job.has_host_coefficients()) {
      SUBBAND_UNROLL
      for (uint32_t i = 0; i < kBlockVectors; ++i) block[i] = {};
      // The block is accessed through two types, so the compiler must not reorder those accesses.
      asm volatile("" ::: "memory");
      decode_block(job, scans, shared, x, y, reinterpret_cast<int16_t*>(block));
      asm volatile("" ::: "memory");
    } else {
      const size_t block_index = 1 + (size_t{y} * job.coefficient_columns) + x;
      SUBBAND_UNROLL
      for (uint32_t i = 0; i < kBlockVectors; ++i)
        block[i] =
            reinterpret_cast<const uint4*>(job.coefficients.get(scans.scratch))[(block_index * kBlockVectors) + i];
    }
    int32_t pairs[kBlockCoefficients / 2];
    SUBBAND_UNROLL
    for (uint32_t i = 0; i < kBlockVectors; ++i) {
      const uint4 row = block[i];
      // NOLINTNEXTLINE(*-implicit-widening-*): the offset fits 32 bits.
      memcpy(pairs + (4 * i), &row, sizeof row);
    }
    if (job.plane.sample_bytes == 1) {
      transform_block_at_scale<uint8_t>(job, scans.scratch, pairs, shared.quantization_table, x, y);
    } else {
      transform_block_at_scale<uint16_t>(job, scans.scratch, pairs, shared.quantization_table, x, y);
    }
  }
}

}  // namespace

void launch_idct(std::span<const GroupTask> tasks, const IdctJob* jobs, const ScanArrays& scans,
                 const cuda::LaunchContext& launch_context) {
  launch_groups(jpeg_idct, tasks, 0, launch_context, jobs, scans);
}

void preload_idct_kernel() { cuda::preload_kernels(jpeg_idct); }

}  // namespace subband::jpeg::gpu
