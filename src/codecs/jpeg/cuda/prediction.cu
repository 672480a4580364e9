// Reconstructs the samples of lossless scans from their differences (T.81 H.1.2).
#include <cstdint>
#include <span>

#include "codecs/jpeg/cuda/group.cuh"
#include "codecs/jpeg/cuda/jobs.h"
#include "codecs/jpeg/sample_arithmetic.h"
#include "simd/cuda.cuh"

namespace subband::jpeg::gpu {
namespace {

// Threads process runs of samples that fill one 16-byte store.
constexpr uint32_t kRunSamples = 8;

// Converts between a run's samples, modulo 2^16, and their memory.
__device__ __forceinline__ void unpack_run(const uint16_t* source, uint32_t (&samples)[kRunSamples]) {
  const uint4 vector = *reinterpret_cast<const uint4*>(source);
  const uint32_t pairs[] = {vector.x, vector.y, vector.z, vector.w};
  SUBBAND_UNROLL
  for (uint32_t i = 0; i < kRunSamples; ++i) samples[i] = (pairs[i / 2] >> (16 * (i % 2))) & 0xFFFF;
}

__device__ __forceinline__ void pack_run(const uint32_t (&samples)[kRunSamples], uint16_t* destination) {
  const auto pack_pair = [&](uint32_t i) { return (samples[i] & 0xFFFF) | (samples[i + 1] << 16); };
  *reinterpret_cast<uint4*>(destination) = {pack_pair(0), pack_pair(2), pack_pair(4), pack_pair(6)};
}

struct DifferenceReader {
  const ScanJob& scan;
  const uint16_t* differences;
  UnitLocator locator;
  uint32_t width;

  [[nodiscard]] __device__ __forceinline__ const uint16_t* get_row(uint32_t y) const {
    return differences + locator.get_row_offset(scan, y);
  }

  // Columns from `width` on are 0.
  __device__ __forceinline__ void read_run(const uint16_t* row, uint32_t x, uint32_t (&values)[kRunSamples]) const {
    if (scan.units_per_mcu == 1 && x + kRunSamples <= width && reinterpret_cast<uintptr_t>(row) % sizeof(uint4) == 0)
      return unpack_run(row + x, values);
    SUBBAND_UNROLL
    for (uint32_t i = 0; i < kRunSamples; ++i)
      values[i] = x + i < width ? row[locator.get_column_offset(scan, x + i)] : 0;
  }
};

// With predictor 1, the first column is a prefix sum down the interval, and each row is a prefix sum from there. Each
// warp sums the first column above its rows for itself.
__device__ __forceinline__ void sum_rows(const PredictionJob& job, const DifferenceReader& reader, uint32_t task_index,
                                         std::byte* scratch) {
  constexpr uint32_t kWarpRows = PredictionJob::kRowsPerTask * cuda::kWarpSize / kGroupThreads;
  const uint32_t lane = cuda::get_lane_index();
  const uint32_t top =
      job.plane.box.y.begin + (task_index * PredictionJob::kRowsPerTask) + (threadIdx.x / cuda::kWarpSize * kWarpRows);
  const Range rows = intersect({top, top + kWarpRows}, job.plane.box.y);
  if (rows.empty()) return;
  uint32_t column_sum = 0;
  for (uint32_t y = top - (top % job.interval_rows) + lane; y < top; y += cuda::kWarpSize)
    column_sum += *reader.get_row(y);
  column_sum = cuda::warp_broadcast_last(cuda::warp_inclusive_scan(column_sum));
  for (uint32_t y = rows.begin; y < rows.end; ++y) {
    if (y % job.interval_rows == 0) column_sum = 0;
    const uint16_t* const row = reader.get_row(y);
    uint32_t carry = job.initial_prediction + column_sum;
    column_sum += *row;
    for (uint32_t left = 0; left < reader.width; left += cuda::kWarpSize * kRunSamples) {
      const uint32_t x = left + (lane * kRunSamples);
      uint32_t samples[kRunSamples];
      reader.read_run(row, x, samples);
      SUBBAND_UNROLL
      for (uint32_t i = 1; i < kRunSamples; ++i) samples[i] += samples[i - 1];
      const uint32_t inclusive = carry + cuda::warp_inclusive_scan(samples[kRunSamples - 1]);
      const uint32_t exclusive = inclusive - samples[kRunSamples - 1];
      carry = cuda::warp_broadcast_last(inclusive);
      SUBBAND_UNROLL
      for (uint32_t& sample : samples) sample += exclusive;
      if (x < reader.width) pack_run(samples, job.plane.get_address<uint16_t>(scratch, x, y));
    }
  }
}

// The other predictors need the row above. Each thread has one row of a strip, and stays one run behind the thread
// above it, whose samples it reads back from the plane.
__device__ __forceinline__ void run_wavefront(const PredictionJob& job, const DifferenceReader& reader,
                                              std::byte* scratch) {
  const uint32_t run_count = ceil_div(reader.width, kRunSamples);
  const Range rows = job.plane.box.y;
  for (uint32_t top = rows.begin; top < rows.end; top += kGroupThreads) {
    const uint32_t y = top + threadIdx.x;
    const bool is_first_row = y % job.interval_rows == 0;
    const uint32_t predictor = is_first_row ? 1 : job.predictor;
    const uint16_t* const row = reader.get_row(subband::min(y, rows.end - 1));
    auto left = static_cast<int32_t>(job.initial_prediction);
    int32_t above_left = 0;
    for (uint32_t step = 0; step + 1 < run_count + subband::min(rows.end - top, kGroupThreads); ++step) {
      if (const uint32_t run = step - threadIdx.x; run < run_count && y < rows.end) {
        const uint32_t x = run * kRunSamples;
        uint32_t samples[kRunSamples];
        uint32_t above_samples[kRunSamples] = {};
        reader.read_run(row, x, samples);
        if (!is_first_row) unpack_run(job.plane.get_address<uint16_t>(scratch, x, y - 1), above_samples);
        SUBBAND_UNROLL
        for (uint32_t i = 0; i < kRunSamples; ++i) {
          const int32_t above = as_signed(above_samples[i]);
          samples[i] += x + i == 0 && !is_first_row ? above : predict_sample(predictor, left, above, above_left);
          left = as_signed(samples[i] & 0xFFFF);
          above_left = above;
        }
        pack_run(samples, job.plane.get_address<uint16_t>(scratch, x, y));
      }
      __syncthreads();
    }
  }
}

__global__ void __launch_bounds__(kGroupThreads)
    jpeg_predict(const GroupTask* tasks, const PredictionJob* __restrict__ jobs, ScanArrays scans) {
  const GroupTask task = tasks[blockIdx.x];
  const PredictionJob job = jobs[task.job_index];
  if (!scans.statuses[job.locator.scan_index].is_regular()) return;
  const ScanJob& scan = scans.jobs[job.locator.scan_index];
  const DifferenceReader reader{scan, reinterpret_cast<const uint16_t*>(scan.decoded_units.get(scans.scratch)),
                                job.locator, job.plane.box.x.end};
  if (job.predictor == 1) return sum_rows(job, reader, task.index, scans.scratch);
  run_wavefront(job, reader, scans.scratch);
}

}  // namespace

void launch_prediction(std::span<const GroupTask> tasks, const PredictionJob* jobs, const ScanArrays& scans,
                       const cuda::LaunchContext& launch_context) {
  launch_groups(jpeg_predict, tasks, 0, launch_context, jobs, scans);
}

void preload_prediction_kernel() { cuda::preload_kernels(jpeg_predict); }

}  // namespace subband::jpeg::gpu
