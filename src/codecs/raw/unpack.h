// The kernels that turn stored bits into samples. The arithmetic is in unpack-inl.h.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "pixels/store.h"
#include "pixels/warp_task.h"

namespace subband::raw {

// How one sample is stored. The first three fields are as in RawLayout. A float is coded as an unsigned integer.
struct SampleCoding {
  uint8_t bits_allocated;
  uint8_t bits_stored;
  uint8_t high_bit;
  bool is_signed;
  // Big-endian bytes are a bit stream whose most significant bit is first, so one flag covers bit and byte order.
  bool is_msb_first;

  [[nodiscard]] bool has_vector_kernel() const {
    return bits_allocated == 8 || bits_allocated == 16 || bits_allocated == 32;
  }
  // Whether a little-endian load of whole bytes needs no swap or shift, so that decoding it twice changes nothing.
  [[nodiscard]] bool is_idempotent() const {
    return high_bit == bits_stored - 1 && (!is_msb_first || bits_allocated == 8);
  }
};

// The stored samples of one channel.
struct ChannelSource {
  const uint8_t* data;
  // The position of the sample at the top left of the job's box.
  uint64_t offset_bits;
  uint64_t row_stride_bits;
};

// Decodes up to kMaxJobChannels channels of `output.job.box`. Kernels read only bytes that contain its samples.
struct UnpackJob {
  pixels::OutputDescriptor output;
  ChannelSource sources[kMaxJobChannels];
  // The distance between horizontally adjacent samples of a channel.
  uint32_t pixel_bits;
  SampleCoding coding;
};

// CPU kernel. Its scratch memory is proportional to the width of the job.
void run_unpack_job(const UnpackJob& job);

// CPU kernel. Decodes consecutive samples into an array of their own size. Requires `coding.has_vector_kernel()`.
// If `coding.is_idempotent()`, `destination` may equal `source`.
void copy_samples(const uint8_t* source, size_t sample_count, SampleCoding coding, std::byte* destination);

// CUDA launcher. Each job needs `pixels::get_warp_count` tasks.
void launch_unpack(std::span<const pixels::WarpTask> tasks, const UnpackJob* jobs,
                   const cuda::LaunchContext& launch_context);
void preload_kernels();

}  // namespace subband::raw
