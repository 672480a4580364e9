// Upsamples the component planes, converts color and sample type, and writes the caller's pixels.
#include <cstdint>
#include <span>

#include "codecs/jpeg/cuda/group.cuh"
#include "codecs/jpeg/cuda/jobs.h"
#include "codecs/jpeg/sample_arithmetic.h"
#include "pixels/write_samples.cuh"
#include "simd/cuda.cuh"

namespace subband::jpeg::gpu {
namespace {

using Layout = OutputJob::Layout;

constexpr uint32_t kRunPixels = OutputJob::kRunPixels;

// Like libjpeg-turbo, this truncates to the sample type, not to the precision.
__device__ __forceinline__ int32_t undo_point_transform(const OutputJob& job, uint32_t component, uint32_t sample) {
  return as_signed((sample << job.sources[component].point_transform) & (job.precision > 8 ? 0xFFFF : 0xFF));
}

// Handles any job, one pixel at a time.
__device__ __forceinline__ void write_pixel(const OutputJob& job, std::byte* scratch, uint32_t x, uint32_t y) {
  int32_t samples[kMaxComponents] = {};
  SUBBAND_UNROLL
  for (uint32_t c = 0; c < kMaxComponents; ++c) {
    if (c >= job.component_count) break;
    const SamplePlane& plane = job.sources[c].plane;
    samples[c] = upsample(job.sources[c].sampling, x, y, [&](uint32_t column, uint32_t row) {
      return undo_point_transform(job, c,
                                  plane.sample_bytes == 1 ? *plane.get_address<uint8_t>(scratch, column, row)
                                                          : *plane.get_address<uint16_t>(scratch, column, row));
    });
  }
  convert_color(job.color_transform, job.precision, samples);
  SUBBAND_UNROLL
  for (uint32_t c = 0; c < kMaxComponents; ++c) {
    if (c >= job.component_count) break;
    cuda::write_sample(scalar::convert_sample(samples[c], job.sources[c].conversion), job.output.get_address(x, y, c),
                       job.output.sample_bytes);
  }
}

template <class Sample>
__device__ __forceinline__ void read_run(const SamplePlane& plane, std::byte* scratch, uint32_t x, uint32_t y,
                                         int32_t (&samples)[kRunPixels]) {
  constexpr uint32_t kSamplesPerWord = 4 / sizeof(Sample);
  struct alignas(kRunPixels * sizeof(Sample)) Run {
    uint32_t words[kRunPixels / kSamplesPerWord];
  };
  const Run run = *reinterpret_cast<const Run*>(plane.get_address<Sample>(scratch, x, y));
  SUBBAND_UNROLL
  for (uint32_t i = 0; i < kRunPixels; ++i)
    samples[i] = static_cast<Sample>(run.words[i / kSamplesPerWord] >> (8 * sizeof(Sample) * (i % kSamplesPerWord)));
}

// Loads the samples on which a run depends into a window in registers, and applies `upsample` to that window with
// constant coordinates. Pixels 2 to 9 of row 1 have window columns 1 to 4 and row 0 as their nearest samples.
template <uint8_t kSubsamplingY>
__device__ __forceinline__ void upsample_run(const OutputJob::Source& source, std::byte* scratch, uint32_t x,
                                             uint32_t y, int32_t (&samples)[kRunPixels]) {
  constexpr uint32_t kColumns = (kRunPixels / 2) + 2;
  const SamplePlane& plane = source.plane;
  // Clamping to the plane affects only the edges of the image, and pixels outside the job's box.
  const uint32_t last_column = subband::min(source.sampling.width, plane.box.x.end) - 1 - (x / 2);
  const int32_t left_column = x / 2 == plane.box.x.begin ? 0 : -1;
  int32_t window[kSubsamplingY][kColumns];
  SUBBAND_UNROLL
  for (uint32_t i = 0; i < kSubsamplingY; ++i) {
    const uint32_t row_index = i == 0 ? y / kSubsamplingY : get_neighbor_index(y, source.sampling.height);
    const uint8_t* const row = plane.get_address<uint8_t>(scratch, x / 2, row_index);
    const uint32_t word = *reinterpret_cast<const uint32_t*>(row);
    window[i][0] = row[left_column];
    SUBBAND_UNROLL
    for (uint32_t j = 0; j < 4; ++j) window[i][j + 1] = as_signed((word >> (8 * subband::min(j, last_column))) & 0xFF);
    window[i][kColumns - 1] = row[subband::min(4U, last_column)];
  }
  constexpr Sampling kWindow{{}, kColumns, kSubsamplingY, Scale::full, 2, kSubsamplingY, true};
  const Sampling sampling = kWindow;
  SUBBAND_UNROLL
  for (uint32_t i = 0; i < kRunPixels; ++i) {
    samples[i] = upsample(sampling, i + 2, kSubsamplingY - 1,
                          [&](uint32_t column, uint32_t row) { return window[row % kSubsamplingY][column]; });
  }
}

// Writes kCount consecutive samples of kBytes each, with word stores also where `destination` is not aligned.
template <int kBytes, int kCount>
__device__ __forceinline__ void write_unaligned(const int32_t (&samples)[kCount], std::byte* destination) {
  constexpr int kWordCount = kBytes * kCount / 4;
  uint32_t words[kWordCount];
  scalar::pack_samples<kBytes, kCount>(samples, words);
  const auto address = reinterpret_cast<uintptr_t>(destination);
  if (kWordCount % 4 == 0 && address % sizeof(uint4) == 0) {
    SUBBAND_UNROLL
    for (int i = 0; i + 3 < kWordCount; i += 4)
      reinterpret_cast<uint4*>(destination)[i / 4] = {words[i], words[i + 1], words[i + 2], words[i + 3]};
  } else if (address % sizeof(uint2) == 0) {
    SUBBAND_UNROLL
    for (int i = 0; i < kWordCount; i += 2) reinterpret_cast<uint2*>(destination)[i / 2] = {words[i], words[i + 1]};
  } else {
    const uint32_t head_bytes = (0 - address) % 4;
    SUBBAND_UNROLL
    for (int i = 0; i + 1 < kWordCount; ++i)
      reinterpret_cast<uint32_t*>(destination + head_bytes)[i] =
          funnel_shift_right(words[i], words[i + 1], 8 * head_bytes);
    SUBBAND_UNROLL
    for (uint32_t i = 0; i < 4; ++i) {
      const bool is_head = i < head_bytes;
      destination[is_head ? i : (4 * (kWordCount - 1)) + i] =
          static_cast<std::byte>((is_head ? words[0] : words[kWordCount - 1]) >> (8 * i));
    }
  }
}

template <int kCount>
__device__ __forceinline__ void write_consecutive(const int32_t (&samples)[kCount], std::byte* destination,
                                                  uint32_t sample_bytes) {
  if (sample_bytes == 1) return write_unaligned<1>(samples, destination);
  if (sample_bytes == 2) return write_unaligned<2>(samples, destination);
  write_unaligned<4>(samples, destination);
}

// Converts and writes those pixels of the run at (x, y) that lie in the job's box.
template <uint32_t kChannels>
__device__ __forceinline__ void write_run(const OutputJob& job, uint32_t x, uint32_t y,
                                          int32_t (&samples)[kChannels][kRunPixels]) {
  const PixelView& output = job.output;
  if (job.has_conversion) {
    SUBBAND_UNROLL
    for (uint32_t c = 0; c < kChannels; ++c) {
      const ChannelConversion conversion = job.sources[c].conversion;
      if (!conversion.changes_bits()) continue;
      SUBBAND_UNROLL
      for (int32_t& sample : samples[c]) sample = scalar::normalize_sample(to_float(sample), conversion);
    }
  }
  const uint32_t sample_bytes = output.sample_bytes;
  const bool is_complete = x >= job.box.x.begin && x + kRunPixels <= job.box.x.end;
  if (is_complete && output.pixel_stride == sample_bytes) {
    SUBBAND_UNROLL
    for (uint32_t c = 0; c < kChannels; ++c) write_consecutive(samples[c], output.get_address(x, y, c), sample_bytes);
  } else if (kChannels > 1 && is_complete && output.channel_stride == sample_bytes &&
             output.pixel_stride == size_t{kChannels} * sample_bytes) {
    int32_t interleaved[kChannels * kRunPixels];
    SUBBAND_UNROLL
    for (uint32_t i = 0; i < kRunPixels; ++i) {
      SUBBAND_UNROLL
      for (uint32_t c = 0; c < kChannels; ++c) interleaved[(i * kChannels) + c] = samples[c][i];
    }
    write_consecutive(interleaved, output.get_address(x, y, 0), sample_bytes);
  } else {
    SUBBAND_UNROLL
    for (uint32_t i = 0; i < kRunPixels; ++i) {
      if (!job.box.x.contains(x + i)) continue;
      SUBBAND_UNROLL
      for (uint32_t c = 0; c < kChannels; ++c)
        cuda::write_sample(samples[c][i], output.get_address(x + i, y, c), sample_bytes);
    }
  }
}

__device__ __forceinline__ void write_single_component_run(const OutputJob& job, std::byte* scratch, uint32_t x,
                                                           uint32_t y) {
  int32_t samples[1][kRunPixels];
  const SamplePlane& plane = job.sources[0].plane;
  if (plane.sample_bytes == 1) {
    read_run<uint8_t>(plane, scratch, x, y, samples[0]);
  } else {
    read_run<uint16_t>(plane, scratch, x, y, samples[0]);
  }
  SUBBAND_UNROLL
  for (int32_t& sample : samples[0]) sample = undo_point_transform(job, 0, sample);
  write_run(job, x, y, samples);
}

__device__ __forceinline__ void write_color_run(const OutputJob& job, std::byte* scratch, uint32_t x, uint32_t y) {
  int32_t samples[3][kRunPixels];
  read_run<uint8_t>(job.sources[0].plane, scratch, x, y, samples[0]);
  if (job.layout == Layout::h2v2) {
    upsample_run<2>(job.sources[1], scratch, x, y, samples[1]);
    upsample_run<2>(job.sources[2], scratch, x, y, samples[2]);
  } else if (job.layout == Layout::h2v1) {
    upsample_run<1>(job.sources[1], scratch, x, y, samples[1]);
    upsample_run<1>(job.sources[2], scratch, x, y, samples[2]);
  } else {
    read_run<uint8_t>(job.sources[1].plane, scratch, x, y, samples[1]);
    read_run<uint8_t>(job.sources[2].plane, scratch, x, y, samples[2]);
  }
  if (job.color_transform == ColorTransform::ycbcr_to_rgb) {
    SUBBAND_UNROLL
    for (uint32_t i = 0; i < kRunPixels; ++i) {
      int32_t pixel[kMaxComponents] = {samples[0][i], samples[1][i], samples[2][i], 0};
      convert_color(ColorTransform::ycbcr_to_rgb, 8, pixel);
      SUBBAND_UNROLL
      for (uint32_t c = 0; c < 3; ++c) samples[c][i] = pixel[c];
    }
  }
  write_run(job, x, y, samples);
}

// Each task has kRunsPerTask consecutive runs of the job's box, in raster order. Threads read the neighboring samples
// of a run again from L1 instead of exchanging them.
__global__ void __launch_bounds__(kGroupThreads)
    jpeg_write_output(const GroupTask* tasks, const OutputJob* jobs, std::byte* scratch) {
  __shared__ uint4 job_vectors[sizeof(OutputJob) / sizeof(uint4)];
  const GroupTask task = tasks[blockIdx.x];
  copy_vectors(job_vectors, jobs + task.job_index, sizeof(OutputJob) / sizeof(uint4));
  __syncthreads();
  const OutputJob& job = *reinterpret_cast<const OutputJob*>(job_vectors);
  const uint32_t runs_per_row = job.get_runs_per_row();
  const uint32_t first = task.index * OutputJob::kRunsPerTask;
  const uint32_t end = subband::min(first + OutputJob::kRunsPerTask, runs_per_row * job.box.y.size());
  const uint32_t left = job.box.x.begin / kRunPixels * kRunPixels;
  if (job.layout == Layout::general) {
    for (uint32_t i = threadIdx.x; i < (end - first) * kRunPixels; i += kGroupThreads) {
      const uint32_t run = first + (i / kRunPixels);
      const uint32_t x = left + (run % runs_per_row * kRunPixels) + (i % kRunPixels);
      if (job.box.x.contains(x)) write_pixel(job, scratch, x, job.box.y.begin + (run / runs_per_row));
    }
    return;
  }
  for (uint32_t run = first + threadIdx.x; run < end; run += kGroupThreads) {
    const uint32_t x = left + (run % runs_per_row * kRunPixels);
    const uint32_t y = job.box.y.begin + (run / runs_per_row);
    if (job.layout == Layout::single_component) {
      write_single_component_run(job, scratch, x, y);
    } else {
      write_color_run(job, scratch, x, y);
    }
  }
}

}  // namespace

void launch_output(std::span<const GroupTask> tasks, const OutputJob* jobs, std::byte* scratch,
                   const cuda::LaunchContext& launch_context) {
  launch_groups(jpeg_write_output, tasks, 0, launch_context, jobs, scratch);
}

void preload_output_kernel() { cuda::preload_kernels(jpeg_write_output); }

}  // namespace subband::jpeg::gpu
