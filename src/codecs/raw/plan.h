// The decode plan of uncompressed data and the drivers that run it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "codecs/raw/codec.h"
#include "codecs/raw/row_layout.h"
#include "codecs/raw/unpack.h"

namespace subband::raw {

// Rows in memory. `rows.offset` counts from `data`.
struct SourcePlane {
  const uint8_t* data;
  RowLayout rows;
};

struct RawDecodePlan final : DecodePlan {
  RawDecodePlan() : DecodePlan(&get_codec()) {}

  void clear() override {
    DecodePlan::clear();
    planes.clear();
    ycbcr_bits = 0;
  }

  [[nodiscard]] size_t get_retained_bytes() const override {
    return sizeof *this + (planes.capacity() * sizeof(SourcePlane));
  }

  [[nodiscard]] Box get_box() const { return outputs.front().box; }
  [[nodiscard]] uint32_t get_channel_count() const { return static_cast<uint32_t>(info->channels); }
  [[nodiscard]] uint32_t get_pixel_bits() const { return channels_per_plane * coding.bits_allocated; }

  // Returns the part of a plane that contains `box`, which is in image coordinates.
  [[nodiscard]] SourcePlane crop_plane(size_t plane_index, Box box) const;

  // The rows of `get_box()`: one plane with all channels, or one for each channel.
  std::vector<SourcePlane> planes;
  uint32_t channels_per_plane = 1;
  SampleCoding coding{};
  // As in OutputJob.
  uint8_t ycbcr_bits = 0;
  bool is_bgr = false;
};

// Returns the job for `box` and up to kMaxJobChannels channels from `first_channel`. `planes` are the plan's planes,
// cropped to `box`, in the memory of the backend that runs the job.
UnpackJob make_unpack_job(const DecodeTask& task, Box box, uint32_t first_channel, std::span<const SourcePlane> planes);

void decode_on_cpu(DecodeTasks tasks, size_t thread_count);

// This exists only in a build with CUDA.
Route decode_on_cuda(DecodeTasks tasks, cuda::SubBatchQueue& queue);

}  // namespace subband::raw
